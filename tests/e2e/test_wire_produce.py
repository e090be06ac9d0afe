"""What a produce pipeline writes, and what it tells the producer."""

import struct
from collections.abc import Callable
from dataclasses import replace

import pytest

from harness import orders
from harness.raw_batch import CODECS, CONTROL, Batch, Record, resealed
from harness.raw_broker import amend
from harness.raw_client import PRODUCE_VERSION, outcome, produce_request
from harness.raw_messages import PRODUCE, Error
from harness.raw_producer import UNKNOWN_OFFSET
from harness.raw_samples import awkward_records
from harness.raw_scene import Scene, pipeline
from harness.registry import Registry
from harness.weir import StartWeir

REFUSALS = (Error.CORRUPT_MESSAGE, Error.INVALID_RECORD)


def test_every_version_is_filtered_and_masked(scene: Scene, start_weir: StartWeir) -> None:
    partition = scene.partition()
    weir = start_weir(pipeline(partition))
    connection = scene.connect(weir)
    sent: list[Batch] = []
    for version in range(3, PRODUCE_VERSION + 1):
        partly, wholly, refused = scene.batch("dkdk"), scene.batch("dd"), scene.batch("kb")
        answers = [connection.produce(partition, b, version) for b in (partly, wholly, refused)]
        assert [(answer["error"], answer["base_offset"]) for answer in answers] == [
            (Error.NONE, UNKNOWN_OFFSET),
            (Error.NONE, UNKNOWN_OFFSET),
            (Error.INVALID_RECORD, -1),
        ]
        sent.append(partly)
    stored = scene.stored(partition)
    assert stored == scene.cleaned(*sent)
    # The broker does not check the offset deltas of an uncompressed batch.
    assert [record.offset for record in stored] == list(range(len(stored)))
    assert weir.metrics().total("weir_records_total", outcome="kept") == len(stored)


@pytest.mark.parametrize("codec", CODECS)
def test_a_batch_keeps_its_codec(scene: Scene, start_weir: StartWeir, codec: str) -> None:
    partition = scene.partition()
    # Enough for several blocks of snappy and of LZ4, before and after the filter.
    batch = scene.batch("kkd" * 300, codec)
    answer = scene.connect(start_weir(pipeline(partition))).produce(partition, batch)
    assert answer["error"] == Error.NONE
    (stored,) = scene.stored_batches(partition)
    assert stored.records == scene.cleaned(batch)
    assert stored.codec == codec.removesuffix("-xerial")


def test_what_no_step_writes_survives_byte_for_byte(
    scene: Scene, start_weir: StartWeir, registry: Registry
) -> None:
    partition = scene.partition()
    sent, expected = awkward_records(scene, registry)
    answer = scene.connect(start_weir(pipeline(partition))).produce(partition, Batch(sent))
    assert answer["error"] == Error.NONE
    assert scene.stored(partition) == expected


def test_tombstones_can_be_dropped(scene: Scene, start_weir: StartWeir) -> None:
    partition, batch = scene.partition(), scene.batch("kd")
    connection = scene.connect(start_weir(pipeline(partition, extra='tombstones = "drop"')))
    connection.produce(partition, Batch([Record(None, b"gone"), *batch.records]))
    assert scene.stored(partition) == scene.cleaned(batch)


def test_an_observing_pipeline_counts_and_changes_nothing(
    scene: Scene, start_weir: StartWeir
) -> None:
    partition, batch = scene.partition(), scene.batch("kddb")
    weir = start_weir(pipeline(partition, extra='mode = "observe"'))
    assert scene.connect(weir).produce(partition, batch)["error"] == Error.NONE
    assert scene.stored(partition) == batch.records
    assert weir.metrics().total("weir_records_total", outcome="dropped") == 2


@pytest.mark.parametrize("idempotent", [False, True], ids=["plain", "idempotent"])
def test_each_partition_of_a_request_has_its_own_fate(
    scene: Scene, start_weir: StartWeir, idempotent: bool
) -> None:
    refused, kept, dropped = scene.partitions(3)
    emptied, free = scene.partition(), scene.partition()
    missing = replace(kept, index=7)
    weir = start_weir(pipeline(kept) + pipeline(emptied))
    producer = scene.producer(weir, kept)
    verdicts = {refused: "kb", kept: "dkk", dropped: "dd", missing: "k", emptied: "d", free: "kdb"}
    batches = {partition: scene.batch(letters) for partition, letters in verdicts.items()}
    if idempotent:
        identity = {"producer_id": producer.id, "epoch": producer.epoch, "sequence": 0}
        batches = {to: Batch(batch.records, "none", **identity) for to, batch in batches.items()}

    for _ in range(2 if idempotent else 1):
        answer = producer.connection.call(PRODUCE, PRODUCE_VERSION, produce_request(batches))
        assert sorted(len(topic["partitions"]) for topic in answer["topics"]) == [1, 1, 4]
        fates = {to: outcome(answer, to) for to in batches}
        assert {to: (fate["error"], fate["base_offset"]) for to, fate in fates.items()} == {
            refused: (Error.INVALID_RECORD, -1),
            kept: (Error.NONE, UNKNOWN_OFFSET),
            dropped: (Error.NONE, UNKNOWN_OFFSET),
            missing: (Error.UNKNOWN_TOPIC_OR_PARTITION, -1),
            emptied: (Error.NONE, UNKNOWN_OFFSET),
            free: (Error.NONE, 0),
        }
    assert scene.stored(kept) == scene.cleaned(batches[kept])
    assert scene.stored(free) == batches[free].records
    assert scene.stored(refused) == scene.stored(dropped) == scene.stored(emptied) == []


@pytest.mark.parametrize("idempotent", [False, True], ids=["plain", "idempotent"])
def test_a_wholly_dropped_batch_for_a_partition_that_does_not_exist_is_refused(
    scene: Scene, start_weir: StartWeir, idempotent: bool
) -> None:
    partition = scene.partition()
    no_topic = replace(partition, topic=f"{partition.topic}-missing")
    producer = scene.producer(start_weir(pipeline(partition) + pipeline(no_topic)), partition)
    batch = producer.batch(scene.orders("dd")) if idempotent else scene.batch("dd")
    # This comes first, so that weir remembers a right to write the topic.
    assert producer.errors(batch) == [Error.NONE]
    for missing in (replace(partition, index=1), replace(partition, index=-1), no_topic):
        answer = producer.connection.produce(missing, batch)
        assert answer["error"] == Error.UNKNOWN_TOPIC_OR_PARTITION, missing


def test_a_refusal_names_each_bad_record_and_its_rule(scene: Scene, start_weir: StartWeir) -> None:
    partition = scene.partition()
    records = [*scene.orders("dkbdb"), Record(b"not Avro"), *scene.orders("k")]
    answer = scene.connect(start_weir(pipeline(partition))).produce(partition, Batch(records))
    assert answer["error"] == Error.INVALID_RECORD
    assert [bad["index"] for bad in answer["record_errors"]] == [2, 4, 5]
    named = ["no-refunds" in bad["message"] for bad in answer["record_errors"]]
    assert named[:2] == [True, True]
    assert answer["message"]
    assert scene.stored(partition) == []


def test_the_brokers_record_errors_point_into_the_clients_batch(
    scene: Scene, start_weir: StartWeir
) -> None:
    partition = scene.partition(config={"cleanup.policy": "compact"})
    records = scene.orders("dkdkddk")
    for keyless in (3, 6):
        records[keyless] = replace(records[keyless], key=None)
    answer = scene.connect(start_weir(pipeline(partition))).produce(partition, Batch(records))
    assert answer["error"] == Error.INVALID_RECORD
    assert [bad["index"] for bad in answer["record_errors"]] == [3, 6]


def test_throttling_reaches_the_producer(scene: Scene, start_weir: StartWeir) -> None:
    (kept, dropped), broker = scene.partitions(2), scene.fake_broker()
    broker.once(PRODUCE, amend(throttle_ms=123))
    connection = scene.connect(start_weir(pipeline(kept), upstream=broker.bootstrap))
    request = produce_request({kept: scene.batch("kd"), dropped: scene.batch("d")})
    assert connection.call(PRODUCE, PRODUCE_VERSION, request)["throttle_ms"] == 123


def test_a_bad_crc_is_not_blessed_with_a_new_one(scene: Scene, start_weir: StartWeir) -> None:
    partition, batch = scene.partition(), scene.batch("kdk")
    damaged = batch.encode().replace(b"example.com", b"exbmple.com", 1)
    answer = scene.connect(start_weir(pipeline(partition))).produce(partition, damaged)
    assert answer["error"] == Error.CORRUPT_MESSAGE
    assert scene.stored(partition) == []


def patched(at: int, form: str, value: int) -> Callable[[Batch], bytes]:
    def patch(batch: Batch) -> bytes:
        data = bytearray(batch.encode())
        struct.pack_into(form, data, at, value)
        return resealed(bytes(data))

    return patch


UNREADABLE: dict[str, Callable[[Batch], bytes]] = {
    "no batch": lambda _: b"",
    "two batches": lambda batch: batch.encode() * 2,
    "cut off": lambda batch: batch.encode()[:-9],
    "control batch": lambda batch: replace(batch, flags=CONTROL).encode(),
    "old magic": patched(16, ">b", 1),
    "future magic": patched(16, ">b", 3),
    "unknown codec": patched(21, ">h", 7),
    "false codec": patched(21, ">h", 1),
    "absurd record count": patched(57, ">i", 2**31 - 1),
    "negative record count": patched(57, ">i", -1),
    "records beyond the count": patched(57, ">i", 1),
}


def test_a_batch_that_cannot_be_inspected_is_refused(scene: Scene, start_weir: StartWeir) -> None:
    partition = scene.partition()
    connection = scene.connect(start_weir(pipeline(partition, extra='on_error = "skip"')))
    errors = {
        name: connection.produce(partition, spoil(scene.batch("kdk")))["error"]
        for name, spoil in UNREADABLE.items()
    }
    assert {name: error for name, error in errors.items() if error not in REFUSALS} == {}
    assert scene.stored(partition) == []


def test_naming_a_partition_twice_smuggles_nothing_past_the_mask(
    scene: Scene, start_weir: StartWeir
) -> None:
    partition, batches = scene.partition(), [scene.batch("kd"), scene.batch("dk")]
    connection = scene.connect(start_weir(pipeline(partition)))
    topics = [produce_request({partition: batch})["topics"][0] for batch in batches]
    connection.send(PRODUCE, PRODUCE_VERSION, {"topics": topics})
    assert connection.closes()
    assert scene.stored(partition) == []


def test_a_repeated_schema_header_cannot_hide_a_field_from_the_mask(
    scene: Scene, start_weir: StartWeir, registry: Registry
) -> None:
    """Java's reader believes the last such header, and Python's the first."""
    partition = scene.partition()
    schemas = [
        {
            "type": "record",
            "name": "Payment",
            "fields": [{"name": name, "type": "string"} for name in pair],
        }
        for pair in [("card", "name"), ("name", "card")]
    ]
    ids = [registry.register("payments-value", schema) for schema in schemas]
    headers = tuple((b"__value_schema_id", orders.frame(schema_id, b"")) for schema_id in ids)
    record = Record(b"\x104111-111" * 2, headers=headers)
    connection = scene.connect(start_weir(pipeline(partition, steps=[orders.MASK])))
    assert connection.produce(partition, Batch([record]))["error"] == Error.INVALID_RECORD
