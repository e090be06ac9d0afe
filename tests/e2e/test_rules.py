"""The step `rules`, both ways against the rules of Confluent's own client."""

import json
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest
from confluent_kafka import KafkaError
from confluent_kafka.schema_registry.rule_registry import RuleOverride, RuleRegistry
from confluent_kafka.schema_registry.rules.cel.cel_executor import CelExecutor
from confluent_kafka.schema_registry.rules.cel.cel_field_executor import CelFieldExecutor
from confluent_kafka.schema_registry.rules.encryption.awskms.aws_driver import AwsKmsDriver
from confluent_kafka.schema_registry.rules.encryption.encrypt_executor import (
    Clock,
    EncryptionExecutor,
    FieldEncryptionExecutor,
)
from confluent_kafka.schema_registry.rules.encryption.hcvault.hcvault_driver import HcVaultKmsDriver
from confluent_kafka.schema_registry.rules.encryption.localkms.local_driver import LocalKmsDriver
from confluent_kafka.serialization import MessageField, SerializationError

from harness import records
from harness.cloud import running_cloud
from harness.cluster import Cluster
from harness.names import unique
from harness.ports import HOST
from harness.records import Record
from harness.serdes import Row, Serdes, Source
from harness.vault import ROOT_TOKEN, Vault
from harness.weir import StartWeir, Weir

FORMATS = ["avro", "protobuf", "json-schema"]
ALGORITHMS = ["AES256_GCM", "AES128_GCM", "AES256_SIV"]
SECRET = "the-secret-of-the-test"
CARD = "4111111111111111"
DAY = 24 * 60 * 60 * 1000
LATEST = {"auto.register.schemas": False, "use.latest.version": True}
WRITE = 'on = "produce"\nsteps = [{ rules = true }]'
READ = 'on = "fetch"\nsteps = [{ rules = { allow_anonymous = true } }]'

LocalKmsDriver.register()
HcVaultKmsDriver.register()
AwsKmsDriver.register()


class Shifted(Clock):
    def __init__(self, days: int) -> None:
        self._days = days

    def now(self) -> int:
        return int(time.time() * 1000) + self._days * DAY


def new_registry() -> RuleRegistry:
    return RuleRegistry()  # type: ignore[no-untyped-call]


def source(form: str, rules: list[Row], texts: int = 0) -> Source:
    """An order whose `card`, `aliases`, `who.name` and `pin` are PII. `texts` adds strings."""
    more = [f"text{index}" for index in range(texts)]
    tags = {"confluent:tags": ["PII"]}
    if form == "avro":
        who = {
            "type": "record",
            "name": "Who",
            "fields": [{"name": "name", "type": "string"} | tags],
        }
        fields: list[Any] = [
            {"name": "id", "type": "long"},
            {"name": "note", "type": "string"},
            {"name": "card", "type": ["null", "string"]} | tags,
            {"name": "aliases", "type": {"type": "array", "items": "string"}} | tags,
            {"name": "who", "type": who},
            {"name": "pin", "type": "bytes"} | tags,
            *({"name": name, "type": "string"} for name in more),
        ]
        text = json.dumps(
            {"type": "record", "name": "Order", "namespace": "shop", "fields": fields}
        )
    elif form == "protobuf":
        pii = '[(confluent.field_meta).tags = "PII"]'
        members = "".join(f"string {name} = {10 + index};" for index, name in enumerate(more))
        text = f"""syntax = "proto3"; package shop; import "confluent/meta.proto";
            message Order {{ int64 id = 1; string note = 2; optional string card = 3 {pii};
                repeated string aliases = 4 {pii}; Who who = 5; bytes pin = 6 {pii}; {members} }}
            message Who {{ string name = 1 {pii}; }}"""
    else:
        string = {"type": "string"}
        properties = {
            "id": {"type": "integer"},
            "note": string,
            "card": {"type": ["null", "string"]} | tags,
            "aliases": {"type": "array", "items": string} | tags,
            "who": {"type": "object", "properties": {"name": string | tags}},
        } | dict.fromkeys(more, string)
        text = json.dumps({"title": "Order", "type": "object", "properties": properties})
    rule_set = {
        "domainRules": [rule for rule in rules if rule["type"] != "ENCRYPT_PAYLOAD"],
        "encodingRules": [rule for rule in rules if rule["type"] == "ENCRYPT_PAYLOAD"],
    }
    return Source(form, text, rule_set=rule_set)


def orders(form: str) -> list[Row]:
    """The plaintexts are empty, and shorter and longer than a block of AES."""
    rows: list[Row] = [
        {
            "id": 1,
            "note": "a b",
            "card": CARD,
            "aliases": ["Zoë", CARD * 3],
            "who": {"name": "Ann"},
        },
        {"id": 2, "note": "", "card": None, "aliases": [], "who": {"name": ""}},
    ]
    return rows if form == "json-schema" else [row | {"pin": b"\x00\xff1"} for row in rows]


def sealing(kek: str, kind: str = "ENCRYPT", **params: str) -> Row:
    given = {"kek_name": kek, "kms_type": "local-kms", "kms_key_id": "k"} | params
    named = {f"encrypt.{key.replace('_', '.')}": value for key, value in given.items()}
    rule = {"name": "seal", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": kind}
    return rule | {"tags": ["PII"] if kind == "ENCRYPT" else [], "params": named}


def cel(name: str, expr: str, kind: str = "TRANSFORM", on: str = "CEL_FIELD") -> Row:
    return {"name": name, "kind": kind, "mode": "WRITE", "type": on, "expr": expr}


@dataclass(frozen=True)
class Shop:
    """A weir with the same pipelines on some topics."""

    weir: Weir
    cluster: Cluster
    serdes: Serdes
    topics: list[str]

    def confluent(self, days: int = 0) -> Serdes:
        """A client that runs the rules, and whose clock is so many days ahead."""
        registry, clock = new_registry(), Shifted(days)
        executors: list[Any] = [CelExecutor, CelFieldExecutor]
        for executor in executors:
            registry.register_executor(executor())
        registry.register_executor(FieldEncryptionExecutor(clock))
        registry.register_executor(EncryptionExecutor(clock))
        conf = {"secret": SECRET, "token.id": ROOT_TOKEN}
        return Serdes(self.serdes.url, True, rule_registry=registry, rule_conf=conf)

    def unaware(self) -> Serdes:
        """A client that knows nothing of rules."""
        registry = new_registry()
        for kind in ("CEL", "CEL_FIELD", "ENCRYPT", "ENCRYPT_PAYLOAD"):
            registry.register_override(RuleOverride(kind, None, None, True))
        return Serdes(self.serdes.url, True, rule_registry=registry)

    def send(self, topic: str, sent: list[Record]) -> None:
        records.produce(self.weir.bootstrap, topic, sent)

    def fetch(self, topic: str) -> list[Record]:
        return records.consume(self.weir.bootstrap, topic, {"fetch.wait.max.ms": 5})

    def stored(self, topic: str) -> list[Record]:
        return records.consume(self.cluster.bootstrap, topic, {"fetch.wait.max.ms": 5})

    def keks(self, path: str, body: Row | None = None) -> Any:
        url = f"{self.serdes.url}/dek-registry/v1/keks/{path}"
        with urllib.request.urlopen(url, json.dumps(body).encode() if body else None) as response:
            return json.load(response)


Open = Callable[..., Shop]


@pytest.fixture
def open_shop(old_cluster: Cluster, in_memory: Serdes, start_weir: StartWeir) -> Open:
    def start(count: int, *pipelines: str, kms: str = "") -> Shop:
        topics = [unique("topic") for _ in range(count)]
        old_cluster.create_topics(topics)
        toml = f'[registry.kms]\nlocal_secret = "{SECRET}"\n{kms}\n'
        for index, keys in enumerate(pipelines):
            toml += f'[[pipeline]]\nname = "p{index}"\ntopics = {json.dumps(topics)}\n{keys}\n'
        weir = start_weir(toml, upstream=old_cluster.bootstrap, registry_url=in_memory.url)
        return Shop(weir, old_cluster, in_memory, topics)

    return start


def assert_both_ways(shop: Shop, topic: str, schema: Source, days: tuple[int, ...] = (0,)) -> None:
    """Confluent's client writes once with each clock of `days`, and weir behind the first."""
    rows = orders(schema.format)
    shop.serdes.register(f"{topic}-value", schema)
    sent: list[Record] = []
    for index, shift in enumerate(days):
        sent += (sealed := shop.confluent(shift).write(topic, schema, rows, LATEST))
        shop.send(topic, sealed)
        if index == 0:
            sent += (plain := shop.unaware().write(topic, schema, rows, LATEST))
            assert CARD.encode() in (plain[0].value or b"")
            shop.send(topic, plain)

    stored = shop.stored(topic)
    assert not any(CARD.encode() in (record.value or b"") for record in stored)
    # What came encrypted is stored as it came.
    assert stored[:2] + stored[4:] == sent[:2] + sent[4:]
    expected = rows * (len(days) + 1)
    assert shop.confluent().read(topic, stored) == expected
    # This client fails on a schema that still has a rule.
    assert shop.serdes.read(topic, shop.fetch(topic)) == expected


@pytest.mark.parametrize("form", FORMATS)
def test_each_reads_what_the_other_encrypts(open_shop: Open, form: str, name: str) -> None:
    shop = open_shop(3 * len(ALGORITHMS), WRITE, READ)
    topics = iter(shop.topics)
    for algorithm in ALGORITHMS:
        first = next(topics)
        assert_both_ways(shop, first, source(form, [sealing(name, dek_algorithm=algorithm)]))
        payload = sealing(name, "ENCRYPT_PAYLOAD", dek_algorithm=algorithm)
        assert_both_ways(shop, next(topics), source(form, [payload]))

        # Version 1 has expired, so weir makes version 2. A client with a later clock makes more.
        topic = next(topics)
        dek = shop.keks(f"{name}/deks/{first}-value/versions/1?algorithm={algorithm}")
        old = {"subject": f"{topic}-value", "ts": Shifted(-8).now()}
        shop.keks(f"{name}/deks/{topic}-value", dek | old)
        rotating = sealing(name, dek_algorithm=algorithm, dek_expiry_days="7")
        assert_both_ways(shop, topic, source(form, [rotating]), days=(-8, 0))
        path = f"{name}/deks/{topic}-value/versions/latest?algorithm={algorithm}"
        assert shop.keks(path)["version"] == 2
        row = orders(form)[1]
        newer = shop.confluent(8).write(topic, source(form, [rotating]), [row], LATEST)
        shop.send(topic, newer)
        assert shop.keks(path)["version"] > 2
        assert shop.stored(topic)[-1:] == newer
        assert shop.serdes.read(topic, shop.fetch(topic))[-1] == row

    hidden = shop.weir.metrics().total("weir_hidden_values_total", column="__rules.encrypt")
    assert hidden == 2 * len(ALGORITHMS) * (5 if form == "json-schema" else 7)
    for secret in (SECRET, CARD):
        assert secret not in shop.weir.log() + shop.weir.metrics().text


def test_the_rules_of_a_key_run_both_ways(open_shop: Open, name: str) -> None:
    shop = open_shop(len(FORMATS), WRITE, READ)
    for form, topic in zip(FORMATS, shop.topics, strict=True):
        schema = source(form, [sealing(name, dek_algorithm="AES256_SIV")])
        keys = orders(form)
        shop.serdes.register(f"{topic}-key", schema)
        # The first record is a tombstone.
        values = [Record(None, None), *shop.serdes.write(topic, source(form, []), keys[:1])]
        sealed = shop.confluent().write_keys(topic, schema, keys, values, LATEST)

        shop.send(topic, shop.unaware().write_keys(topic, schema, keys, values, LATEST) + sealed)

        stored = shop.stored(topic)
        # Compaction needs equal keys from both producers.
        assert stored == sealed * 2
        assert shop.serdes.read(topic, shop.fetch(topic), MessageField.KEY) == keys * 2


def test_a_tag_holds_only_in_its_branch_of_a_json_schema(open_shop: Open, name: str) -> None:
    def event(kind: str, *tags: str) -> Row:
        who = {"type": "object", "properties": {"name": {"type": "string", "confluent:tags": tags}}}
        parties = {"type": "array", "items": who}
        return {"type": "object", "properties": {"kind": {"const": kind}, "parties": parties}}

    branches = [{"$ref": "#/definitions/Person"}, event("shop")]
    text = {"title": "Event", "oneOf": branches, "definitions": {"Person": event("person", "PII")}}
    rules = [sealing(name, dek_algorithm="AES256_SIV")]
    schema = Source("json-schema", json.dumps(text), rule_set={"domainRules": rules})
    rows = [{"kind": kind, "parties": [{"name": "Ann"}]} for kind in ("person", "shop")]
    shop = open_shop(1, WRITE, READ)
    [topic] = shop.topics
    shop.serdes.register(f"{topic}-value", schema)
    plain = shop.unaware().write(topic, schema, rows, LATEST)
    of_no_branch = Record(None, (plain[1].value or b"").replace(b"shop", b"none"))

    shop.send(topic, [*plain, of_no_branch])

    stored = shop.stored(topic)
    assert stored[:2] == shop.confluent().write(topic, schema, rows, LATEST)
    assert [b"Ann" in (record.value or b"") for record in stored] == [False, True, False]
    assert shop.serdes.read(topic, shop.fetch(topic)[:2]) == rows


def test_keks_in_vault_and_in_the_registry(open_shop: Open, tmp_path: Path, name: str) -> None:
    with Vault(tmp_path) as vault:
        url = f"http://{HOST}:{vault.port}"
        shop = open_shop(3, WRITE, READ, kms=f'vault = {{ url = "{url}", token = "{ROOT_TOKEN}" }}')
        rule = sealing(name, kms_type="hcvault", kms_key_id=f"{url}/transit/keys/{vault.new_key()}")
        schema, rows = source("avro", [rule]), orders("avro")
        # Here weir registers the KEK, and wraps the DEK.
        topic = shop.topics[0]
        shop.serdes.register(f"{topic}-value", schema)
        shop.send(topic, shop.unaware().write(topic, schema, rows, LATEST))
        assert shop.confluent().read(topic, shop.stored(topic)) == rows
        assert_both_ways(shop, shop.topics[1], schema)

    shared = {"name": f"{name}-shared", "kmsType": "gcp-kms", "kmsKeyId": "k", "shared": True}
    shop.keks("", shared)
    rule = sealing(f"{name}-shared", kms_type="gcp-kms")
    assert_both_ways(shop, shop.topics[2], source("avro", [rule]))
    assert ROOT_TOKEN not in shop.weir.log()


def test_a_kek_in_aws_kms(open_shop: Open, tmp_path: Path, name: str) -> None:
    with running_cloud(tmp_path) as cloud, pytest.MonkeyPatch.context() as patch:
        cloud.give(patch, "environment")
        arn = cloud.call("TrentService.CreateKey")["KeyMetadata"]["Arn"]
        shop = open_shop(2, WRITE, READ, kms="aws = {}")
        schema = source("avro", [sealing(name, kms_type="aws-kms", kms_key_id=arn)])
        # Here weir wraps the DEK.
        topic, rows = shop.topics[0], orders("avro")
        shop.serdes.register(f"{topic}-value", schema)
        shop.send(topic, shop.unaware().write(topic, schema, rows, LATEST))
        assert shop.confluent().read(topic, shop.stored(topic)) == rows
        assert_both_ways(shop, shop.topics[1], schema)
        assert not cloud.leaks(shop.weir.log())


EXPRESSIONS = [
    "value + name + typeName",
    "string(message.id * 7 - 10 / 3 + 5 % 2)",
    "message.who.name.size() > 2 ? message.who.name : 'short'",
    "(message.aliases.filter(a, a.size() < 9).map(a, a + '!') + ['none'])[0]",
    "message.aliases.exists(a, a.matches('^4[0-9]+$')) && 'Zoë' in message.aliases ? 'y' : 'n'",
    "message.aliases.all(a, a.startsWith('Z') || a.endsWith('1')) ? 'y' : 'n'",
    "message.note.contains('b') ? string(size(message.note) + int('12')) : 'n'",
    "has(message.who) && {'k': [1, 2]}['k'][1] == 2 && 1u < 2u ? 'y' : 'n'",
    "string((timestamp('2026-03-01T10:00:00Z') - duration('24h')).getDate())",
    "'ann@example.com'.isEmail() && !'a b'.isHostname() ? fullName : 'n'",
]


def test_cel_gives_what_confluents_client_gives(open_shop: Open) -> None:
    shop = open_shop(len(FORMATS), WRITE)
    rules = [cel(f"r{i}", f"name == 'text{i}' ; {expr}") for i, expr in enumerate(EXPRESSIONS)]
    rules.append(cel("positive", "message.id > 0", "CONDITION", "CEL"))
    rules.append(cel("short", "typeName == 'STRING' ; value.size() < 60", "CONDITION"))
    rules.append(cel("mark", "typeName == 'STRING' ; value + '.'") | {"tags": ["PII"]})
    texts = {f"text{index}": "t" for index in range(len(EXPRESSIONS))}
    for form, topic in zip(FORMATS, shop.topics, strict=True):
        schema = source(form, rules, len(EXPRESSIONS))
        rows = [row | texts for row in orders(form)]
        shop.serdes.register(f"{topic}-value", schema)
        expected = shop.serdes.read(topic, shop.confluent().write(topic, schema, rows, LATEST))
        assert "t" not in expected[0].values()

        shop.send(topic, shop.unaware().write(topic, schema, rows, LATEST))

        assert shop.serdes.read(topic, shop.stored(topic)) == expected
        for rule, bad in (("positive", {"id": 0}), ("short", {"note": "x" * 60})):
            with pytest.raises(SerializationError):
                shop.confluent().write(topic, schema, [rows[0] | bad], LATEST)
            [record] = shop.unaware().write(topic, schema, [rows[0] | bad], LATEST)
            # Confluent's clients skip the rule that this header names.
            record = replace(record, headers=(("__rule.name", rule.encode()),))
            [error] = records.send(records.new_producer(shop.weir.bootstrap), topic, [record])
            assert error.code() == KafkaError.INVALID_RECORD


def test_a_transform_of_the_whole_record(open_shop: Open) -> None:
    shop = open_shop(len(FORMATS), WRITE)
    for form, topic in zip(FORMATS, shop.topics, strict=True):
        pin = "" if form == "json-schema" else ", 'pin': message.pin"
        members = "'note': 'n', 'card': null, 'aliases': ['x'], 'who': message.who"
        rule = cel("rebuild", f"{{'id': message.id + 1, {members}{pin}}}", on="CEL")
        schema, row = source(form, [rule]), orders(form)[0]
        shop.serdes.register(f"{topic}-value", schema)

        shop.send(topic, shop.unaware().write(topic, schema, [row], LATEST))

        changes = {"id": 2, "note": "n", "card": None, "aliases": ["x"]}
        assert shop.serdes.read(topic, shop.stored(topic)) == [row | changes]


def compiled(serdes: Serdes, topic: str, fetched: list[Record]) -> list[Record]:
    """The records under protoc's descriptor of their schema, as the registry's own has no tags."""
    schema = serdes.client.get_schema(int.from_bytes((fetched[0].value or b"")[1:5]))
    assert schema.rule_set
    same = Source("protobuf", schema.schema_str or "", rule_set=schema.rule_set.to_dict())
    prefix = serdes.register(f"{topic}-compiled", same).to_bytes(5)
    return [replace(record, value=prefix + (record.value or b"")[5:]) for record in fetched]


def test_a_derived_schema_keeps_its_encryption(open_shop: Open, name: str) -> None:
    drops = 'on = "produce"\nsteps = [{ rules = true }, { drop = ["note"] }]'
    shop = open_shop(len(FORMATS), drops, 'on = "fetch"\nsteps = [{ rules = true }]')
    for form, topic in zip(FORMATS, shop.topics, strict=True):
        schema, rows = source(form, [sealing(name)]), orders(form)
        shop.serdes.register(f"{topic}-value", schema)

        shop.send(topic, shop.unaware().write(topic, schema, rows, LATEST))

        # This client has not logged in, so weir decrypts nothing for it.
        fetched = shop.fetch(topic)
        assert fetched == shop.stored(topic)
        assert CARD.encode() not in (fetched[0].value or b"")
        narrowed = [{key: row[key] for key in row if key != "note"} for row in rows]
        readable = compiled(shop.serdes, topic, fetched) if form == "protobuf" else fetched
        assert shop.confluent().read(topic, readable) == narrowed


def test_check_names_the_rules_and_what_they_hide(open_shop: Open, name: str) -> None:
    shop = open_shop(3, WRITE, READ)
    good, unknown, keyless = shop.topics
    sound = [cel("positive", "message.id > 0", "CONDITION", "CEL"), sealing(name)]
    shop.serdes.register(f"{good}-value", source("avro", sound))
    shop.serdes.register(f"{good}-key", source("avro", [sealing(name)]))

    status, printed = shop.weir.check("--online")

    assert status == 0, printed
    assert "runs the rules positive, seal" in printed
    assert "runs the key's rules seal" in printed
    assert "reads id; writes aliases, card, name, pin" in printed
    assert "hidden: card, aliases, who.name, pin" in printed
    with pytest.raises(OSError, match="404"):
        shop.keks(name)

    foreign = [cel("reshape", "$", on="JSONATA"), cel("luhn", "value.luhn()")]
    shop.serdes.register(f"{unknown}-value", source("avro", foreign))
    for part in ("key", "value"):
        in_azure = source("avro", [sealing(name, kms_type="azure-kms")])
        shop.serdes.register(f"{keyless}-{part}", in_azure)

    status, printed = shop.weir.check("--online")

    assert status != 0
    for rule in ("reshape", "luhn", "seal"):
        assert f"the rule `{rule}` cannot be run" in printed
    assert "in the key, the rule `seal` cannot be run" in printed
    assert SECRET not in printed
