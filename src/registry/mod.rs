//! The cached schema registry client.
//!
//! Pipelines read the cache and never wait. What they miss is looked up by a task of its own, once however many
//! requests need it, so a slow registry costs a request only a bounded wait.
//!
//! The layers, from the bottom: `client` sends requests, `loader` parses a schema with its references, `reader` finds
//! schemas by id, GUID or subject, `fetch` runs any [`Lookup`], and `missing` confirms a "not found". For AWS Glue,
//! `glue` takes the place of `reader`.

mod cache;
mod client;
mod compatibility;
mod connect;
mod context;
mod copy;
mod deks;
mod fetch;
mod global_ids;
mod glue;
mod loader;
mod missing;
mod reader;
mod register;
mod settings;
mod stored;
mod subjects;

#[cfg(test)]
pub mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use moka::policy::EvictionPolicy;
use tracing::{info, warn};

use self::cache::{Entry, Lifetime};
use self::client::Scope;
pub use self::client::Unavailable;
use self::compatibility::Compatibility;
use self::fetch::fetch;
use self::glue::Glue;
use self::loader::Loader;
use self::missing::{MissCheck, Unresolved};
use self::reader::Reader;
use crate::config::RegistryConfig;
use crate::http::backoff::Backoff;
use crate::http::lag::MAX_LAG;
use crate::http::lookup_cache::{Cached, Flight, FlightGuard, Health, HealthEvent, Results, SingleFlight, Wait};
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::schema::model::Schema;
use crate::schema::{Catalog, Lookup, LookupResult, SchemaRef, Source};

/// The most lookups without a result that are remembered.
const MAX_RETRIES: u64 = 16_384;

/// The time for which a lookup without a result is remembered, from its last try.
const RETRY_TTL: Duration = Duration::from_secs(30);

/// A handle to the registry client. Clones share one cache.
#[derive(Clone)]
pub struct Registry(Arc<Shared>);

struct Shared {
    reader: Reader,
    miss_check: MissCheck,
    results: Results<Lookup, Entry>,
    in_flight: SingleFlight<Lookup>,
    /// Lookups that wait for a retry are not in flight, so that made-up ids cannot use up that limit.
    retries: moka::sync::Cache<Lookup, Retry>,
    runtime: tokio::runtime::Handle,
}

/// The state of a lookup whose last try gave no result.
#[derive(Clone, Copy, Default)]
struct Retry {
    /// The time at which the registry first responded "not found".
    missed_at: Option<Instant>,
    backoff: Backoff,
}

impl Retry {
    /// Returns the time until a "not found" can be confirmed.
    fn lag_remaining(&self) -> Duration {
        self.missed_at.map_or(Duration::ZERO, |missed_at| MAX_LAG.saturating_sub(missed_at.elapsed()))
    }

    fn is_due(&self) -> bool {
        self.backoff.remaining().is_zero() && self.lag_remaining().is_zero()
    }

    fn note(&mut self, unresolved: &Unresolved, started_at: Instant) {
        match unresolved {
            Unresolved::Unconfirmed => self.missed_at = Some(Instant::now()),
            Unresolved::InDoubt(_) => self.backoff.fail(started_at, None),
            Unresolved::Failed(_) => {
                // A node that has just started may be behind, so a miss must be confirmed anew.
                self.missed_at = None;
                self.backoff.fail(started_at, None);
            }
        }
    }
}

impl Catalog for Registry {
    fn result(&self, lookup: &Lookup) -> Option<LookupResult> {
        let Cached { value: entry, fetched_at } = self.0.results.get(lookup)?;
        let Some(Lifetime { fresh, usable }) = Lifetime::of(lookup, &entry) else { return Some(entry.result) };
        let age = fetched_at.elapsed();
        if age >= usable {
            return None;
        }
        if age >= fresh {
            self.join_or_start(lookup);
        }
        Some(entry.result)
    }
}

impl Registry {
    /// Creates a client. Its lookups run on the runtime in which this is called.
    pub fn new(config: &RegistryConfig, metrics: &Metrics) -> anyhow::Result<Self> {
        let capacity = Limits::cache_size() as u64;
        let results = cache::new(capacity);
        let loader = Loader::new(config, metrics, capacity)?;
        let retries = moka::sync::Cache::builder()
            .max_capacity(MAX_RETRIES)
            .time_to_live(RETRY_TTL)
            .eviction_policy(EvictionPolicy::lru())
            .build();
        Ok(Self(Arc::new(Shared {
            reader: Reader::new(loader, results.clone()),
            miss_check: MissCheck::new(results.clone()),
            results,
            in_flight: SingleFlight::default(),
            retries,
            runtime: tokio::runtime::Handle::current(),
        })))
    }

    /// Runs the lookups that have no cached result, and waits a short while. Returns true if any has a result now.
    ///
    /// With `persistent`, it waits for as long as they take, for a client that will not send its request again.
    pub async fn resolve(&self, lookups: &[Lookup], persistent: bool) -> bool {
        let wait = if persistent { Wait::Persistent } else { Wait::PerLookup };
        let unresolved = || lookups.iter().filter(|lookup| lookup.is_for_registry() && self.result(lookup).is_none());
        let start_all = || unresolved().filter_map(|lookup| self.join_or_start(lookup)).collect();
        self.0.in_flight.wait(start_all(), wait).await;

        // A "not found" counts only when the registry repeats it later.
        let retries = unresolved().filter_map(|lookup| self.0.retries.get(lookup));
        let lag = retries.map(|retry| retry.lag_remaining()).max().unwrap_or_default();
        if !lag.is_zero() {
            tokio::time::sleep(lag).await;
            self.0.in_flight.wait(start_all(), wait).await;
        }
        lookups.iter().any(|lookup| self.result(lookup).is_some())
    }

    /// Runs a lookup against the registry itself, bypassing the cache.
    pub async fn fetch(&self, lookup: &Lookup) -> Result<LookupResult, Unavailable> {
        Ok(fetch(&self.0.reader, lookup).await?.result)
    }

    /// Returns the schema that registering `source` under a subject would give, with `id`. It registers nothing.
    pub async fn preview(&self, source: &Source, subject: &str, id: u32) -> Result<LookupResult, Unavailable> {
        let loader = self.loader();
        if let Some(glue) = Glue::of(loader) {
            return Ok(glue.preview(source, subject, id).await?.result);
        }
        Ok(register::preview(loader, source, &loader.context.subject(subject), id).await?.result)
    }

    /// Compares `schema` with the subject's latest version, or with all versions if its level is transitive.
    /// Returns `None` if the subject has no versions.
    pub async fn compatibility(&self, subject: &str, schema: &Schema) -> Result<Option<Compatibility>, Unavailable> {
        let loader = self.loader();
        compatibility::check(loader, &loader.context.subject(subject), schema).await
    }

    /// Returns the ids of a subject's versions, bypassing the cache. The list is empty if there is no such subject.
    pub async fn schema_ids(&self, subject: &str) -> Result<Vec<Option<SchemaRef>>, Unavailable> {
        let loader = self.loader();
        if let Some(glue) = Glue::of(loader) {
            return glue.schema_ids(subject).await;
        }
        subjects::schema_ids(loader, &loader.context.subject(subject)).await
    }

    /// Deletes a subject. Unless it is Glue, the registry then still serves its schemas by their ids.
    pub async fn delete_subject(&self, subject: &str) -> anyhow::Result<()> {
        let loader = self.loader();
        if let Some(glue) = Glue::of(loader) {
            return glue.delete(subject).await;
        }
        subjects::soft_delete(&loader.client, &loader.context.subject(subject)).await
    }

    fn loader(&self) -> &Loader {
        &self.0.reader.loader
    }

    /// Returns the flight of a lookup, and starts one unless too many are in flight or its retry is not yet due.
    fn join_or_start(&self, lookup: &Lookup) -> Option<Flight> {
        let mut retry = Retry::default();
        let joined = self.0.in_flight.join_or_start(lookup, |is_full| {
            if is_full {
                return false;
            }
            retry = self.0.retries.get(lookup).unwrap_or_default();
            retry.is_due()
        })?;
        if let Some(guard) = joined.guard {
            self.0.runtime.spawn(self.clone().run_lookup(lookup.clone(), retry, guard));
        }
        Some(joined.flight)
    }

    async fn run_lookup(self, lookup: Lookup, mut retry: Retry, guard: FlightGuard<Lookup>) {
        let started_at = Instant::now();
        let fetched = self.0.miss_check.fetch_confirmed(&self.0.reader, &lookup, retry.missed_at).await;
        self.note_health(fetched.as_ref().err().and_then(Unresolved::cause));
        match fetched {
            Ok(entry) => {
                self.log_new_refusal(&lookup, &entry.result);
                self.0.results.insert(lookup.clone(), entry);
                self.0.retries.invalidate(&lookup);
            }
            Err(unresolved) => {
                retry.note(&unresolved, started_at);
                self.0.retries.insert(lookup, retry);
            }
        }
        drop(guard);
    }

    fn note_health(&self, cause: Option<&Unavailable>) {
        let health = match cause.map(|cause| cause.scope) {
            None => Health::Up,
            Some(Scope::Registry | Scope::NotFound) => Health::Down,
            Some(Scope::Forbidden | Scope::ForbiddenId | Scope::Lookup) => Health::LookupFailed,
        };
        match (self.0.in_flight.note_health(health), cause) {
            (Some(HealthEvent::Failure), Some(cause)) if health == Health::Down => {
                warn!(%cause, "the schema registry is unavailable; cached schemas keep serving, and other records wait")
            }
            (Some(HealthEvent::Failure), Some(cause)) => {
                warn!(%cause, "a schema or a key is unavailable, and the records that need it wait")
            }
            (Some(HealthEvent::Recovery), _) => info!("the schema registry answers again"),
            _ => {}
        }
    }

    fn log_new_refusal(&self, lookup: &Lookup, result: &LookupResult) {
        let (Lookup::Version(_, subject) | Lookup::Register { subject, .. }) = lookup else { return };
        let LookupResult::Refused(reason) = result else { return };
        let previous = self.0.results.get(lookup).map(|cached| cached.value.result);
        if !matches!(previous, Some(LookupResult::Refused(_))) {
            warn!(%subject, %reason, "the schema registry refuses a schema");
        }
    }
}
