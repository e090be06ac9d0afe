"""What the suites share: one broker, a registry, the records, and the way that sides take turns."""

import functools
import itertools
import math
import resource
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from benches import load, workloads
from benches.results import Series
from harness.certificates import Authority
from harness.cluster import Cluster
from harness.flows import pipeline
from harness.ports import HOST, free_port
from harness.registry import Registry
from harness.weir import Weir

BROKER = 1
# Topics that `FILTERING` filters and masks have names that start so.
FILTERED = "filtered"
FILTERING = pipeline(f"{FILTERED}-*", workloads.FILTER_AND_MASK)

_BROKER_JAVA = ["-Xmx1g", "-XX:TieredStopAtLevel=4"]
# Deleted records leave the disk at once.
_BROKER_PROPERTIES = {"log.segment.delete.delay.ms": "0", "log.retention.check.interval.ms": "1000"}


class Broker(Cluster):
    """Has a listener with TLS too, at `tls_bootstrap`."""

    def __init__(self, directory: Path, authority: Authority) -> None:
        super().__init__(
            directory,
            broker_ids=[BROKER],
            properties=_BROKER_PROPERTIES,
            advertised={BROKER: free_port()},
            java_options=_BROKER_JAVA,
        )
        self.tls_bootstrap = f"{HOST}:{free_port()}"
        self._identity = authority.issue("CN=broker")

    def _settings(self, broker: int) -> dict[str, object]:
        settings = super()._settings(broker)
        for key in ("listeners", "advertised.listeners"):
            settings[key] = f"{settings[key]},SSL://{self.tls_bootstrap}"
        key = "listener.security.protocol.map"
        keystore = {"ssl.keystore.type": "PEM", "ssl.keystore.location": self._identity.both_file}
        return settings | keystore | {key: f"{settings[key]},SSL:SSL"}


@dataclass(frozen=True)
class Size:
    scale: float
    rounds: int

    def of(self, count: int) -> int:
        return math.ceil(count * self.scale)


class Rig:
    """Starts and stops as a context manager. Its parts are made on first use."""

    def __init__(self, size: Size) -> None:
        self.size = size
        self._running = ExitStack()
        self._numbers = itertools.count()

    def __enter__(self) -> Self:
        # Children inherit it, and a thousand relayed connections take twice as many files.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.folder = Path(self._running.enter_context(tempfile.TemporaryDirectory()))
        self.authority = Authority(self.folder)
        self.registry = self._running.enter_context(Registry())
        self.schema_id = self.registry.register("orders-value", workloads.AVRO)
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    @functools.cached_property
    def cluster(self) -> Broker:
        """Its second listener is the one that `distant_broker` leads to."""
        return self._running.enter_context(Broker(self.folder / "kafka", self.authority))

    @property
    def broker(self) -> str:
        return self.cluster.bootstrap

    @contextmanager
    def distant_broker(self, round_trip_ms: int) -> Iterator[str]:
        address, behind = self.cluster.front_bootstrap, self.cluster.front_ports[BROKER]
        with load.delaying(address, f"{HOST}:{behind}", round_trip_ms):
            yield address

    @functools.cached_property
    def orders(self) -> Path:
        """Avro orders, of which the filter keeps half."""
        return workloads.write(self.folder / "orders", workloads.avro_orders(self.schema_id, 8192))

    @functools.cached_property
    def traced_orders(self) -> Path:
        """The same orders, each with a UUID for a key and two headers."""
        orders = workloads.avro_orders(self.schema_id, 8192)
        return workloads.write(self.folder / "traced-orders", orders, workloads.traced)

    @functools.cached_property
    def kept_orders(self) -> Path:
        """Orders that all reach the broker."""
        kept = (both for both in workloads.avro_orders(self.schema_id, 1024) if all(both))
        return workloads.write(self.folder / "kept-orders", kept)

    @functools.cached_property
    def opaque(self) -> Path:
        return workloads.write(self.folder / "opaque", workloads.opaque(1024))

    def name(self, prefix: str) -> str:
        return f"{prefix}-{next(self._numbers)}"

    def new_folder(self, prefix: str) -> Path:
        folder = self.folder / self.name(prefix)
        folder.mkdir()
        return folder

    @contextmanager
    def topic(
        self, prefix: str = "plain", partitions: int = 1, is_json: bool = False
    ) -> Iterator[str]:
        """A new topic of orders, which is deleted afterwards."""
        topic = self.cluster.create_topic(self.name(prefix), partitions)
        if is_json:
            self.registry.register(f"{topic}-value", workloads.JSON_SCHEMA, schema_type="JSON")
        else:
            self.registry.register(f"{topic}-value", workloads.AVRO)
        yield topic
        self.cluster.admin.delete_topics([topic])[topic].result()

    def weir(self, toml: str = "", upstream: str | None = None, kafka: str = "") -> Weir:
        folder = self.new_folder("weir")
        return Weir(folder, upstream or self.broker, self.registry.url, toml, kafka=kafka)

    def expect(self, topic: str, contents: load.Contents) -> None:
        found = load.fetch(self.broker, topic)
        assert found == contents, f"{topic} should hold {contents}, but holds {found}"

    def turns(self, sides: Mapping[str, Callable[[], float]]) -> dict[str, Series]:
        """A round that only warms up, then those that count. Each round has another side first."""
        names, samples = list(sides), {name: list[float]() for name in sides}
        for number in range(1 + self.size.rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                samples[name].append(sides[name]())
        return {name: Series(name, taken[1:]) for name, taken in samples.items()}
