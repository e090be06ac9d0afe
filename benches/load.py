"""Runs the load generator in loadgen/."""

import functools
import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.paths import CACHE


@dataclass(frozen=True)
class Contents:
    """Stands for some records: their number, and a sum of checksums of their keys and values."""

    records: int = 0
    digest: int = 0

    def __add__(self, other: "Contents") -> "Contents":
        return Contents(self.records + other.records, self.digest + other.digest)


@dataclass(frozen=True)
class Batches:
    """`size` records at a time, from a file that `workloads` wrote."""

    records: Path
    size: int
    codec: str = "none"

    def job(self) -> dict[str, Any]:
        return {"records": str(self.records), "batch": self.size, "codec": self.codec}


@dataclass(frozen=True)
class Produced:
    """`kept` is what the filter and the mask must leave. `rate` is in records a second."""

    sent: Contents
    kept: Contents
    rate: float


@dataclass(frozen=True)
class RoundTrips:
    """Times are in µs."""

    sent: Contents
    kept: Contents
    percentiles: dict[str, float]


def produce(
    address: str,
    topic: str,
    batches: Batches,
    requests: int,
    connections: int = 1,
    authority: str = "",
) -> Produced:
    """Each connection sends `requests`, which each hold a batch for every partition.

    With the certificate file of an `authority`, it uses TLS.
    """
    sizes = {"requests": max(requests, 2), "connections": connections}
    route = {"address": address, "topic": topic, "authority": authority}
    found = _run("produce", **route, **sizes, **batches.job())
    return Produced(Contents(**found["sent"]), Contents(**found["kept"]), found["rate"])


def fetch(address: str, topic: str, authority: str = "") -> Contents:
    return Contents(**_run("fetch", address=address, topic=topic, authority=authority))


def round_trips(
    routes: Sequence[tuple[str, str]], batches: Batches, requests: int
) -> list[RoundTrips]:
    """Each route is an address and a topic."""
    listed = [{"address": address, "topic": topic} for address, topic in routes]
    return [
        RoundTrips(Contents(**found.pop("sent")), Contents(**found.pop("kept")), found)
        for found in _run("latency", routes=listed, requests=requests, **batches.job())
    ]


def flooding(address: str, topic: str, batches: Batches) -> AbstractContextManager[None]:
    return _running("flood", address=address, topic=topic, connections=1, **batches.job())


def idling(
    address: str, topic: str, batches: Batches, connections: int
) -> AbstractContextManager[None]:
    return _running("idle", address=address, topic=topic, connections=connections, **batches.job())


def delaying(listen: str, address: str, round_trip_ms: int) -> AbstractContextManager[None]:
    return _running("delay", listen=listen, address=address, round_trip_ms=round_trip_ms)


@functools.cache
def _program() -> Path:
    program = CACHE / "loadgen"
    sources = Path(__file__).with_name("loadgen")
    subprocess.run(["go", "build", "-buildvcs=false", "-o", program], cwd=sources, check=True)
    return program


def _run(command: str, **job: object) -> Any:
    return json.loads(subprocess.check_output([_program(), command, json.dumps(job)]))


@contextmanager
def _running(command: str, **job: object) -> Iterator[None]:
    pipe = subprocess.PIPE
    with subprocess.Popen([_program(), command, json.dumps(job)], stdin=pipe, stdout=pipe) as child:
        assert child.stdout is not None
        assert child.stdout.readline(), f"loadgen {command} did not start"
        yield
    assert child.returncode == 0, f"loadgen {command} failed"
