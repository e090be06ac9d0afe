"""Ten times the connections or partitions, each as busy as before, bring ten times the records."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from benches import load, machine, relays
from benches.relays import Relay
from benches.results import Row, Series
from benches.rig import FILTERED, FILTERING, Rig

FEW, MANY = 10, 100
REQUESTS = 150
BATCH = 16


def measure(rig: Rig) -> Iterator[Row]:
    """CPU of a filter and a mask with ten times the connections, and ten times the partitions"""
    with relays.weir(rig, FILTERING) as weir:
        for kind, few, many in [
            ("connections", (FEW, 1), (MANY, 1)),
            ("partitions", (1, FEW), (1, MANY)),
        ]:
            ours, theirs = _compare(rig, weir, {f"{MANY} {kind}": many, f"{FEW} {kind}": few})
            yield Row(f"Ten times the {kind}", "CPU ms", ours, theirs, at_most=10)


def _compare(rig: Rig, weir: Relay, shapes: dict[str, tuple[int, int]]) -> list[Series]:
    """Each shape is a number of connections and a number of partitions."""
    batches, requests = load.Batches(rig.orders, BATCH), rig.size.of(REQUESTS)
    kept: dict[str, load.Contents] = {}

    def cost(topic: str, connections: int) -> float:
        spent = machine.stopwatch(weir.process)
        produced = load.produce(weir.address, topic, batches, requests, connections)
        kept[topic] = kept.get(topic, load.Contents()) + produced.kept
        return spent() * 1e3

    with ExitStack() as topics:
        sides = {
            name: partial(cost, topics.enter_context(rig.topic(FILTERED, partitions)), connections)
            for name, (connections, partitions) in shapes.items()
        }
        costs = rig.turns(sides)
        for topic, contents in kept.items():
            rig.expect(topic, contents)
    return list(costs.values())
