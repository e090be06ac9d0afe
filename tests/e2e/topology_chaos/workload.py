"""The topology under test, and the seeded input that flows while faults strike."""

import io
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from random import Random
from typing import Any

import fastavro
from confluent_kafka import KafkaException

from harness.orders import frame
from harness.records import Record, new_producer, send
from harness.registry import Registry
from harness.topologies import json_sink, prefix, topology
from harness.wait import TIMEOUT
from topology_chaos import operators

NAME = "chaos"
SLOTS = 6
# Some slots have two partitions of orders, and some have none of payments.
STREAMS = {"orders": 8, "payments": 4}
INPUTS = STREAMS | {"customers": 3, "statuses": 1}
OUTPUTS = ("totals", "windows", "pairs", "dead", operators.TOPIC)
CHANGELOG, SHUFFLE = f"{prefix(NAME)}-changelog", f"{prefix(NAME)}-shuffle"

# In milliseconds of event time.
WINDOW, GRACE, JOIN_WINDOW, JOIN_GRACE = 10_000, 3_000, 4_000, 5_000
_START, _STEP = 1_700_000_000_000, 40

_TRANSACTION_SECONDS = 0.5


def _schema(name: str, **more: Any) -> dict[str, Any]:
    fields = {"id": "long", "at": "long", "amount": "long"} | more
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


SCHEMAS = {
    "orders": _schema("Order", customer=["null", "string"], status="string"),
    "payments": _schema("Payment", order_id=["null", "long"]),
    "customers": _schema("Customer", region="string"),
    "statuses": _schema("Status"),
}
PARSED = {topic: fastavro.parse_schema(schema) for topic, schema in SCHEMAS.items()}

# A topic, a partition and fields. A table's row also has its `key`, and perhaps `is_deleted`.
Row = tuple[str, int, dict[str, Any]]


def config(lease: float, revision: int = 0, window: int = WINDOW, rate: int = 1000) -> str:
    """A `revision` changes a step and the cache, but no row. A `window` changes the state."""
    # In every other revision, the state of a few seconds of orders fills the cache.
    cache = f"{rate}KiB" if revision % 2 == 0 else "512MiB"

    def source(topic: str) -> str:
        # Idleness depends on the clock, so no query could tell its results.
        return f'source = {{ topics = ["{topic}"], timestamp = "at", idle_timeout = "1h" }}'

    aggregates = (
        'aggregates = { n = "count(*)", total = "sum(amount)", most = "max(amount)", '
        """paid = "count(*) FILTER (WHERE status = 'PAID')" }"""
    )
    return f'[lease]\nduration = "{lease * 1000:.0f}ms"\n{operators.TABLES}' + topology(
        NAME,
        f'slots = {SLOTS}\non_error = "dead-letter"\ndead_letter_topic = "dead"\n'
        f'state_cache = "{cache}"',
        orders=source("orders"),
        payments=source("payments"),
        real=f"""from = "orders"
            steps = [{{ filter = "status <> 'TEST' AND amount > -{revision + 1}" }}]""",
        by_customer=f'from = "real"\ngroup_by = {{ keys = ["customer"], {aggregates} }}',
        by_window=f'from = "real"\ngroup_by = {{ keys = ["customer"], {aggregates}, '
        f'window = "{window}ms", grace = "{GRACE}ms", emit = "final" }}',
        joined='join = { left = "real", right = "payments", left_key = "id", '
        f'right_key = "order_id", window = "{JOIN_WINDOW}ms", grace = "{JOIN_GRACE}ms", '
        'type = "left" }',
        totals=json_sink("by_customer", "totals"),
        windows=json_sink("by_window", "windows"),
        pairs=json_sink("joined", "pairs"),
        **operators.nodes(),
    )


class Writer:
    """Writes orders, payments and changes to customers in transactions, of which it aborts some."""

    def __init__(self, bootstrap: str, registry: Registry, seed: int, rate: int) -> None:
        self.transactions: Counter[str] = Counter()
        self._random = Random(f"{seed}/input")
        self._size = max(1, round(rate * _TRANSACTION_SECONDS))
        self._ids = {topic: registry.register(f"{topic}-value", SCHEMAS[topic]) for topic in INPUTS}
        self._producer = new_producer(bootstrap, {"transactional.id": "writer", "log_level": 0})
        self._numbers = itertools.count()
        self._stopping = threading.Event()
        self._producer.init_transactions(TIMEOUT)
        rows = [{"key": key, "id": 0, "at": 0, "amount": len(key)} for key in ("NEW", "PAID")]
        self._commit([("statuses", 0, row) for row in rows])

    @contextmanager
    def writing(self) -> Iterator[Future[None]]:
        """Writes during the block, and then closes every window."""
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self._write)
            try:
                yield running
            finally:
                self._stopping.set()
            running.result()
        self.close_windows()

    def write(self, orders: int) -> None:
        self._commit(self._rows(orders))

    def close_windows(self) -> None:
        """Writes a row to each partition that is far enough ahead."""
        at = _START + next(self._numbers) * _STEP + 100 * WINDOW
        last = {
            "id": -1,
            "at": at,
            "amount": 0,
            "customer": None,
            "status": "TEST",
            "order_id": None,
        }
        self._commit([(topic, p, last) for topic, count in STREAMS.items() for p in range(count)])

    def _commit(self, rows: list[Row]) -> None:
        while not self._transact(rows, commits=True):
            pass

    def _rows(self, orders: int) -> list[Row]:
        return [row for _ in range(orders) for row in self._order_and_more()]

    def _write(self) -> None:
        while not self._stopping.wait(_TRANSACTION_SECONDS):
            rows = self._rows(self._size)
            commits = self._random.random() > 0.15
            if not commits:
                # If weir took its time from this row, all that follows would be late.
                rows[0][2]["at"] += 1000 * WINDOW
            self._transact(rows, commits)

    def _order_and_more(self) -> Iterator[Row]:
        rng, number = self._random, next(self._numbers)

        def row(topic: str, **fields: Any) -> Row:
            behind = rng.choices([0, GRACE, 3 * WINDOW], [6, 3, 1])[0]
            # Round times often fall on the very edge of a window or of its grace.
            at = (_START + number * _STEP - rng.randint(0, behind)) // 100 * 100
            common = {"id": number, "at": at, "amount": rng.randrange(100_000)}
            return topic, rng.randrange(INPUTS[topic]), common | fields

        customer = rng.choice([None, "often", *[f"customer-{rng.randrange(300)}"] * 8])
        yield row("orders", customer=customer, status=rng.choice(["NEW", "PAID", "PAID", "TEST"]))
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            paid = number + rng.randint(-150, 30)
            yield row("payments", order_id=None if rng.random() < 0.02 else paid)
        if rng.random() < 0.2:
            who, region = rng.randrange(300), f"region-{rng.randrange(150)}"
            change = {"key": f"customer-{who}", "is_deleted": rng.random() < 0.2}
            fields = {"id": who, "at": 0, "amount": number, "region": region}
            yield "customers", who % INPUTS["customers"], change | fields

    def _record(self, topic: str, partition: int, fields: dict[str, Any]) -> Record:
        payload = io.BytesIO()
        fastavro.schemaless_writer(payload, PARSED[topic], fields)
        is_damaged = topic in STREAMS and fields["id"] % 211 == 7
        value = frame(self._ids[topic], payload.getvalue()[: 3 if is_damaged else None])
        key = str(fields.get("key", fields["id"])).encode()
        return Record(key, None if fields.get("is_deleted") else value, partition=partition)

    def _transact(self, rows: list[Row], commits: bool) -> bool:
        """Says whether the rows were committed."""
        producer = self._producer
        producer.begin_transaction()
        try:
            for topic in INPUTS:
                send(producer, topic, (self._record(*row) for row in rows if row[0] == topic))
            if commits:
                _retrying(producer.commit_transaction)
        except KafkaException:
            commits = False
        if not commits:
            _retrying(producer.abort_transaction)
        self.transactions["committed" if commits else "aborted"] += 1
        return commits


def _retrying(end_transaction: Callable[[float], None]) -> None:
    for tries_left in reversed(range(5)):
        try:
            return end_transaction(TIMEOUT)
        except KafkaException as failure:
            if not (failure.args[0].retriable() and tries_left):
                raise
    return None
