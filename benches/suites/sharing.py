"""How weir shares out its cores.

The heavy load here is gzip batches that a filter drops whole. They keep weir busy and leave the
broker and the load generator all but idle, so that weir is the limit even on a small machine.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from benches import load, relays
from benches.results import Row
from benches.rig import FILTERING, Rig
from benches.suites.latency import Route, round_trips
from harness.flows import pipeline

DROPPED = "dropped"
DROPPING = pipeline(f"{DROPPED}-*", 'steps = [{ filter = "amount < 0" }]', name=DROPPED)
# About 60 KB of orders, which weir handles on an I/O thread, and 1 MB, which it hands to another.
BATCH, LARGE_BATCH = 256, 4096
PROBES = 1000
CONNECTIONS = 8
REQUESTS = 600


def measure_neighbour(rig: Rig) -> Iterator[Row]:
    """Round trips beside a busy connection, against those through another weir meanwhile"""
    with (
        relays.weir(rig, FILTERING + DROPPING) as shared,
        relays.weir(rig, FILTERING) as apart,
        rig.topic(DROPPED) as topic,
    ):
        routes = {
            "weir": Route(shared.address, is_filtered=True),
            "Another weir": Route(apart.address, is_filtered=True),
        }
        for size in (BATCH, LARGE_BATCH):
            with load.flooding(shared.address, topic, load.Batches(rig.orders, size, "gzip")):
                times = round_trips(rig, routes, rig.size.of(PROBES))
            for percentile, (ours, theirs) in times.items():
                work = f"Round trip beside a flood in batches of {size:,}, {percentile}"
                yield Row(work, "µs", ours, theirs, at_most=2)


def measure_cores(rig: Rig) -> Iterator[Row]:
    """The rate of a weir that may use two cores, against one that may use one"""
    cores = sorted(os.sched_getaffinity(0))
    assert len(cores) >= 2, "this takes two cores"
    batches, requests = load.Batches(rig.orders, BATCH, "gzip"), rig.size.of(REQUESTS)

    def rate(address: str, topic: str) -> float:
        return load.produce(address, topic, batches, requests, CONNECTIONS).rate

    with rig.topic(DROPPED) as topic, ExitStack() as running:
        sides = {}
        for name, allowed in [("Two cores", cores[:2]), ("One core", cores[:1])]:
            with _children_on(allowed):
                weir = running.enter_context(relays.weir(rig, DROPPING))
            sides[name] = partial(rate, weir.address, topic)
        two, one = rig.turns(sides).values()
        rig.expect(topic, load.Contents())
    yield Row("Two cores", "records a second", two, one, at_least=1.8)


@contextmanager
def _children_on(cores: list[int]) -> Iterator[None]:
    """Set before weir starts, since it sizes its pools by the cores that it may use."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
