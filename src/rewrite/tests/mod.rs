//! Runs pipelines from their TOML on records that `apache-avro` writes and reads.

mod apicurio;
pub mod arrow_streams;
mod ciphers;
mod conversions;
mod expressions;
mod glue;
mod json_forms;
mod keys;
mod leaks;
pub mod library;
mod masks;
mod nested_messages;
mod policies;
mod schemas;
mod shapes;
mod tags;
mod undeclared;
mod unprefixed;

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::{Value as Json, json};

use super::*;
use crate::config::{Config, Direction, Overrides};
use crate::engine::context::RequestContext;
use crate::metrics::Metrics;
use crate::schema::{Annotations, Catalog, Format, Lookup, LookupResult, Registered, SchemaRef};
use crate::wire::batch::{Batch, BatchHeader};
use crate::wire::compression::Codec;
use crate::wire::record::{Header, Headers, Record};

const BUDGET: Budget = Budget { total: 1 << 24, batch_limit: 1 << 24 };

/// A catalog of Avro schemas, in which the last schema is the latest.
#[derive(Default)]
pub struct Schemas {
    registered: HashMap<u32, Arc<Registered>>,
    avro_schemas: HashMap<u32, apache_avro::Schema>,
    /// The lookups that have no result yet.
    unresolved: Vec<Lookup>,
    /// The ids of the schemas that are not registered under the topic's subject.
    unregistered: Vec<u32>,
}

impl Catalog for Schemas {
    fn result(&self, lookup: &Lookup) -> Option<LookupResult> {
        let id = match lookup {
            _ if self.unresolved.contains(lookup) => return None,
            Lookup::Under(SchemaRef::Id(id), _) if self.unregistered.contains(id) => 0,
            Lookup::Schema(schema, _) | Lookup::Under(schema, _) => match schema {
                SchemaRef::Id(id) => *id,
                SchemaRef::Guid(guid) => guid[0].into(),
            },
            Lookup::Latest(_) | Lookup::Tags(_) => self.registered.len() as u32,
            _ => 0,
        };
        Some(self.registered.get(&id).cloned().map_or(LookupResult::Unknown, LookupResult::Found))
    }
}

fn avro(id: u32, text: &str) -> Arc<Registered> {
    Registered::new(Some(id), Format::Avro.parse(text, &Annotations::default()))
}

impl Schemas {
    /// Registers a record schema for each list of fields, with the ids 1, 2 and so on.
    pub fn of(versions: &[Json]) -> Self {
        let mut schemas = Self::default();
        for (id, fields) in (1..).zip(versions) {
            let text = json!({ "type": "record", "name": "Row", "fields": fields }).to_string();
            schemas.registered.insert(id, avro(id, &text));
            schemas.avro_schemas.insert(id, apache_avro::Schema::parse_str(&text).unwrap());
        }
        schemas
    }

    pub fn encode(&self, id: u32, row: impl TryInto<Value, Error: std::fmt::Debug>) -> Vec<u8> {
        let value = row.try_into().unwrap().resolve(&self.avro_schemas[&id]).unwrap();
        let datum =
            GenericDatumWriter::builder(&self.avro_schemas[&id]).build().unwrap().write_value_to_vec(value).unwrap();
        [&[0][..], &id.to_be_bytes(), &datum].concat()
    }

    fn decode(&self, prefixed: &[u8]) -> Json {
        let schema = &self.avro_schemas[&u32::from_be_bytes(prefixed[1..5].try_into().unwrap())];
        GenericDatumReader::builder(schema)
            .build()
            .unwrap()
            .read_value(&mut &prefixed[5..])
            .unwrap()
            .try_into()
            .unwrap()
    }

    /// Runs steps on rows of schema 1. Returns for each its new value, null if it is dropped, or its error message.
    fn run(&self, steps: &str, rows: &[Json]) -> Vec<Json> {
        self.run_encoded(steps, &rows.iter().map(|row| self.encode(1, row.clone())).collect::<Vec<_>>())
    }

    fn run_encoded(&self, steps: &str, values: &[Vec<u8>]) -> Vec<Json> {
        let chain = chain(&format!("steps = [{steps}]"));
        // Share mode goes on past a bad record and keeps offsets, so one batch shows every row's outcome.
        let acquired =
            [crate::wire::share::AcquiredRecords { first_offset: 0, last_offset: i64::MAX, delivery_count: 1 }].into();
        let output = self.rewrite(&chain, batch_of(values), Mode::Share { acquired });
        let mut outcomes = vec![Json::Null; values.len()];
        for (offset, value) in values_of(output.batch.as_ref()) {
            outcomes[offset as usize] = self.decode(&value.unwrap());
        }
        for blocked in output.blocked {
            let BlockReason::Bad(_, error) = blocked.reason else { panic!("{blocked:?}") };
            outcomes[blocked.position as usize] = json!(&*error.message);
        }
        outcomes
    }

    pub fn rewrite_all(&self, chain: &Chain, inputs: &[BatchInput]) -> RewriteResult {
        chain.rewrite(
            inputs,
            RequestContext { catalog: self, client_id: b"till-1", now: 1_800_000_000_123_456_789 },
            BUDGET,
        )
    }

    fn rewrite(&self, chain: &Chain, batch: Batch, mode: Mode) -> BatchOutput {
        self.rewrite_all(chain, &[BatchInput::new(batch, 3, mode)]).outputs.pop().unwrap().unwrap()
    }
}

const PIPELINE: &str = "[[pipeline]]\nname = 'p'\non = 'produce'\ntopics = ['orders']\n";

pub fn pipelines(toml: &str) -> (Pipelines, Metrics) {
    let config = Config::parse(&format!("registry.url = 'http://r'\n{toml}"), "test.toml", &Overrides::default());
    let metrics = Metrics::default();
    (Pipelines::new(&config.unwrap_or_else(|error| panic!("{error}")), &metrics).unwrap(), metrics)
}

/// Builds the chain of a produce pipeline with these TOML keys, which may go on to declare more pipelines.
pub fn chain(keys: &str) -> Chain {
    let (pipelines, _) = pipelines(&format!("{PIPELINE}{keys}"));
    pipelines.chain("app", Direction::Produce, &"orders".into(), Some(&"alice".into())).unwrap()
}

pub fn batch_of(values: &[Vec<u8>]) -> Batch {
    batch_of_records(values.iter().map(|value| Record { value: Some(value), ..Record::default() }).collect())
}

pub fn batch_of_records(records: Vec<Record>) -> Batch {
    let header = BatchHeader::plain(records.len() as i32, 1_700_000_000_000);
    header
        .with_records(Codec::None, (0..).zip(records).map(|(offset_delta, record)| Record { offset_delta, ..record }))
        .unwrap()
}

fn encode_headers(headers: &[Header]) -> Vec<u8> {
    let mut encoded = Vec::new();
    Headers::encode(headers.iter().copied(), &mut encoded);
    encoded
}

fn map_records<T>(batch: Option<&Batch>, map: impl Fn(i64, Record) -> T) -> Vec<T> {
    let Some(batch) = batch else { return Vec::new() };
    let payload = batch.records(BUDGET.batch_limit).unwrap();
    let mut at = 0;
    let records = std::iter::from_fn(|| Record::read(&payload, &mut at));
    let mapped: Vec<_> = records.map(|record| map(batch.header.offset_at(record.offset_delta), record)).collect();
    assert_eq!(mapped.len(), batch.header.records_count as usize);
    mapped
}

pub fn values_of(batch: Option<&Batch>) -> Vec<(i64, Option<Vec<u8>>)> {
    map_records(batch, |offset, record| (offset, record.value.map(<[u8]>::to_vec)))
}

fn field(name: &str, ty: Json) -> Json {
    json!({ "name": name, "type": ty })
}

fn record(name: &str, fields: &[Json]) -> Json {
    json!({ "type": "record", "name": name, "fields": fields })
}

/// Returns a catalog whose one schema has a number `n` and a string `card`.
pub fn numbered() -> Schemas {
    Schemas::of(&[json!([field("n", json!("long")), field("card", json!("string"))])])
}

pub fn number(schemas: &Schemas, n: i64) -> Vec<u8> {
    schemas.encode(1, json!({ "n": n, "card": "4111" }))
}
