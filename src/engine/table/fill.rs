//! Applies a topic's records to its table.

use std::borrow::Cow;
use std::sync::Arc;

use super::keys::KeyDecoder;
use super::stored;
use crate::engine::chain::Chain;
use crate::engine::config::{Environment, OutputConfig, PipelineOptions, TableSource};
use crate::engine::context::{Arena, ExecContext, RequestContext, Scope};
use crate::engine::errors::OnError;
use crate::engine::record::{OwnedRecord, Row};
use crate::schema::{Catalog, Lookup};

pub struct Filler {
    pub source: Arc<TableSource>,
    /// A chain with no steps, which stands for the topic when keys are decoded.
    chain: Chain,
    decoder: KeyDecoder,
}

impl Filler {
    pub fn new(source: Arc<TableSource>, environment: &Environment) -> Result<Self, String> {
        let options =
            PipelineOptions::new(&source.table.name, source.input.clone(), OutputConfig::own(""), OnError::Fail);
        let chain = Chain::internal(options, &[], &source.topic, environment)?;
        Ok(Self { source, chain, decoder: KeyDecoder::new() })
    }

    /// Applies records in their order, each at the time of its timestamp. One with no key is ignored.
    ///
    /// Returns how many keys do not decode, and so count as plain bytes. The error is a lookup that a key needs first,
    /// and then nothing is applied.
    pub fn apply(&self, records: &[OwnedRecord], catalog: &dyn Catalog) -> Result<usize, Lookup> {
        let arena = Arena::new();
        let request = RequestContext { catalog, client_id: b"", now: 0 };
        let scope = Scope { request, arena: &arena, budget: usize::MAX / 4 };
        let mut rows = Vec::from_iter(records.iter().map(|own| Row { record: own.record(), ..Row::default() }));
        let selection = Vec::from_iter(0..rows.len() as u32);
        let mut rejections = Vec::new();
        let mut context = ExecContext::new(&self.chain.info, 0, scope, &mut rows, &mut rejections);
        let framing = context.framing();
        let decoded = self.source.decodes_keys().then(|| self.decoder.decode(&mut context, 0, &selection).ok());
        let plain = || records.iter().map(|record| record.key.as_deref().map(Cow::Borrowed)).collect();
        let keys = decoded.flatten().unwrap_or_else(plain);
        if let Some(lookup) = rejections.iter().find_map(|rejection| rejection.reason.lookup()) {
            return Err(lookup.clone());
        }

        let values = Vec::from_iter(records.iter().map(|record| stored::encode(framing, &record.record())));
        let mut table = self.source.table.rows.write();
        for ((key, value), record) in keys.iter().zip(values).zip(records) {
            if let Some(key) = key {
                table.put(key, value, record.timestamp.unwrap_or_default());
            }
        }
        Ok(rejections.len())
    }
}
