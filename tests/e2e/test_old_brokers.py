"""Pipelines work in front of brokers that offer only old versions, as Event Hubs does."""

import pytest

from clients.matrix import Traffic
from harness import drivers, orders
from harness.drivers import Client
from harness.raw_broker import fail_produce
from harness.raw_client import Connection, Partition
from harness.raw_messages import (
    DESCRIBE_CONFIGS,
    FETCH,
    INIT_PRODUCER_ID,
    METADATA,
    PRODUCE,
    Error,
)
from harness.raw_scene import Scene, dead_lettering, pipeline
from harness.weir import StartWeir

DESCRIBE_PRODUCERS = 61
NONE = -1
CAPS = {
    "event-hubs": {
        METADATA.key: 5,
        PRODUCE.key: 7,
        FETCH.key: 6,
        INIT_PRODUCER_ID.key: 0,
        DESCRIBE_CONFIGS.key: NONE,
        DESCRIBE_PRODUCERS: NONE,
    },
    "no-topic-ids": {METADATA.key: 8},
    "no-lookup-by-id": {METADATA.key: 11},
}


@pytest.fixture
def partition(scene: Scene) -> Partition:
    return scene.partition(config={"max.message.bytes": "20000"})


@pytest.mark.parametrize("caps", CAPS)
@pytest.mark.parametrize("client", [drivers.JAVA, drivers.LIBRDKAFKA], ids=str)
def test_records_are_produced_and_fetched_through_pipelines(
    scene: Scene, start_weir: StartWeir, partition: Partition, client: Client, caps: str
) -> None:
    broker, topic = scene.fake_broker(), partition.topic
    broker.cap_versions(CAPS[caps])
    pad = """{ set_headers = { padding = "repeat('x', 500)" } }"""
    toml = orders.pipeline(topic, steps=[orders.FILTER, pad])
    toml += orders.pipeline(topic, "fetch", [orders.MASK], "on-fetch")
    weir = start_weir(toml, upstream=broker.bootstrap)
    traffic = Traffic(scene.schema_id)
    sent = traffic.mixed(500)

    drivers.produce(client, weir.bootstrap, topic, sent)

    expected = traffic.expected(sent)
    assert drivers.consume(client, weir.bootstrap, topic, len(expected)) == expected
    assert broker.unsupported == []


def test_a_client_that_may_not_write_causes_no_dead_letter_where_rights_are_not_reported(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    broker, dead = scene.fake_broker(), scene.partition()
    broker.cap_versions(CAPS["event-hubs"])
    toml = pipeline(partition, extra=dead_lettering(dead.topic))
    connection = scene.enter_context(Connection(start_weir(toml, upstream=broker.bootstrap).port))
    denied = Error.TOPIC_AUTHORIZATION_FAILED
    broker.once(PRODUCE, fail_produce(denied))
    assert connection.produce(partition, scene.batch("b"), version=7)["error"] == denied
    assert scene.stored(dead) == []
    assert connection.produce(partition, scene.batch("b"), version=7)["error"] == Error.NONE
    assert len(scene.stored(dead)) == 1


def test_a_forgotten_transaction_aborts_where_producers_cannot_be_described(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    broker = scene.fake_broker()
    broker.cap_versions({DESCRIBE_PRODUCERS: NONE})
    producer = scene.producer(None, partition, transactional=True)
    producer.begin()
    producer.move_to(start_weir(pipeline(partition), upstream=broker.bootstrap).port)
    assert producer.errors(producer.batch(scene.orders("kd"))) == [Error.UNKNOWN_PRODUCER_ID]
    assert broker.unsupported == []
