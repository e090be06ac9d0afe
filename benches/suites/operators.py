"""A table join, sessions and top lists: the CPU time of one member beside Kafka Streams."""

import functools
import heapq
import json
import random
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import fastavro

from benches import streams, workloads
from benches.results import Row
from benches.rig import Rig
from benches.streams import PATIENCE, STREAMS
from benches.suites.topology import COMMIT_MS, GRACE_HOURS, PARTITIONS, UNIT, Flow
from harness import records, topologies
from harness.orders import frame
from harness.process import Process
from harness.records import Record

RECORDS = 500_000
# A prime, so that every partition gets all of them.
DISTINCT_ORDERS = 100_003
CUSTOMERS = 100_000
TIERS = ("bronze", "silver", "gold")
CUSTOMER = {"type": "record", "name": "Customer", "fields": [{"name": "tier", "type": "string"}]}
# So many customers shop at a time, for so many orders.
SHOPPERS, VISIT = 1000, 10_000
GAP_MS = 30_000
TOP = 10
# The time of LoadOrders' first order.
START = 1_700_000_000_000
GRACE = f'grace = "{GRACE_HOURS}h"'


@functools.cache
def _orders(in_visits: bool) -> list[dict[str, Any]]:
    rng = random.Random(0)
    orders = [workloads.order(rng, number) for number in range(DISTINCT_ORDERS)]
    for number, order in enumerate(orders if in_visits else []):
        order["customer"]["email"] = _email(number // VISIT * SHOPPERS + rng.randrange(SHOPPERS))
    return orders


def _email(customer: int) -> str:
    return f"Buyer{customer}@Example.com"


def _tier(email: str) -> str:
    return TIERS[zlib.crc32(email.encode()) % len(TIERS)]


@functools.cache
def _tails(folder: Path, in_visits: bool) -> Path:
    tail = fastavro.parse_schema(workloads.AVRO | {"fields": workloads.AVRO["fields"][2:]})
    file = folder / f"operator-tails-{in_visits}"
    file.write_text("".join(f"{workloads.encode(tail, row).hex()}\n" for row in _orders(in_visits)))
    return file


class Job(Flow, ABC):
    """A flow that knows which results its orders must give."""

    IN_VISITS = False

    def tails(self) -> Path:
        return _tails(self._rig.folder, self.IN_VISITS)

    @contextmanager
    def loaded(self, count: int, arrival: str = "backlog") -> Iterator[None]:
        orders = _orders(self.IN_VISITS)
        for number in range(self._written, self._written + count):
            self.expect(number, orders[number % DISTINCT_ORDERS])
        with super().loaded(count, arrival):
            yield

    def until_counted(self, by: Process) -> None:
        def is_complete() -> bool:
            while polled := records.poll(self._consumer):
                for record in polled:
                    self.take(record)
            return self.is_right()

        by.until(is_complete, "the results of every order", PATIENCE)

    @abstractmethod
    def expect(self, number: int, order: dict[str, Any]) -> None: ...

    @abstractmethod
    def take(self, result: Record) -> None: ...

    @abstractmethod
    def is_right(self) -> bool: ...


class Join(Job):
    _missing = 0

    def expect(self, number: int, order: dict[str, Any]) -> None:
        tier = _tier(order["customer"]["email"])
        self._missing += zlib.crc32(f'{{"id":{number},"tier":"{tier}"}}'.encode())

    def take(self, result: Record) -> None:
        self._missing -= zlib.crc32(result.value or b"")

    def is_right(self) -> bool:
        return self._missing == 0


class Sessions(Job):
    IN_VISITS = True

    def __init__(self, rig: Rig, source: str, sink: str) -> None:
        super().__init__(rig, source, sink)
        # The first and the last time of each customer's latest session.
        self._latest: dict[str, tuple[int, int]] = {}
        # By customer and start, the orders that the standing results have yet to count.
        self._missing: dict[tuple[str, int], int] = {}
        self._standing: dict[bytes | None, tuple[tuple[str, int], int]] = {}

    def expect(self, number: int, order: dict[str, Any]) -> None:
        email, time = order["customer"]["email"], START + number
        first, last = self._latest.get(email, (0, 0))
        first = first if time - last <= GAP_MS else time
        self._latest[email] = first, time
        self._add((email, first), 1)

    def take(self, result: Record) -> None:
        if old := self._standing.pop(result.key, None):
            self._add(*old)
        if result.value:
            row = json.loads(result.value)
            start = round(datetime.fromisoformat(row["window_start"]).timestamp() * 1000)
            self._standing[result.key] = (row["email"], start), row["n"]
            self._add((row["email"], start), -row["n"])

    def _add(self, session: tuple[str, int], orders: int) -> None:
        if missing := self._missing.pop(session, 0) + orders:
            self._missing[session] = missing

    def is_right(self) -> bool:
        return not self._missing


class Top(Job):
    def __init__(self, rig: Rig, source: str, sink: str) -> None:
        super().__init__(rig, source, sink)
        self._heaps: dict[tuple[str, int], list[tuple[float, int]]] = defaultdict(list)
        self._standing: dict[bytes | None, bytes | None] = {}

    def expect(self, number: int, order: dict[str, Any]) -> None:
        heap = self._heaps[order["customer"]["country"], (START + number) // 60_000]
        (heapq.heappush if len(heap) < TOP else heapq.heappushpop)(heap, (order["amount"], number))

    def take(self, result: Record) -> None:
        self._standing[result.key] = result.value

    def is_right(self) -> bool:
        rows = (json.loads(value) for value in self._standing.values() if value)
        lists = (sorted(heap, reverse=True) for heap in self._heaps.values())
        due = ((number, rank) for one in lists for rank, (_, number) in enumerate(one, 1))
        return sorted((row["id"], row["rank"]) for row in rows) == sorted(due)


def measure_join(rig: Rig) -> Iterator[Row]:
    """CPU per record of a join of a stream with a table, against Kafka Streams"""
    table = rig.cluster.create_topic(rig.name("customers"), PARTITIONS)
    schema_id = rig.registry.register(f"{table}-value", CUSTOMER)
    values = {t: frame(schema_id, workloads.encode(CUSTOMER, {"tier": t})) for t in TIERS}
    emails = map(_email, range(CUSTOMERS))
    customers = (Record(email.encode(), values[_tier(email)], partition=-1) for email in emails)
    records.produce(rig.broker, table, customers, {"partitioner": "murmur2"})
    yield _compare(
        rig,
        "Table join",
        Join,
        ("join", table),
        source='}\nsteps = [{ select = ["id", "customer.email"] }]',
        node='join = { left = "orders", right = "customers", left_key = "customer.email", '
        'type = "left", left_prefix = "", right_prefix = "" }\nsteps = [{ drop = ["customer"] }]',
        tables=f'[[table]]\nname = "customers"\ntopic = "{table}"\ninput = {{ key = "string" }}\n',
    )


def measure_sessions(rig: Rig) -> Iterator[Row]:
    """CPU per record of a count for each session, against Kafka Streams"""
    node = (
        f'from = "orders"\ngroup_by = {{ keys = ["customer.email"], session = "{GAP_MS}ms", '
        f'{GRACE}, aggregates = {{ n = "count(*)" }} }}'
    )
    yield _compare(rig, "Sessions", Sessions, ("sessions", GAP_MS), node=node)


def measure_top(rig: Rig) -> Iterator[Row]:
    """CPU per record of a top list for each country and minute, against Kafka Streams"""
    node = (
        'from = "orders"\nsteps = [{ select = ["id", "customer.country", "amount"] }]\n'
        f'top = {{ keys = ["customer.country"], by = "amount DESC, id DESC", n = {TOP}, '
        f'window = "1m", {GRACE} }}'
    )
    yield _compare(rig, "Top list", Top, ("top", TOP), node=node)


@contextmanager
def _job(rig: Rig, kind: Callable[[Rig, str, str], Job]) -> Iterator[Job]:
    with (
        rig.topic("orders", PARTITIONS) as source,
        rig.topic("results") as sink,
        closing(kind(rig, source, sink)) as job,
    ):
        yield job


def _compare(
    rig: Rig,
    work: str,
    kind: Callable[[Rig, str, str], Job],
    arguments: tuple[str, object],
    node: str,
    source: str = ', timestamp = "placedAt" }',
    tables: str = "",
) -> Row:
    """`arguments` choose Kafka Streams' job. `source` is the rest of weir's, behind its topic."""
    with _job(rig, kind) as ours, _job(rig, kind) as theirs:
        topology = topologies.topology(
            ours.source,
            f'commit_interval = "{COMMIT_MS}ms"',
            orders=f'source = {{ topics = ["{ours.source}"]{source}',
            results=node,
            out=topologies.json_sink("results", ours.sink),
        )
        more = (theirs.source, theirs.sink, COMMIT_MS, GRACE_HOURS, *arguments)
        with (
            rig.weir(topologies.lease(ours.source) + tables + topology) as weir,
            streams.application(rig, "StreamsOperators", *more) as application,
        ):
            sides = {"weir": (ours, weir.process), STREAMS: (theirs, application)}
            # The first of the turns is the rest of the warm-up.
            for job, process in sides.values():
                job.cost(process, rig.size.of(streams.WARM_UP - RECORDS), "backlog")
            count = rig.size.of(RECORDS)
            costs = rig.turns(
                {n: functools.partial(j.cost, by, count, "backlog") for n, (j, by) in sides.items()}
            )
    headline = f"{work}, CPU"
    return Row(work, UNIT, costs["weir"], costs[STREAMS], True, at_least=5, headline=headline)
