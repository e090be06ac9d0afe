"""A real Apache Kafka cluster on loopback, one process per broker."""

import copy
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import kafka
from confluent_kafka import KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
)
from confluent_kafka.cimpl import NewTopic

from harness.java import KAFKA_VERSION, java_command
from harness.names import require_unique, unique
from harness.ports import HOST, free_port, is_listening
from harness.process import Process
from harness.records import Record, consume
from harness.wait import TIMEOUT, until

SPARSE_IDS = (1, 70_000, 2_147_483_646)
# For clusters whose brokers are never killed: a busy machine must not pass for a broker's death.
PATIENT = {"broker.session.timeout.ms": "120000", "controller.quorum.fetch.timeout.ms": "60000"}
_CLUSTER_ID = "d2Vpci10ZXN0LWNsdXN0ZQ"
_PREFERRED_ELECTION = 0
_NO_FAULTS = "other tests use these brokers: start a Cluster of your own"


class Cluster:
    """Starts and stops as a context manager.

    The first broker is also the only controller, so the others can be killed freely.

    `bootstrap` and `ports` are the direct way in, always open and never through a relay. Two
    options each give every broker one more listener, which is the one to put behind weir:

    - `advertised` maps each broker id to the port that it names as its own. A relay listens there
      and forwards to `front_ports[id]`.
    - `sasl` asks for a login. `format_arguments` can then add SCRAM users.

    `front_bootstrap` is that listener's address, or `bootstrap` if there is none.
    """

    def __init__(
        self,
        directory: Path,
        version: str = KAFKA_VERSION,
        broker_ids: Sequence[int] = SPARSE_IDS,
        properties: Mapping[str, str] | None = None,
        advertised: Mapping[int, int] | None = None,
        sasl: bool = False,
        format_arguments: Sequence[str] = (),
        java_options: Sequence[str] = (),
    ) -> None:
        self.version = version
        self.broker_ids = tuple(broker_ids)
        self.ports = {broker: free_port() for broker in broker_ids}
        self.front_ports = {broker: free_port() for broker in broker_ids if advertised or sasl}
        self.bootstrap = _addresses(self.ports)
        self._advertised = advertised or self.front_ports
        self.front_bootstrap = _addresses(self._advertised or self.ports)
        self._directory = directory
        self._properties = properties or {}
        self._front_protocol = "SASL_PLAINTEXT" if sasl else "PLAINTEXT"
        self._format_arguments = format_arguments
        self._java_options = java_options
        self.controller_port = free_port()
        self._processes: dict[int, Process] = {}
        self._admin: AdminClient | None = None
        self._is_shared = False

    def __enter__(self) -> Self:
        try:
            self._format()
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def admin(self) -> AdminClient:
        """An admin client that talks to the brokers directly."""
        if self._admin is None:
            self._admin = _new_admin(self.bootstrap)
        return self._admin

    def shared(self) -> Self:
        """A handle for tests that share this cluster. It refuses fixed names and broker faults."""
        handle = copy.copy(self)
        handle._processes, handle._admin, handle._is_shared = {}, None, True
        return handle

    def require_unique_names(self) -> None:
        """Fails if any client has left a topic, group or transactional id with a fixed name."""
        topics = self.admin.list_topics(timeout=TIMEOUT).topics
        # Kafka and weir begin the names of their cluster-wide topics with two underscores.
        require_unique("topic", (topic for topic in topics if not topic.startswith("__")))
        with closing(kafka.KafkaAdminClient(bootstrap_servers=self.bootstrap)) as admin:
            require_unique("group", (group["group_id"] for group in admin.list_groups()))
            listed = admin.list_transactions().values()
            require_unique(
                "transactional id", (one.transactional_id for some in listed for one in some)
            )

    def start(self, *brokers: int, wait: bool = True) -> None:
        """Starts the given brokers, or all, and waits until they serve clients."""
        assert not self._is_shared, _NO_FAULTS
        brokers = brokers or self.broker_ids
        for broker in brokers:
            arguments = (*self._java_options, "kafka.Kafka", f"{broker}.properties")
            command = java_command(*arguments, version=self.version)
            self._processes[broker] = Process(command, self._directory / f"{broker}.log")
        if wait:
            for broker in brokers:
                self._wait_for(broker)

    def kill(self, broker: int) -> None:
        assert not self._is_shared, _NO_FAULTS
        self._processes.pop(broker).kill()

    def stop(self) -> None:
        assert not self._is_shared, _NO_FAULTS
        self._admin = None
        for broker in list(self._processes):
            self.kill(broker)

    def create_topic(
        self,
        name: str | None = None,
        partitions: int = 1,
        replicas: int = 1,
        config: Mapping[str, str] | None = None,
        on: Sequence[int] = (),
    ) -> str:
        """Returns the topic's name, by default a new one, once every broker knows its leaders.

        `on` names the brokers that hold each partition, the leader first, in place of `replicas`.
        """
        topic = name or unique("topic")
        if self._is_shared:
            require_unique("topic", [topic])
        placement: dict[str, Any] = (
            {"replica_assignment": [list(on)] * partitions}
            if on
            else {"replication_factor": replicas}
        )
        request = NewTopic(topic, partitions, config=dict(config or {}), **placement)
        self.admin.create_topics([request], request_timeout=TIMEOUT)[topic].result()
        self._until_all_agree(
            topic,
            lambda found: len(found) == partitions and all(p.leader >= 0 for p in found.values()),
        )
        return topic

    def create_topics(self, names: Sequence[str]) -> None:
        """Creates topics of one partition, far faster than one by one."""
        if self._is_shared:
            require_unique("topic", names)
        requests = [NewTopic(name, 1, 1) for name in names]
        for created in self.admin.create_topics(requests, request_timeout=TIMEOUT).values():
            created.result()
        # One request is one change of the metadata, which a broker learns whole.
        self._until_all_agree(names[-1], lambda found: bool(found) and found[0].leader >= 0)

    def delete_topic(self, topic: str) -> None:
        """Returns once no broker knows the topic."""
        self.admin.delete_topics([topic], request_timeout=TIMEOUT)[topic].result()
        self._until_all_agree(topic, lambda found: not found)

    def configure_topic(self, topic: str, settings: Mapping[str, str]) -> None:
        self._configure("topic", topic, settings)

    def configure_group(self, group: str, settings: Mapping[str, str]) -> None:
        self._configure("group", group, settings)

    def _configure(self, kind: str, name: str, settings: Mapping[str, str]) -> None:
        entries = [
            ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
            for key, value in settings.items()
        ]
        resource = ConfigResource(kind, name, incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result()

    def partitions(self, topic: str) -> dict[int, Any]:
        """Each partition's `leader`, `replicas` and `isrs`; empty while there is no answer."""
        return _partitions(self.admin, topic)

    def leader(self, topic: str, partition: int = 0) -> int:
        found = until(lambda: self.partitions(topic).get(partition), f"metadata for {topic}")
        return int(found.leader)

    def move_leader(self, topic: str, partition: int = 0, to: int | None = None) -> int:
        """Makes `to`, by default some other running broker, the leader, and returns it."""
        before = until(lambda: self.partitions(topic).get(partition), f"metadata for {topic}")
        if to is None:
            candidates = [*before.isrs, *self._running]
            to = next(b for b in candidates if b != before.leader and b in self._running)
        replicas = [to, *(b for b in before.replicas if b != to)][: len(before.replicas)]
        running = [f"{HOST}:{self.ports[broker]}" for broker in self._running]

        # librdkafka cannot reassign partitions.
        with closing(kafka.KafkaAdminClient(bootstrap_servers=running)) as admin:
            admin.alter_partition_reassignments({kafka.TopicPartition(topic, partition): replicas})

            def elected() -> bool:
                admin.elect_leaders(_PREFERRED_ELECTION, {topic: [partition]}, raise_errors=False)
                return self.leader(topic, partition) == to

            until(elected, f"broker {to} to lead {topic}-{partition}")
        return to

    def read(self, topic: str, committed: bool = True, timeout: float = TIMEOUT) -> list[Record]:
        """Reads a whole topic from the brokers, ordered by partition and offset."""
        isolation = "read_committed" if committed else "read_uncommitted"
        return consume(self.bootstrap, topic, {"isolation.level": isolation}, timeout)

    @property
    def _running(self) -> Sequence[int]:
        return self.broker_ids if self._is_shared else list(self._processes)

    def _until_all_agree(self, topic: str, ready: Callable[[dict[int, Any]], bool]) -> None:
        # Brokers learn of a change one by one, and a new client first asks the one it was given.
        for broker in self._running:
            address = f"{HOST}:{self.ports[broker]}"
            until(
                lambda: ready(_partitions(_new_admin(address), topic)),  # noqa: B023
                f"broker {broker} to know {topic}",
            )

    def _wait_for(self, broker: int) -> None:
        def serves() -> bool:
            if not is_listening(self.ports[broker]):
                return False
            try:
                admin = _new_admin(f"{HOST}:{self.ports[broker]}")
                return set(admin.list_topics(timeout=5).brokers) >= {broker}
            except KafkaException:
                return False

        self._processes[broker].until(serves, f"broker {broker} to serve")

    def _format(self) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        for broker in self.broker_ids:
            lines = (f"{key}={value}\n" for key, value in self._settings(broker).items())
            (self._directory / f"{broker}.properties").write_text("".join(lines))

        # Only the controller needs Kafka's tool, which costs a JVM start. A plain broker's
        # folder holds nothing but its identity.
        controller, *others = self.broker_ids
        arguments = ["format", "-t", _CLUSTER_ID, "-c", f"{controller}.properties"]
        command = java_command(
            "kafka.tools.StorageTool", *arguments, *self._format_arguments, version=self.version
        )
        subprocess.run(command, cwd=self._directory, check=True, stdout=subprocess.DEVNULL)
        for broker in others:
            folder = self._directory / f"data-{broker}"
            folder.mkdir()
            identity = f"version=1\ncluster.id={_CLUSTER_ID}\nnode.id={broker}\n"
            (folder / "meta.properties").write_text(identity)

    def _settings(self, broker: int) -> dict[str, object]:
        controller = self.broker_ids[0]
        listeners = [f"DIRECT://{HOST}:{self.ports[broker]}"]
        advertised = listeners.copy()
        if self.front_ports:
            listeners.append(f"FRONT://{HOST}:{self.front_ports[broker]}")
            advertised.append(f"FRONT://{HOST}:{self._advertised[broker]}")
        if broker == controller:
            listeners.append(f"CONTROLLER://{HOST}:{self.controller_port}")
        settings: dict[str, object] = {
            "node.id": broker,
            "broker.rack": rack(broker),
            "process.roles": "broker,controller" if broker == controller else "broker",
            "controller.quorum.voters": f"{controller}@{HOST}:{self.controller_port}",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "DIRECT",
            "listeners": ",".join(listeners),
            "advertised.listeners": ",".join(advertised),
            "listener.security.protocol.map": (
                f"CONTROLLER:PLAINTEXT,DIRECT:PLAINTEXT,FRONT:{self._front_protocol}"
            ),
            "log.dirs": f"data-{broker}",
            # An idle controller would write to its log twice a second, and wake every broker.
            "metadata.max.idle.interval.ms": 0,
            "log.retention.ms": -1,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "log.cleaner.backoff.ms": 500,
            "auto.create.topics.enable": "false",
            "auto.leader.rebalance.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "group.streams.initial.rebalance.delay.ms": 0,
            "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
            "group.share.min.record.lock.duration.ms": 1000,
            "transaction.state.log.min.isr": 1,
            "share.coordinator.state.topic.min.isr": 1,
        }
        for internal in ("offsets.topic", "transaction.state.log", "share.coordinator.state.topic"):
            settings[f"{internal}.num.partitions"] = 1
            settings[f"{internal}.replication.factor"] = len(self.broker_ids)
        # Members learn of their assignment with a heartbeat, by default only every 5 s.
        for protocol in ("consumer", "share", "streams"):
            settings[f"group.{protocol}.heartbeat.interval.ms"] = 500
            settings[f"group.{protocol}.min.heartbeat.interval.ms"] = 500
        return settings | dict(self._properties)


def rack(broker: int) -> str:
    return f"rack-{broker}"


def _addresses(ports: Mapping[int, int]) -> str:
    return ",".join(f"{HOST}:{port}" for port in ports.values())


def _new_admin(bootstrap: str) -> AdminClient:
    # Brokers are killed on purpose, so connection errors are not worth a log line.
    return AdminClient(
        {"bootstrap.servers": bootstrap, "log_level": 0, "reconnect.backoff.max.ms": 500}
    )


def _partitions(admin: AdminClient, topic: str) -> dict[int, Any]:
    try:
        return dict(admin.list_topics(topic, timeout=5).topics[topic].partitions)
    except KafkaException:
        return {}
