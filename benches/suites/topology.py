"""A topology with one member: its CPU time beside Kafka Streams, its state, and its threads."""

import functools
import json
import math
import random
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import fastavro
from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, TopicPartition

from benches import machine, streams, workloads
from benches.results import Row, Series
from benches.rig import Rig
from benches.streams import PATIENCE, STREAMS
from harness import records, topologies
from harness.process import Process
from harness.topologies import events, held, holds_all, json_sink
from harness.weir import Weir

RECORDS = 1_500_000
KEYS = (300_000, 3_000_000)
WIDTHS = (16, 256)
BACKLOG = 1_000_000
PARTITIONS = 4
COMMIT_MS = 1000
AMPLE_CACHE = "64GiB"
# The least that a group of `_count_twice` counts against `max_state`, in bytes.
GROUP_BYTES = 105
UNIT = "CPU ns per record"
# Kafka Streams judges lateness after its shuffle, where a backlog's partitions arrive far apart.
GRACE_HOURS = 24
# A prime, so that every partition gets all of them.
DISTINCT_ORDERS = 10_007
AGGREGATES = 'aggregates = { n = "count(*)", total = "sum(amount)" }'
REVENUE = f'keys = {{ country = "customer.country" }}, window = "1m", grace = "{GRACE_HOURS}h"'
# Each order is a group of its own, in a window that never closes.
BY_ID = 'keys = ["id"], window = "24h", emit = "final"'


class Flow:
    """A topic of orders, a topic of results, and the latest committed result of each group."""

    def __init__(self, rig: Rig, source: str, sink: str) -> None:
        self.source, self.sink = source, sink
        self.groups: dict[tuple[str, datetime], tuple[int, float]] = {}
        self._rig = rig
        self._written = 0
        self._consumer = records.new_consumer(rig.broker)
        self._consumer.assign([TopicPartition(sink, 0, OFFSET_BEGINNING)])

    def close(self) -> None:
        self._consumer.close()

    def weir(self, group_by: str) -> Weir:
        """Its topology has the name of the source."""
        topology = topologies.topology(
            self.source,
            f'commit_interval = "{COMMIT_MS}ms"\nstate_cache = "{AMPLE_CACHE}"',
            orders=f'source = {{ topics = ["{self.source}"], timestamp = "placedAt" }}',
            groups=f'from = "orders"\ngroup_by = {{ {group_by}, {AGGREGATES} }}',
            out=json_sink("groups", self.sink),
        )
        return self._rig.weir(topologies.lease(self.source) + topology)

    def tails(self) -> Path:
        return _tails(self._rig.folder)

    @contextmanager
    def loaded(self, count: int, arrival: str = "backlog") -> Iterator[None]:
        """The next orders arrive at the end of this block: all at once, or "live"."""
        rig, pipe = self._rig, subprocess.PIPE
        arguments = (rig.broker, self.source, rig.schema_id, self._written, count)
        command = streams.java(rig, "LoadOrders", *arguments, self.tails(), arrival)
        with subprocess.Popen(command, stdin=pipe, stdout=pipe) as loader:
            assert loader.stdout is not None
            assert loader.stdout.readline(), "the orders could not be written"
            yield
        assert loader.returncode == 0, "the orders could not be committed"
        self._written += count

    def until_counted(self, by: Process) -> None:
        def counted() -> int:
            for record in records.poll(self._consumer):
                row = json.loads(record.value or b"")
                minute = datetime.fromisoformat(row["window_start"])
                self.groups[row["country"], minute] = row["n"], row["total"]
            return sum(n for n, _ in self.groups.values())

        by.until(lambda: counted() >= self._written, "every order to be counted", PATIENCE)
        assert counted() == self._written

    def cost(self, process: Process, count: int, arrival: str) -> float:
        """CPU ns per record, over new orders."""
        with self.loaded(count, arrival):
            spent = machine.stopwatch(process)
        self.until_counted(process)
        seconds = spent()
        partitions = self._rig.cluster.partitions(self.source)
        ends = [TopicPartition(self.source, number, OFFSET_END) for number in partitions]
        for deleted in self._rig.cluster.admin.delete_records(ends).values():
            deleted.result()
        return seconds * 1e9 / count


@contextmanager
def _flow(rig: Rig, partitions: int = PARTITIONS) -> Iterator[Flow]:
    with (
        rig.topic("orders", partitions) as source,
        rig.topic("results") as sink,
        closing(Flow(rig, source, sink)) as flow,
    ):
        yield flow


@functools.cache
def _tails(folder: Path) -> Path:
    """The file that LoadOrders reads."""
    rng = random.Random(0)
    tail = fastavro.parse_schema(workloads.AVRO | {"fields": workloads.AVRO["fields"][2:]})
    rows = (workloads.order(rng, number) for number in range(DISTINCT_ORDERS))
    file = folder / "tails"
    file.write_text("".join(f"{workloads.encode(tail, row).hex()}\n" for row in rows))
    return file


def _once(work: str, unit: str, figure: float) -> Row:
    return Row(work, unit, Series("weir", [figure]))


def measure_cpu(rig: Rig) -> Iterator[Row]:
    """CPU per record of a windowed count and sum, exactly once, against Kafka Streams"""
    costs, memory = _compare(rig, PARTITIONS, "backlog")
    work = "Windowed aggregate"
    yield Row(work, UNIT, costs[0], costs[1], inverse=True, at_least=15, headline=f"{work}, CPU")
    yield Row(work, "MB resident", memory[0], memory[1], inverse=True)


def measure_live(rig: Rig) -> Iterator[Row]:
    """The same on one partition, with orders that arrive while it runs"""
    (ours, theirs), _ = _compare(rig, 1, "live")
    work = "Windowed aggregate, live on one partition"
    yield Row(work, UNIT, ours, theirs, inverse=True, at_least=15)


def _compare(rig: Rig, partitions: int, arrival: str) -> tuple[list[Series], list[Series]]:
    """The CPU time and the memory of weir and of Kafka Streams."""
    count = rig.size.of(RECORDS)
    with (
        _flow(rig, partitions) as ours,
        _flow(rig, partitions) as theirs,
        ours.weir(REVENUE) as weir,
        streams.application(
            rig, "StreamsRevenue", theirs.source, theirs.sink, COMMIT_MS, GRACE_HOURS
        ) as application,
    ):
        sides = {"weir": (ours, weir.process), STREAMS: (theirs, application)}
        # The first of the turns is the rest of the warm-up.
        for flow, process in sides.values():
            flow.cost(process, rig.size.of(streams.WARM_UP - RECORDS), arrival)
        costs = rig.turns(
            {name: functools.partial(f.cost, by, count, arrival) for name, (f, by) in sides.items()}
        )
        memory = [Series(name, [machine.resident_mb(by)]) for name, (_, by) in sides.items()]

    assert ours.groups.keys() == theirs.groups.keys()
    for group, (orders, total) in ours.groups.items():
        assert orders == theirs.groups[group][0], group
        assert math.isclose(total, theirs.groups[group][1], rel_tol=1e-9), group
    return list(costs.values()), memory


def measure_state(rig: Rig) -> Iterator[Row]:
    """A topology's memory and time to restore by the number of keys, and its state on disk"""
    for keys in KEYS:
        with _flow(rig) as flow:
            yield from _hold_and_restore(flow, rig.size.of(keys))
    yield from _spill(rig, rig.size.of(KEYS[-1]))


def _spill(rig: Rig, keys: int) -> Iterator[Row]:
    """The same backlog with ten times as much state as cache, and with all of it in memory."""
    cache = keys * GROUP_BYTES // 10
    peaks: dict[str, list[float]] = {"weir": [], "weir in memory": []}

    def rate(side: str, size: str) -> float:
        seconds, peak, slots = _count_twice(rig, flow.source, keys, size)
        assert sum(slot["state_bytes"] for slot in slots) >= 10 * cache
        assert all(bool(slot["disk_bytes"]) == (side == "weir") for slot in slots)
        peaks[side].append(peak)
        return 2 * keys / seconds

    with _flow(rig) as flow:
        with flow.loaded(2 * keys):
            sizes = zip(peaks, (f"{cache >> 10}KiB", AMPLE_CACHE), strict=True)
        rates = rig.turns({side: functools.partial(rate, side, size) for side, size in sizes})
    work = f"{keys:,} keys, a cache of {cache / 1e6:.3g} MB"
    yield Row(work, "records a second", rates["weir"], rates["weir in memory"], at_least=0.5)
    peak = Series("weir", peaks["weir"][1:])
    yield Row(work, "MB resident at the peak", peak, at_most=round(1.5 * cache / 1e6 + 200))


def _count_twice(
    rig: Rig, source: str, keys: int, cache: str
) -> tuple[float, float, list[dict[str, Any]]]:
    """Makes each group and later updates it. Gives the seconds, the peak MB and the slots."""
    name = rig.name("spilling")
    # A prime scatters the keys, so that an update finds no neighbour's block in the cache.
    key = f'keys = {{ k = "id * 2654435761 % {keys}" }}'
    with rig.topic("results") as sink, closing(records.new_consumer(rig.broker)) as consumer:
        consumer.assign([TopicPartition(sink, 0, OFFSET_BEGINNING)])
        topology = topologies.topology(
            name,
            f'commit_interval = "{COMMIT_MS}ms"\nstate_cache = "{cache}"',
            orders=f'source = {{ topics = ["{source}"] }}',
            groups=f'from = "orders"\ngroup_by = {{ {key}, {AGGREGATES} }}',
            out=json_sink("groups", sink) + '\nsteps = [{ filter = "n = 2 AND k % 1000 = 0" }]',
        )
        missing = set(range(0, keys, 1000))

        def is_done() -> bool:
            values = (record.value for record in records.poll(consumer))
            missing.difference_update(json.loads(value)["k"] for value in values if value)
            return not missing

        with rig.weir(topologies.lease(name) + topology) as weir:
            weir.process.until(lambda: holds_all(weir, name), name, PATIENCE)
            started = time.monotonic()
            weir.process.until(is_done, "every group to be counted twice", PATIENCE)
            seconds = time.monotonic() - started
            weir.process.until(
                lambda: sum(slot["state_keys"] for slot in held(weir, name).values()) >= keys, name
            )
            result = seconds, machine.peak_mb(weir.process), list(held(weir, name).values())
    shutil.rmtree(weir.data_dir)
    internal = [f"{topologies.prefix(name)}-{part}" for part in ("changelog", "shuffle")]
    for deleted in rig.cluster.admin.delete_topics(internal).values():
        deleted.result()
    return result


def _hold_and_restore(flow: Flow, keys: int) -> Iterator[Row]:
    name, size = flow.source, f"{keys:,} keys"
    with flow.loaded(keys):
        weir = flow.weir(BY_ID)

    def has_all_keys() -> bool:
        slots = held(weir, name).values()
        has_no_lag = all(slot["lag"] == slot["shuffle_lag"] == 0 for slot in slots)
        return has_no_lag and sum(slot["state_keys"] for slot in slots) >= keys

    for origin in ("input", "snapshots", "the changelog"):
        if origin == "the changelog":
            shutil.rmtree(weir.data_dir / "state")
        started = time.time()
        with weir:
            weir.process.until(lambda: holds_all(weir, name) and has_all_keys(), name, PATIENCE)
            restores = [event.fields for event in events(weir, "restored a slot", started)]
            used = {restore["from_snapshot"] == "true" for restore in restores}
            assert used == {origin == "snapshots"}, weir.log()
            if origin == "input":
                counted = sum(slot["state_bytes"] for slot in held(weir, name).values())
                yield _once(size, "MB counted against `max_state`", counted / 1e6)
                yield _once(size, "MB resident at the peak", machine.peak_mb(weir.process))
                assert weir.stop() == 0, weir.log()
            else:
                slowest = max(int(restore["milliseconds"]) for restore in restores)
                yield _once(size, f"ms to restore from {origin}", slowest)


def measure_slots(rig: Rig) -> Iterator[Row]:
    """A topology's threads and memory, by the number of input partitions"""
    for partitions in WIDTHS:
        with _flow(rig, partitions) as flow:
            with flow.loaded(rig.size.of(BACKLOG)):
                weir = flow.weir(REVENUE)
            with weir:
                flow.until_counted(weir.process)
                slots = len(topologies.status(weir, flow.source)["slots"])
                size = f"{partitions} partitions in {slots} slots"
                yield _once(size, "threads", machine.threads(weir.process))
                yield _once(size, "MB resident at the peak", machine.peak_mb(weir.process))
