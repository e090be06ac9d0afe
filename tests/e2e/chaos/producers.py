"""Runs the producer programs, feeds them jobs, and enters their reports in the ledger.

A program takes the topic and then `name=value` client settings. It reads one job a line:

    FIRST_NUMBER none|commit|abort PARTITION:HEX_VALUE...

and writes these lines, of which the last two close a job:

    ready
    failed NUMBER ERROR
    answered|committed|aborted FIRST_NUMBER
    aborted|unknown FIRST_NUMBER ERROR
"""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from chaos.ledger import Job, Ledger, Outcome
from chaos.payload import TOPIC, sent_value
from harness.java import java_command

_HERE = Path(__file__).resolve().parent

RECORD_BYTES = 50
# Short pauses keep each fault cheap.
_SETTINGS = {
    "enable.idempotence": "true",
    "linger.ms": "5",
    "retry.backoff.ms": "20",
    "retry.backoff.max.ms": "200",
    "reconnect.backoff.ms": "20",
    "reconnect.backoff.max.ms": "200",
}
# A coordinator's abort on a slow machine would only hide what weir does.
_TRANSACTION_TIMEOUT_MS = "600000"


class Producer:
    """One producer process. `settled` counts the records of the jobs that it has closed."""

    def __init__(
        self,
        client: str,
        transactional: bool,
        bootstrap: str,
        batch_records: int,
        ledger: Ledger,
        directory: Path,
    ) -> None:
        self.name = f"{client}-{'transactional' if transactional else 'idempotent'}"
        self.transactional = transactional
        self.ready = False
        self.settled = 0
        self._ledger = ledger

        settings = _SETTINGS | {"bootstrap.servers": bootstrap, "client.id": self.name}
        settings["batch.size"] = str(batch_records * RECORD_BYTES)
        if transactional:
            settings["transactional.id"] = self.name
            settings["transaction.timeout.ms"] = _TRANSACTION_TIMEOUT_MS
        else:
            settings["compression.type"] = "lz4" if client == "librdkafka" else "none"
        command = [*_program(client), TOPIC, *(f"{k}={v}" for k, v in settings.items())]
        with (directory / f"{self.name}.log").open("wb") as log:
            self._child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        # A producer that is held up stops reading, and that must not hold up the faults.
        self._feeder = ThreadPoolExecutor(1)
        self._reader = threading.Thread(target=self._read_reports, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.wait()
        self._feeder.shutdown(cancel_futures=True)
        self._reader.join()

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def give(self, job: Job) -> None:
        self._feeder.submit(self._write, job)

    def _write(self, job: Job) -> None:
        assert self._child.stdin
        records = enumerate(zip(job.kinds, job.partitions, strict=True), job.first)
        words = [f"{p}:{sent_value(n, kind, job.schema_id).hex()}" for n, (kind, p) in records]
        print(job.first, job.ending, " ".join(words), file=self._child.stdin, flush=True)

    def _read_reports(self) -> None:
        assert self._child.stdout
        for line in self._child.stdout:
            if line == "ready\n":
                self.ready = True
            elif line.endswith("\n"):  # Otherwise the process was killed in mid-line.
                self._enter(*line.rstrip().split(" ", 2))

    def _enter(self, event: str, number: str, error: str | None = None) -> None:
        job = self._ledger.job_of[int(number)]
        if error:
            self._ledger.errors[f"{self.name}, {event}: {error}"] += 1
        if event == "failed":
            job.failed.add(int(number))
        else:
            job.outcome = Outcome(event)
            self.settled += len(job)


def _program(client: str) -> list[str]:
    if client == "java":
        return java_command(_HERE / "ChaosProducer.java")
    return [sys.executable, str(_HERE / "librdkafka_producer.py")]
