"""How weir shares out its cores.

The heavy load here is gzip batches that a filter drops whole. They keep weir busy and leave the
broker and the load generator all but idle, so that weir is the limit even on a small machine.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from benches import load, relays
from benches.relays import Relay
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
REQUESTS = 1200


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

    def rate(weirs: list[Relay], topic: str) -> float:
        def share(weir: Relay) -> float:
            connections = CONNECTIONS // len(weirs)
            return load.produce(weir.address, topic, batches, requests, connections).rate

        with ThreadPoolExecutor(len(weirs)) as pool:
            return len(weirs) * min(pool.map(share, weirs))

    with rig.topic(DROPPED) as topic, ExitStack() as running:

        def weir_on(*allowed: int) -> Relay:
            with _children_on(list(allowed)):
                return running.enter_context(relays.weir(rig, DROPPING))

        first, second = weir_on(cores[0]), weir_on(cores[1])
        sides = {
            "Two cores": [weir_on(*cores[:2])],
            "One core": [first],
            # They share nothing, so this is what the machine has left beside the load generator.
            "Two weirs, each on one core": [first, second],
        }
        turns = {name: partial(rate, weirs, topic) for name, weirs in sides.items()}
        two, one, apart = rig.turns(turns).values()
        rig.expect(topic, load.Contents())
    yield Row("Two cores", "records a second", two, one, at_least=1.8)
    yield Row("Two cores", "records a second", two, apart)


@contextmanager
def _children_on(cores: list[int]) -> Iterator[None]:
    """Set before weir starts, since it sizes its pools by the cores that it may use."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
