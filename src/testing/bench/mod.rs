//! The work that the benchmarks time, from record batch to record batch.

mod avro;
mod json;
mod protobuf;
mod wide;

use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
pub use wide::Wide;

use crate::config::{Config, Direction, Overrides};
use crate::engine::context::RequestContext;
use crate::engine::record::OwnedRecord;
use crate::metrics::Metrics;
use crate::rewrite::{BatchInput, Budget, Chain, Mode, Pipelines};
use crate::schema::{Annotations, Catalog, Format, Lookup, LookupResult, Registered, SchemaRef};
use crate::wire::batch::{Batch, BatchHeader, ProducerIdAndEpoch};
use crate::wire::compression::Codec;
use crate::wire::record::Record;

const CONFIG: &str = r#"
registry.url = "http://localhost:8081"
keys.cards.secrets = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="
"#;

const BUDGET: Budget = Budget { total: 1 << 26, batch_limit: 1 << 26 };

/// Keeps the orders over 100 and masks their cards, in plain Rust on a library's tree of values.
trait Baseline {
    fn name(&self) -> &'static str;

    fn schema(&self) -> (Format, &str);

    /// Encodes `orders::order(id)` behind the prefix of schema id 1.
    fn order(&self, id: u64) -> Result<Vec<u8>>;

    /// Filters and masks one value. The result must be byte for byte what weir makes of it.
    fn run(&self, value: &[u8]) -> Result<Option<Vec<u8>>>;
}

fn mask_card(card: &mut String) {
    card.replace_range(..card.len() - 4, &"*".repeat(card.len() - 4));
}

/// Pipelines on produce, for values of one schema.
pub struct Rig {
    chain: Chain,
    schema: OneSchema,
}

struct OneSchema(Arc<Registered>);

impl Catalog for OneSchema {
    fn result(&self, _: &Lookup) -> Option<LookupResult> {
        Some(LookupResult::Found(self.0.clone()))
    }
}

impl Rig {
    pub fn new(format: Format, schema: &str, pipelines: &[&str]) -> Result<Self> {
        let mut config = CONFIG.to_owned();
        for (index, steps) in pipelines.iter().enumerate() {
            writeln!(config, "[[pipeline]]\nname = 'p{index}'\non = 'produce'\ntopics = 'orders'\nsteps = [{steps}]")?;
        }
        let mut config = Config::parse(&config, "bench.toml", &Overrides::default())?;
        config.drop_key_topics();
        let pipelines = Pipelines::new(&config, &Metrics::default())?;
        let chain = pipelines.chain("app", Direction::Produce, &"orders".into(), Some(&"shop".into()));
        let schema = OneSchema(Registered::new(Some(1), format.parse(schema, &Annotations::default())));
        Ok(Self { chain: chain.context("no pipeline matches")?, schema })
    }

    pub fn run(&self, batch: &Bytes) -> Result<Option<Bytes>> {
        let input = BatchInput::new(Batch::split_off(&mut batch.clone())?, 0, Mode::Produce);
        let request = RequestContext { catalog: &self.schema, client_id: b"", now: 0 };
        let rewritten =
            self.chain.rewrite(&[input], request, BUDGET).outputs.pop().context("the batch did not fit")??;
        ensure!(rewritten.blocked.is_empty(), "{}", rewritten.blocked[0].reason);
        self.chain.count(&rewritten.counts);
        Ok(rewritten.batch.map(|batch| batch.bytes))
    }
}

/// Puts the values into batches of an idempotent producer.
pub fn batches(values: &[Vec<u8>], batch_size: usize, codec: &str) -> Result<Vec<Bytes>> {
    let records: Vec<_> = values.iter().map(|value| Record { value: Some(value), ..Record::default() }).collect();
    batches_of(&records, batch_size, codec)
}

/// Puts the values into uncompressed batches, each value with a UUID for a key, a W3C trace context and the name of a
/// service.
pub fn traced_batches(values: &[Vec<u8>], batch_size: usize) -> Result<Vec<Bytes>> {
    let mut rng = fastrand::Rng::with_seed(0);
    let traced = |value: &Vec<u8>| {
        let key = SchemaRef::Guid(rng.u128(..).to_be_bytes()).to_string();
        let trace = format!("00-{:032x}-{:016x}-01", rng.u128(..), rng.u64(..));
        let record = OwnedRecord { key: Some(key.into()), value: Some(value.clone()), ..OwnedRecord::default() };
        record.with_headers(&[(b"traceparent", Some(trace.as_bytes())), (b"source", Some(b"checkout-service"))])
    };
    let owned: Vec<_> = values.iter().map(traced).collect();
    batches_of(&Vec::from_iter(owned.iter().map(OwnedRecord::record)), batch_size, "none")
}

fn batches_of(records: &[Record], batch_size: usize, codec: &str) -> Result<Vec<Bytes>> {
    let codec = match codec {
        "none" => Codec::None,
        "gzip" => Codec::Gzip,
        "snappy" => Codec::XerialSnappy,
        "lz4" => Codec::Lz4,
        "zstd" => Codec::Zstd,
        other => bail!("there is no codec {other}"),
    };
    let batch = |records: &[Record]| {
        let header = BatchHeader {
            producer: ProducerIdAndEpoch { id: 7, epoch: 0 },
            base_sequence: 0,
            ..BatchHeader::plain(records.len() as i32, 0)
        };
        let numbered = (0..).zip(records).map(|(offset_delta, record)| Record { offset_delta, ..*record });
        Ok(header.with_records(codec, numbered)?.bytes)
    };
    records.chunks(batch_size).map(batch).collect()
}

/// The orders in one format, and the library that weir is held against.
pub struct Orders(Box<dyn Baseline>);

impl Orders {
    pub fn new(format: &str) -> Result<Self> {
        Ok(Self(match format {
            "Avro" => avro::baseline(),
            "Protobuf" => protobuf::baseline(),
            "JSON" => json::baseline(),
            other => bail!("there is no format {other}"),
        }?))
    }

    pub fn baseline(&self) -> &'static str {
        self.0.name()
    }

    pub fn values(&self, count: usize) -> Result<Vec<Vec<u8>>> {
        (0..count as u64).map(|id| self.0.order(id)).collect()
    }

    pub fn rig(&self, steps: &str) -> Result<Rig> {
        let (format, schema) = self.0.schema();
        Rig::new(format, schema, &[steps])
    }

    /// Runs the baseline on a batch, with weir's batch codec.
    pub fn through_values(&self, batch: &Bytes) -> Result<Option<Bytes>> {
        let batch = Batch::split_off(&mut batch.clone())?;
        let payload = batch.records(BUDGET.batch_limit)?;
        let mut position = 0;
        let mut kept = Vec::new();
        while let Some(record) = Record::read(&payload, &mut position) {
            if let Some(value) = self.0.run(record.value.unwrap_or_default())? {
                kept.push((record, value));
            }
        }
        if kept.is_empty() {
            return Ok(None);
        }
        let header =
            BatchHeader { records_count: kept.len() as i32, last_offset_delta: kept.len() as i32 - 1, ..batch.header };
        let records = (0..).zip(&kept).map(|(offset_delta, (record, value))| Record {
            offset_delta,
            value: Some(value),
            ..*record
        });
        Ok(Some(header.with_records(batch.codec()?, records)?.bytes))
    }
}
