"""Memory and time to start, of a weir that has a filter and a mask."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benches import load, machine, relays
from benches.results import Row, Series
from benches.rig import FILTERED, FILTERING, Rig
from benches.workloads import FILTER_AND_MASK
from harness.flows import pipeline
from harness.process import Process
from harness.wait import TIMEOUT
from harness.weir import weir_binary

IDLE_CONNECTIONS = 1000
PRODUCERS, CONSUMERS = 16, 4
REQUESTS = 250
BACKLOG_REQUESTS = 1500
BATCH = 256
FETCHED = "fetched"
BOTH_WAYS = FILTERING + pipeline(f"{FETCHED}-*", FILTER_AND_MASK, on="fetch", name=FETCHED)


def measure_memory(rig: Rig) -> Iterator[Row]:
    """Resident memory: idle, under full load, and for each idle connection"""
    batches, connections = load.Batches(rig.orders, BATCH), rig.size.of(IDLE_CONNECTIONS)

    def idle() -> tuple[float, float]:
        machine.evict(weir_binary())
        with relays.weir(rig, BOTH_WAYS) as weir:
            return machine.resident_mb(weir.process), machine.private_mb(weir.process)

    def loaded(backlog: str, kept: load.Contents) -> float:
        with (
            relays.weir(rig, BOTH_WAYS) as weir,
            rig.topic(FILTERED) as topic,
            ThreadPoolExecutor(CONSUMERS) as pool,
        ):
            reads = [pool.submit(load.fetch, weir.address, backlog) for _ in range(CONSUMERS)]
            produced = load.produce(weir.address, topic, batches, rig.size.of(REQUESTS), PRODUCERS)
            assert all(read.result() == kept for read in reads), "other records were fetched"
            rig.expect(topic, produced.kept)
            return machine.peak_mb(weir.process)

    def per_connection() -> float:
        with relays.weir(rig, BOTH_WAYS) as weir, rig.topic(FILTERED) as topic:
            # The first connection pays for the schema and the plan.
            load.produce(weir.address, topic, batches, 2)
            before = machine.resident_mb(weir.process)
            with load.idling(weir.address, topic, batches, connections):
                return (machine.resident_mb(weir.process) - before) * 1000 / connections

    with rig.topic(FETCHED) as backlog:
        kept = load.produce(rig.broker, backlog, batches, rig.size.of(BACKLOG_REQUESTS)).kept
        # Each sample is of a new process, so none warms up, and they vary little.
        rounds = range(min(rig.size.rounds, 3))
        peaks = [loaded(backlog, kept) for _ in rounds]
    resident, private = zip(*(idle() for _ in rounds), strict=True)
    yield Row("Idle", "MB resident", Series("weir", list(resident)), at_most=30)
    yield Row("Idle", "MB that are no pages of a file", Series("weir", list(private)))
    work = f"{PRODUCERS} producers and {CONSUMERS} consumers at full speed"
    yield Row(work, "MB resident at the peak", Series("weir", peaks), at_most=100)
    each = Series("weir", [per_connection() for _ in rounds])
    yield Row(f"Each of {connections:,} idle connections", "KB resident", each, at_most=64)


def measure_start(rig: Rig) -> Iterator[Row]:
    """Time from starting weir until /readyz says that a broker answers"""

    def start() -> float:
        weir = rig.weir(BOTH_WAYS)
        command = [str(weir_binary()), "run", "--config", str(weir.config_file)]
        started = time.perf_counter()
        process = Process(command, weir.config_file.with_name("weir.log"))
        try:
            # The harness's own waiting is too coarse.
            while weir.status("/readyz") != 200:
                assert process.running, process.log()
                assert time.perf_counter() - started < TIMEOUT, "weir never became ready"
                time.sleep(0.001)
            return (time.perf_counter() - started) * 1e3
        finally:
            process.kill()

    yield Row("Start to ready", "ms", rig.turns({"weir": start})["weir"], at_most=100)
