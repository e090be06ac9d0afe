"""The program in examples/extensions, with its own step and processor, on a real broker."""

import json
import os
from collections import defaultdict
from itertools import accumulate

import pytest
from confluent_kafka import KafkaError

from harness import topologies
from harness.cluster import Cluster
from harness.records import Record, new_producer, produce, send
from harness.topologies import held, holds_all
from harness.wait import until
from harness.weir import StartWeir

ACCOUNTS = 10


@pytest.fixture(autouse=True)
def _run_the_example(monkeypatch: pytest.MonkeyPatch) -> None:
    if not (program := os.environ.get("WEIR_EXAMPLE_BIN")):
        pytest.skip("set WEIR_EXAMPLE_BIN to the build of examples/extensions")
    monkeypatch.setenv("WEIR_BIN", program)


def test_the_step_rejects_a_record_and_reshapes_the_next(
    old_cluster: Cluster, start_weir: StartWeir, name: str
) -> None:
    old_cluster.create_topic(name, 1)
    toml = f"""
    [[pipeline]]
    name = "cards"
    on = "produce"
    topics = ["{name}"]
    input = {{ format = "json" }}
    steps = [{{ check_card = {{ column = "card" }} }}]
    """
    weir = start_weir(toml, upstream=old_cluster.bootstrap)
    producer = new_producer(weir.bootstrap)

    [error] = send(producer, name, [Record(None, b'{"card": "4111111111111112"}')])
    assert error.code() == KafkaError.INVALID_RECORD
    assert not send(producer, name, [Record(None, b'{"card": "4111111111111111"}')])

    stored = [json.loads(record.value or b"") for record in old_cluster.read(name)]
    assert stored == [{"card": "4111111111111111", "brand": "visa"}]


def accounts(name: str, overdraft: int = 0) -> str:
    return topologies.lease(name) + topologies.topology(
        name,
        payments=f'source = {{ topics = ["{name}-in"], input = {{ format = "json" }} }}',
        balances=f'from = "payments"\nbalance = {{ overdraft = {overdraft} }}',
        out=topologies.json_sink("balances", f"{name}-out"),
    )


def pay(cluster: Cluster, name: str, amounts: range) -> None:
    """Pays each amount into every account. An account's payments share a partition."""
    payments = [
        Record(None, json.dumps({"account": str(a), "amount": amount}).encode(), partition=a % 4)
        for amount in amounts
        for a in range(ACCOUNTS)
    ]
    produce(cluster.bootstrap, f"{name}-in", payments)


def until_balances(cluster: Cluster, name: str, expected: list[int]) -> None:
    """Waits for as many balances of each account as `expected` has, which they must equal."""
    until(lambda: len(cluster.read(f"{name}-out")) >= ACCOUNTS * len(expected), "the balances")
    found = defaultdict(list)
    for record in cluster.read(f"{name}-out"):
        row = json.loads(record.value or b"")
        found[row["account"]].append(row["balance"])
    assert found == {str(account): expected for account in range(ACCOUNTS)}


def test_the_processors_state_outlasts_a_kill_and_returns_with_a_cut(
    old_cluster: Cluster, start_weir: StartWeir, name: str
) -> None:
    cluster = old_cluster
    cluster.create_topic(f"{name}-in", 4)
    killed, survivor = members = [
        start_weir(accounts(name), upstream=cluster.bootstrap) for _ in range(2)
    ]
    until(lambda: [len(held(weir, name)) for weir in members] == [2, 2], "two slots each")
    balances = list(accumulate(range(600)))

    pay(cluster, name, range(200))
    until_balances(cluster, name, balances[:200])
    code, printed = survivor.command("cut", name)
    assert code == 0, printed

    pay(cluster, name, range(200, 400))
    killed.kill()
    pay(cluster, name, range(400, 600))
    until_balances(cluster, name, balances)

    assert survivor.stop() == 0
    code, printed = survivor.command("restore", name, "--epoch", "1")
    assert code == 0, printed
    start_weir(accounts(name), upstream=cluster.bootstrap)
    until_balances(cluster, name, balances + balances[200:])


def test_a_member_with_another_config_of_the_processor_leaves_the_state_alone(
    old_cluster: Cluster, start_weir: StartWeir, name: str
) -> None:
    old_cluster.create_topic(f"{name}-in", 4)
    first = start_weir(accounts(name), upstream=old_cluster.bootstrap)
    until(lambda: holds_all(first, name), "the topology to start")

    other = start_weir(accounts(name, overdraft=1), upstream=old_cluster.bootstrap)

    until(lambda: "node `balances`, or what feeds it, differs" in other.log(), "the conflict")
    assert not held(other, name)
