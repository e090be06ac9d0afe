"""Real Kafka clients, run through the driver programs of tests/e2e/clients."""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal, Self

from harness import java
from harness.paths import CACHE, ROOT
from harness.records import Record
from harness.wait import TIMEOUT, until

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_SOURCES = ROOT / "tests/e2e/clients"

Command = list[str | Path]
Step = Record | Literal["flush", "begin", "commit", "abort"]


def _built(language: str, build: Command, variant: str = "") -> Path:
    """A cached copy of a driver's sources, in which `build` has run."""
    digest = hashlib.sha256()
    for source in sorted((_SOURCES / language).iterdir()):
        digest.update(source.name.encode() + source.read_bytes())
    folder = CACHE / "drivers" / f"{language}{variant}-{digest.hexdigest()[:12]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{language}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            shutil.copytree(_SOURCES / language, folder, dirs_exist_ok=True)
            subprocess.run(build, cwd=folder, check=True)
            (folder / "built").touch()
    return folder


@functools.cache
def _java(version: str) -> Command:
    jars = java.kafka_classpath(version)
    folder = _built("java", ["javac", "-proc:none", "-cp", jars, "Driver.java"], f"-{version}")
    classpath = f"{jars}{os.pathsep}{folder}"
    return [*java.JAVA, *java.kafka_options(version), "-cp", classpath, "Driver"]


@functools.cache
def _go() -> Command:
    return [_built("go", ["go", "build", "-o", "driver"]) / "driver"]


@functools.cache
def _node() -> Command:
    install: Command = ["npm", "ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--silent"]
    return ["node", _built("node", install) / "driver.js"]


def _python() -> Command:
    return [sys.executable, "-m", "clients.python"]


@dataclass(frozen=True)
class Client:
    name: str
    command: Callable[[], Command] = field(repr=False)
    codecs: tuple[str, ...] = CODECS
    idempotent: bool = True
    """Whether it can be idempotent. Those that can have transactions too."""
    has_position: bool = True

    def __str__(self) -> str:
        return self.name


JAVA = Client("java-4.4", lambda: _java(java.KAFKA_VERSION))
OLD_JAVA = Client("java-3.6", lambda: _java("3.6.2"))
LIBRDKAFKA = Client("librdkafka", _python)
KAFKA_PYTHON = Client("kafka-python", _python)
AIOKAFKA = Client("aiokafka", _python)
FRANZ_GO = Client("franz-go", _go, has_position=False)
SARAMA = Client("sarama", _go, has_position=False)
KAFKA_GO = Client("kafka-go", _go, idempotent=False, has_position=False)
KAFKAJS = Client("kafkajs", _node, codecs=("none", "gzip"), has_position=False)

CLIENTS = (JAVA, OLD_JAVA, LIBRDKAFKA, KAFKA_PYTHON, AIOKAFKA, FRANZ_GO, SARAMA, KAFKA_GO, KAFKAJS)


def build_all() -> None:
    """Builds each driver now, and not on its first use."""
    for client in CLIENTS:
        client.command()


class Driver:
    """A running driver and what it has reported. Leaving its context kills it."""

    def __init__(
        self,
        client: Client,
        mode: str,
        settings: Mapping[str, object],
        options: Mapping[str, str] | None,
        stdin: IO[str] | int = subprocess.DEVNULL,
    ) -> None:
        self.client = client
        self.errors: list[str] = []
        named = {"client": client, **settings}
        named |= {f"option.{name}": value for name, value in (options or {}).items()}
        command = [*client.command(), mode, *(f"{name}={value}" for name, value in named.items())]
        with tempfile.NamedTemporaryFile() as output:
            self._events = Path(output.name).open()  # noqa: SIM115
            self._child = subprocess.Popen(command, cwd=_SOURCES.parent, stdin=stdin, stdout=output)
        self._unfinished_line = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.wait()
        self._read_events()
        self._events.close()

    def wait_for(
        self, condition: Callable[[], object], what: str, timeout: float = TIMEOUT
    ) -> None:
        """Takes in events until `condition` holds. Gives up at once if the driver ends."""

        def holds() -> bool:
            status = self._child.poll()
            self._read_events()
            if condition():
                return True
            if status is not None:
                raise RuntimeError(f"{self} exited with status {status} before {what}")
            return False

        try:
            until(holds, what, timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {self}") from None

    def _read_events(self) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + self._events.read()).split("\n")
        for line in lines:
            event, rest = line.split(" ", 1)
            if event == "error":
                self.errors.append(rest)
            else:
                self._note(event, rest)

    def _note(self, event: str, rest: str) -> None:
        raise NotImplementedError


class Producer(Driver):
    """Works through `steps` in the background. Records go with key, value and partition only."""

    def __init__(
        self,
        client: Client,
        bootstrap: str,
        topic: str,
        steps: Iterable[Step],
        *,
        codec: str = "none",
        batch_bytes: int = 16_384,
        timeout: float = TIMEOUT,
        options: Mapping[str, str] | None = None,
        defaults: bool = False,
    ) -> None:
        steps = [*steps, "flush"]
        self.sent = [step for step in steps if isinstance(step, Record)]
        self.acked: set[int] = set()
        self.failed: dict[int, str] = {}
        """Like `acked`, by index in `sent`."""
        self.offsets: dict[int, int] = {}
        """What the client has reported for each acked record."""
        settings = {
            "bootstrap": bootstrap,
            "topic": topic,
            "codec": codec,
            "batch_bytes": batch_bytes,
            "timeout_ms": int(timeout * 1000),
        }
        if defaults:
            settings["defaults"] = "true"
        if "begin" in steps:
            settings["transactional_id"] = f"{client}-{uuid.uuid4()}"
        with tempfile.TemporaryFile("w+") as script:
            script.writelines(f"{_line(step)}\n" for step in steps)
            script.seek(0)
            super().__init__(client, "produce", settings, options, script)

    def __str__(self) -> str:
        counts = f"{len(self.acked)} acked and {len(self.failed)} failed of {len(self.sent)}"
        return f"{self.client} ({counts}; {self.problems[:3]})"

    @property
    def problems(self) -> list[str]:
        """Each different error, whether of a record or not."""
        return list(dict.fromkeys([*self.failed.values(), *self.errors]))

    def finish(self, timeout: float = 2 * TIMEOUT) -> Self:
        """Waits for the last step, by when every record must have an outcome."""
        self.wait_for(lambda: self._child.returncode == 0, "the producer to finish", timeout)
        assert len(self.acked | self.failed.keys()) == len(self.sent), f"outcomes lack: {self}"
        return self

    def _note(self, event: str, rest: str) -> None:
        index, outcome = rest.split(" ", 1)
        if event == "acked":
            self.acked.add(int(index))
            self.offsets[int(index)] = int(outcome)
        else:
            self.failed[int(index)] = outcome


class Consumer(Driver):
    """Reads `partitions` from `offset` in the background."""

    def __init__(
        self,
        client: Client,
        bootstrap: str,
        topic: str,
        *,
        partitions: Sequence[int] = (0,),
        offset: int = 0,
        committed: bool = False,
        options: Mapping[str, str] | None = None,
    ) -> None:
        self._arrived: list[Record] = []
        self.positions: dict[int, int] = {}
        """Stays empty unless the client `has_position`."""
        settings = {
            "bootstrap": bootstrap,
            "topic": topic,
            "partitions": ",".join(map(str, partitions)),
            "offset": offset,
            "isolation": "read_committed" if committed else "read_uncommitted",
        }
        super().__init__(client, "consume", settings, options)

    def __str__(self) -> str:
        return f"{self.client} ({len(self._arrived)} records, {self.positions}, {self.errors[:3]})"

    @property
    def records(self) -> list[Record]:
        """By partition, and within one in the order of arrival."""
        return sorted(self._arrived, key=lambda record: record.partition)

    def reach_count(self, count: int, timeout: float = TIMEOUT) -> None:
        self.wait_for(lambda: len(self._arrived) >= count, f"{count} records", timeout)

    def reach_positions(self, positions: Mapping[int, int], timeout: float = TIMEOUT) -> None:
        self.wait_for(lambda: self.positions == positions, f"positions {positions}", timeout)

    def _note(self, event: str, rest: str) -> None:
        partition, offset, *content = rest.split(" ")
        if event == "position":
            self.positions[int(partition)] = int(offset)
        else:
            key, value = (None if word == "-" else bytes.fromhex(word) for word in content)
            self._arrived.append(Record(key, value, partition=int(partition), offset=int(offset)))


def produce(
    client: Client,
    bootstrap: str,
    topic: str,
    steps: Iterable[Step],
    *,
    codec: str = "none",
    batch_bytes: int = 16_384,
    options: Mapping[str, str] | None = None,
) -> None:
    """Runs a producer to its end, and fails if it reports any error."""
    with Producer(
        client, bootstrap, topic, steps, codec=codec, batch_bytes=batch_bytes, options=options
    ) as producer:
        assert not producer.finish().problems, str(producer)


def consume(
    client: Client,
    bootstrap: str,
    topic: str,
    count: int,
    *,
    partitions: Sequence[int] = (0,),
    committed: bool = False,
    options: Mapping[str, str] | None = None,
) -> list[Record]:
    """Reads from the start until it has at least `count` records, and fails on any error."""
    with Consumer(
        client, bootstrap, topic, partitions=partitions, committed=committed, options=options
    ) as consumer:
        consumer.reach_count(count)
    assert not consumer.errors, str(consumer)
    return consumer.records


def transaction(records: Iterable[Record], commit: bool = True) -> Iterator[Step]:
    """The steps of one transaction. Its records reach the log even if it aborts."""
    yield "begin"
    yield from records
    yield "flush"
    yield "commit" if commit else "abort"


def _line(step: Step) -> str:
    if not isinstance(step, Record):
        return step
    key, value = ("-" if data is None else data.hex() for data in (step.key, step.value))
    return f"send {step.partition} {key} {value}"
