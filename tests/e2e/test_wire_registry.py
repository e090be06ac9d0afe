"""A schema registry that is slow, down or broken delays records, and never condemns them."""

import time
import uuid
from collections.abc import Callable
from dataclasses import replace

import pytest

from harness import orders
from harness.raw_batch import Batch, Record, data_records, read_batches
from harness.raw_client import (
    FETCH_VERSION,
    PRODUCE_VERSION,
    Partition,
    fetch_request,
    outcome,
    produce_request,
)
from harness.raw_messages import FETCH, PRODUCE, Error
from harness.raw_samples import SCHEMA_HEADER, register_variant
from harness.raw_scene import SIDES, STEPS, Scene, Side, dead_lettering, pipeline
from harness.registry import Registry
from harness.wait import TIMEOUT, until
from harness.weir import StartWeir

RETRY = Error.NOT_ENOUGH_REPLICAS

OUTAGES: dict[str, Callable[[Registry], None]] = {
    "stopped": Registry.stop,
    "http-500": lambda registry: setattr(registry, "status", 500),
    "http-401": lambda registry: setattr(registry, "status", 401),
}


@pytest.fixture
def partition(scene: Scene) -> Partition:
    return scene.partition()


def test_a_schema_is_fetched_once_for_a_subject_however_many_requests_wait_for_it(
    scene: Scene, start_weir: StartWeir, registry: Registry
) -> None:
    first, second = scene.partition(), scene.partition()
    weir = start_weir(pipeline(first) + pipeline(second))
    registry.delay = 0.3
    waiting = [(scene.connect(weir), partition) for partition in [first, second] * 10]
    request = {p: produce_request({p: scene.batch("kd")}) for p in (first, second)}
    for connection, partition in waiting:
        connection.send(PRODUCE, PRODUCE_VERSION, request[partition])
    errors = {outcome(connection.receive(), to)["error"] for connection, to in waiting}
    assert Error.NONE in errors
    assert errors <= {Error.NONE, RETRY}
    assert registry.requests[f"/schemas/ids/{scene.schema_id}"] == len({first, second})


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_makes_producers_retry_and_no_dead_letters(
    scene: Scene, start_weir: StartWeir, registry: Registry, partition: Partition, outage: str
) -> None:
    dead = scene.partition()
    weir = start_weir(pipeline(partition, extra=dead_lettering(dead.topic)))
    producer, convert = scene.producer(weir, partition), register_variant(registry, "shop")
    warm, cached = (producer.batch(scene.orders("kd")) for _ in range(2))
    plain = producer.batch(scene.orders("dk"))
    uncached = replace(plain, records=[convert(record) for record in plain.records])
    behind = producer.batch(scene.orders("dd"))
    producer.deliver(warm)

    OUTAGES[outage](registry)
    answers = producer.send_together(cached, uncached, behind)
    assert [answer["error"] for answer in answers] == [Error.NONE, RETRY, RETRY]

    registry.stop()
    registry.status = None
    registry.start()
    producer.deliver(uncached, behind)
    expected = scene.cleaned(warm, cached) + [convert(record) for record in scene.cleaned(plain)]
    assert scene.stored(partition) == expected
    assert scene.stored(dead) == []


def test_a_404_that_is_not_the_registrys_word_on_the_schema_is_an_outage(
    scene: Scene, start_weir: StartWeir, registry: Registry, partition: Partition
) -> None:
    skipping = pipeline(partition, extra='on_error = "skip"')
    connection = scene.connect(start_weir(skipping, registry_url=f"{registry.url}/wrong/path"))
    assert connection.produce(partition, scene.batch("k"))["error"] == RETRY


@pytest.mark.parametrize("steps", [STEPS, [orders.MASK]], ids=["renumbered", "mask-only"])
def test_an_outage_at_a_producers_first_batch_holds_back_its_second(
    scene: Scene, start_weir: StartWeir, registry: Registry, partition: Partition, steps: list[str]
) -> None:
    producer = scene.producer(start_weir(pipeline(partition, steps=steps)), partition)
    registry.stop()
    # A tombstone needs no schema, so only its place in line stops it.
    batches = [producer.batch(scene.orders("kk")), producer.batch([Record(None, b"gone")])]
    assert producer.errors(*batches, batches[1], batches[1]) == [RETRY] * 4
    registry.start()
    producer.deliver(*batches)
    assert scene.stored(partition) == scene.cleaned(*batches)


def test_an_outage_holds_a_consumer_at_the_first_record_that_it_cannot_judge(
    scene: Scene, start_weir: StartWeir, registry: Registry, partition: Partition
) -> None:
    dead, convert = scene.partition(), register_variant(registry, "shop")
    weir = start_weir(pipeline(partition, "fetch", extra=dead_lettering(dead.topic)))
    connection, cached, plain = scene.connect(weir), scene.batch("dk"), scene.batch("dk")
    scene.write(partition, cached)
    connection.fetch(partition)
    registry.stop()
    scene.write(partition, Batch([convert(record) for record in plain.records]))

    (before,) = read_batches(connection.fetch(partition)["records"])
    assert (before.records, before.last_offset) == (scene.cleaned(cached), 1)
    asked_at = time.monotonic()
    held = connection.fetch(partition, 2, max_wait_ms=500)
    assert (held["error"], held["records"] or b"") == (Error.NONE, b"")
    assert time.monotonic() - asked_at > 0.2, "an empty answer sent at once makes consumers spin"

    registry.start()
    records = until(lambda: connection.fetch(partition, 2)["records"], "the registry to be used")
    assert data_records(read_batches(records)) == [convert(r) for r in scene.cleaned(plain)]
    assert scene.stored(dead) == []


def test_a_hanging_registry_does_not_hold_up_other_topics(
    scene: Scene, start_weir: StartWeir, registry: Registry, partition: Partition
) -> None:
    free = scene.partition()
    scene.write(partition, scene.batch("k"))
    connection = scene.connect(start_weir("".join(pipeline(partition, on) for on in SIDES)))
    registry.delay = TIMEOUT
    # Clients give up on a request after 30 s. Here all forty, on one connection, get that long.
    deadline, sent = time.monotonic() + 30, [scene.batch("kd") for _ in range(20)]
    for index, batch in enumerate(sent):
        request = produce_request({partition: batch, free: batch})
        answer = connection.call(PRODUCE, PRODUCE_VERSION, request)
        assert [outcome(answer, to)["error"] for to in (partition, free)] == [RETRY, Error.NONE]
        answer = connection.call(
            FETCH, FETCH_VERSION, fetch_request({partition: 0, free: 2 * index})
        )
        assert not outcome(answer, partition)["records"]
        assert data_records(read_batches(outcome(answer, free)["records"])) == batch.records
        assert time.monotonic() < deadline, f"only {index + 1} rounds were served"


def test_a_held_backlog_does_not_use_up_the_room_of_other_topics(
    scene: Scene, start_weir: StartWeir, registry: Registry, partition: Partition
) -> None:
    """Java moves a partition to the back of its requests only once it has yielded something."""
    free, waiting = scene.partition(), scene.batch("kd")
    scene.write(partition, *(scene.batch("k" * 10) for _ in range(10)))
    scene.write(free, waiting)
    connection = scene.connect(start_weir(pipeline(partition, "fetch")))
    registry.stop()
    request = fetch_request({partition: 0, free: 0}, max_bytes=10_000)
    answers = (connection.call(FETCH, FETCH_VERSION, request) for _ in range(5))
    records = next(filter(None, (outcome(answer, free)["records"] for answer in answers)), None)
    assert data_records(read_batches(records)) == waiting.records


def test_a_schema_that_the_registry_calls_unknown_makes_a_bad_record(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    (kept,) = scene.orders("k")
    assert kept.value
    by_id = Record(orders.frame(4242, kept.value[5:]))
    by_guid = Record(kept.value[5:], headers=((SCHEMA_HEADER, b"\x01" + uuid.UUID(int=7).bytes),))
    connection = scene.connect(start_weir(pipeline(partition)))
    answer = connection.produce(partition, Batch([by_id, kept, by_guid]))
    assert answer["error"] == Error.INVALID_RECORD
    assert [bad["index"] for bad in answer["record_errors"]] == [0, 2]
    assert "4242" in answer["record_errors"][0]["message"]


def test_a_schema_that_was_unknown_is_found_once_it_is_registered(
    scene: Scene, start_weir: StartWeir, registry: Registry, partition: Partition
) -> None:
    connection = scene.connect(start_weir(pipeline(partition)))
    early = Batch([Record(orders.encode(orders.generate(1)[0], scene.schema_id + 1))])
    assert connection.produce(partition, early)["error"] == Error.INVALID_RECORD
    registry.register("orders-value", orders.SCHEMA | {"doc": "the same fields under a new id"})
    until(lambda: connection.produce(partition, early)["error"] == Error.NONE, "a new look", 30)


@pytest.mark.parametrize("on", SIDES)
def test_a_registry_node_that_is_behind_makes_no_record_bad(
    scene: Scene, start_weir: StartWeir, registry: Registry, partition: Partition, on: Side
) -> None:
    connection = scene.connect(start_weir(pipeline(partition, on, extra='on_error = "skip"')))
    registry.lag = 0.3
    convert, plain = register_variant(registry, "shop"), scene.batch("kdk")
    sent = Batch([convert(record) for record in plain.records])
    assert connection.produce(partition, sent)["error"] == Error.NONE
    passed = data_records(read_batches(connection.fetch(partition)["records"]))
    assert passed == [convert(record) for record in scene.cleaned(plain)]


def test_a_flood_of_made_up_ids_is_asked_for_once_each(
    scene: Scene, start_weir: StartWeir, registry: Registry, partition: Partition
) -> None:
    """Each would otherwise be waited for, and asked for again."""
    weir = start_weir(pipeline(partition, extra='on_error = "skip"'))
    producer, good = scene.producer(weir, partition), scene.batch("k")
    made_up = [Record(orders.frame(number, b"x")) for number in range(1000, 2000)]
    floods = [producer.batch(made_up[at : at + 50]) for at in range(0, len(made_up), 50)]
    for batch in [*floods, producer.batch(good.records)]:
        producer.deliver(batch)
    assert scene.stored(partition) == scene.cleaned(good)
    # One lookup is two requests: with the subject, and without.
    assert registry.requests["/schemas/ids/1999"] == 2
