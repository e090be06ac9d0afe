"""weir's own login: lent to clients with `auth = "proxy"`, and used by weir's own clients."""

from pathlib import Path

import pytest
from confluent_kafka import KafkaError

from harness import orders, records, topologies, web
from harness.raw_client import Connection
from harness.raw_messages import SASL_HANDSHAKE
from harness.records import Record
from harness.secured import JSON_LOGS, MECHANISMS, PASSWORD, Secured, audited
from harness.wait import until
from harness.weir import StartWeir, Weir

LENDING = 'auth = "proxy"\n'
ILLEGAL_SASL_STATE = 34


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_plaintext_client_outlasts_several_logins_on_one_connection(
    secured: Secured,
    start_weir: StartWeir,
    schema_id: int,
    monkeypatch: pytest.MonkeyPatch,
    mechanism: str,
) -> None:
    topic, aside = secured.create_topic(), secured.create_topic()
    divert = f"""{{ divert = {{ when = "status = 'TEST'", topic = "{aside}" }} }}"""
    monkeypatch.setitem(secured.issuer.lifetimes, "billing", 4)
    weir = start_weir(
        LENDING
        + orders.pipeline(topic, steps=[divert], extra='allow_clear = ["card"]')
        + orders.pipeline(topic, "fetch", [orders.MASK], "mask", 'except_principals = ["billing"]'),
        upstream=secured.sasl_bootstrap,
        kafka=secured.kafka_toml(mechanism, "billing"),
        env={"WEIR_LOG": "info,weir::proxy::upstream=debug"},
    )
    producer, consumer = records.new_producer(weir.bootstrap), records.new_consumer(weir.bootstrap)
    consumer.subscribe([topic])
    placed: list[orders.Order] = []
    found: list[Record] = []

    def send_more() -> bool:
        more = orders.generate(4, first_id=len(placed))
        placed.extend(more)
        assert not records.send(producer, topic, orders.records(more, schema_id))
        found.extend(records.poll(consumer))
        return weir.log().count("renewed weir's login") >= 9

    until(send_more, "every connection to log in again several times")
    kept = orders.records(filter(orders.is_kept, placed), schema_id)

    def has_read_all() -> bool:
        found.extend(records.poll(consumer))
        return len(found) >= len(kept)

    until(has_read_all, "the records")

    assert weir.metrics().total("weir_connections_closed_total", reason="broker_closed") == 0
    consumer.close()
    assert found == secured.read(topic) == kept
    assert len({record.key for record in secured.read(aside)}) == len(placed) - len(kept)
    assert PASSWORD not in weir.log()


@pytest.mark.parametrize("kind", ["SCRAM-SHA-512", "OAUTHBEARER", "certificate"])
def test_a_topology_runs_under_weirs_login(
    secured: Secured, start_weir: StartWeir, name: str, kind: str
) -> None:
    secured.create_topic(f"{name}-in")
    by_certificate = kind == "certificate"
    identity = secured.authority.issue("CN=weir")
    weir = start_weir(
        topologies.copying(name) + topologies.lease(name),
        upstream=secured.mtls_bootstrap if by_certificate else secured.sasl_bootstrap,
        kafka=secured.mutual_toml(identity) if by_certificate else secured.kafka_toml(kind),
    )
    rig, sent = topologies.Rig(secured, weir), [Record(b"key", b"value")]
    rig.until_running(name)
    rig.write(name, sent)

    assert rig.until_written(name, 1) == sent


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_wrong_secret_is_named_and_a_corrected_one_is_picked_up(
    secured: Secured, start_weir: StartWeir, tmp_path: Path, mechanism: str
) -> None:
    (tmp_path / "secret").write_text("not-the-secret\n")
    kafka = secured.kafka_toml(mechanism, password=f"${{file:{tmp_path / 'secret'}}}")
    weir = start_weir(LENDING, upstream=secured.sasl_bootstrap, kafka=kafka, env=JSON_LOGS)

    status, why = web.request(weir.admin_port, "/readyz")
    assert (status, f"weir's {mechanism} login failed" in why) == (503, True)
    with Connection(weir.port) as connection, pytest.raises(ConnectionError):
        connection.hello()
    assert until(lambda: audited(weir, "login_failed"), "the event")[0]["mechanism"] == mechanism
    assert "not-the-secret" not in weir.log() + why

    (tmp_path / "secret").write_text(f"{PASSWORD}\r\n")
    until(lambda: weir.status("/readyz") == 200, "the new secret")
    with Connection(weir.port) as connection:
        assert connection.broker_ports()


def test_clients_have_only_the_rights_of_weirs_login(
    secured: Secured, start_weir: StartWeir
) -> None:
    topic, kafka = secured.create_topic(), secured.kafka_toml("SCRAM-SHA-256", "reader")
    weir = start_weir(LENDING, upstream=secured.sasl_bootstrap, kafka=kafka, env=JSON_LOGS)

    errors = records.send(records.new_producer(weir.bootstrap), topic, [Record(None, b"value")])
    assert [error.code() for error in errors] == [KafkaError.TOPIC_AUTHORIZATION_FAILED]
    with Connection(weir.port) as connection:
        answer = connection.call(SASL_HANDSHAKE, 1, {"mechanism": "PLAIN"})
        assert (answer["error"], connection.closes()) == (ILLEGAL_SASL_STATE, True)
    (refusal,) = until(lambda: audited(weir, "refusal"), "the reason")
    assert (refusal["reason"], refusal["principal"]) == ("refused", "reader")
    assert "remove the client's SASL settings" in refusal["message"]


def test_a_reload_that_ends_the_lending_ends_the_connections_that_have_it(
    secured: Secured, start_weir: StartWeir
) -> None:
    weir = start_weir(LENDING, upstream=secured.sasl_bootstrap, kafka=secured.kafka_toml("PLAIN"))
    with Connection(weir.port) as connection:
        assert connection.broker_ports()
        weir.reload("")
        assert connection.closes()
    assert weir.metrics().total("weir_connections_closed_total", reason="reconfigured") == 1


def test_the_login_is_lent_beyond_loopback_only_with_certificates_or_consent(
    secured: Secured, tmp_path: Path
) -> None:
    weir = Weir(tmp_path, secured.sasl_bootstrap, kafka=secured.kafka_toml("PLAIN"))

    def check(listener: str) -> tuple[int, str]:
        weir.configure(LENDING + listener)
        return weir.check("--listen", "0.0.0.0:19092")

    for listener in ("", secured.listener_toml()):
        status, said = check(listener)
        assert (status, "would lend weir's login to anyone" in said) == (2, True)
    for listener in ("allow_anonymous = true", secured.listener_toml(mutual=True)):
        assert check(listener)[0] == 0
