"""Kafka's own command-line tools, pointed at weir."""

import re

from harness import orders, records
from harness.cluster import Cluster
from harness.java import tool
from harness.names import unique
from harness.ports import HOST
from harness.wait import until
from harness.weir import StartWeir


def test_a_topic_is_made_configured_and_written(cluster: Cluster, start_weir: StartWeir) -> None:
    weir = start_weir()
    topic = unique("made-by-tools")

    tool(weir.bootstrap, "TopicCommand", f"--create --topic {topic} --replication-factor 3")
    tool(
        weir.bootstrap,
        "ConfigCommand",
        f"--alter --topic {topic} --add-config retention.ms=86400123",
    )
    tool(weir.bootstrap, "ConsoleProducer", f"--topic {topic}", stdin="one\ntwo\n")

    assert [record.value for record in cluster.read(topic)] == [b"one", b"two"]
    described = tool(weir.bootstrap, "TopicCommand", f"--describe --topic {topic}")
    assert "retention.ms=86400123" in described
    assert f"Leader: {cluster.leader(topic)}" in described


def test_the_console_consumer_reads_through_a_pipeline_and_its_group_shows_no_lag(
    start_weir: StartWeir, topic: str, schema_id: int
) -> None:
    weir = start_weir(orders.pipeline(topic, "fetch"))
    placed = orders.generate(100) + orders.generate(1, first_id=100, drop_rate=0)
    records.produce(weir.bootstrap, topic, orders.records(placed, schema_id))
    kept = [str(order["id"]) for order in placed if orders.is_kept(order)]

    printed = tool(
        weir.bootstrap,
        "consumer.ConsoleConsumer",
        f"--topic {topic} --group {topic} --from-beginning --max-messages {len(kept)} "
        "--formatter-property print.key=true --formatter-property print.value=false",
    )

    assert printed.split() == kept
    described = tool(
        weir.bootstrap, "consumer.group.ConsumerGroupCommand", f"--describe --group {topic}"
    )
    assert re.search(rf"{topic} +0 +{len(placed)} +{len(placed)} +0 ", described), described


def test_producer_performance_runs_transactions_through_a_dropping_pipeline(
    cluster: Cluster, start_weir: StartWeir, topic: str
) -> None:
    # Its payloads are not Avro, so the pipeline skips every one.
    policy = 'on_error = "skip"\npartial_transactions = true'
    weir = start_weir(orders.pipeline(topic, extra=policy))
    other = cluster.create_topic()
    load = "--num-records 2000 --record-size 100 --throughput -1 --transaction-duration-ms 50"
    load += f" --transactional-id {topic}"

    for target in (topic, other):
        assert "2000 records sent" in tool(
            weir.bootstrap, "ProducerPerformance", f"--topic {target} {load}"
        )

    until(lambda: len(cluster.read(other)) == 2000, "the last transaction to show")
    assert cluster.read(topic) == []
    assert weir.metrics().total("weir_records_total", outcome="skipped") == 2000


def test_tools_that_describe_the_cluster_print_only_weirs_addresses(
    cluster: Cluster, start_weir: StartWeir
) -> None:
    weir = start_weir()

    versions = tool(weir.bootstrap, "BrokerApiVersionsCommand")
    endpoints = tool(weir.bootstrap, "ClusterTool", "list-endpoints")
    quorum = tool(weir.bootstrap, "MetadataQuorumCommand", command="describe --status")

    for printed in (versions, endpoints):
        ports = {int(port) for port in re.findall(rf"{HOST}[: ]+(\d+)", printed)}
        assert len(ports) == len(cluster.broker_ids)
        assert ports <= set(weir.broker_ports)
    assert re.search(rf"LeaderId: +{cluster.broker_ids[0]}\n", quorum)
    assert f":{cluster.controller_port}" not in quorum
