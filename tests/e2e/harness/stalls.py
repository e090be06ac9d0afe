"""Tells whether weir holds a consumer back."""

from contextlib import closing

from confluent_kafka import TopicPartition

from harness.records import Record, new_consumer, poll
from harness.wait import until
from harness.weir import Weir


def waits(weir: Weir, topic: str, reason: str) -> bool:
    """Returns whether a consumer from the start gets nothing, and no error, for this reason."""

    def stalls() -> float:
        return weir.metrics().total("weir_fetch_stalls_total", reason=reason)

    before, received = stalls(), list[Record]()
    with closing(new_consumer(weir.bootstrap)) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])

        def has_ended() -> bool:
            received.extend(poll(consumer))
            return bool(received) or stalls() >= before + 2

        until(has_ended, "records, or stalls")
    return not received
