"""Every client at its default settings, with full batches, and the offsets that each is told."""

import random
from base64 import b85encode

import pytest

from clients.matrix import Traffic, every_client
from harness import drivers, orders, records
from harness.cluster import Cluster
from harness.drivers import Client
from harness.wait import until
from harness.weir import StartWeir

DOUBLE_NOTE = """{ with_columns = { note = "note || reverse(note)" } }"""


@every_client
@pytest.mark.parametrize("drop_rate", [0, 0.2], ids=["grows", "drops-and-grows"])
def test_batches_that_grow_are_written_once_and_in_order(
    client: Client,
    cluster: Cluster,
    topic: str,
    start_weir: StartWeir,
    schema_id: int,
    drop_rate: float,
) -> None:
    steps = [*([orders.FILTER] if drop_rate else []), orders.MASK, DOUBLE_NOTE]
    weir = start_weir(orders.pipeline(topic, steps=steps))
    rng = random.Random(0)
    # Large enough that any client fills a batch before it sends one.
    placed = [
        order | {"note": b85encode(rng.randbytes(7200)).decode()}
        for order in orders.generate(500, drop_rate=drop_rate)
    ]
    sent = orders.records(placed, schema_id)
    doubled = [order | {"note": order["note"] + order["note"][::-1]} for order in placed]
    expected = orders.expected(doubled, schema_id)

    # Only kafkajs reads `batch_bytes` then: it leaves batching to the application.
    with drivers.Producer(
        client, weir.bootstrap, topic, sent, defaults=True, batch_bytes=980_000
    ) as producer:
        assert not producer.finish().problems, str(producer)

    # By default, kafka-go asks for no response.
    until(lambda: len(cluster.read(topic)) >= len(expected), "the last records")
    assert cluster.read(topic) == expected
    assert drivers.consume(client, weir.bootstrap, topic, len(expected)) == expected


@pytest.mark.smoke
@pytest.mark.parametrize(
    "settings",
    [{"enable.idempotence": False}, {}, {"compression.type": "lz4"}],
    ids=["plain", "idempotent", "lz4"],
)
def test_librdkafkas_full_batches_pass_an_hmac(
    cluster: Cluster, topic: str, start_weir: StartWeir, settings: records.Settings
) -> None:
    hmac = """{ mask = { columns = ["card"], with = "hmac", key = "0123456789abcdef" } }"""
    weir = start_weir(orders.pipeline(topic, steps=[hmac], extra='input.format = "json"'))
    cards = [",".join(f'"{n}-{place}"' for place in range(10)) for n in range(30_000)]
    sent = [records.Record(b"%d" % n, f'{{"card":[{c}]}}'.encode()) for n, c in enumerate(cards)]

    records.produce(weir.bootstrap, topic, sent, {"linger.ms": 1000, **settings})

    assert [record.key for record in cluster.read(topic)] == [record.key for record in sent]
    assert weir.metrics().total("weir_split_batches_total") > 0


@every_client
def test_a_producer_is_told_the_right_offset_or_a_negative_one(
    client: Client, cluster: Cluster, topic: str, start_weir: StartWeir, schema_id: int
) -> None:
    weir = start_weir(orders.pipeline(topic))
    traffic = Traffic(schema_id)
    steps: list[drivers.Step] = []
    for stretch in (traffic.mixed(200), traffic.dropped(200), traffic.kept(200)):
        steps += [*stretch, "flush"]

    with drivers.Producer(client, weir.bootstrap, topic, steps) as producer:
        assert not producer.finish().problems, str(producer)

    stored = {record.key: record.offset for record in cluster.read(topic)}
    told = {producer.sent[index].key: at for index, at in producer.offsets.items() if at >= 0}
    assert told.items() <= stored.items()
    assert told.keys() >= {record.key for record in producer.sent[-200:]}
