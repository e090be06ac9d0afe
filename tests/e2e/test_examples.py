"""The examples on a real broker, with real serializers. `weir test` runs their own tests."""

import hmac
import json
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest

from harness import records, topologies
from harness.cluster import Cluster
from harness.names import unique
from harness.paths import ROOT
from harness.records import Record
from harness.serdes import Serdes, Source
from harness.wait import TIMEOUT, until
from harness.weir import StartWeir, Weir, weir_binary

START = datetime(2026, 1, 1, 10, tzinfo=UTC)


@dataclass(frozen=True)
class Example:
    """One that runs as shipped, but for a suffix on its topics."""

    folder: Path
    weir: Weir
    topics: list[str]

    def source(self, form: str, name: str) -> Source:
        return Source(form, (self.folder / name).read_text())


Start = Callable[..., Example]


@pytest.fixture
def start(old_cluster: Cluster, in_memory: Serdes, start_weir: StartWeir) -> Start:
    def run(name: str, *topics: str) -> Example:
        folder, suffix = ROOT / "examples" / name, unique("test")
        config = (folder / "proxy.toml").read_text()
        config = config[config.index("[[") : config.index("[[test]]")]
        config = config.replace('schema_file = "', f'schema_file = "{folder}/')
        for topic in topics:
            named = rf'((?:topics?|subject) = \[?"{re.escape(topic)})("|-value)'
            config = re.sub(named, rf"\1-{suffix}\2", config)
        config = re.sub(r'(\[\[(?:topology|view)\]\]\nname = "[\w-]+)', rf"\1-{suffix}", config)
        own = [f"{topic}-{suffix}" for topic in topics]
        old_cluster.create_topics(own)
        toml = topologies.lease(suffix) + config
        weir = start_weir(toml, upstream=old_cluster.bootstrap, registry_url=in_memory.url)
        return Example(folder, weir, own)

    return run


def order(number: int, seconds: int, amount: float) -> dict[str, Any]:
    customer = {"email": "ann@example.com", "country": "DE"}
    own = {"id": number, "placedAt": START + timedelta(seconds=seconds), "amount": amount}
    return own | {"status": "PAID", "customer": customer, "card": "4111111111111111"}


def test_debezium_pii(start: Start, old_cluster: Cluster, in_memory: Serdes) -> None:
    example = start("debezium-pii", "shop.public.customers")
    [topic] = example.topics
    row = {"id": 7, "name": "Ann", "email": "ann@example.com", "phone": "555", "country": "DE"}
    origin = {"db": "shop", "table": "customers", "lsn": 1}
    event = {"before": row, "after": row, "source": origin, "op": "u", "ts_ms": 1}
    sent = in_memory.write(topic, example.source("avro", "customers.avsc"), [event])

    records.produce(example.weir.bootstrap, topic, [*sent, Record(b"7", None)])

    email = hmac.new(b"not-a-secret", b"ann@example.com", "sha256").hexdigest()
    hidden = row | {"name": "A**", "email": email, "phone": None}
    stored = in_memory.read(topic, old_cluster.read(topic))
    assert stored == [event | {"before": hidden, "after": hidden}, None]
    assert in_memory.subjects(topic) == {f"{topic}-value"}


@pytest.mark.smoke
def test_protobuf_contract(start: Start, old_cluster: Cluster, in_memory: Serdes) -> None:
    example = start("protobuf-contract", "payments", "payments-dead")
    topic, dead = example.topics
    imports = {"money.proto": example.source("protobuf-text", "money.proto")}
    source = replace(example.source("protobuf-text", "payments.proto"), references=imports)
    rows = map(json.loads, (example.folder / "payments.jsonl").read_text().splitlines())
    sent = in_memory.write(topic, source, rows)
    assert example.weir.check("--online")[0] == 0

    records.produce(example.weir.bootstrap, topic, sent)

    assert old_cluster.read(topic) == sent[:1]
    letters = old_cluster.read(dead)
    assert [letter.value for letter in letters] == [record.value for record in sent[1:]]
    steps = [(letter.header("weir.error.message") or b"").split()[1] for letter in letters]
    assert steps == [b"has-id:", b"sound-amount:", b"sound-amount:", b"has-method:"]


def test_tenants(start: Start, old_cluster: Cluster, in_memory: Serdes) -> None:
    example = start("tenants", "invoices")
    [topic] = example.topics
    rows = [{"id": 1, "tenant": name, "total": 5, "margin": 1} for name in ["acme", "globex"]]
    sent = in_memory.write(topic, example.source("json-schema", "invoice.json"), rows)
    records.produce(old_cluster.bootstrap, topic, sent)

    flags = ("--topic", topic, "--principal", "acme")
    status, output = example.weir.command("preview", "own-invoices", *flags)

    assert (status, "1 dropped, 1 kept" in output) == (0, True), output
    assert re.search(r'after +{"id":1,"tenant":"acme","total":5,"__timestamp"', output), output
    assert records.consume(example.weir.bootstrap, topic) == []


def test_views(start: Start, old_cluster: Cluster, in_memory: Serdes) -> None:
    example = start("views", "orders")
    [topic] = example.topics
    [view] = re.findall('name = "(large-orders.*)"', example.weir.config_file.read_text())
    placed = [order(1, 0, 20), order(2, 5, 2500)]
    sent = in_memory.write(topic, example.source("avro", "../order.avsc"), placed)

    records.produce(old_cluster.bootstrap, topic, sent)

    shown = placed[1] | {"customer": {"country": "DE"}, "card": "************1111"}
    assert in_memory.read(view, records.consume(example.weir.bootstrap, view)) == [shown]


def test_consent(start: Start, old_cluster: Cluster, in_memory: Serdes) -> None:
    example = start("consent", "orders", "consents")
    topic, consents = example.topics
    [view] = re.findall('name = "(orders-for.*)"', example.weir.config_file.read_text())
    [given] = in_memory.write(
        consents, example.source("avro", "consent.avsc"), [{"marketing": True}]
    )
    sent = in_memory.write(topic, example.source("avro", "../order.avsc"), [order(1, 0, 20)])
    records.produce(old_cluster.bootstrap, topic, sent)

    for value, count in [(given.value, 1), (None, 0)]:
        records.produce(old_cluster.bootstrap, consents, [Record(b"ann@example.com", value)])
        until(
            lambda: len(records.consume(example.weir.bootstrap, view)) == count,  # noqa: B023
            "the consent to count",
        )


def test_erasure(old_cluster: Cluster, start_weir: StartWeir) -> None:
    folder, topic = ROOT / "examples" / "erasure", old_cluster.create_topic()
    config = (folder / "proxy.toml").read_text().replace("signups", topic)
    config = config[config.index("[keys.pii]") : config.index("[[test]]")]
    config = config.replace("[keys.pii]", f'[keys.pii]\ntopic = "{topic}-keys"')
    weir = start_weir(config, upstream=old_cluster.bootstrap)
    readme = (folder / "README.md").read_text().replace("signups", topic)
    readme = readme.replace("127.0.0.1:19092", weir.bootstrap)
    readme = readme.replace("weir forget", f"{weir_binary()} forget --config {weir.config_file}")

    for line in readme[readme.index("echo ") : readme.rindex("```")].splitlines():
        printed = subprocess.check_output(["sh", "-c", line], text=True, timeout=TIMEOUT)
        assert printed.strip() == line.partition("# ")[2] or "forget" in line


def test_json_to_avro(start: Start, old_cluster: Cluster, in_memory: Serdes) -> None:
    example = start("json-to-avro", "clicks")
    [topic] = example.topics
    [line] = re.findall("echo .*", (example.folder / "README.md").read_text())
    line = line.replace("127.0.0.1:19092", example.weir.bootstrap).replace("clicks", topic)

    subprocess.run(["sh", "-c", line], check=True, timeout=TIMEOUT)

    click = {"userId": 7, "page": "/cart", "at": START, "referrer": None}
    assert in_memory.read(topic, old_cluster.read(topic)) == [click]


@pytest.mark.smoke
def test_revenue(start: Start, old_cluster: Cluster, in_memory: Serdes) -> None:
    example = start("revenue", "orders", "revenue")
    topic, sink = example.topics
    placed = [order(1, 5, 0.1), order(2, 10, 0.2), order(3, 90, 7)]
    sent = in_memory.write(topic, example.source("avro", "../order.avsc"), placed)

    records.produce(old_cluster.bootstrap, topic, sent)

    [row] = in_memory.read(sink, until(lambda: old_cluster.read(sink), "the first minute"))
    assert (row["window_start"], row["orders"], row["revenue"]) == (START, 2, Decimal("0.30"))


@pytest.mark.smoke
def test_join(start: Start, old_cluster: Cluster, in_memory: Serdes) -> None:
    example = start("join", "orders", "payments", "paid-orders", "unpaid-orders")
    orders, payments, paid, unpaid = example.topics
    placed = [order(1, 0, 20), order(2, 0, 35), order(3, 3600, 1)]
    made = [(1, START), (9, START + timedelta(hours=1))]
    rows = [{"orderId": number, "paidAt": time, "amount": 20} for number, time in made]

    for topic, schema, own in [(orders, "../order.avsc", placed), (payments, "payment.avsc", rows)]:
        sent = in_memory.write(topic, example.source("avro", schema), own)
        records.produce(old_cluster.bootstrap, topic, sent)

    [left] = until(lambda: old_cluster.read(unpaid), "the order that was not paid")
    assert json.loads(left.value or b"") == {"id": 2, "amount": 35}
    pair = {"id": 1, "amount": 20, "payment_paidAt": START, "payment_amount": 20}
    assert in_memory.read(paid, old_cluster.read(paid)) == [pair]
