"""Apicurio's own serializers and deserializers on both sides of weir, with the real registry."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from harness import orders
from harness.cluster import Cluster
from harness.java import JAVA, OLD_KAFKA_VERSION, kafka_options
from harness.paths import fetched
from harness.serdes import Serdes, Source
from harness.wait import TIMEOUT
from harness.weir import Weir, weir_binary

PROGRAM = Path(__file__).parent / "java" / "apicurio" / "ApicurioRoundTrip.java"

CARD = {"name": "card", "type": "string"}
KEY = Source.avro({"type": "record", "name": "Key", "namespace": "shop", "fields": [CARD]})
PROPERTIES = {"card": {"type": "string"}, "note": {"type": "string"}, "till": {"type": "object"}}
JSON_ORDER = Source("json-schema", json.dumps({"type": "object", "properties": PROPERTIES}))

NO_HEADERS = "apicurio.registry.headers.enabled=false"
HEADERS = "apicurio.registry.headers.enabled=true"
CONTENT_ID = "apicurio.registry.use-id=contentId"
# The registry of these tests is too old for version 3 to register a schema, or to find the latest.
REGISTERED = "apicurio.registry.artifact.version=1"

MONEY = """syntax = "proto3"; package google.type;
message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }"""


def avro_order(topic: str) -> Source:
    name = re.sub(r"\W", "_", f"Till_{topic}")
    till = {"type": "record", "name": name, "fields": [{"name": "number", "type": "int"}]}
    fields = [CARD, {"name": "note", "type": "string"}, {"name": "till", "type": till}]
    return Source.avro({"type": "record", "name": "Order", "namespace": "shop", "fields": fields})


def hiding(topic: str, masked: str = "card", dropped: str = "note", extra: str = "") -> str:
    steps = [
        "{ validate = true }",
        "{ select_headers = [] }",
        f'{{ mask = {{ columns = ["{masked}", "__key.card"] }} }}',
        f'{{ drop = ["{dropped}"] }}',
    ]
    return orders.pipeline(topic, "fetch", steps, topic, extra)


@pytest.mark.parametrize(
    ("version", "settings", "framing", "use_id"),
    [
        ("2", [], "apicurio-header", "globalId"),
        ("2", [NO_HEADERS], "apicurio-8-byte", "globalId"),
        ("2", [NO_HEADERS, CONTENT_ID], "apicurio-8-byte", "contentId"),
        ("3", [REGISTERED], "apicurio-4-byte", "contentId"),
        ("3", [REGISTERED, HEADERS], "apicurio-header", "contentId"),
    ],
    ids=["2-header", "2-8-byte", "2-8-byte-content-id", "3-4-byte", "3-header"],
)
def test_its_deserializers_read_what_weir_makes_of_its_serializers_records(
    cluster: Cluster,
    apicurio: Serdes,
    tmp_path: Path,
    version: str,
    settings: list[str],
    framing: str,
    use_id: str,
) -> None:
    topics = avro, with_json, protobuf, converted = [cluster.create_topic() for _ in range(4)]
    # One text under two subjects makes the global ids run ahead of the content ids.
    apicurio.register(f"{with_json}-twin", KEY)
    apicurio.register(f"{with_json}-key", KEY)
    apicurio.register(f"{with_json}-value", JSON_ORDER)
    if REGISTERED in settings:
        order, money = avro_order(avro), Source("protobuf-text", MONEY)
        for topic, source in ((avro, order), (protobuf, money), (converted, order)):
            apicurio.register(f"{topic}-key", KEY)
            apicurio.register(f"{topic}-value", source)
    toml = (
        f'[registry]\nurl = "{apicurio.url}"\nframing = "{framing}"\nuse_id = "{use_id}"\n'
        + hiding(avro)
        + hiding(with_json)
        + hiding(protobuf, "currency_code", "nanos")
        + hiding(converted, extra='output = { format = "protobuf" }')
    )

    own_api = f"{apicurio.url.partition('/apis/')[0]}/apis/registry/v2"
    java = [
        *JAVA,
        *kafka_options(OLD_KAFKA_VERSION),
        "-cp",
        f"{fetched('apicurio-serdes-jars', version)}/*",
        str(PROGRAM),
    ]
    with Weir(tmp_path / "weir", cluster.bootstrap, toml=toml) as weir:
        command = [*java, weir.bootstrap, *topics, f"apicurio.registry.url={own_api}", *settings]
        done = subprocess.run(command, capture_output=True, text=True, timeout=3 * TIMEOUT)

    values = [
        '{"card": "****", "till": {"number": 3}}',
        '{"card":"****","till":{"number":3}}',
        'currency_code: "***" units: 7',
        'card: "****" till { number: 3 }',
    ]
    expected = [f'{{"card": "****"}} {value}' for value in values]
    assert done.stdout.splitlines() == expected, done.stderr + weir.log()

    status, shown = weir.command("preview", protobuf, "--topic", protobuf, "--json")
    assert status == 0, shown
    entry = json.loads(shown.splitlines()[0])
    assert '"EUR"' in json.dumps(entry["before"])
    assert '"***"' in json.dumps(entry["after"])

    flags = ["--bootstrap-servers", cluster.bootstrap, "--schema-registry-url", apicurio.url]
    flags += ["--topic", avro, "--framing", framing, "--use-id", use_id]
    (folder := tmp_path / "init").mkdir()
    report = subprocess.check_output([weir_binary(), "init", *flags], cwd=folder, text=True)
    assert "masks card" in report
    assert "would be bad" not in report
