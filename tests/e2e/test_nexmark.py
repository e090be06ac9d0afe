"""The queries of examples/nexmark on a real broker, each against DuckDB."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb
import pytest

import generate
from harness import topologies
from harness.cluster import Cluster
from harness.paths import ROOT
from harness.serdes import Serdes
from harness.wait import until
from harness.weir import StartWeir

FOLDER = ROOT / "examples" / "nexmark"
EMIT_CHANGES = {"q3", "q4", "q6", "q9", "q15", "q16", "q17", "q18", "q19", "q20"}


def as_table(file: Path, rows: Iterable[Any], columns: dict[str, str]) -> str:
    file.write_text("".join(f"{json.dumps(row, default=str)}\n" for row in rows))
    return f"FROM read_json('{file}', format = 'newline_delimited', columns = {columns})"


def expected_results(events: list[generate.Event], folder: Path) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    for topic in generate.SCHEMAS:
        own = [event for event in events if event.topic == topic]
        rows = [event.row | ({"key": event.key} if topic == "labels" else {}) for event in own]
        kinds = {int: "BIGINT", str: "TEXT"}
        columns = {name: kinds.get(type(value), "TIMESTAMP") for name, value in rows[0].items()}
        database.execute(f"CREATE TABLE {topic} AS {as_table(folder / topic, rows, columns)}")
    database.execute((FOLDER / "queries.sql").read_text())
    return database


@pytest.mark.long
def test_each_query_equals_duckdbs(
    old_cluster: Cluster, in_memory: Serdes, start_weir: StartWeir, name: str, tmp_path: Path
) -> None:
    config = (FOLDER / "proxy.toml").read_text()
    queries = re.findall(r'^name = "nexmark-(q\d+)"', config, re.MULTILINE)
    config = config[config.index("[[table]]") : config.index("[[test]]")].replace("nexmark", name)
    events = list(generate.events(4000))
    generate.write(old_cluster.bootstrap, in_memory.url, name, events)
    database = expected_results(events, tmp_path)
    toml = topologies.lease(name) + config
    weir = start_weir(toml, upstream=old_cluster.bootstrap, registry_url=in_memory.url)

    def differences(query: str) -> list[Any]:
        records = old_cluster.read(f"{name}-{query}")
        if query in EMIT_CHANGES:
            records = [last for last in {it.key: it for it in records}.values() if last.value]
        rows = [json.loads(record.value or b"") for record in records]
        view = database.sql(f"FROM {query}")
        columns = dict(zip(view.columns, map(str, view.types), strict=True))
        assert all(row.keys() == columns.keys() for row in rows), (query, rows[0])
        # Averages may differ in their last bit.
        rounded = " REPLACE (round(average, 4) AS average)" if "average" in columns else ""
        ours = f"SELECT *{rounded} {as_table(tmp_path / query, rows, columns)}"
        theirs = f"SELECT *{rounded} FROM {query}"
        both = f"({ours} EXCEPT ALL {theirs}) UNION ALL ({theirs} EXCEPT ALL {ours})"
        return database.sql(both).fetchall()

    def until_equal(query: str) -> None:
        assert len(database.sql(f"FROM {query}")) > 1, query
        until(lambda: topologies.holds_all(weir, f"{name}-{query}"), f"{query} to start")
        until(lambda: not differences(query), f"{query} to equal DuckDB's result")

    assert len(queries) == 21
    for query in queries:
        until_equal(query)
    assert weir.stop() == 0
    assert {query: differences(query) for query in queries} == {query: [] for query in queries}
