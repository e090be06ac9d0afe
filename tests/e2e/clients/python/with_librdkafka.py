"""librdkafka, through confluent-kafka."""

from typing import Any

import confluent_kafka

from .protocol import Settings, emit, partitions, report_outcome, report_record, unless_defaults


def _report_error(error: confluent_kafka.KafkaError) -> None:
    # librdkafka also announces each lost connection here, and then mends it by itself.
    if error.fatal():
        emit(f"error {error!r}")


def _complete(settings: Settings, config: dict[str, Any]) -> dict[str, Any]:
    options = {
        name.removeprefix("option."): value
        for name, value in settings.items()
        if name.startswith("option.")
    }
    return (
        {"bootstrap.servers": settings["bootstrap"], "error_cb": _report_error} | config | options
    )


class Producer:
    def __init__(self, settings: Settings) -> None:
        tuning = {
            "enable.idempotence": True,
            "compression.type": settings["codec"],
            "batch.size": settings["batch_bytes"],
            "linger.ms": 50,
            "delivery.timeout.ms": settings["timeout_ms"],
            "queue.buffering.max.messages": 0,
        }
        config = unless_defaults(settings, tuning)
        transactional = "transactional_id" in settings
        if transactional:
            config["transactional.id"] = settings["transactional_id"]
            config["transaction.timeout.ms"] = settings["timeout_ms"]
        self._topic = settings["topic"]
        self._client = confluent_kafka.Producer(_complete(settings, config))
        # Without this the first records can wait a second for librdkafka's periodic topic scan.
        self._client.list_topics(self._topic)
        if transactional:
            self._client.init_transactions()

    def send(self, index: int, partition: int, key: bytes | None, value: bytes | None) -> None:
        self._client.produce(
            self._topic,
            value,
            key,
            partition,
            on_delivery=lambda error, message: report_outcome(index, error, message.offset()),
        )

    def flush(self) -> None:
        self._client.flush()

    def begin(self) -> None:
        self._client.begin_transaction()

    def commit(self) -> None:
        self._client.commit_transaction()

    def abort(self) -> None:
        self._client.abort_transaction()


class Consumer:
    def __init__(self, settings: Settings) -> None:
        config = {
            "group.id": settings["topic"],
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "isolation.level": settings["isolation"],
            "check.crcs": True,
        }
        self._start = int(settings["offset"])
        self._assigned = {
            partition: confluent_kafka.TopicPartition(settings["topic"], partition, self._start)
            for partition in partitions(settings)
        }
        self._client = confluent_kafka.Consumer(_complete(settings, config))
        self._client.assign(list(self._assigned.values()))

    def poll(self) -> None:
        messages: list[Any] = self._client.consume(1000, 0.1)
        for message in messages:
            if message.error():
                emit(f"error {message.error()!r}")
            else:
                report_record(message.partition(), message.offset(), message.key(), message.value())

    def position(self, partition: int) -> int:
        [found] = self._client.position([self._assigned[partition]])
        return self._start if found.offset == confluent_kafka.OFFSET_INVALID else int(found.offset)
