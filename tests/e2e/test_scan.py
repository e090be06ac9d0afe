"""`weir scan` on real topics, written by confluent-kafka's serializers."""

import json
import os
import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from harness import records
from harness.cluster import Cluster
from harness.paths import ROOT
from harness.records import Record
from harness.serdes import Serdes, Source
from harness.wait import TIMEOUT
from harness.weir import StartWeir, weir_binary

# Every personal text in a record has one of these, so that any copy of one is found.
MARKS = ("quux", "4111", "203.0.113", "901820")
COUNT = 12

TEXTS = {"type": "map", "values": "string"}
COLUMNS = {"id": "long", "mail": "string", "note": "string", "raw": "bytes"}
AVRO = Source.avro(
    {
        "type": "record",
        "name": "Visit",
        "fields": [
            {"name": name, "type": kind}
            for name, kind in (COLUMNS | {"owners": TEXTS, "seen": TEXTS}).items()
        ],
    }
)
PROTO = """syntax = "proto3"; package scan;
message Visit {
  int64 id = 1; string mail = 2; string note = 3; bytes raw = 4;
  map<string, string> owners = 5; map<string, string> seen = 6;
}"""
SOURCES = {
    "avro": AVRO,
    "protobuf": Source("protobuf-text", PROTO),
    "json-schema": Source("json-schema", '{"title": "Visit", "type": "object"}'),
}
IN_VALUE = {("mail", "email"), ("note", "card"), ("raw", "phone"), ("owners.*", "ip")}
IN_METADATA = {("__key", "email"), ("__headers.authorization", "token")}


def visit(number: int) -> dict[str, Any]:
    return {
        "id": 4_000_000_000_000_000 + number,
        "mail": f"quux{number}@example.com",
        "note": "paid with 4111 1111 1111 1111" if number == 3 else f"at {1767261600000 + number}",
        "raw": b"+49 30 901820",
        "owners": {f"quux{'abcdefghijkl'[number]}": "203.0.113.7"},
        "seen": {f"quux{number}@example.org": "yes"},
    }


def as_json(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"raw": row["raw"].decode()}


def in_connect(row: dict[str, Any]) -> dict[str, Any]:
    text = {"type": "string"}
    texts = {"type": "map", "keys": text, "values": text}
    types: dict[str, dict[str, Any]] = {"id": {"type": "int64"}, "owners": texts, "seen": texts}
    fields = [types.get(name, text) | {"field": name} for name in row]
    return {"schema": {"type": "struct", "fields": fields}, "payload": row}


@dataclass(frozen=True)
class Scanner:
    file: Path
    preamble: str

    def run(self, toml: str, *flags: str) -> subprocess.CompletedProcess[str]:
        self.file.write_text(self.preamble + toml)
        command = [str(weir_binary()), "scan", "-c", str(self.file), *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
        # A topic's made-up name may have a mark's digits.
        printed = re.sub("-[0-9a-f]{12}", "", done.stdout + done.stderr)
        assert not [mark for mark in MARKS if mark in printed], printed
        return done

    def report(self, toml: str, *flags: str) -> tuple[int, dict[str, Any]]:
        done = self.run(toml, "--json", *flags)
        assert done.stdout, done.stderr
        [topic] = json.loads(done.stdout)["topics"]
        return done.returncode, topic


@pytest.fixture
def scanner(tmp_path: Path, old_cluster: Cluster, in_memory: Serdes) -> Scanner:
    kafka = f'kafka.bootstrap_servers = "{old_cluster.bootstrap}"\n'
    return Scanner(tmp_path / "proxy.toml", f'{kafka}registry.url = "{in_memory.url}"\n')


def found(report: dict[str, Any], place: str = "values") -> set[tuple[str, str]]:
    return {(one["column"], one["kind"]) for one in report["findings"] if one["in"] == place}


@pytest.mark.parametrize("form", [*SOURCES, "json", "connect", "text"])
def test_it_finds_every_place_prints_no_value_and_suggests_what_hides_them(
    scanner: Scanner, old_cluster: Cluster, in_memory: Serdes, form: str
) -> None:
    topic = old_cluster.create_topic()
    rows = [visit(number) for number in range(COUNT)]
    rows = rows if form in ("avro", "protobuf") else [as_json(row) for row in rows]
    expected, maps = IN_VALUE, {("seen", "email")}
    if form in SOURCES:
        sent = in_memory.write(topic, SOURCES[form], rows)
    elif form == "text":
        sent = [Record(None, f"login of {row['mail']} failed".encode()) for row in rows]
        expected, maps = {("value", "email")}, set()
    else:
        values = map(in_connect, rows) if form == "connect" else rows
        sent = [Record(None, json.dumps(value).encode()) for value in values]
    if form == "connect":
        expected = {(f"payload.{column}", kind) for column, kind in expected}
        maps = {("payload.seen", "email")}
    headers = (("authorization", b"Bearer quux0123456789"), ("quux@example.net", b"1"))
    sent = [replace(record, key=b"quux@example.com", headers=headers) for record in sent]
    records.produce(old_cluster.bootstrap, topic, [*sent, Record(b"gone", None)])

    status, report = scanner.report("", topic)

    assert (status, report["records"], report["notes"]) == (1, COUNT + 1, [])
    assert found(report) == expected | IN_METADATA
    assert found(report, "names") == maps | {("__headers", "email")}
    counts = {(one["kind"] == "card", one["records"]) for one in report["findings"]}
    assert counts <= {(True, 1), (False, COUNT)}
    assert scanner.run("", f"{topic}*").returncode == 1

    status, after = scanner.report(report["suggestion"], topic)

    assert (status, after["notes"], after["suggestion"]) == (0, [], None), after
    assert found(after) == found(report)


EVERYONE = ["every reader through weir"]
MASK = 'steps = [{ mask = { columns = ["mail"] } }]'
FETCH = 'on = "fetch"\n'
VERDICTS = {
    "mask": (FETCH + MASK, 0, EVERYONE),
    "exception": (FETCH + 'except_principals = ["billing"]\n' + MASK, 0, ["other principals"]),
    "some": (FETCH + 'principals = ["partner-*"]\n' + MASK, 1, ["principals partner-*"]),
    "observe": (FETCH + 'mode = "observe"\n' + MASK, 1, []),
    "produce": ('on = "produce"\n' + MASK, 1, []),
    "filter": (FETCH + 'steps = [{ filter = "id < 0" }]', 1, []),
    "upper": (FETCH + 'steps = [{ with_columns = { mail = "upper(mail)" } }]', 1, []),
    "rename": (FETCH + 'steps = [{ rename = { mail = "contact" } }]', 1, []),
    "select": (FETCH + 'steps = [{ select = ["id"] }]', 0, EVERYONE),
}


def test_it_says_from_whom_the_config_hides_a_column(
    scanner: Scanner, old_cluster: Cluster, in_memory: Serdes
) -> None:
    topic = old_cluster.create_topic()
    plain = {"note": "", "raw": b"", "owners": {}, "seen": {}}
    records.produce(old_cluster.bootstrap, topic, in_memory.write(topic, AVRO, [visit(1) | plain]))

    for case, (keys, exit_status, readers) in VERDICTS.items():
        status, report = scanner.report(
            f'[[pipeline]]\nname = "p"\ntopics = ["{topic}"]\n{keys}\n', topic
        )
        [finding] = report["findings"]
        hidden_from = [described.split(",")[0] for described in finding["hidden_from"]]
        assert (status, hidden_from, report["notes"]) == (exit_status, readers, []), case
        assert finding["hidden_on_produce"] == (case == "produce")

    assert scanner.run("", topic, "--allow", f"{topic}:m*").returncode == 0
    assert in_memory.subjects(topic) == {f"{topic}-value"}
    for missing, why in [(f"{topic}-x", "does not exist"), (f"{topic}-*", "no topic")]:
        done = scanner.run("", missing)
        assert (done.returncode, why in done.stdout + done.stderr) == (1, True)


def test_it_follows_views_and_the_keys_of_people(
    scanner: Scanner, old_cluster: Cluster, start_weir: StartWeir, name: str
) -> None:
    def config(opened_for: str) -> str:
        head = f'topics = ["{name}"]\ninput.format = "json"'
        return f"""
            [keys.pii]
            secrets = ["{secret}"]
            topic = "{name}-keys"
            [[pipeline]]
            name = "seal"
            on = "produce"
            {head}
            steps = [{{ encrypt = {{ columns = ["mail"], key = "pii", per = "id" }} }}]
            [[pipeline]]
            name = "open"
            on = "fetch"
            {head}
            {opened_for}
            steps = [{{ decrypt = {{ columns = ["mail"], key = "pii" }} }}]
        """

    def verdicts(toml: str, topic: str) -> tuple[int, dict[str, Any], str]:
        status, report = scanner.report(toml, topic)
        keys = ("records", "stored", "exposed", "hidden_from")
        by_column = {one["column"]: [one[key] for key in keys] for one in report["findings"]}
        return status, by_column, " ".join(report["notes"])

    secret, direct = os.urandom(32).hex(), "a reader that goes straight to the brokers"
    old_cluster.create_topic(name)
    weir = start_weir(config(""), upstream=old_cluster.bootstrap)
    rows = [{"id": n, "mail": f"quux{n}@example.com", "ip": "203.0.113.7"} for n in range(3)]
    records.produce(weir.bootstrap, name, [Record(None, json.dumps(row).encode()) for row in rows])
    assert weir.command("forget", "pii", "1", "--yes")[0] == 0
    view = f'[[view]]\nname = "{name}-v"\ntopic = "{name}"\ninput.format = "json"\n'
    view += 'steps = [{ drop = ["ip"] }]\n'

    status, found, notes = verdicts(config(""), name)
    assert (status, found["ip"]) == (1, [3, True, True, []])
    assert found["mail"] == [2, False, True, ["clients with no known principal", direct]]
    assert 'mask = { columns = ["mail"] }' in notes

    # The glob also matches the view and the key topic, and neither gets a report of its own.
    status, found, notes = verdicts(config('principals = ["support"]') + view, f"{name}*")
    assert (status, found["mail"][:3], "may also read" in notes) == (1, [2, False, False], True)
    assert {readers.split(" on ")[1] for readers in found["ip"][3]} == {f"view {name}-v"}

    guarded = config('principals = ["support"]') + view + 'read_as = "weir"'
    status, found, notes = verdicts(guarded, f"{name}-v")
    assert (status, found["ip"][:3], notes) == (0, [3, True, False], "")


def test_it_finds_what_a_lookup_adds(scanner: Scanner, old_cluster: Cluster) -> None:
    topic, users = old_cluster.create_topic(), old_cluster.create_topic()
    records.produce(old_cluster.bootstrap, users, [Record(b"7", b'{"email": "quux@example.com"}')])
    records.produce(old_cluster.bootstrap, topic, [Record(None, b'{"user": 7}')])
    config = f"""
        table = [{{ name = "users", topic = "{users}", input.format = "json" }}]
        [[pipeline]]
        name = "enrich"
        on = "fetch"
        topics = ["{topic}"]
        input.format = "json"
        steps = [{{ lookup = {{ table = "users", key = "user", as = "profile" }} }}]
    """

    status, report = scanner.report(config, topic)

    assert (status, found(report), report["suggestion"]) == (1, {("profile.email", "email")}, None)


def test_the_example_gives_the_report_that_the_docs_show(
    scanner: Scanner, old_cluster: Cluster
) -> None:
    topic, folder = old_cluster.create_topic(), ROOT / "examples" / "scan"
    lines = (folder / "tickets.jsonl").read_bytes().splitlines()
    records.produce(old_cluster.bootstrap, topic, [Record(None, line) for line in lines])
    config = (folder / "proxy.toml").read_text()
    config = config[config.index("[[") :].replace('"tickets"', f'"{topic}"')

    done = scanner.run(config, topic)

    shown = done.stdout.replace(topic, "tickets")
    assert f"$ weir scan tickets\n{shown}```" in (ROOT / "docs" / "scan.md").read_text(), shown
    suggestion = done.stdout[done.stdout.index("[[pipeline]]") :]
    assert (done.returncode, scanner.run(suggestion + config, topic).returncode) == (1, 0)
