"""A stand-in for one real broker, for the faults that a broker cannot be made to show on demand.

It passes every request on to the real one, unless a script says otherwise, and names itself as the
address of every broker. So a transaction's requests go on to its real coordinator.
"""

import socket
import struct
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Self

from harness.ports import HOST, free_port
from harness.raw_client import framed, read_frame
from harness.raw_layout import Message
from harness.raw_messages import (
    ADD_PARTITIONS_TO_TXN,
    API_VERSIONS,
    APIS,
    END_TXN,
    FIND_COORDINATOR,
    INIT_PRODUCER_ID,
    METADATA,
    Api,
    Error,
)

# Takes the request and a way to get the real broker's answer. Raising ConnectionError hangs up.
Script = Callable[[Message, Callable[[], Message]], Message]

_FOR_THE_COORDINATOR = {api.key for api in (INIT_PRODUCER_ID, ADD_PARTITIONS_TO_TXN, END_TXN)}


class FakeBroker:
    """Listens until the end of its `with` block. `requests` counts arrivals by API key."""

    def __init__(self, real_port: int) -> None:
        self.port = free_port()
        self.bootstrap = f"{HOST}:{self.port}"
        self.requests: Counter[int] = Counter()
        self.unsupported: list[tuple[int, int]] = []
        self._newest: Mapping[int, int] = {}
        self._real_port = real_port
        self._coordinator_port = real_port
        self._once: defaultdict[int, deque[Script]] = defaultdict(deque)
        self._always: dict[int, Script] = {METADATA.key: amend(), FIND_COORDINATOR.key: amend()}
        self._listener = socket.create_server((HOST, self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def once(self, api: Api, *scripts: Script) -> None:
        """Each script serves one of the next requests of this API."""
        self._once[api.key].extend(scripts)

    def always(self, api: Api, script: Script) -> None:
        self._always[api.key] = script

    def cap_versions(self, newest: Mapping[int, int]) -> None:
        """Offers no more than these, by API key, and hangs up on more as Kafka does. -1 is none."""

        def narrow(_: Message, forward: Callable[[], Message]) -> Message:
            answer = forward()
            for api in answer["apis"]:
                api["max"] = min(api["max"], newest.get(api["key"], api["max"]))
            apis = [api for api in answer["apis"] if api["min"] <= api["max"]]
            return answer | {"apis": apis, "supported_features": [], "finalized_features": []}

        self._newest = newest
        self.always(API_VERSIONS, narrow)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                peer, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(peer,), daemon=True).start()

    def _serve(self, peer: socket.socket) -> None:
        with suppress(OSError), peer, socket.create_connection((HOST, self._real_port)) as real:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                peer.sendall(framed(self._answer(read_frame(peer), real)))

    def _answer(self, frame: bytes, real: socket.socket) -> bytes:
        key, version, correlation_id = struct.unpack_from(">hhi", frame)
        self.requests[key] += 1
        if version > self._newest.get(key, version):
            self.unsupported.append((key, version))
            raise ConnectionError

        def forward_bytes() -> bytes:
            if key in _FOR_THE_COORDINATOR:
                with socket.create_connection((HOST, self._coordinator_port)) as coordinator:
                    coordinator.sendall(framed(frame))
                    return read_frame(coordinator)
            real.sendall(framed(frame))
            return read_frame(real)

        script = self._once[key].popleft() if self._once[key] else self._always.get(key)
        if script is None:
            return forward_bytes()
        api = APIS[key]
        request = api.read_request(version, frame)
        answer = script(request, lambda: api.read_answer(version, forward_bytes()))
        if api is METADATA:
            for broker in answer["brokers"]:
                broker["port"] = self.port
        if api is FIND_COORDINATOR:
            for coordinator in answer.get("coordinators") or [answer]:
                if not coordinator["error"]:
                    self._coordinator_port = coordinator["port"]
                coordinator["port"] = self.port
        return api.write_answer(version, correlation_id, answer)


def amend(**fields: object) -> Script:
    """Replaces top-level fields of the real answer."""
    return lambda _, forward: forward() | fields


def lose_request(_: Message, __: Callable[[], Message]) -> Message:
    raise ConnectionError


def lose_answer(_: Message, forward: Callable[[], Message]) -> Message:
    forward()
    raise ConnectionError


def fail_produce(error: int, *, written: bool = False) -> Script:
    """Answers every partition of a Produce with `error`, whether or not it was written."""

    def script(request: Message, forward: Callable[[], Message]) -> Message:
        if written:
            forward()
        for topic in request["topics"]:
            failed = [{"index": entry["index"], "error": error} for entry in topic["partitions"]]
            topic["partitions"] = failed
        return {"topics": request["topics"]}

    return script


def deny_describing(_: Message, forward: Callable[[], Message]) -> Message:
    """Answers DescribeConfigs as for a client that may only write."""
    answer = forward()
    for result in answer["results"]:
        result |= {"error": Error.TOPIC_AUTHORIZATION_FAILED, "configs": []}
    return answer


def deny_writing(_: Message, forward: Callable[[], Message]) -> Message:
    """Takes the right to write from every topic of a Metadata answer."""
    answer = forward()
    for topic in answer["topics"]:
        topic["rights"] = topic.get("rights", 0) & ~0x10
    return answer
