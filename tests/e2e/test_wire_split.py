"""A batch that a pipeline makes too large for its topic is written in parts, once and in order."""

import random
from collections.abc import Callable
from dataclasses import replace

import pytest

from harness import orders
from harness.raw_batch import CODECS, CONTROL, Batch, Record, data_records
from harness.raw_broker import FakeBroker, amend, deny_describing, lose_answer, lose_request
from harness.raw_client import PRODUCE_VERSION, Partition, produce_request
from harness.raw_messages import DESCRIBE_CONFIGS, PRODUCE, Error
from harness.raw_producer import UNKNOWN_OFFSET
from harness.raw_scene import Scene, dead_lettering, pipeline
from harness.wait import until
from harness.weir import StartWeir, Weir

OK = Error.NONE
LIMIT = 4000
# A header with the key in hex, which no codec compresses to nothing.
GROW = """{ set_headers = { copy = "encode(__key, 'hex')" } }"""
DROP = """{ filter = "octet_length(encode(__key, 'hex')) > 2" }"""

Start = Callable[..., Weir]
known_or_not = pytest.mark.parametrize(
    "may_describe", [True, False], ids=["limit-known", "limit-unknown"]
)
renumbered_or_not = pytest.mark.parametrize(
    "steps", [[GROW], [DROP, GROW]], ids=["untouched", "renumbered"]
)


@pytest.fixture
def partition(scene: Scene) -> Partition:
    return scene.partition(config={"max.message.bytes": str(LIMIT)})


@pytest.fixture
def broker(scene: Scene) -> FakeBroker:
    return scene.fake_broker()


@pytest.fixture
def start(start_weir: StartWeir, partition: Partition, broker: FakeBroker) -> Start:
    def start(steps: list[str], may_describe: bool = True, extra: str = "") -> Weir:
        if not may_describe:
            broker.always(DESCRIBE_CONFIGS, deny_describing)
        return start_weir(pipeline(partition, steps=steps, extra=extra), upstream=broker.bootstrap)

    return start


class Records:
    """Makes records whose keys do not compress."""

    def __init__(self) -> None:
        self._random = random.Random(0)

    def full(self) -> list[Record]:
        """As many as just fit the topic. They grow to three times that."""
        return [self.of(100) for _ in range(34)]

    def of(self, size: int) -> Record:
        return Record(b"", self._random.randbytes(size))


def grown(*batches: Batch) -> list[Record]:
    return [
        replace(record, headers=((b"copy", (record.key or b"").hex().encode()),))
        for record in data_records(list(batches))
    ]


@known_or_not
@pytest.mark.parametrize("codec", CODECS)
def test_a_plain_producers_batches_keep_their_order_codec_and_offsets(
    scene: Scene, start: Start, partition: Partition, codec: str, may_describe: bool
) -> None:
    weir, made = start([GROW], may_describe), Records()
    connection = scene.connect(weir)
    batches = [Batch(records, codec) for records in (made.full(), [made.of(5)], made.full())]
    for batch in batches:
        connection.send(PRODUCE, PRODUCE_VERSION, produce_request({partition: batch}))
    answers = [connection.receive()["topics"][0]["partitions"][0] for _ in batches]
    assert [(a["error"], a["base_offset"]) for a in answers] == [(OK, 0), (OK, 34), (OK, 35)]
    stored = scene.stored_batches(partition)
    assert data_records(stored) == grown(*batches)
    assert {batch.codec for batch in stored} == {codec.removesuffix("-xerial")}
    assert weir.metrics().total("weir_split_batches_total") == 2


def test_a_producer_that_wants_no_response_gets_none(
    scene: Scene, start: Start, partition: Partition
) -> None:
    connection, made = scene.connect(start([GROW], may_describe=False)), Records()
    quiet, last = Batch(made.full()), Batch([made.of(5)])
    request = produce_request({partition: quiet}, acks=0)
    connection.socket.sendall(connection.prepare(PRODUCE, PRODUCE_VERSION, request))
    until(lambda: len(scene.stored(partition)) == len(quiet.records), "the parts")
    assert scene.connect(start([GROW])).produce(partition, last)["base_offset"] == 34
    assert scene.stored(partition) == grown(quiet, last)


@renumbered_or_not
@known_or_not
@pytest.mark.parametrize("transactional", [False, True], ids=["idempotent", "transactional"])
def test_retries_of_the_last_five_batches_write_nothing_also_after_a_kill(
    scene: Scene,
    start: Start,
    partition: Partition,
    steps: list[str],
    may_describe: bool,
    transactional: bool,
) -> None:
    weir, made = start(steps, may_describe), Records()
    producer = scene.producer(weir, partition, transactional)
    if transactional:
        producer.begin()
    batches = [producer.batch([made.of(5)]), *(producer.batch(made.full()) for _ in range(4))]
    expected = [(OK, offset) for offset in (0, 1, 35, 69, 103)]
    for _ in range(2):
        answers = producer.send_together(*batches)
        assert [(answer["error"], answer["base_offset"]) for answer in answers] == expected
        weir.kill()
        weir.start()
        producer.reconnect()
    stored = [batch for batch in scene.stored_batches(partition) if not batch.flags & CONTROL]
    assert data_records(stored) == grown(*batches)
    keeps_its_id = transactional or DROP not in steps
    assert {batch.producer_id == producer.id for batch in stored} == {keeps_its_id}


@renumbered_or_not
@pytest.mark.parametrize("fault", [lose_request, lose_answer])
def test_a_kill_between_parts_repeats_none(
    scene: Scene,
    start: Start,
    broker: FakeBroker,
    partition: Partition,
    steps: list[str],
    fault: Callable[..., dict[str, object]],
) -> None:
    weir, made = start(steps), Records()
    producer = scene.producer(weir, partition)
    # More parts than a broker remembers.
    long, last = producer.batch([made.of(1000) for _ in range(9)]), producer.batch(made.full())
    broker.once(PRODUCE, *[amend()] * 7, fault)
    with pytest.raises(ConnectionError):
        producer.send(long)
    weir.kill()
    weir.start()
    producer.reconnect()
    assert producer.send(long)["base_offset"] == 0
    producer.deliver(last)
    assert scene.stored(partition) == grown(long, last)


@known_or_not
def test_a_record_that_does_not_fit_by_itself_is_bad(
    scene: Scene, start: Start, partition: Partition, may_describe: bool
) -> None:
    dead, made = scene.partition(), Records()
    weir = start([GROW], may_describe, dead_lettering(dead.topic))
    producer = scene.producer(weir, partition)
    before, large, after = made.of(10), made.of(2000), made.of(10)
    batches = [producer.batch([before, large, after]), producer.batch([made.of(10)])]
    answers = producer.send_together(*batches)
    assert [(a["error"], a["base_offset"]) for a in answers] == [(OK, UNKNOWN_OFFSET), (OK, 2)]
    assert scene.stored(partition) == grown(Batch([before, after]), batches[1])
    (letter,) = scene.stored(dead)
    assert (letter.key, dict(letter.headers)[b"weir.error.class"]) == (large.key, b"size")
    assert weir.metrics().total("weir_records_total", outcome="dead_lettered") == 1
    assert weir.metrics().total("weir_records_total", outcome="kept") == 3


def test_under_fail_it_refuses_its_batch_before_any_part_is_written(
    scene: Scene, start: Start, partition: Partition
) -> None:
    weir, made = start([GROW]), Records()
    answer = scene.connect(weir).produce(partition, Batch([made.of(10), made.of(2000)]))
    assert answer["error"] == Error.INVALID_RECORD
    assert [bad["index"] for bad in answer["record_errors"]] == [1]
    assert scene.stored(partition) == []
    assert "max.message.bytes" in weir.log()


def test_a_limit_that_is_lowered_is_noticed(
    scene: Scene, start_weir: StartWeir, broker: FakeBroker
) -> None:
    partition, made = scene.partition(), Records()
    weir = start_weir(pipeline(partition, steps=[GROW]), upstream=broker.bootstrap)
    producer, sent = scene.producer(weir, partition), []
    scene.cluster.configure_topic(partition.topic, {"max.message.bytes": "100000"})

    def is_split() -> bool:
        sent.append(producer.batch(made.full()))
        producer.deliver(sent[-1])
        return weir.metrics().total("weir_split_batches_total") > 0

    assert not is_split()
    scene.cluster.configure_topic(partition.topic, {"max.message.bytes": str(LIMIT)})
    until(is_split, "a batch to be split")
    assert scene.stored(partition) == grown(*sent)


def test_the_brokers_record_errors_point_into_the_clients_batch(
    scene: Scene, start_weir: StartWeir
) -> None:
    partition = scene.partition(
        config={"max.message.bytes": str(LIMIT), "cleanup.policy": "compact"}
    )
    weir = start_weir(orders.pipeline(partition.topic, steps=[GROW]))
    records = Records().full()
    records[30] = Record(b"")
    answer = scene.connect(weir).produce(partition, Batch(records))
    assert [bad["index"] for bad in answer["record_errors"]] == [30]
