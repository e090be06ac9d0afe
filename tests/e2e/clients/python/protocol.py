"""The settings, commands and events that every driver shares. ../README.md defines them."""

import sys
from typing import Any, Protocol

Settings = dict[str, str]


class Producer(Protocol):
    def send(self, index: int, partition: int, key: bytes | None, value: bytes | None) -> None: ...
    def flush(self) -> None: ...
    def begin(self) -> None: ...
    def commit(self) -> None: ...
    def abort(self) -> None: ...


class Consumer(Protocol):
    def poll(self) -> None:
        """Waits briefly, and reports the records that have arrived."""

    def position(self, partition: int) -> int: ...


def partitions(settings: Settings) -> list[int]:
    return [int(number) for number in settings["partitions"].split(",")]


def unless_defaults(settings: Settings, tuning: dict[str, Any]) -> dict[str, Any]:
    return {} if "defaults" in settings else tuning


def decode(word: str) -> bytes | None:
    return None if word == "-" else bytes.fromhex(word)


def encode(data: bytes | None) -> str:
    return "-" if data is None else data.hex()


def emit(event: str) -> None:
    # One write, because some clients report from a thread of their own.
    sys.stdout.write(event.replace("\n", " ") + "\n")
    sys.stdout.flush()


def report_outcome(index: int, error: object, offset: int | None = None) -> None:
    if error is None:
        emit(f"acked {index} {-1 if offset is None else offset}")
    else:
        emit(f"failed {index} {error!r}")


def report_record(partition: int, offset: int, key: bytes | None, value: bytes | None) -> None:
    emit(f"record {partition} {offset} {encode(key)} {encode(value)}")
