"""A fetch pipeline leaves offsets alone, and never stalls or misleads a consumer."""

import struct
import time
from dataclasses import replace

import pytest

from harness.raw_batch import (
    BASE_TIMESTAMP,
    CODECS,
    CONTROL,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    Batch,
    Record,
    data_records,
    read_batches,
)
from harness.raw_client import (
    FETCH_VERSION,
    READ_COMMITTED,
    Connection,
    Partition,
    fetch_request,
    framed,
    outcome,
)
from harness.raw_layout import Message, uvarint
from harness.raw_messages import (
    FETCH,
    Error,
)
from harness.raw_samples import awkward_records
from harness.raw_scene import Scene, pipeline, read_to_end
from harness.registry import Registry
from harness.wait import until
from harness.weir import StartWeir

# kafka-go hands markers to the application. It asks for this version, with no leader epoch.
KAFKA_GO_VERSION = 10
GROW = """{ with_columns = { note = "repeat('x', 20000)" } }"""


@pytest.fixture
def partition(scene: Scene) -> Partition:
    return scene.partition()


@pytest.fixture
def connection(scene: Scene, start_weir: StartWeir, partition: Partition) -> Connection:
    return scene.connect(start_weir(pipeline(partition, "fetch")))


def write(scene: Scene, partition: Partition, *verdicts: str) -> list[Batch]:
    batches = [scene.batch(letters) for letters in verdicts]
    scene.write(partition, *batches)
    return batches


def batches_of(answer: Message) -> list[Batch]:
    assert answer["error"] == Error.NONE
    return read_batches(answer["records"])


def offsets(batches: list[Batch]) -> list[int]:
    return [record.offset for record in data_records(batches)]


def assert_is_marker(batch: Batch, record_offset: int, last_offset: int) -> None:
    assert (batch.flags, batch.codec) == (TRANSACTIONAL | CONTROL, "none")
    assert (batch.producer_id, batch.epoch, batch.sequence) == (2**63 - 1, 0, -1)
    (record,) = batch.records
    assert (record.key, record.value) == (struct.pack(">hh", 0, 1), bytes(6))
    assert (record.offset, batch.last_offset) == (record_offset, last_offset)


def test_dropped_records_leave_gaps_and_no_empty_batch(
    scene: Scene, partition: Partition, connection: Connection
) -> None:
    written = write(scene, partition, "dd", "dkdk", "ddd", "d", "kdk")
    for version in connection.versions()[FETCH.key]:
        answer = connection.fetch(partition, version=version)
        fetched = batches_of(answer)
        assert data_records(fetched) == scene.cleaned(*written)
        assert [offsets([batch]) for batch in fetched] == [[3, 5], [10, 12]]
        assert answer["high_watermark"] == answer["last_stable"] == 13


@pytest.mark.parametrize("codec", CODECS)
def test_a_batch_keeps_its_codec_and_header(
    scene: Scene, partition: Partition, connection: Connection, codec: str
) -> None:
    producer = scene.producer(None, partition)
    producer.deliver(replace(producer.batch(scene.orders("dkk" * 300)), codec=codec))
    (stored,) = scene.stored_batches(partition)
    expected = replace(stored, records=scene.cleaned(stored))
    assert batches_of(connection.fetch(partition)) == [expected]


def test_what_no_step_writes_survives_byte_for_byte(
    scene: Scene, partition: Partition, connection: Connection, registry: Registry
) -> None:
    sent, expected = awkward_records(scene, registry)
    scene.write(partition, Batch(sent))
    assert data_records(batches_of(connection.fetch(partition))) == expected


def test_log_append_time_survives(scene: Scene, start_weir: StartWeir) -> None:
    partition = scene.partition(config={"message.timestamp.type": "LogAppendTime"})
    write(scene, partition, "dkdk")
    (stored,) = scene.stored_batches(partition)
    # The filter must see the broker's time, as a consumer does, and not the producer's.
    recent = """{ filter = "status <> 'TEST' AND __timestamp > TIMESTAMP '2024-01-01'" }"""
    connection = scene.connect(start_weir(pipeline(partition, "fetch", [recent])))
    (fetched,) = batches_of(connection.fetch(partition))
    assert (fetched.flags, fetched.max_timestamp) == (LOG_APPEND_TIME, stored.max_timestamp)
    assert offsets([fetched]) == [1, 3]


def test_a_dropped_tail_ends_in_a_marker_with_its_leader_epoch(
    scene: Scene, start_weir: StartWeir
) -> None:
    partition = scene.partition(brokers=[scene.other_broker, scene.leader])
    write(scene, partition, "kd")
    scene.cluster.move_leader(partition.topic, to=scene.leader)
    partition = scene.locate(partition.topic)
    write(scene, partition, "dd", "d")
    old_epoch, _, new_epoch = (batch.leader_epoch for batch in scene.stored_batches(partition))
    assert old_epoch < new_epoch

    connection = scene.connect(start_weir(pipeline(partition, "fetch")))
    for version in (4, KAFKA_GO_VERSION + 1, 18):
        kept, marker = batches_of(connection.fetch(partition, version=version))
        assert (offsets([kept]), kept.leader_epoch) == ([0], old_epoch)
        assert_is_marker(marker, 4, 4)
        assert marker.leader_epoch == new_epoch


def test_records_below_the_fetch_offset_count_as_dropped(
    scene: Scene, partition: Partition, connection: Connection
) -> None:
    write(scene, partition, "kkdd")
    kept, marker = batches_of(connection.fetch(partition, 1))
    assert offsets([kept])[-1] == 1
    assert_is_marker(marker, 3, 3)
    (marker,) = batches_of(connection.fetch(partition, 2))
    assert_is_marker(marker, 3, 3)


def test_kafka_go_gets_a_marker_only_below_the_fetch_offset(
    scene: Scene, partition: Partition, connection: Connection
) -> None:
    write(scene, partition, "dd", "d")
    (marker,) = batches_of(connection.fetch(partition, 0, KAFKA_GO_VERSION))
    assert_is_marker(marker, -1, 2)

    write(scene, partition, "kd", "dd")
    (kept,) = batches_of(connection.fetch(partition, 0, KAFKA_GO_VERSION))
    assert offsets([kept]) == [3]
    for position in (4, 5):
        (marker,) = batches_of(connection.fetch(partition, position, KAFKA_GO_VERSION))
        assert_is_marker(marker, position - 1, 6)


def write_transactions(scene: Scene, partition: Partition) -> list[Batch]:
    """One committed, one aborted and one more committed transaction, each of one batch."""
    producer, batches = scene.producer(None, partition, transactional=True), []
    for verdicts, commit in [("kd", True), ("kdk", False), ("dk", True)]:
        producer.begin()
        batches.append(producer.batch(scene.orders(verdicts)))
        producer.deliver(batches[-1])
        producer.end(commit)
    scene.await_markers(partition)
    return batches


@pytest.mark.parametrize("isolation", [0, READ_COMMITTED], ids=["uncommitted", "committed"])
def test_aborted_batches_are_removed_for_committed_readers_only(
    scene: Scene, partition: Partition, connection: Connection, isolation: int
) -> None:
    first, aborted, last = write_transactions(scene, partition)
    answer = connection.fetch(partition, isolation=isolation)
    fetched = batches_of(answer)
    visible = [first, last] if isolation else [first, aborted, last]
    assert data_records(fetched) == scene.cleaned(*visible)
    assert not answer["aborted"]
    real_markers = [batch for batch in scene.stored_batches(partition) if batch.flags & CONTROL]
    assert [batch for batch in fetched if batch.flags & CONTROL] == real_markers


def test_an_answer_that_holds_only_aborted_records_moves_the_consumer_on(
    scene: Scene, partition: Partition, connection: Connection
) -> None:
    first, _, last = write_transactions(scene, partition)
    one_batch_at_a_time = read_to_end(connection, partition, isolation=READ_COMMITTED, max_bytes=1)
    assert data_records(one_batch_at_a_time) == scene.cleaned(first, last)


def open_session(connection: Connection, offsets: dict[Partition, int]) -> Message:
    """Returns the fields of the session's next request."""
    answer = connection.call(FETCH, FETCH_VERSION, fetch_request(offsets, session_epoch=0))
    assert answer["session_id"] != 0
    return {"session_id": answer["session_id"], "session_epoch": 1}


def test_a_session_lists_only_what_has_changed_and_all_of_it_is_cleaned(
    scene: Scene, start_weir: StartWeir
) -> None:
    busy, quiet = scene.partitions(2)
    connection = scene.connect(start_weir(pipeline(busy, "fetch")))
    session = open_session(connection, {busy: 0, quiet: 0})
    written = write(scene, busy, "kdk")

    answer = connection.call(FETCH, FETCH_VERSION, session)

    (topic,) = answer["topics"]
    (listed,) = topic["partitions"]
    assert data_records(batches_of(listed)) == scene.cleaned(*written)


def test_a_session_that_weir_has_not_followed_gives_no_records(
    scene: Scene, partition: Partition, connection: Connection
) -> None:
    write(scene, partition, "k")
    refusal: tuple[int, list[Message]] = (Error.INVALID_FETCH_SESSION_EPOCH, [])
    stray = connection.call(FETCH, FETCH_VERSION, open_session(scene.direct(), {partition: 0}))
    assert (stray["error"], stray["topics"]) == refusal

    # A session of a plain topic gains the other one behind weir's back.
    session = open_session(connection, {scene.partition(): 0})
    added = scene.direct().call(FETCH, FETCH_VERSION, fetch_request({partition: 0}, **session))
    assert outcome(added, partition)["records"]
    for epoch in (1, 2):
        answer = connection.call(FETCH, FETCH_VERSION, session | {"session_epoch": epoch})
        assert (answer["error"], answer["topics"]) == refusal


def test_a_session_goes_on_through_a_reload_under_the_new_pipelines(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    weir = start_weir(pipeline(scene.partition(), "fetch"))
    connection = scene.connect(weir)
    session = open_session(connection, {partition: 0})
    weir.reload(pipeline(partition, "fetch"))
    written = write(scene, partition, "kdk")

    answer = connection.call(FETCH, FETCH_VERSION, session)

    assert answer["session_id"] == session["session_id"]
    assert data_records(batches_of(outcome(answer, partition))) == scene.cleaned(*written)


def test_a_session_brings_again_what_was_cut_from_a_response(
    scene: Scene, start_weir: StartWeir
) -> None:
    first, second = scene.partitions(2)
    connection = scene.connect(start_weir(pipeline(first, "fetch", [GROW])))
    session = open_session(connection, {first: 0, second: 0})
    for partition in (first, second):
        write(scene, partition, "kk")

    cut = connection.call(FETCH, FETCH_VERSION, session | {"max_bytes": 50_000})
    assert [len(batches_of(outcome(cut, one))) for one in (first, second)] == [1, 0]
    moved_on = fetch_request({first: 2}, **session | {"session_epoch": 2})
    rest = connection.call(FETCH, FETCH_VERSION, moved_on)
    assert offsets(batches_of(outcome(rest, second))) == [0, 1]


def test_a_bad_record_stops_its_partition_until_the_consumer_seeks_past(
    scene: Scene, partition: Partition, connection: Connection
) -> None:
    write(scene, partition, "kd", "kkbk", "k")
    before = batches_of(connection.fetch(partition))
    assert (offsets(before), before[-1].last_offset) == ([0, 2, 3], 3)

    asked_at = time.monotonic()
    stopped = connection.fetch(partition, 4, max_wait_ms=500)
    assert (stopped["error"], stopped["records"] or b"") == (Error.CORRUPT_MESSAGE, b"")
    assert time.monotonic() - asked_at > 0.4, "an error sent at once makes consumers spin"

    assert offsets(batches_of(connection.fetch(partition, 5))) == [5, 6]


@pytest.mark.parametrize("version", [KAFKA_GO_VERSION, FETCH_VERSION])
def test_dropped_records_before_a_bad_one_lead_up_to_it_and_no_further(
    scene: Scene, partition: Partition, connection: Connection, version: int
) -> None:
    write(scene, partition, "kddbk")
    position = 0
    for _ in range(3):
        answer = connection.fetch(partition, position, version)
        if answer["error"] == Error.NONE:
            position = batches_of(answer)[-1].last_offset + 1
    assert (position, answer["error"]) == (3, Error.CORRUPT_MESSAGE)


def test_a_stopped_partition_does_not_stop_the_others(scene: Scene, start_weir: StartWeir) -> None:
    (stopped, healthy), free = scene.partitions(2), scene.partition()
    write(scene, stopped, "bk")
    written, untouched = write(scene, healthy, "dk"), write(scene, free, "db")
    connection = scene.connect(start_weir(pipeline(stopped, "fetch")))
    answer = connection.call(FETCH, FETCH_VERSION, fetch_request({stopped: 0, healthy: 0, free: 0}))
    assert not outcome(answer, stopped)["records"]
    assert data_records(batches_of(outcome(answer, healthy))) == scene.cleaned(*written)
    assert data_records(batches_of(outcome(answer, free))) == data_records(untouched)


def test_bad_records_can_be_skipped(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    write(scene, partition, "bkb")
    weir = start_weir(pipeline(partition, "fetch", extra='on_error = "skip"'))
    kept, marker = batches_of(scene.connect(weir).fetch(partition))
    assert offsets([kept]) == [1]
    assert_is_marker(marker, 2, 2)
    assert weir.metrics().total("weir_records_total", outcome="skipped") == 2


def test_a_cut_off_batch_is_stripped(
    scene: Scene, partition: Partition, connection: Connection
) -> None:
    first, second = write(scene, partition, "dk", "kkk")
    for extra in (5, 30, 61, len(second.encode()) - 1):
        limit = len(first.encode()) + extra
        assert len(scene.direct().fetch(partition, max_bytes=limit)["records"]) == limit
        fetched = batches_of(connection.fetch(partition, max_bytes=limit))
        assert data_records(fetched) == scene.cleaned(first)
        assert fetched[-1].last_offset == 1


def test_records_that_grow_are_cut_to_the_size_limit_by_whole_batches(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    write(scene, partition, *["kk"] * 10)
    connection = scene.connect(start_weir(pipeline(partition, "fetch", [GROW])))
    for limit, fitting in [(100_000, 2), (10_000, 1)]:
        assert len(batches_of(connection.fetch(partition, max_bytes=limit))) == fitting
        assert offsets(read_to_end(connection, partition, max_bytes=limit)) == list(range(20))


def test_a_follower_serves_through_the_pipeline_too(scene: Scene, start_weir: StartWeir) -> None:
    partition = scene.partition(brokers=[scene.leader, scene.other_broker])
    written = write(scene, partition, "kdk")
    follower = scene.connect(start_weir(pipeline(partition, "fetch")), scene.other_broker)
    records = until(lambda: follower.fetch(partition)["records"], "the follower to catch up")
    assert data_records(read_batches(records)) == scene.cleaned(*written)


def test_a_compacted_topic_is_read_to_its_end(scene: Scene, start_weir: StartWeir) -> None:
    eager = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    partition = scene.partition(config=eager)
    # The cleaner keeps a producer's last batch as a bare header, even with no record left.
    producer = scene.producer(None, partition)
    producer.deliver(producer.batch([replace(r, key=b"a") for r in scene.orders("kk")]))
    keys = [b"b", b"a", b"c", b"d", b"b", b"e", b"e"]
    records = [replace(r, key=key) for r, key in zip(scene.orders("kkdkkkd"), keys, strict=True)]
    tombstone = Record(None, b"d", timestamp=BASE_TIMESTAMP + 500)
    active = [replace(r, timestamp=BASE_TIMESTAMP + 1000) for r in scene.orders("kd")]
    scene.write(partition, Batch(records[:4], "gzip"), Batch([*records[4:], tombstone]))
    scene.write(partition, Batch(active))
    survivors = [3, 4, 6, 8, 9, 10, 11]
    until(lambda: offsets(scene.stored_batches(partition)) == survivors, "the cleaner to run")
    stored = scene.stored_batches(partition)
    assert stored[0].records == []

    connection = scene.connect(start_weir(pipeline(partition, "fetch")))
    for max_bytes in (1, 1 << 20):
        fetched = read_to_end(connection, partition, max_bytes=max_bytes)
        assert data_records(fetched) == scene.cleaned(*stored)
        assert offsets(fetched) == [3, 6, 9, 10]
        assert all(batch.records for batch in fetched)


def test_a_false_tag_size_cannot_hide_a_topic_from_its_pipeline(
    scene: Scene, partition: Partition, connection: Connection
) -> None:
    write(scene, partition, "k")
    plain, other = scene.partition(), scene.partition()

    def entry(source: Partition, tags: bytes = b"\0") -> bytes:
        wanted = struct.pack(">iiqiqi", source.index, -1, 0, -1, -1, 1 << 20)
        return source.topic_id + b"\2" + wanted + tags + b"\0"

    def send(to: Connection, tagged: bytes) -> None:
        """Asks for the two plain topics, with these bytes as the replica's directory id."""
        head = to.prepare(FETCH, 17, {})[4 : -1 - len(ending)]
        first = entry(plain, b"\1\0" + uvarint(len(tagged)) + tagged)
        to.socket.sendall(framed(head + b"\3" + first + entry(other) + ending))

    # No forgotten topics, no rack, no tags.
    ending = b"\1\1\0"
    honest, false = bytes(16), bytes(16) + b"\0" + entry(partition) + ending
    send(direct := scene.direct(), false)
    assert outcome(direct.receive(), partition)["records"], "the broker no longer falls for it"

    send(connection, honest)
    assert outcome(connection.receive(), other)["error"] == Error.NONE
    send(connection, false)
    assert connection.closes()
