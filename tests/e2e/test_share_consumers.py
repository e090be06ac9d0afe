"""No run of dropped records stalls a real share consumer that waits long in each poll."""

from contextlib import closing

import pytest
from confluent_kafka import ShareConsumer

from harness import orders, records
from harness.cluster import Cluster
from harness.java import java_command
from harness.process import Process
from harness.wait import TIMEOUT
from harness.weir import StartWeir, Weir


class Quiet:
    """A topic on which each stretch of orders is fetched before the next is written."""

    def __init__(self, cluster: Cluster, weir: Weir, topic: str, schema_id: int) -> None:
        self._cluster, self._weir, self._topic, self._schema_id = cluster, weir, topic, schema_id
        self.placed: list[orders.Order] = []

    def place(self, count: int, drop_rate: float) -> None:
        more = orders.generate(count, first_id=len(self.placed), drop_rate=drop_rate)
        self.placed += more
        records.produce(self._cluster.bootstrap, self._topic, orders.records(more, self._schema_id))

    def seen(self) -> float:
        return self._weir.metrics().total("weir_records_total")


@pytest.fixture
def weir(cluster: Cluster, start_weir: StartWeir, topic: str) -> Weir:
    cluster.configure_group(topic, {"share.auto.offset.reset": "earliest"})
    return start_weir(orders.pipeline(topic, "fetch"))


def test_the_console_share_consumer_gets_past_dropped_records(
    cluster: Cluster,
    weir: Weir,
    topic: str,
    schema_id: int,
    tmp_path_factory: pytest.TempPathFactory,
) -> None:
    arguments = f"--bootstrap-server {weir.bootstrap} --topic {topic} --group {topic}"
    arguments += " --formatter-property print.key=true --formatter-property print.value=false"
    command = java_command(
        "org.apache.kafka.tools.consumer.ConsoleShareConsumer", *arguments.split()
    )
    console = Process(command, tmp_path_factory.mktemp("console") / "log")
    quiet = Quiet(cluster, weir, topic, schema_id)
    try:
        # The run is longer than the broker's window of records in flight.
        for count, drop_rate in [(1, 1), (1, 0), (5000, 1), (1, 0)]:
            quiet.place(count, drop_rate)
            console.until(lambda: quiet.seen() >= len(quiet.placed), "the orders to be fetched")
        console.until(lambda: "5002" in console.log().split(), "the last order")
    finally:
        console.kill()
    assert [line for line in console.log().splitlines() if line.isdigit()] == ["1", "5002"]
    assert quiet.seen() == len(quiet.placed), "some record came twice"


def test_librdkafkas_share_consumer_gets_past_dropped_records_in_one_poll(
    cluster: Cluster, weir: Weir, topic: str, schema_id: int
) -> None:
    quiet = Quiet(cluster, weir, topic, schema_id)
    settings = {"bootstrap.servers": weir.bootstrap, "group.id": topic}
    with closing(ShareConsumer(settings)) as consumer:
        consumer.subscribe([topic])
        for dropped in (1, 5000):
            quiet.place(dropped, 1)
            quiet.place(1, 0)
            keys = [message.key() for message in consumer.poll(TIMEOUT)]
            assert keys == [b"%d" % (len(quiet.placed) - 1)]
    assert quiet.seen() == len(quiet.placed), "some record came twice"
