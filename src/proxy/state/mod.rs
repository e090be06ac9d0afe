//! What all listeners and connections share.

mod consumers;
mod producers;
mod resources;
mod side_output;
mod size_limits;
mod status;

use std::sync::Arc;

use anyhow::Context;
pub use consumers::Consumers;
pub use consumers::ShareWait;
use moka::sync::Cache;
pub use producers::Producers;
use resources::Resources;
pub use side_output::SideOutputResult;
use side_output::SideOutputs;
pub use size_limits::SizeLimit;
pub use status::{ProxyStatus, Stall};
use tokio_util::sync::CancellationToken;

use super::brokers::{Addresses, Brokers, Cluster, Readiness};
use super::data_dir::DataDir;
use super::log_throttle::LogThrottle;
use super::sequence::SequenceStore;
use crate::config::{Config, Direction, ListenerConfig, PipelineConfig};
use crate::kafka::{Connector, SideOutputProducer};
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::rewrite::Pipelines;
use crate::table::Table;
use crate::views::Views;

/// The capacity of the caches that have an entry for each topic.
const MAX_TOPICS: u64 = 100_000;

/// What all listeners and connections share under one config. A clone shares all of it.
#[derive(Clone)]
pub struct Proxy {
    pub pipelines: Arc<Pipelines>,
    pub views: Arc<Views>,
    pub tables: Vec<Arc<Table>>,
    pub registry: Option<Registry>,
    pub brokers: Brokers,
    pub side_outputs: SideOutputs,
    pub producers: Producers,
    pub consumers: Consumers,
    pub resources: Arc<Resources>,
    pub lifecycle: Lifecycle,
    pub metrics: Metrics,
    pub log_throttle: LogThrottle,
    data_dir: Arc<DataDir>,
}

/// The signals that end a config's connections, from the gentlest to the hardest.
#[derive(Clone)]
pub struct Lifecycle {
    /// Once this is cancelled, each connection finishes what it has begun under this config.
    pub retired: CancellationToken,
    /// Once this is cancelled, no connection or request is accepted, and those under way get their responses.
    pub draining: CancellationToken,
    /// Once this is cancelled, connections end wherever they are.
    pub stopped: CancellationToken,
}

/// Returns the pipelines that are not in observe mode.
fn enforced(config: &Config) -> impl Iterator<Item = &PipelineConfig> {
    config.pipelines.iter().filter(|pipeline| !pipeline.observe)
}

fn renumbers(config: &Config) -> bool {
    enforced(config).any(|pipeline| pipeline.direction == Direction::Produce && pipeline.can_drop())
}

fn authenticates_for_clients(config: &Config) -> bool {
    config.listeners.iter().any(|listener| listener.admission.is_proxy_auth)
}

fn registry(config: &Config, metrics: &Metrics) -> anyhow::Result<Option<Registry>> {
    config.registry.as_ref().map(|registry| Registry::new(registry, metrics)).transpose()
}

/// Returns the producer for side outputs, if the config has any. It reuses `kept` if there is one.
fn side_output_producer(
    config: &Config,
    connector: &Connector,
    kept: Option<Arc<SideOutputProducer>>,
) -> anyhow::Result<Option<Arc<SideOutputProducer>>> {
    let is_needed = enforced(config).any(|pipeline| pipeline.side_topics().next().is_some());
    if !is_needed {
        return Ok(None);
    }
    if kept.is_some() {
        return Ok(kept);
    }
    let producer = SideOutputProducer::new(config, connector).context("cannot create weir's own producer")?;
    Ok(Some(Arc::new(producer)))
}

fn unusable_journal(config: &Config) -> String {
    format!("cannot open the journal in {}", config.data_dir.display())
}

impl Proxy {
    /// Builds the shared state. `listeners` must have the ports that were bound.
    pub fn new(config: &Config, listeners: &[ListenerConfig]) -> anyhow::Result<Self> {
        let metrics = Metrics::default();
        let data_dir = Arc::new(DataDir::new(&config.data_dir));
        let needs_journal = renumbers(config) || SequenceStore::exists_in(&data_dir);
        data_dir.open(needs_journal)?;
        let sequences = SequenceStore::open(data_dir.clone(), config.limits.max_producers, &metrics)
            .with_context(|| unusable_journal(config))?;
        if needs_journal {
            sequences.prepare().with_context(|| unusable_journal(config))?;
        }

        let ranges = listeners.iter().map(|listener| (listener.name.clone(), listener.broker_ports.clone())).collect();
        let bootstrap_servers = &config.kafka.bootstrap_servers;
        let addresses = Addresses::open(data_dir.claimed(), bootstrap_servers, ranges);
        let brokers = Brokers {
            cluster: Arc::new(Cluster::new(addresses, bootstrap_servers.clone())),
            connector: Connector::new(&config.kafka)?,
            readiness: Arc::new(Readiness::new(authenticates_for_clients(config))),
            topic_names: Cache::new(MAX_TOPICS),
        };
        let log_throttle = LogThrottle::new();
        let draining = CancellationToken::new();
        Ok(Self {
            pipelines: Arc::new(Pipelines::new(config, &metrics)?),
            views: Views::new(config, &brokers.connector),
            tables: config.table_rows.clone(),
            registry: registry(config, &metrics)?,
            side_outputs: SideOutputs {
                producer: side_output_producer(config, &brokers.connector, None)?,
                log_throttle: log_throttle.clone(),
            },
            brokers,
            producers: Producers::new(sequences, log_throttle.clone()),
            consumers: Consumers::new(),
            resources: Arc::new(Resources::new(config.limits)),
            lifecycle: Lifecycle { retired: draining.child_token(), draining, stopped: CancellationToken::new() },
            metrics,
            log_throttle,
            data_dir,
        })
    }

    /// Builds the proxy for the config that follows `before`. Parts whose settings are the same are kept, with
    /// their caches. Nothing changes for connections until [`Self::retire`].
    pub fn successor(&self, before: &Config, config: &Config) -> anyhow::Result<Self> {
        let differs = |sections: &[&str]| before.sources.differ_in(&config.sources, sections);
        let mut next = self.clone();
        next.lifecycle.retired = self.lifecycle.draining.child_token();
        if differs(&["kafka"]) {
            next.brokers.connector = Connector::new(&config.kafka)?;
            next.side_outputs.producer = None;
        }
        if differs(&["kafka", "listener"]) {
            next.brokers.readiness = Arc::new(Readiness::new(authenticates_for_clients(config)));
        }
        next.side_outputs.producer = side_output_producer(config, &next.brokers.connector, next.side_outputs.producer)?;
        if differs(&["kafka", "view"]) {
            next.views = Views::new(config, &next.brokers.connector);
        }
        if differs(&["registry"]) {
            next.registry = registry(config, &self.metrics)?;
        }
        next.tables.clone_from(&config.table_rows);
        if differs(&["pipeline", "view", "table", "keys", "rules", "registry"])
            || before.own_topics != config.own_topics
        {
            next.pipelines = Arc::new(Pipelines::new(config, &self.metrics)?);
            next.producers.has_inherited |= renumbers(before) || !self.producers.sequences.is_empty();
            if enforced(config).any(|pipeline| pipeline.direction == Direction::Fetch) {
                next.consumers.advance_generation();
            }
        }
        if renumbers(config) && !renumbers(before) {
            self.data_dir.open(true)?;
            self.producers.sequences.prepare().with_context(|| unusable_journal(config))?;
        }
        Ok(next)
    }

    /// Sends every connection on to `successor`, which the listeners must have by now.
    pub fn retire(&self, successor: &Self) {
        successor.consumers.make_current();
        if !Arc::ptr_eq(&self.pipelines, &successor.pipelines) {
            self.consumers.share_waits.invalidate_all();
        }
        self.lifecycle.retired.cancel();
    }

    /// Returns why clients should not be sent here, or `None` if the proxy is ready.
    pub async fn unready(&self) -> Option<String> {
        let Brokers { cluster, connector, readiness, .. } = &self.brokers;
        let check = readiness.check(cluster, connector);
        self.lifecycle.draining.run_until_cancelled(check).await.unwrap_or_else(|| Some("draining".to_owned()))
    }

    /// Brings the gauges up to date that no connection keeps current.
    pub fn refresh_gauges(&self) {
        self.resources.memory.report(&self.metrics);
        self.metrics.view_problem.reset();
        for view in self.views.status() {
            self.metrics.view_problem.with_label_values(&[&view.name]).set(view.problem.is_some().into());
        }
        let Metrics { table_rows, table_bytes, table_current, .. } = &self.metrics;
        for gauge in [table_rows, table_bytes, table_current] {
            gauge.reset();
        }
        for table in self.tables.iter().filter_map(|table| table.status()) {
            table_rows.with_label_values(&[&table.name]).set(table.rows as i64);
            table_bytes.with_label_values(&[&table.name]).set(table.bytes as i64);
            table_current.with_label_values(&[&table.name]).set(table.problem.is_none().into());
        }
        // With no producer left, nothing else would notice that the disk has space again.
        self.producers.sequences.retry_failed_write();
    }
}
