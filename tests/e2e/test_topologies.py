"""Topologies on one broker. One weir runs most of them, and each test has its own topology.

A topology named N reads the topic N-in, of two partitions, and writes N-out.
"""

import json
import os
import signal
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.cimpl import NewPartitions

from harness import orders, raw_batch, topologies
from harness.cluster import Cluster
from harness.raw_client import Connection, Partition
from harness.records import Record, produce
from harness.registry import Registry
from harness.serdes import Serdes, Source
from harness.topologies import Rig, copying, events, held, json_sink, topology
from harness.wait import until
from harness.weir import Metrics, StartWeir, Weir

EARLY = [Record(b"early", b"before the start", partition=p) for p in (0, 1)]
QUICK = 'commit_interval = "100ms"\n'
BY_COUNTRY = 'keys = { country = "customer.country" }, aggregates = { n = "count(*)" }'


def counting(name: str, settings: str = "", source: str = "", group: str = BY_COUNTRY) -> str:
    return topology(
        name,
        QUICK + settings,
        orders=f'source = {{ topics = ["{name}-in"], timestamp = "placed_at"{source} }}',
        counts=f'from = "orders"\ngroup_by = {{ {group} }}',
        out=json_sink("counts", f"{name}-out"),
    )


def dead_letters(name: str) -> str:
    return f'on_error = "dead-letter"\ndead_letter_topic = "{name}-dead"'


MINUTES = 'aggregates = { n = "count(*)" }, window = "1m", grace = "0s", emit = "final"'
SECONDS = 'aggregates = { n = "count(*)" }, window = "1s"'
TOPOLOGIES = {
    "copy": copying("copy"),
    "latest": copying("latest", source=', start = "latest"'),
    "names": copying("names", dead_letters("names")),
    "grown": copying("grown", source=', start = "latest"'),
    "stall": counting("stall"),
    "letters": counting("letters", dead_letters("letters")),
    "idle": counting("idle", source=', idle_timeout = "1s"', group=MINUTES),
    "full": counting("full", 'max_state = "16KiB"', group=BY_COUNTRY.replace(".country", ".email")),
    "day": counting("day", 'max_state = "256KiB"', group=SECONDS),
    "remade": copying("remade"),
    "remade-earliest": copying("remade-earliest", 'on_offset_gap = "earliest"'),
    "outage": counting("outage"),
    "shown": counting("shown"),
}


@pytest.fixture(scope="module")
def shared_registry() -> Iterator[Registry]:
    with Registry() as running:
        yield running


@pytest.fixture(scope="module")
def rig(
    tmp_path_factory: pytest.TempPathFactory, own_broker: Cluster, shared_registry: Registry
) -> Iterator[Rig]:
    for name in TOPOLOGIES:
        own_broker.create_topic(f"{name}-in", 2)
        assert shared_registry.register(f"{name}-in-value", orders.SCHEMA) == 1
    produce(own_broker.bootstrap, "latest-in", EARLY)
    toml = topologies.lease("shared") + "".join(TOPOLOGIES.values())
    directory = tmp_path_factory.mktemp("weir")
    with Weir(directory, own_broker.bootstrap, shared_registry.url, toml) as weir:
        made = Rig(own_broker, weir)
        made.until_running(*TOPOLOGIES)
        # weir looks for new partitions only now and then, so that wait passes during other tests.
        own_broker.admin.create_partitions([NewPartitions("grown-in", 3)])["grown-in"].result()
        until(lambda: len(own_broker.partitions("grown-in")) == 3, "a third partition")
        made.write("grown", [Record(b"added", b"later", partition=2)])
        yield made
    assert "panicked at" not in weir.log()


def placed(count: int, first_id: int = 0, **changes: Any) -> list[orders.Order]:
    return [order | changes for order in orders.generate(count, first_id=first_id)]


def until_counted(rig: Rig, name: str, counted: list[orders.Order]) -> None:
    def latest() -> dict[str, int]:
        return {row["country"]: row["n"] for row in rig.rows(name)}

    expected = Counter(order["customer"]["country"] for order in counted)
    until(lambda: sum(latest().values()) >= len(counted), f"{len(counted)} orders to be counted")
    assert latest() == expected


def test_a_copy_keeps_keys_headers_timestamps_tombstones_and_order(rig: Rig) -> None:
    headers = (("twice", b"1"), ("twice", b"2"), ("null", None), ("empty", b""))
    sent = [
        Record(
            key=[b"left", b"right", None, b""][n % 4],
            value=[b"\xff not decoded %d" % n, b"", None][n % 3],
            headers=headers[: n % 5],
            partition=n % 2,
            timestamp=1_600_000_000_000 - n,
        )
        for n in range(300)
    ]
    rig.write("copy", sent)

    copied = rig.until_written("copy", len(sent))

    assert len(copied) == len(sent)
    for key in {record.key for record in sent}:
        there, here = ([(r, r.timestamp) for r in side if r.key == key] for side in (copied, sent))
        assert there == here


def test_start_at_latest_leaves_out_what_was_there(rig: Rig) -> None:
    later = [replace(record, value=b"after the start") for record in EARLY]
    rig.until_caught_up("latest")
    rig.write("latest", later)

    assert rig.until_written("latest", len(later)) == later


def test_a_header_name_that_is_not_utf8_makes_a_record_bad(rig: Rig) -> None:
    odd = raw_batch.Record(b"odd", headers=((b"\xff\xfe", b"1"),))
    (broker,) = rig.cluster.broker_ids
    with Connection(rig.cluster.ports[broker]) as connection:
        batch = raw_batch.Batch([raw_batch.Record(b"before"), odd, raw_batch.Record(b"after")])
        assert connection.produce(Partition("names-in", bytes(16), 0, broker), batch)["error"] == 0

    assert [record.value for record in rig.until_written("names", 2)] == [b"before", b"after"]
    (letter,) = until(lambda: rig.cluster.read("names-dead"), "a dead letter")
    assert (letter.value, letter.header("weir.source.offset")) == (b"odd", b"1")


def test_a_bad_record_stalls_only_its_partition_and_the_lag_shows(rig: Rig) -> None:
    before, after = placed(10), placed(10, first_id=10)
    bad = Record(b"bad", orders.frame(1, b"\x02"))
    rig.write("stall", [*orders.records(before, 1, 2), bad, *orders.records(after, 1, 2)])

    until_counted(rig, "stall", before + after[1::2])

    until(lambda: held(rig.weir, "stall")[0]["lag"] == 6, "the lag to show")
    assert "stall-in partition 0 is stalled: offset 5: " in rig.weir.command("status")[1]
    assert len(events(rig.weir, "a partition is stalled", topology="stall")) == 1
    metrics = rig.weir.metrics()
    assert metrics.total("weir_topology_stalled", topology="stall") == 1
    assert metrics.total("weir_topology_lag_records", topology="stall", slot="0") == 6

    def group_offsets() -> dict[int, int]:
        group = topologies.prefix("stall")
        asked = rig.cluster.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        found = asked[group].result().topic_partitions
        return {at.partition: at.offset for at in found if at.topic == "stall-in"}

    until(lambda: group_offsets() == {0: 5, 1: 10}, "the group's offsets")


def test_bad_records_become_dead_letters_and_the_rest_goes_on(rig: Rig) -> None:
    good = placed(10)
    cut = Record(b"cut", orders.frame(1, b"\x02"), (("trace", b"7"),))
    (future,) = orders.records(placed(1, placed_at=4_000_000_000_000), 1)
    rig.write("letters", [cut, future, *orders.records(good, 1, 2)])

    until_counted(rig, "letters", good)

    letters = sorted(
        rig.cluster.read("letters-dead"), key=lambda r: r.header("weir.source.offset") or b""
    )
    assert [(r.key, r.value) for r in letters] == [(r.key, r.value) for r in (cut, future)]
    assert dict(letters[0].headers).items() >= {
        ("trace", b"7"),
        ("weir.error.class", b"decode"),
        ("weir.pipeline", b"letters"),
        ("weir.source.topic", b"letters-in"),
        ("weir.source.partition", b"0"),
        ("weir.source.offset", b"0"),
    }
    assert b"max_future" in (letters[1].header("weir.error.message") or b"")
    assert rig.tally("letters", "dead_lettered") == 2


def test_an_idle_partition_holds_no_window_open_and_may_wake_too_late(rig: Rig) -> None:
    def at(minute: int, count: int, partition: int) -> list[Record]:
        made = orders.records(placed(count, placed_at=1_700_000_040_000 + minute * 60_000), 1)
        return [replace(record, partition=partition) for record in made]

    rig.write("idle", at(0, 3, partition=0) + at(1, 2, partition=0))
    rig.until_written("idle", 1)
    rig.write("idle", at(0, 4, partition=1) + at(2, 1, partition=1))

    rig.until_written("idle", 2)
    assert [row["n"] for row in sorted(rig.rows("idle"), key=lambda r: r["window_end"])] == [3, 2]
    until(lambda: rig.tally("idle", "late") == 4, "the late rows to be counted")
    late = f"{topologies.prefix('idle')}-late"
    assert {row.value for row in rig.cluster.read(late)} == {row.value for row in at(0, 4, 1)}
    assert f"late rows: 4, written to {late}" in rig.weir.command("status")[1]


def test_updates_leave_out_no_row_of_a_backlog_that_is_larger_than_max_state(rig: Rig) -> None:
    def at(seconds: Iterable[int]) -> list[Record]:
        times = (order | {"placed_at": 1000 * second} for second in seconds for order in one)
        return [replace(record, partition=0) for record in orders.records(times, 1)]

    def counted() -> dict[str, int]:
        return {row["window_start"]: row["n"] for row in rig.rows("day")}

    one = placed(1)
    # The other partition is far ahead, and so is one record of this one.
    rig.write("day", [replace(at([50_000])[0], partition=1)])
    rig.write("day", at([0, 3000, *range(1, 8000)]))
    until(lambda: len(counted()) == 8001, "every window")
    assert rig.weir.metrics().total("weir_topology_windows_closed_early_total", topology="day")
    assert "windows closed early" in rig.weir.command("status")[1]
    assert events(rig.weir, "the oldest windows close early", topology="day")

    rig.write("day", at([0, 7990]))
    late = f"{topologies.prefix('day')}-late"
    until(lambda: sum(counted().values()) + len(rig.cluster.read(late)) == 8004, "every row")
    assert rig.cluster.read(late)[-1].value == at([0])[0].value
    assert not events(rig.weir, "halted", topology="day")


@pytest.mark.parametrize("name", ["remade", "remade-earliest"])
def test_a_topic_that_is_made_again_is_noticed_however_far_it_has_grown(
    rig: Rig, name: str
) -> None:
    topic = f"{name}-in"
    old, new = ([Record(b"%d" % n, text, partition=0) for n in range(5)] for text in (b"a", b"b"))
    rig.write(name, old[:2])
    rig.until_written(name, 2)

    os.kill(rig.weir.pid, signal.SIGSTOP)
    try:
        rig.cluster.admin.delete_topics([topic])[topic].result()
        until(lambda: not rig.cluster.partitions(topic), "the topic to be gone")
        rig.cluster.create_topic(topic, 2)
        rig.write(name, new)
    finally:
        os.kill(rig.weir.pid, signal.SIGCONT)

    until(lambda: events(rig.weir, "made again", topology=name, partition="0"), "the notice")
    expected = old[:2] + (new if name == "remade-earliest" else [])
    written = rig.until_written(name, len(expected))
    assert sorted((r.value, r.key) for r in written) == [(r.value, r.key) for r in expected]


def test_state_over_max_state_halts_the_slot_and_says_so(rig: Rig) -> None:
    rig.write("full", orders.records(placed(2000), 1, 2))

    until(lambda: "over max_state, 16384 bytes" in rig.weir.command("status")[1], "the halt")

    assert events(rig.weir, "over max_state", topology="full")
    assert rig.weir.metrics().total("weir_topology_stalled", topology="full") >= 1


def test_only_a_partition_that_needs_a_new_schema_waits_for_the_registry(
    rig: Rig, shared_registry: Registry
) -> None:
    first, waiting, cached = placed(4), placed(4, first_id=4), placed(4, first_id=8)
    rig.write("outage", orders.records(first, 1, 2))
    until_counted(rig, "outage", first)
    new_id = shared_registry.register("outage-in-value", orders.SCHEMA | {"doc": "Revised"})

    shared_registry.stop()
    try:
        rig.write("outage", orders.records(waiting, new_id))
        until(lambda: held(rig.weir, "outage")[0]["stalled"], "the partition to wait")
        rig.write("outage", [replace(r, partition=1) for r in orders.records(cached, 1)])
        until_counted(rig, "outage", first + cached)
    finally:
        shared_registry.start()

    until_counted(rig, "outage", first + cached + waiting)
    until(lambda: not held(rig.weir, "outage")[0]["stalled"], "the stall to be over")


def test_status_and_metrics_show_owners_lag_and_state(rig: Rig) -> None:
    weir, counted = rig.weir, placed(100)
    rig.write("shown", orders.records(counted, 1, 2))
    until_counted(rig, "shown", counted)

    def still_view() -> tuple[str, str, Metrics] | None:
        """Figures move for a moment after the last result."""
        rig.until_caught_up("shown")
        before = held(weir, "shown")
        view = weir.command("status", "--json")[1], weir.command("status")[1], weir.metrics()
        return view if held(weir, "shown") == before else None

    as_json, as_text, metrics = until(still_view, "the figures to stand still")
    member = json.loads(as_json)["member"]
    (shown,) = (found for found in json.loads(as_json)["topologies"] if found["name"] == "shown")
    table = as_text.split("topology shown\n")[1].splitlines()[1:]

    assert (shown["problem"], len(shown["slots"])) == (None, 2)
    for number, (slot, line) in enumerate(zip(shown["slots"], table, strict=True)):
        keys, size = slot["held"]["state_keys"], slot["held"]["state_bytes"]
        labels = {"topology": "shown", "slot": str(number)}
        assert 0 < keys < size
        assert slot["owner"] == member
        assert line.split() == [str(number), member, "0", "0", str(keys), str(size)]
        assert metrics.total("weir_topology_slot_owner", member=member, **labels) == 1
        assert metrics.total("weir_topology_state_keys", **labels) == keys
        assert metrics.total("weir_topology_state_bytes", **labels) == size
    assert rig.tally("shown", "read", node="orders") == len(counted)
    assert rig.tally("shown", "written", node="out") == len(rig.rows("shown"))


def test_each_topic_with_one_replica_gets_one_warning(rig: Rig) -> None:
    own = [f"{topologies.prefix('shown')}-{part}" for part in ("manifest", "changelog", "shuffle")]
    for topic in [*own, "shown-out", "letters-dead", "leases-shared"]:
        assert len(events(rig.weir, f"topic {topic} cannot survive the loss of a broker")) == 1


def test_check_online_gives_the_types_and_finds_a_wrong_column(
    rig: Rig, shared_registry: Registry, tmp_path_factory: pytest.TempPathFactory
) -> None:
    weir = Weir(tmp_path_factory.mktemp("weir"), rig.cluster.bootstrap, shared_registry.url)
    unused = counting("shown").replace('name = "shown"', 'name = "checked"')

    weir.configure(unused)
    code, printed = weir.check("--online")
    assert code == 0
    assert "node counts gives country Utf8, n Int64" in printed

    weir.configure(unused.replace("customer.country", "customer.county"))
    assert weir.check()[0] == 0
    code, printed = weir.check("--online")
    assert code != 0
    assert "county" in printed
    assert not rig.cluster.partitions(f"{topologies.prefix('checked')}-manifest")


def test_an_inner_join_registers_its_schema_and_writes_avro(
    old_cluster: Cluster, in_memory: Serdes, start_weir: StartWeir, name: str
) -> None:
    made = [order | {"status": ["NEW", "PAID"][order["id"] % 2]} for order in placed(4)]
    old_cluster.create_topic(f"{name}-in", 2)
    schema_id = in_memory.register(f"{name}-in-value", Source.avro(orders.SCHEMA))
    toml = topologies.lease(name) + topology(
        name,
        QUICK,
        orders=f'source = {{ topics = ["{name}-in"] }}',
        paid="""from = "orders"\nsteps = [{ filter = "status = 'PAID'" }]""",
        joined='join = { left = "orders", right = "paid", left_key = "id", right_key = "id - 1", '
        'window = "1h" }',
        out=f'from = "joined"\nsink = {{ topic = "{name}-out" }}',
    )
    rig = Rig(
        old_cluster, start_weir(toml, upstream=old_cluster.bootstrap, registry_url=in_memory.url)
    )
    rig.write(name, orders.records(made, schema_id, 2))
    rig.until_running(name)

    rows = in_memory.read(f"{name}-out", rig.until_written(name, 2))

    assert {row["left_id"]: row["right_items"] for row in rows} == {
        0: made[1]["items"],
        2: made[3]["items"],
    }
    assert in_memory.subjects(f"{name}-out") == {f"{name}-out-value"}


def test_an_added_partition_is_read_from_its_start(rig: Rig) -> None:
    assert rig.until_written("grown", 1) == [Record(b"added", b"later")]


def test_a_join_pauses_the_side_that_is_ahead_instead_of_outgrowing_max_state(
    old_cluster: Cluster, in_memory: Serdes, start_weir: StartWeir, name: str
) -> None:
    count, start = 6000, 1_600_000_000_000
    ahead, behind = f"{name}-ahead", f"{name}-behind"
    old_cluster.create_topics([ahead, behind])
    schema = {"type": "record", "name": "Tick", "fields": [{"name": "id", "type": "long"}]}
    in_memory.register(name, Source.avro(schema))
    source = f'input = {{ format = "json", subject = "{name}" }}, idle_timeout = "2s"'
    toml = topologies.lease(name) + topology(
        name,
        QUICK + 'max_state = "768KiB"',
        ahead=f'source = {{ topics = ["{ahead}"], {source} }}',
        behind=f'source = {{ topics = ["{behind}"], {source} }}',
        joined='join = { left = "ahead", right = "behind", left_key = "id", right_key = "id", '
        'window = "1s", grace = "0s", type = "left" }',
        out=json_sink("joined", f"{name}-out"),
    )
    ticks = [Record(None, b'{"id": %d}' % n, timestamp=start + 2000 * n) for n in range(count + 1)]
    produce(old_cluster.bootstrap, ahead, ticks)
    produce(old_cluster.bootstrap, behind, ticks[:1])
    weir = start_weir(toml, upstream=old_cluster.bootstrap, registry_url=in_memory.url)
    rig = Rig(old_cluster, weir)
    rig.until_running(name)

    rig.until_written(name, count)

    assert [row["left_id"] for row in rig.rows(name)] == list(range(count))
    assert not events(weir, "over max_state")


def test_a_standby_takes_over_the_partitions_that_were_added_while_it_waited(
    old_cluster: Cluster, start_weir: StartWeir, name: str
) -> None:
    old_cluster.create_topic(f"{name}-in")
    toml = topologies.lease(name) + copying(name)
    members = [start_weir(toml, upstream=old_cluster.bootstrap) for _ in range(2)]
    until(lambda: all(events(weir, "contesting slots") for weir in members), "both to be ready")
    until(lambda: any(held(weir, name) for weir in members), "an owner")
    standby, owner = sorted(members, key=lambda weir: len(held(weir, name)))
    old_cluster.admin.create_partitions([NewPartitions(f"{name}-in", 2)])[f"{name}-in"].result()
    until(lambda: len(old_cluster.partitions(f"{name}-in")) == 2, "a second partition")
    rig = Rig(old_cluster, standby)
    rig.write(name, [Record(b"added", b"later", partition=1)])
    rig.until_written(name, 1)

    assert owner.stop() == 0

    (restored,) = until(lambda: events(standby, "reading a slot"), "the takeover")
    assert restored.fields["partitions"] == "2"
