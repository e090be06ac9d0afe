//! Runs pipelines against the real registry and key services, without registering anything.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};

use crate::cli::common::sample::SampledRecord;
use crate::engine::context::RequestContext;
use crate::kms;
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::rewrite::trace::{Trace, Tracer};
use crate::schema::dek::{DekQuery, DekVersion};
use crate::schema::{Catalog, Lookup, LookupResult, Registered, SchemaRef};
use crate::table;

pub const REGISTRY_UNAVAILABLE: &str = "the schema registry is unavailable";

/// How often a data key is looked up. Each attempt waits a short while, unless the key service is known to be down.
const MAX_KEY_ATTEMPTS: usize = 5;

/// A catalog of the registry lookups that a dry run has resolved so far.
#[derive(Default)]
pub struct DryRunCatalog {
    results: HashMap<Lookup, LookupResult>,
    /// The schemas that would be registered, by their made-up ids.
    unregistered: HashMap<SchemaRef, LookupResult>,
}

impl Catalog for DryRunCatalog {
    fn result(&self, lookup: &Lookup) -> Option<LookupResult> {
        match lookup {
            Lookup::Schema(schema, _) if let Some(result) = self.unregistered.get(schema) => Some(result.clone()),
            _ => self.results.get(lookup).cloned(),
        }
    }
}

impl DryRunCatalog {
    /// Resolves a lookup and keeps its result. A schema is never registered: it gets an id that no registry gives out.
    pub async fn resolve(&mut self, lookup: Lookup, registry: Option<&Registry>) -> Result<()> {
        if self.result(&lookup).is_some() {
            return Ok(());
        }
        let result = match (&lookup, registry) {
            (_, None) | (Lookup::Copy { .. }, _) => LookupResult::Unknown,
            (Lookup::Register { source, subject, .. }, Some(registry)) => {
                let id = u32::MAX - self.unregistered.len() as u32;
                let result = registry.preview(source, subject, id).await.context(REGISTRY_UNAVAILABLE)?;
                self.unregistered.insert(SchemaRef::Id(id), result.clone());
                result
            }
            (Lookup::Dek(query), Some(registry)) if query.version == DekVersion::Current => {
                let lookup = Lookup::Dek(DekQuery { version: DekVersion::DryRun, ..query.clone() });
                registry.fetch(&lookup).await.context(REGISTRY_UNAVAILABLE)?
            }
            (_, Some(registry)) => registry.fetch(&lookup).await.context(REGISTRY_UNAVAILABLE)?,
        };
        self.results.insert(lookup, result);
        Ok(())
    }

    /// Returns the schema that a resolved lookup has found.
    pub fn found(&self, lookup: &Lookup) -> Option<Arc<Registered>> {
        if let LookupResult::Found(found) = self.result(lookup)? { Some(found) } else { None }
    }
}

/// Runs one record through a pipeline, and looks up the schemas and keys that it needs.
pub async fn dry_run(
    tracer: &Tracer,
    sampled: &SampledRecord,
    catalog: &mut DryRunCatalog,
    registry: Option<&Registry>,
    metrics: &Metrics,
) -> Result<Trace> {
    dry_run_as(b"", tracer, sampled, catalog, registry, metrics).await
}

/// Does what [`dry_run`] does, for a client with this id.
pub async fn dry_run_as(
    client_id: &[u8],
    tracer: &Tracer,
    sampled: &SampledRecord,
    catalog: &mut DryRunCatalog,
    registry: Option<&Registry>,
    metrics: &Metrics,
) -> Result<Trace> {
    loop {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as i64;
        let request = RequestContext { catalog, client_id, now };
        match tracer.trace(&sampled.record, (sampled.partition, sampled.offset), request, |_| false) {
            Ok(trace) => return Ok(trace),
            Err(lookup @ Lookup::Table(serial)) => ensure!(table::resolve(serial, true).await, lookup.wait_reason()),
            Err(lookup) if lookup.is_for_keys() => resolve_data_key(lookup, metrics).await?,
            Err(lookup) => catalog.resolve(lookup, registry).await?,
        }
    }
}

async fn resolve_data_key(lookup: Lookup, metrics: &Metrics) -> Result<()> {
    for _ in 0..MAX_KEY_ATTEMPTS {
        if kms::resolve(std::slice::from_ref(&lookup), metrics, false).await {
            return Ok(());
        }
    }
    bail!(lookup.wait_reason())
}
