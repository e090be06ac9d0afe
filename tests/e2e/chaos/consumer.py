"""Runs a Java consumer behind the fetch pipeline, in fetch sessions, and checks what it gets.

The program takes the topic, its number of partitions, and then `name=value` client settings. It
writes a line for each record:

    PARTITION OFFSET KEY HEX_VALUE
"""

import struct
import subprocess
import threading
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from chaos.checker import Findings, Violation
from chaos.payload import TOPIC, fetched_datum, is_fetched
from chaos.stack import Stack
from chaos.workload import PARTITIONS
from harness.java import java_command
from harness.raw_messages import FETCH
from harness.records import Record

_SETTINGS = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "earliest",
    "retry.backoff.ms": "20",
    "reconnect.backoff.max.ms": "200",
    # The pipeline makes records grow, so weir must cut these responses short.
    "max.partition.fetch.bytes": "50000",
    "fetch.max.bytes": "80000",
}
# From the end of a Fetch request's client id to its session epoch, since v15.
_BEFORE_EPOCH = 18


class Reads:
    """The offsets that a consumer has got of each partition, in the order that they came in."""

    def __init__(self) -> None:
        self.offsets = [array("q") for _ in range(PARTITIONS)]
        self.unseen: list[int] = []
        """The numbers of the records that are not as the pipeline leaves them."""

    def __len__(self) -> int:
        return sum(map(len, self.offsets))

    def add(self, partition: int, offset: int, number: int, value: bytes) -> None:
        self.offsets[partition].append(offset)
        if not is_fetched(number) or value[5:] != fetched_datum(number):
            self.unseen.append(number)

    @classmethod
    def due(cls, committed: Iterable[Record]) -> Self:
        reads = cls()
        for record in committed:
            if is_fetched(int(record.key or b"")):
                reads.offsets[record.partition].append(record.offset)
        return reads

    def check(self, due: Self, findings: Findings) -> None:
        for number in self.unseen:
            findings.flag(Violation.FETCHED_UNSEEN, f"record {number}")
        for partition, (got, wanted) in enumerate(zip(self.offsets, due.offsets, strict=True)):
            if got != wanted:
                example = f"partition {partition}: {len(got)} records of {len(wanted)}"
                findings.flag(Violation.FETCHED_WRONG, example)


class Consumer:
    """`incremental` counts the incremental Fetch requests that have reached the brokers."""

    def __init__(self, stack: Stack, directory: Path) -> None:
        self.reads = Reads()
        self.incremental = 0
        stack.broker_side.watch(self._count_request)
        settings = _SETTINGS | {"bootstrap.servers": stack.bootstrap}
        arguments = [TOPIC, str(PARTITIONS), *(f"{k}={v}" for k, v in settings.items())]
        command = java_command(Path(__file__).with_name("ChaosConsumer.java"), *arguments)
        with (directory / "consumer.log").open("wb") as log:
            self._child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        self._reader = threading.Thread(target=self._read_records, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.wait()
        self._reader.join()

    def _read_records(self) -> None:
        assert self._child.stdout
        for line in self._child.stdout:
            if line.endswith("\n"):  # Otherwise the process was killed in mid-line.
                partition, offset, key, value = line.split()
                self.reads.add(int(partition), int(offset), int(key), bytes.fromhex(value))

    def _count_request(self, api_key: int, _version: int, frame: bytes) -> None:
        if api_key == FETCH.key:
            (client_id,) = struct.unpack_from(">h", frame, 8)
            (epoch,) = struct.unpack_from(">i", frame, 10 + client_id + _BEFORE_EPOCH)
            self.incremental += epoch > 0
