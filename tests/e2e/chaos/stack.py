"""Everything that a fault can hit: client relay, weir, broker relay, brokers and registry."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from chaos import payload
from chaos.workload import PARTITIONS
from harness.cluster import SPARSE_IDS, Cluster
from harness.ports import HOST, free_port
from harness.registry import Registry
from harness.relay import MIRROR_HOST, Relay
from harness.weir import Weir

_BROKER_PROPERTIES = {
    # A dead broker loses its partitions, and may register again, after 3 s instead of 9.
    "broker.session.timeout.ms": "3000",
    "broker.heartbeat.interval.ms": "500",
    "replica.fetch.backoff.ms": "100",
    "transaction.state.log.min.isr": "2",
}
# A killed broker rereads its open segments at start, so they are kept short.
_TOPIC_CONFIG = {"min.insync.replicas": "2", "segment.bytes": str(4 << 20)}


@dataclass
class Stack:
    cluster: Cluster
    registry: Registry
    weir: Weir
    broker_side: Relay
    client_side: Relay
    schema_id: int = 0
    config_revision: int = 0

    @property
    def bootstrap(self) -> str:
        return f"{MIRROR_HOST}:{self.weir.port}"

    def reload(self) -> None:
        self.config_revision += 1
        self.weir.reload(payload.config(self.config_revision))

    def revise_schema(self) -> None:
        """Gives the records from here on a schema id that weir has never seen."""
        self.schema_id = self.registry.register(payload.SUBJECT, payload.schema(self.schema_id))


@contextmanager
def running_stack(directory: Path, max_message_bytes: int) -> Iterator[Stack]:
    relayed = {broker: free_port() for broker in SPARSE_IDS}
    cluster = Cluster(directory / "kafka", properties=_BROKER_PROPERTIES, advertised=relayed)
    routes = {(HOST, port): (HOST, cluster.front_ports[b]) for b, port in relayed.items()}
    registry = Registry()
    weir = Weir(
        directory / "weir",
        cluster.front_bootstrap,
        registry.url,
        payload.config(0),
        advertised_host=MIRROR_HOST,
    )
    with cluster, registry, Relay(routes) as broker_side:
        limit = {"max.message.bytes": str(max_message_bytes)}
        cluster.create_topic(payload.TOPIC, PARTITIONS, len(relayed), _TOPIC_CONFIG | limit)
        cluster.create_topic(payload.DEAD_LETTER_TOPIC, 2, len(relayed), _TOPIC_CONFIG)
        with weir, Relay.mirror([weir.port, *weir.broker_ports]) as client_side:
            stack = Stack(cluster, registry, weir, broker_side, client_side)
            stack.revise_schema()
            yield stack
