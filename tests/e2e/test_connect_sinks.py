"""From PostgreSQL through Debezium and weir into a table, with Connect's real converters."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pytest

from harness import debezium
from harness.cluster import Cluster
from harness.names import unique
from harness.paths import ROOT
from harness.serdes import Serdes
from harness.weir import Weir

pytestmark = pytest.mark.long

Row = dict[str, Any]

TABLES = """
    CREATE TYPE mood AS ENUM ('calm', 'cross');
    CREATE TABLE customers (
      id int PRIMARY KEY, name text NOT NULL, country text NOT NULL,
      born date, credit numeric(10, 2));
    CREATE TABLE staff (
      id int PRIMARY KEY, country text NOT NULL DEFAULT 'XX', note text, city text,
      wage numeric(10, 2), rate numeric, bonus numeric, seen timestamp, hired date,
      zoned timestamptz, starts timetz, badge uuid, profile jsonb, temper mood);
    CREATE TABLE logged (LIKE staff INCLUDING ALL);
    ALTER TABLE logged REPLICA IDENTITY FULL;
"""

STEPS = """[
  { filter = "country = 'DE' AND rate > 0.1 AND seen > DATE '2026-01-01'" },
  { with_columns = { wage = "wage * 2", rate = "rate * 2" } },
  { with_columns = { net = "CAST(wage / 8 AS DECIMAL(9, 3))" } },
  { with_columns = { seen = "date_trunc('hour', seen)" } },
  { with_columns = { due = "CAST(hired + INTERVAL '1 year' AS DATE)" } },
  { mask = { columns = ["bonus", "hired", "zoned", "starts", "badge", "profile", "temper"] } },
  { drop = ["note"] },
  { rename = { city = "town" } },
]"""

WRITTEN = {
    "country": "DE",
    "town": "Bonn",
    "wage": 84,
    "rate": 0.25,
    "net": 10.5,
    "seen": "2026-01-02T03:00:00",
    "due": "2021-02-03",
    "bonus": 0,
    "hired": "1970-01-01",
    "zoned": "1970-01-01T00:00:00+00:00",
    "starts": "00:00:00+00",
    "badge": "00000000-0000-0000-0000-000000000000",
    "profile": None,
    "temper": "calm",
}


def changes(table: str, columns: str) -> str:
    """Of the rows 1 to 6, only 1, 4 and 6 are German at the end."""
    countries = ("DE", "DE", "DE", "FR", "FR", "DE")
    inserts = [
        f"INSERT INTO {table} VALUES ({number}, {columns.format(country)});"
        for number, country in enumerate(countries, 1)
    ]
    return f"""
        {"".join(inserts[:-1])}
        UPDATE {table} SET country = 'FR' WHERE id = 2;
        DELETE FROM {table} WHERE id = 3;
        UPDATE {table} SET country = 'DE' WHERE id = 4;
        UPDATE {table} SET country = 'IT' WHERE id = 5;
        {inserts[-1]}
    """


@dataclass(frozen=True)
class Flow:
    """A table's connector, pipeline and sink. The sink's table has the flow's name."""

    name: str
    table: str
    format_name: str
    settings: str


def example() -> str:
    config = (ROOT / "examples" / "debezium" / "proxy.toml").read_text()
    return config[config.index("input = ") : config.index("[[test]]")]


def with_envelope(format_name: str) -> str:
    return f'input = {{ format = "{format_name}", envelope = "debezium" }}\nsteps = {STEPS}'


FLOWS = [
    Flow("json_by_key", "staff", "json", with_envelope("json")),
    Flow("json_whole", "logged", "json", with_envelope("json")),
    Flow("avro_by_key", "staff", "avro", with_envelope("registry")),
    Flow("avro_whole", "logged", "avro", with_envelope("registry")),
    Flow("example", "customers", "json", example()),
    # These change only one of the two uses of the row's type.
    Flow("avro_split", "customers", "avro", 'steps = [{ drop = ["after.born"] }]'),
    Flow(
        "json_split",
        "customers",
        "json",
        'input.format = "json"\nsteps = [{ drop = ["payload.after.born"] }]',
    ),
]


@dataclass(frozen=True)
class Sinks:
    database: debezium.Database
    worker: debezium.Worker
    prefix: str

    def rows(self, flow: str) -> list[Row]:
        """The rows of a flow's sink, once the last change has reached it."""

        def complete() -> list[Row]:
            assert not (failure := self.worker.failure(f"{self.prefix}-{flow}")), failure
            assert not (failure := self.worker.failure(flow)), failure
            rows = self.database.rows(flow)
            return rows if rows and rows[-1]["id"] == 6 else []

        return self.worker.process.until(complete, f"the last row of {flow}", timeout=180)


@pytest.fixture(scope="module")
def sinks(
    tmp_path_factory: pytest.TempPathFactory, own_broker: Cluster, apicurio: Serdes
) -> Iterator[Sinks]:
    prefix, folder = unique("shop"), tmp_path_factory.mktemp("sinks")
    converters = {"json": debezium.JSON, "avro": debezium.avro(apicurio.url)}
    toml = "".join(
        f'[[pipeline]]\nname = "{flow.name}"\non = "produce"\n'
        f'topics = ["{prefix}-{flow.name}.*"]\n{flow.settings}\n'
        for flow in FLOWS
    )
    with (
        debezium.postgres() as database,
        Weir(folder, own_broker.bootstrap, apicurio.url, toml) as weir,
    ):
        database.run(TABLES)
        connectors = []
        for flow in FLOWS:
            name, converter = f"{prefix}-{flow.name}", converters[flow.format_name]
            topic, slot = f"{name}.public.{flow.table}", name.replace("-", "_")
            own_broker.create_topic(topic)
            # With its slot made first, a connector streams each change however late it starts.
            database.run(f"""
                CREATE PUBLICATION {slot} FOR TABLE {flow.table};
                SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput');
            """)
            only = {"table.include.list": f"public.{flow.table}", "snapshot.mode": "no_data"}
            # Tombstones would hide a delete that is missing.
            only["tombstones.on.delete"] = "false"
            connectors.append(debezium.connector(database, name, converter) | only)
            connectors.append(debezium.sink(database, topic, flow.name, converter))
        staff = """'{}', 'secret', 'Bonn', 42, 0.125, 7.5, '2026-01-02 03:04:05.678901',
            '2020-02-03', now(), '08:00+01', gen_random_uuid(), '{{"phone": "555"}}', 'cross'"""
        database.run(changes("staff", staff) + changes("logged", staff))
        database.run(changes("customers", "'Ann Lee', '{}', '1990-04-05', 1500"))
        with debezium.connect(folder, weir.bootstrap, connectors) as worker:
            yield Sinks(database, worker, prefix)


@pytest.mark.parametrize("flow", ["json_by_key", "json_whole", "avro_by_key", "avro_whole"])
def test_a_sink_ends_up_with_just_the_rows_that_pass_in_their_new_shape(
    sinks: Sinks, flow: str
) -> None:
    assert sinks.rows(flow) == [{"id": number, **WRITTEN} for number in (1, 4, 6)]


def test_the_example_keeps_a_table_of_german_customers(sinks: Sinks) -> None:
    row = {"name": "A******", "country": "DE", "is_large": True, "born_in": 1990}

    assert sinks.rows("example") == [{"id": number, **row} for number in (1, 4, 6)]


@pytest.mark.parametrize("flow", ["avro_split", "json_split"])
def test_a_type_that_a_step_has_split_in_two_is_read(sinks: Sinks, flow: str) -> None:
    rows = sinks.rows(flow)

    assert [row["id"] for row in rows] == [1, 2, 4, 5, 6]
    assert (rows[0]["name"], rows[0]["credit"], rows[0].get("born")) == ("Ann Lee", 1500, None)
