"""One Polars frame from an Avro topic, through weir and with confluent-kafka's deserializer.

A time is wall time from a new consumer to the whole frame, so it includes weir and the broker.
"""

import gc
import time
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl
from confluent_kafka import Consumer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from polars.testing import assert_frame_equal

from benches import load
from benches.results import Row
from benches.rig import Rig
from consumer import frames, values
from harness import records
from harness.flows import pipeline

Build = Callable[[Consumer, str], pl.DataFrame]

REQUESTS = 64
BATCH = 1024
COLUMNS: dict[str, Any] = {
    "id": pl.Int64,
    "placedAt": pl.Datetime("ms", "UTC"),
    "status": pl.String,
    "customer": pl.Struct({"name": pl.String, "email": pl.String, "country": pl.String}),
    "card": pl.String,
    "amount": pl.Float64,
    "currency": pl.String,
    "items": pl.List(
        pl.Struct({"sku": pl.String, "title": pl.String, "quantity": pl.Int32, "price": pl.Float64})
    ),
    "labels": pl.Map(pl.String, pl.String),
    "note": pl.String,
}

# For both ways. librdkafka's defaults would pause for a second whenever its queue is full.
CONSUMER = {
    "enable.partition.eof": True,
    "check.crcs": False,
    "fetch.wait.max.ms": 10,
    "fetch.queue.backoff.ms": 1,
    "max.partition.fetch.bytes": 4 << 20,
}


def through_weir(consumer: Consumer, topic: str) -> pl.DataFrame:
    return pl.concat(frames(consumer, topic)).select(list(COLUMNS))


def from_rows(rows: list[Any]) -> pl.DataFrame:
    # Given the types, Polars takes about four times as long, mostly for the map. Left to infer
    # them it makes that a struct, which is turned into a map as a whole column.
    frame = pl.DataFrame(rows)
    entries = [
        pl.struct(key=pl.lit(key), value=pl.col("labels").struct.field(key))
        for key in frame["labels"].struct.fields
    ]
    return frame.with_columns(labels=pl.concat_list(entries)).cast(pl.Schema(COLUMNS))


def deserializing(registry_url: str) -> Build:
    deserialize = AvroDeserializer(SchemaRegistryClient({"url": registry_url}))

    # With no SerializationContext, the deserializer looks for no subject and no rules.
    def build(consumer: Consumer, topic: str) -> pl.DataFrame:
        return from_rows([deserialize(value) for value in values(consumer, topic)])

    return build


def measure(rig: Rig) -> Iterator[Row]:
    """Rows a second from an Avro topic into Polars, against AvroDeserializer"""
    built: dict[Build, pl.DataFrame] = {}
    baseline = deserializing(rig.registry.url)

    def rate(build: Build, bootstrap: str, topic: str) -> float:
        # The collector would walk the growing list of rows again and again.
        gc.collect()
        gc.disable()
        start = time.perf_counter()
        consumer = records.new_consumer(bootstrap, CONSUMER)
        try:
            built[build] = build(consumer, topic)
            return built[build].height / (time.perf_counter() - start)
        finally:
            consumer.close()
            gc.enable()

    with (
        rig.topic() as topic,
        rig.weir(pipeline(topic, 'output = { format = "arrow" }', on="fetch")) as weir,
    ):
        batches = load.Batches(rig.orders, BATCH)
        sent = load.produce(rig.broker, topic, batches, rig.size.of(REQUESTS)).sent
        ours, theirs = rig.turns(
            {
                "weir": lambda: rate(through_weir, weir.bootstrap, topic),
                "AvroDeserializer": lambda: rate(baseline, rig.broker, topic),
            }
        ).values()
    assert built[through_weir].height == sent.records
    assert_frame_equal(built[through_weir], built[baseline], check_exact=True)
    work = "An Avro topic into Polars"
    yield Row(work, "rows a second", ours, theirs, at_least=10, headline=f"{work}, rate")
