"""Measures the CPU and memory of the containers in deploy/kubernetes, beside their manifests'."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from confluent_kafka import OFFSET_END, TopicPartition

from harness import orders, records
from harness.cluster import Cluster
from harness.gateway import NAMES, Certificate
from harness.kubernetes import MANIFESTS, Pod, render
from harness.ports import HOST
from harness.process import Process
from harness.raw_messages import METADATA
from harness.registry import Registry
from harness.wait import until

RATE, SECONDS, PARTITIONS = 5_000, 15, 4
CROWD, CONNECTIONS = 24, 1_000
# Each batch of these is 16 MB before compression.
BULKY = {"compression.type": "zstd", "linger.ms": 500, "batch.size": 16 << 20}
BULKY |= {"message.max.bytes": 32 << 20}


@contextmanager
def measured(container: str, load: str, process: Process) -> Iterator[None]:
    proc = Path(f"/proc/{process.pid}")

    def cpu_seconds() -> float:
        fields = (proc / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    (proc / "clear_refs").write_text("5")  # Forgets the peak so far.
    began, before = time.monotonic(), cpu_seconds()
    yield
    millicores = (cpu_seconds() - before) / (time.monotonic() - began) * 1000
    peak = int((proc / "status").read_text().split("VmHWM:")[1].split()[0]) >> 10
    print(f"{container:<10}{load:<44}{millicores:>8.0f}m{peak:>8} MiB", flush=True)


def in_a_crowd(work: Callable[[], None]) -> None:
    with ThreadPoolExecutor(CROWD) as pool:
        for done in [pool.submit(work) for _ in range(CROWD)]:
            done.result()


def main(folder: Path, running: ExitStack) -> None:
    kafka = running.enter_context(Cluster(folder / "kafka", broker_ids=[1]))
    kafka.create_topic("orders", PARTITIONS)
    registry = running.enter_context(Registry())
    schema_id = registry.register("orders-value", orders.SCHEMA)
    certificate = Certificate(folder)
    tls = {"security.protocol": "SSL", "ssl.ca.location": str(certificate.file)}

    pods = {
        name.split("-")[0]: Pod(render(MANIFESTS / name), folder / name, "a", certificate.secrets)
        for name in ("sidecar-example", "gateway", "topology")
    }
    # There is no DNS for the replica's name here.
    config = folder / "gateway/etc/weir/proxy.toml"
    own_name = "${POD_NAME}.weir-gateway-replicas.${POD_NAMESPACE}.svc"
    config.write_text(config.read_text().replace(own_name, HOST))
    processes = {}
    for name, pod in pods.items():
        processes[name] = running.enter_context(pod.running(kafka.bootstrap, registry.url))
        print(f"{name:<10}{pod.container['resources']}")
    sidecar, gateway = pods["sidecar"], pods["gateway"]

    @contextmanager
    def all_measured(load: str) -> Iterator[None]:
        with ExitStack() as meters:
            for name in reversed(processes):
                meters.enter_context(measured(name, load, processes[name]))
            yield

    until(lambda: kafka.partitions("revenue"), "the topology to start")
    with all_measured("idle"):
        time.sleep(SECONDS)

    # One producer writes through the sidecar. A consumer behind the gateway and the topology read.
    steady = orders.records(orders.generate(RATE // 100, drop_rate=0.1), schema_id, PARTITIONS)
    producer = records.new_producer(sidecar.bootstrap, {"linger.ms": 20})
    with closing(records.new_consumer(gateway.bootstrap, tls)) as consumer:
        consumer.assign([TopicPartition("orders", p, OFFSET_END) for p in range(PARTITIONS)])
        with all_measured(f"{RATE:,} orders a second"):
            began, received = time.monotonic(), 0
            for tick in range(SECONDS * 100):
                for record in steady:
                    producer.produce("orders", record.value, record.key, record.partition)
                received += len(consumer.consume(10_000, 0))
                time.sleep(max(0, began + tick / 100 - time.monotonic()))
            assert producer.flush() == 0
    assert received > RATE * SECONDS / 2, "the consumer did not keep up"
    processes["topology"].kill()

    large = [order | {"note": "x" * 100_000} for order in orders.generate(320, drop_rate=0.1)]
    bulky = orders.records(large, schema_id)
    with measured("sidecar", f"{CROWD} producers of 16 MB batches", processes["sidecar"]):
        in_a_crowd(lambda: records.produce(sidecar.bootstrap, "orders", bulky, BULKY))

    def read_everything() -> None:
        careful = tls | {"max.partition.fetch.bytes": 64 << 10, "queued.max.messages.kbytes": 1024}
        assert sum(1 for _ in records.stream(gateway.bootstrap, "orders", careful, 900)) > received

    load = f"{CONNECTIONS:,} connections, {CROWD} consumers of those"
    with measured("gateway", load, processes["gateway"]), ExitStack() as connections:
        for _ in range(CONNECTIONS):
            connection = connections.enter_context(certificate.connect(gateway.port, NAMES[0]))
            connection.call(METADATA, 12, {})
        in_a_crowd(read_everything)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        main(Path(scratch), stack)
