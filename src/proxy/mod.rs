//! The Kafka proxy: listeners, connections, and what is done to Produce and Fetch.

mod addresses;
mod audit;
mod budget;
mod buffer;
mod closed;
mod cluster;
mod connection;
mod cork;
mod data_dir;
mod entry;
mod fetch;
mod inflight;
mod journal;
mod ledger;
mod listener;
mod meters;
mod outdated;
#[cfg(target_os = "linux")]
mod pipe;
mod ports;
mod produce;
mod quirks;
mod readiness;
mod requests;
mod responses;
mod routes;
mod sasl;
mod sequence;
mod share;
mod side;
mod socket;
mod status;
mod versions;
mod work;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context;
pub use audit::AUDIT;
use data_dir::DataDir;
use ledger::Ledger;
pub use listener::{Current, Listener};
use moka::sync::Cache;
pub use ports::{Ports, bind};
use readiness::Readiness;
pub use status::ProxyStatus;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::config::{Config, Direction, PipelineConfig};
use crate::kafka::{Connector, SideOutputProducer};
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::pipeline::Pipelines;
use crate::registry::Registry;
use crate::wire::TopicId;
use crate::wire::producers::Identity;

const MAX_TOPICS: u64 = 100_000;

/// How many login requests that are too large for a socket's own buffer are read at a time.
const MAX_LARGE_LOGINS: usize = 16;

/// A warning that keeps coming is logged once in this time.
const REPEAT_AFTER: Duration = Duration::from_secs(10);

/// A stalled consumer asks again every half second. One that has not for this long has moved on.
const STALL_SHOWS: Duration = Duration::from_secs(5);

/// What all listeners and connections share under one config. A clone shares all of it.
#[derive(Clone)]
pub struct Proxy {
    pipelines: Arc<Pipelines>,
    pub registry: Option<Registry>,
    connector: Connector,
    readiness: Arc<Readiness>,
    side_writer: Option<Arc<SideOutputProducer>>,
    ledger: Arc<Ledger>,
    /// Whether an earlier run or config may have left producers whose batches weir must follow whatever this one says.
    inherits_producers: bool,
    /// How many changes of fetch pipelines came before this config, and how many there have been since the start.
    fetch_changes: (u64, Arc<AtomicU64>),
    /// Once cancelled, each connection finishes what it has begun under this config.
    retired: CancellationToken,

    limits: Limits,
    pub metrics: Metrics,
    memory: Arc<budget::Memory>,
    cluster: Arc<cluster::Cluster>,
    topic_names: Cache<TopicId, Arc<str>>,
    size_limits: produce::SizeLimits,
    share_holds: Cache<TopicId, share::Hold>,
    /// The topic, partition and offset of fetches that have just had to wait.
    waiting_fetches: Cache<(Arc<str>, i32, i64), ()>,
    stalls: Cache<(Arc<str>, i32), status::Stall>,
    /// Transactional producers that were just told to abort, and with which error.
    forced_aborts: Cache<Identity, i16>,
    logged: Cache<String, ()>,
    connection_ids: Arc<AtomicU64>,
    connection_slots: Arc<Semaphore>,
    large_logins: Arc<Semaphore>,
    threads: Arc<Semaphore>,
    /// Once cancelled, no connection or request is accepted, and those under way are answered.
    pub draining: CancellationToken,
    /// Once cancelled, connections end wherever they are.
    pub stopped: CancellationToken,
    data_dir: Arc<DataDir>,
}

fn enforced(config: &Config) -> impl Iterator<Item = &PipelineConfig> {
    config.pipelines.iter().filter(|pipeline| !pipeline.observe)
}

fn renumbers(config: &Config) -> bool {
    enforced(config).any(|pipeline| pipeline.direction == Direction::Produce && pipeline.can_drop())
}

fn lends_login(config: &Config) -> bool {
    config.listeners.iter().any(|listener| listener.admission.logs_in)
}

fn registry(config: &Config, metrics: &Metrics) -> anyhow::Result<Option<Registry>> {
    config.registry.as_ref().map(|registry| Registry::new(registry, metrics)).transpose()
}

fn side_writer(
    config: &Config,
    connector: &Connector,
    kept: Option<Arc<SideOutputProducer>>,
) -> anyhow::Result<Option<Arc<SideOutputProducer>>> {
    let is_needed = enforced(config).any(|pipeline| pipeline.side_topics().next().is_some());
    let writer = is_needed.then(|| kept.map_or_else(|| SideOutputProducer::new(config, connector).map(Arc::new), Ok));
    writer.transpose().context("cannot create weir's own producer")
}

fn unusable_journal(config: &Config) -> String {
    format!("cannot open the journal in {}", config.data_dir.display())
}

impl Proxy {
    pub fn new(config: &Config, listeners: &[Ports]) -> anyhow::Result<Self> {
        let (limits, metrics, draining) = (config.limits, Metrics::default(), CancellationToken::new());
        let data_dir = Arc::new(DataDir::new(&config.data_dir));
        let needs_journal = renumbers(config) || Ledger::exists_in(&data_dir);
        data_dir.open(needs_journal)?;
        let ledger = Ledger::open(data_dir.clone(), limits.max_producers, &metrics);
        let ledger = ledger.with_context(|| unusable_journal(config))?;
        if needs_journal {
            ledger.prepare().with_context(|| unusable_journal(config))?;
        }

        let ranges =
            listeners.iter().map(|ports| (ports.config.name.clone(), ports.config.broker_ports.clone())).collect();
        let bootstrap_servers = &config.kafka.bootstrap_servers;
        let addresses = addresses::Addresses::open(data_dir.claimed(), bootstrap_servers, ranges);
        let connector = Connector::new(&config.kafka)?;
        Ok(Self {
            pipelines: Arc::new(Pipelines::new(config, &metrics)?),
            registry: registry(config, &metrics)?,
            readiness: Arc::new(Readiness::new(lends_login(config))),
            side_writer: side_writer(config, &connector, None)?,
            connector,
            inherits_producers: !ledger.is_empty(),
            ledger: Arc::new(ledger),
            fetch_changes: Default::default(),
            retired: draining.child_token(),
            limits,
            memory: Arc::new(budget::Memory::new(&limits)),
            cluster: Arc::new(cluster::Cluster::new(addresses, bootstrap_servers.clone())),
            topic_names: Cache::new(MAX_TOPICS),
            size_limits: produce::SizeLimits::new(MAX_TOPICS),
            share_holds: Cache::new(MAX_TOPICS),
            waiting_fetches: Cache::builder().max_capacity(MAX_TOPICS).time_to_live(fetch::WAITING_ASKS_LITTLE).build(),
            stalls: Cache::builder().max_capacity(10_000).time_to_live(STALL_SHOWS).build(),
            forced_aborts: Cache::builder().max_capacity(10_000).time_to_live(quirks::ABORT_SPREADS).build(),
            logged: Cache::builder().max_capacity(10_000).time_to_live(REPEAT_AFTER).build(),
            connection_ids: Arc::default(),
            connection_slots: Arc::new(Semaphore::new(limits.max_connections)),
            large_logins: Arc::new(Semaphore::new(MAX_LARGE_LOGINS)),
            threads: Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from))),
            draining,
            stopped: CancellationToken::new(),
            metrics,
            data_dir,
        })
    }

    /// The proxy for the config that follows `before`. Parts whose settings are the same are kept, with
    /// their caches. It changes nothing yet.
    pub fn successor(&self, before: &Config, config: &Config) -> anyhow::Result<Self> {
        let differs = |sections: &[&str]| before.sources.differ_in(&config.sources, sections);
        let mut next = Self { retired: self.draining.child_token(), ..self.clone() };
        if differs(&["kafka"]) {
            (next.connector, next.side_writer) = (Connector::new(&config.kafka)?, None);
        }
        if differs(&["kafka", "listener"]) {
            next.readiness = Arc::new(Readiness::new(lends_login(config)));
        }
        next.side_writer = side_writer(config, &next.connector, next.side_writer)?;
        if differs(&["registry"]) {
            next.registry = registry(config, &self.metrics)?;
        }
        if differs(&["pipeline", "keys", "registry"]) || before.own_topics != config.own_topics {
            next.pipelines = Arc::new(Pipelines::new(config, &self.metrics)?);
            next.inherits_producers |= renumbers(before) || !self.ledger.is_empty();
            next.fetch_changes.0 += u64::from(enforced(config).any(|pipeline| pipeline.direction == Direction::Fetch));
        }
        if renumbers(config) && !renumbers(before) {
            self.data_dir.open(true)?;
            self.ledger.prepare().with_context(|| unusable_journal(config))?;
        }
        Ok(next)
    }

    /// Sends every connection on to `successor`, which the listeners must have by now.
    pub fn retire(&self, successor: &Self) {
        let (before, so_far) = &successor.fetch_changes;
        so_far.store(*before, Ordering::SeqCst);
        if !Arc::ptr_eq(&self.pipelines, &successor.pipelines) {
            self.share_holds.invalidate_all();
        }
        self.retired.cancel();
    }

    fn has_outdated_fetches(&self) -> bool {
        let (before, so_far) = &self.fetch_changes;
        so_far.load(Ordering::SeqCst) > *before
    }

    /// Why clients should not be sent here, if there is a reason.
    pub async fn unready(&self) -> Option<String> {
        let checking = self.readiness.check(&self.cluster, &self.connector);
        self.draining.run_until_cancelled(checking).await.unwrap_or_else(|| Some("draining".to_owned()))
    }

    pub fn render_metrics(&self) -> String {
        self.memory.report(&self.metrics);
        // With no producer left, nothing else would notice that the disk has space again.
        self.ledger.problem();
        self.metrics.render()
    }

    fn next_connection_id(&self) -> u64 {
        self.connection_ids.fetch_add(1, Ordering::Relaxed)
    }

    /// Whether a warning has not been logged lately.
    fn is_news(&self, message: &str) -> bool {
        self.logged.entry_by_ref(message).or_insert(()).is_fresh()
    }
}
