//! Topologies: aggregates and joins over the committed log, shared among the members that have one config.

mod accumulator;
mod changelog;
pub mod cut;
pub mod driver;
mod encoding;
mod ends;
mod engine;
mod feed;
mod forward;
mod group;
pub mod history;
mod inputs;
mod join;
mod late;
mod lead;
mod letters;
mod log;
mod manifest;
mod messages;
mod names;
mod operator;
mod plan;
mod position;
mod registrations;
mod rewind;
mod rows;
mod runner;
mod setup;
mod shuffle;
mod snapshot;
mod status;
mod store;
mod tally;
mod task;
mod types;
mod watermark;
mod ways;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};

pub use log::Log;
pub use manifest::Manifest;
pub use messages::row as consumed_row;
pub use names::Names;
pub use plan::{Plan, Unplanned};
pub use rewind::Rewind;
pub use setup::KEPT;
pub use status::Status;

use crate::config::Config;
use crate::kafka::{Admin, Connector};
use crate::lease::{self, Coordinator};
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::schema::{Catalog, Lookup, LookupResult};

/// All the topologies of a config, each on threads of its own.
#[derive(Default)]
pub struct Topologies {
    shared: Option<Arc<Shared>>,
    boards: Vec<Arc<status::Board>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

struct Shared {
    config: Config,
    member: String,
    coordinator: Coordinator,
    topics: Admin,
    /// `None` if only librdkafka has the settings to reach the brokers.
    connector: Option<Connector>,
    metrics: Metrics,
    registry: Option<Registry>,
    runtime: tokio::runtime::Handle,
    stopping: (Mutex<bool>, Condvar),
}

impl Topologies {
    /// Waits for neither brokers nor the registry. It must be called inside the runtime of the registry client.
    pub fn start(config: &Config, metrics: &Metrics, registry: Option<Registry>) -> anyhow::Result<Self> {
        if config.topologies.is_empty() {
            return Ok(Self::default());
        }
        let member = lease::member_id(config)?;
        let shared = Arc::new(Shared {
            coordinator: Coordinator::start(config, member.clone())?,
            topics: Admin::new(config)?,
            connector: (!config.kafka.is_secured_by_properties()).then(|| Connector::new(&config.kafka)).transpose()?,
            config: config.clone(),
            member,
            metrics: metrics.clone(),
            registry,
            runtime: tokio::runtime::Handle::current(),
            stopping: Default::default(),
        });
        let mut topologies = Self::default();
        topologies.shared = Some(shared.clone());
        for topology in config.topologies.iter().cloned() {
            tally::hidden_series(&topology, metrics);
            metrics.topology_gaps.with_label_values(&[&topology.name]);
            for event in runner::LEASE_EVENTS {
                metrics.lease_events.with_label_values(&[topology.name.as_str(), event]);
            }
            let (shared, board) = (shared.clone(), Arc::<status::Board>::default());
            topologies.boards.push(board.clone());
            let thread = std::thread::Builder::new().name("weir-topology".to_owned());
            topologies.threads.get_mut().push(thread.spawn(move || runner::run(shared, &topology, board))?);
        }
        Ok(topologies)
    }

    pub fn status(&self) -> Status {
        let Some(shared) = &self.shared else { return Status::default() };
        let boards = shared.config.topologies.iter().zip(&self.boards);
        let topologies = boards.map(|(topology, board)| board.status(topology, &shared.member)).collect();
        Status { member: Some(shared.member.clone()), topologies }
    }

    /// Has every slot commit and resign, and does not wait for that.
    pub fn begin_stop(&self) {
        self.boards.iter().for_each(|board| board.withdraw());
        if let Some((stopping, changed)) = self.shared.as_ref().map(|shared| &shared.stopping) {
            *stopping.lock() = true;
            changed.notify_all();
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.threads.lock().iter().all(JoinHandle::is_finished)
    }
}

impl Drop for Topologies {
    fn drop(&mut self) {
        self.begin_stop();
    }
}

/// For a config with no registry, whose topologies ask for nothing.
struct NoRegistry;

impl Catalog for NoRegistry {
    fn reply(&self, _: &Lookup) -> Option<LookupResult> {
        None
    }

    fn is_configured(&self) -> bool {
        false
    }
}

impl Shared {
    fn catalog(&self) -> &dyn Catalog {
        self.registry.as_ref().map_or(&NoRegistry, |registry| registry)
    }

    /// Waits a short while for the registry, and says whether another try would know more.
    fn ask(&self, questions: &[Lookup]) -> bool {
        self.runtime.block_on(crate::lookup::resolve(self.registry.as_ref(), &self.metrics, questions, false))
    }

    fn is_stopping(&self) -> bool {
        *self.stopping.0.lock()
    }

    /// Sleeps, and says whether to go on.
    fn pause(&self, time: Duration) -> bool {
        let mut stopping = self.stopping.0.lock();
        self.stopping.1.wait_while_for(&mut stopping, |stopping| !*stopping, time);
        !*stopping
    }
}

/// Unix milliseconds.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}
