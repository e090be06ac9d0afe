"""Tables, and the step `lookup`, with real clients and brokers."""

import json
import re
from dataclasses import replace

import pytest
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from harness import orders, records, topologies
from harness.cluster import Cluster
from harness.records import Record, consume, new_producer, produce
from harness.secured import Secured
from harness.serdes import Serdes, Source
from harness.stalls import waits
from harness.wait import until
from harness.weir import StartWeir, Weir

JSON = 'input.format = "json"'
LOOKUP = '{ lookup = { table = "consents", key = "user", as = "consent" } }'
CONSENTED = [LOOKUP, '{ filter = "consent.ads" }', '{ drop = ["consent"] }']


def table(topic: str, extra: str = JSON) -> str:
    return f'[[table]]\nname = "consents"\ntopic = "{topic}"\n{extra}\n'


def consent(user: int, ads: bool | None = True, partition: int = 0) -> Record:
    value = None if ads is None else json.dumps({"ads": ads}).encode()
    return Record(b"%d" % user, value, partition=partition)


def clicks(*users: int) -> list[Record]:
    return [Record(None, b'{"user":%d}' % user) for user in users]


def rows(weir: Weir) -> float:
    return weir.metrics().total("weir_table_rows", table="consents")


@pytest.mark.smoke
def test_nothing_is_judged_before_the_whole_table_is_read_and_only_commits_count(
    cluster: Cluster, start_weir: StartWeir, topic: str, name: str
) -> None:
    consents = cluster.create_topic(partitions=3)
    produce(cluster.bootstrap, consents, [consent(n, partition=n % 3) for n in range(60_000)])
    producer = new_producer(cluster.bootstrap, {"transactional.id": name})
    producer.init_transactions()
    for changes, end in [
        ([consent(0, False), consent(60_000)], producer.abort_transaction),
        ([consent(3, False), consent(6, None), consent(60_003)], producer.commit_transaction),
    ]:
        producer.begin_transaction()
        assert not records.send(producer, consents, changes)
        end()
    produce(cluster.bootstrap, topic, clicks(0, 3, 6, 59_999, 60_000, 60_003))

    weir = start_weir(table(consents) + orders.pipeline(topic, "fetch", CONSENTED, extra=JSON))

    assert consume(weir.bootstrap, topic) == clicks(0, 59_999, 60_003)
    assert re.search(r"consents +60000 ", weir.command("status")[1])
    assert "3 dropped, 3 kept" in weir.command("preview", "clean", "--topic", topic)[1]

    produce(cluster.bootstrap, consents, [consent(0, None)])
    until(lambda: rows(weir) == 59_999, "the withdrawal")
    assert consume(weir.bootstrap, topic) == clicks(59_999, 60_003)


def test_a_table_that_is_absent_made_again_or_too_large_is_an_outage(
    cluster: Cluster, start_weir: StartWeir, topic: str, name: str
) -> None:
    config = table(name) + orders.pipeline(topic, "fetch", CONSENTED, extra=JSON)
    weir = start_weir(f'{config}\n[limits]\ntable_memory = "100KiB"\n')
    produce(cluster.bootstrap, topic, clicks(1, 2))
    assert waits(weir, topic, "table")
    status, output = weir.check("--online")
    assert (status, f"reads the topic {name}, which does not exist" in output) == (2, True), output

    for user in (1, 2):
        if user == 2:
            cluster.delete_topic(name)
        cluster.create_topic(name)
        produce(cluster.bootstrap, name, [consent(user)])
        until(lambda: consume(weir.bootstrap, topic) == clicks(user), "the new table")  # noqa: B023

    produce(cluster.bootstrap, name, [consent(user) for user in range(2000)])
    until(lambda: "more than limits.table_memory" in weir.command("status")[1], "the problem")
    assert waits(weir, topic, "table")


def test_a_weir_that_has_lost_sight_of_a_table_delivers_and_acknowledges_nothing(
    secured: Secured, start_weir: StartWeir
) -> None:
    topic, consents = secured.create_topic(), secured.create_topic()
    produce(secured.bootstrap, consents, [consent(1)])
    config = f'auth = "proxy"\n{table(consents)}' + "".join(
        orders.pipeline(topic, on, CONSENTED, on, JSON) for on in ("produce", "fetch")
    )
    weir = start_weir(config, upstream=secured.sasl_bootstrap, kafka=secured.kafka_toml("PLAIN"))
    produce(weir.bootstrap, topic, clicks(1, 2))
    assert consume(weir.bootstrap, topic) == clicks(1)
    literal, deny = ResourcePatternType.LITERAL, AclPermissionType.DENY
    blind = AclBinding(
        ResourceType.TOPIC, consents, literal, "User:weir", "*", AclOperation.READ, deny
    )

    secured.admin.create_acls([blind])[blind].result()

    until(lambda: weir.metrics().total("weir_table_current") == 0, "the outage")
    assert waits(weir, topic, "table")
    impatient = new_producer(weir.bootstrap, {"message.timeout.ms": 1000})
    assert len(records.send(impatient, topic, clicks(1, 2))) == 2
    assert secured.read(topic) == clicks(1)


def test_a_reload_keeps_a_table_and_a_topology_looks_up_avro_by_its_registered_keys(
    cluster: Cluster, start_weir: StartWeir, in_memory: Serdes, name: str
) -> None:
    source, consents, sink = (cluster.create_topic() for _ in range(3))
    fields = [{"name": "ads", "type": "boolean"}]
    value = Source.avro({"type": "record", "name": "Consent", "fields": fields})
    key = Source.avro({"type": "record", "name": "Key", "fields": [{"name": "id", "type": "long"}]})
    given = in_memory.write(consents, value, [{"ads": True}, {"ads": False}])
    produce(
        cluster.bootstrap,
        consents,
        in_memory.write_keys(consents, key, [{"id": 1}, {"id": 2}], given),
    )
    config = topologies.lease(name) + table(consents, "")
    config += orders.pipeline(source, "fetch", [LOOKUP], extra=JSON)
    weir = start_weir(config, registry_url=in_memory.url)
    produce(cluster.bootstrap, source, clicks(1, 2, 3))
    found = [
        json.loads(record.value or b"")["consent"] for record in consume(weir.bootstrap, source)
    ]
    assert found == [{"ads": True}, {"ads": False}, None]

    weir.reload(
        f"""{config}
        [[topology]]
        name = "{name}"
        [[topology.node]]
        name = "in"
        source = {{ topics = ["{source}"], {JSON} }}
        steps = [{", ".join(CONSENTED)}]
        [[topology.node]]
        name = "out"
        from = "in"
        sink.topic = "{sink}"
        """.replace('on = "fetch"', 'on = "fetch"\nmode = "observe"')
    )

    assert [
        replace(it, headers=()) for it in until(lambda: cluster.read(sink), "the result")
    ] == clicks(1)
    assert weir.log().count("a table is read to its end") == 1
