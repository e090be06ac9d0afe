"""An idempotent or transactional producer whose every step is the test's to take."""

from collections.abc import Callable

from harness.raw_batch import TRANSACTIONAL, Batch, Record
from harness.raw_client import (
    PRODUCE_VERSION,
    Connection,
    Partition,
    connect,
    outcome,
    produce_request,
)
from harness.raw_layout import Message
from harness.raw_messages import (
    ADD_PARTITIONS_TO_TXN,
    END_TXN,
    FIND_COORDINATOR,
    INIT_PRODUCER_ID,
    PRODUCE,
    Api,
    Error,
)
from harness.wait import until

SEQUENCES = 2**31
# The base offset that weir gives a client which counts up from -1, when it has none to give.
UNKNOWN_OFFSET = -(2**31)


def until_no_error(ask: Callable[[], Message], what: str) -> Message:
    """Repeats a request that a coordinator refuses while it loads or finishes a transaction."""
    return until(lambda: None if (answer := ask())["error"] else answer, what)


class Producer:
    """Writes to one partition, by way of the server at `port`."""

    def __init__(
        self,
        port: int,
        partition: Partition,
        transactional_id: str | None = None,
        software: str = "raw",
    ) -> None:
        self._port = port
        self._partition = partition
        self._transactional_id = transactional_id
        self._software = software
        self.connection = self._dial()
        self.sequence = 0
        self.id, self.epoch = -1, -1
        self.initialise()

    def initialise(self) -> None:
        """Takes a new id or, with a transactional id, a new epoch."""
        request = {"transactional_id": self._transactional_id}
        answer = until_no_error(lambda: self._ask(INIT_PRODUCER_ID, request), "a producer id")
        self.id, self.epoch, self.sequence = answer["producer_id"], answer["epoch"], 0

    def reconnect(self) -> None:
        self.connection.socket.close()
        self.connection = self._dial()

    def move_to(self, port: int) -> None:
        self._port = port
        self.reconnect()

    def batch(self, records: list[Record]) -> Batch:
        """Gives the records the next sequence numbers."""
        flags = TRANSACTIONAL if self._transactional_id else 0
        batch = Batch(records, "none", flags, self.id, self.epoch, self.sequence)
        self.sequence = (self.sequence + len(records)) % SEQUENCES
        return batch

    def send(self, batch: Batch) -> Message:
        return self.send_together(batch)[0]

    def send_together(self, *batches: Batch) -> list[Message]:
        """Puts one request per batch in flight before it reads any answer."""
        requests = (
            produce_request({self._partition: batch}, transactional_id=self._transactional_id)
            for batch in batches
        )
        frames = [self.connection.prepare(PRODUCE, PRODUCE_VERSION, r) for r in requests]
        self.connection.socket.sendall(b"".join(frames))
        return [outcome(self.connection.receive(), self._partition) for _ in batches]

    def errors(self, *batches: Batch) -> list[int]:
        """Sends the batches one after the other, and returns the error code of each."""
        return [self.send(batch)["error"] for batch in batches]

    def deliver(self, *batches: Batch) -> None:
        """Does as a client does: resends from the first batch that was told to try again."""
        waiting = list(batches)

        def attempt() -> bool:
            errors = [answer["error"] for answer in self.send_together(*waiting)]
            accepted = errors.count(Error.NONE)
            retry = [Error.NOT_ENOUGH_REPLICAS] * (len(errors) - accepted)
            assert errors[accepted:] == retry, f"the batches in flight were answered {errors}"
            del waiting[:accepted]
            return not waiting

        until(attempt, "the batches to be accepted")

    def begin(self) -> None:
        topics = [{"name": self._partition.topic, "partitions": [self._partition.index]}]
        request = self._transaction() | {"topics": topics}
        until_no_error(
            lambda: outcome(self._ask(ADD_PARTITIONS_TO_TXN, request), self._partition),
            "the partition to join the transaction",
        )

    def end(self, commit: bool) -> None:
        """Returns before the marker is written."""
        request = self._transaction() | {"commit": commit}
        until_no_error(lambda: self._ask(END_TXN, request), "the transaction to end")

    def _transaction(self) -> Message:
        identity = {"producer_id": self.id, "epoch": self.epoch}
        return {"transactional_id": self._transactional_id, **identity}

    def _dial(self) -> Connection:
        connection = connect(self._port, self._partition.leader)
        connection.hello(self._software)
        return connection

    def _ask(self, api: Api, request: Message) -> Message:
        if self._transactional_id is None:
            return self.connection.call(api, 3, request)
        lookup = {"key": self._transactional_id, "key_type": 1}
        found = until_no_error(
            lambda: self.connection.call(FIND_COORDINATOR, 3, lookup), "a coordinator"
        )
        with Connection(found["port"]) as coordinator:
            return coordinator.call(api, 3, request)
