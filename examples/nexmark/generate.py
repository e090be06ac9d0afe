"""Creates the topics of the Nexmark example, and fills them with people, auctions and bids."""

import argparse
import itertools
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

SCHEMAS = {"people": "person", "auctions": "auction", "bids": "bid", "labels": "label"}
PARTITIONS = 2

# A run of a few thousand events crosses midnight.
START = datetime(2026, 1, 1, 23, 55, tzinfo=UTC)
STEP = timedelta(milliseconds=150)
PLACES = [("Portland", "OR"), ("Boise", "ID"), ("Fresno", "CA"), ("Tucson", "AZ"), ("Reno", "NV")]
CHANNELS = ["App", "Search", "Social", "partner-1", "partner-2"]


class Event(NamedTuple):
    topic: str
    key: int
    row: dict[str, Any]


class Site:
    """Makes events that refer to recent people and auctions."""

    def __init__(self, seed: int) -> None:
        self._random = Random(seed)
        self._last = dict.fromkeys(SCHEMAS, 0)

    def person(self, time: datetime) -> Event:
        number = self._next("people")
        city, state = self._random.choice(PLACES)
        row = {"id": number, "name": f"Person {number}", "city": city, "state": state, "ts": time}
        return Event("people", number, row)

    def auction(self, time: datetime) -> Event:
        number, rng = self._next("auctions"), self._random
        row = {
            "id": number,
            "item": f"Item {number}",
            # The first person is a dealer.
            "seller": rng.choice([1, self._recent("people", 3), self._recent("people", 20)]),
            "category": rng.randint(10, 13),
            "ts": time,
            "expires": time + timedelta(seconds=rng.randint(5, 120)),
        }
        return Event("auctions", number, row)

    def bid(self, time: datetime) -> Event:
        rng = self._random
        path = "/".join(rng.choices(["art", "books", "cars", "toys"], k=3))
        query = rng.choice(["", f"&channel_id={rng.randrange(10, 99)}"])
        row = {
            "auction": self._recent("auctions", 15),
            "bidder": self._recent("people", 25),
            # Round prices often tie.
            "price": rng.randint(10, 99) * 10 ** rng.randint(1, 6),
            "channel": rng.choice(CHANNELS),
            "url": f"https://auctions.example/{path}/item?page=1{query}",
            "extra": "".join(rng.choices("abcd", k=12)),
            "ts": time,
        }
        return Event("bids", self._next("bids"), row)

    def _next(self, topic: str) -> int:
        self._last[topic] += 1
        return self._last[topic]

    def _recent(self, topic: str, count: int) -> int:
        return max(1, self._last[topic] - self._random.randrange(count))


def events(count: int, seed: int = 1) -> Iterator[Event]:
    """Of each 50 events, one is a person, three are auctions and the others are bids."""
    site = Site(seed)
    yield from (Event("labels", key, {"text": f"Label {key}"}) for key in range(90))
    kinds = itertools.cycle([site.person, *[site.auction] * 3, *[site.bid] * 46])
    yield from (next(kinds)(START + number * STEP) for number in range(count))
    # A much later event in every partition closes the windows.
    later = START + count * STEP + timedelta(hours=10)
    for kind in (site.person, site.auction, site.bid):
        yield from (kind(later + number * STEP) for number in range(PARTITIONS))


def write(bootstrap: str, registry_url: str, prefix: str, all_events: Iterable[Event]) -> None:
    admin = AdminClient({"bootstrap.servers": bootstrap})
    topics = [NewTopic(f"{prefix}-{topic}", PARTITIONS) for topic in SCHEMAS]
    for created in admin.create_topics(topics).values():
        created.result()
    registry = SchemaRegistryClient({"url": registry_url})
    serializers = {
        topic: AvroSerializer(registry, Path(__file__).with_name(f"{name}.avsc").read_text())
        for topic, name in SCHEMAS.items()
    }
    producer = Producer({"bootstrap.servers": bootstrap, "queue.buffering.max.messages": 0})
    for topic, key, row in all_events:
        name = f"{prefix}-{topic}"
        value = serializers[topic](row, SerializationContext(name, MessageField.VALUE))
        producer.produce(name, value, str(key), partition=key % PARTITIONS)
    if unsent := producer.flush(60):
        raise SystemExit(f"{unsent} events were not written")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bootstrap-servers", default="localhost:9092")
    parser.add_argument("--schema-registry-url", default="http://localhost:8081")
    parser.add_argument("--events", type=int, default=100_000)
    options = parser.parse_args()
    write(options.bootstrap_servers, options.schema_registry_url, "nexmark", events(options.events))


if __name__ == "__main__":
    main()
