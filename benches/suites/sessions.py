"""What each fetch of a Java consumer moves, where nearly all of its partitions are quiet."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from benches import workloads
from benches.results import Row
from benches.rig import Rig
from benches.workloads import FILTER_AND_MASK
from harness import records
from harness.flows import pipeline
from harness.java import java_command
from harness.process import Process
from harness.wait import TIMEOUT
from harness.weir import Weir

PARTITIONS = 500
RECORDS = 100


@contextmanager
def _consumer(rig: Rig, weir: Weir, topic: str) -> Iterator[Process]:
    """Kafka's console consumer, at its default settings. It prints a line for each record."""
    arguments = ["--bootstrap-server", weir.bootstrap, "--topic", topic, "--from-beginning"]
    for setting in ("print.value=false", "print.offset=true"):
        arguments += ["--formatter-property", setting]
    command = java_command("org.apache.kafka.tools.consumer.ConsoleConsumer", *arguments)
    process = Process(command, rig.new_folder("consumer") / "consumer.log")
    try:
        yield process
    finally:
        process.kill()


def measure(rig: Rig) -> Iterator[Row]:
    """Bytes for each fetch of a Java consumer behind a pipeline, against weir with none"""
    orders = workloads.avro_orders(rig.schema_id, 100)
    order = next(value for value, kept in orders if kept)
    partitions = max(rig.size.of(PARTITIONS), 2)
    producer = records.new_producer(rig.broker)

    def traffic(weir: Weir) -> tuple[float, float]:
        metrics = weir.metrics()
        fetches = metrics.total("weir_requests_total", api="Fetch")
        return metrics.total("weir_received_bytes_total"), fetches

    def bytes_per_fetch(weir: Weir, topic: str, consumer: Process) -> float:
        def printed() -> int:
            return consumer.log().count("Offset:")

        def pass_order(partition: int) -> None:
            before = printed()
            producer.produce(topic, order, partition=partition)
            assert producer.flush(TIMEOUT) == 0
            consumer.until(lambda: printed() > before, "the consumer to get the order")

        bytes_before, fetches_before = traffic(weir)
        # One at a time, or the side that fetches less often would have more orders in each fetch.
        for number in range(rig.size.of(RECORDS)):
            pass_order(number % 2)
        total, fetches = traffic(weir)
        return (total - bytes_before) / max(fetches - fetches_before, 1)

    with ExitStack() as running:
        sides = {}
        fetching = pipeline("plain-*", FILTER_AND_MASK, on="fetch")
        for name, toml in {"weir": fetching, "weir with no pipeline": ""}.items():
            topic = running.enter_context(rig.topic(partitions=partitions))
            weir = running.enter_context(rig.weir(toml))
            consumer = running.enter_context(_consumer(rig, weir, topic))
            sides[name] = partial(bytes_per_fetch, weir, topic, consumer)
        ours, theirs = rig.turns(sides).values()
    work = f"A Java consumer on {partitions} mostly quiet partitions"
    yield Row(work, "bytes per fetch", ours, theirs, at_most=1.5)
