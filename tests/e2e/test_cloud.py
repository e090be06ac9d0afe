"""weir's own login by a cloud's identity, and keys in AWS KMS. See harness/cloud.py."""

import base64
import hmac
import json
import time
import uuid
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import fastavro
import pytest
from confluent_kafka import TopicPartition
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from harness import counting, orders, records, topologies, web
from harness.cloud import GOOGLE_ACCOUNT, REGION, Cloud, cloud_broker, running_cloud
from harness.cluster import Cluster
from harness.raw_broker import FakeBroker
from harness.raw_client import Connection
from harness.raw_messages import SASL_AUTHENTICATE, SASL_HANDSHAKE
from harness.records import Record, consume, produce
from harness.wait import TIMEOUT, until
from harness.weir import StartWeir, Weir, run_in

TLS = "tls = {}\n"
IAM = TLS + 'sasl = { mechanism = "AWS_MSK_IAM" }'
LENDING = 'auth = "proxy"\n'
JSON = 'input.format = "json"\n'
DEBUG = {"WEIR_LOG": "debug"}
SASL_AUTHENTICATION_FAILED = 58


@pytest.fixture(scope="module")
def cloud(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cloud]:
    with running_cloud(tmp_path_factory.mktemp("cloud")) as running:
        yield running


@pytest.fixture(scope="module")
def broker(tmp_path_factory: pytest.TempPathFactory, cloud: Cloud) -> Iterator[Cluster]:
    with cloud_broker(tmp_path_factory.mktemp("kafka"), cloud) as running:
        yield running


def succeeds(weir: Weir, *command: str) -> str:
    status, printed = weir.command(*command)
    assert status == 0, printed
    return printed


@pytest.mark.parametrize(
    "identity", ["environment", "web-identity", "pod-identity", "azure", "google"]
)
def test_logins_and_credentials_are_renewed_under_traffic(
    cloud: Cloud,
    broker: Cluster,
    start_weir: StartWeir,
    schema_id: int,
    monkeypatch: pytest.MonkeyPatch,
    identity: str,
) -> None:
    cloud.give(monkeypatch, identity)
    monkeypatch.setattr(cloud, "lifetime", 8)
    sasl = TLS + f'sasl = {{ mechanism = "OAUTHBEARER", workload_identity = "{identity}" }}'
    topic, aside = broker.create_topic(), broker.create_topic()
    divert = f"""{{ divert = {{ when = "status = 'TEST'", topic = "{aside}" }} }}"""
    weir = start_weir(
        LENDING + orders.pipeline(topic, steps=[divert]),
        upstream=broker.front_bootstrap,
        kafka=sasl if identity in ("azure", "google") else IAM,
        env=DEBUG,
    )
    until(lambda: weir.status("/readyz") == 200, "weir to log in")
    first_expires = time.time() + (0 if identity == "environment" else cloud.lifetime)
    producer = records.new_producer(weir.bootstrap)
    placed: list[orders.Order] = []

    def send_more() -> bool:
        is_last = time.time() > first_expires and "renewed weir's login" in weir.log()
        more = orders.generate(8, first_id=len(placed))
        placed.extend(more)
        assert not records.send(producer, topic, orders.records(more, schema_id))
        return is_last

    until(send_more, "the first login and its credentials to end")

    kept = orders.records(filter(orders.is_kept, placed), schema_id)
    assert consume(weir.bootstrap, topic) == kept
    assert len({record.key for record in broker.read(aside)}) == len(placed) - len(kept)
    assert weir.metrics().total("weir_logins_total", outcome="failed") == 0
    assert ("principal has changed" in weir.log()) == (identity == "pod-identity")
    assert (GOOGLE_ACCOUNT in weir.log()) == (identity == "google")
    assert not cloud.leaks(weir.log() + weir.metrics().text)


def test_a_topology_and_the_commands_run_under_iam(
    cloud: Cloud, broker: Cluster, start_weir: StartWeir, name: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    cloud.give(monkeypatch, "web-identity")
    monkeypatch.setattr(cloud, "lifetime", 12)
    source, prefix = broker.create_topic(f"{name}-in"), topologies.prefix(name)
    shown = orders.pipeline(source, "fetch", ["{ filter = 'CAST(key AS INT) < 5' }"], "few", JSON)
    toml = LENDING + shown + counting.config(name, "retained_cuts = 1", lease="10s")
    weir = start_weir(toml, upstream=broker.front_bootstrap, kafka=IAM)
    sent = counting.events(0, 100)
    produce(broker.bootstrap, source, sent[:50])
    counting.until_counted(broker, name, sent[:50])
    first_expires = time.time() + cloud.lifetime

    assert "cannot be listed" not in succeeds(weir, "check", "--online")
    assert '"key"' in succeeds(weir, "preview", "few", "--topic", source, "--json")
    assert source in succeeds(weir, "scan", f"{name}-i*", "--json")
    succeeds(weir, "cut", name)
    succeeds(weir, "cut", name)
    watcher = records.new_consumer(broker.bootstrap)
    start, _ = watcher.get_watermark_offsets(TopicPartition(f"{prefix}-cuts", 0), TIMEOUT)
    assert start > 0, "the first cut's records are deleted"
    watcher.close()
    until(lambda: time.time() > first_expires, "the credentials so far to expire")
    produce(broker.bootstrap, source, sent[50:])
    counting.until_counted(broker, name, sent)

    assert "has halted" not in weir.log()
    assert weir.stop() == 0
    until(lambda: weir.command("clean", name, "--yes")[0] == 0, "the leases to end")
    assert not [topic for topic in broker.admin.list_topics().topics if prefix in topic]
    groups = broker.admin.list_consumer_groups().result().valid
    assert prefix not in {group.group_id for group in groups}
    assert not cloud.leaks(weir.log())

    weir.configure(LENDING + orders.pipeline("orders", steps=["{ drop = ['note'] }"]))
    monkeypatch.setattr(cloud, "lifetime", 3600)
    assert "After" in succeeds(weir, "demo", "--bootstrap-servers", broker.front_bootstrap)
    until(
        lambda: not [topic for topic in broker.admin.list_topics().topics if "-demo-" in topic],
        "the demo's topic to go",
    )


@pytest.mark.parametrize(
    ("flag", "identity"), [("aws", "pod-identity"), ("azure", "azure"), ("google", "google")]
)
def test_init_logs_in_and_writes_that_login(
    cloud: Cloud,
    broker: Cluster,
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    flag: str,
    identity: str,
) -> None:
    cloud.give(monkeypatch, identity)
    topic = broker.create_topic()
    produce(broker.bootstrap, topic, about(1))
    init = ["init", "--bootstrap-servers", broker.front_bootstrap, "--topic", topic]
    init += ["--workload-identity", flag]

    assert run_in(tmp_path, *init, "--kafka-config", "security.protocol=SASL_SSL")[0] == 2
    status, printed = run_in(tmp_path, *init)

    assert (status, "masks email" in printed) == (0, True), printed
    assert not cloud.leaks(printed + (tmp_path / "proxy.toml").read_text())
    status, printed = run_in(tmp_path, "preview", f"mask-{topic}", "--topic", topic)
    assert (status, '"email":"*************"' in printed) == (0, True), printed


def in_glue(cloud: Cloud, topic: str, *rows: dict[str, str]) -> list[Record]:
    """The rows under a new Avro schema of the topic, keyed by `id`. Every other one has zlib."""
    fields = [{"name": column, "type": "string"} for column in rows[0]]
    schema = {"type": "record", "name": "Row", "fields": fields}
    created = cloud.call(
        "AWSGlue.CreateSchema",
        RegistryId={"RegistryName": "default-registry"},
        SchemaName=topic,
        DataFormat="AVRO",
        Compatibility="BACKWARD",
        SchemaDefinition=json.dumps(schema),
    )
    version = uuid.UUID(created["SchemaVersionId"]).bytes
    written = []
    for number, row in enumerate(rows):
        fastavro.schemaless_writer(out := BytesIO(), schema, row)
        head, datum = (
            (b"\5", zlib.compress(out.getvalue())) if number % 2 else (b"\0", out.getvalue())
        )
        written.append(Record(row["id"].encode(), b"\3" + head + version + datum))
    return written


def from_glue(cloud: Cloud, record: Record) -> tuple[str, Any]:
    """The subject and the row of a record."""
    value = record.value or b""
    version = str(uuid.UUID(bytes=value[2:18]))
    found = cloud.call("AWSGlue.GetSchemaVersion", SchemaVersionId=version)
    datum = zlib.decompress(value[18:]) if value[1] else value[18:]
    row = fastavro.schemaless_reader(BytesIO(datum), json.loads(found["SchemaDefinition"]))
    return found["SchemaArn"].rpartition("/")[2], row


def test_views_tables_and_replay_run_under_iam_and_glue(
    cloud: Cloud, broker: Cluster, start_weir: StartWeir, name: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    def config(condition: str) -> str:
        lookup = '{ lookup = { table = "users", key = "id", as = "user" } }'
        letters = f'on_error = "dead-letter"\ndead_letter_topic = "{dead}"\ndead_letter_raw = true'
        steps = [f'{{ require = "{condition}" }}', lookup]
        return f"""{LENDING}
            [registry.glue]
            [[table]]
            name = "users"
            topic = "{users}"
            [[view]]
            name = "{name}-gold"
            topic = "{name}"
            read_as = "weir"
            steps = [
              {{ lookup = {{ table = "users", key = "id", as = "now" }} }},
              {{ filter = "now.plan = 'gold'" }},
              {{ select = ["id"] }},
            ]
            [[view]]
            name = "{name}-masked"
            topic = "{name}"
            steps = [{{ mask = {{ columns = ["card"] }} }}]
            {orders.pipeline(name, "produce", steps, "enrich", letters)}
        """

    def seen(topic: str) -> list[tuple[str, Any]]:
        return [from_glue(cloud, record) for record in consume(weir.bootstrap, topic)]

    cloud.give(monkeypatch, "pod-identity")
    monkeypatch.setattr(cloud, "lifetime", 8)
    users, dead = f"{name}-users", f"{name}-dead"
    broker.create_topics([name, users, dead])
    plans = [{"id": str(n), "plan": "gold" if n % 2 else "free"} for n in range(4)]
    *known, latecomer = in_glue(cloud, users, *plans)
    produce(broker.bootstrap, users, known)
    rows = [{"id": str(n), "card": "4111"} for n in range(4)]
    *early, late = in_glue(cloud, name, *rows)
    weir = start_weir(
        config("id <> '1'"), upstream=broker.front_bootstrap, registry_url="", kafka=IAM
    )
    produce(weir.bootstrap, name, early)
    first_expires = time.time() + cloud.lifetime
    assert "cannot be listed" not in succeeds(weir, "check", "--online")

    weir.reload(config("true"))
    assert f"1  would be written to {name}" in succeeds(weir, "replay", "enrich")
    assert f"1  written to {name}" in succeeds(weir, "replay", "enrich", "--yes")
    assert "1  replayed before" in succeeds(weir, "replay", "enrich", "--yes")
    until(lambda: time.time() > first_expires, "the first credentials to expire")
    produce(broker.bootstrap, users, [latecomer])
    until(lambda: weir.metrics().total("weir_table_rows") == len(plans), "the table to follow")
    produce(weir.bootstrap, name, [late])

    masked = [rows[n] | {"card": "****", "user": plans[n]} for n in (0, 2, 1, 3)]
    assert seen(f"{name}-masked") == [(f"{name}-enrich-value", row) for row in masked]
    assert seen(f"{name}-gold") == [(f"{name}-gold-value", {"id": id}) for id in "13"]
    assert "2 kept" in succeeds(weir, "preview", f"{name}-gold")
    assert not cloud.leaks(weir.log())


@pytest.mark.parametrize(
    ("identity", "sasl", "why"),
    [
        ("none", IAM, "no AWS credentials: the environment names none"),
        ("environment", IAM.replace(" }", ', region = "us-east-2" }'), "cluster is in us-east-2"),
    ],
)
def test_a_login_that_fails_keeps_weir_unready_and_says_why(
    cloud: Cloud,
    broker: Cluster,
    start_weir: StartWeir,
    monkeypatch: pytest.MonkeyPatch,
    identity: str,
    sasl: str,
    why: str,
) -> None:
    cloud.give(monkeypatch, identity)
    weir = start_weir(LENDING, upstream=broker.front_bootstrap, kafka=sasl)

    status, said = web.request(weir.admin_port, "/readyz")
    assert (status, "weir's AWS_MSK_IAM login failed" in said, why in said) == (503, True, True)
    assert weir.check()[0] == 0


def test_a_clients_own_iam_login_passes_as_a_token_and_otherwise_gets_the_remedy(
    cloud: Cloud, broker: Cluster, start_weir: StartWeir
) -> None:
    topic, sent = broker.create_topic(), [Record(b"key", b"value")]
    token = cloud.msk_token(cloud.new_key("shop", 900))
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER"}
    weir = start_weir(upstream=broker.front_bootstrap, kafka=TLS)
    produce(weir.bootstrap, topic, sent, login | {"oauth_cb": lambda _: (token, time.time() + 900)})
    assert broker.read(topic) == sent

    with FakeBroker(broker.ports[1]) as msk:
        msk.always(SASL_HANDSHAKE, lambda *_: {"error": 0, "mechanisms": ["AWS_MSK_IAM"]})
        refusal = {"message": "Hostname verification failed", "challenge": b"", "lifetime_ms": 0}
        msk.always(SASL_AUTHENTICATE, lambda *_: refusal | {"error": SASL_AUTHENTICATION_FAILED})
        weir = start_weir(upstream=msk.bootstrap)
        for _ in range(2):
            with Connection(weir.port) as connection:
                connection.call(SASL_HANDSHAKE, 1, {"mechanism": "AWS_MSK_IAM"})
                verdict = connection.call(SASL_AUTHENTICATE, 1, {"token": b'{"host": "weir"}'})
                assert verdict["error"] == SASL_AUTHENTICATION_FAILED
        until(lambda: weir.log().count("a login failed") == 2, "both failures")
    [remedy] = [line for line in weir.log().splitlines() if "cannot pass through" in line]
    assert "OAUTHBEARER" in remedy
    assert 'auth = "proxy"' in remedy


def encrypting(cloud: Cloud, topic: str, per: str = "", on_fetch: str = "") -> str:
    arn = cloud.call("TrentService.CreateKey")["KeyMetadata"]["Arn"]
    assert REGION in arn
    encrypt = f'{{ encrypt = {{ columns = ["email"], key = "pii"{per} }} }}'
    decrypt = '{ decrypt = { columns = ["email"], key = "pii", allow_anonymous = true } }'
    return (
        f'{LENDING}[keys.pii]\naws_kms = {{ key_id = "{arn}" }}\ntopic = "{topic}-keys"\n'
        + orders.pipeline(topic, "produce", [encrypt], "in", JSON)
        + orders.pipeline(topic, "fetch", [decrypt], "out", JSON + on_fetch)
    )


def about(*people: int) -> list[Record]:
    return [Record(None, b'{"id":%d,"email":"%d@example.com"}' % (n, n)) for n in people]


def emails(received: list[Record]) -> list[str | None]:
    return [json.loads(record.value or b"")["email"] for record in received]


def test_kms_wraps_the_keys_and_its_outage_loses_and_leaks_nothing(
    cloud: Cloud, broker: Cluster, start_weir: StartWeir, monkeypatch: pytest.MonkeyPatch
) -> None:
    cloud.give(monkeypatch, "web-identity")
    topic, sent = broker.create_topic(), about(1, 2, 3)
    toml = encrypting(cloud, topic, on_fetch='on_error = "skip"')
    weir = start_weir(toml, upstream=broker.front_bootstrap, kafka=IAM, env=DEBUG)
    produce(weir.bootstrap, topic, sent[:1])

    [stored] = broker.read(topic)
    sealed = base64.b64decode(emails([stored])[0] or "")
    blob, end = sealed[6 : 6 + sealed[5]], 6 + sealed[5] + 16
    data_key = cloud.call("TrentService.Decrypt", CiphertextBlob=base64.b64encode(blob).decode())
    key = hmac.digest(base64.b64decode(data_key["Plaintext"]), sealed[:end], "sha256")
    nonce = bytes(8) + sealed[end : end + 4]
    assert AESGCM(key).decrypt(nonce, sealed[end + 4 :], None) == b"1@example.com"
    forged = base64.b64encode(sealed[: end - 17] + bytes([blob[-1] ^ 1]) + sealed[end - 16 :])
    produce(broker.bootstrap, topic, [replace(stored, value=b'{"email":"%s"}' % forged)])
    assert consume(weir.bootstrap, topic) == sent[:1]
    assert weir.metrics().total("weir_key_requests_total", outcome="refused") >= 1

    def are_held_back() -> bool:
        seen = weir.metrics()
        stalls = seen.total("weir_fetch_stalls_total", reason="key_service")
        return stalls > 0 and seen.total("weir_key_requests_total", outcome="failed") > 2

    with ThreadPoolExecutor() as pool:
        with monkeypatch.context() as during:
            during.setattr(cloud, "outage", True)
            produce(weir.bootstrap, topic, sent[1:2])
            assert consume(weir.bootstrap, topic) == sent[:2], "cached keys keep serving"
            weir.kill()
            weir.start()
            writing = pool.submit(produce, weir.bootstrap, topic, sent[2:])
            reading = pool.submit(consume, weir.bootstrap, topic)
            until(are_held_back, "both clients to wait")
            assert (writing.done(), reading.done(), len(broker.read(topic))) == (False, False, 3)
        writing.result()
        assert reading.result()[:2] == sent[:2]
    assert consume(weir.bootstrap, topic) == sent
    assert "the key service is unavailable" in weir.log()
    assert data_key["Plaintext"] not in weir.log()
    assert not cloud.leaks(weir.log() + weir.metrics().text)


def test_a_person_is_forgotten_under_kms_and_iam(
    cloud: Cloud, broker: Cluster, start_weir: StartWeir, monkeypatch: pytest.MonkeyPatch
) -> None:
    cloud.give(monkeypatch, "environment")
    topic = broker.create_topic()
    toml = encrypting(cloud, topic, per=', per = "id"')
    weir = start_weir(toml, upstream=broker.front_bootstrap, kafka=IAM)
    produce(weir.bootstrap, topic, about(1, 2))
    succeeds(weir, "forget", "pii", "1", "--yes")
    weir.kill()
    weir.start()

    assert emails(consume(weir.bootstrap, topic)) == [None, "2@example.com"]
