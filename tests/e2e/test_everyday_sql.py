"""What an analyst might type gives DuckDB's value, on Avro and on JSON with no schema.

DuckDB's spelling follows ` ~~ ` where it has another.
"""

import json
import subprocess
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pytest

from harness.weir import weir_binary


def optional(**fields: Any) -> list[dict[str, Any]]:
    return [{"name": name, "type": ["null", avro]} for name, avro in fields.items()]


def array(items: Any) -> dict[str, Any]:
    return {"type": "array", "items": items}


ITEM = optional(sku="string", price="double", qty="long", tags=array("string"))
FIELDS = optional(
    n="long",
    x="double",
    s="string",
    doc="string",
    born={"type": "int", "logicalType": "date"},
    placed={"type": "long", "logicalType": "timestamp-millis"},
    paid={"type": "long", "logicalType": "timestamp-micros"},
    numbers=array("long"),
    items=array({"type": "record", "name": "Item", "fields": ITEM}),
)
TABLE = """n BIGINT, x DOUBLE, s VARCHAR, doc VARCHAR, born DATE, placed TIMESTAMPTZ,
    paid TIMESTAMPTZ, numbers BIGINT[],
    items STRUCT(sku VARCHAR, price DOUBLE, qty BIGINT, tags VARCHAR[])[]"""
ROWS: list[dict[str, Any]] = [
    {
        "n": 7,
        "x": -2.5,
        "s": "kim@example.org, 12 of 345",
        "doc": '{"a": {"b": [1, {"c": "x \\" y\\\\"}]}, "n": 5, "t": true, "z": null, "k.k": 1}',
        "born": "1969-12-31",
        "placed": "2026-01-31T23:30:00.250Z",
        "paid": "2026-03-01T00:10:59Z",
        "numbers": [3, 1, 2],
        "items": [
            {"sku": "a", "price": 150.5, "qty": 2, "tags": ["new", "sale"]},
            {"sku": "B", "price": 20.25, "qty": 9, "tags": []},
        ],
    },
    {
        "n": -13,
        "x": 0.0,
        "s": "größe",
        "doc": ' [10, "two", [], -3, 0.5] ',
        "born": "2024-02-29",
        "placed": "9000-12-31T00:00:00Z",
        "paid": "1969-12-31T23:59:59.500Z",
        "numbers": [],
        "items": [],
    },
    {
        "n": 0,
        "x": 1234.75,
        "s": "a,b,,c",
        "doc": '{"n": 2, "a": "text"}',
        "born": "2026-01-04",
        "placed": "2026-01-04T12:00:00Z",
        "paid": "2027-01-04T11:59:59Z",
        "numbers": [2**53 + 1, 2],
        "items": [{"sku": "c", "price": 5.5, "qty": 1, "tags": ["sale"]}],
    },
    {field["name"]: None for field in FIELDS},
]

DATE_UNITS = ["year", "quarter", "month", "week", "day"]
UNITS = [*DATE_UNITS, "hour", "minute", "second", "millisecond"]
PARTS = [*DATE_UNITS, "weekofyear", "dayofmonth", "dayofyear", "dayofweek", "isodow"]
LAMBDAS = """
array_any_match(items, i -> i.price > 100) ~~ len(list_filter(items, lambda i: i.price > 100)) > 0
array_all_match(items, i -> i.qty < 5) ~~ len(list_filter(items, lambda i: i.qty >= 5)) = 0
none_match(numbers, v -> v = 1 OR v > 9) ~~ len(list_filter(numbers, lambda v: v NOT IN (2, 3))) = 0
exists(numbers, v -> v > n) ~~ len(list_filter(numbers, lambda v: v > n)) > 0
NOT EXISTS(numbers, (v) -> v = 2) ~~ NOT list_contains(numbers, 2)
forall(numbers, v => v BETWEEN 1 AND 3) ~~ len(list_filter(numbers, lambda v: v > 3)) = 0
filter(numbers, v -> v % 2 = 1) ~~ list_filter(numbers, lambda v: v % 2 = 1)
array_first(items, i -> i.qty > 2).sku ~~ list_filter(items, lambda i: i.qty > 2)[1].sku
transform(numbers, n -> n + 1) ~~ list_transform(numbers, lambda n: n + 1)
list_transform(numbers, lambda v: v * n)
list_transform(numbers, lambda v: 1)
list_transform(items, lambda i: upper(i.sku) || s)
list_transform(items, lambda i: i.tags[1])
list_transform(items, lambda user: user.sku)
list_transform(items, lambda i: len(list_filter(i.tags, lambda t: t > i.sku)))
list_transform(items, lambda i: len(list_filter(i.tags, lambda i: i = 'sale')))
list_transform(list_filter(items, lambda i: i.sku LIKE 'a%'), lambda i: i.qty)
list_filter(list_transform(items, lambda i: coalesce(i.qty, 0)), lambda q: q > 1)
list_filter(list_transform(items, lambda i: if(i.qty > 5, 0, i.price)), lambda p: p > 5.25)
list_transform(list_transform(numbers, lambda v: CAST(placed AS TIMESTAMP)), lambda t: year(t))
list_transform([placed, paid], lambda t: month(CAST(t AS TIMESTAMP) + INTERVAL '1 day'))
list_filter(['n', 'q'], lambda k: (doc ->> k) = '5')
list_filter(string_split(s, ','), lambda part: regexp_matches(part, '[0-9c]'))
list_filter(numbers, lambda v: v > len(numbers))
list_transform([1, 2], lambda v: v * 2)
len(list_filter(items, lambda i: list_contains(i.tags, 'sale')))
list_sum(list_transform(items, lambda i: i.price * i.qty))
list_sum(list_transform(items, lambda i: i.qty))
list_sum(list_filter(numbers, lambda v: v > 1))
list_sum(list_transform(items, lambda i: CAST(i.price AS DECIMAL(9, 2)) * 1.1))
coalesce(list_sum(list_transform(items, lambda i: i.price)), 0) > 100
list_max(list_transform(items, lambda i: i.price))
list_avg(list_transform(items, lambda i: i.qty))
array_to_string(list_transform(items, lambda i: i.sku), '+') = 'a+B'
"""
JSON = """
doc -> 'a'
doc ->> 'a'
doc -> 'z'
doc ->> 'z'
doc ->> 'k.k'
doc ->> 1
doc ->> -1
doc -> 'a' -> 'b' -> 1 ->> 'c'
doc::JSON ->> 'n'
doc::jsonb -> 'a' ->> 'b' ~~ doc -> 'a' ->> 'b'
doc ->> '$.a.b[1].c'
doc ->> '$."k.k"'
doc ->> '$[#-2]'
doc #>> '{a,b,1,c}' ~~ doc ->> '$.a.b[1].c'
doc #> '{a,b}' ~~ doc -> '$.a.b'
doc ->> 'n' = '5' ~~ (doc ->> 'n') = '5'
doc ->> 'n' > 10 ~~ (doc ->> 'n')::INT > 10
doc ->> 4 > 0 ~~ (doc ->> 4)::DOUBLE > 0
doc ->> 4 BETWEEN 0 AND 0.75 ~~ (doc ->> 4)::DOUBLE < 0.75
doc -> 'n' IN (2, 3) ~~ (doc ->> 'n') = '2'
doc ->> 't' = true ~~ (doc ->> 't') = 'true'
doc ->> 'z' IS NULL ~~ (doc ->> 'z') IS NULL
doc ->> 'n' || '-' || doc ->> 't' ~~ (doc ->> 'n') || '-' || (doc ->> 't')
(doc ->> 'n')::INT + 1
lower(doc ->> 'a')
coalesce(s, doc -> 'n' ->> 'x')
items -> 0 ->> 'sku' ~~ items[1].sku
json_extract(doc, '$.a.b')
json_extract_string(doc, '$.t')
json_extract_path_text(doc, 'a', 'b', '0') ~~ doc ->> '$.a.b[0]'
get_json_object(doc, '$[''a''].b[0]') ~~ doc ->> '$.a.b[0]'
extractjsonfield(doc, '$.n') ~~ doc ->> 'n'
json_query(doc, '$.a') ~~ doc -> 'a'
json_value(doc, '$.a') ~~ CASE WHEN json_type(doc, '$.a') = 'VARCHAR' THEN doc ->> 'a' END
json_value(doc, '$.n' RETURNING INT) ~~ (doc ->> 'n')::INT
json_get_int(doc, 'a', 'b', 0) ~~ (doc ->> '$.a.b[0]')::INT
json_get_float(doc, 4) ~~ (doc ->> 4)::DOUBLE
json_get_bool(doc, 't') ~~ (doc ->> 't')::BOOLEAN
json_exists(doc, '$.z')
json_valid(doc)
json_valid(s)
s IS NOT JSON ~~ NOT json_valid(s)
json_type(doc)
json_type(doc, '$[3]')
json_typeof(doc -> 'n') ~~ CASE WHEN json_exists(doc, '$.n') THEN 'number' END
json_keys(doc)
json_array_length(doc)
json_array_length(doc, '$.a.b')
json_length(doc) ~~ json_array_length(doc) + len(json_keys(doc))
to_json(numbers)
to_json(items)
to_json(s)
json_object('id', n, 'name', s)
json_object('id' VALUE n) ~~ json_object('id', n)
json_array(n, s, NULL)
"""
SHARED = """
if(n > 0, 'up', 'down')
isnull(n) ~~ n IS NULL
isnotnull(s) ~~ s IS NOT NULL
mod(n, 4)
div(n, 4) ~~ n // 4
sign(n)
sign(x)
ceiling(x)
truncate(x, 1) ~~ trunc(x, 1)
isinf(x)
isfinite(x)
len(s)
len(numbers)
length(items)
element_at(list_value(n, 4), 2) ~~ 4
size(items) ~~ len(items)
lcase(s)
ucase('a') || n
locate('e', s) ~~ strpos(s, 'e')
startswith(s, 'kim') ~~ starts_with(s, 'kim')
endswith(s, 'e') ~~ ends_with(s, 'e')
char(65) ~~ chr(65)
split(s, ',')
split(s, '@')[2]
hex(n)
hex(s)
CAST(unhex(hex(s)) AS VARCHAR) ~~ s
to_base64(s) ~~ to_base64(encode(s))
CAST(from_base64(base64(s)) AS VARCHAR) ~~ s
sha2(s, 256) ~~ sha256(s)
sha1(s)
sha(unhex('00ff')) ~~ sha1(unhex('00ff'))
crc32('123456789') ~~ 3421780262
crc32(n) = crc32(n::VARCHAR) ~~ n = n
s RLIKE '^k.m' ~~ regexp_matches(s, '^k.m')
s NOT REGEXP '[0-9]' ~~ NOT regexp_matches(s, '[0-9]')
regexp_matches(s, 'KIM', 'i')
regexp_extract(s, '[0-9]+')
regexp_extract(s, '@([a-z]+)[.]([a-z]+)', 2)
regexp_extract(s, '(x)?(a)', 2)
regexp_extract('a,b,,c', s)
regexp_substr(s, '[0-9]+') ~~ nullif(regexp_extract(s, '[0-9]+'), '')
regexp_extract_all(s, '[0-9]+')
regexp_extract_all(s, '([0-9])[0-9]', 1)
regexp_split_to_array(s, ', ?')
hour(placed)
minute(placed)
second(paid)
epoch(paid)
epoch_ms(placed)
epoch_ms(paid)
year(epoch_ms(n))
unix_timestamp(placed) ~~ floor(epoch(placed))::BIGINT
unix_timestamp('02.01.2026', 'dd.MM.yyyy') ~~ 1767312000
unix_timestamp() > 0 ~~ true
dayname(placed)
monthname(born)
date(placed)::VARCHAR
last_day(born)::VARCHAR
last_day(placed)::VARCHAR
epoch(time_bucket(INTERVAL '7 minutes', paid))
epoch(time_bucket(INTERVAL '1 week', placed))
epoch(time_bucket(INTERVAL '5 months', placed))
epoch(time_bucket(INTERVAL '29 hours', paid, TIMESTAMPTZ '2026-01-10 03:00:00Z'))
time_bucket(INTERVAL '2 weeks', born::DATE)::VARCHAR
time_bucket(INTERVAL '1 year', born::DATE, DATE '2001-04-10')::VARCHAR
strftime(placed, '%Y/%m/%d %H')
year(strptime('31.12.2300', '%d.%m.%Y'))
date_diff('day', born, placed)
date_diff('years', DATE '2000-12-31', born)
datediff(DAY, born, paid) ~~ datediff('day', born, paid)
datediff(paid, born) ~~ datediff('day', born, paid)
timestampdiff(YEAR, born, paid) ~~ date_sub('year', born, paid)
epoch(timestampadd(HOUR, n, placed)) ~~ epoch(placed + to_hours(n))
epoch(dateadd('month', 1, placed)) ~~ epoch(placed + INTERVAL '1 month')
epoch(date_add(placed, INTERVAL '90 minutes'))
date_add(born, n)::VARCHAR ~~ (born + n::INT)::VARCHAR
date_sub(born, 3)::VARCHAR ~~ (born - 3)::VARCHAR
add_months(born, 12)::VARCHAR ~~ (born + INTERVAL '1 year')::DATE::VARCHAR
hour(from_utc_timestamp(paid, 'Asia/Kolkata')) ~~ hour(paid AT TIME ZONE 'Asia/Kolkata')
hour(to_utc_timestamp(paid, 'Asia/Tokyo')) ~~ hour(paid - INTERVAL '9 hours')
array(1, 2) ~~ [1, 2]
list_value('a', 'b')
sort_array(numbers) ~~ list_sort(numbers)
map_contains_key(map(['a'], [1]), 'a') ~~ true
"""
EXPRESSIONS = [
    *filter(None, (LAMBDAS + JSON + SHARED).splitlines()),
    *(f"{part}({time})" for part in PARTS for time in ("born", "placed")),
    *(f"{name}('{unit}', placed, paid)" for name in ("date_diff", "date_sub") for unit in UNITS),
]


def as_json(value: Any) -> str:
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value)


@pytest.mark.parametrize("schema", [', schema_file = "input.avsc"', ""], ids=["typed", "untyped"])
def test_everyday_expressions_give_duckdbs_values(tmp_path: Path, schema: str) -> None:
    record = {"type": "record", "name": "R", "fields": FIELDS}
    (tmp_path / "input.avsc").write_text(json.dumps(record))
    connection = duckdb.connect()
    connection.execute(f"SET TimeZone = 'UTC'; SET threads = 1; CREATE TABLE input ({TABLE})")
    for row in ROWS:
        places = ", ".join("?" * len(row))
        connection.execute(f"INSERT INTO input VALUES ({places})", [*row.values()])

    reports = []
    for expression in EXPRESSIONS:
        ours, _, theirs = expression.partition(" ~~ ")
        values = connection.execute(f"SELECT {theirs or ours} FROM input").fetchall()
        expected = [f'{{"result": {as_json(value)}}}' for (value,) in values]
        (tmp_path / "proxy.toml").write_text(f"""
            [[pipeline]]
            name = "p"
            on = "produce"
            topics = ["t"]
            input = {{ format = "json"{schema} }}
            steps = [{{ with_columns.result = {json.dumps(ours)} }}]
            [[test]]
            name = "values"
            pipeline = "p"
            input = {json.dumps([json.dumps(row) for row in ROWS])}
            expect = {json.dumps(expected)}
        """)
        done = subprocess.run([weir_binary(), "test"], cwd=tmp_path, capture_output=True, text=True)
        if done.returncode:
            reports.append(f"{ours}\n{done.stdout}{done.stderr}")
    assert not reports, "\n".join(reports)
