//! What a member knows of a topology, for `weir status` and the metrics.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::config::TopologyConfig;
use crate::lease::{Election, Owner};
use crate::metrics::Metrics;
use crate::topology::exec::counts::Totals;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// The member's id, or `None` if it runs no topology.
    pub member: Option<String>,
    pub topologies: Vec<TopologyStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TopologyStatus {
    pub name: String,
    /// The reason why this member does no work on the topology.
    pub problem: Option<String>,
    pub slots: Vec<SlotStatus>,
    /// The totals on this member, since it started.
    #[serde(flatten)]
    pub totals: Totals,
    pub late_topic: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SlotStatus {
    pub slot: usize,
    pub owner: Option<String>,
    /// The reason why the slot halted on this member.
    pub problem: Option<String>,
    /// The figures that only the owner knows, once it has restored the slot.
    pub held: Option<HeldSlot>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HeldSlot {
    /// The lag of the sources in offsets, once the end offsets of their partitions are known.
    pub lag: Option<i64>,
    pub shuffle_lag: Option<i64>,
    pub state_keys: usize,
    pub state_bytes: usize,
    /// The size of the store's files. It is 0 while the state fits into memory.
    #[serde(default)]
    pub disk_bytes: u64,
    pub stalled: Vec<StalledPartition>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StalledPartition {
    pub topic: String,
    pub partition: i32,
    #[serde(rename = "why")]
    pub reason: String,
}

/// Collects what a topology's threads report.
#[derive(Default)]
pub struct StatusRegistry(Mutex<Reports>);

#[derive(Default)]
struct Reports {
    problem: Option<String>,
    election: Option<Arc<Election>>,
    held: HashMap<usize, HeldSlot>,
    halts: HashMap<usize, String>,
    totals: Totals,
}

impl StatusRegistry {
    /// Sets why this member does no work on the topology, and returns whether that has changed.
    pub fn set_problem(&self, problem: Option<String>) -> bool {
        std::mem::replace(&mut self.0.lock().problem, problem.clone()) != problem
    }

    pub fn set_election(&self, election: Arc<Election>) {
        self.0.lock().election = Some(election);
    }

    /// Leaves the roster, so that the slots which are then resigned go to others at once.
    pub fn withdraw(&self) {
        if let Some(election) = &self.0.lock().election {
            election.withdraw();
        }
    }

    pub fn holds_any(&self) -> bool {
        !self.0.lock().held.is_empty()
    }

    /// Replaces a slot's figures. A slot that `has_committed` is past its last halt.
    pub fn report(&self, slot: usize, held: HeldSlot, has_committed: bool) {
        let mut reports = self.0.lock();
        reports.held.insert(slot, held);
        if has_committed {
            reports.halts.remove(&slot);
        }
    }

    pub fn add_totals(&self, more: Totals) {
        let totals = &mut self.0.lock().totals;
        totals.late_rows += more.late_rows;
        totals.windows_closed_early += more.windows_closed_early;
    }

    /// Forgets a slot that this member no longer holds, and keeps the reason if it halted.
    pub fn release(&self, slot: usize, halt: Option<String>) {
        let mut reports = self.0.lock();
        reports.held.remove(&slot);
        match halt {
            Some(halt) => reports.halts.insert(slot, halt),
            None => reports.halts.remove(&slot),
        };
    }

    pub fn status(&self, config: &TopologyConfig, member: &str) -> TopologyStatus {
        let reports = self.0.lock();
        let slot = |(slot, owner): (usize, Option<Owner>)| {
            let owner = owner.map(|owner| owner.member);
            let problem =
                reports.halts.get(&slot).filter(|_| owner.as_ref().is_none_or(|owner| owner == member)).cloned();
            SlotStatus { slot, owner, problem, held: reports.held.get(&slot).cloned() }
        };
        let slots = reports.election.iter().flat_map(|election| election.owners()).enumerate().map(slot).collect();
        TopologyStatus {
            name: config.name.clone(),
            problem: reports.problem.clone(),
            slots,
            totals: reports.totals,
            late_topic: config.late_topic.clone(),
        }
    }
}

impl Status {
    /// Sets the topologies' gauges. The series of slots that have moved to other members disappear.
    pub fn report(&self, metrics: &Metrics) {
        let Metrics {
            topology_owner, topology_lag, topology_state_bytes, topology_state_keys, topology_stalled, ..
        } = metrics;
        for family in [topology_owner, topology_lag, topology_state_bytes, topology_state_keys, topology_stalled] {
            family.reset();
        }
        metrics.topology_state_disk_bytes.reset();
        for TopologyStatus { name, problem, slots, .. } in &self.topologies {
            let mut stalled = usize::from(problem.is_some());
            for SlotStatus { slot, owner, problem, held } in slots {
                let labels = [name.as_str(), &slot.to_string()];
                if let Some(owner) = owner {
                    topology_owner.with_label_values(&[labels[0], labels[1], owner]).set(1);
                }
                stalled += usize::from(problem.is_some()) + held.as_ref().map_or(0, |held| held.stalled.len());
                let Some(held) = held else { continue };
                if let (Some(source_lag), Some(shuffle_lag)) = (held.lag, held.shuffle_lag) {
                    topology_lag.with_label_values(&labels).set(source_lag + shuffle_lag);
                }
                topology_state_bytes.with_label_values(&labels).set(held.state_bytes as i64);
                metrics.topology_state_disk_bytes.with_label_values(&labels).set(held.disk_bytes as i64);
                topology_state_keys.with_label_values(&labels).set(held.state_keys as i64);
            }
            topology_stalled.with_label_values(&[name]).set(stalled as i64);
        }
    }
}
