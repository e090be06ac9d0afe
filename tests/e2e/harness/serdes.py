"""Rows to records and back, by confluent-kafka's serializers and a registry."""

import base64
import copy
import hashlib
import io
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from confluent_kafka.schema_registry import RuleSet, Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import protos
from harness.names import require_unique
from harness.records import Record, Settings

Row = dict[str, Any]

# Python registers a Protobuf schema as a descriptor in base64, and Java as text.
SCHEMA_TYPES = {
    "avro": "AVRO",
    "protobuf": "PROTOBUF",
    "protobuf-text": "PROTOBUF",
    "json-schema": "JSON",
}


@dataclass(frozen=True)
class Source:
    """A schema's text. `references` go by the names that it uses for them."""

    format: str
    text: str
    references: Mapping[str, "Source"] = field(default_factory=dict)
    indexes: tuple[int, ...] = (0,)
    rule_set: dict[str, Any] | None = None

    @staticmethod
    def avro(schema: Any, references: Mapping[str, "Source"] | None = None) -> "Source":
        return Source("avro", json.dumps(schema), references or {})

    def edited(self, old: str, new: str) -> "Source":
        assert old in self.text
        return replace(self, text=self.text.replace(old, new))

    def descriptors(self, name: str = "value.proto") -> dict[str, bytes]:
        files: dict[str, bytes] = {}
        for path, imported in self.references.items():
            files |= imported.descriptors(path)
        return files | {name: protos.compile_text(name, self.text, files)}


def schema_id(record: Record) -> int:
    assert record.value is not None
    assert record.value[0] == 0, "the value has no schema id before it"
    return int.from_bytes(record.value[1:5])


def _is_text(schema: Schema) -> bool:
    return " " in (schema.schema_str or "")  # Base64 has none.


class Serdes:
    """`serves_descriptors` says whether the registry honours `format=serialized`.

    Where it does not, Python's Protobuf deserializer can use no schema that was registered as
    text, and so is given no registry. Its class is always compiled from what the registry holds.

    `rules` are the serializers' `rule_registry` and `rule_conf`. With none, a rule is an error.
    """

    def __init__(self, url: str, serves_descriptors: bool, **rules: Any) -> None:
        self.url = url
        self._rules = rules
        self.client = SchemaRegistryClient({"url": url})
        # A client caches a schema in the form in which it first came.
        self._descriptor_client = SchemaRegistryClient({"url": url}) if serves_descriptors else None

    def register(self, subject: str, source: Source, name: str = "value.proto") -> int:
        """Registers its references too, each under a subject named after its content."""
        return int(self.client.register_schema(subject, self._schema(source, name)))

    def subjects(self, prefix: str) -> set[str]:
        return {subject for subject in self.client.get_subjects() if subject.startswith(prefix)}

    def require_unique_names(self) -> None:
        """Fails if any client has left a subject with a fixed name."""
        # Python's Protobuf serializer registers each import under its path.
        require_unique("subject", (s for s in self.subjects("") if not s.endswith(".proto")))

    def write(
        self, topic: str, source: Source, rows: Iterable[Any], settings: Settings | None = None
    ) -> list[Record]:
        """Records with no key. The serializer registers the schema, as `settings` tell it."""
        serialize = self._serializer(source, dict(settings or {}))
        written = []
        for row in rows:
            headers: list[Any] = []
            # Rules change a row in place.
            own = copy.deepcopy(row) if self._rules else row
            value = serialize(own, SerializationContext(topic, MessageField.VALUE, headers))
            written.append(Record(None, value, tuple(headers)))
        return written

    def write_keys(
        self,
        topic: str,
        source: Source,
        keys: Iterable[Any],
        onto: Iterable[Record],
        settings: Settings | None = None,
    ) -> list[Record]:
        serialize = self._serializer(source, dict(settings or {}))
        context = SerializationContext(topic, MessageField.KEY)
        pairs = zip(onto, keys, strict=True)
        return [
            replace(record, key=serialize(copy.deepcopy(key), context)) for record, key in pairs
        ]

    def read(
        self, topic: str, records: Iterable[Record], part: MessageField = MessageField.VALUE
    ) -> list[Any]:
        """Reads each value, or key, under the schema that it names, which JSON must also pass."""
        readers: dict[tuple[Any, ...], Callable[..., Any]] = {}
        rows: list[Any] = []
        for record in records:
            encoded = record.key if part == MessageField.KEY else record.value
            if encoded is None:
                rows.append(None)
                continue
            frame = record.header(f"__{part.value}_schema_id") or encoded
            schema, indexes = self._named_by(frame)
            if (key := (schema.schema_str, *indexes)) not in readers:
                readers[key] = self._deserializer(schema, indexes)
            context = SerializationContext(topic, part, list(record.headers))
            rows.append(readers[key](encoded, context))
        return rows

    def _schema(self, source: Source, name: str = "value.proto") -> Schema:
        references = []
        for path, referred in source.references.items():
            # Only equal schemas share a subject, so its one version is the same for every test.
            digest = hashlib.sha256(repr(referred).encode()).hexdigest()[:12]
            subject, schema = f"{digest}-{path}", self._schema(referred, path)
            self.client.register_schema(subject, schema)
            version = self.client.lookup_schema(subject, schema).version
            references.append(SchemaReference(path, subject, version))
        text = source.text
        if source.format == "protobuf":
            text = base64.b64encode(source.descriptors(name)[name]).decode()
        rule_set = RuleSet.from_dict(source.rule_set) if source.rule_set else None
        return Schema(text, SCHEMA_TYPES[source.format], references, rule_set=rule_set)

    def _serializer(self, source: Source, settings: dict[str, Any]) -> Any:
        if source.format == "avro":
            return AvroSerializer(self.client, self._schema(source), conf=settings, **self._rules)
        if source.format == "json-schema":
            return JSONSerializer(self._schema(source), self.client, conf=settings, **self._rules)
        message = protos.message_class(source.descriptors(), source.indexes, in_text=True)
        if source.format == "protobuf":
            serializer = ProtobufSerializer(message, self.client, settings, **self._rules)
            return lambda row, context: serializer(message(**row), context)

        # Python's serializer cannot register text, so only the frame is its work.
        assert not settings
        schema = self._schema(source)

        def serialize(row: Row, context: SerializationContext) -> Any:
            number = self.client.register_schema(f"{context.topic}-{context.field.value}", schema)
            frame = SchemaId("PROTOBUF", number, None, list(source.indexes)).id_to_bytes()
            return frame + message(**row).SerializeToString()

        return serialize

    def _named_by(self, frame: bytes) -> tuple[Schema, list[int]]:
        named = SchemaId("AVRO")
        named.from_bytes(io.BytesIO(frame))
        if named.id is None:
            schema = self.client.get_schema_by_guid(str(named.guid))
        else:
            schema = self.client.get_schema(named.id)
        if schema.schema_type != "PROTOBUF":
            return schema, []
        named = SchemaId("PROTOBUF")
        named.from_bytes(io.BytesIO(frame))
        return schema, named.message_indexes or [0]

    def _deserializer(self, schema: Schema, indexes: list[int]) -> Any:
        if schema.schema_type == "JSON":
            return JSONDeserializer(None, schema_registry_client=self.client, **self._rules)
        if schema.schema_type != "PROTOBUF":
            return AvroDeserializer(self.client, **self._rules)
        files = self._descriptors(schema, "value.proto")
        message = protos.message_class(files, indexes, _is_text(schema))
        deserializer = ProtobufDeserializer(
            message, schema_registry_client=self._descriptor_client, **self._rules
        )
        return lambda value, context: protos.to_row(deserializer(value, context))

    def _descriptors(self, schema: Schema, name: str) -> dict[str, bytes]:
        files: dict[str, bytes] = {}
        for reference in schema.references or []:
            assert reference.name
            assert reference.subject
            imported = self.client.get_version(reference.subject, reference.version or "latest")
            files |= self._descriptors(imported.schema, reference.name)
        text = schema.schema_str or ""
        if _is_text(schema):
            return files | {name: protos.compile_text(name, text, files)}
        return files | {name: protos.renamed(base64.b64decode(text), name)}
