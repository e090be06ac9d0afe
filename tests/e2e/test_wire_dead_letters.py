"""Bad and diverted records reach their own topics before anyone is told that they are gone."""

import uuid
from collections.abc import Callable
from dataclasses import replace

import pytest

from harness import orders
from harness.raw_batch import Batch, Record, data_records, read_batches
from harness.raw_broker import amend, deny_describing, deny_writing, fail_produce
from harness.raw_client import READ_COMMITTED, Partition
from harness.raw_layout import Message
from harness.raw_messages import DESCRIBE_CONFIGS, METADATA, PRODUCE, Error
from harness.raw_scene import REQUIRE, SIDES, STEPS, Scene, Side, dead_lettering, pipeline
from harness.weir import StartWeir

ERROR_ID = b"weir.error.id"
OWN_HEADERS = ((b"trace", b"1"), (b"trace", None), (b"b", b""))


@pytest.fixture
def partition(scene: Scene) -> Partition:
    return scene.partition()


@pytest.fixture
def dead(scene: Scene) -> Partition:
    """The dead-letter topic. Another broker leads it, so the client's connection is of no use."""
    return scene.partition(brokers=[scene.other_broker])


def divert(topic: str) -> str:
    return f"""{{ divert = {{ when = "status = 'TEST'", topic = "{topic}" }} }}"""


def contents(records: list[Record]) -> list[tuple[bytes | None, bytes | None]]:
    return [(record.key, record.value) for record in records]


def header(letter: Record, name: bytes) -> bytes:
    (value,) = (value for key, value in letter.headers if key == name)
    assert value, f"{name!r} is empty"
    return value


@pytest.mark.parametrize("on", SIDES)
def test_a_dead_letter_is_the_original_record_and_the_reason(
    scene: Scene, start_weir: StartWeir, dead: Partition, on: Side
) -> None:
    partition = scene.partitions(2)[1]
    records = [replace(record, headers=OWN_HEADERS) for record in scene.orders("kbdk")]
    garbage = Record(b"not Avro", None, OWN_HEADERS)
    batch = Batch([*records[:3], garbage, records[3]])
    # The mask runs first, yet a dead letter is the record as it came.
    steps = [orders.MASK, REQUIRE, orders.FILTER]
    weir = start_weir(pipeline(partition, on, steps, dead_lettering(dead.topic)))
    if on == "produce":
        assert scene.connect(weir).produce(partition, batch)["error"] == Error.NONE
        passed = scene.stored(partition)
    else:
        scene.write(partition, batch)
        passed = data_records(read_batches(scene.connect(weir).fetch(partition)["records"]))
    assert passed == scene.cleaned(Batch(records))

    letters = scene.stored(dead)
    assert contents(letters) == contents([records[1], garbage])
    for letter, offset in zip(letters, [b"1", b"3"], strict=True):
        assert letter.headers[: len(OWN_HEADERS)] == OWN_HEADERS
        assert header(letter, b"weir.pipeline").decode() == f"{on}-{partition.topic}"
        assert header(letter, b"weir.source.topic").decode() == partition.topic
        assert header(letter, b"weir.source.partition") == b"1"
        assert dict(letter.headers).get(b"weir.source.offset") == (
            offset if on == "fetch" else None
        )
    assert b"no-refunds" in header(letters[0], b"weir.error.message")
    for name in (ERROR_ID, b"weir.error.class", b"weir.error.message"):
        assert header(letters[0], name) != header(letters[1], name)
    assert weir.metrics().total("weir_records_total", outcome="dead_lettered") == 2


def test_a_retried_batch_repeats_its_dead_letters_under_the_same_ids(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    dead, broker = scene.partition(), scene.fake_broker()
    weir = start_weir(
        pipeline(partition, extra=dead_lettering(dead.topic)), upstream=broker.bootstrap
    )
    producer = scene.producer(weir, partition)
    # The same record twice is two bad records.
    batch = producer.batch(scene.orders("k") + scene.orders("b") * 2)

    def refuse_the_clients(request: Message, forward: Callable[[], Message]) -> Message:
        is_letter = request["topics"][0].get("name") != partition.topic
        return forward() if is_letter else fail_produce(Error.NOT_ENOUGH_REPLICAS)(request, forward)

    broker.always(PRODUCE, refuse_the_clients)
    assert producer.errors(batch) == [Error.NOT_ENOUGH_REPLICAS]
    broker.always(PRODUCE, amend())
    weir.kill()
    weir.start()
    producer.reconnect()
    producer.deliver(batch)

    ids = [header(letter, ERROR_ID) for letter in scene.stored(dead)]
    assert len(set(ids)) == 2
    assert ids in (ids[:2], ids[:2] * 2)
    assert scene.stored(partition) == scene.cleaned(batch)


def test_a_second_reader_repeats_a_dead_letter_under_the_same_id(
    scene: Scene, start_weir: StartWeir, partition: Partition, dead: Partition
) -> None:
    scene.write(partition, Batch(scene.orders("k") + scene.orders("b") * 2))
    for offset in (0, 2):
        weir = start_weir(pipeline(partition, "fetch", extra=dead_lettering(dead.topic)))
        scene.connect(weir).fetch(partition, offset)
    first, second, repeated = (header(letter, ERROR_ID) for letter in scene.stored(dead))
    assert first != second == repeated


@pytest.mark.parametrize("why", ["missing", "too-small"])
def test_a_dead_letter_that_can_never_be_written_fails_its_record(
    scene: Scene, start_weir: StartWeir, partition: Partition, why: str
) -> None:
    tiny = {"max.message.bytes": "100"}
    topic = "no-such-topic" if why == "missing" else scene.partition(config=tiny).topic
    both = (pipeline(partition, on, extra=dead_lettering(topic)) for on in SIDES)
    connection, batch = scene.connect(start_weir("".join(both))), scene.batch("kbk")
    answer = connection.produce(partition, batch)
    assert answer["error"] == Error.INVALID_RECORD
    assert [bad["index"] for bad in answer["record_errors"]] == [1]
    assert scene.stored(partition) == []

    scene.write(partition, batch)
    assert read_batches(connection.fetch(partition)["records"])[-1].last_offset == 0
    assert connection.fetch(partition, 1)["error"] == Error.CORRUPT_MESSAGE


def test_a_client_that_may_not_write_cannot_fill_the_dead_letter_topic(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    dead, broker = scene.partition(), scene.fake_broker()
    broker.always(METADATA, deny_writing)
    weir = start_weir(
        pipeline(partition, extra=dead_lettering(dead.topic)), upstream=broker.bootstrap
    )
    answer = scene.connect(weir).produce(partition, scene.batch("kb"))
    assert answer["error"] == Error.TOPIC_AUTHORIZATION_FAILED
    assert scene.stored(dead) == []


@pytest.mark.parametrize("partial", [False, True], ids=["whole", "partial"])
def test_a_bad_record_fails_its_transaction_unless_partial_ones_are_allowed(
    scene: Scene, start_weir: StartWeir, partition: Partition, dead: Partition, partial: bool
) -> None:
    extra = dead_lettering(dead.topic) + ("partial_transactions = true" if partial else "")
    weir = start_weir(pipeline(partition, extra=extra))
    producer = scene.producer(weir, partition, transactional=True)
    producer.begin()
    batch = producer.batch(scene.orders("kbk"))
    assert producer.errors(batch) == [Error.NONE if partial else Error.INVALID_RECORD]
    producer.end(commit=partial)
    assert scene.stored(partition) == (scene.cleaned(batch) if partial else [])
    assert contents(scene.stored(dead)) == (contents(batch.records[1:2]) if partial else [])


def test_aborted_records_are_never_dead_letters(
    scene: Scene, start_weir: StartWeir, partition: Partition, dead: Partition
) -> None:
    producer = scene.producer(None, partition, transactional=True)
    producer.begin()
    producer.deliver(producer.batch(scene.orders("bk")))
    producer.end(commit=False)
    scene.await_markers(partition)
    committed = scene.batch("bk")
    scene.write(partition, committed)

    weir = start_weir(pipeline(partition, "fetch", extra=dead_lettering(dead.topic)))
    answer = scene.connect(weir).fetch(partition, isolation=READ_COMMITTED)
    assert data_records(read_batches(answer["records"])) == scene.cleaned(committed)
    assert contents(scene.stored(dead)) == contents(committed.records[:1])


def test_a_pipeline_that_hides_data_dead_letters_only_when_told_to(start_weir: StartWeir) -> None:
    unconfirmed = 'on_error = "dead-letter"\ndead_letter_topic = "dead"'
    with pytest.raises(RuntimeError, match=r"(?s)exit status 2.*dead_letter_raw"):
        start_weir(orders.pipeline("orders", extra=unconfirmed))
    start_weir(orders.pipeline("orders", steps=[REQUIRE], extra=unconfirmed))


def test_globs_never_match_the_dead_letter_topic(scene: Scene, start_weir: StartWeir) -> None:
    prefix = uuid.uuid4().hex
    partition, dead = scene.partition(f"{prefix}-orders"), scene.partition(f"{prefix}-dead")
    writing = orders.pipeline(f"{prefix}-*", "produce", STEPS, "in", dead_lettering(dead.topic))
    reading = orders.pipeline(f"{prefix}-*", "fetch", STEPS, "out")
    connection = scene.connect(start_weir(writing + reading))
    bad, replayed = scene.batch("b"), scene.batch("bd")
    assert connection.produce(partition, bad)["error"] == Error.NONE
    assert connection.produce(dead, replayed)["error"] == Error.NONE
    fetched = data_records(read_batches(connection.fetch(dead)["records"]))
    assert contents(fetched) == contents(bad.records + replayed.records)


def test_each_step_may_have_its_own_policy(
    scene: Scene, start_weir: StartWeir, partition: Partition, dead: Partition
) -> None:
    steps = [
        """{ require = "id <> 0", on_error = "skip" }""",
        """{ require = "id NOT IN (2, 4)", on_error = "dead-letter" }""",
        """{ require = "id <> 5" }""",
    ]
    weir = start_weir(pipeline(partition, "produce", steps, f'dead_letter_topic = "{dead.topic}"'))
    connection, accepted, refused = scene.connect(weir), scene.batch("kkkk"), scene.batch("kkk")
    assert connection.produce(partition, accepted)["error"] == Error.NONE
    answer = connection.produce(partition, refused)
    assert answer["error"] == Error.INVALID_RECORD
    assert 1 in [bad["index"] for bad in answer["record_errors"]]
    assert scene.stored(partition) == accepted.records[1::2]
    # A refused batch stays with its producer, so none of it is a dead letter.
    assert contents(scene.stored(dead)) == contents(accepted.records[2:3])


@pytest.mark.parametrize(
    "step",
    [
        """{ require = "CAST(card AS INT) > 0" }""",
        """{ filter = "to_timestamp(card) IS NULL" }""",
        """{ filter = "regexp_like('a', card)" }""",
        """{ with_columns = { id = "card" } }""",
        """{ with_columns = { status = "card" } }""",
        """{ require = "card = 'other'" }""",
    ],
    ids=["cast", "timestamp", "regexp", "wrong-type", "no-such-symbol", "require"],
)
def test_no_report_of_a_bad_record_quotes_it(
    scene: Scene, start_weir: StartWeir, partition: Partition, dead: Partition, step: str
) -> None:
    secret = "4111(secret"
    order = orders.generate(1)[0] | {"card": secret}
    batch = Batch([Record(orders.encode(order, scene.schema_id), secret.encode())])
    toml = pipeline(partition, "produce", [step])
    toml += pipeline(partition, "fetch", [step], dead_lettering(dead.topic))
    weir = start_weir(toml, env={"WEIR_LOG": "debug"})
    connection = scene.connect(weir)
    refusal = connection.produce(partition, batch)
    assert refusal["error"] == Error.INVALID_RECORD
    scene.write(partition, batch)
    connection.fetch(partition)
    (letter,) = scene.stored(dead)
    for report in (str(refusal), str(letter.headers), weir.log(), weir.metrics().text):
        assert "secret" not in report


@pytest.mark.parametrize("idempotent", [False, True], ids=["plain", "idempotent"])
def test_diverted_records_leave_as_the_steps_before_made_them(
    scene: Scene, start_weir: StartWeir, partition: Partition, idempotent: bool
) -> None:
    aside = scene.partition(brokers=[scene.other_broker])
    weir = start_weir(pipeline(partition, steps=[orders.MASK, divert(aside.topic)]))
    producer = scene.producer(weir, partition)
    groups = [
        [replace(r, headers=OWN_HEADERS) for r in scene.orders(v)] for v in ("kdk", "dd", "k")
    ]
    batches = [producer.batch(records) if idempotent else Batch(records) for records in groups]
    producer.deliver(*batches)

    assert scene.stored(partition) == scene.cleaned(*batches)
    diverted = [groups[0][1], *groups[1]]
    assert scene.stored(aside) == [scene.masked(record) for record in diverted]
    assert weir.metrics().total("weir_records_total", outcome="diverted") == len(diverted)


def test_a_record_that_cannot_be_diverted_is_not_acknowledged(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    tiny = scene.partition(config={"max.message.bytes": "100"})
    connection = scene.connect(start_weir(pipeline(partition, steps=[divert(tiny.topic)])))
    assert connection.produce(partition, scene.batch("kd"))["error"] == Error.INVALID_RECORD
    assert scene.stored(partition) == []


@pytest.mark.parametrize("may_describe", [True, False], ids=["limit-known", "limit-unknown"])
def test_a_small_topic_takes_any_number_of_diverted_records(
    scene: Scene, start_weir: StartWeir, partition: Partition, may_describe: bool
) -> None:
    small, broker = scene.partition(config={"max.message.bytes": "3000"}), scene.fake_broker()
    if not may_describe:
        broker.always(DESCRIBE_CONFIGS, deny_describing)
    toml = pipeline(partition, steps=[divert(small.topic)])
    connection = scene.connect(start_weir(toml, upstream=broker.bootstrap))
    batches = [scene.batch("dk" * 150) for _ in range(3)]
    assert [connection.produce(partition, batch)["error"] for batch in batches] == [Error.NONE] * 3
    stored, sent = contents(scene.stored(small)), contents(data_records(batches)[::2])
    # The first batch shows weir a limit that it may not read, and is refused in pieces.
    learning = 0 if may_describe else 150
    assert set(stored[:learning]) == set(sent[:learning])
    assert stored[learning:] == sent[learning:]


def test_a_letter_that_fits_only_compressed_is_written(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    small = scene.partition(config={"max.message.bytes": "3000"})
    connection = scene.connect(start_weir(pipeline(partition, extra=dead_lettering(small.topic))))
    batch = Batch([Record(b"one"), Record(b"x" * 100_000), Record(b"three")], "lz4")
    assert connection.produce(partition, batch)["error"] == Error.NONE
    assert contents(scene.stored(small)) == contents(batch.records)


def test_one_invalid_letter_fails_only_its_own_record(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    compacted = scene.partition(config={"cleanup.policy": "compact"})
    weir = start_weir(pipeline(partition, extra=dead_lettering(compacted.topic)))
    first, keyless, last = scene.orders("bbb")
    answer = scene.connect(weir).produce(
        partition, Batch([first, replace(keyless, key=None), last])
    )
    assert answer["error"] == Error.INVALID_RECORD
    assert [bad["index"] for bad in answer["record_errors"]] == [1]
    assert set(contents(scene.stored(compacted))) == set(contents([first, last]))
