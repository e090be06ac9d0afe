"""The faults, and their seeded schedule.

Each fault calls `release` once, which gives the producers more records: before it strikes, or
after it has laid its trap. So every fault meets live traffic, however slow the machine is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random

from chaos.payload import DEAD_LETTER_TOPIC, TOPIC
from chaos.stack import Stack
from chaos.traffic import Stall, Traffic
from chaos.workload import PARTITIONS
from harness.relay import Relay

Release = Callable[[], None]


@dataclass(frozen=True)
class Fault:
    name: str
    weight: int
    inject: Callable[[Release], None]


class Faults:
    def __init__(
        self, random: Random, stack: Stack, traffic: Traffic, delete_journal: bool
    ) -> None:
        self._random = random
        self._stack = stack
        self._traffic = traffic
        self._delete_journal = delete_journal

    def schedule(self, count: int) -> list[Fault]:
        """Holds every kind once before any comes twice, so that a short run covers them all."""
        kinds = self._kinds()
        opening = self._random.sample(kinds, min(count, len(kinds)))
        weights = [kind.weight for kind in kinds]
        return opening + self._random.choices(kinds, weights, k=count - len(opening))

    def _kinds(self) -> list[Fault]:
        brokers, clients = self._stack.broker_side, self._stack.client_side
        kill_at, cut = self._kill_weir_at_answer, self._cut
        return [
            Fault("weir killed at any moment", 14, self._kill_weir),
            Fault("weir killed before a broker's answer", 12, partial(kill_at, brokers, TOPIC)),
            Fault("weir killed before its answer arrives", 7, partial(kill_at, clients, TOPIC)),
            Fault("weir killed at a dead letter", 4, partial(kill_at, brokers, DEAD_LETTER_TOPIC)),
            Fault("broker's answer lost", 13, partial(cut, brokers, True)),
            Fault("weir's answer lost", 13, partial(cut, clients, True)),
            Fault("broker connection cut during a write", 5, partial(cut, brokers, False)),
            Fault("client connection cut during a write", 5, partial(cut, clients, False)),
            Fault("leader moved", 13, self._move_leader),
            Fault("broker killed and restarted", 7, self._kill_broker),
            Fault("registry stopped", 7, self._stop_registry),
            Fault("config reloaded", 7, self._reload),
        ]

    def _kill_weir(self, release: Release) -> None:
        release()
        self._traffic.until_next_answer()
        if not self._stack.weir.running:
            raise Stall("weir exited by itself")
        self._stack.weir.kill()
        self._restart_weir()

    def _kill_weir_at_answer(self, relay: Relay, topic: str, release: Release) -> None:
        cut = relay.cut_next_produce(topic.encode(), before_closing=self._stack.weir.kill)
        release()
        self._traffic.until(cut.done.is_set, f"a write to {topic}")
        self._restart_weir()

    def _restart_weir(self) -> None:
        if self._delete_journal:
            (self._stack.weir.data_dir / "journal").unlink()
        self._stack.weir.start()

    def _cut(self, relay: Relay, await_answer: bool, release: Release) -> None:
        cut = relay.cut_next_produce(TOPIC.encode(), await_answer=await_answer)
        release()
        self._traffic.until(cut.done.is_set, f"a write to {TOPIC}")

    def _reload(self, release: Release) -> None:
        release()
        self._stack.reload()

    def _move_leader(self, release: Release) -> None:
        release()
        self._stack.cluster.move_leader(TOPIC, self._random.randrange(PARTITIONS))

    def _kill_broker(self, release: Release) -> None:
        cluster = self._stack.cluster
        broker = self._random.choice(cluster.broker_ids[1:])  # The first is the only controller.
        # A broker leads nothing after a restart, and then its death would disturb little.
        cluster.move_leader(TOPIC, self._random.randrange(PARTITIONS), to=broker)
        release()
        self._traffic.until_next_answer()
        cluster.kill(broker)
        cluster.start(broker)
        self._traffic.until(self._all_in_sync, f"broker {broker} to catch up")

    def _all_in_sync(self) -> bool:
        cluster = self._stack.cluster
        partitions = cluster.partitions(TOPIC).values()
        in_sync = [len(partition.isrs) for partition in partitions]
        return in_sync == [len(cluster.broker_ids)] * PARTITIONS

    def _stop_registry(self, release: Release) -> None:
        """The outage lasts until weir has failed to look a schema up."""
        self._stack.registry.stop()
        lookups = self._lookups()
        self._stack.revise_schema()
        release()
        self._traffic.until(lambda: self._lookups() >= lookups + 2, "weir to ask the registry")
        self._stack.registry.start()

    def _lookups(self) -> float:
        return self._stack.weir.metrics().total("weir_registry_requests_total")
