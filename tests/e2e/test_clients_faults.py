"""Idempotent producers stay exact when a write succeeds but its answer is lost."""

from collections.abc import Iterator

import pytest

from clients.matrix import Traffic, every_idempotent_client, interleaved, read_committed
from harness import drivers, orders, records
from harness.cluster import Cluster
from harness.drivers import Client, transaction
from harness.ports import HOST, free_port
from harness.records import Record
from harness.relay import MIRROR_HOST, Relay
from harness.wait import until
from harness.weir import StartWeir

BROKER = 1
BATCH_BYTES = 4096
# Records between two faults: more batches than a client keeps in flight.
SPACING = 150


@pytest.fixture(scope="module")
def relay_port() -> int:
    return free_port()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory, relay_port: int) -> Iterator[Cluster]:
    """One broker, which tells weir to reach it through `back`."""
    folder = tmp_path_factory.mktemp("kafka")
    with Cluster(folder, broker_ids=[BROKER], advertised={BROKER: relay_port}) as running:
        yield running


@pytest.fixture
def back(cluster: Cluster, relay_port: int) -> Iterator[Relay]:
    with Relay({(HOST, relay_port): (HOST, cluster.front_ports[BROKER])}) as relay:
        yield relay


def value(record: Record) -> bytes:
    assert record.value is not None
    return record.value


@every_idempotent_client
@pytest.mark.parametrize("transactional", [False, True], ids=["idempotent", "transactional"])
@pytest.mark.parametrize("kill", [False, True], ids=["cut", "kill-9"])
def test_a_lost_answer_neither_loses_nor_repeats_a_record(
    client: Client,
    transactional: bool,
    kill: bool,
    cluster: Cluster,
    back: Relay,
    start_weir: StartWeir,
    schema_id: int,
) -> None:
    """The answer is lost between broker and weir, then twice between weir and client.

    The last time, it is the one that weir gives by itself to a wholly dropped batch. With `kill`,
    weir is killed at each of these moments, and started again.
    """
    topic = cluster.create_topic(partitions=2)
    weir = start_weir(
        orders.pipeline(topic), upstream=cluster.front_bootstrap, advertised_host=MIRROR_HOST
    )
    traffic = Traffic(schema_id)
    [unknown_to_weir], [unknown_to_client] = traffic.kept(1), traffic.kept(1)
    dropped = traffic.dropped(SPACING)
    first = [
        *traffic.mixed(SPACING),
        unknown_to_weir,
        *traffic.mixed(SPACING),
        unknown_to_client,
        *traffic.mixed(SPACING),
        *dropped,
        *traffic.mixed(SPACING),
    ]
    sent = interleaved(first, traffic.mixed(len(first), partition=1))

    def restart() -> None:
        weir.kill()
        weir.start()

    with Relay.mirror([weir.port, *weir.broker_ports]) as front:
        cuts = [
            relay.cut_next_produce(value(record), before_closing=restart if kill else None)
            for relay, record in [
                (back, traffic.expected([unknown_to_weir])[0]),
                (front, unknown_to_client),
                (front, dropped[SPACING // 2]),
            ]
        ]
        steps = transaction(sent) if transactional else sent
        drivers.produce(client, f"{MIRROR_HOST}:{weir.port}", topic, steps, batch_bytes=BATCH_BYTES)
        assert all(cut.done.is_set() for cut in cuts)

    assert read_committed(cluster, topic) == traffic.expected(sent)


@pytest.mark.parametrize("transactional", [False, True], ids=["idempotent", "transactional"])
@pytest.mark.parametrize("kill", [False, True], ids=["cut", "kill-9"])
def test_a_retry_gets_the_verdict_of_its_first_attempt_though_a_table_has_changed(
    transactional: bool, kill: bool, cluster: Cluster, back: Relay, start_weir: StartWeir
) -> None:
    topic, consents = cluster.create_topic(), cluster.create_topic()
    json = 'input.format = "json"'
    steps = [
        '{ lookup = { table = "consents", key = "user", as = "consent" } }',
        '{ filter = "consent" }',
        '{ drop = ["consent"] }',
    ]
    config = f'[[table]]\nname = "consents"\ntopic = "{consents}"\n{json}\n'
    config += orders.pipeline(topic, "produce", steps, extra=json)
    records.produce(cluster.bootstrap, consents, [Record(b"1", b"true"), Record(b"2", b"true")])
    weir = start_weir(config, upstream=cluster.front_bootstrap)
    sent = [Record(None, b'{"user":%d}' % user) for user in (1, 2, 3)]

    def change_the_table() -> None:
        for change in [Record(b"1", b"false"), Record(b"3", b"true"), Record(b"4", b"true")]:
            records.produce(cluster.bootstrap, consents, [change])
        until(lambda: weir.metrics().total("weir_table_rows") == 4, "the changes")
        if kill:
            weir.kill()
            weir.start()

    cut = back.cut_next_produce(value(sent[0]), before_closing=change_the_table)
    settings = {"linger.ms": 1000} | ({"transactional.id": topic} if transactional else {})
    producer = records.new_producer(weir.bootstrap, settings)
    if transactional:
        producer.init_transactions()
        producer.begin_transaction()
    producer.list_topics(topic)
    for _ in ("before the change", "after it"):
        assert not records.send(producer, topic, sent)
    if transactional:
        producer.commit_transaction()

    assert cut.done.is_set()
    assert read_committed(cluster, topic) == [*sent[:2], *sent[1:]]
