"""TLS towards clients and towards brokers."""

import shutil
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pytest
from cryptography import x509

from harness import drivers, orders, records, web
from harness.certificates import Authority, Identity
from harness.ports import HOST, free_port
from harness.raw_client import Connection
from harness.raw_messages import METADATA
from harness.records import Record
from harness.secured import JSON_LOGS, Secured, audited
from harness.wait import until
from harness.weir import StartWeir, Weir


def over_tls(
    port: int, trusted: Authority, identity: Identity | None = None, host: str = HOST
) -> Connection:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(trusted.ca_file)
    if identity:
        context.load_cert_chain(identity.both_file)
    connection = Connection(port)
    connection.socket = context.wrap_socket(connection.socket, server_hostname=host)
    return connection


@pytest.mark.smoke
def test_certificates_on_both_sides_carry_large_batches_and_name_the_principal(
    secured: Secured, start_weir: StartWeir, schema_id: int
) -> None:
    topic = secured.create_topic(partitions=4)
    billing, other = (secured.authority.issue(f"CN={name},O=Shop") for name in ("billing", "bob"))
    weir = start_weir(
        secured.listener_toml(mutual=True)
        + orders.pipeline(topic, "produce", [orders.FILTER], "filter")
        + orders.pipeline(
            topic, "fetch", [orders.MASK], "mask", 'except_principals = ["CN=billing,O=Shop"]'
        ),
        upstream=secured.mtls_bootstrap,
        kafka=secured.mutual_toml(secured.authority.issue("CN=weir")),
        env=JSON_LOGS,
    )
    placed = [order | {"note": "x" * 20_000} for order in orders.generate(800)]
    sent = orders.records(placed, schema_id, 4)
    records.produce(weir.bootstrap, topic, sent, secured.over_tls(other))

    stored = secured.read(topic)
    assert len(stored) == len(list(filter(orders.is_kept, placed)))
    assert records.consume(weir.bootstrap, topic, secured.over_tls(billing)) == stored
    masked = records.consume(weir.bootstrap, topic, secured.over_tls(other))
    assert masked == orders.expected(placed, schema_id, 4)
    logins = {(event["mechanism"], event["principal"]) for event in audited(weir, "login")}
    assert logins == {("certificate", "CN=billing,O=Shop"), ("certificate", "CN=bob,O=Shop")}


@pytest.mark.smoke
def test_one_port_serves_a_whole_cluster(
    secured: Secured,
    start_weir: StartWeir,
    schema_id: int,
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    port = free_port()
    gateway = (
        f'[[listener]]\nname = "gateway"\nbind = "{HOST}:{port}"\n'
        f'broker_hosts = "b{{id}}.kafka.test"\n{secured.listener_toml("*.kafka.test")}'
    )
    topic = secured.create_topic(partitions=4)
    assert {found.leader for found in secured.partitions(topic).values()} == {1, 70_000}
    weir = start_weir(
        gateway + orders.pipeline(topic),
        upstream=secured.sasl_bootstrap,
        kafka=secured.kafka_toml(),
    )
    (tmp_path / "hosts").write_text(f"{HOST} any.kafka.test b1.kafka.test b70000.kafka.test\n")
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", f"-Djdk.net.hosts.file={tmp_path / 'hosts'}")
    options, placed = secured.java_login("alice", "SCRAM-SHA-512", tmp_path), orders.generate(200)

    sent = orders.records(placed, schema_id, 4)
    with drivers.Producer(
        drivers.JAVA, f"any.kafka.test:{port}", topic, sent, options=options
    ) as producer:
        assert not producer.finish().problems

    assert secured.read(topic) == orders.expected(placed, schema_id, 4)
    assert f"b70000.kafka.test:{port}" in weir.command("status")[1]


def test_a_host_name_reaches_its_broker_before_any_client_has_bootstrapped(
    secured: Secured, start_weir: StartWeir
) -> None:
    port = free_port()
    start_weir(
        f'[[listener]]\nname = "gateway"\nbind = "{HOST}:{port}"\nadvertised_port = 443\n'
        f'broker_hosts = "B{{id}}.kafka.test"\n{secured.listener_toml("*.kafka.test")}',
        upstream=secured.bootstrap,
    )
    with over_tls(port, secured.authority, host="b70000.kafka.test") as connection:
        brokers = connection.call(METADATA, 12, {})["brokers"]
    assert {(broker["host"], broker["port"]) for broker in brokers} == {
        ("b1.kafka.test", 443),
        ("b70000.kafka.test", 443),
    }
    with (
        over_tls(port, secured.authority, host="b5.kafka.test") as connection,
        pytest.raises((ConnectionError, ssl.SSLError)),
    ):
        connection.hello()


def test_renewed_certificates_are_used_and_no_connection_drops(
    secured: Secured, start_weir: StartWeir, tmp_path: Path
) -> None:
    def install(identity: Identity, name: str) -> Identity:
        shutil.copy(identity.both_file, tmp_path / name)
        return identity

    def files(name: str) -> str:
        return f'cert_file = "{tmp_path / name}", key_file = "{tmp_path / name}"'

    def served_serial() -> int:
        with over_tls(weir.port, secured.authority) as connection:
            assert isinstance(connection.socket, ssl.SSLSocket)
            served = connection.socket.getpeercert(binary_form=True) or b""
        return x509.load_der_x509_certificate(served).serial_number

    install(secured.authority.issue("CN=proxy"), "listener.pem")
    install(secured.authority.issue("CN=weir", expired=True), "client.pem")
    listener = f"tls = {{ {files('listener.pem')} }}\n"
    weir = start_weir(
        listener,
        upstream=secured.mtls_bootstrap,
        kafka=f"tls = {{ {secured.authority.toml}, {files('client.pem')} }}",
    )
    assert weir.status("/readyz") == 503
    install(secured.authority.issue("CN=weir"), "client.pem")
    until(lambda: weir.status("/readyz") == 200, "the broker to take the new certificate")

    with over_tls(weir.port, secured.authority) as earlier:
        earlier.hello()
        second = install(secured.authority.issue("CN=proxy"), "listener.pem")
        until(lambda: served_serial() == second.serial, "the second certificate")
        # A mistake elsewhere in the config must not let a certificate run out.
        weir.configure(f"{listener}misspelt = true")
        until(lambda: weir.metrics().total("weir_config_stale"), "the config to be refused")
        third = install(secured.authority.issue("CN=proxy"), "listener.pem")
        until(lambda: served_serial() == third.serial, "the third certificate")
        until(lambda: weir.metrics().total("weir_config_stale"), "the config to stay stale")
        assert earlier.broker_ports()


def test_each_mismatch_with_a_client_is_named(
    secured: Secured, start_weir: StartWeir, tmp_path: Path
) -> None:
    weir = start_weir(secured.listener_toml(mutual=True), upstream=secured.bootstrap, env=JSON_LOGS)
    ours, foreign = secured.authority, Authority(tmp_path, "foreign")
    attempts: dict[str, Callable[[], Connection]] = {
        "it does not speak TLS, but this listener does": lambda: Connection(weir.port),
        "it has no certificate": lambda: over_tls(weir.port, ours),
        "UnknownIssuer": lambda: over_tls(weir.port, ours, foreign.issue("CN=billing")),
        "expired": lambda: over_tls(weir.port, ours, ours.issue("CN=billing", expired=True)),
        "it does not trust weir's certificate": lambda: over_tls(weir.port, foreign),
    }
    socket.create_connection((HOST, weir.port)).close()
    for words, attempt in attempts.items():
        with suppress(ConnectionError, ssl.SSLError), attempt() as connection:
            connection.hello()
            pytest.fail(f"served although {words}")
        until(lambda: words in weir.log(), words)  # noqa: B023

    assert [event["reason"] for event in audited(weir, "refusal")] == ["tls"] * len(attempts)
    assert not audited(weir, "login")


def unready(weir: Weir) -> str:
    status, text = web.request(weir.admin_port, "/readyz")
    assert status == 503
    return text


def test_each_mismatch_with_a_broker_is_named(
    secured: Secured, start_weir: StartWeir, tmp_path: Path
) -> None:
    trusting, foreign = secured.kafka_toml(), Authority(tmp_path, "foreign")
    by_name = secured.sasl_bootstrap.replace(HOST, "localhost")
    cases = [
        (secured.sasl_bootstrap, "", "it speaks TLS; set tls under [kafka]"),
        (secured.bootstrap, trusting, "if this is its plaintext port, remove kafka.tls"),
        (secured.sasl_bootstrap, f"tls = {{ {foreign.toml} }}", "name its authority"),
        (by_name, trusting, 'not valid for name "localhost"'),
        (secured.mtls_bootstrap, trusting, "it wants a client certificate"),
        (
            secured.mtls_bootstrap,
            secured.mutual_toml(foreign.issue("CN=weir")),
            "it wants a client",
        ),
    ]
    for upstream, kafka, words in cases:
        weir = start_weir(upstream=upstream, kafka=kafka)
        assert words in unready(weir)
        with Connection(weir.port) as connection, pytest.raises(ConnectionError):
            connection.hello()
        closings = lambda: [line for line in weir.log().splitlines() if "closed a" in line]  # noqa: B023, E731
        assert words in until(closings, "the connection's end to be logged")[0]


def test_an_open_listener_does_not_lend_weirs_certificate(
    secured: Secured, start_weir: StartWeir
) -> None:
    topic, kafka = secured.create_topic(), secured.mutual_toml(secured.authority.issue("CN=weir"))

    def start(upstream: str) -> Weir:
        weir = start_weir(upstream=upstream, kafka=kafka)
        weir.kill()
        weir.start("--listen", f"0.0.0.0:{weir.port}")
        return weir

    lending = start(secured.mtls_bootstrap)
    with Connection(lending.port) as connection, pytest.raises(ConnectionError):
        connection.broker_ports()
    until(lambda: "would act under weir's certificate" in lending.log(), "the refusal")

    # A client that logs in acts under its own name.
    sent = [Record(b"key", b"value")]
    records.produce(start(secured.sasl_bootstrap).bootstrap, topic, sent, secured.login("alice"))
    assert secured.read(topic) == sent
