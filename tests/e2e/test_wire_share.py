"""A share group gets transformed records, and waiting for weir does not use up their deliveries."""

from collections.abc import Callable

import pytest

from harness import orders
from harness.raw_batch import Batch, Record, data_records, read_batches
from harness.raw_broker import amend, fail_produce
from harness.raw_client import (
    FETCH_VERSION,
    Connection,
    Partition,
    fetch_request,
    outcome,
    share_request,
)
from harness.raw_layout import Message
from harness.raw_messages import (
    ALTER_SHARE_GROUP_OFFSETS,
    FETCH,
    FIND_COORDINATOR,
    PRODUCE,
    SHARE_FETCH,
    Error,
)
from harness.raw_producer import until_no_error
from harness.raw_scene import Scene, dead_lettering, pipeline
from harness.registry import Registry
from harness.wait import until
from harness.weir import StartWeir

ACCEPT = 1
# The broker discards a record after this many deliveries.
DELIVERY_LIMIT = 5


@pytest.fixture
def partition(scene: Scene) -> Partition:
    return scene.partition()


def write_shared(scene: Scene, partition: Partition, *batches: Batch) -> None:
    """Also creates the group that `share_request` names, at offset 0."""
    scene.write(partition, *batches)
    direct, group = scene.direct(), partition.topic
    found = until_no_error(lambda: direct.call(FIND_COORDINATOR, 3, {"key": group}), "a group")
    coordinator = scene.direct(found["node"])
    request = {"group": group, "topics": [{"name": partition.topic, "partitions": [{"index": 0}]}]}
    until_no_error(lambda: coordinator.call(ALTER_SHARE_GROUP_OFFSETS, 0, request), "its offsets")


class Member:
    """One member of the group, with its session."""

    def __init__(self, connection: Connection, partition: Partition) -> None:
        self._connection, self._partition = connection, partition
        self._version = connection.versions()[SHARE_FETCH.key][-1]
        self._request = share_request(partition, session_epoch=0, max_wait_ms=200, max_records=1000)

    def fetch(self, *accepted: int) -> Message:
        acks = [{"first": offset, "last": offset, "types": [ACCEPT]} for offset in accepted]
        self._request["topics"][0]["partitions"][0]["acks"] = acks
        answer = self._connection.call(SHARE_FETCH, self._version, self._request)
        assert answer["error"] == Error.NONE
        self._request["session_epoch"] += 1
        return outcome(answer, self._partition) if answer["topics"] else {"acquired": []}

    def acquire(self) -> Message:
        answer = until(lambda: found if (found := self.fetch())["acquired"] else None, "records")
        assert answer["error"] == Error.NONE
        return answer

    def assert_held(self) -> None:
        """Each new session frees the records of the last, as the end of their lock would."""
        for _ in range(DELIVERY_LIMIT):
            self.leave()
            assert self.fetch()["acquired"] == []

    def leave(self) -> None:
        self._request["session_epoch"] = -1
        self.fetch()


def spans(answer: Message) -> list[tuple[int, int]]:
    return [(span["first"], span["last"]) for span in answer["acquired"]]


def test_a_member_sees_only_kept_offsets_and_only_a_bad_record_comes_again(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    written = [scene.batch(verdicts) for verdicts in ("dkk", "dd", "kbd")]
    write_shared(scene, partition, *written)
    member = Member(scene.connect(start_weir(pipeline(partition, "fetch"))), partition)
    answer = member.acquire()
    assert data_records(read_batches(answer["records"])) == scene.cleaned(*written)
    assert spans(answer) == [(1, 2), (5, 5)]
    assert member.fetch(1, 2, 5)["ack_error"] == Error.NONE
    member.leave()
    assert spans(Member(scene.direct(), partition).acquire()) == [(6, 6)]


def test_an_outage_costs_no_delivery_however_many_sidecars_there_are(
    scene: Scene, start_weir: StartWeir, registry: Registry, partition: Partition
) -> None:
    write_shared(scene, partition, written := scene.batch("kdk"))
    lock = {"share.record.lock.duration.ms": "4000"}
    scene.cluster.configure_group(partition.topic, lock)
    sidecars = [start_weir(pipeline(partition, "fetch")) for _ in range(DELIVERY_LIMIT + 1)]
    members = [Member(scene.connect(weir), partition) for weir in sidecars]
    registry.stop()

    # The outage outlasts the lock, so only its renewal keeps the others from acquiring the records.
    def stalls() -> list[float]:
        return [weir.metrics().total("weir_fetch_stalls_total") for weir in sidecars]

    until(lambda: not members[0].fetch()["acquired"] and stalls()[0], "the first acquisition")
    for turn in range(2 * len(members)):
        for member in (members[0], members[turn % len(members)]):
            assert member.fetch()["acquired"] == []
    assert not any(stalls()[1:])

    registry.start()
    answer = members[0].acquire()
    assert data_records(read_batches(answer["records"])) == scene.cleaned(written)
    assert [span["deliveries"] for span in answer["acquired"]] == [1, 1]
    assert members[0].fetch(0, 2)["ack_error"] == Error.NONE


def test_records_are_held_while_any_of_their_letters_cannot_be_written(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    write_shared(scene, partition, written := scene.batch("kdbk"))
    aside, dead, broker = scene.partition(), scene.partition(), scene.fake_broker()

    def fail_dead_letters(request: Message, forward: Callable[[], Message]) -> Message:
        is_dead = any(topic["name"] == dead.topic for topic in request["topics"])
        # weir's producer would retry a more usual error for 10 s before it gave up.
        return (fail_produce(Error.UNKNOWN_SERVER_ERROR) if is_dead else amend())(request, forward)

    broker.always(PRODUCE, fail_dead_letters)
    no_tests = ["""{ require = "status <> 'TEST'" }"""]
    toml = orders.pipeline(partition.topic, "fetch", no_tests, "first", dead_lettering(aside.topic))
    toml += pipeline(partition, "fetch", extra=dead_lettering(dead.topic))
    member = Member(scene.connect(start_weir(toml, upstream=broker.bootstrap)), partition)

    answer = member.acquire()
    assert data_records(read_batches(answer["records"])) == scene.cleaned(written)
    assert spans(answer) == [(0, 0), (3, 3)]
    accepting = member.fetch(0, 3)
    assert (accepting["ack_error"], accepting["acquired"]) == (Error.NONE, [])
    member.assert_held()
    assert scene.stored(dead) == []

    broker.always(PRODUCE, amend())
    until(lambda: not member.fetch()["acquired"] and scene.stored(dead), "the dead letter")
    assert {letter.value for letter in scene.stored(dead)} == {written.records[2].value}


def test_records_are_held_while_there_is_no_memory_for_their_results(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    # 5 MB, which weir takes in two parts, and which grow to 45 MB.
    (order,) = orders.generate(1)
    record = Record(orders.encode(order | {"note": "x" * 5000}, scene.schema_id))
    write_shared(scene, partition, *[Batch([record] * 10)] * 100)
    grow = """{ with_columns = { note = "repeat(note, 9)" } }"""
    weir = start_weir(pipeline(partition, "fetch", [grow]) + '[limits]\nresponse_memory = "64MiB"')
    slow = scene.connect(weir)
    slow.send(FETCH, FETCH_VERSION, fetch_request({partition: 0}))
    assert not slow.closes()

    member = Member(scene.connect(weir), partition)
    assert member.acquire()["acquired"][-1]["last"] < 999
    assert weir.metrics().total("weir_fetch_stalls_total", reason="memory") == 1
    assert member.fetch()["acquired"] == []

    slow.receive()
    acquired = member.acquire()["acquired"]
    assert (acquired[-1]["last"], {span["deliveries"] for span in acquired}) == (999, {1})


def test_a_group_whose_records_the_broker_would_copy_in_the_clear_gets_none(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    write_shared(scene, partition, scene.batch("k"))
    queue = scene.partition(
        f"dlq.{partition.topic}", {"errors.deadletterqueue.group.enable": "true"}
    )
    settings = {"topic.name": queue.topic, "copy.record.enable": "true"}
    copying = {f"errors.deadletterqueue.{key}": value for key, value in settings.items()}
    scene.cluster.configure_group(partition.topic, copying)
    toml = pipeline(partition, "fetch")
    weir = start_weir(toml)

    def is_refused() -> bool:
        member = Member(scene.connect(weir), partition)
        is_empty = member.fetch()["acquired"] == []
        member.leave()
        return is_empty and f"records to {queue.topic}, where" in weir.command("status")[1]

    until(is_refused, "the leader to know the group's settings")
    weir.reload(toml.replace('topics = ["', f'topics = ["{queue.topic}", "'))
    assert spans(Member(scene.connect(weir), partition).acquire()) == [(0, 0)]
