//! A registry of all three formats that resolves every lookup at once, with another library's codec for each.

use parking_lot::Mutex;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, Value as Proto, prost::Message};

use super::*;

#[derive(Default)]
pub struct Library {
    /// A schema's id is its index plus one.
    versions: Mutex<Vec<Version>>,
    pub is_read_only: bool,
}

#[derive(Clone)]
pub struct Version {
    pub subject: String,
    pub format: Format,
    pub text: String,
    registered: Arc<Registered>,
}

impl Catalog for Library {
    fn result(&self, lookup: &Lookup) -> Option<LookupResult> {
        let find = |is_wanted: &dyn Fn(&Version) -> bool| {
            let versions = self.versions.lock();
            versions
                .iter()
                .rfind(|version| is_wanted(version))
                .map(|version| LookupResult::Found(version.registered.clone()))
        };
        let has_id = |version: &Version, named: &SchemaRef| match named {
            SchemaRef::Id(id) => version.registered.id == Some(*id),
            SchemaRef::Guid(guid) => version.registered.id == Some(guid[0].into()),
        };
        let found = match lookup {
            Lookup::Schema(named, _) => find(&|version| has_id(version, named)),
            Lookup::DataKey { .. } | Lookup::PersonKey { .. } | Lookup::Table(_) | Lookup::Copy { .. } => None,
            Lookup::Dek(_) => None,
            Lookup::Latest(subject) | Lookup::Tags(subject) => find(&|version| *version.subject == **subject),
            Lookup::Under(named, subject) => find(&|version| has_id(version, named) && *version.subject == **subject),
            Lookup::Version(source, subject) | Lookup::Register { source, subject, .. } => {
                find(&|version| version.text == source.text && *version.subject == **subject)
            }
        };
        match (found, lookup) {
            (None, Lookup::Register { .. }) if self.is_read_only => Some(LookupResult::Refused("403 Forbidden".into())),
            (None, Lookup::Register { source, subject, .. }) => {
                self.add(subject, source.format, &source.text);
                self.result(lookup)
            }
            (found, _) => Some(found.unwrap_or(LookupResult::Unknown)),
        }
    }
}

impl Library {
    /// Creates a registry with these as the versions of `orders-value`.
    pub fn of(versions: &[(Format, &str)]) -> Self {
        let library = Self::default();
        for (format, text) in versions {
            library.add("orders-value", *format, text);
        }
        library
    }

    pub fn add(&self, subject: &str, format: Format, text: &str) -> u32 {
        self.add_annotated(subject, format, text, &Annotations::default())
    }

    pub fn add_annotated(&self, subject: &str, format: Format, text: &str, annotations: &Annotations) -> u32 {
        let mut versions = self.versions.lock();
        let id = versions.len() as u32 + 1;
        let registered = Registered::new(Some(id), Ok(format.parse(text, annotations).unwrap()));
        versions.push(Version { subject: subject.to_owned(), format, text: text.to_owned(), registered });
        id
    }

    pub fn versions(&self) -> Vec<Version> {
        self.versions.lock().clone()
    }

    pub fn encode(&self, id: u32, row: &Json) -> Vec<u8> {
        let Version { format, text, .. } = &self.versions()[id as usize - 1];
        let datum = match format {
            Format::Avro => {
                let schema = apache_avro::Schema::parse_str(text).unwrap();
                let value = Value::try_from(row.clone()).unwrap().resolve(&schema).unwrap();
                GenericDatumWriter::builder(&schema).build().unwrap().write_value_to_vec(value).unwrap()
            }
            Format::Protobuf => [vec![0], to_message(first_message(text), row).encode_to_vec()].concat(),
            Format::Json => row.to_string().into_bytes(),
        };
        [&[0][..], &id.to_be_bytes(), &datum].concat()
    }

    /// Decodes a value. One that has no schema prefix is read as JSON.
    pub fn decode(&self, value: &[u8]) -> Json {
        let [0, _, _, _, id, datum @ ..] = value else { return serde_json::from_slice(value).unwrap() };
        let Version { format, text, .. } = &self.versions()[*id as usize - 1];
        let mut datum = datum;
        match format {
            Format::Avro => {
                let schema = apache_avro::Schema::parse_str(text).unwrap();
                let value = GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut datum).unwrap();
                assert_eq!(datum, b"");
                value.try_into().unwrap()
            }
            Format::Protobuf => {
                let message = DynamicMessage::decode(first_message(text), datum.strip_prefix(&[0]).unwrap()).unwrap();
                from_message(&message)
            }
            Format::Json => {
                let row = serde_json::from_slice(datum).unwrap();
                assert!(jsonschema::is_valid(&serde_json::from_str(text).unwrap(), &row), "{row} under {text}");
                row
            }
        }
    }

    pub fn rewrite(&self, chain: &Chain, batch: Batch, mode: Mode) -> BatchOutput {
        let context = RequestContext { catalog: self, client_id: b"", now: 0 };
        chain.rewrite(&[BatchInput::new(batch, 3, mode)], context, BUDGET).outputs.pop().unwrap().unwrap()
    }

    /// Runs a pipeline. Returns for each record its new value, `None` if it is dropped, or its error message.
    pub fn outcomes(&self, keys: &str, batch: Batch) -> Vec<Result<Option<Vec<u8>>, String>> {
        let acquired =
            [crate::wire::share::AcquiredRecords { first_offset: 0, last_offset: i64::MAX, delivery_count: 1 }].into();
        let mut outcomes = vec![Ok(None); batch.header.records_count as usize];
        let output = self.rewrite(&chain(keys), batch, Mode::Share { acquired });
        for (offset, value) in values_of(output.batch.as_ref()) {
            outcomes[offset as usize] = Ok(value);
        }
        for blocked in output.blocked {
            let BlockReason::Bad(_, error) = blocked.reason else { panic!("{blocked:?}") };
            outcomes[blocked.position as usize] = Err(error.message.to_string());
        }
        outcomes
    }

    /// Runs a pipeline, and returns each record's outcome as JSON: a row, null, or an error message.
    pub fn run_batch(&self, keys: &str, batch: Batch) -> Vec<Json> {
        let shown = |outcome: Result<Option<Vec<u8>>, String>| {
            outcome.map_or_else(Json::from, |value| value.map_or(Json::Null, |value| self.decode(&value)))
        };
        self.outcomes(keys, batch).into_iter().map(shown).collect()
    }

    /// Encodes rows under schema 1, and runs them as `run_batch` does.
    pub fn run(&self, keys: &str, rows: &[Json]) -> Vec<Json> {
        self.run_batch(keys, batch_of(&rows.iter().map(|row| self.encode(1, row)).collect::<Vec<_>>()))
    }
}

fn first_message(text: &str) -> MessageDescriptor {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("row.proto"), text).unwrap();
    let mut compiler = protox::Compiler::new([folder.path()]).unwrap();
    let pool = compiler.open_file("row.proto").unwrap().descriptor_pool();
    pool.get_file_by_name("row.proto").unwrap().messages().next().unwrap()
}

fn to_message(descriptor: MessageDescriptor, row: &Json) -> DynamicMessage {
    fn value(kind: Kind, json: &Json) -> Proto {
        match (kind, json) {
            (kind, Json::Array(items)) => Proto::List(items.iter().map(|item| value(kind.clone(), item)).collect()),
            (Kind::Message(inner), _) => Proto::Message(to_message(inner, json)),
            (Kind::Int64, _) => Proto::I64(json.as_i64().unwrap()),
            (Kind::Double, _) => Proto::F64(json.as_f64().unwrap()),
            _ => Proto::String(json.as_str().unwrap().to_owned()),
        }
    }
    let mut message = DynamicMessage::new(descriptor.clone());
    for (name, json) in row.as_object().unwrap().iter().filter(|(_, json)| !json.is_null()) {
        message.set_field_by_name(name, value(descriptor.get_field_by_name(name).unwrap().kind(), json));
    }
    message
}

fn from_message(message: &DynamicMessage) -> Json {
    fn json(value: &Proto) -> Json {
        match value {
            Proto::Message(inner) => from_message(inner),
            Proto::List(items) => items.iter().map(json).collect(),
            Proto::Bool(flag) => json!(flag),
            Proto::I32(number) => json!(number),
            Proto::I64(number) => json!(number),
            Proto::U64(number) => json!(number),
            Proto::F64(number) => json!(number),
            other => json!(other.as_str().unwrap()),
        }
    }
    assert_eq!(message.unknown_fields().count(), 0);
    let member = |field: prost_reflect::FieldDescriptor| {
        let is_null = field.supports_presence() && !message.has_field(&field);
        (field.name().to_owned(), if is_null { Json::Null } else { json(&message.get_field(&field)) })
    };
    prost_reflect::ReflectMessage::descriptor(message).fields().map(member).collect()
}

/// One order's schema in each format.
pub const ORDERS: [(Format, &str); 3] = [
    (
        Format::Avro,
        r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
            {"name": "id", "type": "long"},
            {"name": "amount", "type": "double"},
            {"name": "customer", "type": ["null", {"type": "record", "name": "Customer", "fields": [
                {"name": "name", "type": "string"}, {"name": "email", "type": "string"}]}], "default": null},
            {"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
                {"name": "sku", "type": "string"}, {"name": "count", "type": "long"}]}}}]}"#,
    ),
    (
        Format::Protobuf,
        r#"syntax = "proto3"; package shop;
        message Order { int64 id = 1; double amount = 2; Customer customer = 3; repeated Item items = 4; }
        message Customer { string name = 1; string email = 2; }
        message Item { string sku = 1; int64 count = 2; }"#,
    ),
    (
        Format::Json,
        r#"{"title": "Order", "type": "object", "required": ["id", "amount", "items"], "properties": {
            "id": {"type": "integer"},
            "amount": {"type": "number", "minimum": 0},
            "customer": {"type": ["object", "null"], "required": ["name", "email"], "properties": {
                "name": {"type": "string"}, "email": {"type": "string"}}},
            "items": {"type": "array", "items": {"type": "object", "required": ["sku", "count"], "properties": {
                "sku": {"type": "string"}, "count": {"type": "integer"}}}}}}"#,
    ),
];

pub fn orders() -> [Json; 2] {
    let items = json!([{ "sku": "a", "count": 2 }, { "sku": "bb", "count": 0 }]);
    [
        json!({ "id": 1, "amount": 10.5, "customer": { "name": "Ann", "email": "ann@example.com" }, "items": items }),
        json!({ "id": 2, "amount": 200.25, "customer": null, "items": [] }),
    ]
}
