"""`weir preview` and `weir check --online` on real topics, and the page that explains them."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from harness import orders, records, shop, topologies
from harness.cluster import Cluster
from harness.paths import ROOT
from harness.ports import HOST, free_port
from harness.records import Record
from harness.registry import Registry
from harness.serdes import Serdes, Source
from harness.vault import Vault
from harness.wait import TIMEOUT, until
from harness.weir import StartWeir, Weir, weir_binary

JSON_INPUT = 'input = { format = "json" }'


def preview(weir: Weir, name: str, topic: str, *flags: str) -> list[dict[str, Any]]:
    status, output = weir.command("preview", name, "--topic", topic, "--json", *flags)
    assert status == 0, output
    return [json.loads(line) for line in output.splitlines() if not line.startswith("note: ")]


def test_every_command_of_the_page_prints_what_the_page_says(
    cluster: Cluster, registry: Registry, topic: str, tmp_path: Path
) -> None:
    page = (ROOT / "docs/authoring.md").read_text()
    page = re.sub(r"(?<![-\w])orders(?![\w.])", topic, page)
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    [config] = [text for kind, text in blocks if kind == "toml"]
    (tmp_path / "proxy.toml").write_text(config)
    schema = Path(shutil.copy(ROOT / "examples/order.avsc", tmp_path)).read_text()
    registry.register(f"{topic}-value", schema)
    time, customer = 1767261600000, {"email": "ann@example.com", "country": "DE"}
    order = {"placedAt": time, "customer": customer, "card": "4111111111111111", "amount": 12.5}
    rows = [order | {"id": 1, "status": "PAID"}, order | {"id": 2, "status": "TEST"}]
    sent = Serdes(registry.url, False).write(
        topic,
        Source("avro", schema),
        rows,
        {"auto.register.schemas": False, "use.latest.version": True},
    )
    records.produce(cluster.bootstrap, topic, [replace(one, timestamp=time) for one in sent])
    env = {
        "PATH": f"{weir_binary().parent}:{os.environ['PATH']}",
        "WEIR_BOOTSTRAP_SERVERS": cluster.bootstrap,
        "WEIR_SCHEMA_REGISTRY_URL": registry.url,
    }

    def run(script: str) -> tuple[int, str]:
        command = ["bash", "-eo", "pipefail", "-c", script]
        done = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=TIMEOUT
        )
        return done.returncode, done.stdout + done.stderr

    for kind, text in blocks:
        if kind == "console":
            command, printed = text.removeprefix("$ ").split("\n", 1)
            assert run(command) == (0, printed)
        elif kind == "sh" and ("jq" not in text or shutil.which("jq")):
            assert run(text) == (0, "")
    unknown_key, difference = (text for kind, text in blocks if kind == "text")
    (tmp_path / "proxy.toml").write_text(config.replace("keep_last", "keep_lst"))
    assert run("weir check") == (2, unknown_key)
    (tmp_path / "proxy.toml").write_text(config.replace("keep_last = 4", "keep_last = 2"))
    assert difference in run("weir test cards")[1]


@pytest.mark.parametrize("form", ["avro", "protobuf", "json-schema"])
def test_a_preview_shows_what_consumers_get_and_registers_nothing(
    cluster: Cluster, in_memory: Serdes, topic: str, start_weir: StartWeir, form: str
) -> None:
    steps = [orders.FILTER, orders.MASK, '{ select = ["id", "card", "customer"] }']
    weir = start_weir(orders.pipeline(topic, "fetch", steps), registry_url=in_memory.url)
    placed = shop.rows(8)
    records.produce(cluster.bootstrap, topic, in_memory.write(topic, shop.order(form), placed))

    shown = preview(weir, "clean", topic)

    assert in_memory.subjects(topic) == {f"{topic}-value"}
    assert [entry["before"][0]["card"] for entry in shown] == [order["card"] for order in placed]
    assert {entry["outcome"] for entry in shown} == {"kept", "dropped"}
    after = [shop.without(row, "__timestamp") for entry in shown for row in entry["after"]]
    assert after == in_memory.read(topic, records.consume(weir.bootstrap, topic))


def test_a_preview_names_each_outcome_writes_nothing_and_cannot_drive_the_terminal(
    cluster: Cluster, topic: str, tmp_path: Path
) -> None:
    aside = cluster.create_topic()
    steps = [
        '{ require = "n <> 1", on_error = "skip" }',
        '{ require = "n <> 2", on_error = "dead-letter", name = "not-two" }',
        '{ require = "n <> 3" }',
        f'{{ divert = {{ when = "n = 4", topic = "{aside}" }} }}',
    ]
    extra = f'{JSON_INPUT}\ndead_letter_topic = "{aside}"\nmode = "observe"'
    weir = Weir(
        tmp_path, cluster.bootstrap, toml=orders.pipeline("other", steps=steps, extra=extra)
    )
    nasty = "\x1b[2J\x9b\x7f\r\n\u202e"
    value = json.dumps({"n": 5, nasty: nasty}, ensure_ascii=False).encode()
    sent = [Record(None, b'{"n": %d}' % n) for n in range(1, 5)]
    sent += [Record(nasty.encode(), value, ((nasty, nasty.encode()),)), Record(b"\xff", b"\x1b]0;")]
    records.produce(cluster.bootstrap, topic, sent)

    shown = preview(weir, "clean", topic)

    assert [(entry["outcome"], entry["step"], entry["to"]) for entry in shown] == [
        ("skipped", "1-require", None),
        ("dead_lettered", "not-two", aside),
        ("failed", "3-require", None),
        ("diverted", "4-divert", aside),
        ("kept", None, None),
        ("skipped", "1-require", None),
    ]
    assert shown[0]["reason"] == "the requirement on `n` is not met"
    assert "not JSON" in shown[5]["reason"]
    [kept] = shown[4]["after"]
    assert (kept[nasty], kept["__key"], kept["__headers"]) == (nasty, nasty, {nasty: nasty})
    for flags in [[], ["--json"]]:
        output = weir.command("preview", "clean", "--topic", topic, *flags)[1]
        assert re.fullmatch(r"[ -~\n]+", output), output
    assert (cluster.read(aside), cluster.read(topic)) == ([], sent)
    groups = cluster.admin.list_consumer_groups().result().valid
    assert not [group for group in groups if "preview" in group.group_id]


def test_a_preview_takes_the_committed_records_at_either_end(
    cluster: Cluster, tmp_path: Path
) -> None:
    topic = cluster.create_topic(partitions=3)
    weir = Weir(tmp_path, cluster.bootstrap)
    weir.configure(orders.pipeline(topic, steps=['{ filter = "n >= 0" }'], extra=JSON_INPUT))
    assert preview(weir, "clean", topic) == []
    producer = records.new_producer(cluster.bootstrap, {"transactional.id": topic})
    producer.init_transactions(TIMEOUT)
    aborted = range(10, 60)
    for numbers in [range(10), aborted]:
        producer.begin_transaction()
        sent = [Record(None, b'{"n": %d}' % n, partition=n % 2, timestamp=1 + n) for n in numbers]
        assert not records.send(producer, topic, sent)
        (producer.abort_transaction if numbers is aborted else producer.commit_transaction)(TIMEOUT)

    def shown(*flags: str) -> list[int]:
        return [entry["before"][0]["n"] for entry in preview(weir, "clean", topic, *flags)]

    until(lambda: shown("-n", "3") == [8, 7, 9], "the transactions to end")
    assert shown("-n", "3", "--from-beginning") == [0, 2, 1]
    assert shown("--partition", "1") == [1, 3, 5, 7, 9]


@pytest.fixture
def vault(tmp_path: Path) -> Iterator[Vault]:
    with Vault(tmp_path) as running:
        yield running


def test_a_preview_decrypts_for_the_principal_that_may_while_vault_answers(
    topic: str, schema_id: int, start_weir: StartWeir, vault: Vault
) -> None:
    key = 'columns = ["card"], key = "cards"'
    weir = start_weir(
        orders.pipeline(topic, steps=[f"{{ encrypt = {{ {key} }} }}"], name="seal")
        + orders.pipeline(
            topic, "fetch", [f"{{ decrypt = {{ {key} }} }}"], "open", 'principals = ["billing"]'
        )
        + f"[keys.cards]\n{vault.source(vault.new_key())}"
    )
    [order] = orders.generate(1)
    records.produce(weir.bootstrap, topic, orders.records([order], schema_id))

    [entry] = preview(weir, "open", topic, "--principal", "billing")

    assert entry["before"][0]["card"] != entry["after"][0]["card"] == order["card"]
    status, output = weir.command("preview", "open", "--topic", topic)
    assert (status, "--principal" in output) == (2, True), output
    vault.seal()
    status, output = weir.command("preview", "open", "--topic", topic, "--principal", "billing")
    assert (status, "the key service has not answered" in output) == (1, True), output


def test_a_preview_says_what_it_cannot_find(
    cluster: Cluster, topic: str, schema_id: int, tmp_path: Path
) -> None:
    records.produce(cluster.bootstrap, topic, orders.records(orders.generate(1), schema_id))
    nowhere = f"{HOST}:{free_port()}"
    weir = Weir(tmp_path, cluster.bootstrap, f"http://{nowhere}", orders.pipeline(topic))

    for arguments, status, message in [
        (["claen", "--topic", topic], 2, "did you mean `clean`?"),
        (["clean", "--topic", f"{topic}-2"], 1, "it does not exist"),
        (["clean", "--topic", topic, "--partition", "1"], 1, "only 1 partition"),
        (["clean", "--topic", topic], 1, "the schema registry is unavailable"),
        (["clean", "--topic", topic, "--bootstrap-servers", nowhere], 1, "Connection refused"),
    ]:
        got, output = weir.command("preview", *arguments)
        assert (got, message in output) == (status, True), output
    assert f"{topic}-2" not in cluster.admin.list_topics(timeout=TIMEOUT).topics


def test_check_online_says_who_gets_which_columns_and_finds_a_leak_by_tag(
    cluster: Cluster, registry: Registry, topic: str, tmp_path: Path
) -> None:
    fields: list[dict[str, Any]] = [
        {"name": name, "type": "string"} for name in ("id", "email", "card", "margin")
    ]
    fields[2]["confluent:tags"] = ["PCI"]
    registry.register(f"{topic}-value", {"type": "record", "name": "Sale", "fields": fields})
    steps = ['{ mask = { tags = ["PCI"] } }', '{ drop = ["margin"] }']
    toml = orders.pipeline(topic, steps=['{ with_columns.email = "lower(email)" }'])
    toml += orders.pipeline(topic, "fetch", steps, "partners", 'principals = ["partner-*"]')
    weir = Weir(tmp_path, cluster.bootstrap, registry.url, toml)

    status, output = weir.check("--online")

    assert status == 0, output
    assert output.split(f"topic {topic} comes out\n")[1].splitlines()[:8] == [
        "  for principals partner-*, clients with no known principal",
        "    clear: id, __key, __headers",
        "    rewritten: email",
        "    hidden: card",
        "    not at all: margin",
        "  for other principals",
        "    clear: id, card, margin, __key, __headers",
        "    rewritten: email",
    ]

    counting = 'from = "sales"\ngroup_by = { keys = ["card"], aggregates.n = "count(*)" }'
    source, sink = f'source.topics = "{topic}"', topologies.json_sink("counts", f"{topic}-out")
    weir.configure(toml + topologies.topology("t", sales=source, counts=counting, out=sink))
    assert weir.check()[0] == 0
    status, output = weir.check("--online")
    assert status == 2
    assert "would write the columns tagged `PCI` in `card`" in output


@pytest.mark.parametrize(
    "output", ["", 'output.format = "protobuf"', 'output = { subject = "v2", register = "latest" }']
)
def test_check_online_plans_each_pipeline_after_those_that_its_records_have_passed(
    cluster: Cluster, registry: Registry, topic: str, tmp_path: Path, output: str
) -> None:
    def sale(*names: str) -> dict[str, Any]:
        fields = [{"name": name, "type": "string"} for name in names]
        return {"type": "record", "name": "Sale", "fields": fields}

    registry.register(f"{topic}-value", sale("id", "mail"))
    registry.register("v2", sale("id", "email"))
    toml = orders.pipeline(topic, "fetch", ['{ with_columns.host = "upper(domain)" }'], "out")
    toml += orders.pipeline(topic, "produce", ['{ rename.mail = "email" }'], "first", output)
    toml += orders.pipeline(topic, "produce", ['{ with_columns.domain = "lower(email)" }'], "next")
    toml += f'[[view]]\nname = "{topic}-view"\ntopic = "{topic}"\n'
    toml += 'steps = [{ select = ["email", "host"] }]\n'
    weir = Weir(tmp_path, cluster.bootstrap, registry.url, toml)

    status, printed = weir.check("--online")
    assert status == 0, printed
    assert f"topic {topic} after first and next: reads domain; writes host" in printed

    for restriction in ('mode = "observe"', 'except_principals = ["billing"]'):
        weir.configure(toml.replace('name = "out"', f'name = "out"\n{restriction}'))
        status, printed = weir.check("--online")
        assert status == 2
        assert f"view {topic}-view on topic {topic} after first and next, step" in printed


def test_check_online_gives_every_problem_with_its_line(
    cluster: Cluster, registry: Registry, topic: str, tmp_path: Path
) -> None:
    registry.register(f"{topic}-value", orders.SCHEMA)
    steps = ['\n{ filter = "staus IS NULL" }', '\n{ drop = ["items.skuu"] }']
    extra = 'on_error = "dead-letter"\ndead_letter_raw = true\ndead_letter_topic = "nowhere"'
    toml = orders.pipeline(topic, steps=steps, extra=extra) + (
        '[[topology]]\nname = "copy"\n'
        '[[topology.node]]\nname = "in"\nsource.topics = ["absent"]\n'
        '[[topology.node]]\nname = "out"\nfrom = "in"\nsink.topic = "copy"\n'
    )

    status, output = Weir(tmp_path, cluster.bootstrap, registry.url, toml).check("--online")

    found = re.findall(r"proxy.toml:\d+:\d+: (.*)\n +\d+ \| (.*)", output)
    wanted = [
        ("did you mean `status`?", "staus"),
        ("did you mean `sku`?", "skuu"),
        ("nowhere, which does not exist", "dead_letter_topic"),
        ("absent does not exist", "source.topics"),
    ]
    assert status == 2
    for (message, line), (part, quoted) in zip(found, wanted, strict=True):
        assert (part in message, quoted in line) == (True, True), output
    assert "WRITE on it for weir's own login" in output
    assert "weir's own login needs READ on absent" in output
