"""A key for each person, and `weir forget`, through real brokers."""

import base64
import hashlib
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from harness import orders, records
from harness.cluster import Cluster
from harness.records import Record, consume, produce
from harness.secured import JSON_LOGS, Secured, audited
from harness.serdes import Serdes, Source
from harness.stalls import waits
from harness.vault import Vault
from harness.wait import until
from harness.weir import StartWeir, Weir

SECRET = f'secrets = ["{os.urandom(32).hex()}"]'
JSON = 'input.format = "json"'

AVRO = Source.avro(
    {
        "type": "record",
        "name": "Customer",
        "fields": [
            {"name": "id", "type": "long"},
            {"name": "email", "type": ["null", "string"]},
            {"name": "name", "type": "string"},
            {"name": "phone", "type": ["string", "null"]},
        ],
    }
)
PROTOBUF = Source(
    "protobuf",
    """syntax = "proto3"; import "google/protobuf/wrappers.proto";
    message Customer {
      int64 id = 1; optional string email = 2; string name = 3;
      google.protobuf.StringValue phone = 4;
    }""",
)
NULLABLE = {"type": ["string", "null"]}
PROPERTIES = {"id": {}, "email": NULLABLE, "name": {"type": "string"}, "phone": NULLABLE}
JSON_SCHEMA = Source(
    "json-schema", json.dumps({"title": "Customer", "type": "object", "properties": PROPERTIES})
)


def config(topic: str, extra: str = JSON, columns: str = '"email"', source: str = SECRET) -> str:
    encrypt = f'{{ encrypt = {{ columns = [{columns}], key = "pii", per = "id" }} }}'
    decrypt = f'{{ decrypt = {{ columns = [{columns}], key = "pii", allow_anonymous = true }} }}'
    return (
        f'[keys.pii]\n{source}\ntopic = "{topic}-keys"\n'
        + orders.pipeline(topic, "produce", [encrypt], "in", extra)
        + orders.pipeline(topic, "fetch", [decrypt], "out", extra)
    )


def about(*people: object) -> list[Record]:
    rows = [{"id": person, "email": f"{person}@example.com"} for person in people]
    return [Record(None, json.dumps(row).encode()) for row in rows]


def emails(received: list[Record]) -> list[str | None]:
    return [json.loads(record.value or b"")["email"] for record in received]


def forget(weir: Weir, *arguments: str) -> str:
    status, output = weir.command("forget", "pii", *arguments)
    assert status == 0, output
    return output


@pytest.mark.parametrize(
    "source",
    [pytest.param(AVRO, marks=pytest.mark.smoke), PROTOBUF, JSON_SCHEMA],
    ids=lambda source: source.format,
)
def test_a_forgotten_persons_fields_are_null_or_empty_on_every_weir(
    cluster: Cluster, start_weir: StartWeir, in_memory: Serdes, topic: str, source: Source
) -> None:
    toml = config(topic, "", '"email", "name", "phone"')
    writer, reader = (start_weir(toml, registry_url=in_memory.url, env=JSON_LOGS) for _ in "12")
    phone: Any = {"value": "555"} if source is PROTOBUF else "555"
    rows = [{"id": n, "email": f"{n}@example.com", "name": "Ann", "phone": phone} for n in (41, 42)]
    sent = in_memory.write(topic, source, rows)
    clear = in_memory.read(topic, sent)
    produce(writer.bootstrap, topic, sent)
    assert b"example" not in b"".join(record.value or b"" for record in cluster.read(topic))

    assert "Add --yes" in forget(writer, "42")
    assert in_memory.read(topic, consume(reader.bootstrap, topic)) == clear
    assert "Destroyed 1 key(s)" in forget(writer, "42", "--yes")
    produce(writer.bootstrap, topic, sent[1:])

    for weir in (writer, reader, start_weir(toml, registry_url=in_memory.url)):
        other, erased, back = in_memory.read(topic, consume(weir.bootstrap, topic))
        assert [other, back] == clear
        fields = [erased.get(name) for name in ("id", "email", "phone")]
        assert (fields, erased.get("name", "")) == ([42, None, None], "")
    [event] = audited(reader, "key_erased")
    assert bytes.fromhex(event["key_id"]) in [r.key for r in cluster.read(f"{topic}-keys")]
    assert reader.metrics().total("weir_person_keys", state="erased") == 1
    assert "has no key" in forget(writer, "43", "--yes")


def test_two_weirs_that_meet_the_same_people_at_once_lose_nothing(
    cluster: Cluster, start_weir: StartWeir, topic: str
) -> None:
    weirs = [start_weir(config(topic)) for _ in range(2)]
    people = [f"person-{n}" for n in range(20_000)]

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda weir: produce(weir.bootstrap, topic, about(*people)), weirs))
    for weir in weirs:
        weir.kill()

    later = start_weir(config(topic))
    forget(later, people[0], "--yes")
    received = emails(consume(later.bootstrap, topic))
    assert sorted(filter(None, received)) == sorted(emails(about(*people[1:])) * 2)  # type: ignore[type-var]
    assert received.count(None) == 2
    stored = b"".join((r.key or b"") + (r.value or b"") for r in cluster.read(f"{topic}-keys"))
    assert b"person" not in stored
    assert hashlib.sha256(people[1].encode()).digest()[:8] not in stored


def test_a_record_with_something_to_encrypt_and_no_person_is_bad(
    start_weir: StartWeir, topic: str
) -> None:
    weir = start_weir(config(topic))
    nothing = [Record(None, b'{"id":null,"email":null}'), Record(b"k", None)]

    for person in (None, ""):
        assert records.send(records.new_producer(weir.bootstrap), topic, about(person))
    produce(weir.bootstrap, topic, nothing)

    assert consume(weir.bootstrap, topic) == nothing


def test_each_image_of_a_change_event_is_erased(start_weir: StartWeir, topic: str) -> None:
    weir = start_weir(config(topic, f'{JSON}\ninput.envelope = "debezium"'))
    row = {"id": 7, "email": "ann@example.com"}
    images = [("c", None, row), ("u", row, row), ("d", row, None)]
    events = [{"before": old, "after": new, "op": op, "source": {}} for op, old, new in images]
    produce(weir.bootstrap, topic, [Record(None, json.dumps(it).encode()) for it in events])
    assert [json.loads(it.value or b"") for it in consume(weir.bootstrap, topic)] == events

    forget(weir, "7", "--yes")

    erased = json.loads(json.dumps(events).replace('"ann@example.com"', "null"))
    assert [json.loads(it.value or b"") for it in consume(weir.bootstrap, topic)] == erased


def test_a_lost_key_is_an_outage_until_it_is_given_up(
    cluster: Cluster, start_weir: StartWeir, topic: str
) -> None:
    weir = start_weir(config(topic))
    produce(weir.bootstrap, topic, about(1))

    cluster.delete_topic(f"{topic}-keys")
    until(lambda: waits(weir, topic, "key_service"), "the consumer to wait")
    # The key in memory is no longer stored, so this record needs a new one.
    produce(weir.bootstrap, topic, about(1))
    weir.kill()
    weir.start()
    assert waits(weir, topic, "key_service")

    [lost] = until(lambda: set(re.findall(r'key_id="?(\w{32})', weir.log())), "the key's id")
    forget(weir, "--key-id", lost, "--yes")
    assert emails(consume(weir.bootstrap, topic)) == [None, "1@example.com"]


def test_a_weir_that_has_lost_sight_of_the_key_topic_neither_decrypts_nor_acknowledges(
    secured: Secured, start_weir: StartWeir
) -> None:
    topic = secured.create_topic()
    toml = "\n".join(['auth = "proxy"', config(topic)])
    weir = start_weir(toml, upstream=secured.sasl_bootstrap, kafka=secured.kafka_toml("PLAIN"))
    produce(weir.bootstrap, topic, about(1))
    assert emails(consume(weir.bootstrap, topic)) == ["1@example.com"]
    literal, deny = ResourcePatternType.LITERAL, AclPermissionType.DENY
    blind = AclBinding(
        ResourceType.TOPIC, f"{topic}-keys", literal, "User:weir", "*", AclOperation.READ, deny
    )

    secured.admin.create_acls([blind])[blind].result()

    until(lambda: waits(weir, topic, "key_service"), "the consumer to wait")
    impatient = records.new_producer(weir.bootstrap, {"message.timeout.ms": 1000})
    assert len(records.send(impatient, topic, about(1, 2))) == 2
    assert len(secured.read(topic)) == 1
    assert "the key topic cannot be read" in weir.log()


def test_compaction_removes_an_erased_key_though_nothing_else_is_written(
    cluster: Cluster, start_weir: StartWeir, topic: str
) -> None:
    settings = {"cleanup.policy": "compact", "segment.ms": "2000", "max.compaction.lag.ms": "2000"}
    keys = cluster.create_topic(f"{topic}-keys", config=settings)
    weir = start_weir(config(topic))
    produce(weir.bootstrap, topic, about(1, 2))
    [first, second] = (base64.b64decode(it or "")[4:20] for it in emails(cluster.read(topic)))

    forget(weir, "1", "--yes")

    def wrapped() -> set[bytes | None]:
        return {record.key for record in cluster.read(keys) if len(record.value or b"") > 2}

    until(lambda: first not in wrapped(), "compaction")
    assert wrapped() == {second}
    weir.kill()
    weir.start()
    assert emails(consume(weir.bootstrap, topic)) == [None, "2@example.com"]


def test_no_key_goes_into_a_topic_that_retention_would_empty(
    cluster: Cluster, start_weir: StartWeir, topic: str
) -> None:
    keys = cluster.create_topic(f"{topic}-keys")
    weir = start_weir(config(topic))
    producer = records.new_producer(weir.bootstrap)
    producer.produce(topic, about(1)[0].value)

    until(lambda: "its cleanup.policy must be `compact`" in weir.log(), "the warning")
    assert cluster.read(topic) == cluster.read(keys) == []

    cluster.configure_topic(keys, {"cleanup.policy": "compact"})
    assert not records.send(producer, topic, [])
    assert emails(consume(weir.bootstrap, topic)) == ["1@example.com"]


def test_vault_wraps_the_keys_of_people_and_a_preview_stores_none(
    cluster: Cluster, start_weir: StartWeir, topic: str, tmp_path: Path
) -> None:
    clear = cluster.create_topic()
    produce(cluster.bootstrap, clear, about(3))
    with Vault(tmp_path) as vault:
        weir = start_weir(config(topic, source=vault.source(vault.new_key())))
        produce(weir.bootstrap, topic, about(1, 2))
        weir.kill()
        weir.start()

        forget(weir, "1", "--yes")

        assert emails(consume(weir.bootstrap, topic)) == [None, "2@example.com"]
        assert "2@example.com" in weir.command("preview", "out", "--topic", topic)[1]
        assert "weirA" in weir.command("preview", "in", "--topic", clear)[1]
    assert len(cluster.read(f"{topic}-keys")) == 3
