"""MirrorMaker 2 translates a group's offsets by those that its producer is told."""

import struct
from pathlib import Path

import pytest

from harness import orders, records
from harness.cluster import PATIENT, Cluster
from harness.java import JAVA
from harness.paths import fetched
from harness.process import Process
from harness.weir import StartWeir

pytestmark = pytest.mark.long

SETTINGS = """
clusters=A,B
A.bootstrap.servers={source}
B.bootstrap.servers={target}
A->B.enabled=true
A->B.topics=orders
offset.lag.max=0
emit.heartbeats.enabled=false
emit.checkpoints.enabled=false
sync.topic.acls.enabled=false
sync.topic.configs.enabled=false
offset.flush.interval.ms=1000
offset.storage.partitions=1
status.storage.partitions=1
replication.factor=1
offset-syncs.topic.replication.factor=1
offset.storage.replication.factor=1
status.storage.replication.factor=1
config.storage.replication.factor=1
"""


def test_offset_syncs_are_right_through_a_filter_and_advance_with_whole_batches(
    tmp_path: Path, start_weir: StartWeir, schema_id: int
) -> None:
    # One cluster is both: the copy has another name.
    with Cluster(tmp_path / "kafka", broker_ids=[1], properties=PATIENT) as cluster:
        cluster.create_topics(["orders", "A.orders", "mm2-offset-syncs.B.internal"])
        weir = start_weir(orders.pipeline("A.orders"), upstream=cluster.bootstrap)
        settings = tmp_path / "mm2.properties"
        settings.write_text(SETTINGS.format(source=cluster.bootstrap, target=weir.bootstrap))
        main = "org.apache.kafka.connect.mirror.MirrorMaker"
        command = [*JAVA, "-cp", f"{fetched('mirror-jars')}/*", main, str(settings)]
        mirror = Process([*command, "--clusters", "B"], tmp_path / "mm2.log")
        placed: list[orders.Order] = []

        def copy(drop_rate: float) -> None:
            more = orders.generate(500, first_id=len(placed), drop_rate=drop_rate)
            placed.extend(more)
            records.produce(cluster.bootstrap, "orders", orders.records(more, schema_id))
            seen = weir.metrics
            mirror.until(lambda: seen().total("weir_records_total") >= len(placed), "the copies")

        def syncs() -> list[tuple[int, int]]:
            stored = cluster.read("mm2-offset-syncs.B.internal")
            return [struct.unpack(">qq", record.value or b"") for record in stored]

        try:
            for drop_rate in (0.5, 1, 0):
                copy(drop_rate)
            mirror.until(lambda: any(source == len(placed) - 1 for source, _ in syncs()), "a sync")
        finally:
            mirror.kill()

        # An order's key is its offset in the source.
        copies = {(int(record.key or b""), record.offset) for record in cluster.read("A.orders")}
        assert set(syncs()) <= copies
