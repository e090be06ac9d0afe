"""Far from the broker, a producer's rate depends on how many batches weir keeps in flight."""

from collections.abc import Iterator

from benches import load, relays
from benches.relays import HAPROXY
from benches.results import Row
from benches.rig import FILTERED, FILTERING, Rig

ROUND_TRIP_MS = 10
REQUESTS = 500
BATCH = 64


def measure(rig: Rig) -> Iterator[Row]:
    """One idempotent partition through a filter, 10 ms from the broker, against HAProxy"""
    batches, requests = load.Batches(rig.orders, BATCH), rig.size.of(REQUESTS)

    def rate(address: str, is_filtered: bool) -> float:
        with rig.topic(FILTERED) as topic:
            produced = load.produce(address, topic, batches, requests)
            rig.expect(topic, produced.kept if is_filtered else produced.sent)
        return produced.rate

    with (
        rig.distant_broker(ROUND_TRIP_MS) as distant,
        relays.weir(rig, FILTERING, distant) as weir,
        relays.haproxy(rig, distant) as haproxy,
    ):
        ours, theirs = rig.turns(
            {
                "weir": lambda: rate(weir.address, is_filtered=True),
                HAPROXY: lambda: rate(haproxy.address, is_filtered=False),
            }
        ).values()
    work = f"Filter and mask, {ROUND_TRIP_MS} ms from the broker"
    yield Row(work, "records a second", ours, theirs, at_least=0.9)
