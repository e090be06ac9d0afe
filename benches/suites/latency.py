"""What a relay adds to the round trip of a produce request with one order."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

from benches import load, relays
from benches.relays import HAPROXY
from benches.results import Row, Series
from benches.rig import FILTERED, FILTERING, Rig

REQUESTS = 4000
PERCENTILES = ("p50", "p99")


@dataclass(frozen=True)
class Route:
    address: str
    is_filtered: bool = False


def round_trips(rig: Rig, routes: Mapping[str, Route], requests: int) -> dict[str, list[Series]]:
    """For each percentile, the µs of each route. The first round only warms up."""
    order = load.Batches(rig.kept_orders, 1)
    with ExitStack() as topics:
        ways = [
            (way.address, topics.enter_context(rig.topic(FILTERED if way.is_filtered else "plain")))
            for way in routes.values()
        ]
        rounds = [load.round_trips(ways, order, requests) for _ in range(1 + rig.size.rounds)]
        by_route = dict(zip(routes, zip(*rounds, strict=True), strict=True))
        for (name, runs), (_, topic) in zip(by_route.items(), ways, strict=True):
            written = (run.kept if routes[name].is_filtered else run.sent for run in runs)
            rig.expect(topic, sum(written, load.Contents()))
    return {
        percentile: [
            Series(name, [run.percentiles[percentile] for run in runs[1:]])
            for name, runs in by_route.items()
        ]
        for percentile in PERCENTILES
    }


def measure(rig: Rig) -> Iterator[Row]:
    """Time added to one produce round trip, against HAProxy"""
    with (
        relays.haproxy(rig) as haproxy,
        relays.weir(rig) as plain,
        relays.weir(rig, FILTERING) as filtering,
    ):
        routes = {
            "No relay": Route(rig.broker),
            HAPROXY: Route(haproxy.address),
            "weir": Route(plain.address),
            "weir with a pipeline": Route(filtering.address, is_filtered=True),
        }
        times = round_trips(rig, routes, rig.size.of(REQUESTS))

    for percentile, (direct, *relayed) in times.items():
        theirs, passed, filtered = (_less(series, direct) for series in relayed)
        label = "Added latency, p50" if percentile == "p50" else None
        unit = "µs added"
        work, target = f"Pass-through, {percentile}", 0.8 if percentile == "p50" else 1.1
        yield Row(work, unit, passed, theirs, at_most=target, headline=label)
        yield Row(f"Filter and mask, {percentile}", unit, filtered, theirs, at_most=2)
        yield Row(f"Whole pass-through round trip, {percentile}", "µs", relayed[1], direct)


def _less(series: Series, floor: Series) -> Series:
    pairs = zip(series.samples, floor.samples, strict=True)
    return Series(series.name, [whole - part for whole, part in pairs])
