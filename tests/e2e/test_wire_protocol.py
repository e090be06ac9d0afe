"""Versions, framing and ordering: what weir owes a client before any record is touched."""

import re
import struct
import uuid
from collections.abc import Callable
from dataclasses import replace

import pytest

from harness import orders
from harness.raw_batch import data_records, read_batches
from harness.raw_client import (
    FETCH_VERSION,
    PRODUCE_VERSION,
    Connection,
    fetch_request,
    framed,
    outcome,
    produce_request,
)
from harness.raw_layout import Message, uvarint
from harness.raw_messages import (
    API_VERSIONS,
    DESCRIBE_CLUSTER,
    DESCRIBE_QUORUM,
    FETCH,
    FIND_COORDINATOR,
    METADATA,
    PRODUCE,
    SHARE_ACKNOWLEDGE,
    SHARE_FETCH,
    Error,
)
from harness.raw_scene import Scene, pipeline
from harness.wait import until
from harness.weir import StartWeir

# The APIs that carry records or addresses. weir must understand every version that it offers.
PARSED = [
    *(PRODUCE, FETCH, METADATA, FIND_COORDINATOR, DESCRIBE_CLUSTER, DESCRIBE_QUORUM),
    *(SHARE_FETCH, SHARE_ACKNOWLEDGE),
]
GROUP_HEARTBEATS = [12, 68, 76, 88]
FUTURE_KEY = 200
FUTURE_VERSION = 99

DROPPING = orders.pipeline("orders")
LISTENERS = {"pass-through": "", "pipelines": DROPPING + orders.pipeline("a", "fetch", name="b")}
each_listener = pytest.mark.parametrize("toml", LISTENERS.values(), ids=list(LISTENERS))


def request_frame(key: int, version: int, body: bytes = b"") -> bytes:
    return framed(struct.pack(">hhih", key, version, 1, -1) + body)


@pytest.mark.parametrize("version", [5, FUTURE_VERSION])
def test_a_newer_client_is_told_which_api_versions_request_to_send(
    scene: Scene, start_weir: StartWeir, version: int
) -> None:
    with Connection(start_weir().port) as connection:
        connection.send(API_VERSIONS, version, {"software": "raw", "software_version": "1.0"})
        answer = connection.receive(version=0)
        assert answer["error"] == Error.UNSUPPORTED_VERSION
        assert answer["apis"] == [{"key": API_VERSIONS.key, "min": 0, "max": 4}]
        for older in range(5):
            request = {"software": "raw", "software_version": "1.0"}
            assert connection.call(API_VERSIONS, older, request)["error"] == Error.NONE


@each_listener
def test_weir_offers_no_more_than_the_broker(
    scene: Scene, start_weir: StartWeir, toml: str
) -> None:
    real, offered = scene.direct().versions(), scene.connect(start_weir(toml)).versions()
    assert offered.keys() == real.keys()
    assert [key for key in offered if not set(offered[key]) <= set(real[key])] == []
    assert [offered[key] for key in GROUP_HEARTBEATS] == [real[key] for key in GROUP_HEARTBEATS]
    # Older librdkafka turns compression off unless these two start at 0.
    assert offered[PRODUCE.key].start == offered[FIND_COORDINATOR.key].start == 0


@pytest.mark.parametrize(
    ("toml", "drops"),
    [
        pytest.param("", False, id="pass-through"),
        pytest.param(orders.pipeline("orders", steps=[orders.MASK]), False, id="mask"),
        pytest.param(orders.pipeline("orders", "fetch"), False, id="filter-on-fetch"),
        pytest.param(DROPPING, True, id="filter"),
        pytest.param(
            orders.pipeline("orders", steps=[orders.MASK], extra='on_error = "skip"'),
            True,
            id="mask-and-skip",
        ),
    ],
)
def test_transactions_v2_are_hidden_only_where_records_can_be_dropped(
    scene: Scene, start_weir: StartWeir, toml: str, drops: bool
) -> None:
    real = {feature["name"] for feature in scene.direct().hello()["finalized_features"]}
    assert "transaction.version" in real
    connection = scene.connect(start_weir(toml))
    shown = {feature["name"] for feature in connection.hello()["finalized_features"]}
    assert real - shown == ({"transaction.version"} if drops else set())
    assert connection.versions()[PRODUCE.key][-1] == (11 if drops else 13)


@pytest.mark.parametrize("version", [2, 12, 13])
def test_a_produce_version_that_a_dropping_listener_cannot_serve_is_not_forwarded(
    scene: Scene, start_weir: StartWeir, version: int
) -> None:
    partition, broker = scene.partition(), scene.fake_broker()
    connection = scene.connect(start_weir(pipeline(partition), upstream=broker.bootstrap))
    connection.send(PRODUCE, version, produce_request({partition: scene.batch("kd")}))
    assert connection.closes()
    assert broker.requests[PRODUCE.key] == 0


@each_listener
def test_what_only_a_newer_broker_knows_is_neither_offered_nor_forwarded(
    scene: Scene, start_weir: StartWeir, toml: str
) -> None:
    def from_the_future(_: Message, forward: Callable[[], Message]) -> Message:
        answer = forward()
        newer = [api | {"max": FUTURE_VERSION} for api in answer["apis"]]
        return answer | {"apis": [*newer, {"key": FUTURE_KEY, "min": 0, "max": 1}]}

    broker = scene.fake_broker()
    broker.always(API_VERSIONS, from_the_future)
    weir = start_weir(toml, upstream=broker.bootstrap)
    real, offered = scene.direct().versions(), scene.connect(weir).versions()
    assert FUTURE_KEY not in offered
    assert [api.key for api in PARSED if offered[api.key].stop > real[api.key].stop] == []

    for key, version in [(FUTURE_KEY, 0), *((api.key, offered[api.key].stop) for api in PARSED)]:
        connection = scene.connect(weir)
        connection.socket.sendall(request_frame(key, version, bytes(64)))
        assert connection.closes(), f"version {version} of API {key} was answered"
        # weir sends Metadata requests of its own.
        assert key == METADATA.key or broker.requests[key] == 0


def test_weirs_own_answers_wait_behind_the_brokers(scene: Scene, start_weir: StartWeir) -> None:
    idle, partition = scene.partition(), scene.partition()
    connection = scene.connect(start_weir(pipeline(partition)))
    long_poll = fetch_request({idle: 0}, max_wait_ms=500)
    batches = [scene.batch(verdicts) for verdicts in ("dd", "b", "kd", "d")]
    connection.send(FETCH, FETCH_VERSION, long_poll)
    connection.send(API_VERSIONS, FUTURE_VERSION, {})
    for batch in batches:
        connection.send(PRODUCE, PRODUCE_VERSION, produce_request({partition: batch}))
    connection.send(METADATA, 12, {})

    # Each `receive` checks the correlation id.
    assert outcome(connection.receive(), idle)["error"] == Error.NONE
    assert connection.receive(version=0)["error"] == Error.UNSUPPORTED_VERSION
    errors = [outcome(connection.receive(), partition)["error"] for _ in batches]
    assert errors == [Error.NONE, Error.INVALID_RECORD, Error.NONE, Error.NONE]
    assert len(connection.receive()["brokers"]) == len(scene.cluster.broker_ids)


def test_acks_0_gets_no_answer_whatever_is_dropped(scene: Scene, start_weir: StartWeir) -> None:
    piped, free = scene.partition(), scene.partition()
    connection = scene.connect(start_weir(pipeline(piped)))
    batches = [scene.batch(verdicts) for verdicts in ("kd", "dd", "dk", "kk")]
    for batch in batches[:-1]:
        for partition in (piped, free):
            connection.send(PRODUCE, PRODUCE_VERSION, produce_request({partition: batch}, acks=0))
    assert connection.produce(piped, batches[-1])["base_offset"] == 2
    assert scene.stored(piped) == scene.cleaned(*batches)
    assert scene.stored(free) == data_records(batches[:-1])


@pytest.mark.parametrize("toml", ["", DROPPING], ids=["pass-through", "pipelines"])
def test_acks_0_requests_are_written_though_the_client_leaves_at_once(
    scene: Scene, start_weir: StartWeir, toml: str
) -> None:
    partition = scene.partition()
    batches = [scene.batch("kdk") for _ in range(20)]
    with scene.connect(start_weir(toml and pipeline(partition))) as connection:
        for batch in batches:
            connection.send(PRODUCE, PRODUCE_VERSION, produce_request({partition: batch}, acks=0))
    expected = scene.cleaned(*batches) if toml else data_records(batches)
    until(lambda: scene.stored(partition) == expected, "every batch to be written", timeout=30)


def test_a_refusal_under_acks_0_closes_the_connection(scene: Scene, start_weir: StartWeir) -> None:
    partition = scene.partition()
    connection = scene.connect(start_weir(pipeline(partition)))
    request = produce_request({partition: scene.batch("kb")}, acks=0)
    connection.send(PRODUCE, PRODUCE_VERSION, request)
    assert connection.closes()
    assert scene.stored(partition) == []


@pytest.mark.parametrize("piped", [False, True], ids=["pass-through", "pipelines"])
def test_requests_may_arrive_a_byte_at_a_time(
    scene: Scene, start_weir: StartWeir, piped: bool
) -> None:
    partition, batch = scene.partition(), scene.batch("kdk")
    connection = scene.connect(start_weir(pipeline(partition) if piped else ""))
    stream = b"".join(
        [
            connection.prepare(PRODUCE, PRODUCE_VERSION, produce_request({partition: batch})),
            connection.prepare(METADATA, 12, {}),
            connection.prepare(FETCH, FETCH_VERSION, fetch_request({partition: 0})),
        ]
    )
    bystander = scene.direct()
    for at in range(len(stream)):
        connection.socket.sendall(stream[at : at + 1])
        if at < 64:  # A round trip elsewhere gives weir time to see each byte of a header alone.
            bystander.call(METADATA, 12, {})
    assert outcome(connection.receive(), partition)["error"] == Error.NONE
    assert connection.receive()["brokers"]
    fetched = data_records(read_batches(outcome(connection.receive(), partition)["records"]))
    assert fetched == (scene.cleaned(batch) if piped else batch.records)


HUGE = struct.pack(">i", 2**31 - 1)
PRODUCE_START = struct.pack(">hhi", -1, -1, 1000)
MALFORMED = {
    "tls": (bytes.fromhex("1603010200010001fc0303") + bytes(506), "TLS"),
    "http-get": (b"GET /metrics HTTP/1.1\r\nHost: weir\r\n\r\n", "HTTP"),
    "http-post": (b"POST / HTTP/1.1\r\nHost: weir\r\n\r\n", "HTTP"),
    "negative-length": (struct.pack(">i", -2) + bytes(16), "negative|-2"),
    "huge-length": (HUGE + bytes(16), "max_request"),
    "empty-frame": (framed(b""), "short|header"),
    "four-byte-frame": (framed(struct.pack(">hh", METADATA.key, 1)), "short|header"),
    "four-byte-body": (request_frame(PRODUCE.key, 3, HUGE), "(?i)malformed"),
    "topic-count": (request_frame(PRODUCE.key, 3, PRODUCE_START + HUGE), "(?i)malformed"),
    "partition-count": (
        request_frame(PRODUCE.key, 3, PRODUCE_START + b"\0\0\0\1\0\6orders" + HUGE),
        "(?i)malformed",
    ),
    "compact-count": (
        request_frame(PRODUCE.key, 9, b"\0\0" + PRODUCE_START[2:] + uvarint(2**32 - 1)),
        "(?i)malformed",
    ),
    "fetch-topic-count": (request_frame(FETCH.key, 4, bytes(17) + HUGE), "(?i)malformed"),
}


@pytest.mark.parametrize(("data", "cause"), MALFORMED.values(), ids=list(MALFORMED))
def test_a_malformed_request_closes_its_own_connection_and_is_explained(
    scene: Scene, start_weir: StartWeir, data: bytes, cause: str
) -> None:
    weir = start_weir(LISTENERS["pipelines"])
    bystander, offender = scene.connect(weir), scene.connect(weir)
    logged = len(weir.log())
    offender.socket.sendall(data)
    assert offender.closes()
    until(lambda: re.search(cause, weir.log()[logged:]), f"a log line with {cause}", timeout=10)
    assert bystander.broker_ports().keys() == set(scene.cluster.broker_ids)


@each_listener
def test_an_absurd_count_in_any_parsed_api_leaves_weir_serving(
    scene: Scene, start_weir: StartWeir, toml: str
) -> None:
    weir = start_weir(toml)
    bystander = scene.connect(weir)
    offered = bystander.versions()
    for api in [*PARSED, API_VERSIONS]:
        for version in (offered[api.key][0], offered[api.key][-1]):
            for body in (HUGE, b"\0" + uvarint(2**31 - 1)):
                with scene.connect(weir) as offender:
                    offender.socket.sendall(request_frame(api.key, version, body))
                    offender.closes()  # Some of these happen to be requests that have an answer.
    assert bystander.broker_ports().keys() == set(scene.cluster.broker_ids)


def test_produce_by_a_topic_id_that_weir_never_saw_is_masked(
    scene: Scene, start_weir: StartWeir
) -> None:
    name = f"late-{uuid.uuid4().hex}"
    connection = scene.connect(start_weir(orders.pipeline(name, steps=[orders.MASK])))
    partition, batch = scene.partition(name), scene.batch("kk")
    assert connection.produce(partition, batch, version=13)["error"] == Error.NONE
    assert scene.stored(partition) == scene.cleaned(batch)


@pytest.mark.parametrize("version", [13, 18])
def test_fetch_by_a_topic_id_that_weir_never_saw_is_filtered(
    scene: Scene, start_weir: StartWeir, version: int
) -> None:
    name = f"late-{uuid.uuid4().hex}"
    connection = scene.connect(start_weir(orders.pipeline(name, "fetch")))
    partition, batch = scene.partition(name), scene.batch("kdk")
    scene.write(partition, batch)
    fetched = read_batches(connection.fetch(partition, version=version)["records"])
    assert data_records(fetched) == scene.cleaned(batch)


def test_a_topic_id_that_weir_cannot_resolve_passes_nothing(
    scene: Scene, start_weir: StartWeir
) -> None:
    def deny_ids(request: Message, forward: Callable[[], Message]) -> Message:
        asked = [{"id": topic["id"], "name": None} for topic in request["topics"] or []]
        return forward() | {"topics": [t | {"error": Error.UNKNOWN_TOPIC_ID} for t in asked]}

    partition, broker, written = scene.partition(), scene.fake_broker(), scene.batch("kk")
    scene.write(partition, written)
    broker.always(METADATA, deny_ids)
    both = pipeline(partition, steps=[orders.MASK]) + pipeline(partition, "fetch")
    connection = scene.connect(start_weir(both, upstream=broker.bootstrap))
    assert connection.produce(partition, scene.batch("kk"), version=13)["error"] != Error.NONE
    assert not connection.fetch(partition, version=13)["records"]
    assert scene.stored(partition) == written.records


def test_a_topic_id_that_nobody_knows_is_reported_as_such(
    scene: Scene, start_weir: StartWeir
) -> None:
    partition = scene.partition()
    both = pipeline(partition, steps=[orders.MASK]) + pipeline(partition, "fetch")
    connection = scene.connect(start_weir(both))
    missing = replace(partition, topic_id=uuid.uuid4().bytes)
    assert connection.produce(missing, scene.batch("k"), 13)["error"] == Error.UNKNOWN_TOPIC_ID
    assert connection.fetch(missing, version=13)["error"] == Error.UNKNOWN_TOPIC_ID
