"""A short chaos run of a topology, a restore of it, and proof that the oracle notices faults."""

import io
import json
import subprocess
import sys
from pathlib import Path

import fastavro

from harness.cluster import Cluster
from harness.orders import frame
from harness.records import Record
from harness.registry import Registry
from harness.topologies import held, holds_all
from harness.wait import until
from harness.weir import StartWeir, weir_binary
from topology_chaos import operators
from topology_chaos.oracle import Oracle
from topology_chaos.workload import GRACE, INPUTS, NAME, PARSED, WINDOW, Writer, config


def test_results_equal_duckdbs_under_faults() -> None:
    size = ["--rounds", "1", "--rate", "200", "--lenient"]
    command = [sys.executable, "-m", "topology_chaos", "--weir", str(weir_binary()), *size]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_operator_goes_on_from_a_restored_cut(
    own_broker: Cluster, registry: Registry, start_weir: StartWeir, tmp_path: Path
) -> None:
    for topic, partitions in (INPUTS | {operators.TOPIC: 1}).items():
        own_broker.create_topic(topic, partitions)
    writer, oracle = Writer(own_broker.bootstrap, registry, seed=1, rate=1), Oracle(tmp_path)
    writer.write(3000)
    weir = start_weir(config(lease=20), upstream=own_broker.bootstrap)
    until(lambda: holds_all(weir, NAME), "every slot to be restored")
    until(lambda: all(slot["lag"] == 0 for slot in held(weir, NAME).values()), "the first orders")
    status, printed = weir.command("cut", NAME)
    assert status == 0, printed
    before = own_broker.read(operators.TOPIC)
    writer.write(1000)
    writer.close_windows()
    for topic in INPUTS:
        oracle.load(topic, own_broker.read(topic))
    oracle.describe_input()

    def is_right(records: list[Record]) -> bool:
        found = oracle.compare_operators(records).values()
        return all(it.expected and not it.missing and not it.surplus for it in found)

    until(lambda: is_right(own_broker.read(operators.TOPIC)), "every result")
    assert weir.stop() == 0
    written = len(own_broker.read(operators.TOPIC))
    status, printed = weir.command("restore", NAME, "--epoch", "1")
    assert status == 0, printed
    weir.start()

    def with_replay() -> list[Record]:
        replayed = own_broker.read(operators.TOPIC)[written:]
        # A window can have closed right after the cut, and then comes again.
        again = set(replayed)
        return [record for record in before if record not in again] + replayed

    until(lambda: is_right(with_replay()), "the replay to complete the results up to the cut")


def test_the_oracle_knows_late_rows_and_notices_lost_and_repeated_results(tmp_path: Path) -> None:
    def order(offset: int, at: int, partition: int = 0, status: str = "NEW") -> Record:
        fields = {"id": offset, "at": at, "amount": 5, "customer": None, "status": status}
        payload = io.BytesIO()
        fastavro.schemaless_writer(payload, PARSED["orders"], fields)
        return Record(None, frame(1, payload.getvalue()), partition=partition, offset=offset)

    def differences(*counts: int) -> tuple[int, int]:
        same = {"window_start": "1970-01-01T00:00:00Z", "most": 5, "paid": 0}
        rows = (json.dumps(same | {"n": n, "total": 5 * n}).encode() for n in counts)
        oracle.load("windows", (Record(None, row, timestamp=WINDOW - 1) for row in rows))
        found = oracle.compare("windows")
        return len(found.missing), len(found.surplus)

    oracle, closing = Oracle(tmp_path), WINDOW + GRACE
    in_time = [order(0, closing - 1, status="TEST"), order(1, 0), order(9, 0, partition=1)]
    oracle.load("orders", [*in_time, order(2, closing, status="TEST"), order(3, 0)])
    oracle.load("payments", [])

    assert "1 orders are late for their window" in oracle.describe_input()
    assert differences(2) == (0, 0)
    assert differences() == (1, 0)
    assert differences(2, 2) == (0, 1)
    assert differences(3) == (1, 1)
