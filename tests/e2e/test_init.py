"""`weir init` on real topics, whose schemas confluent-kafka's serializers have registered."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from confluent_kafka.schema_registry import record_subject_name_strategy

from harness import records
from harness.cluster import Cluster
from harness.names import unique
from harness.ports import HOST, free_port
from harness.records import Record
from harness.serdes import Serdes, Source
from harness.wait import TIMEOUT
from harness.weir import StartWeir, run_in

# Every text in a record has this, so that any copy of one is found.
MARK = "quux"

BUYER = {"fullName": f"{MARK} Roe", "email": f"{MARK}@example.com", "tier": f"{MARK}-gold"}
ORDER = {"id": 918273, "buyer": BUYER, "description": f"{MARK} tea", "note": f"for {MARK}"}
MASKED = ORDER | {"buyer": BUYER | {"fullName": "*" * 8, "email": "*" * 16}, "note": "*" * 8}


def avro_record(name: str, *texts: str, more: tuple[Any, ...] = ()) -> dict[str, Any]:
    fields = [{"name": text, "type": "string"} for text in texts]
    return {"type": "record", "name": name, "namespace": "init", "fields": [*fields, *more]}


AVRO = Source.avro(
    avro_record(
        "Order",
        "description",
        more=(
            {"name": "id", "type": "long"},
            {"name": "buyer", "type": "init.Buyer"},
            {"name": "note", "type": "string", "confluent:tags": ["PII"]},
        ),
    ),
    {"init.Buyer": Source.avro(avro_record("Buyer", *BUYER))},
)

BUYER_PROTO = """syntax = "proto3"; package init.people;
message Buyer { string fullName = 1; string email = 2; string tier = 3; }"""
ORDER_PROTO = """syntax = "proto3"; package init;
import "init/buyer.proto"; import "confluent/meta.proto";
message Unused { int32 n = 1; }
message Order {
  int64 id = 1; init.people.Buyer buyer = 2; string description = 3;
  string note = 4 [(confluent.field_meta) = { tags: ["PII"] }];
}"""


def protobuf(form: str) -> Source:
    return Source(form, ORDER_PROTO, {"init/buyer.proto": Source(form, BUYER_PROTO)}, (1,))


def json_object(title: str, properties: dict[str, Any]) -> str:
    return json.dumps({"title": title, "type": "object", "properties": properties})


TEXT = {"type": "string"}
JSON_SCHEMA = Source(
    "json-schema",
    json_object(
        "Order",
        {
            "id": {"type": "integer"},
            "buyer": {"$ref": "init-buyer.json"},
            "description": TEXT,
            "note": TEXT | {"confluent:tags": ["PII"]},
        },
    ),
    {"init-buyer.json": Source("json-schema", json_object("Buyer", dict.fromkeys(BUYER, TEXT)))},
)


def init(folder: Path, cluster: Cluster, url: str | None, *topics: str) -> str:
    """Returns its report, once the commands that it names have passed and no value is on disk."""
    flags = [f"--bootstrap-servers={cluster.bootstrap}", *(f"--topic={name}" for name in topics)]
    if url:
        flags.append(f"--schema-registry-url={url}")
    status, report = run_in(folder, "init", *flags)
    assert status == 0, report
    commands = [line.split("#")[0].split()[1:] for line in report.split("Next:\n")[1].splitlines()]
    assert [command[0] for command in commands] == ["test", "check", "preview", "run"]
    for command in commands[:-1]:
        status, output = run_in(folder, *command)
        assert status == 0, output
    written = "".join(path.read_text() for path in folder.rglob("*") if path.is_file())
    assert MARK not in written + report
    assert str(ORDER["id"]) not in written + report
    return report


def pipelines(folder: Path) -> str:
    """The written config without its connections, which the harness has its own of."""
    text = (folder / "proxy.toml").read_text()
    return text[text.index("# The columns of") :]


@pytest.mark.parametrize(
    "source",
    [AVRO, protobuf("protobuf"), protobuf("protobuf-text"), JSON_SCHEMA],
    ids=lambda source: source.format,
)
def test_the_config_passes_as_it_is_and_masks_what_consumers_read(
    cluster: Cluster,
    in_memory: Serdes,
    topic: str,
    start_weir: StartWeir,
    tmp_path: Path,
    source: Source,
) -> None:
    sent = in_memory.write(topic, source, [ORDER])
    records.produce(cluster.bootstrap, topic, sent)

    report = init(tmp_path, cluster, in_memory.url, topic)

    assert f"{topic}: masks buyer.fullName, buyer.email, the tag PII\n" in report
    assert "warning" not in report
    assert "\n#   buyer.tier " in pipelines(tmp_path)
    assert (in_memory.subjects(topic), cluster.read(topic)) == ({f"{topic}-value"}, sent)
    proxy = start_weir(pipelines(tmp_path), registry_url=in_memory.url)
    assert in_memory.read(topic, records.consume(proxy.bootstrap, topic)) == [MASKED]


def test_each_of_several_topics_gets_what_fits_it(
    cluster: Cluster, in_memory: Serdes, start_weir: StartWeir, tmp_path: Path
) -> None:
    empty, evolved, by_record, plain = (cluster.create_topic() for _ in range(4))
    in_memory.register(f"{empty}-value", Source.avro(avro_record("Reading", "station", "gzip")))
    # The older version lies further back than a sample of the latest records reaches.
    for fields, count in [(("email", "fax"), 1), (("email", "phone"), 300)]:
        version = Source.avro(avro_record("Contact", *fields))
        rows = [dict.fromkeys(fields, MARK)] * count
        records.produce(cluster.bootstrap, evolved, in_memory.write(evolved, version, rows))
    strategy = {"subject.name.strategy": record_subject_name_strategy}
    for name, field in [("Signup", "email"), ("Login", "ip")]:
        source = Source.avro(avro_record(unique(name).replace("-", "_"), field))
        sent = in_memory.write(by_record, source, [{field: MARK}], strategy)
        records.produce(cluster.bootstrap, by_record, sent)
    value = {"userEmail": MARK, "friends": {f"{MARK}@example.com": {"phone": MARK}}}
    records.produce(cluster.bootstrap, plain, [Record(None, json.dumps(value).encode())])

    report = init(tmp_path, cluster, in_memory.url, empty, evolved, by_record, plain, evolved)

    assert f"{empty}: no name or tag suggests personal data" in report
    assert f"{plain}: masks userEmail, friends.*.phone\n" in report
    assert 'input = { strategy = "record" }' in pipelines(tmp_path)
    proxy = start_weir(pipelines(tmp_path), registry_url=in_memory.url)
    for topic, count in [(evolved, 301), (by_record, 2)]:
        rows = in_memory.read(topic, records.consume(proxy.bootstrap, topic))
        assert (len(rows), {text for row in rows for text in row.values()}) == (count, {"****"})


def test_plain_json_needs_no_registry_and_what_would_be_bad_is_warned_of(
    cluster: Cluster, topic: str, tmp_path: Path
) -> None:
    sent = [json.dumps(ORDER).encode(), None, f"{MARK} is no JSON".encode()]
    records.produce(cluster.bootstrap, topic, [Record(MARK.encode() * 2, value) for value in sent])

    report = init(tmp_path, cluster, None, topic)

    assert f"{topic}: masks buyer.fullName, buyer.email\n" in report
    assert f"{topic}: warning: 1 of 3 sampled record(s) would be bad" in report


def test_variables_and_a_login_in_the_url_serve_but_the_login_is_not_written(
    cluster: Cluster, in_memory: Serdes, topic: str, tmp_path: Path
) -> None:
    [sent] = in_memory.write(topic, AVRO, [ORDER])
    records.produce(cluster.bootstrap, topic, [replace(sent, headers=(("who", b"someone"),))])
    env = {
        "WEIR_CONFIG": "conf/weir.toml",
        "WEIR_BOOTSTRAP_SERVERS": cluster.bootstrap,
        "WEIR_SCHEMA_REGISTRY_URL": in_memory.url.replace("//", "//weir:hunter2@"),
        "WEIR_KAFKA_SASL_PASSWORD": "hunter2",
    }

    status, report = run_in(tmp_path, "init", "--topic", topic, env=env)

    assert status == 0, report
    assert "hunter2" not in report + (tmp_path / "conf/weir.toml").read_text()
    for command in [["test"], ["check", "--online"]]:
        status, output = run_in(tmp_path, *command, "-c", "conf/weir.toml")
        assert status == 0, output


def test_a_failure_names_its_cause_and_writes_nothing(
    cluster: Cluster, in_memory: Serdes, tmp_path: Path
) -> None:
    good, empty, text, unknown = (cluster.create_topic() for _ in range(4))
    records.produce(cluster.bootstrap, good, in_memory.write(good, AVRO, [ORDER]))
    records.produce(cluster.bootstrap, text, [Record(None, MARK.encode())])
    records.produce(cluster.bootstrap, unknown, [Record(None, b"\0\x7f\0\0\0")])
    nowhere = f"{HOST}:{free_port()}"
    taken = tmp_path / "schemas" / f"{good}.avsc"
    taken.parent.mkdir()
    taken.write_text("mine")

    for servers, url, topic, status, message in [
        (cluster.bootstrap, in_memory.url, f"{good}-2", 1, f"{good}-2: it does not exist"),
        (cluster.bootstrap, in_memory.url, empty, 1, f"no subject {empty}-value, and it holds no"),
        (cluster.bootstrap, in_memory.url, text, 1, "are no JSON objects"),
        (cluster.bootstrap, in_memory.url, unknown, 1, "which the registry lacks"),
        (cluster.bootstrap, in_memory.url, good, 1, f"{good}.avsc exists"),
        (cluster.bootstrap, f"http://a:hunter2@{nowhere}", good, 1, "registry is unavailable"),
        (cluster.bootstrap, None, good, 2, "pass --schema-registry-url"),
        (nowhere, in_memory.url, good, 1, f"cannot connect to {nowhere}"),
    ]:
        flags = [f"--bootstrap-servers={servers}", f"--topic={good}", f"--topic={topic}"]
        flags += [f"--schema-registry-url={url}"] if url else []
        got, output = run_in(tmp_path, "init", *flags)
        assert (got, message in output, "hunter2" in output) == (status, True, False), output
        assert [path for path in tmp_path.rglob("*") if path.is_file()] == [taken]
    assert taken.read_text() == "mine"
    assert f"{good}-2" not in cluster.admin.list_topics(timeout=TIMEOUT).topics
