"""Generated expressions give DuckDB's value, on rows that have nulls, extremes and far dates.

Each difference that weir keeps has its own spelling for DuckDB here, and is in docs/sql.md.
Set `WEIR_SQL_SEED` and `WEIR_SQL_EXPRESSIONS` for a longer search.
"""

import json
import math
import os
import random
import re
import subprocess
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb

from harness.weir import weir_binary

SEED = int(os.environ.get("WEIR_SQL_SEED", "1"))
EXPRESSIONS = int(os.environ.get("WEIR_SQL_EXPRESSIONS", "600"))
ROWS = 12


@dataclass(frozen=True)
class Column:
    avro: Any
    duckdb: str
    values: list[Any]


INTEGERS = [0, 1, -1, 2, 7, -13, 64, 1000, 2**31 - 1, -(2**31)]
TIMES = [
    "2026-07-01T23:30:00.250",
    "2026-03-29T00:59:59.999",
    "2025-01-31T12:00:00",
    "2024-02-29T00:00:00",
    "1969-12-31T23:59:59.500",
    "2263-01-01T06:00:00",
    "9998-12-15T23:59:59",
]
COLUMNS = {
    "i": Column("int", "INTEGER", INTEGERS),
    "n": Column("long", "BIGINT", [*INTEGERS, 2**63 - 1, -(2**63), 2**53 + 1]),
    "x": Column("double", "DOUBLE", [0.0, -0.0, 0.5, -2.5, 1.25, 1e15, -7.75, 1234567.5]),
    "price": Column(
        {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
        "DECIMAL(12, 2)",
        ["0", "0.05", "-2.50", "19.99", "9999999999.99", "1.15"],
    ),
    "s": Column("string", "VARCHAR", ["", "a", "Hello, World", " padded ", "größe", "12", "a_%"]),
    "b": Column("boolean", "BOOLEAN", [True, False]),
    "day": Column({"type": "int", "logicalType": "date"}, "DATE", [time[:10] for time in TIMES]),
    "placed": Column(
        {"type": "long", "logicalType": "timestamp-millis"},
        "TIMESTAMPTZ",
        [f"{time}Z" for time in TIMES],
    ),
    "wall": Column({"type": "long", "logicalType": "local-timestamp-micros"}, "TIMESTAMP", TIMES),
    "iso": Column("string", "VARCHAR", [f"{time}Z" for time in TIMES]),
}

# By the type that they give. `<type>` is an expression, and DuckDB's spelling follows ` ~~ `.
LEAVES = {
    "int": ["n", "CAST(i AS BIGINT)", "CAST(3 AS BIGINT)", "CAST(-2 AS BIGINT)"],
    "small": ["0", "1", "2", "5"],
    "float": ["x", "CAST(0.5 AS DOUBLE)"],
    "decimal": ["price", "CAST('1.19' AS DECIMAL(6, 2))"],
    "text": ["s", "'l'", "'Hello'", "''"],
    "bool": ["b", "true"],
    "date": ["day", "DATE '2026-01-31'", "DATE '9000-01-01'"],
    "instant": ["placed", "CAST(iso AS TIMESTAMPTZ)", "TIMESTAMPTZ '2026-01-01 00:30:00+02:00'"],
    "local": ["wall", "CAST(iso AS TIMESTAMP)", "TIMESTAMP '3000-06-01 12:00:00'"],
    "span": [f"INTERVAL '{span}'" for span in ("2 days", "36 hours", "1 month", "90 seconds")],
    "order": ["=", "<>", "<", "<=", ">", ">="],
    "part": ["year", "quarter", "month", "week", "day", "dow", "doy", "hour", "minute"],
    "unit": ["'year'", "'quarter'", "'month'", "'week'", "'day'", "'hour'", "'second'"],
    "zone": ["'Europe/Berlin'", "'Asia/Kolkata'", "'UTC'"],
}
COMPARED = ["int", "float", "decimal", "text", "date", "instant", "local"]
OPERATIONS = {
    "int": [
        *(f"(<int> {operator} <int>)" for operator in ("+", "-", "*", "%", "&", "|")),
        "(<int> / <int>) ~~ (<int> // <int>)",
        "(<int> << <small>)",
        "(<int> >> <small>)",
        "(-<int>) ~~ (0 - <int>)",
        "abs(<int>)",
        "CAST(length(<text>) AS BIGINT)",
        "CAST(strpos(<text>, <text>) AS BIGINT)",
        "CAST(<float> AS BIGINT) ~~ CAST(trunc(<float>) AS BIGINT)",
        "CAST(<decimal> AS BIGINT) ~~ CAST(trunc(<decimal>) AS BIGINT)",
        "CAST(CAST(<int> AS INT) AS BIGINT)",
        "CAST(extract(<part> FROM <instant>) AS BIGINT)",
        "CAST(extract(<part> FROM <local>) AS BIGINT)",
        "(<date> - <date>)",
        "TRY_CAST(<text> AS BIGINT)",
        "CAST(signum(<float>) AS BIGINT) ~~ CAST(sign(<float>) AS BIGINT)",
        "CAST(round(<int>, -1) AS BIGINT)",
        "CAST(floor(<int>) AS BIGINT)",
        "CAST(extract(second FROM <local>) AS BIGINT)",
        "CAST(extract(millisecond FROM <instant>) AS BIGINT)",
        "CAST(extract(isodow FROM <date>) AS BIGINT)",
        "CAST(extract(day FROM <local> - <local>) AS BIGINT)",
        "CAST(power(i, 2) AS BIGINT)",
        "to_unixtime(<instant>) ~~ CAST(floor(epoch(<instant>)) AS BIGINT)",
    ],
    "float": [
        *(f"(<float> {operator} <float>)" for operator in "+-*/"),
        "(<int> * <float>)",
        "(<decimal> + <float>)",
        *(f"{function}(<float>)" for function in ("abs", "round", "floor", "ceil", "trunc")),
        "sqrt(abs(<float>))",
        "(<float> % <float>)",
        "round(x, 1)",
        "power(x, 2)",
        "CAST(<decimal> AS DOUBLE)",
        "extract(epoch FROM <instant>)",
    ],
    "decimal": [
        *(f"(<decimal> {operator} <decimal>)" for operator in "+-*"),
        "(<decimal> * i)",
        "round(<decimal>, 1)",
        "abs(<decimal>)",
        "floor(<decimal>)",
        "ceil(<decimal>)",
        "trunc(<decimal>)",
        "(<decimal> % <decimal>)",
        "round(price / 3, 2) ~~ CAST(price / 3 AS DECIMAL(18, 2))",
        "CAST(<decimal> AS DECIMAL(20, 1))",
        "CAST(x AS DECIMAL(30, 4))",
        "CAST(<int> AS DECIMAL(22, 2))",
    ],
    "text": [
        "(<text> || <text>)",
        "concat(<text>, <text>)",
        "concat_ws('-', <text>, <text>)",
        *(f"{function}(<text>)" for function in ("lower", "trim", "rtrim", "reverse", "md5")),
        *(f"{function}(<text>, <small>)" for function in ("left", "right", "repeat")),
        "substr(<text>, <small>, <small>)",
        "lpad(<text>, <small>, '*')",
        "replace(<text>, 'l', <text>)",
        "split_part(<text>, ',', 2)",
        "regexp_replace(<text>, '[a-l]+', '#', 'g')",
        "CAST(<int> AS VARCHAR)",
        "CAST(<date> AS VARCHAR)",
        "CAST(price AS VARCHAR)",
        "CAST(<bool> AS VARCHAR)",
        "right(<text>, -<small>)",
        "translate(<text>, 'lo', 'L')",
        "to_char(<local>, 'DD Mon YYYY HH24:MI') ~~ strftime(<local>, '%d %b %Y %H:%M')",
        "date_format(<instant>, 'yyyy-MM-dd hh a') ~~ strftime(<instant>, '%Y-%m-%d %I %p')",
    ],
    "bool": [
        *(f"(<{kind}> <order> <{kind}>)" for kind in COMPARED),
        *(f"(<{kind}> BETWEEN <{kind}> AND <{kind}>)" for kind in COMPARED),
        *(f"(<{kind}> IN (<{kind}>, <{kind}>))" for kind in COMPARED),
        *(f"(<{kind}> IS DISTINCT FROM <{kind}>)" for kind in COMPARED),
        "(<int> <order> <decimal>)",
        "(<int> <order> <float>)",
        "(i <order> 0.5)",
        "(price <order> 19.99)",
        "(<int> NOT IN (<int>, NULL))",
        "(<date> <order> <local>)",
        "(<date> <order> <instant>)",
        "(<instant> <order> '2026-07-01T23:30:00.2504Z')",
        "(<local> <order> '9999-12-31')",
        "((<local> - <local>) <order> <span>)",
        "((<instant> - <instant>) BETWEEN <span> AND <span>)",
        "(<span> <order> <span>)",
        "(<text> LIKE '%l_o%')",
        "(<text> ILIKE 'hello%')",
        "starts_with(<text>, <text>)",
        "(<bool> AND <bool>)",
        "(<bool> OR <bool>)",
        "(NOT <bool>)",
        "(<bool> IS NOT TRUE)",
    ],
    "date": [
        "CAST(<local> AS DATE)",
        "CAST(<instant> AS DATE)",
        "(<date> + CAST(<small> AS INT))",
        "CAST(<date> + <span> AS DATE)",
    ],
    "instant": [
        "(<instant> + <span>)",
        "(<instant> - <span>)",
        "date_trunc(<unit>, <instant>)",
        "(<local> AT TIME ZONE <zone>)",
        "to_timestamp(i)",
        "to_timestamp(<int> % 100000000000)",
        "to_timestamp_millis(i) ~~ CAST(epoch_ms(i) AS TIMESTAMPTZ)",
    ],
    "local": [
        "(<local> + <span>)",
        "(<date> + <span>)",
        "(<local> - (wall - date_trunc('year', wall)))",
        "date_trunc(<unit>, <local>)",
        "date_trunc(<unit>, <date>)",
        "date_bin(INTERVAL '15 minutes', <local>) ~~ time_bucket(INTERVAL '15 minutes', <local>)",
        "(<instant> AT TIME ZONE <zone>)",
        "(iso AT TIME ZONE <zone>) ~~ (CAST(iso AS TIMESTAMPTZ) AT TIME ZONE <zone>)",
        "CAST(<date> AS TIMESTAMP)",
    ],
}
OF_EVERY_TYPE = [
    "coalesce(<>, <>)",
    "nullif(<>, <>)",
    "greatest(<>, <>)",
    "CASE WHEN <bool> THEN <> ELSE <> END",
]
# Times are compared as text, in weir's spelling and in DuckDB's.
AS_TEXT = "to_char({}, '%Y-%m-%d %H:%M:%S.%6f')", "strftime({}, '%Y-%m-%d %H:%M:%S.%f')"
PLACEHOLDER = re.compile(r"<(\w+)>")


def generate(rng: random.Random, kind: str, depth: int) -> tuple[str, str]:
    """An expression as weir and as DuckDB spell it."""
    if kind not in OPERATIONS or depth == 0:
        leaf = rng.choice(LEAVES[kind])
        return leaf, leaf
    general = [template.replace("<>", f"<{kind}>") for template in OF_EVERY_TYPE]
    ours, _, theirs = rng.choice(OPERATIONS[kind] + general).partition(" ~~ ")
    operands = [generate(rng, inner, rng.randrange(depth)) for inner in PLACEHOLDER.findall(ours)]

    def fill(template: str, side: int) -> str:
        remaining = iter(operands)
        return PLACEHOLDER.sub(lambda _: next(remaining)[side], template)

    return fill(ours, 0), fill(theirs or ours, 1)


def database(rows: list[dict[str, Any]]) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'UTC'; SET threads = 1")
    columns = ", ".join(f'"{name}" {column.duckdb}' for name, column in COLUMNS.items())
    connection.execute(f"CREATE TABLE input ({columns})")
    for row in rows:
        connection.execute(
            f"INSERT INTO input VALUES ({', '.join('?' * len(row))})", [*row.values()]
        )
    return connection


def values(connection: duckdb.DuckDBPyConnection, sql: str) -> dict[int, str]:
    """As JSON, for each row on which DuckDB does not fail and JSON can spell the value."""

    def select(condition: str) -> list[tuple[int, Any]]:
        try:
            return connection.execute(
                f"SELECT rowid, {sql} FROM input WHERE {condition}"
            ).fetchall()
        except (duckdb.DataError, duckdb.InvalidInputException):
            return []

    results = select("true") or [one for row in range(ROWS) for one in select(f"rowid = {row}")]
    return {
        row: f"{value:f}" if isinstance(value, Decimal) else json.dumps(value)
        for row, value in results
        if not isinstance(value, float) or math.isfinite(value)
    }


def case(number: int, sql: str, rows: list[dict[str, Any]], expected: dict[int, str]) -> str:
    """A pipeline that computes the expression, and its test."""
    outputs = [f'{{"result": {value}}}' for value in expected.values()]
    return f"""
        [[pipeline]]
        name = "p{number}"
        on = "produce"
        topics = ["t{number}"]
        input = {{ format = "json", schema_file = "input.avsc" }}
        steps = [{{ with_columns.result = {json.dumps(sql)} }}]
        [[test]]
        name = {json.dumps(f"{number}: {sql}")}
        pipeline = "p{number}"
        input = {json.dumps([json.dumps(rows[row]) for row in expected])}
        expect = {json.dumps(outputs)}
    """


def test_generated_expressions_give_duckdbs_values(tmp_path: Path) -> None:
    rng = random.Random(SEED)
    rows = [
        {name: rng.choice([*column.values, None]) for name, column in COLUMNS.items()}
        for _ in range(ROWS)
    ]
    fields = [{"name": name, "type": ["null", column.avro]} for name, column in COLUMNS.items()]
    (tmp_path / "input.avsc").write_text(
        json.dumps({"type": "record", "name": "R", "fields": fields})
    )
    connection = database(rows)
    cases: list[str] = []
    while len(cases) < EXPRESSIONS:
        kind = rng.choice(list(OPERATIONS))
        ours, theirs = generate(rng, kind, 3)
        if kind in ("instant", "local"):
            ours, theirs = AS_TEXT[0].format(ours), AS_TEXT[1].format(theirs)
        elif kind == "date":
            ours, theirs = f"CAST({ours} AS VARCHAR)", f"CAST({theirs} AS VARCHAR)"
        if expected := values(connection, theirs):
            cases.append(case(len(cases), ours, rows, expected))

    reports = []
    # The check on hiding takes time by the square of the pipelines.
    for start in range(0, len(cases), 50):
        (tmp_path / "proxy.toml").write_text("".join(cases[start : start + 50]))
        done = subprocess.run([weir_binary(), "test"], cwd=tmp_path, capture_output=True, text=True)
        if done.returncode:
            lines = (done.stdout + done.stderr).splitlines()
            reports += [line for line in lines if not line.startswith("ok")]
    assert not reports, "\n".join(reports)
