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
  bind {address}
  timeout connect 10s
  timeout client 10m
  timeout server 10m
  server broker {upstream}
"""


@dataclass(frozen=True)
class Relay:
    process: Process
    address: str


@contextmanager
def haproxy(rig: Rig, upstream: str | None = None, tuning: str = "") -> Iterator[Relay]:
    folder, port = rig.new_folder("haproxy"), free_port()
    address = f"{HOST}:{port}"
    config = _HAPROXY_CONFIG.format(tuning=tuning, address=address, upstream=upstream or rig.broker)
    (folder / "haproxy.cfg").write_text(config)
    process = Process([machine.haproxy(), "-f", "haproxy.cfg"], folder / "haproxy.log")
    try:
        process.until(lambda: is_listening(port), "HAProxy to listen")
        yield Relay(process, address)
    finally:
        process.kill()


@contextmanager
def weir(rig: Rig, toml: str = "", upstream: str | None = None) -> Iterator[Relay]:
    with rig.weir(toml, upstream) as running:
        yield Relay(running.process, broker_address(running))


def broker_address(running: Weir) -> str:
    """Where weir tells its clients that the broker is."""
    client = AdminClient({"bootstrap.servers": running.bootstrap, "log_level": 3})
    broker = client.list_topics(timeout=TIMEOUT).brokers[BROKER]
    return f"{broker.host}:{broker.port}"
