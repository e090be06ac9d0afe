//! Keeps the tables that steps look up current.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::clock;
use crate::config::{Config, Direction};
use crate::engine::config::TableSource;
use crate::engine::record::OwnedRecord;
use crate::engine::table::Filler;
use crate::kafka::Connector;
use crate::kafka::rpc::{ClusterClient, Follower, Following, Outage, Polled};
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::schema::{Catalog, NoRegistry};
use crate::table::{MAX_STALENESS, Table};

/// The pause after a failure to read.
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// The pause before a table that was too large is read again. Its topic may have been compacted by then.
const RETRY_TOO_LARGE: Duration = Duration::from_secs(60);

/// How long changes are kept for producers' retries, in milliseconds. librdkafka retries for five minutes.
const HISTORY: i64 = 600_000;

/// The most records that are applied at a time, while lookups wait.
const CHUNK: usize = 1024;

/// Starts a task for each table, which does nothing until a step needs the table.
pub fn serve(config: &Config, connector: &Connector, metrics: &Metrics, tasks: &mut JoinSet<()>) {
    for source in config.table_sources(|_| true) {
        let (config, connector, metrics) = (config.clone(), connector.clone(), metrics.clone());
        tasks.spawn(async move {
            let table = source.table.clone();
            table.first_need.cancelled().await;
            match TableReader::new(&config, &connector, &metrics, source) {
                Ok(reader) => Box::pin(reader.read_forever()).await,
                Err(cause) => report(&table, &mut Outage::default(), &cause),
            }
        });
    }
}

/// Has the tables that a config's steps look up read now, so that the first record need not wait for that.
pub fn preload(config: &Config) {
    let on_produce = config.pipelines.iter().filter(|pipeline| pipeline.direction == Direction::Produce);
    for table in &config.table_rows {
        if on_produce.clone().flat_map(|pipeline| &pipeline.steps).any(|step| step.effects.looks_up(&table.name)) {
            table.rows.write().keeps_history = true;
        }
        if config.dataflow().looks_up(&table.name) {
            table.first_need.cancel();
        }
    }
}

fn report(table: &Table, outage: &mut Outage, cause: &anyhow::Error) {
    let is_news = outage.note(cause);
    let cause = format!("{cause:#}");
    table.note_problem(cause.clone());
    if is_news {
        warn!(table = table.name, cause, "a table cannot be kept current, so records that look it up wait");
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it takes more than limits.table_memory; raise that, or join the table in a topology")]
struct TooLarge;

struct TableReader {
    table: Arc<Table>,
    follower: Follower,
    filler: Filler,
    registry: Option<Registry>,
    max_memory: usize,
    outage: Outage,
    has_caught_up: bool,
    has_reported_keys: bool,
    trimmed_at: Option<Instant>,
}

impl TableReader {
    fn new(config: &Config, connector: &Connector, metrics: &Metrics, source: Arc<TableSource>) -> Result<Self> {
        let following = Following {
            topic: source.topic.to_string(),
            max_wait: MAX_STALENESS / 5,
            max_decompressed: config.limits.max_decompressed,
        };
        Ok(Self {
            table: source.table.clone(),
            follower: Follower::new(ClusterClient::new(config, connector), following),
            filler: Filler::new(source, &config.environment()).map_err(anyhow::Error::msg)?,
            registry: config.registry.as_ref().map(|registry| Registry::new(registry, metrics)).transpose()?,
            max_memory: config.limits.table_memory,
            outage: Outage::default(),
            has_caught_up: false,
            has_reported_keys: false,
            trimmed_at: None,
        })
    }

    async fn read_forever(mut self) {
        loop {
            let Err(cause) = self.advance().await else { continue };
            let is_too_large = cause.is::<TooLarge>();
            if is_too_large {
                self.table.clear();
            }
            report(&self.table, &mut self.outage, &cause);
            sleep(if is_too_large { RETRY_TOO_LARGE } else { RETRY_AFTER }).await;
        }
    }

    async fn advance(&mut self) -> Result<()> {
        let polled = self.follower.poll().await?;
        if polled.starts_anew {
            self.table.clear();
            self.has_caught_up = false;
        }
        // The follower has moved past these records, so only a new start brings them again.
        self.apply(&polled).await.inspect_err(|_| self.follower.start_anew())?;
        let is_current = polled.current_as_of.is_some();
        if is_current && (self.outage.end() || !self.has_caught_up) {
            info!(table = self.table.name, rows = self.table.rows.read().count(), "a table is read to its end");
        }
        self.has_caught_up |= is_current;
        self.table.note_read(polled.current_as_of);
        Ok(())
    }

    async fn apply(&mut self, polled: &Polled) -> Result<()> {
        self.trim()?;
        for records in self.records(polled)?.chunks(CHUNK) {
            let undecoded = self.apply_chunk(records).await;
            if undecoded > 0 && !std::mem::replace(&mut self.has_reported_keys, true) {
                warn!(table = self.table.name, "some keys of a table do not decode, so no lookup finds their rows");
            }
            self.trim()?;
            yield_now().await;
        }
        Ok(())
    }

    /// Returns the records of a poll, each with the time at which it changes the table.
    fn records(&self, polled: &Polled) -> Result<Vec<OwnedRecord>> {
        let now = clock::now();
        let mut records = Vec::new();
        let mut size = 0;
        polled.each_record(|read| {
            // An earlier run of weir has seen the old records, at about the times of their timestamps.
            let time = if self.has_caught_up { now } else { read.timestamp.min(now) };
            let record = OwnedRecord::new(read.record, Some(time));
            size += size_of::<OwnedRecord>() + record.headers.len();
            size += [&record.key, &record.value].into_iter().flatten().map(Vec::len).sum::<usize>();
            records.push(record);
            ensure!(size <= self.max_memory, TooLarge);
            Ok(())
        })?;
        Ok(records)
    }

    /// Applies records, once the registry has given the schemas of their keys. Returns how many keys do not decode.
    async fn apply_chunk(&mut self, records: &[OwnedRecord]) -> usize {
        loop {
            let catalog = self.registry.as_ref().map_or(&NoRegistry as &dyn Catalog, |registry| registry);
            let lookup = match self.filler.apply(records, catalog) {
                Ok(undecoded) => return undecoded,
                Err(lookup) => lookup,
            };
            let is_resolved = match &self.registry {
                Some(registry) => registry.resolve(std::slice::from_ref(&lookup), false).await,
                None => false,
            };
            if !is_resolved {
                report(&self.table, &mut self.outage, &anyhow!(lookup.wait_reason()));
                sleep(RETRY_AFTER).await;
            }
        }
    }

    /// Forgets the changes that no retry needs, or that take over a quarter of the memory. Fails if the rows take more
    /// than all of it.
    fn trim(&mut self) -> Result<()> {
        let is_due = self.trimmed_at.is_none_or(|at| at.elapsed().as_millis() as i64 > HISTORY / 10);
        let mut rows = self.table.rows.write();
        let mut kept = HISTORY;
        if is_due {
            rows.forget_before(clock::now() - kept);
            self.trimmed_at = Some(Instant::now());
        }
        while rows.history_size() > 0 && (rows.history_size() > self.max_memory / 4 || rows.size() > self.max_memory) {
            kept /= 2;
            rows.forget_before(if kept > 0 { clock::now() - kept } else { i64::MAX });
        }
        ensure!(rows.size() <= self.max_memory, TooLarge);
        Ok(())
    }
}
