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
from harness.weir import Weir, run_in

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

    (drafted := tmp_path / "drafted").mkdir()
    init = ["init", "--bootstrap-servers", old_cluster.bootstrap, "--topic", ",".join(topics[:3])]
    assert "needs --glue" in run_in(drafted, *init)[1]
    for arguments in ([*init, "--glue"], ["test"], ["check", "--online"]):
        status, printed = run_in(drafted, *arguments)
        assert (status, "warning" in printed) == (0, False), printed
    draft = (drafted / "proxy.toml").read_text()
    assert f'[registry.glue]\nregistry = "default-registry"\nregion = "{REGION}"\n' in draft
    assert draft.count("[[test]]") == 3, "only the message that the records use is drafted"


def test_clean_deletes_only_the_schemas_that_no_topic_still_needs(
    old_cluster: Cluster, cloud: Cloud, tmp_path: Path, name: str
) -> None:
    def schema_id(run: str) -> dict[str, str]:
        return {"RegistryName": "default-registry", "SchemaName": f"{run}-out"}

    own, shared, kept = runs = [f"{name}-{word}" for word in ("own", "shared", "kept")]
    old_cluster.create_topics([name, f"{kept}-out"])
    produce(old_cluster.bootstrap, name, [Record(None, b"{}")])
    toml = "[registry.glue]\n" + topologies.lease(name)
    for run in runs:
        toml += topologies.topology(
            run,
            'commit_interval = "100ms"',
            events=f'source = {{ topics = ["{name}"], input.format = "json" }}',
            counted='from = "events"\ngroup_by = { keys = { one = "1" }, emit = "updates", '
            'aggregates = { n = "count(*)" } }',
            out=f'from = "counted"\nsink = {{ topic = "{run}-out" }}',
        )
    with Weir(tmp_path / "weir", old_cluster.bootstrap, toml=toml) as weir:
        rig = topologies.Rig(old_cluster, weir)
        rig.until_running(*runs)
        for run in runs:
            rig.until_written(run, 1)
        assert weir.stop() == 0
    foreign = json.dumps({"type": "record", "name": "Other", "fields": []})
    cloud.call(
        "AWSGlue.RegisterSchemaVersion", SchemaId=schema_id(shared), SchemaDefinition=foreign
    )

    reports = [weir.command("clean", run, "--yes")[1] for run in runs]

    assert f"deleted the subject {own}-out" in reports[0]
    assert f"subject {shared}-out: it has a version that is not weir's" in reports[1]
    assert f"subject {kept}-out: a topic that stays" in reports[2]
    for run in (shared, kept):
        cloud.call("AWSGlue.GetSchema", SchemaId=schema_id(run))
    with pytest.raises(AssertionError, match="EntityNotFoundException"):
        cloud.call("AWSGlue.GetSchema", SchemaId=schema_id(own))
