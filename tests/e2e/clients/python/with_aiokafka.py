"""aiokafka. Its event loop runs during each call, and rests between them."""

import asyncio
import atexit
from typing import Any

import aiokafka

from .protocol import Settings, partitions, report_outcome, report_record, unless_defaults

_run = asyncio.new_event_loop().run_until_complete


async def _start(kind: Any, **config: object) -> Any:
    # A client can only be made inside a running loop.
    client = kind(**config)
    await client.start()
    atexit.register(lambda: _run(client.stop()))
    return client


def _report(index: int, done: asyncio.Future[Any]) -> None:
    error = done.exception()
    report_outcome(index, error, None if error else done.result().offset)


class Producer:
    def __init__(self, settings: Settings) -> None:
        self._topic = settings["topic"]
        self._outcomes: list[asyncio.Future[object]] = []
        tuning = {
            "enable_idempotence": True,
            "compression_type": None if settings["codec"] == "none" else settings["codec"],
            "max_batch_size": int(settings["batch_bytes"]),
            "request_timeout_ms": int(settings["timeout_ms"]),
        }
        self._client = _run(
            _start(
                aiokafka.AIOKafkaProducer,
                bootstrap_servers=settings["bootstrap"],
                transactional_id=settings.get("transactional_id"),
                **unless_defaults(settings, tuning),
            )
        )

    def send(self, index: int, partition: int, key: bytes | None, value: bytes | None) -> None:
        outcome = _run(self._client.send(self._topic, value, key, partition))
        outcome.add_done_callback(lambda done: _report(index, done))
        self._outcomes.append(outcome)

    def flush(self) -> None:
        if self._outcomes:
            _run(asyncio.wait(self._outcomes))
            self._outcomes.clear()

    def begin(self) -> None:
        _run(self._client.begin_transaction())

    def commit(self) -> None:
        _run(self._client.commit_transaction())

    def abort(self) -> None:
        _run(self._client.abort_transaction())


class Consumer:
    def __init__(self, settings: Settings) -> None:
        self._assigned = {
            partition: aiokafka.TopicPartition(settings["topic"], partition)
            for partition in partitions(settings)
        }
        self._client = _run(self._assign(settings))

    async def _assign(self, settings: Settings) -> Any:
        client = await _start(
            aiokafka.AIOKafkaConsumer,
            bootstrap_servers=settings["bootstrap"],
            isolation_level=settings["isolation"],
            auto_offset_reset="none",
        )
        client.assign(list(self._assigned.values()))
        for partition in self._assigned.values():
            client.seek(partition, int(settings["offset"]))
        return client

    def poll(self) -> None:
        for records in _run(self._client.getmany(timeout_ms=100)).values():
            for record in records:
                report_record(record.partition, record.offset, record.key, record.value)

    def position(self, partition: int) -> int:
        return int(_run(self._client.position(self._assigned[partition])))
