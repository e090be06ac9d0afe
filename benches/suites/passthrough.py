"""Records that no pipeline matches, through weir and through HAProxy."""

from collections.abc import Iterator, Mapping
from functools import partial

from benches import load, machine, relays
from benches.relays import HAPROXY, Relay
from benches.results import Row, Series
from benches.rig import FILTERED, FILTERING, Rig
from benches.workloads import FILTER_AND_MASK, OPAQUE_BYTES
from harness.flows import pipeline

REQUESTS = 12_000
BATCH = 16
# A fetch costs far less than the produce of the same bytes.
READS = 3

PLAIN, BESIDE, TUNED = "weir", "weir with pipelines", f"{HAPROXY}, 256 KiB buffers"
OTHER_TOPICS = FILTERING + pipeline(f"{FILTERED}-*", FILTER_AND_MASK, on="fetch", name="fetched")
LARGE_BUFFERS = "tune.bufsize 262144"
UNIT = "CPU ms per GB"


def measure(rig: Rig) -> Iterator[Row]:
    """CPU per GB of 1 KB records that no pipeline matches, against HAProxy"""
    with (
        relays.weir(rig) as plain,
        relays.weir(rig, OTHER_TOPICS) as beside,
        relays.haproxy(rig) as haproxy,
        relays.haproxy(rig, tuning=LARGE_BUFFERS) as tuned,
    ):
        sides = {PLAIN: plain, BESIDE: beside, HAPROXY: haproxy, TUNED: tuned}
        produced, fetched = _compare(rig, sides)

    for work, costs, alone, with_others in [
        ("Produce", produced, 0.95, 1.1),
        ("Fetch", fetched, 0.25, 0.8),
    ]:
        label = f"Pass-through {work.lower()}, CPU"
        yield Row(work, UNIT, costs[PLAIN], costs[HAPROXY], at_most=alone, headline=label)
        beside_others = f"{work}, with pipelines on other topics"
        yield Row(beside_others, UNIT, costs[BESIDE], costs[HAPROXY], at_most=with_others)
        yield Row(work, UNIT, costs[PLAIN], costs[TUNED])


def measure_tls(rig: Rig) -> Iterator[Row]:
    """The same with TLS on both sides, against HAProxy with TLS"""
    with relays.weir_with_tls(rig) as weir, relays.haproxy(rig, tls=True) as haproxy:
        produced, fetched = _compare(rig, {PLAIN: weir, f"{HAPROXY} with TLS": haproxy})
    for work, costs, target in [("Produce", produced, 0.85), ("Fetch", fetched, 0.55)]:
        ours, theirs = costs.values()
        yield Row(f"{work}, with TLS on both sides", UNIT, ours, theirs, at_most=target)


def _compare(rig: Rig, sides: Mapping[str, Relay]) -> tuple[dict[str, Series], dict[str, Series]]:
    """What it costs each side to produce, and to fetch."""
    batches, requests = load.Batches(rig.opaque, BATCH), rig.size.of(REQUESTS)

    def per_gb(seconds: float, records: int) -> float:
        return seconds * 1e3 / (records * OPAQUE_BYTES / 1e9)

    def produce(relay: Relay) -> float:
        with rig.topic() as topic:
            spent = machine.stopwatch(relay.process)
            sent = load.produce(relay.address, topic, batches, requests, 1, relay.authority).sent
            cost = per_gb(spent(), sent.records)
            rig.expect(topic, sent)
        return cost

    def fetch(relay: Relay, topic: str, stored: load.Contents) -> float:
        spent = machine.stopwatch(relay.process)
        for _ in range(READS):
            found = load.fetch(relay.address, topic, relay.authority)
            assert found == stored, "other records were fetched"
        return per_gb(spent(), READS * stored.records)

    produced = rig.turns({name: partial(produce, relay) for name, relay in sides.items()})
    with rig.topic() as topic:
        stored = load.produce(rig.broker, topic, batches, requests).sent
        reads = {name: partial(fetch, relay, topic, stored) for name, relay in sides.items()}
        return produced, rig.turns(reads)
