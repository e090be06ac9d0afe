"""weir and HAProxy, each as a process and the address at which it leads to the broker."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from confluent_kafka.admin import AdminClient

from benches import machine
from benches.rig import BROKER, Rig
from harness.ports import HOST, free_port, is_listening
from harness.process import Process
from harness.wait import TIMEOUT
from harness.weir import Weir

HAPROXY = "HAProxy"

_HAPROXY_CONFIG = """
global
  {tuning}
listen kafka
  mode tcp
  bind {address} {front}
  timeout connect 10s
  timeout client 10m
  timeout server 10m
  server broker {upstream} {back}
"""


@dataclass(frozen=True)
class Relay:
    process: Process
    address: str
    authority: str = ""
    """The certificate file that its clients trust, if it speaks TLS."""


@contextmanager
def haproxy(
    rig: Rig, upstream: str | None = None, tuning: str = "", tls: bool = False
) -> Iterator[Relay]:
    folder, port = rig.new_folder("haproxy"), free_port()
    address = f"{HOST}:{port}"
    authority = str(rig.authority.ca_file) if tls else ""
    config = _HAPROXY_CONFIG.format(
        tuning=tuning,
        address=address,
        upstream=upstream or (rig.cluster.tls_bootstrap if tls else rig.broker),
        front=f"ssl crt {rig.authority.issue('CN=haproxy').both_file}" if tls else "",
        back=f"ssl verify required ca-file {authority}" if tls else "",
    )
    (folder / "haproxy.cfg").write_text(config)
    process = Process([machine.haproxy(), "-f", "haproxy.cfg"], folder / "haproxy.log")
    try:
        process.until(lambda: is_listening(port), "HAProxy to listen")
        yield Relay(process, address, authority)
    finally:
        process.kill()


@contextmanager
def weir(rig: Rig, toml: str = "", upstream: str | None = None) -> Iterator[Relay]:
    with rig.weir(toml, upstream) as running:
        yield Relay(running.process, broker_address(running))


@contextmanager
def weir_with_tls(rig: Rig) -> Iterator[Relay]:
    """The bootstrap address will do, as there is only one broker."""
    listener = f"tls = {{ {rig.authority.issue('CN=weir').toml} }}"
    kafka = f"tls = {{ {rig.authority.toml} }}"
    with rig.weir(listener, rig.cluster.tls_bootstrap, kafka) as running:
        yield Relay(running.process, running.bootstrap, str(rig.authority.ca_file))


def broker_address(running: Weir) -> str:
    """Where weir tells its clients that the broker is."""
    client = AdminClient({"bootstrap.servers": running.bootstrap, "log_level": 3})
    broker = client.list_topics(timeout=TIMEOUT).brokers[BROKER]
    return f"{broker.host}:{broker.port}"
