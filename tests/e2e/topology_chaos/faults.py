"""The faults. Each starts and ends with three members that share the slots evenly."""

import functools
import math
import shutil
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from harness import records, topologies
from harness.cluster import Cluster
from harness.raw_batch import CONTROL
from harness.records import Record
from harness.topologies import events, held
from harness.wait import until
from harness.weir import Weir
from topology_chaos import epochs
from topology_chaos.workload import CHANGELOG, NAME, OUTPUTS, SHUFFLE, SLOTS, WINDOW, config

TAKEOVER, HAND_OVER, JOIN = "takeover", "hand-over", "join"
_LEASES = "__coordination_state"


@dataclass
class Observations:
    faults: Counter[str] = field(default_factory=Counter)
    # By kind of move, the seconds until its last slot was taken, and until that was restored.
    moves: dict[str, list[tuple[float, float]]] = field(default_factory=lambda: defaultdict(list))
    # For each join, how many slots the other members took or restarted meanwhile.
    disturbed: list[int] = field(default_factory=list)
    most_over_share: int = 0
    # Written under the roles that a frozen owner had held, from when it woke.
    batches_after_waking: int = 0
    violations: list[str] = field(default_factory=list)


class Faults:
    def __init__(
        self, seed: int, cluster: Cluster, members: Sequence[Weir], lease: float, rate: int
    ) -> None:
        self.seen = Observations()
        self._random = Random(f"{seed}/faults")
        self._cluster = cluster
        self._members = members
        self._config = functools.partial(config, lease, rate=rate)
        self._revision = 0

    def inject(self, rounds: int) -> None:
        """Each round has every fault once, in a seeded order."""
        kinds: dict[str, Callable[[Weir], None]] = {
            "owner killed": self._kill,
            "owner killed and restarted at once": self._restart,
            "owner frozen past its lease": self._freeze,
            "owner's data_dir deleted": self._delete_data,
            "broker killed and restarted": self._restart_broker,
            "stateless change rolled in": self._roll_stateless_change,
            "stateful change tried": self._try_stateful_change,
        }
        self._until_even()
        self._compact_eagerly()
        for _ in range(rounds):
            for name in self._random.sample(list(kinds), len(kinds)):
                self._until_all_write()
                kinds[name](self._random.choice(self._members))
                self._until_even()
                self.seen.faults[name] += 1

    def _compact_eagerly(self) -> None:
        """So restores meet a changelog that the brokers have cleaned."""
        settings = {"segment.ms": "10000", "min.cleanable.dirty.ratio": "0.01"}
        self._cluster.configure_topic(CHANGELOG, settings)

    def _kill(self, victim: Weir) -> None:
        self._leave(victim, TAKEOVER, victim.kill)
        self._join(victim)

    def _restart(self, victim: Weir) -> None:
        victim.kill()
        victim.start()

    def _delete_data(self, victim: Weir) -> None:
        """It comes back under a new id, while the leases of its old one still run."""
        victim.kill()
        shutil.rmtree(victim.data_dir)
        victim.start()

    def _freeze(self, victim: Weir) -> None:
        cluster, written = self._cluster, [_LEASES, CHANGELOG, SHUFFLE, *OUTPUTS]
        slots, ends = held(victim, NAME), epochs.ends(cluster, [CHANGELOG])
        # A slot's owner is the only writer of its partition of the changelog.
        its_epochs = {
            batch.producer_id: batch.epoch
            for (topic, slot), end in ends.items()
            if slot in slots
            for batch in epochs.batches(cluster, topic, slot, end - 1, end)
        }
        self._leave(victim, TAKEOVER, lambda: victim.process.send_signal(signal.SIGSTOP))
        before, woken_at = epochs.ends(cluster, written), time.time()
        victim.process.send_signal(signal.SIGCONT)

        def has_noticed() -> bool:
            # After a long sleep, its own timeouts come before the brokers' refusal.
            losses = ("fenced:", "lost a slot", "a slot has halted", "cannot clear a lease")
            return sum(len(events(victim, loss, woken_at)) for loss in losses) >= len(slots)

        until(has_noticed, "the woken owner to log the loss of its slots")
        self._until_even()
        for (topic, partition), end in epochs.ends(cluster, written).items():
            for batch in epochs.batches(cluster, topic, partition, before[topic, partition], end):
                if batch.producer_id not in its_epochs or batch.flags & CONTROL:
                    continue
                self.seen.batches_after_waking += 1
                if batch.epoch <= its_epochs[batch.producer_id]:
                    place = f"{topic}-{partition} at {batch.base_offset}"
                    self.seen.violations.append(f"a woken owner wrote to {place}")

    def _restart_broker(self, _: Weir) -> None:
        cluster = self._cluster
        broker = self._random.choice(cluster.broker_ids[1:])  # The first is the only controller.
        # A broker leads nothing after a restart, and then its death would disturb little.
        cluster.move_leader(CHANGELOG, self._random.randrange(SLOTS), to=broker)
        cluster.kill(broker)
        cluster.start(broker)

        def all_in_sync() -> bool:
            topics = cluster.admin.list_topics(timeout=30).topics.values()
            return all(
                len(p.isrs) == len(p.replicas) for t in topics for p in t.partitions.values()
            )

        until(all_in_sync, f"broker {broker} to catch up")

    def _roll_stateless_change(self, _: Weir) -> None:
        self._revision += 1
        for member in self._members:
            self._stop(member)
            member.configure(self._config(self._revision))
            self._join(member)

    def _try_stateful_change(self, member: Weir) -> None:
        self._stop(member)
        member.configure(self._config(self._revision, window=2 * WINDOW))
        started = time.time()
        member.start()
        why = until(lambda: topologies.status(member, NAME)["problem"], "the change to be refused")
        said = [why, member.command("status")[1], *(e.line for e in events(member, why, started))]
        if len(said) < 3 or not all("`by_window`" in text and "`version`" in text for text in said):
            self.seen.violations.append(f"a changed member does not say why it rests: {said}")

        topic, sent = self._cluster.create_topic(), [Record(b"still", b"proxying")]
        records.produce(member.bootstrap, topic, sent)
        if records.consume(member.bootstrap, topic) != sent:
            self.seen.violations.append("a changed member does not proxy")
        self._until_all_write()
        member.stop()
        if events(member, "took a slot", started):
            self.seen.violations.append("a changed member took a slot")
        member.configure(self._config(self._revision))
        self._join(member)

    def _stop(self, member: Weir) -> None:
        self._leave(member, HAND_OVER, member.process.terminate)
        if status := member.process.wait():
            self.seen.violations.append(f"exit status {status} after SIGTERM")

    def _leave(self, member: Weir, kind: str, strike: Callable[[], None]) -> None:
        others = [other for other in self._members if other is not member]
        slots, struck_at = set(held(member, NAME)), time.time()
        strike()
        self._time_move(kind, slots, others, struck_at)
        self._until_even(others)

    def _join(self, member: Weir) -> None:
        started = time.time()
        member.start()
        self._until_even()
        self._time_move(JOIN, set(held(member, NAME)), [member], started)
        others = (other for other in self._members if other is not member)
        self.seen.disturbed.append(sum(len(events(o, "took a slot", started)) for o in others))

    def _time_move(self, kind: str, slots: set[int], takers: Sequence[Weir], since: float) -> None:
        def until_logged(message: str, name: str, template: str) -> float:
            def first(slot: int) -> float:
                fields = {name: template.format(slot)}
                found = (e.time for weir in takers for e in events(weir, message, since, **fields))
                return min(found, default=math.inf)

            def last() -> float:
                return max(map(first, slots), default=since)

            until(lambda: last() < math.inf, f"'{message}' for each of {slots} in a {kind}")
            return last() - since

        taken = until_logged("took a slot", "role", topologies.prefix(NAME) + "-{}")
        self.seen.moves[kind].append((taken, until_logged("restored a slot", "slot", "{}")))
        if kind != JOIN:
            most = max(len(held(weir, NAME)) for weir in takers)
            over = most - math.ceil(SLOTS / len(takers))
            self.seen.most_over_share = max(self.seen.most_over_share, over)

    def _until_even(self, members: Sequence[Weir] = ()) -> None:
        members = members or self._members

        def is_even() -> bool:
            shares = [held(member, NAME) for member in members]
            owned = sorted(slot for share in shares for slot in share)
            sizes = [len(share) for share in shares]
            return owned == list(range(SLOTS)) and max(sizes) - min(sizes) <= 1

        until(is_even, f"{len(members)} members to share the slots evenly")

    def _until_all_write(self) -> None:
        """So every fault meets live traffic, however slow the machine is."""
        before = epochs.ends(self._cluster, [CHANGELOG])

        def all_grew() -> bool:
            now = epochs.ends(self._cluster, [CHANGELOG])
            return all(now.get(place, 0) > end for place, end in before.items())

        until(all_grew, "every slot to write")
