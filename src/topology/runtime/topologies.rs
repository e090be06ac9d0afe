//! Starts and stops all the topologies of a config.

use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::member::Member;
use super::runner;
use super::status::{Status, StatusRegistry};
use crate::config::Config;
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::topology::exec::counts;

/// All the topologies of a config, each on threads of its own.
#[derive(Default)]
pub struct Topologies {
    member: Option<Arc<Member>>,
    statuses: Vec<Arc<StatusRegistry>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Topologies {
    /// Starts the threads, and waits for neither brokers nor the registry. It must be called inside the runtime of
    /// the registry client.
    pub fn start(config: &Config, metrics: &Metrics, registry: Option<Registry>) -> anyhow::Result<Self> {
        let mut topologies = Self::default();
        if config.topologies.is_empty() {
            return Ok(topologies);
        }
        let member = Arc::new(Member::start(config, metrics, registry)?);
        topologies.member = Some(member.clone());
        for topology in config.topologies.iter().cloned() {
            for node in &topology.nodes {
                counts::hidden_series(&topology, node, metrics);
            }
            metrics.topology_gaps.with_label_values(&[&topology.name]);
            for event in runner::LEASE_EVENTS {
                metrics.lease_events.with_label_values(&[topology.name.as_str(), event]);
            }
            let member = member.clone();
            let status = Arc::<StatusRegistry>::default();
            topologies.statuses.push(status.clone());
            let thread = std::thread::Builder::new().name("weir-topology".to_owned());
            topologies.threads.get_mut().push(thread.spawn(move || runner::run(member, &topology, status))?);
        }
        Ok(topologies)
    }

    pub fn status(&self) -> Status {
        let Some(member) = &self.member else { return Status::default() };
        let statuses = member.config.topologies.iter().zip(&self.statuses);
        let topologies = statuses.map(|(topology, registry)| registry.status(topology, &member.id)).collect();
        Status { member: Some(member.id.clone()), topologies }
    }

    /// Tells every slot to commit and resign, and does not wait for that.
    pub fn begin_stop(&self) {
        for status in &self.statuses {
            status.withdraw();
        }
        if let Some(member) = &self.member {
            member.begin_stop();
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
