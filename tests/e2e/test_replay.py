"""`weir replay` on letters that a running weir has written."""

import json
import os
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

from confluent_kafka import TopicPartition

from harness import raw_batch, records
from harness.cluster import Cluster
from harness.paths import ROOT
from harness.process import Process
from harness.raw_client import Connection, Partition
from harness.records import Record
from harness.serdes import Serdes, Source
from harness.wait import TIMEOUT
from harness.weir import StartWeir, Weir, weir_binary

FIELDS = [{"name": "n", "type": "long"}, {"name": "card", "type": "string"}]
PAYMENT = Source.avro({"type": "record", "name": "Payment", "fields": FIELDS})


def checking(name: str, condition: str, keys: str = 'input.format = "json"') -> str:
    """The pipeline `name` of the topic `name`, with letters in `<name>-dead`."""
    return f"""
        [[pipeline]]
        name = "{name}"
        on = "produce"
        topics = ["{name}"]
        on_error = "dead-letter"
        dead_letter_topic = "{name}-dead"
        dead_letter_raw = true
        steps = [{{ require = "{condition}" }}]
        {keys}
    """


def replay(weir: Weir, name: str, *flags: str, status: int = 0) -> dict[str, Any]:
    """The counts that are not zero."""
    exit_status, printed = weir.command("replay", name, "--json", *flags)
    assert exit_status == status, printed
    counts = json.loads(printed[printed.index("{") : printed.index("\n}") + 2])
    return {key: count for key, count in counts.items() if count and key != "applied"}


def numbers(cluster: Cluster, topic: str) -> list[int]:
    return [json.loads(record.value or b"")["n"] for record in cluster.read(topic)]


def test_a_letter_passes_its_pipeline_and_the_later_ones_once(
    old_cluster: Cluster, in_memory: Serdes, start_weir: StartWeir, name: str
) -> None:
    def config(condition: str) -> str:
        head = f'[[pipeline]]\non = "produce"\ntopics = ["{name}"]\n'
        divert = f'divert = {{ when = "n = 40", topic = "{name}-large" }}'
        return f"""
            {head}name = "earlier"
            steps = [{{ with_columns = {{ n = "n * 10" }} }}]
            {checking(name, condition, "")}
            {head}name = "later"
            steps = [{{ filter = "n <> 30" }}, {{ mask.columns = ["card"] }}, {{ {divert} }}]
            {head}name = "last"
            steps = [{{ with_columns = {{ twice = "n * 2" }} }}]
        """

    dead = f"{name}-dead"
    old_cluster.create_topic(name, partitions=2)
    old_cluster.create_topics([dead, f"{name}-large"])
    weir = start_weir(config("n < 0"), upstream=old_cluster.bootstrap, registry_url=in_memory.url)
    sent = in_memory.write(name, PAYMENT, [{"n": n, "card": "4111"} for n in range(1, 6)])
    own = (("weir.error.id", b"of an earlier life"), ("trace", None))
    sent = [replace(record, key=b"k", headers=own, partition=1) for record in sent]
    records.produce(weir.bootstrap, name, sent)
    letters = old_cluster.read(dead)
    fetched = replace(letters[0], headers=(*letters[0].headers, ("weir.source.offset", b"7")))
    records.produce(old_cluster.bootstrap, dead, [*letters[:2], fetched, Record(None, b"junk")])
    weir.kill()
    weir.configure(config("n < 50"))

    planned = replay(weir, name)

    [reason] = planned["failing"]
    assert "step 1-require" in reason
    others = {"read": 9, "repeats": 2, "from_fetch": 1, "foreign": 1}
    stays = others | {"failing": {reason: 1}}
    assert planned == stays | {"written": {name: 2, f"{name}-large": 1}, "dropped": 1}
    assert (old_cluster.read(name), in_memory.subjects(name)) == ([], {f"{name}-value"})
    assert not old_cluster.partitions(f"weir-replay-{name}")

    assert replay(weir, name, "--yes") == planned
    assert replay(weir, name) == replay(weir, name, "--yes") == stays | {"replayed_before": 4}

    weir.configure(config("true"))
    assert replay(weir, name, "--yes") == others | {"replayed_before": 4, "written": {name: 1}}
    stored = old_cluster.read(name)
    rows = [{"n": n, "card": "****", "twice": n * 2} for n in (10, 20, 50)]
    assert in_memory.read(name, stored) == rows
    assert {(record.key, record.headers, record.partition) for record in stored} == {(b"k", own, 1)}
    assert in_memory.read(name, old_cluster.read(f"{name}-large")) == [{"n": 40, "card": "****"}]
    assert len(old_cluster.read(dead)) == others["read"]

    weir.configure(checking(name, "true").replace('"produce"', '"fetch"'))
    status, printed = weir.command("replay", name, "--yes")
    assert (status, "in their topic already" in printed) == (2, True)


def test_kills_and_a_second_run_write_no_letter_twice(
    old_cluster: Cluster, start_weir: StartWeir, name: str, tmp_path: Path
) -> None:
    count = 15_000
    old_cluster.create_topics([name, f"{name}-dead"])
    weir = start_weir(checking(name, "n < 0"), upstream=old_cluster.bootstrap)
    records.produce(weir.bootstrap, name, [Record(b"k", b'{"n": %d}' % n) for n in range(count)])
    weir.kill()
    weir.configure(checking(name, "n >= 0"))
    watcher = records.new_consumer(old_cluster.bootstrap, {"isolation.level": "read_uncommitted"})

    def end() -> int:
        return int(watcher.get_watermark_offsets(TopicPartition(name, 0), TIMEOUT)[1])

    def writing(log: str) -> Process:
        """A run that has just written records, whose transaction may well be open."""
        before = end()
        command = [str(weir_binary()), "replay", name, "--yes", "-c", str(weir.config_file)]
        run = Process(command, tmp_path / log)
        run.until(lambda: end() > before + 1, "a run to write")
        return run

    for log in ("first", "second"):
        writing(log).kill()
    frozen = writing("frozen")
    frozen.send_signal(signal.SIGSTOP)
    last = writing("last")
    frozen.send_signal(signal.SIGCONT)

    # A run that cannot tell why its commit has failed fences in turn, so either may finish.
    assert sorted([frozen.wait(), last.wait()]) == [0, 1], frozen.log() + last.log()
    watcher.close()
    assert "another replay" in frozen.log() + last.log()
    assert numbers(old_cluster, name) == list(range(count))
    assert replay(weir, name, "--yes") == {"read": count, "replayed_before": count}


def test_a_record_that_the_brokers_refuse_stays_alone(
    old_cluster: Cluster, start_weir: StartWeir, name: str
) -> None:
    old_cluster.create_topics([name, f"{name}-dead"])
    weir = start_weir(checking(name, "n < 0"), upstream=old_cluster.bootstrap)
    rows = [{"n": n, "pad": os.urandom(5000 * (n == 1)).hex()} for n in range(3)]
    records.produce(weir.bootstrap, name, [Record(b"k", json.dumps(row).encode()) for row in rows])
    weir.kill()
    weir.configure(checking(name, "n >= 0"))
    old_cluster.configure_topic(name, {"max.message.bytes": "2000"})

    counts = replay(weir, name, "--yes", status=1)

    assert (counts["written"], counts["refused"]) == ({name: 2}, 1)
    assert numbers(old_cluster, name) == [0, 2]
    old_cluster.configure_topic(name, {"max.message.bytes": "100000"})
    assert replay(weir, name, "--yes")["written"] == {name: 1}
    assert numbers(old_cluster, name) == [0, 2, 1]


def test_a_header_name_that_is_not_utf8_costs_no_letter_and_no_other_header(
    old_cluster: Cluster, start_weir: StartWeir, name: str
) -> None:
    dead = f"{name}-dead"
    old_cluster.create_topics([name, dead])
    weir = start_weir(checking(name, "n < 0"), upstream=old_cluster.bootstrap)
    odd, trace = (b"\xff\xfe", b"odd"), (b"trace", b"7")
    (broker,) = old_cluster.broker_ids

    def write(port: int, topic: str, record: raw_batch.Record) -> None:
        with Connection(port) as connection:
            partition = Partition(topic, bytes(16), 0, broker)
            assert connection.produce(partition, raw_batch.Batch([record]))["error"] == 0

    write(weir.port, name, raw_batch.Record(b'{"n": 1}', headers=(odd, trace)))
    [letter] = old_cluster.read(dead)
    # weir has made that name UTF-8, so only a letter that another program has written has one.
    added = [(key.encode(), value) for key, value in letter.headers[3:]]
    copied = (odd, trace, (b"weir.error.id", b"ab"), *added, odd)
    write(old_cluster.ports[broker], dead, raw_batch.Record(b'{"n": 2}', headers=copied))
    weir.kill()
    weir.configure(checking(name, "n >= 0"))

    assert '"trace":"7"' in weir.command("preview", name, "--topic", dead, "-n", "1")[1]
    assert replay(weir, name, "--yes") == {"read": 2, "written": {name: 2}}
    headers = [record.headers for record in old_cluster.read(name)]
    assert headers == [(("\ufffd\ufffd", b"odd"), ("trace", b"7")), (("trace", b"7"),)]


def test_tables_are_read_and_only_a_real_run_stores_the_keys_of_new_people(
    old_cluster: Cluster, start_weir: StartWeir, name: str
) -> None:
    head = f'[[pipeline]]\ntopics = ["{name}"]\ninput.format = "json"'
    sealing = f"""
        {head}
        name = "seal"
        on = "produce"
        steps = [
          {{ lookup = {{ table = "plans", key = "n", as = "plan" }} }},
          {{ encrypt = {{ columns = ["mail"], key = "pii", per = "n" }} }},
        ]
        {head}
        name = "open"
        on = "fetch"
        steps = [{{ decrypt = {{ columns = ["mail"], key = "pii", allow_anonymous = true }} }}]
        [[table]]
        name = "plans"
        topic = "{name}-plans"
        input.format = "json"
        [keys.pii]
        secrets = ["{os.urandom(32).hex()}"]
        topic = "{name}-keys"
    """
    old_cluster.create_topics([name, f"{name}-dead", f"{name}-plans"])
    records.produce(old_cluster.bootstrap, f"{name}-plans", [Record(b"3", b'{"gold": true}')])
    weir = start_weir(checking(name, "n < 0") + sealing, upstream=old_cluster.bootstrap)
    rows = [{"n": n, "mail": f"{n}@example.com"} for n in range(10)]
    records.produce(weir.bootstrap, name, [Record(None, json.dumps(row).encode()) for row in rows])
    weir.reload(checking(name, "n >= 0") + sealing)

    assert replay(weir, name)["written"] == {name: len(rows)}
    assert not old_cluster.partitions(f"{name}-keys")
    assert replay(weir, name, "--yes")["written"] == {name: len(rows)}

    assert not [record for record in old_cluster.read(name) if b"@" in (record.value or b"")]
    received = records.consume(weir.bootstrap, name)
    expected = [row | {"plan": {"gold": True} if row["n"] == 3 else None} for row in rows]
    assert [json.loads(record.value or b"") for record in received] == expected


def test_the_example_gives_the_report_that_the_docs_show(
    old_cluster: Cluster, start_weir: StartWeir, name: str
) -> None:
    folder = ROOT / "examples" / "replay"
    config = (folder / "proxy.toml").read_text()
    config = config[config.index("[[") : config.index("[[test]]")].replace("payments", name)
    old_cluster.create_topics([name, f"{name}-dead"])
    weir = start_weir(config, upstream=old_cluster.bootstrap)
    lines = (folder / "payments.jsonl").read_bytes().splitlines()
    records.produce(weir.bootstrap, name, [Record(None, line) for line in lines])
    weir.reload(config.replace("'USD'", "'USD', 'CHF'"))

    status, printed = weir.command("replay", f"check-{name}", "--yes")

    shown = "".join(printed.splitlines(keepends=True)[:3]).replace(name, "payments")
    assert f"--yes\n{shown}```" in (ROOT / "docs" / "replay.md").read_text(), printed
    cards = [json.loads(record.value or b"")["card"][-5:] for record in old_cluster.read(name)]
    assert (status, cards) == (0, ["*1111", "*4444", "*1111"])
