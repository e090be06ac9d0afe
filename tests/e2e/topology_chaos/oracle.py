"""What DuckDB makes of the committed input, and how the committed output differs from that."""

import io
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import fastavro

from harness.records import Record
from topology_chaos import operators
from topology_chaos.workload import GRACE, JOIN_GRACE, JOIN_WINDOW, PARSED, WINDOW

_PLACE = {"part": "INT", "place": "BIGINT"}
_INPUT = _PLACE | {"id": "BIGINT", "time": "BIGINT", "amount": "BIGINT"}
_GROUP = {"customer": "TEXT"} | dict.fromkeys(["n", "total", "most", "paid"], "BIGINT")
_COLUMNS = {
    "orders": _INPUT | {"customer": "TEXT", "status": "TEXT"},
    "payments": _INPUT | {"order_id": "BIGINT"},
    "customers": _INPUT | {"record_key": "TEXT", "region": "TEXT"},
    "statuses": _INPUT | {"record_key": "TEXT"},
    "totals": _PLACE | _GROUP,
    "windows": _GROUP | {"window_start": "TIMESTAMP", "stamp": "BIGINT"},
    "pairs": {"record_key": "TEXT"}
    | dict.fromkeys(["left_id", "left_amount", "right_id", "right_amount", "stamp"], "BIGINT"),
    "dead": _PLACE | {"topic": "TEXT"},
}

_STREAM_TIME = "max(time) OVER (PARTITION BY part ORDER BY place) AS stream_time"
_VIEWS = f"""
    CREATE VIEW real AS
    SELECT *, time - time % {WINDOW} AS start,
        stream_time >= start + {WINDOW} + {GRACE} AS is_late_for_window,
        stream_time > time + {JOIN_GRACE} AS is_late_for_join
    FROM (SELECT *, {_STREAM_TIME} FROM orders WHERE id IS NOT NULL)
    WHERE status <> 'TEST';

    CREATE VIEW timely_payments AS
    FROM (SELECT *, {_STREAM_TIME} FROM payments WHERE id IS NOT NULL)
    WHERE stream_time <= time + {JOIN_GRACE};
"""
_CURRENT_CUSTOMERS = """
    CREATE OR REPLACE VIEW current_customers AS
    FROM (FROM customers QUALIFY place = max(place) OVER (PARTITION BY record_key))
    WHERE id IS NOT NULL
"""
_AGGREGATES = "customer, count(*), sum(amount), max(amount), count(*) FILTER (status = 'PAID')"

# By output topic, what it must hold and what it holds. The input's last rows close every window.
_QUERIES = {
    "totals": (
        f"SELECT {_AGGREGATES} FROM real GROUP BY customer",
        """SELECT customer, n, total, most, paid FROM totals
           QUALIFY place = max(place) OVER (PARTITION BY part, customer)""",
    ),
    "windows": (
        f"""SELECT {_AGGREGATES}, start, start + {WINDOW} - 1 FROM real
            WHERE NOT is_late_for_window GROUP BY customer, start""",
        "SELECT customer, n, total, most, paid, epoch_ms(window_start), stamp FROM windows",
    ),
    "pairs": (
        f"""SELECT o.id::TEXT, o.id, o.amount, p.id, p.amount, greatest(o.time, p.time)
            FROM real o LEFT JOIN timely_payments p
            ON o.id = p.order_id AND abs(o.time - p.time) <= {JOIN_WINDOW}
            WHERE NOT is_late_for_join""",
        "FROM pairs",
    ),
    "dead": (
        f"""SELECT part, place, 'orders' FROM orders WHERE id IS NULL
           UNION ALL SELECT part, place, 'payments' FROM payments WHERE id IS NULL
           UNION ALL SELECT part, place, 'orders' FROM real WHERE is_late_for_window
           UNION ALL SELECT part, place, 'orders' FROM real WHERE is_late_for_join
           UNION ALL SELECT part, place, 'payments'
           FROM (SELECT *, {_STREAM_TIME} FROM payments WHERE id IS NOT NULL)
           WHERE stream_time > time + {JOIN_GRACE}""",
        "FROM dead",
    ),
}


@dataclass(frozen=True)
class Comparison:
    expected: int
    missing: list[Any]
    surplus: list[Any]


class Oracle:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._database = duckdb.connect(config={"autoinstall_known_extensions": False})

    def load(self, topic: str, records: Iterable[Record]) -> None:
        """Makes a table of a topic, in place of any earlier one."""
        file = self._directory / f"{topic}.jsonl"
        with file.open("w") as lines:
            lines.writelines(f"{json.dumps(_row(topic, record))}\n" for record in records)
        self._database.execute(
            f"CREATE OR REPLACE TABLE {topic} AS "
            f"FROM read_json(?, format = 'newline_delimited', columns = {_COLUMNS[topic]})",
            [str(file)],
        )

    def describe_input(self) -> str:
        """Call it once, after the inputs are loaded."""
        self._database.execute(_VIEWS)
        orders, payments = self._count("FROM orders"), self._count("FROM payments")
        windows, join = (
            self._count(f"FROM real WHERE is_late_for_{x}") for x in ("window", "join")
        )
        return (
            f"{orders:,} orders and {payments:,} payments; "
            f"{windows:,} orders are late for their window, and {join:,} for the join"
        )

    def compare(self, topic: str) -> Comparison:
        expected, found = _QUERIES[topic]
        missing = self._database.sql(f"({expected}) EXCEPT ALL ({found})").fetchall()
        surplus = self._database.sql(f"({found}) EXCEPT ALL ({expected})").fetchall()
        return Comparison(self._count(expected), missing, surplus)

    def compare_operators(self, records: Iterable[Record]) -> dict[str, Comparison]:
        """Takes the records of the topic that the queries of `operators` share."""
        self._database.execute(_CURRENT_CUSTOMERS)
        by_query: dict[str, list[Record]] = {name: [] for name in operators.QUERIES}
        for record in records:
            by_query[(record.header("query") or b"").decode()].append(record)
        return {name: self._compare(operators.QUERIES[name], own) for name, own in by_query.items()}

    def _compare(self, query: operators.Query, records: list[Record]) -> Comparison:
        if query.emits_changes:
            records = [last for last in {it.key: it for it in records}.values() if last.value]
        rows = (_row(operators.TOPIC, record) for record in records)
        found = Counter(tuple(str(row[name]) for name in query.columns.split()) for row in rows)
        due = Counter(tuple(map(str, row)) for row in self._database.sql(query.sql).fetchall())
        return Comparison(due.total(), [*(due - found).elements()], [*(found - due).elements()])

    def stale_updates(self) -> int:
        """Updates of a total that count no more rows than the one before."""
        earlier = "lag(n) OVER (PARTITION BY customer ORDER BY place)"
        return self._count(f"FROM totals QUALIFY n <= {earlier}")

    def _count(self, query: str) -> int:
        return int(self._database.sql(f"SELECT count(*) FROM ({query})").fetchall()[0][0])


def _row(topic: str, record: Record) -> dict[str, Any]:
    assert record.value is not None or topic == "customers", f"{topic} has a tombstone"
    if topic == "dead":
        names = {"topic": "topic", "part": "partition", "place": "offset"}
        return {
            to: (record.header(f"weir.source.{of}") or b"").decode() for to, of in names.items()
        }
    row: dict[str, Any] = {"part": record.partition, "place": record.offset}
    row |= {"record_key": (record.key or b"").decode(), "stamp": record.timestamp}
    if record.value is None:
        return row
    if topic not in PARSED:
        return row | dict(json.loads(record.value))
    try:
        fields: Any = fastavro.schemaless_reader(io.BytesIO(record.value[5:]), PARSED[topic], None)
    except (EOFError, IndexError):
        return row
    return row | dict(fields, time=fields["at"])
