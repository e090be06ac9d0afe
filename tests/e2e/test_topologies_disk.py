"""Topologies whose state is several times as large as their cache."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import topologies
from harness.cluster import Cluster
from harness.records import Record, produce
from harness.serdes import Serdes, Source
from harness.topologies import Rig, events, held, json_sink, topology
from harness.wait import until
from harness.weir import StartWeir

KEYS = 3000
SMALL, LARGE = "96KiB", "64MiB"


def counting(name: str, cache: str) -> str:
    return topologies.lease(name) + topology(
        name,
        f'commit_interval = "100ms"\nstate_cache = "{cache}"',
        rows=f'source = {{ topics = ["{name}-in"], input.format = "json" }}',
        count='from = "rows"\ngroup_by.keys.k = "CAST(k AS BIGINT)"\n'
        'group_by.aggregates.n = "count(*)"',
        out=json_sink("count", f"{name}-out"),
    )


@dataclass
class Counter:
    """A topology with one slot, which counts each key."""

    rig: Rig
    name: str

    @property
    def folder(self) -> Path:
        return self.rig.weir.data_dir / "state" / topologies.prefix(self.name) / "0.store"

    def send(self, keys: range = range(KEYS)) -> None:
        self.rig.write(self.name, [Record(None, b'{"k": %d}' % key) for key in keys])

    def expect(self, *counts: int) -> None:
        """Each key's results are exactly these, in this order."""
        self.rig.until_written(self.name, KEYS * len(counts))
        results: dict[int, list[int]] = {key: [] for key in range(KEYS)}
        for row in self.rig.rows(self.name):
            results.get(row["k"], []).append(row["n"])
        assert {tuple(each) for each in results.values()} == {counts}

    def restart(self, cache: str, meanwhile: Callable[[], object] = bool) -> dict[str, str]:
        """Returns what the log says of the restore."""
        assert self.rig.weir.stop() == 0
        meanwhile()
        self.rig.weir.configure(counting(self.name, cache))
        self.rig.weir.start()
        self.rig.until_running(self.name)
        return events(self.rig.weir, "restored a slot")[-1].fields

    def disk_bytes(self) -> int:
        return int(self.rig.weir.metrics().total("weir_topology_state_disk_bytes"))


@pytest.fixture
def counter(old_cluster: Cluster, start_weir: StartWeir, name: str) -> Counter:
    """It has counted each key once, and its state is on disk."""
    old_cluster.create_topic(f"{name}-in")
    weir = start_weir(counting(name, SMALL), upstream=old_cluster.bootstrap)
    made = Counter(Rig(old_cluster, weir), name)
    made.send()
    made.rig.until_running(name)
    made.expect(1)
    until(made.disk_bytes, "the state to be on disk")
    return made


def test_state_moves_between_snapshot_and_disk_with_no_replay(counter: Counter) -> None:
    for count, cache in enumerate([SMALL, LARGE, SMALL], start=2):
        restored = counter.restart(cache)
        counter.send()

        counter.expect(*range(1, count + 1))
        assert (restored["from_snapshot"], restored["replayed"]) == ("true", "0")
        assert bool(counter.disk_bytes()) == (cache == SMALL)
        assert counter.folder.with_suffix(".snapshot").exists() == (cache == LARGE)
    assert not events(counter.rig.weir, "LSM-tree")


def test_a_kill_and_a_damaged_or_lost_folder_lose_nothing(counter: Counter) -> None:
    weir = counter.rig.weir

    def damage() -> None:
        table = max(counter.folder.glob("*/tables/*"), key=lambda file: file.stat().st_size)
        contents = bytearray(table.read_bytes())
        contents[len(contents) // 3] ^= 1
        table.write_bytes(contents)

    counter.restart(SMALL, damage)
    counter.send()
    counter.expect(1, 2)
    assert events(weir, "is damaged or gone")

    counter.send()
    weir.kill()
    weir.start()
    counter.expect(1, 2, 3)

    counter.folder.rename(counter.folder.with_name("gone"))
    counter.send()
    counter.expect(1, 2, 3, 4)
    restored = counter.restart(SMALL, lambda: shutil.rmtree(weir.data_dir / "state"))
    assert restored["from_snapshot"] == "false"
    assert held(weir, counter.name)[0]["state_keys"] in range(KEYS, KEYS + 5)


def test_a_full_disk_halts_the_slot_says_so_and_loses_nothing(counter: Counter) -> None:
    weir, tree = counter.rig.weir, counter.folder / "v1"

    def is_counted_or_halted() -> bool:
        is_counted = len(counter.rig.rows(counter.name)) == KEYS * count
        return is_counted or bool(events(weir, "has halted"))

    # Each write ends with the next of these files. The restore after the halt removes them.
    last = max(int(file.name[1:]) for file in tree.glob("v*"))
    for number in range(last + 3, last + 9):
        (tree / f"v{number}").symlink_to("/dev/full")

    count = 1
    while not events(weir, "has halted") and count < 9:
        count += 1
        counter.send()
        until(is_counted_or_halted, "the results, or a halt")

    until(lambda: "the disk is full" in weir.command("status")[1], "the halt to show")
    until(lambda: len(events(weir, "restored a slot")) == 2, "the slot to start again")
    counter.expect(*range(1, count + 1))
    assert events(weir, "restored a slot")[-1].fields["from_snapshot"] == "true"


def test_a_cut_of_state_on_disk_is_restored(counter: Counter) -> None:
    weir, name = counter.rig.weir, counter.name
    assert weir.command("cut", name)[0] == 0
    counter.send()
    counter.expect(1, 2)
    counter.send(range(KEYS, 2 * KEYS))
    counter.rig.until_written(name, 3 * KEYS)
    assert weir.stop() == 0

    status, printed = weir.command("restore", name, "--epoch", "1")
    weir.start()

    assert status == 0, printed
    assert not counter.folder.with_name("restore.store").exists()
    counter.rig.until_written(name, 5 * KEYS)
    counter.expect(1, 2, 2)
    assert {row["n"] for row in counter.rig.rows(name) if row["k"] >= KEYS} == {1}


def test_a_join_matches_and_expires_rows_on_disk(
    old_cluster: Cluster, in_memory: Serdes, start_weir: StartWeir, name: str
) -> None:
    start, left, right = 1_600_000_000_000, f"{name}-left", f"{name}-right"
    old_cluster.create_topics([left, right])
    schema = {"type": "record", "name": "Tick", "fields": [{"name": "id", "type": "long"}]}
    in_memory.register(name, Source.avro(schema))
    source = f'input = {{ format = "json", subject = "{name}" }}'
    toml = topologies.lease(name) + topology(
        name,
        f'commit_interval = "100ms"\nstate_cache = "{SMALL}"',
        left=f'source = {{ topics = ["{left}"], {source} }}',
        right=f'source = {{ topics = ["{right}"], {source} }}',
        joined='join = { left = "left", right = "right", left_key = "id", right_key = "id", '
        'window = "1m", type = "left" }',
        out=json_sink("joined", f"{name}-out"),
    )

    def send(topic: str, ids: range, time: int) -> None:
        ticks = [Record(None, json.dumps({"id": n}).encode(), timestamp=time + n) for n in ids]
        produce(old_cluster.bootstrap, topic, ticks)

    send(left, range(KEYS), start)
    send(right, range(0, KEYS, 2), start)
    weir = start_weir(toml, upstream=old_cluster.bootstrap, registry_url=in_memory.url)
    rig = Rig(old_cluster, weir)
    rig.until_running(name)
    rig.until_written(name, KEYS // 2)
    until(lambda: held(weir, name)[0]["disk_bytes"], "the state to be on disk")

    for topic in (left, right):
        send(topic, range(KEYS, KEYS + 1), start + 3_600_000)
    rig.until_written(name, KEYS + 1)

    pairs = sorted((row["left_id"], row["right_id"]) for row in rig.rows(name))
    assert pairs == [(n, None if n % 2 else n) for n in range(KEYS + 1)]
    until(lambda: held(weir, name)[0]["disk_bytes"] == 0, "the state to be in memory again")
