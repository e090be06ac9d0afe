"""Each limit refuses by name, and no crowd, stall or inflating batch breaks weir's budgets."""

import json
import random
import re
import resource
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from harness import orders
from harness.raw_batch import CODECS, Batch, Record, data_records, read_batches
from harness.raw_client import (
    FETCH_VERSION,
    PRODUCE_VERSION,
    Connection,
    Partition,
    fetch_request,
    outcome,
    produce_request,
)
from harness.raw_layout import uvarint
from harness.raw_messages import FETCH, METADATA, PRODUCE, Error
from harness.raw_scene import SIDES, Scene, pipeline, read_to_end
from harness.registry import Registry
from harness.wait import until
from harness.weir import StartWeir, Weir

MIB = 1 << 20
BUDGETS = ("request", "response", "decompression")
BUDGET = 16 * MIB
TIGHT = "\n".join(
    [
        "[limits]",
        *(f'{budget}_memory = "16MiB"' for budget in BUDGETS),
        'max_request = "8MiB"\nmax_response = "8MiB"\nmax_decompressed = "8MiB"\n',
    ]
)
# What lies outside the budgets, on top of a weir that has served one request of each kind.
PER_CONNECTION = 32 << 10
SLACK = 32 * MIB
CROWD = 2000


@pytest.fixture
def partition(scene: Scene) -> Partition:
    return scene.partition()


def both_sides(partition: Partition) -> str:
    return "".join(pipeline(partition, on) for on in SIDES)


def with_note(scene: Scene, note: str, codec: str = "none") -> Batch:
    """One kept order, as large as its note."""
    order = orders.generate(1, drop_rate=0)[0] | {"note": note}
    return Batch([Record(orders.encode(order, scene.schema_id))], codec)


def fill(scene: Scene, partition: Partition, megabytes: int) -> None:
    batch = with_note(scene, random.Random(0).randbytes(MIB // 4).hex())
    scene.write(partition, *[batch] * (2 * megabytes))


def assert_logged(weir: Weir, limit: str) -> None:
    until(lambda: limit in weir.log(), f"a log line that names {limit}", timeout=10)


def assert_serves(scene: Scene, weir: Weir, partition: Partition) -> None:
    """A new client can write through a pipeline and read its record back through one."""
    with scene.connect(weir) as connection:
        batch = scene.batch("kk")
        answer = connection.produce(partition, batch)
        assert answer["error"] == Error.NONE
        fetched = connection.fetch(partition, answer["base_offset"])["records"]
        assert data_records(read_batches(fetched)) == scene.cleaned(batch)


def test_max_request_refuses_on_the_length_alone(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    weir = start_weir(both_sides(partition) + '[limits]\nmax_request = "64KiB"')
    connection = scene.connect(weir)
    assert connection.produce(partition, with_note(scene, "x" * 60_000))["error"] == Error.NONE
    connection.socket.sendall(struct.pack(">ihhi", 65_537, PRODUCE.key, PRODUCE_VERSION, 9))
    assert connection.closes()
    assert_logged(weir, "max_request")


def test_max_response_refuses_an_answer_that_must_be_held(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    scene.write(partition, with_note(scene, "x" * 100_000))
    weir = start_weir(both_sides(partition) + '[limits]\nmax_response = "64KiB"')
    connection = scene.connect(weir)
    connection.send(FETCH, FETCH_VERSION, fetch_request({partition: 0}))
    assert connection.closes()
    assert_logged(weir, "max_response")
    assert_serves(scene, weir, partition)


def test_a_consumer_that_asks_for_more_than_max_response_still_reads_everything(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    fill(scene, partition, 4)
    weir = start_weir(both_sides(partition) + '[limits]\nmax_response = "2MiB"')
    assert len(read_to_end(scene.connect(weir), partition)) == 8


def test_max_decompressed_refuses_a_batch_in_every_codec(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    weir = start_weir(both_sides(partition) + '[limits]\nmax_decompressed = "1MiB"')
    connection = scene.connect(weir)
    for codec in CODECS.keys() - {"none"}:
        fitting, inflating = (with_note(scene, "x" * n, codec) for n in (MIB - 1000, MIB + 1))
        assert connection.produce(partition, fitting)["error"] == Error.NONE, codec
        answer = connection.produce(partition, inflating)
        assert answer["error"] == Error.MESSAGE_TOO_LARGE, codec
        assert "max_decompressed" in answer["message"]


def test_max_decompressed_stops_a_consumer_at_the_batch(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    before = scene.batch("k")
    scene.write(partition, before, with_note(scene, "x" * 2 * MIB, "zstd"))
    weir = start_weir(both_sides(partition) + '[limits]\nmax_decompressed = "1MiB"')
    connection = scene.connect(weir)
    assert data_records(read_batches(connection.fetch(partition)["records"])) == scene.cleaned(
        before
    )
    assert connection.fetch(partition, 1)["error"] == Error.CORRUPT_MESSAGE
    assert_logged(weir, "max_decompressed")


@pytest.mark.parametrize(("limit", "too_deep"), [("max_nesting = 10", 11), ("", 400_000)])
def test_max_nesting_makes_a_deep_record_bad(
    scene: Scene,
    start_weir: StartWeir,
    registry: Registry,
    partition: Partition,
    limit: str,
    too_deep: int,
) -> None:
    fields = [{"name": "next", "type": ["null", "Link"]}, {"name": "card", "type": "string"}]
    schema_id = registry.register("links", {"type": "record", "name": "Link", "fields": fields})

    def chain(depth: int) -> Record:
        return Record(orders.frame(schema_id, b"\2" * depth + b"\0" + b"\0" * (depth + 1)))

    weir = start_weir(pipeline(partition, steps=[orders.MASK]) + f"[limits]\n{limit}")
    answer = scene.connect(weir).produce(partition, Batch([chain(3), chain(too_deep)]))
    (bad,) = answer["record_errors"]
    assert (answer["error"], bad["index"]) == (Error.INVALID_RECORD, 1)
    assert "max_nesting" in bad["message"]


@pytest.mark.parametrize("step", [orders.MASK, '{ filter = "cardinality(gaps) > 0" }'])
def test_an_endless_array_of_empty_items_does_not_keep_weir_busy(
    scene: Scene, start_weir: StartWeir, registry: Registry, partition: Partition, step: str
) -> None:
    nothing = {"type": "record", "name": "Nothing", "fields": []}
    gaps = {"name": "gaps", "type": {"type": "array", "items": nothing}}
    fields = [gaps, {"name": "card", "type": "string"}]
    schema_id = registry.register("gaps", {"type": "record", "name": "Gaps", "fields": fields})
    record = Record(orders.frame(schema_id, uvarint(2**62) + b"\0" + b"\0"))
    connection = scene.connect(start_weir(pipeline(partition, steps=[step])))
    answer = connection.produce(partition, Batch([record] * 1000))
    assert answer["error"] in (Error.NONE, Error.INVALID_RECORD)


def test_max_connections_turns_newcomers_away_until_one_leaves(
    scene: Scene, start_weir: StartWeir
) -> None:
    weir = start_weir("[limits]\nmax_connections = 3")

    def admitted() -> Connection | None:
        connection = scene.enter_context(Connection(weir.port))
        with suppress(ConnectionError):
            connection.hello()
            return connection
        return None

    first, second, third, fourth = (admitted() for _ in range(4))
    assert first
    assert second
    assert third
    assert not fourth
    assert_logged(weir, "max_connections")
    assert first.broker_ports()
    first.socket.close()
    until(admitted, "a place to come free", timeout=30)


def test_max_producers_forgets_the_oldest_and_loses_nothing(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    weir = start_weir(pipeline(partition) + "[limits]\nmax_producers = 2")
    producers, sent = [scene.producer(weir, partition) for _ in range(4)], []
    for producer in producers * 2:
        sent.append(producer.batch(scene.orders("kdk")))
        producer.deliver(sent[-1])
    assert scene.stored(partition) == scene.cleaned(*sent)
    assert weir.metrics().total("weir_producer_resets_total") > 0
    assert_logged(weir, "max_producers")


@pytest.mark.parametrize("piped", [False, True], ids=["pass-through", "pipelines"])
def test_stall_timeout_closes_stalled_connections_and_spares_idle_ones(
    scene: Scene, start_weir: StartWeir, partition: Partition, piped: bool
) -> None:
    fill(scene, partition, 4)
    weir = start_weir((both_sides(partition) if piped else "") + '[limits]\nstall_timeout = "1s"')
    idle, writer = scene.connect(weir), scene.connect(weir)
    idle.hello()
    frame = writer.prepare(PRODUCE, PRODUCE_VERSION, produce_request({partition: scene.batch("k")}))
    writer.socket.sendall(frame[:-10])
    stop_reading(scene.connect(weir), partition)
    assert writer.closes()
    until(lambda: weir.metrics().total("weir_connections") == 1, "the reader to be closed", 30)
    assert_logged(weir, "stall_timeout")
    assert idle.broker_ports()


def stop_reading(connection: Connection, partition: Partition) -> None:
    """Asks for far more than the sockets' buffers hold, and waits for the first byte only."""
    request = fetch_request({partition: 0}, max_bytes=4 * MIB)
    frames = (connection.prepare(FETCH, FETCH_VERSION, request) for _ in range(100))
    connection.socket.sendall(b"".join(frames))
    assert not connection.closes()


def test_large_frames_pass_whole_beside_and_after_readers_that_stop_in_mid_frame(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    backlog, weir, noise = scene.partition(), start_weir(), random.Random(1)
    fill(scene, backlog, 4)
    sent: list[Batch] = []

    def write_and_read_back() -> None:
        with scene.connect(weir) as connection:
            for size in (900_000, 10, 33_000, 500_000):
                sent.append(Batch([Record(noise.randbytes(size))]))
                assert connection.produce(partition, sent[-1])["error"] == Error.NONE
                fetched = connection.call(FETCH, 16, fetch_request({partition: 0}))
                stored = read_batches(outcome(fetched, partition)["records"])
                assert data_records(stored) == data_records(sent)

    write_and_read_back()
    # More than weir has pipes to splice through. They leave records behind in those.
    stalled = [scene.connect(weir) for _ in range(20)]
    for connection in stalled:
        stop_reading(connection, backlog)
    write_and_read_back()
    for connection in stalled:
        connection.socket.close()
    until(lambda: weir.metrics().total("weir_connections") == 0, "the readers to be closed")
    write_and_read_back()


def memory(weir: Weir, kind: str) -> int:
    """`VmRSS` is the resident size now, and `VmHWM` its peak."""
    found = re.search(rf"{kind}:\s+(\d+) kB", Path(f"/proc/{weir.pid}/status").read_text())
    assert found
    return int(found[1]) << 10


def assert_inside_budgets(weir: Weir) -> None:
    metrics = weir.metrics()
    for budget in BUDGETS:
        assert metrics.total("weir_memory_limit_bytes", budget=budget) == BUDGET
        assert metrics.total("weir_memory_used_bytes", budget=budget) <= BUDGET


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads memory use from /proc")
def test_a_crowd_a_stalled_consumer_and_inflating_batches_stay_inside_the_budgets(
    scene: Scene,
    start_weir: StartWeir,
    partition: Partition,
    record_property: Callable[[str, object], None],
) -> None:
    files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    scene.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (files, most_files))
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    backlog, inflated = scene.partition(), scene.partition()
    fill(scene, backlog, 4)
    weir = start_weir("".join(map(both_sides, (partition, backlog, inflated))) + TIGHT)
    assert_serves(scene, weir, partition)
    base = memory(weir, "VmRSS")

    def check(stage: str) -> None:
        assert_serves(scene, weir, partition)
        assert_inside_budgets(weir)
        record_property(f"MiB above the base {stage}", (memory(weir, "VmHWM") - base) // MIB)

    record_property("MiB at the base", base // MIB)
    port = scene.connect(weir).broker_ports()[scene.leader]
    for _ in range(CROWD):
        scene.enter_context(Connection(port)).call(METADATA, 12, {})
    assert weir.metrics().total("weir_connections") >= CROWD
    check("with the crowd")

    stop_reading(scene.connect(weir), backlog)
    check("with a stalled consumer too")

    fitting, beyond = (with_note(scene, "x" * n * MIB, "zstd").encode() for n in (7, 200))
    assert 1000 * len(fitting) < 7 * MIB

    def inflate() -> list[int]:
        with Connection(port) as connection:
            return [connection.produce(inflated, batch)["error"] for batch in (fitting, beyond)]

    with ThreadPoolExecutor(24) as pool:
        results = [pool.submit(inflate) for _ in range(24)]
        check("while batches inflate")
        assert [r.result() for r in results] == [[Error.NONE, Error.MESSAGE_TOO_LARGE]] * 24
    # One small answer from the broker now holds ten times the budget.
    assert len(read_to_end(scene.connect(weir), inflated)) == 24
    check("after they were fetched")
    assert memory(weir, "VmHWM") <= base + len(BUDGETS) * BUDGET + CROWD * PER_CONNECTION + SLACK


def test_clients_that_announce_large_requests_and_stop_do_not_starve_the_others(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    weir = start_weir(both_sides(partition) + TIGHT + 'stall_timeout = "10m"')
    for _ in range(8):
        start = struct.pack(">ihhih", 8 * MIB, PRODUCE.key, PRODUCE_VERSION, 1, -1)
        scene.connect(weir).socket.sendall(start + bytes(100))
    assert_serves(scene, weir, partition)
    assert_inside_budgets(weir)


def test_a_client_that_drips_a_frame_is_closed_while_another_waits_for_its_memory(
    scene: Scene, start_weir: StartWeir, partition: Partition
) -> None:
    limits = '[limits]\nrequest_memory = "2MiB"\nstall_timeout = "10m"'
    weir = start_weir(pipeline(partition) + limits)
    dripping, waiting = scene.connect(weir), scene.connect(weir)
    # Each copy of this request takes most of the budget.
    batch = with_note(scene, "x" * 900_000)
    frame = dripping.prepare(PRODUCE, PRODUCE_VERSION, produce_request({partition: batch}))
    dripping.socket.sendall(frame[:1000])
    until(
        lambda: weir.metrics().total("weir_memory_used_bytes", budget="request") > MIB,
        "the unfinished frame to be given its memory",
    )
    rest = iter(frame[1000:])

    def drip_is_refused() -> bool:
        with suppress(ConnectionError):
            dripping.socket.sendall(bytes([next(rest)]))
            return False
        return True

    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(waiting.produce, partition, batch)
        # Several bytes a second, so weir never meets silence.
        until(drip_is_refused, "the dripping client to be closed", 60)
        assert answer.result()["error"] == Error.NONE
    assert weir.metrics().total("weir_connections_closed_total", reason="stalled") == 1
    assert scene.stored(partition) == scene.cleaned(batch)


SIDECAR = "[limits]\n" + "".join(f'{budget}_memory = "64MiB"\n' for budget in BUDGETS)
SCHEMAS = 5000
SIDECAR_LIMIT = 320 * MIB


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads memory use from /proc")
def test_what_records_ask_of_an_expression_stays_inside_the_sidecars_limit(
    scene: Scene, start_weir: StartWeir
) -> None:
    partition = scene.partition(config={"max.message.bytes": str(32 * MIB)})
    stars = """{ with_columns = { stars = "repeat('*', n)" } }"""
    toml = pipeline(partition, steps=[stars], extra='input.format = "json"\non_error = "skip"')
    weir = start_weir(toml + SIDECAR)
    connection = scene.connect(weir)

    def ask(*counts: int) -> int:
        batch = Batch([Record(b'{"n": %d}' % count) for count in counts])
        return int(connection.produce(partition, batch)["error"])

    assert ask(1_400_000_000, 3, 17 * MIB) == Error.NONE
    assert [record.value for record in scene.stored(partition)] == [b'{"n": 3,"stars":"***"}']
    assert ask(*[15 * MIB] * 100) == Error.MESSAGE_TOO_LARGE
    assert ask(*[20_000] * 5000) == Error.MESSAGE_TOO_LARGE
    assert ask(15 * MIB) == Error.NONE
    assert memory(weir, "VmHWM") < SIDECAR_LIMIT


def wide_schema(kind: str, number: int) -> tuple[str, bytes]:
    """A schema of 50 text fields that no other number gives, and a value of it."""
    names = ["card", *(f"field_{number}_{index}" for index in range(49))]
    if kind == "PROTOBUF":
        fields = "".join(f"string {name} = {tag};" for tag, name in enumerate(names, 1))
        return f'syntax = "proto3"; message Wide {{ {fields} }}', b"\0\n\x011"
    if kind == "JSON":
        properties = {name: {"type": "string"} for name in names}
        return json.dumps({"type": "object", "properties": properties}), b'{"card": "1"}'
    members = [{"name": name, "type": ["null", "string"]} for name in names]
    return json.dumps({"type": "record", "name": "Wide", "fields": members}), b"\x02\x021" * 50


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads memory use from /proc")
@pytest.mark.parametrize("kind", ["AVRO", "PROTOBUF", "JSON"])
def test_thousands_of_schemas_stay_inside_the_sidecars_limit(
    scene: Scene,
    start_weir: StartWeir,
    registry: Registry,
    kind: str,
    record_property: Callable[[str, object], None],
) -> None:
    partition = scene.partition()
    steps = ["""{ filter = "card <> ''" }""", '{ mask = { columns = ["card"] } }']
    weir = start_weir(pipeline(partition, steps=steps, extra='output.format = "json"') + SIDECAR)
    connection, base = scene.connect(weir), memory(weir, "VmRSS")

    def is_written(batch: Batch) -> bool:
        return bool(connection.produce(partition, batch)["error"] == Error.NONE)

    for first in range(0, SCHEMAS, 100):
        records = []
        for text, value in (wide_schema(kind, number) for number in range(first, first + 100)):
            records.append(
                Record(orders.frame(registry.register("wide", text, schema_type=kind), value))
            )
        until(partial(is_written, Batch(records)), "the registry to answer")
    record_property("MiB at the peak", memory(weir, "VmHWM") // MIB)
    # What the caches take must leave room for the budgets.
    assert memory(weir, "VmHWM") - base < SIDECAR_LIMIT - 3 * 64 * MIB
