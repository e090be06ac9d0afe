"""One run: start everything, alternate traffic and faults, then read the topics back."""

import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from random import Random

from confluent_kafka import TopicPartition

from chaos.checker import Findings, Topics, Violation, check
from chaos.consumer import Consumer, Reads
from chaos.faults import Faults
from chaos.ledger import Ledger
from chaos.payload import DEAD_LETTER_TOPIC, TOPIC
from chaos.producers import RECORD_BYTES, Producer
from chaos.stack import Stack, running_stack
from chaos.traffic import Stall, Traffic
from chaos.workload import PARTITIONS, Workload
from harness.cluster import Cluster
from harness.records import Settings, new_consumer, new_producer, stream
from harness.wait import TIMEOUT, until

_READ_TIMEOUT = 1800.0
_COMMITTED = {"isolation.level": "read_committed"}
_UNCOMMITTED = {"isolation.level": "read_uncommitted"}


@dataclass(frozen=True)
class Options:
    seed: int
    records: int
    faults: int
    delete_journal: bool
    patience: float

    @property
    def portion(self) -> int:
        """Each fault has one portion of records to lead up to it and one to meet. One is last."""
        return self.records // (2 * self.faults + 1)

    @property
    def batch_records(self) -> int:
        """Gives each producer about ten batches a portion: enough to fill its window."""
        return min(max(self.portion // 40, 10), 1000)

    @property
    def max_message_bytes(self) -> int:
        """Takes a producer's full batch, but not one whose records are all kept, and so grow."""
        return self.batch_records * RECORD_BYTES + 200


@dataclass
class Result:
    ledger: Ledger = field(default_factory=Ledger)
    faults: Counter[str] = field(default_factory=Counter)
    findings: Findings = field(default_factory=Findings)
    splits: int = 0
    """Since weir's last start."""
    fetched: int = 0
    incremental_fetches: int = 0
    seconds: float = 0.0


def run(options: Options, directory: Path) -> Result:
    started = time.monotonic()
    result = Result()
    troubles: dict[Violation, str] = {}
    with (
        running_stack(directory, options.max_message_bytes) as stack,
        Consumer(stack, directory) as consumer,
    ):
        try:
            _send_under_faults(options, stack, directory, result)
            result.splits = int(stack.weir.metrics().total("weir_split_batches_total"))
        except Stall as stall:
            troubles[Violation.STALLED] = str(stall)
            _end_open_transactions(stack.cluster, result.ledger)
        try:
            until(partial(_is_stable, stack.cluster), "its marker", options.patience)
        except TimeoutError as timeout:
            troubles[Violation.LEFT_OPEN] = str(timeout)
        result.findings = check(result.ledger, _topics(stack.cluster), options.delete_journal)
        if not troubles:
            _check_consumer(consumer, stack.cluster, options.patience, result)
        # A panic ends one connection only, and would pass for one more fault.
        if panics := [line for line in stack.weir.log().splitlines() if "panicked at" in line]:
            troubles[Violation.PANICKED] = panics[0]
    for violation, example in troubles.items():
        result.findings.flag(violation, example)
    result.seconds = time.monotonic() - started
    return result


def _send_under_faults(options: Options, stack: Stack, directory: Path, result: Result) -> None:
    portion, batch_records = options.portion, options.batch_records
    start_producer = partial(
        Producer,
        bootstrap=stack.bootstrap,
        batch_records=batch_records,
        ledger=result.ledger,
        directory=directory,
    )
    with ExitStack() as cleanup:
        producers = [
            cleanup.enter_context(start_producer(client, transactional))
            for client, transactional in product(("java", "librdkafka"), (False, True))
        ]
        timeline = cleanup.enter_context((directory / "faults.log").open("w", buffering=1))
        random = Random(options.seed)
        workload = Workload(random, result.ledger, batch_records)
        traffic = Traffic(stack, producers, workload, options.patience)
        schedule = Faults(random, stack, traffic, options.delete_journal).schedule(options.faults)
        traffic.until(lambda: all(p.ready for p in producers), "the producers to start")

        for fault in schedule:
            traffic.give(portion)
            # Slow producers may be a portion behind, and so still recovering from the last fault.
            traffic.until_settled(traffic.given - int(portion * random.uniform(0.3, 1.0)))
            now = time.strftime("%H:%M:%S", time.gmtime())
            print(now, f"before record {traffic.given}: {fault.name}", file=timeline)
            fault.inject(partial(traffic.give, portion))
            result.faults[fault.name] += 1
        traffic.give(options.records - traffic.given)
        traffic.until_settled(options.records)


def _check_consumer(consumer: Consumer, cluster: Cluster, patience: float, result: Result) -> None:
    due = Reads.due(_topics(cluster).committed)
    with suppress(TimeoutError):
        while (count := len(consumer.reads)) < len(due):
            until(lambda: len(consumer.reads) > count, "the consumer to move on", patience)
    consumer.reads.check(due, result.findings)
    result.fetched, result.incremental_fetches = len(consumer.reads), consumer.incremental


def _end_open_transactions(cluster: Cluster, ledger: Ledger) -> None:
    """An open transaction hides every record behind it, and those would be reported as lost."""
    for name in {job.producer for job in ledger.jobs if job.transactional}:
        new_producer(cluster.bootstrap, {"transactional.id": name}).init_transactions(TIMEOUT)


def _is_stable(cluster: Cluster) -> bool:
    """Markers follow a commit's answer, and until then they hide the end of a partition."""
    return _ends(cluster, _COMMITTED) == _ends(cluster, _UNCOMMITTED)


def _ends(cluster: Cluster, isolation: Settings) -> list[int]:
    with closing(new_consumer(cluster.bootstrap, isolation)) as consumer:
        places = [TopicPartition(TOPIC, partition) for partition in range(PARTITIONS)]
        return [consumer.get_watermark_offsets(place, TIMEOUT)[1] for place in places]


def _topics(cluster: Cluster) -> Topics:
    read = partial(stream, cluster.bootstrap, timeout=_READ_TIMEOUT)
    return Topics(
        committed=read(TOPIC, _COMMITTED),
        uncommitted=read(TOPIC, _UNCOMMITTED),
        dead_letters=read(DEAD_LETTER_TOPIC),
    )
