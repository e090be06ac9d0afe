"""Idempotent and transactional producers keep their guarantees while weir drops their records."""

import threading
from collections.abc import Callable
from dataclasses import replace

import pytest

from harness import orders
from harness.raw_batch import CONTROL, Batch, data_records
from harness.raw_broker import (
    FakeBroker,
    Script,
    amend,
    deny_writing,
    fail_produce,
    lose_answer,
    lose_request,
)
from harness.raw_client import PRODUCE_VERSION, Partition, outcome, produce_request
from harness.raw_layout import Message
from harness.raw_messages import INIT_PRODUCER_ID, METADATA, PRODUCE, Error
from harness.raw_producer import SEQUENCES, UNKNOWN_OFFSET, Producer
from harness.raw_scene import Scene, dead_lettering, pipeline
from harness.wait import TIMEOUT, until
from harness.weir import StartWeir, Weir

OK = Error.NONE
RETRY = Error.NOT_ENOUGH_REPLICAS
JAVA = "apache-kafka-java"


@pytest.fixture
def partition(scene: Scene) -> Partition:
    return scene.partition()


@pytest.fixture
def broker(scene: Scene) -> FakeBroker:
    return scene.fake_broker()


@pytest.fixture
def weir(request: pytest.FixtureRequest, start_weir: StartWeir, partition: Partition) -> Weir:
    """Talks to the real brokers, unless the test asks for the `broker` that injects faults."""
    faulty = "broker" in request.fixturenames
    upstream = request.getfixturevalue("broker").bootstrap if faulty else None
    return start_weir(pipeline(partition), upstream=upstream)


@pytest.fixture
def producer(scene: Scene, weir: Weir, partition: Partition) -> Producer:
    return scene.producer(weir, partition)


def make(scene: Scene, producer: Producer, *verdicts: str) -> list[Batch]:
    return [producer.batch(scene.orders(letters)) for letters in verdicts]


def crash(weir: Weir, producer: Producer, lose_journal: bool = False) -> None:
    weir.kill()
    if lose_journal:
        (weir.data_dir / "journal").unlink()
    weir.start()
    producer.reconnect()


def send_into_silence(broker: FakeBroker, fault: Script, producer: Producer, batch: Batch) -> None:
    broker.once(PRODUCE, fault)
    with pytest.raises(ConnectionError):
        producer.send(batch)
    producer.reconnect()


def test_five_batches_in_flight_are_written_in_order(
    scene: Scene, partition: Partition, producer: Producer
) -> None:
    batches = make(scene, producer, "dd", "kdk", "d", "kkk", "ddk")
    assert [answer["error"] for answer in producer.send_together(*batches)] == [OK] * 5
    assert scene.stored(partition) == scene.cleaned(*batches)


@pytest.mark.parametrize("after", ["nothing", "reconnect", "kill"])
def test_retries_of_the_last_five_batches_write_nothing(
    scene: Scene, weir: Weir, partition: Partition, producer: Producer, after: str
) -> None:
    *batches, following = make(scene, producer, "kdk", "dd", "kkk", "dk", "kd", "dkk")
    first = [producer.send(batch) for batch in batches]
    assert [answer["base_offset"] for answer in first] == [
        UNKNOWN_OFFSET,
        UNKNOWN_OFFSET,
        2,
        UNKNOWN_OFFSET,
        UNKNOWN_OFFSET,
    ]
    if after == "kill":
        crash(weir, producer)
    elif after == "reconnect":
        producer.reconnect()
    again = [producer.send(batch) for batch in batches]
    assert [(a["error"], a["base_offset"]) for a in again] == [
        (OK, a["base_offset"]) for a in first
    ]
    assert producer.errors(following) == [OK]
    assert scene.stored(partition) == scene.cleaned(*batches, following)


def test_a_retry_with_new_timestamps_is_still_a_retry(
    scene: Scene, partition: Partition, producer: Producer
) -> None:
    """kafkajs stamps a batch anew each time that it sends it."""
    (batch,) = make(scene, producer, "kdk")
    later = [replace(record, timestamp=record.timestamp + 1000) for record in batch.records]
    assert producer.errors(batch, replace(batch, records=later)) == [OK, OK]
    assert scene.stored(partition) == scene.cleaned(batch)


def test_the_batch_after_a_kill_is_accepted_at_once(
    scene: Scene, weir: Weir, partition: Partition, producer: Producer
) -> None:
    """The last outcome was journalled, so that batch does not look unresolved."""
    before, after = make(scene, producer, "kdk", "dkk")
    producer.deliver(before)
    crash(weir, producer)
    assert producer.errors(after) == [OK]
    assert scene.stored(partition) == scene.cleaned(before, after)


@pytest.mark.parametrize("killed", [False, True], ids=["running", "killed"])
@pytest.mark.parametrize("fault", [lose_request, lose_answer])
def test_a_batch_whose_fate_is_unknown_is_written_once(
    scene: Scene,
    broker: FakeBroker,
    weir: Weir,
    partition: Partition,
    producer: Producer,
    fault: Script,
    killed: bool,
) -> None:
    first, unknown, last = make(scene, producer, "kd", "dkk", "kdk")
    producer.deliver(first)
    send_into_silence(broker, fault, producer, unknown)
    if killed:
        crash(weir, producer)
    assert producer.errors(last) == [RETRY]
    producer.deliver(unknown, last)
    assert scene.stored(partition) == scene.cleaned(first, unknown, last)


@pytest.mark.parametrize(
    "error",
    [
        Error.NOT_LEADER_OR_FOLLOWER,
        Error.REQUEST_TIMED_OUT,
        Error.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ],
    ids=lambda error: error.name,
)
@pytest.mark.parametrize("then", ["retried", "abandoned"])
def test_an_error_that_can_follow_an_append_keeps_its_range_reserved(
    scene: Scene,
    broker: FakeBroker,
    partition: Partition,
    producer: Producer,
    error: Error,
    then: str,
) -> None:
    first, unknown = make(scene, producer, "kd", "kdk")
    producer.deliver(first)
    # A definite refusal of the second attempt says nothing about the first.
    broker.once(PRODUCE, fail_produce(error, written=True), fail_produce(RETRY))
    assert producer.errors(unknown, unknown) == [error, RETRY]
    if then == "retried":
        producer.deliver(unknown)
    else:
        # As many kept records in the same range: the broker would take them for a duplicate.
        producer.sequence = unknown.sequence
    (last,) = make(scene, producer, "dkk")
    producer.deliver(last)
    assert scene.stored(partition) == scene.cleaned(first, unknown, last)


def test_an_attempt_that_its_retry_overtakes_is_not_written_again(
    scene: Scene, broker: FakeBroker, weir: Weir, partition: Partition, producer: Producer
) -> None:
    arrived, released = threading.Event(), threading.Event()

    def linger(_: Message, forward: Callable[[], Message]) -> Message:
        arrived.set()
        released.wait(TIMEOUT)
        return forward()

    first, slow, last = make(scene, producer, "kd", "kk", "kdk")
    producer.deliver(first)
    broker.once(PRODUCE, linger)
    abandoned = scene.connect(weir)
    abandoned.send(PRODUCE, PRODUCE_VERSION, produce_request({partition: slow}))
    assert arrived.wait(TIMEOUT)
    producer.deliver(slow, last)
    released.set()
    assert outcome(abandoned.receive(), partition)["base_offset"] == 1
    assert scene.stored(partition) == scene.cleaned(first, slow, last)


def test_other_records_in_a_written_range_are_not_taken_for_a_retry(
    scene: Scene, partition: Partition, producer: Producer
) -> None:
    """kafkajs rolls back every partition of a request when one of them fails."""
    (written,) = make(scene, producer, "kdk")
    producer.deliver(written)
    producer.sequence = written.sequence
    others = make(scene, producer, "kdk", "dk")
    producer.deliver(*others)
    assert scene.stored(partition) == scene.cleaned(written, *others)


@pytest.mark.parametrize(
    "error",
    [Error.OUT_OF_ORDER_SEQUENCE_NUMBER, Error.UNKNOWN_PRODUCER_ID],
    ids=lambda error: error.name,
)
def test_a_complaint_about_weirs_own_numbering_does_not_reach_the_client(
    scene: Scene, broker: FakeBroker, partition: Partition, producer: Producer, error: Error
) -> None:
    batches = make(scene, producer, "kd", "dkk")
    producer.deliver(batches[0])
    broker.once(PRODUCE, fail_produce(error))
    producer.deliver(batches[1])
    assert scene.stored(partition) == scene.cleaned(*batches)


def test_a_journal_that_ends_in_a_torn_write_still_knows_its_batches(
    scene: Scene, weir: Weir, partition: Partition, producer: Producer
) -> None:
    batches = make(scene, producer, "kdk", "dk", "kd")
    for sent in range(1, len(batches)):
        producer.deliver(*batches[:sent])
        weir.kill()
        with (weir.data_dir / "journal").open("ab") as journal:
            journal.write(b"\0\0\0\x40torn")
        crash(weir, producer)
    producer.deliver(*batches)
    assert scene.stored(partition) == scene.cleaned(*batches)


def test_without_its_journal_weir_repeats_at_most_the_batch_in_flight(
    scene: Scene, broker: FakeBroker, weir: Weir, partition: Partition, producer: Producer
) -> None:
    first, unknown, last = make(scene, producer, "kd", "dkk", "kdk")
    producer.deliver(first)
    send_into_silence(broker, lose_answer, producer, unknown)
    crash(weir, producer, lose_journal=True)
    producer.deliver(unknown, last)
    assert scene.stored(partition) == scene.cleaned(first, unknown, unknown, last)
    assert weir.metrics().total("weir_producer_resets_total") == 1


@pytest.mark.parametrize("earlier", ["", "kd"], ids=["first-batch", "later-batch"])
def test_a_wholly_dropped_batch_is_not_acknowledged_ahead_of_a_refused_one(
    scene: Scene, broker: FakeBroker, partition: Partition, producer: Producer, earlier: str
) -> None:
    """librdkafka would take that for proof that the refused one was written."""
    before = make(scene, producer, *earlier.split())
    assert set(producer.errors(*before)) <= {OK}
    batches = make(scene, producer, "kdk", "dd", "dk")
    broker.once(PRODUCE, fail_produce(RETRY))
    assert [answer["error"] for answer in producer.send_together(*batches)] == [RETRY] * 3
    assert producer.errors(batches[1], batches[1]) == [RETRY] * 2
    producer.deliver(*batches)
    assert scene.stored(partition) == scene.cleaned(*before, *batches)


def test_a_wholly_dropped_batch_needs_the_right_to_write(
    scene: Scene, broker: FakeBroker, partition: Partition, producer: Producer
) -> None:
    broker.always(METADATA, deny_writing)
    denied = [Error.TOPIC_AUTHORIZATION_FAILED]
    assert producer.errors(*make(scene, producer, "dd")) == denied
    assert producer.errors(scene.batch("dd")) == denied


def test_an_unknown_producer_starts_at_the_lowest_sequence_on_its_second_arrival(
    scene: Scene, weir: Weir, partition: Partition, producer: Producer
) -> None:
    crash(weir, producer, lose_journal=True)
    producer.sequence = 1000
    oldest, middle, newest = make(scene, producer, "kdk", "dd", "kkd")
    assert producer.errors(middle, newest, oldest, middle, newest) == [RETRY] * 5
    assert producer.errors(oldest, middle, newest) == [OK] * 3
    assert scene.stored(partition) == scene.cleaned(oldest, middle, newest)


def test_a_new_epoch_starts_at_sequence_0_and_fences_the_old(
    scene: Scene, partition: Partition, producer: Producer
) -> None:
    old, stale = make(scene, producer, "kdk", "kk")
    producer.deliver(old)
    producer.epoch, producer.sequence = producer.epoch + 1, 0
    first, second = make(scene, producer, "dkk", "kd")
    assert producer.errors(second, second, first, second) == [RETRY, RETRY, OK, OK]
    assert producer.errors(stale) == [Error.INVALID_PRODUCER_EPOCH]
    assert scene.stored(partition) == scene.cleaned(old, first, second)


def test_a_refused_range_can_be_reused_at_once(
    scene: Scene, partition: Partition, producer: Producer
) -> None:
    """franz-go fails the batch behind the refused one too, so that one must not be written."""
    first, refused, behind = make(scene, producer, "kd", "kbk", "kk")
    answers = producer.send_together(first, refused, behind)
    assert [answer["error"] for answer in answers] == [OK, Error.INVALID_RECORD, RETRY]
    producer.sequence = refused.sequence
    reusing = make(scene, producer, "dkk", "kd")
    assert producer.errors(*reusing) == [OK, OK]
    assert scene.stored(partition) == scene.cleaned(first, *reusing)


@pytest.mark.parametrize("refuser", ["weir", "broker"])
def test_a_refused_range_can_be_skipped_on_the_second_try(
    scene: Scene, start_weir: StartWeir, refuser: str
) -> None:
    partition = scene.partition(config={"cleanup.policy": "compact"})
    producer = scene.producer(start_weir(pipeline(partition)), partition)
    first, refused, skipping = make(
        scene, producer, "kd", "kb" if refuser == "weir" else "kd", "dk"
    )
    refused.records[0] = replace(refused.records[0], key=None)  # No compacted topic takes that.
    errors = producer.errors(first, refused, skipping, skipping)
    assert errors == [OK, Error.INVALID_RECORD, RETRY, OK]
    assert scene.stored(partition) == scene.cleaned(first, skipping)


def test_a_batch_that_is_too_large_can_be_split(scene: Scene, start_weir: StartWeir) -> None:
    partition = scene.partition(config={"max.message.bytes": "4000"})
    producer = scene.producer(start_weir(pipeline(partition)), partition)
    first, large, behind = make(scene, producer, "kd", "kkd" * 16, "dkk")
    answers = producer.send_together(first, large, behind)
    assert [answer["error"] for answer in answers] == [OK, Error.MESSAGE_TOO_LARGE, RETRY]
    # Java cuts the batch up over the same sequence numbers.
    producer.sequence = large.sequence
    parts = [producer.batch(large.records[at : at + 12]) for at in range(0, 48, 12)]
    producer.deliver(*parts, behind)
    assert scene.stored(partition) == scene.cleaned(first, large, behind)


@pytest.mark.parametrize("before_wrap", [4, 6], ids=["inside-a-batch", "between-batches"])
def test_sequences_wrap(
    scene: Scene, weir: Weir, partition: Partition, producer: Producer, before_wrap: int
) -> None:
    producer.sequence = SEQUENCES - before_wrap
    batches = make(scene, producer, "kdk", "dkk", "kd", "dk")
    producer.deliver(batches[0])
    assert producer.errors(*batches[1:3]) == [OK] * 2
    crash(weir, producer)
    assert producer.errors(*batches) == [OK] * 4
    assert scene.stored(partition) == scene.cleaned(*batches)


@pytest.mark.parametrize(
    "new_rule", ["id >= 5", "id <> 4", "id >= 0"], ids=["none", "other", "all"]
)
@pytest.mark.parametrize("fault", [lose_request, lose_answer])
def test_a_verdict_that_changes_before_the_retry_loses_nothing(
    scene: Scene,
    broker: FakeBroker,
    weir: Weir,
    partition: Partition,
    producer: Producer,
    fault: Script,
    new_rule: str,
) -> None:
    first, unknown, last = make(scene, producer, "kd", "kdk", "kk")
    producer.deliver(first)
    send_into_silence(broker, fault, producer, unknown)
    weir.configure(pipeline(partition, steps=[f'{{ filter = "{new_rule}" }}', orders.MASK]))
    crash(weir, producer)
    producer.deliver(unknown, last)

    ids = [orders.decode(record.value)["id"] for record in scene.stored(partition)]
    old, new = [2, 4], {"id >= 5": [], "id <> 4": [2, 3], "id >= 0": [2, 3, 4]}[new_rule]
    # The retry may keep its first verdict, or be written again under the new one.
    written_anew = old + new if fault is lose_answer else new
    assert ids in ([0, *old, 5, 6], [0, *written_anew, 5, 6])


def test_a_mapped_producer_stays_mapped_once_its_pipeline_is_gone(
    scene: Scene, weir: Weir, partition: Partition, producer: Producer
) -> None:
    before, after = make(scene, producer, "kdk", "dk")
    producer.deliver(before)
    weir.configure("")
    crash(weir, producer)
    assert producer.errors(after, after) == [OK, OK]
    stored = scene.stored_batches(partition)
    assert data_records(stored) == scene.cleaned(before) + after.records
    assert [(b.producer_id, b.sequence) for b in stored] == [
        (stored[0].producer_id, sequence) for sequence in (0, 2)
    ]


def test_a_broker_that_has_no_producer_id_yet_makes_the_client_retry(
    scene: Scene, broker: FakeBroker, partition: Partition, producer: Producer
) -> None:
    loading = amend(error=Error.COORDINATOR_LOAD_IN_PROGRESS, producer_id=-1, epoch=-1)
    broker.once(INIT_PRODUCER_ID, loading)
    (batch,) = make(scene, producer, "kdk")
    assert producer.errors(batch, batch) == [RETRY, OK]
    assert scene.stored(partition) == scene.cleaned(batch)


def transact(scene: Scene, producer: Producer, *verdicts: str) -> list[Batch]:
    """Leaves the transaction open."""
    producer.begin()
    batches = make(scene, producer, *verdicts)
    producer.deliver(*batches)
    return batches


def test_transactions_are_renumbered_in_place_also_across_a_kill(
    scene: Scene, weir: Weir, partition: Partition
) -> None:
    producer = scene.producer(weir, partition, transactional=True)
    batches = transact(scene, producer, "dd")
    producer.end(commit=True)
    batches += transact(scene, producer, "kdk", "d")
    crash(weir, producer)
    batches += make(scene, producer, "dkk")
    assert producer.errors(*batches[1:]) == [OK] * 3
    producer.end(commit=True)
    scene.await_markers(partition)

    stored = [batch for batch in scene.stored_batches(partition) if not batch.flags & CONTROL]
    assert data_records(stored) == scene.cleaned(*batches)
    assert [(batch.producer_id, batch.epoch, batch.sequence) for batch in stored] == [
        (producer.id, producer.epoch, sequence) for sequence in (0, 2)
    ]


@pytest.mark.parametrize("earlier", ["kdk", "ddd"], ids=["written-before", "never-written"])
def test_a_forgotten_transactional_producer_resumes_between_transactions(
    scene: Scene, weir: Weir, partition: Partition, earlier: str
) -> None:
    producer = scene.producer(weir, partition, transactional=True)
    batches = transact(scene, producer, earlier)
    producer.end(commit=True)
    scene.await_markers(partition)
    crash(weir, producer, lose_journal=True)
    batches += transact(scene, producer, "dkk", "kd")
    producer.end(commit=True)
    assert scene.stored(partition) == scene.cleaned(*batches)


@pytest.mark.parametrize(
    ("software", "error"),
    [(JAVA, Error.INVALID_PRODUCER_EPOCH), ("librdkafka", Error.UNKNOWN_PRODUCER_ID)],
    ids=[JAVA, "librdkafka"],
)
@pytest.mark.parametrize("resends", [False, True], ids=["next-batch", "first-batch-again"])
def test_a_forgotten_transactional_producer_must_abort_an_open_transaction(
    scene: Scene, weir: Weir, partition: Partition, software: str, error: Error, resends: bool
) -> None:
    producer = scene.producer(weir, partition, transactional=True, software=software)
    aborted = transact(scene, producer, "kdk")
    crash(weir, producer, lose_journal=True)
    in_flight = (aborted if resends else []) + make(scene, producer, "dkk", "dd")
    answers = producer.send_together(*in_flight)
    # One error for all: a mix with 19 hangs Java.
    assert {answer["error"] for answer in answers} == {error}
    if error == Error.UNKNOWN_PRODUCER_ID:
        assert {answer["log_start"] for answer in answers} == {0}

    producer.end(commit=False)
    producer.initialise()
    committed = transact(scene, producer, "dkk", "kd")
    producer.end(commit=True)
    assert scene.stored(partition) == scene.cleaned(*aborted, *committed)
    scene.await_markers(partition)
    visible = [record.value for record in scene.cluster.read(partition.topic)]
    assert visible == [record.value for record in scene.cleaned(*committed)]


@pytest.mark.parametrize("transactional", [False, True], ids=["idempotent", "transactional"])
def test_a_real_gap_gets_the_brokers_own_error(
    scene: Scene, weir: Weir, partition: Partition, transactional: bool
) -> None:
    producer = scene.producer(weir, partition, transactional)
    if transactional:
        producer.begin()
    first, missing, beyond = make(scene, producer, "kdk", "kk", "dkk")
    producer.deliver(first)
    out_of_order = Error.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert producer.errors(*[beyond] * 5) == [RETRY] * 3 + [out_of_order] * 2
    producer.deliver(missing, beyond)
    assert scene.stored(partition) == scene.cleaned(first, missing, beyond)


@pytest.mark.parametrize(
    ("software", "error"),
    [(JAVA, Error.INVALID_PRODUCER_EPOCH), ("librdkafka", Error.UNKNOWN_PRODUCER_ID)],
    ids=[JAVA, "librdkafka"],
)
def test_a_transaction_whose_batches_the_broker_has_lost_must_abort(
    scene: Scene, broker: FakeBroker, weir: Weir, partition: Partition, software: str, error: Error
) -> None:
    producer = scene.producer(weir, partition, transactional=True, software=software)
    committed = transact(scene, producer, "kd")
    producer.end(commit=True)
    scene.await_markers(partition)
    # As after an unclean election: acknowledged, and not in the log.
    broker.once(PRODUCE, fail_produce(OK))
    transact(scene, producer, "kdk")
    (following,) = make(scene, producer, "dkk")
    assert producer.errors(following) == [error]
    crash(weir, producer)
    assert producer.errors(following, following) == [error] * 2

    producer.end(commit=False)
    producer.initialise()
    committed += transact(scene, producer, "dk")
    producer.end(commit=True)
    assert scene.stored(partition) == scene.cleaned(*committed)


def test_with_a_full_disk_weir_starts_and_serves_all_that_needs_no_journal(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    dead = scene.partition()
    weir = start_weir(pipeline(partition, extra=dead_lettering(dead.topic)))
    producer = scene.producer(weir, partition)
    before, waiting = make(scene, producer, "kdk", "bkd")
    producer.deliver(before)
    draft = weir.data_dir / "journal.new"
    draft.symlink_to("/dev/full")
    crash(weir, producer)

    assert producer.errors(*[waiting] * 5) == [RETRY] * 5
    assert scene.stored(dead) == []
    connection, plain = scene.connect(weir), scene.batch("kd")
    assert connection.produce(partition, plain)["error"] == OK
    assert connection.fetch(partition)["high_watermark"] == 3
    assert weir.metrics().total("weir_journal_failing") == 1
    assert "No space left on device" in weir.command("status")[1]

    draft.unlink()
    until(lambda: weir.metrics().total("weir_journal_failing") == 0, "the journal to be written")
    producer.deliver(before, waiting)
    assert scene.stored(partition) == scene.cleaned(before, plain, waiting)
