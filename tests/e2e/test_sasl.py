"""Logins pass through weir, and the broker's verdict on them decides what a client may do."""

import asyncio
import json
import os
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path

import aiokafka
import pytest
from aiokafka.protocol.admin import SaslHandShakeRequest, SaslHandShakeRequest_v0
from confluent_kafka import KafkaError

from harness import drivers, orders, raw_batch, records
from harness.client_log import ClientLog
from harness.ports import HOST, free_port
from harness.raw_client import Connection, Partition, framed
from harness.raw_layout import Message
from harness.raw_messages import SASL_AUTHENTICATE, SASL_HANDSHAKE
from harness.records import Record
from harness.registry import Registry
from harness.secured import JSON_LOGS, MECHANISMS, PASSWORD, Secured, audited
from harness.wait import until
from harness.weir import StartWeir, Weir

OWN_LOGIN = f'sasl = {{ mechanism = "SCRAM-SHA-512", username = "weir", password = "{PASSWORD}" }}'
UNSUPPORTED_MECHANISM, AUTHENTICATION_FAILED = 33, 58


@pytest.fixture
def topic(secured: Secured) -> str:
    return secured.create_topic(on=[1])


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_clients_log_in_again_under_traffic_and_stay_who_they_are(
    secured: Secured,
    start_weir: StartWeir,
    topic: str,
    schema_id: int,
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    mechanism: str,
) -> None:
    # A connection whose principal weir had forgotten would be masked.
    others = 'except_principals = ["alice"]'
    weir = start_weir(
        secured.listener_toml()
        + orders.pipeline(topic, steps=[orders.FILTER])
        + orders.pipeline(topic, "produce", [orders.MASK], "mask-writers", others)
        + orders.pipeline(topic, "fetch", [orders.MASK], "mask-readers", others),
        upstream=secured.sasl_bootstrap,
        kafka=secured.kafka_toml(),
    )
    java, librdkafka = ClientLog(tmp_path / "java"), ClientLog(tmp_path / "librdkafka")
    java.follow_java(monkeypatch, "org.apache.kafka.common.network.Selector")
    allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file:{tmp_path / 'token'}"
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", f"{os.environ['JAVA_TOOL_OPTIONS']} {allowed}")
    producer = records.new_producer(
        weir.bootstrap,
        {
            **secured.login("alice", mechanism, tls=True),
            **librdkafka.follow_librdkafka("broker,security"),
        },
    )
    placed: list[orders.Order] = []

    def send_more() -> bool:
        more = orders.generate(3, first_id=len(placed))
        placed.extend(more)
        assert not records.send(producer, topic, orders.records(more, schema_id))
        return (
            java.text().count("Successfully re-authenticated") >= 2
            and librdkafka.text().count("-> REAUTH") >= 2
        )

    options = secured.java_login("alice", mechanism, tmp_path)
    with drivers.Consumer(drivers.JAVA, weir.bootstrap, topic, options=options) as consumer:
        until(send_more, "both clients to log in again twice")
        expected = orders.records(filter(orders.is_kept, placed), schema_id)
        consumer.reach_count(len(expected))

    assert not consumer.errors
    assert consumer.records == secured.read(topic) == expected


@pytest.mark.parametrize("mechanism", MECHANISMS[:3])
def test_a_wrong_password_is_refused_by_the_broker(
    secured: Secured, start_weir: StartWeir, mechanism: str
) -> None:
    # weir's own login must not stand in for the client's.
    weir = start_weir(upstream=secured.front_bootstrap, kafka=OWN_LOGIN, env=JSON_LOGS)
    errors: list[KafkaError] = []
    settings = {**secured.login("alice", mechanism, "wrong"), "error_cb": errors.append}
    producer = records.new_producer(weir.bootstrap, settings)

    def refusal() -> str | None:
        producer.poll(0)
        return next((e.str() for e in errors if e.code() == KafkaError._AUTHENTICATION), None)

    assert "Authentication failed" in until(refusal, "the login to be refused")
    event = until(lambda: audited(weir, "login_failed"), "the audit event")[0]
    assert (event["mechanism"], event["claimed"]) == (mechanism, "alice")
    assert not audited(weir, "login")
    assert "wrong" not in weir.log()


class CurtBroker(socketserver.StreamRequestHandler):
    """Refuses a SASL handshake, and hangs up in the same packet."""

    def handle(self) -> None:
        request = self.rfile.read(int.from_bytes(self.rfile.read(4)))
        if int.from_bytes(request[:2]) == SASL_HANDSHAKE.key:
            answer = request[4:8] + UNSUPPORTED_MECHANISM.to_bytes(2) + bytes(4)
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
            self.wfile.write(len(answer).to_bytes(4) + answer)


def test_a_refusal_is_audited_although_the_broker_hangs_up_at_once(start_weir: StartWeir) -> None:
    port = free_port()
    with socketserver.ThreadingTCPServer((HOST, port), CurtBroker) as broker:
        threading.Thread(target=broker.serve_forever, daemon=True).start()
        weir = start_weir(upstream=f"{HOST}:{port}", env=JSON_LOGS)
        with Connection(weir.port) as connection:
            answer = connection.call(SASL_HANDSHAKE, 1, {"mechanism": "PLAIN"})
            assert (answer["error"], connection.closes()) == (UNSUPPORTED_MECHANISM, True)
        broker.shutdown()

    assert (
        until(lambda: audited(weir, "login_failed"), "the audit event")[0]["mechanism"] == "PLAIN"
    )


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_principals_choose_the_pipelines(
    secured: Secured, start_weir: StartWeir, topic: str, schema_id: int, mechanism: str
) -> None:
    weir = start_weir(
        orders.pipeline(topic, "produce", [orders.FILTER], "filter", 'principals = ["bob"]')
        + orders.pipeline(topic, "fetch", [orders.MASK], "mask", 'except_principals = ["alice"]'),
        upstream=secured.sasl_bootstrap,
        kafka=secured.kafka_toml(),
    )
    by_alice, by_bob = orders.generate(30), orders.generate(30, first_id=30)

    for user, placed in (("alice", by_alice), ("bob", by_bob)):
        sent = orders.records(placed, schema_id)
        records.produce(weir.bootstrap, topic, sent, secured.login(user, mechanism))

    stored = [*by_alice, *filter(orders.is_kept, by_bob)]
    for user, visible in (("alice", stored), ("bob", list(map(orders.masked, stored)))):
        found = records.consume(weir.bootstrap, topic, secured.login(user, mechanism))
        assert found == orders.records(visible, schema_id), user


@pytest.mark.parametrize("mechanism", MECHANISMS[:3])
def test_a_client_with_sasl_handshake_v0_logs_in_and_gets_its_principals_pipelines(
    secured: Secured,
    start_weir: StartWeir,
    topic: str,
    schema_id: int,
    monkeypatch: pytest.MonkeyPatch,
    mechanism: str,
) -> None:
    weir = start_weir(
        orders.pipeline(topic, extra='except_principals = ["alice"]'),
        upstream=secured.sasl_bootstrap,
        kafka=secured.kafka_toml(),
        env=JSON_LOGS,
    )
    by_alice, by_bob = orders.generate(10), orders.generate(10, first_id=10)
    monkeypatch.setattr(SaslHandShakeRequest, "_CLASSES", [SaslHandShakeRequest_v0])

    async def send(user: str, placed: list[orders.Order]) -> None:
        async with aiokafka.AIOKafkaProducer(
            bootstrap_servers=weir.bootstrap,
            security_protocol="SASL_PLAINTEXT",
            sasl_mechanism=mechanism,
            sasl_plain_username=user,
            sasl_plain_password=PASSWORD,
            # The broker hangs up when a login has expired, and the client then sends again.
            enable_idempotence=True,
        ) as producer:
            for record in orders.records(placed, schema_id):
                await producer.send_and_wait(topic, record.value, record.key)

    asyncio.run(send("alice", by_alice))
    asyncio.run(send("bob", by_bob))

    expected = orders.records(by_alice, schema_id) + orders.expected(by_bob, schema_id)
    assert secured.read(topic) == expected
    assert {event["principal"] for event in audited(weir, "login")} == {"alice", "bob"}
    assert weir.metrics().total("weir_requests_total", api="SaslHandshake")
    assert not weir.metrics().total("weir_requests_total", api="SaslAuthenticate")


def test_a_wrong_bare_token_closes_the_connection_as_the_broker_does(
    secured: Secured, start_weir: StartWeir
) -> None:
    weir = start_weir(upstream=secured.front_bootstrap, env=JSON_LOGS)

    for port in (int(secured.front_bootstrap.rpartition(":")[2]), weir.port):
        with Connection(port) as connection:
            assert connection.call(SASL_HANDSHAKE, 0, {"mechanism": "PLAIN"})["error"] == 0
            connection.socket.sendall(framed(b"\0alice\0wrong"))
            assert connection.closes()

    assert until(lambda: audited(weir, "login_failed"), "the audit event")[0]["claimed"] == "alice"
    assert not audited(weir, "login")
    assert "wrong" not in weir.log()


def test_a_client_with_no_login_gets_every_hiding_pipeline(
    secured: Secured, start_weir: StartWeir, topic: str, schema_id: int
) -> None:
    toml = orders.pipeline(topic, "fetch", extra='principals = ["bob"]')
    weir = start_weir(toml, upstream=secured.bootstrap)
    placed = orders.generate(30)
    records.produce(secured.bootstrap, topic, orders.records(placed, schema_id))

    assert records.consume(weir.bootstrap, topic) == orders.expected(placed, schema_id)


@pytest.mark.parametrize("idempotent", [True, False], ids=["idempotent", "plain"])
@pytest.mark.parametrize("fate", ["dropped", "dead-lettered", "diverted"])
def test_a_batch_that_never_reaches_the_broker_still_needs_the_right_to_write(
    secured: Secured,
    start_weir: StartWeir,
    topic: str,
    schema_id: int,
    fate: str,
    idempotent: bool,
) -> None:
    aside = secured.create_topic()
    step = {
        "dropped": orders.FILTER,
        "dead-lettered": """{ require = "status <> 'TEST'" }""",
        "diverted": f"""{{ divert = {{ when = "status = 'TEST'", topic = "{aside}" }} }}""",
    }[fate]
    policy = f'on_error = "dead-letter"\ndead_letter_topic = "{aside}"\ndead_letter_raw = true'
    weir = start_weir(
        orders.pipeline(topic, steps=[step], extra=policy if fate == "dead-lettered" else ""),
        upstream=secured.front_bootstrap,
        kafka=OWN_LOGIN,
        env=JSON_LOGS,
    )

    def send_as(user: str, sent: list[Record]) -> list[int]:
        settings = {**secured.login(user), "enable.idempotence": idempotent}
        producer = records.new_producer(weir.bootstrap, settings)
        return [error.code() for error in records.send(producer, topic, sent)]

    forbidden = orders.records(orders.generate(3, drop_rate=1), schema_id)
    allowed = orders.records(orders.generate(3, first_id=3, drop_rate=1), schema_id)
    # In this order, so that a verdict cached for the topic alone would show.
    assert send_as("alice", allowed) == []
    assert send_as("reader", forbidden) == [KafkaError.TOPIC_AUTHORIZATION_FAILED] * 3

    assert secured.read(topic) == []
    set_aside = [record.value for record in secured.read(aside)]
    assert set_aside == ([] if fate == "dropped" else [record.value for record in allowed])
    refusal = audited(weir, "refusal")[0]
    assert (refusal["reason"], refusal["principal"]) == ("acl", "reader")


def test_a_bad_batch_and_a_request_over_a_limit_are_audited(
    secured: Secured, start_weir: StartWeir, topic: str
) -> None:
    toml = orders.pipeline(topic, steps=[orders.MASK])
    weir = start_weir(
        toml, upstream=secured.sasl_bootstrap, kafka=secured.kafka_toml(), env=JSON_LOGS
    )

    producer = records.new_producer(weir.bootstrap, secured.login("alice", "PLAIN"))
    assert len(records.send(producer, topic, [Record(None, b"no frame")])) == 1
    with Connection(weir.port) as connection:
        connection.socket.sendall((1 << 30).to_bytes(4))
        assert connection.closes()

    until(lambda: len(audited(weir, "refusal")) == 2, "both events")
    events = [(event["reason"], event.get("principal")) for event in audited(weir, "refusal")]
    assert events == [("bad_batch", "alice"), ("limit", None)]


def test_a_client_that_may_not_write_has_no_record_looked_at(
    secured: Secured, start_weir: StartWeir, registry: Registry, topic: str, schema_id: int
) -> None:
    toml = orders.pipeline(topic, steps=['{ drop = ["card"] }'])
    weir = start_weir(toml, upstream=secured.front_bootstrap)
    producer = records.new_producer(weir.bootstrap, secured.login("reader"))

    errors = records.send(producer, topic, orders.records(orders.generate(1), schema_id))

    assert [error.code() for error in errors] == [KafkaError.TOPIC_AUTHORIZATION_FAILED]
    assert not registry.requests


def test_one_topic_is_clear_to_billing_and_masked_and_narrowed_for_each_tenant(
    secured: Secured, start_weir: StartWeir, topic: str
) -> None:
    steps = ['{ filter = "tenant = __principal" }', orders.MASK]
    extra = 'except_principals = ["billing"]\ninput = { format = "json" }'
    weir = start_weir(
        secured.listener_toml() + orders.pipeline(topic, "fetch", steps, extra=extra),
        upstream=secured.sasl_bootstrap,
        kafka=secured.kafka_toml(),
    )
    rows = [{"tenant": tenant, "card": "41111234"} for tenant in ("alice", "bob", "alice")]
    records.produce(secured.bootstrap, topic, [Record(None, json.dumps(r).encode()) for r in rows])

    def read_as(user: str, mechanism: str) -> list[object]:
        found = records.consume(weir.bootstrap, topic, secured.login(user, mechanism, tls=True))
        return [json.loads(record.value or b"") for record in found]

    assert read_as("billing", "SCRAM-SHA-512") == rows
    assert read_as("alice", "OAUTHBEARER") == [{"tenant": "alice", "card": "****1234"}] * 2
    assert read_as("bob", "PLAIN") == [{"tenant": "bob", "card": "****1234"}]
    assert read_as("reader", "SCRAM-SHA-256") == []


def authenticate(connection: Connection, token: str) -> Message:
    return connection.call(SASL_AUTHENTICATE, 2, {"token": token.encode()})


def begin(weir: Weir, mechanism: str) -> Connection:
    connection = Connection(weir.port)
    assert connection.call(SASL_HANDSHAKE, 1, {"mechanism": mechanism})["error"] == 0
    return connection


def test_no_name_counts_that_the_broker_has_not_accepted(
    secured: Secured, start_weir: StartWeir, topic: str, schema_id: int
) -> None:
    weir = start_weir(
        orders.pipeline(topic, "fetch", [orders.MASK], extra='except_principals = ["billing"]'),
        upstream=secured.sasl_bootstrap,
        kafka=secured.kafka_toml(),
        env=JSON_LOGS,
    )
    records.produce(secured.bootstrap, topic, orders.records(orders.generate(1), schema_id))
    forged, own = secured.issuer.token("billing", forged=True), secured.issuer.token("alice")

    def bearer(*tokens: str, acting_as: str = "") -> str:
        pairs = "".join(f"auth=Bearer {token}\x01" for token in tokens)
        return f"n,{acting_as},\x01{pairs}\x01"

    def card(connection: Connection) -> str:
        answer = connection.fetch(Partition(topic, b"", 0, 1))
        (record,) = raw_batch.data_records(raw_batch.read_batches(answer["records"]))
        return str(orders.decode(record.value)["card"])

    with begin(weir, "PLAIN") as connection:
        answer = authenticate(connection, f"billing\0alice\0{PASSWORD}")
        assert answer["error"] == AUTHENTICATION_FAILED
    with begin(weir, "OAUTHBEARER") as connection:
        answer = authenticate(connection, bearer(own, acting_as="a=billing"))
        assert answer["error"] == AUTHENTICATION_FAILED
    with begin(weir, "OAUTHBEARER") as connection:
        assert b"invalid_token" in authenticate(connection, bearer(forged))["challenge"]
        assert authenticate(connection, bearer(own))["error"] == 0
        assert card(connection).startswith("*")
    with begin(weir, "OAUTHBEARER") as connection:
        assert authenticate(connection, bearer(forged, own))["challenge"] == b""
        assert card(connection).startswith("*")
    assert [event.get("principal") for event in audited(weir, "login")] == ["alice", None]
    assert own not in weir.log()

    with begin(weir, "OAUTHBEARER") as connection:
        authenticate(connection, bearer(secured.issuer.token("billing")))
        assert card(connection).isdigit()


@pytest.mark.parametrize("login", ["none", "begun", "forged"])
def test_a_client_that_has_not_logged_in_causes_no_work(
    secured: Secured,
    start_weir: StartWeir,
    registry: Registry,
    topic: str,
    schema_id: int,
    login: str,
) -> None:
    toml = orders.pipeline(topic, steps=[orders.MASK])
    weir = start_weir(toml, upstream=secured.sasl_bootstrap, kafka=secured.kafka_toml("PLAIN"))
    batch = raw_batch.Batch([raw_batch.Record(orders.encode(orders.generate(1)[0], schema_id))])

    with Connection(weir.port) if login == "none" else begin(weir, "OAUTHBEARER") as connection:
        if login == "forged":
            forged = secured.issuer.token("alice", forged=True)
            authenticate(connection, f"n,,\x01auth=Bearer {forged}\x01\x01")
        with suppress(ConnectionError):
            connection.produce(Partition(topic, b"", 0, 1), batch)
            pytest.fail("the request was answered")

    assert not registry.requests
    assert weir.metrics().total("weir_records_total") == 0
