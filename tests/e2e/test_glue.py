"""Glue's own serializer and deserializer on both sides of weir, with moto as the registry."""

import json
import subprocess
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import orders, topologies
from harness.cloud import REGION, Cloud, running_cloud
from harness.cluster import Cluster
from harness.java import JAVA, OLD_KAFKA_VERSION, kafka_options
from harness.paths import fetched
from harness.records import Record, consume, produce
from harness.wait import TIMEOUT
from harness.weir import Weir

PROGRAM = Path(__file__).parent / "java" / "glue" / "GlueRoundTrip.java"

MASK = ["{ validate = true }", '{ mask = { columns = ["card", "__key.card"] } }']
DROP = [*MASK, '{ drop = ["note"] }']

# The format that is written, the steps, the output's format, and the value that is read.
CASES = [
    ("AVRO", DROP, None, '{"card": "****"}'),
    ("JSON", DROP, None, '{"card":"****"}'),
    ("PROTOBUF", DROP, None, 'Order card: "****" till { number: 3 }'),
    ("PROTOBUF", MASK, None, 'Order card: "****" note: "hi" till { number: 3 }'),
    ("AVRO", MASK, "protobuf", 'Order card: "****" note: "hi"'),
    ("AVRO", MASK, "json-schema", '{"card":"****","note":"hi"}'),
]


@pytest.fixture
def cloud(tmp_path: Path) -> Iterator[Cloud]:
    with running_cloud(tmp_path) as running, pytest.MonkeyPatch.context() as patch:
        running.give(patch, "pod-identity")
        running.call("AWSGlue.ListRegistries")
        yield running


def test_its_deserializer_reads_what_weir_makes_of_its_serializers_records(
    old_cluster: Cluster, cloud: Cloud, tmp_path: Path, name: str
) -> None:
    topics = [f"{name}-{number}" for number in range(len(CASES))]
    old_cluster.create_topics([*topics, name])
    toml = f'[registry.glue]\nendpoint = "{cloud.url}"\n'
    for topic, (_, steps, output, _) in zip(topics, CASES, strict=True):
        extra = f'output.format = "{output}"' if output else ""
        toml += orders.pipeline(topic, "fetch", steps, topic, extra)
    toml += f'[[table]]\nname = "cards"\ntopic = "{topics[1]}"\n'
    lookup = """{ lookup = { table = "cards", key = "'5500'", as = "found" } }"""
    clear = 'input.format = "json"\nallow_clear = ["card", "note"]'
    toml += orders.pipeline(name, "fetch", [lookup], "enrich", clear)
    toml += topologies.lease(name) + topologies.topology(
        name,
        'commit_interval = "100ms"',
        orders=f'source = {{ topics = ["{topics[0]}"] }}\nsteps = [{", ".join(DROP[::2])}]',
        out=f'from = "orders"\nsteps = [{{ mask = {{ columns = ["card", "__key.card"], '
        f'with = "hmac", key = "{"s" * 32}" }} }}]\nsink = {{ topic = "{name}-out" }}',
    )
    classpath = f"{fetched('glue-serdes-jars')}/*"
    java = [*JAVA, *kafka_options(OLD_KAFKA_VERSION), "-cp", classpath, str(PROGRAM)]
    written = [f"{topic}={case[0]}" for topic, case in zip(topics, CASES, strict=True)]

    with Weir(tmp_path / "weir", old_cluster.bootstrap, toml=toml) as weir:
        command = [*java, weir.bootstrap, cloud.moto_url, REGION, *written]
        done = subprocess.run(command, capture_output=True, text=True, timeout=3 * TIMEOUT)
        expected = [f'{{"card": "****"}} {case[3]}' for case in CASES for _ in range(2)]
        assert done.stdout.splitlines() == expected, done.stderr[-3000:] + weir.log()
        assert [(it.value or b"")[1] for it in consume(weir.bootstrap, topics[2])] == [0, 5]
        produce(weir.bootstrap, name, [Record(None, b"{}")])
        [enriched] = consume(weir.bootstrap, name)
        assert json.loads(enriched.value or b"") == {"found": {"card": "4111", "note": "hi"}}
        plain, compressed = topologies.Rig(old_cluster, weir).until_written(name, 2)
    assert not cloud.leaks(weir.log())

    def schema(subject: str) -> dict[str, str]:
        named = {"RegistryName": "default-registry", "SchemaName": subject}
        return dict(cloud.call("AWSGlue.GetSchema", SchemaId=named))

    assert schema(f"{topics[0]}-{topics[0]}-value")["Compatibility"] == "NONE"
    assert plain.value is not None
    assert compressed.value is not None
    assert zlib.decompress(compressed.value[18:]) == plain.value[18:]
    version = str(uuid.UUID(bytes=plain.value[2:18]))
    sunk = cloud.call("AWSGlue.GetSchemaVersion", SchemaVersionId=version)
    assert sunk["SchemaArn"] == schema(f"{name}-out")["SchemaArn"]

    status, shown = weir.command("preview", topics[2], "--topic", topics[2], "--json")
    assert status == 0, shown
    entries = [json.loads(line) for line in shown.splitlines()[:2]]
    assert [entry["before"][0]["card"] for entry in entries] == ["4111"] * 2
    assert [entry["after"][0]["card"] for entry in entries] == ["****"] * 2

    weir.configure(toml.replace('drop = ["note"]', 'rename = { note = "memo" }'))
    status, report = weir.check("--online")
    assert status != 0
    assert f"{name}-out asks for BACKWARD compatibility" in report
