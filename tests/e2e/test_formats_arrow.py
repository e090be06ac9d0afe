"""Arrow streams that Polars writes and reads."""

import io
import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl
import pytest
from confluent_kafka import TopicPartition
from polars.testing import assert_frame_equal

from harness import orders, records, shop, web
from harness.cluster import Cluster
from harness.flows import Flow, on_both_registries
from harness.names import unique
from harness.paths import ROOT
from harness.ports import HOST, free_listener_port, free_port
from harness.process import Process
from harness.records import Record
from harness.serdes import Row, Serdes, Source
from harness.wait import TIMEOUT, until
from harness.weir import weir_binary

CLEAN = f"steps = [{orders.FILTER}, {orders.MASK}]\n"
TO_ARROW = CLEAN + 'output = { format = "arrow" }'
SMALL_FETCHES = {"max.partition.fetch.bytes": 1024}


def stream(frame: pl.DataFrame, compression: Any = "uncompressed") -> bytes:
    buffer = io.BytesIO()
    frame.write_ipc_stream(buffer, compression=compression)
    return buffer.getvalue()


def table(received: Iterable[Record]) -> pl.DataFrame:
    return pl.concat(pl.read_ipc_stream(record.value or b"") for record in received)


def rows(received: Iterable[Record]) -> list[Row]:
    return table(received).drop("^__.*$").to_dicts()


def purchases(ids: range) -> pl.DataFrame:
    return pl.DataFrame(shop.without(row, "labels") for row in shop.rows(len(ids), ids.start))


@pytest.mark.smoke
@pytest.mark.parametrize("target", shop.FORMATS)
@pytest.mark.pipeline(CLEAN + 'input = { format = "arrow" }\noutput = { format = "$target" }')
def test_each_row_that_an_idempotent_producer_sends_becomes_one_record(
    flow: Flow, target: str
) -> None:
    # A batch of two streams gives more records than it had, or as many, or none.
    sizes = [30, 1, 1, 1, 300, 2, 1, 1, 50, 1, 1, 1, 1, 1, 7]
    whole = purchases(range(sum(sizes)))
    parts = [whole.slice(sum(sizes[:n]), size) for n, size in enumerate(sizes)]
    codecs = ["uncompressed", "lz4", "zstd"]
    sent = [
        Record(b"%d" % n, stream(part, codecs[n % 3]), (("from", b"polars"),))
        for n, part in enumerate(parts)
    ]
    producer = records.new_producer(flow.weir.bootstrap, {"batch.num.messages": 2})

    assert records.send(producer, flow.topic, sent[:8]) == []
    assert records.send(producer, flow.topic, sent[8:]) == []

    received = flow.consume()
    expected = shop.cleaned(whole.to_dicts())
    if target == "protobuf":  # Polars' lists and their items may be null, which takes wrappers.
        for row in expected:
            row["items"] = {"value": [{"value": item} for item in row["items"]]}
    assert flow.read(received) == expected
    assert [(record.key, record.headers) for record in received] == [
        (record.key, record.headers)
        for record, part in zip(sent, parts, strict=True)
        for _ in shop.cleaned(part.to_dicts())
    ]


@on_both_registries
@pytest.mark.pipeline('input = { format = "arrow" }\noutput = { format = "avro" }')
@pytest.mark.pipeline('output = { format = "arrow" }', on="fetch")
def test_typed_columns_go_from_polars_to_avro_and_back(flow: Flow, cluster: Cluster) -> None:
    row = {
        "flag": True,
        "ratio": 0.5,
        "blob": b"\x00\xff",
        "day": date(2024, 2, 29),
        "at": datetime(2024, 2, 29, 23, 59, 59, 999_999, UTC),
        "price": Decimal("-12345678901234567890.12"),
        "sizes": [1, None, 2**63 - 1],
    }
    frame = pl.DataFrame([row, dict.fromkeys(row)])

    received = flow.carry([Record(None, stream(frame))])

    assert flow.read(cluster.read(flow.topic)) == frame.to_dicts()
    assert_frame_equal(table(received).select(frame.columns), frame)


@pytest.mark.pipeline(CLEAN + 'input = { format = "arrow" }')
def test_a_stream_stays_a_stream_unless_another_format_is_asked_for(flow: Flow) -> None:
    frame = purchases(range(100))
    only_tests = frame.filter(status="TEST")

    assert flow.refuses([Record(None, stream(frame)[:-100])])
    [received] = flow.carry([Record(b"a", stream(only_tests)), Record(b"b", stream(frame))])

    assert received.key == b"b"
    assert_frame_equal(table([received]), pl.DataFrame(shop.cleaned(frame.to_dicts())))


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("form", "compression"), [("avro", "none"), ("protobuf", "lz4"), ("json-schema", "zstd")]
)
@pytest.mark.pipeline(
    CLEAN + 'output = { format = "arrow", compression = "$compression" }', on="fetch"
)
def test_records_become_rows_with_their_metadata(
    flow: Flow, form: str, compression: str, cluster: Cluster
) -> None:
    placed = shop.rows(300)
    sent = [
        replace(record, key=b"%d" % n, headers=(("n", b"%d" % n),), timestamp=1000 + n)
        for n, record in enumerate(flow.write(shop.order(form), placed))
    ]
    records.produce(cluster.bootstrap, flow.topic, sent, {"linger.ms": 1000})

    received = flow.consume()

    assert len(received) < 10
    assert rows(received) == shop.cleaned(placed)
    metadata = table(received).select("^__.*$").with_columns(pl.col("__timestamp").dt.epoch("ms"))
    assert metadata.rows() == [
        (b"%d" % n, 1000 + n, flow.topic, 0, n, [{"key": "n", "value": b"%d" % n}])
        for n, row in enumerate(placed)
        if orders.is_kept(row)
    ]


@pytest.mark.pipeline(TO_ARROW, on="fetch")
def test_a_tombstone_or_a_new_schema_ends_a_stream(flow: Flow) -> None:
    placed = list(filter(orders.is_kept, shop.rows()))[:6]
    old = flow.write(shop.order("avro"), placed[:4])
    new = flow.write(
        shop.order("avro").edited('"amount"', '"total"'),
        [shop.without(row, "amount") | {"total": 1.0} for row in placed[4:]],
    )

    received = flow.carry([*old[:2], Record(b"gone", None), *old[2:], *new])

    assert [(r.key, r.offset) for r in received if r.value is None] == [(b"gone", 2)]
    parts = [table([record]) for record in received if record.value]
    assert all(part["__offset"].to_list()[-1] in {r.offset for r in received} for part in parts)
    whole = pl.concat(parts, how="diagonal")
    assert whole["__offset"].to_list() == [0, 1, 3, 4, 5, 6]
    assert whole["total"].to_list() == [None] * 4 + [1.0] * 2


def write_transactions(flow: Flow, cluster: Cluster) -> list[Row]:
    """Small batches in transactions, of which every third aborts. Returns the committed rows."""
    placed = shop.rows(600)
    sent = flow.write(shop.order("avro"), placed)
    settings = {"transactional.id": flow.topic, "batch.num.messages": 7, "retry.backoff.ms": 10}
    producer = records.new_producer(cluster.bootstrap, settings)
    producer.init_transactions(TIMEOUT)
    committed = []
    for number, start in enumerate(range(0, len(placed), 75)):
        producer.begin_transaction()
        assert records.send(producer, flow.topic, sent[start : start + 75]) == []
        if number % 3 == 1:
            producer.abort_transaction(TIMEOUT)
        else:
            producer.commit_transaction(TIMEOUT)
            committed += placed[start : start + 75]
    # The last marker is written after its transaction is answered.
    until(lambda: len(cluster.read(flow.topic)) == len(committed), "the last transaction to end")
    return committed


@pytest.mark.pipeline(TO_ARROW, on="fetch")
def test_every_committed_row_comes_once_whatever_the_size_of_a_fetch(
    flow: Flow, cluster: Cluster
) -> None:
    committed = write_transactions(flow, cluster)

    assert rows(flow.consume()) == shop.cleaned(committed)
    assert rows(flow.consume(SMALL_FETCHES)) == shop.cleaned(committed)
    uncommitted = flow.consume({"isolation.level": "read_uncommitted", **SMALL_FETCHES})
    assert rows(uncommitted) == shop.cleaned(shop.rows(600))


@pytest.mark.pipeline(TO_ARROW, on="fetch")
def test_a_group_resumes_after_the_stream_that_it_committed(flow: Flow, cluster: Cluster) -> None:
    expected = shop.cleaned(write_transactions(flow, cluster))
    received: list[Record] = []

    def is_done() -> bool:
        return bool(received) and table(received)["id"][-1] == expected[-1]["id"]

    sessions = 0
    while not is_done():
        consumer = records.new_consumer(
            flow.weir.bootstrap, {"group.id": flow.topic, **SMALL_FETCHES}
        )
        consumer.subscribe([flow.topic])
        for _ in range(20):
            message = consumer.poll(TIMEOUT)
            assert message is not None
            assert message.error() is None
            received.append(Record.of(message))
            if is_done():
                break
        consumer.commit(asynchronous=False)
        consumer.close()
        sessions += 1

    assert sessions >= 3
    assert rows(received) == expected


@pytest.mark.pipeline(TO_ARROW, on="fetch")
def test_a_seek_into_a_batch_gives_no_earlier_row(flow: Flow, cluster: Cluster) -> None:
    placed = shop.rows(100)
    sent = flow.write(shop.order("avro"), placed)
    records.produce(cluster.bootstrap, flow.topic, sent, {"linger.ms": 1000})
    consumer = records.new_consumer(flow.weir.bootstrap)
    consumer.assign([TopicPartition(flow.topic, 0, 60)])

    received = until(lambda: records.poll(consumer), "a stream")
    consumer.close()

    assert rows(received) == shop.cleaned(placed[60:])


def test_the_example_runs_as_shipped(cluster: Cluster, serdes: Serdes, tmp_path: Path) -> None:
    example = ROOT / "examples/polars"
    topic = cluster.create_topic(unique("orders"), partitions=3)
    placed = orders.generate(500)
    source = Source("avro", json.dumps(orders.SCHEMA))
    sent = orders.records(placed, serdes.register(f"{topic}-value", source), partitions=3)
    records.produce(cluster.bootstrap, topic, [*sent, Record(b"gone", None)])
    admin, port = free_port(), free_listener_port()
    flags = {
        "--config": example / "proxy.toml",
        "--bootstrap-servers": cluster.bootstrap,
        "--schema-registry-url": serdes.url,
        "--listen": f"{HOST}:{port}",
        "--admin": f"{HOST}:{admin}",
        "--data-dir": tmp_path / "data",
    }
    weir = Process(
        [weir_binary(), "run", *(f"{k}={v}" for k, v in flags.items())], tmp_path / "log"
    )
    try:
        weir.until(lambda: web.request(admin, "/healthz")[0] == 200, "weir to listen")
        script = [sys.executable, str(example / "consumer.py")]
        options = ["--bootstrap-servers", f"{HOST}:{port}", "--topic", topic]
        output = subprocess.check_output([*script, *options], text=True, timeout=TIMEOUT)
    finally:
        weir.kill()

    counts, cents = Counter[str](), Counter[str]()
    for order in filter(orders.is_kept, placed):
        counts[order["customer"]["country"]] += 1
        cents[order["customer"]["country"]] += round(order["amount"] * 100)
    printed = re.findall(r"\b([A-Z]{2})\W+(\d+)\W+([\d.]+)", output)
    assert [(country, int(n), float(revenue)) for country, n, revenue in printed] == [
        (country, counts[country], cents[country] / 100) for country in sorted(counts)
    ]
