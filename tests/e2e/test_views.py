"""Views, read by real clients from real brokers."""

import json
import re
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclBindingFilter,
    AclOperation,
    AdminClient,
    NewPartitions,
    ResourcePatternType,
    ResourceType,
)

from clients.matrix import LONG_RUN, Traffic, every_broker_version, every_client
from harness import drivers, orders, records, web
from harness.cluster import Cluster
from harness.drivers import Client
from harness.java import java_command, tool
from harness.names import unique
from harness.process import Process
from harness.records import Record, Settings, new_consumer, new_producer
from harness.secured import Secured, allow
from harness.serdes import Serdes, Source
from harness.wait import TIMEOUT, until
from harness.weir import StartWeir, Weir, weir_binary

PROGRAMS = Path(__file__).parent / "java"
EVEN = '{ filter = "id % 2 = 0" }'


def view(
    name: str, topic: str, steps: Iterable[str] = (orders.FILTER, orders.MASK), extra: str = ""
) -> str:
    return f'[[view]]\nname = "{name}"\ntopic = "{topic}"\nsteps = [{", ".join(steps)}]\n{extra}\n'


def view_status(weir: Weir) -> dict[str, object]:
    [status] = json.loads(web.request(weir.admin_port, "/status")[1])["views"]
    return dict(status)


class Subscriber:
    """A member of a consumer group, and what it has got by topic."""

    def __init__(self, bootstrap: str, topics: list[str], settings: Settings) -> None:
        self.consumer: Consumer = new_consumer(bootstrap, settings)
        self.consumer.subscribe(topics)
        self.received: dict[str, list[Record]] = defaultdict(list)
        self.errors: list[KafkaError] = []

    def close(self) -> None:
        self.consumer.close()

    def poll_until(self, condition: Callable[[], object], what: str) -> None:
        def holds() -> object:
            for message in self.consumer.consume(10_000, 0.05):
                if (error := message.error()) is not None:
                    self.errors.append(error)
                else:
                    self.received[str(message.topic())].append(Record.of(message))
            return condition()

        until(holds, what)

    def expect(self, expected: dict[str, list[Record]]) -> None:
        self.poll_until(
            lambda: all(len(self.received[topic]) >= len(own) for topic, own in expected.items()),
            "the records",
        )
        for topic, own in expected.items():
            assert sorted(self.received[topic], key=lambda record: record.partition) == own, topic


@every_client
def test_every_client_reads_the_committed_records_of_a_view(
    client: Client, cluster: Cluster, start_weir: StartWeir, schema_id: int, name: str
) -> None:
    topic, traffic = cluster.create_topic(partitions=3), Traffic(schema_id)
    weir = start_weir(view(name, topic))
    written = [*traffic.mixed(200), *traffic.dropped(LONG_RUN), *traffic.kept(1)]
    written += [*traffic.mixed(300, partition=1), *traffic.kept(5, partition=2)]
    if client is drivers.KAFKA_GO:
        # It would show the markers of transactions, weir or no weir.
        records.produce(cluster.bootstrap, topic, written)
    else:
        producer = new_producer(cluster.bootstrap, {"transactional.id": name})
        producer.init_transactions()
        for own, end in [
            (traffic.kept(50), producer.abort_transaction),
            (written, producer.commit_transaction),
        ]:
            producer.begin_transaction()
            assert not records.send(producer, topic, own)
            end()
    expected = traffic.expected(written)

    received = drivers.consume(
        client, weir.bootstrap, name, len(expected), partitions=range(3), committed=True
    )

    assert received == expected


@pytest.mark.smoke
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_one_consumer_reads_a_topic_and_two_views_by_pattern_each_with_its_own_offsets(
    cluster: Cluster, start_weir: StartWeir, schema_id: int, name: str, protocol: str
) -> None:
    topic = cluster.create_topic(f"{name}.all", partitions=3)
    paid, even = f"{name}.paid", f"{name}.even"
    weir = start_weir(
        view(paid, topic, [orders.FILTER])
        + view(even, topic, [EVEN], 'read_as = "weir"')
        + orders.pipeline(topic, "fetch", [orders.MASK])
    )
    settings = {"group.id": name, "group.protocol": protocol}
    placed = orders.generate(3000)

    def expected(own: list[orders.Order]) -> dict[str, list[Record]]:
        masked = orders.records(map(orders.masked, own), schema_id, 3)
        masked.sort(key=lambda record: record.partition)
        return {
            topic: masked,
            paid: orders.expected(own, schema_id, 3),
            even: [record for record in masked if int(record.key or b"") % 2 == 0],
        }

    records.produce(weir.bootstrap, topic, orders.records(placed[:2000], schema_id, 3))
    with closing(Subscriber(weir.bootstrap, [f"^{name}[.].*"], settings)) as first:
        first.expect(expected(placed[:2000]))
        # The consumer has waited at the end of all three.
        records.produce(weir.bootstrap, topic, orders.records(placed[2000:], schema_id, 3))
        first.expect(expected(placed))
        offsets = [TopicPartition(paid, p, 1000) for p in range(3)]
        offsets += [TopicPartition(even, p, 900) for p in range(3)]
        first.consumer.commit(offsets=offsets, asynchronous=False)

    with closing(Subscriber(weir.bootstrap, [topic, paid, even], settings)) as second:
        second.expect({topic: expected(placed)[topic], even: expected(placed[2700:])[even]})
        assert second.received[paid] == []
    assert not first.errors + second.errors
    assert cluster.read(paid) == []


@pytest.mark.parametrize("protocol", ["classic", "streams"])
def test_kafka_streams_commits_a_views_offsets_in_its_transactions(
    cluster: Cluster, start_weir: StartWeir, schema_id: int, tmp_path: Path, protocol: str
) -> None:
    source, copies, counts = (cluster.create_topic(partitions=count) for count in (2, 1, 2))
    name = unique("view")
    weir = start_weir(view(name, source))
    arguments = (weir.bootstrap, protocol, name, copies, counts)
    streams = Process(java_command(PROGRAMS / "CopyAndCount.java", *arguments), tmp_path / "log")
    placed = orders.generate(2000)
    try:
        for end in (1000, 2000):
            more = orders.records(placed[end - 1000 : end], schema_id, 2)
            records.produce(cluster.bootstrap, source, more)
            expected = orders.expected(placed[:end], schema_id, 2)
            streams.until(lambda: len(cluster.read(copies)) >= len(expected), "the copies")  # noqa: B023
            assert Counter(cluster.read(copies)) == Counter(expected)
            weir.kill()
            weir.start()
    finally:
        streams.kill()
        print(streams.log())


@every_broker_version
def test_seeking_by_time_and_lag_count_in_the_topics_offsets(
    request: pytest.FixtureRequest, start_weir: StartWeir, schema_id: int, name: str, brokers: str
) -> None:
    cluster: Cluster = request.getfixturevalue(brokers)
    topic = cluster.create_topic()
    weir = start_weir(view(name, topic), upstream=cluster.bootstrap)
    written = orders.records(orders.generate(100), schema_id)
    stamped = [Record(r.key, r.value, timestamp=1000 * (n + 1)) for n, r in enumerate(written)]
    records.produce(cluster.bootstrap, topic, stamped)

    with closing(new_consumer(weir.bootstrap)) as consumer:
        times = [TopicPartition(name, 0, 40_500), TopicPartition(topic, 0, 70_500)]
        assert [found.offset for found in consumer.offsets_for_times(times, TIMEOUT)] == [40, 70]
    groups = "consumer.group.ConsumerGroupCommand"
    reset = f"--reset-offsets --group {name} --topic {name} --to-offset 60 --execute"
    tool(weir.bootstrap, groups, reset)

    described = tool(weir.bootstrap, groups, f"--describe --group {name}")
    assert re.search(rf"{name} +0 +60 +100 +40 ", described), described


def test_the_output_schema_is_under_the_views_subject(
    cluster: Cluster, start_weir: StartWeir, in_memory: Serdes, topic: str, name: str
) -> None:
    narrow, whole = f"{name}-narrow", f"{name}-whole"
    config = view(narrow, topic, [EVEN, '{ drop = ["card"] }']) + view(whole, topic, [EVEN])
    weir = start_weir(config, registry_url=in_memory.url)
    fields = [{"name": "id", "type": "long"}, {"name": "card", "type": "string"}]
    source = Source.avro({"type": "record", "name": "Order", "fields": fields})
    sent = in_memory.write(topic, source, [{"id": n, "card": "4111"} for n in range(4)])
    records.produce(cluster.bootstrap, topic, sent)

    assert in_memory.read(narrow, records.consume(weir.bootstrap, narrow)) == [{"id": 0}, {"id": 2}]
    assert records.consume(weir.bootstrap, whole) == sent[::2]

    assert in_memory.subjects(name) == {f"{narrow}-value", f"{whole}-value"}
    assert in_memory.subjects(topic) == {f"{topic}-value"}
    status, output = weir.command("preview", narrow)
    assert (status, "2 dropped, 2 kept" in output) == (0, True), output
    status, output = weir.check("--online")
    assert (status, f"for the subject {narrow}-value" in output) == (0, True), output
    assert re.search(rf"{narrow} +{topic} +client +1", weir.command("status")[1])


def test_writes_and_share_groups_are_refused_at_once(
    cluster: Cluster, start_weir: StartWeir, topic: str, name: str
) -> None:
    weir = start_weir(view(name, topic, []))
    records.produce(cluster.bootstrap, topic, [Record(b"k", b"v")])

    [error] = records.send(new_producer(weir.bootstrap), name, [Record(b"k", b"new")])
    assert error.code() == KafkaError.TOPIC_EXCEPTION
    assert f"{name} is a view, which is read-only" in weir.log()
    [error] = records.send(new_producer(cluster.bootstrap), name, [Record(b"k", b"new")])
    assert error.code() == KafkaError.MSG_SIZE_TOO_LARGE
    admin = AdminClient({"bootstrap.servers": weir.bootstrap})
    [deleted] = admin.delete_records([TopicPartition(name, 0, 1)]).values()
    with pytest.raises(KafkaException, match="TOPIC_EXCEPTION"):
        deleted.result()
    command = java_command(PROGRAMS / "DrainShareGroup.java", weir.bootstrap, name, "1")
    shared = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert "is a view, which a share group cannot read" in shared.stderr

    assert records.consume(weir.bootstrap, name) == [Record(b"k", b"v")]


def test_the_name_of_a_topic_with_records_is_a_config_error(
    cluster: Cluster, start_weir: StartWeir, topic: str, name: str
) -> None:
    taken, empty = cluster.create_topic(), cluster.create_topic()
    for own in (topic, taken):
        records.produce(cluster.bootstrap, own, [Record(None, own.encode())])
    weir = start_weir()
    weir.reload(view(name, topic, []) + view(empty, topic, []))
    assert records.consume(weir.bootstrap, name) == cluster.read(topic)
    assert records.consume(weir.bootstrap, empty) == cluster.read(topic)

    weir.configure(view(name, topic, []) + view(empty, topic, []) + view(taken, topic, []))

    message = "its name belongs to a topic that has records"
    weir.process.until(lambda: message in weir.log(), "the refusal")
    assert records.consume(weir.bootstrap, taken) == cluster.read(taken)
    status, output = weir.check("--online")
    assert (status, message in output) == (2, True), output
    weir.stop()
    command = [str(weir_binary()), "run", "--config", str(weir.config_file)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert (run.returncode, message in run.stderr) == (2, True), run.stderr


def test_a_view_follows_a_topic_that_comes_later_moves_and_grows(
    cluster: Cluster, start_weir: StartWeir, schema_id: int, name: str
) -> None:
    topic = unique("topic")
    weir = start_weir(view(name, topic))
    assert "does not exist" in str(view_status(weir)["problem"])
    cluster.create_topic(topic, replicas=3)
    until(lambda: view_status(weir)["partitions"] == 1, "the view")
    traffic, written = Traffic(schema_id), list[Record]()

    def write(partition: int = 0) -> list[Record]:
        more = traffic.mixed(200, partition) + traffic.kept(1, partition)
        records.produce(cluster.bootstrap, topic, more)
        written.extend(more)
        return traffic.expected(written)

    with drivers.Consumer(drivers.JAVA, weir.bootstrap, name) as consumer:
        for _ in range(3):
            consumer.reach_count(len(write()))
            cluster.move_leader(topic)
    assert (consumer.records, consumer.errors) == (traffic.expected(written), [])

    cluster.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    until(lambda: view_status(weir)["partitions"] == 2, "the view to grow")
    expected = write(partition=1)
    assert records.consume(weir.bootstrap, name) == expected


@pytest.mark.parametrize("client", [drivers.JAVA, drivers.KAFKAJS], ids=["by-id", "by-name"])
def test_a_topic_that_is_made_again_stops_its_view_until_that_is_deleted(
    cluster: Cluster, start_weir: StartWeir, topic: str, name: str, client: Client
) -> None:
    weir = start_weir(view(name, topic, []))
    old, new = ([Record(None, b"%s %d" % (age, n)) for n in range(5)] for age in (b"old", b"new"))
    records.produce(cluster.bootstrap, topic, old[:2])

    def is_stopped() -> bool:
        return "made again" in str(view_status(weir)["problem"])

    with drivers.Consumer(client, weir.bootstrap, name) as consumer:
        consumer.reach_count(2)
        cluster.delete_topic(topic)
        cluster.create_topic(topic)
        records.produce(cluster.bootstrap, topic, new)
        until(is_stopped, "the view to stop")
        weir.kill()
        weir.start()
        assert is_stopped()
        assert weir.metrics().total("weir_view_problem", view=name) == 1
    assert consumer.records == old[:2]

    cluster.admin.delete_topics([name])[name].result()
    until(lambda: view_status(weir)["problem"] is None, "the view to be made again")
    assert records.consume(weir.bootstrap, name) == new


def test_with_weirs_login_a_right_on_the_view_alone_reads_it_and_nothing_else(
    secured: Secured, start_weir: StartWeir, schema_id: int, name: str
) -> None:
    topic, as_client = secured.create_topic(partitions=2), f"{name}-as-client"
    config = view(name, topic, extra='read_as = "weir"') + view(as_client, topic)
    weir = start_weir(config, upstream=secured.sasl_bootstrap, kafka=secured.kafka_toml("PLAIN"))
    rights = [
        allow("partner", AclOperation.READ, ResourceType.TOPIC, it) for it in (name, as_client)
    ]
    rights += [allow("partner", AclOperation.DESCRIBE, ResourceType.TOPIC, name)]
    rights += [allow("partner", AclOperation.READ, ResourceType.GROUP, name)]
    for created in secured.admin.create_acls(rights).values():
        created.result()
    placed = orders.generate(400)
    records.produce(secured.bootstrap, topic, orders.records(placed[:200], schema_id, 2))
    through_weir = secured.login("partner") | {"group.id": name}
    direct = secured.login("partner", tls=True) | {"group.id": name}

    with closing(Subscriber(weir.bootstrap, [name], through_weir)) as partner:
        partner.expect({name: orders.expected(placed[:200], schema_id, 2)})
        assert records.consume(secured.sasl_bootstrap, name, direct) == []
        for bootstrap, forbidden, login in [
            (secured.sasl_bootstrap, topic, direct),
            (weir.bootstrap, topic, through_weir),
            (weir.bootstrap, as_client, through_weir),
        ]:
            with pytest.raises(KafkaException, match="TOPIC_AUTHORIZATION_FAILED"):
                records.consume(bootstrap, forbidden, login)

        read = rights[0]
        taken = AclBindingFilter(
            ResourceType.TOPIC,
            name,
            ResourcePatternType.LITERAL,
            read.principal,
            read.host,
            read.operation,
            read.permission_type,
        )
        secured.admin.delete_acls([taken])[taken].result()

        def refusals() -> int:
            return sum(e.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED for e in partner.errors)

        partner.poll_until(lambda: refusals() >= 2, "both partitions to be refused")
        records.produce(secured.bootstrap, topic, orders.records(placed[200:], schema_id, 2))
        before = weir.metrics().total("weir_refusals_total", reason="acl")
        partner.poll_until(
            lambda: weir.metrics().total("weir_refusals_total", reason="acl") >= before + 4,
            "more fetches",
        )
        partner.expect({name: orders.expected(placed[:200], schema_id, 2)})
