"""More nodes for the topology under test, each with the SQL for what it must give.

They share one output topic, in which the header `query` tells their results apart.
"""

from dataclasses import dataclass

TOPIC = "results"

# In milliseconds of event time. No row is further behind than `GRACE`, so none is late here.
WINDOW, EVERY, GAP, GRACE = 10_000, 4_000, 700, 60_000
_FINAL = f'window = "{WINDOW}ms", grace = "{GRACE}ms", emit = "final"'


@dataclass(frozen=True)
class Query:
    """A node's keys, the integer or text columns that are compared, and their expected values."""

    node: str
    columns: str
    sql: str
    emits_changes: bool = False
    key: str = ""


def _sessions(emit: str) -> Query:
    return Query(
        f"""from = "real"
        group_by = {{ keys = ["customer"], session = "{GAP}ms", grace = "{GRACE}ms",
            emit = "{emit}", aggregates = {{ first = "min(id)", n = "count(DISTINCT id)" }} }}""",
        "customer first n",
        f"""SELECT customer, min(id), count(*) FROM (
                SELECT *, count(*) FILTER (gap > {GAP}) OVER (PARTITION BY customer ORDER BY time)
                    AS session
                FROM (SELECT *, time - lag(time) OVER (PARTITION BY customer ORDER BY time) AS gap
                    FROM real))
            GROUP BY customer, session""",
        emits_changes=emit == "updates",
    )


QUERIES = {
    "hops": Query(
        f"""from = "real"
        group_by = {{ keys = ["status"], {_FINAL}, every = "{EVERY}ms", aggregates = {{
            people = "count(DISTINCT customer)", about = "approx_distinct(customer)",
            median = "CAST(approx_percentile(amount % 200, 0.5) AS BIGINT)",
            newest = "max_by(amount, id)", oldest = "min_by(amount, id)",
            first = "first_value(id ORDER BY amount, id)",
            last = "last_value(id ORDER BY amount, id)",
            ids = "array_to_string(array_agg(id ORDER BY id LIMIT 3), ' ')" }} }}""",
        "status people about median newest oldest first last ids",
        f"""SELECT status, count(DISTINCT customer), count(DISTINCT customer),
                quantile_disc(amount % 200, 0.5), max_by(amount, id), min_by(amount, id),
                first(id ORDER BY amount, id), last(id ORDER BY amount, id),
                array_to_string(list(id ORDER BY id)[:3], ' ')
            FROM real, range(3) hops(hop) WHERE time % {EVERY} + hop * {EVERY} < {WINDOW}
            GROUP BY status, time // {EVERY} - hop""",
    ),
    "closed_sessions": _sessions("final"),
    "open_sessions": _sessions("updates"),
    "window_top": Query(
        f'from = "real"\ntop = {{ keys = ["status"], by = "amount DESC, id", n = 3, {_FINAL} }}',
        "id rank",
        f"""SELECT id, row_number() OVER (
                PARTITION BY status, time // {WINDOW} ORDER BY amount DESC, id) AS rank
            FROM real QUALIFY rank <= 3""",
    ),
    "top_customers": Query(
        'from = "by_customer"\ntop = { by = "most DESC, customer", n = 20 }',
        "customer n rank",
        """SELECT customer, count(*),
                row_number() OVER (ORDER BY max(amount) DESC, customer) AS rank
            FROM real GROUP BY customer QUALIFY rank <= 20""",
        emits_changes=True,
    ),
    "count_of_counts": Query(
        'from = "by_customer"\ngroup_by = { keys = ["n"], aggregates = { people = "count(*)" } }',
        "n people",
        "SELECT n, count(*) FROM (SELECT count(*) AS n FROM real GROUP BY customer) GROUP BY n",
        emits_changes=True,
    ),
    "first_payments": Query(
        f"""from = "payments"
        steps = [{{ filter = "order_id IS NOT NULL" }}]
        dedup = {{ key = "order_id", within = "{GRACE}ms" }}""",
        "record_key order_id",
        "SELECT DISTINCT order_id, order_id FROM payments WHERE order_id IS NOT NULL",
        key='"order_id"',
    ),
    "digits": Query(
        """from = "real"
        steps = [{ with_columns = { digit = "range(amount % 3)" } }, { explode = "digit" }]""",
        "id digit",
        "SELECT id, unnest(range(amount % 3)) FROM real",
    ),
    "all_pairs": Query(
        f"""join = {{ left = "real", right = "real_payments", type = "full", left_key = "id",
            right_key = "order_id", window = "{EVERY}ms", grace = "{GRACE}ms" }}""",
        "left_id right_id right_amount",
        f"""SELECT o.id, p.id, p.amount FROM real o FULL JOIN (FROM payments WHERE id >= 0) p
            ON o.id = p.order_id AND abs(o.time - p.time) <= {EVERY}""",
    ),
    "regions": Query(
        """from = "customers"
        group_by.keys = ["region"]
        group_by.aggregates = { credit = "sum(amount)", most = "max(amount)" }""",
        "region credit most",
        "SELECT region, sum(amount), max(amount) FROM current_customers GROUP BY region",
        emits_changes=True,
    ),
    "customer_totals": Query(
        """join = { left = "by_customer", right = "customers", left_key = "customer",
            type = "left" }""",
        "left_customer left_n right_region",
        """SELECT customer, count(*), any_value(region)
            FROM real LEFT JOIN current_customers ON customer = record_key GROUP BY customer""",
        emits_changes=True,
    ),
    # Which version of a row a stream meets depends on the clock, so this table never changes.
    "priorities": Query(
        'join = { left = "real", right = "statuses", left_key = "status" }',
        "left_id right_amount",
        "SELECT real.id, statuses.amount FROM real JOIN statuses ON status = record_key",
    ),
    "looked_up": Query(
        """from = "real"
        steps = [{ lookup = { table = "statuses", key = "status", as = "kind" } }]
        group_by = { keys = { priority = "kind.amount" }, aggregates = { n = "count(*)" } }""",
        "priority n",
        "SELECT s.amount, count(*) FROM real JOIN statuses s ON status = s.record_key GROUP BY ALL",
        emits_changes=True,
    ),
}

TABLES = "".join(
    f'[[table]]\nname = "{name}"\ntopic = "{name}"\ninput = {{ key = "string" }}\n'
    for name in ("customers", "statuses")
)


def nodes() -> dict[str, str]:
    """Each query's node, and a sink for it."""
    found = {"real_payments": 'from = "payments"\nsteps = [{ filter = "id >= 0" }]'}
    for name, query in QUERIES.items():
        key = query.key and f", key = {query.key}"
        found[name] = query.node
        found[f"{name}_out"] = f"""from = "{name}"
            steps = [{{ set_headers = {{ query = "'{name}'" }} }}]
            sink = {{ topic = "{TOPIC}", format = "json"{key} }}"""
    return found
