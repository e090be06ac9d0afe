"""kafka-python."""

import kafka

from .protocol import Settings, partitions, report_outcome, report_record, unless_defaults


class Producer:
    def __init__(self, settings: Settings) -> None:
        timeout = int(settings["timeout_ms"])
        self._topic = settings["topic"]
        tuning = {
            "enable_idempotence": True,
            "compression_type": None if settings["codec"] == "none" else settings["codec"],
            "batch_size": int(settings["batch_bytes"]),
            "linger_ms": 50,
            "delivery_timeout_ms": timeout,
            "request_timeout_ms": timeout // 2,
        }
        self._client = kafka.KafkaProducer(
            bootstrap_servers=settings["bootstrap"],
            transactional_id=settings.get("transactional_id"),
            **unless_defaults(settings, tuning),
        )
        if "transactional_id" in settings:
            self._client.init_transactions()

    def send(self, index: int, partition: int, key: bytes | None, value: bytes | None) -> None:
        outcome = self._client.send(self._topic, value=value, key=key, partition=partition)
        outcome.add_callback(lambda written: report_outcome(index, None, written.offset))
        outcome.add_errback(lambda error: report_outcome(index, error))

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
        self._assigned = {
            partition: kafka.TopicPartition(settings["topic"], partition)
            for partition in partitions(settings)
        }
        self._client = kafka.KafkaConsumer(
            bootstrap_servers=settings["bootstrap"],
            isolation_level=settings["isolation"],
            auto_offset_reset="none",
        )
        self._client.assign(list(self._assigned.values()))
        for partition in self._assigned.values():
            self._client.seek(partition, int(settings["offset"]))

    def poll(self) -> None:
        for records in self._client.poll(timeout_ms=100).values():
            for record in records:
                report_record(record.partition, record.offset, record.key, record.value)

    def position(self, partition: int) -> int:
        return int(self._client.position(self._assigned[partition]))
