"""Orders through a pipeline, against HAProxy only relaying the same batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benches import load, machine, relays, workloads
from benches.relays import HAPROXY, Relay
from benches.results import Row, Series
from benches.rig import Rig
from benches.workloads import FILTER_AND_MASK, Steps, Writer
from harness.flows import pipeline

ORDERS = 8192
BATCH = 256
# By the records in a batch.
REQUESTS = {BATCH: 2000, 16: 8000, 1: 10_000}
UNIT = "CPU ns per record"

THREE_MASKS = """steps = [
  { mask = { columns = ["card"], keep_last = 4 } },
  { mask = { columns = ["customer.email"] } },
  { mask = { columns = ["customer.name"] } },
]"""


@dataclass(frozen=True)
class Work:
    """A pipeline, and a file of orders with what it makes of them."""

    name: str
    toml: str
    orders: Path
    target: float


@dataclass(frozen=True)
class Comparison:
    """Pipelines that all get the same batches."""

    works: Sequence[Work]
    is_json: bool
    size: int = BATCH
    codec: str = "none"

    def batches(self, work: Work) -> load.Batches:
        return load.Batches(work.orders, self.size, self.codec)


Measured = tuple[Work, Series, Series]


def measure(rig: Rig) -> Iterator[Row]:
    """CPU per record of pipelines on produce, against HAProxy only relaying"""
    avro, json = _avro_works(rig), _json_works(rig)
    for work, ours, theirs in _produce(rig, Comparison(avro, is_json=False)):
        yield Row(work.name, UNIT, ours, theirs, at_most=work.target)
    for size, target in [(16, 1.3), (1, 1.2)]:
        for work, ours, theirs in _produce(rig, Comparison(avro[:1], is_json=False, size=size)):
            yield Row(f"{work.name}, batches of {size}", UNIT, ours, theirs, at_most=target)
    for work, ours, theirs in _produce(rig, Comparison(json, is_json=True)):
        yield Row(work.name, UNIT, ours, theirs, at_most=work.target)


def measure_lz4(rig: Rig) -> Iterator[Row]:
    """The same on batches in lz4, which HAProxy does not open"""
    for works, is_json in [(_avro_works(rig), False), (_json_works(rig), True)]:
        for work, ours, theirs in _produce(rig, Comparison(works, is_json, codec="lz4")):
            yield Row(f"{work.name}, lz4", UNIT, ours, theirs)


def measure_fetch(rig: Rig) -> Iterator[Row]:
    """The same pipelines on fetch"""
    for works, is_json in [(_avro_works(rig), False), (_json_works(rig), True)]:
        for work, ours, theirs in _fetch(rig, Comparison(works, is_json)):
            yield Row(f"{work.name}, on fetch", UNIT, ours, theirs)


def _orders(rig: Rig, sent: Writer, steps: Steps, written: Writer) -> Path:
    outcomes = workloads.outcomes(ORDERS, sent, steps, written)
    return workloads.write(rig.folder / rig.name("orders"), outcomes)


def _avro_works(rig: Rig) -> list[Work]:
    converted = _orders(rig, workloads.avro_writer(rig.schema_id), dict, workloads.avro_as_json)
    return [
        Work("Filter and mask Avro", FILTER_AND_MASK, rig.orders, 1.6),
        Work("Avro to JSON", 'steps = []\noutput.format = "json"', converted, 5),
    ]


def _json_works(rig: Rig) -> list[Work]:
    schema_id = rig.registry.register("json-value", workloads.JSON_SCHEMA, schema_type="JSON")
    writer = workloads.json_writer(schema_id)
    listed: list[tuple[str, str, Steps, float]] = [
        ("Filter and mask JSON", FILTER_AND_MASK, workloads.filter_and_mask, 2),
        ("Three mask steps on JSON", THREE_MASKS, workloads.mask_three, 3),
        ("`validate` under a JSON Schema", "steps = [{ validate = true }]", dict, 4),
    ]
    return [
        Work(name, toml, _orders(rig, writer, steps, writer), target)
        for name, toml, steps, target in listed
    ]


def _produce(rig: Rig, comparison: Comparison) -> Iterator[Measured]:
    requests = rig.size.of(REQUESTS[comparison.size])

    def cost(relay: Relay, work: Work, is_relayed: bool) -> float:
        with rig.topic(is_json=comparison.is_json) as topic:
            batches = comparison.batches(work)
            # The first requests to a new topic look its schema and its limits up.
            first = load.produce(relay.address, topic, batches, 2)
            spent = machine.stopwatch(relay.process)
            produced = load.produce(relay.address, topic, batches, requests)
            seconds = spent()
            written = first.sent + produced.sent if is_relayed else first.kept + produced.kept
            rig.expect(topic, written)
        return seconds * 1e9 / produced.sent.records

    return _compare(rig, comparison, "produce", cost)


def _fetch(rig: Rig, comparison: Comparison) -> Iterator[Measured]:
    requests = rig.size.of(REQUESTS[comparison.size])
    with ExitStack() as topics:
        stored = {}
        for work in comparison.works:
            topic = topics.enter_context(rig.topic(is_json=comparison.is_json))
            stored[work] = (
                topic,
                load.produce(rig.broker, topic, comparison.batches(work), requests),
            )

        def cost(relay: Relay, work: Work, is_relayed: bool) -> float:
            topic, produced = stored[work]
            spent = machine.stopwatch(relay.process)
            found = load.fetch(relay.address, topic)
            assert found == (produced.sent if is_relayed else produced.kept), work.name
            return spent() * 1e9 / produced.sent.records

        yield from _compare(rig, comparison, "fetch", cost)


def _compare(
    rig: Rig, comparison: Comparison, on: str, cost: Callable[[Relay, Work, bool], float]
) -> Iterator[Measured]:
    """Lets a weir for each work, and one HAProxy, take turns."""
    with ExitStack() as running:
        haproxy = running.enter_context(relays.haproxy(rig))
        sides = {HAPROXY: partial(cost, haproxy, comparison.works[0], True)}
        for work in comparison.works:
            weir = running.enter_context(relays.weir(rig, pipeline("plain-*", work.toml, on)))
            sides[work.name] = partial(cost, weir, work, False)
        costs = rig.turns(sides)
    for work in comparison.works:
        yield work, Series("weir", costs[work.name].samples), costs[HAPROXY]
