//! What a member knows of a topology, for `weir status` and the metrics.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::tally::Totals;
use crate::config::TopologyConfig;
use crate::lease::Contest;
use crate::metrics::Metrics;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// `None` if it runs no topology.
    pub member: Option<String>,
    pub topologies: Vec<TopologyStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TopologyStatus {
    pub name: String,
    /// Why this member does no work on it.
    pub problem: Option<String>,
    pub slots: Vec<SlotStatus>,
    /// On this member, since it started.
    #[serde(flatten)]
    pub totals: Totals,
    pub late_topic: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SlotStatus {
    pub slot: usize,
    pub owner: Option<String>,
    /// Why it halted on this member.
    pub problem: Option<String>,
    /// Only the owner knows this, once it has restored the slot.
    pub held: Option<Held>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Held {
    /// In offsets. `None` until the ends of the partitions are known.
    pub lag: Option<i64>,
    pub shuffle_lag: Option<i64>,
    pub state_keys: usize,
    pub state_bytes: usize,
    pub stalled: Vec<StalledPartition>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StalledPartition {
    pub topic: String,
    pub partition: i32,
    pub why: String,
}

/// Where a topology's threads leave their news.
#[derive(Default)]
pub struct Board(Mutex<News>);

#[derive(Default)]
struct News {
    problem: Option<String>,
    contest: Option<Arc<Contest>>,
    held: HashMap<usize, Held>,
    halts: HashMap<usize, String>,
    totals: Totals,
}

impl Board {
    /// Says whether that is news.
    pub fn set_problem(&self, problem: Option<String>) -> bool {
        std::mem::replace(&mut self.0.lock().problem, problem.clone()) != problem
    }

    pub fn watch(&self, contest: Arc<Contest>) {
        self.0.lock().contest = Some(contest);
    }

    /// Leaves the roster, so that the slots which are then resigned go to others at once.
    pub fn withdraw(&self) {
        self.0.lock().contest.iter().for_each(|contest| contest.withdraw());
    }

    pub fn holds_any(&self) -> bool {
        !self.0.lock().held.is_empty()
    }

    /// A slot that `has_moved` is past its last halt.
    pub fn report(&self, slot: usize, held: Held, has_moved: bool) {
        let mut news = self.0.lock();
        news.held.insert(slot, held);
        news.halts.retain(|halted, _| *halted != slot || !has_moved);
    }

    pub fn count(&self, more: Totals) {
        let totals = &mut self.0.lock().totals;
        totals.late_rows += more.late_rows;
        totals.windows_closed_early += more.windows_closed_early;
    }

    pub fn release(&self, slot: usize, halt: Option<String>) {
        let mut news = self.0.lock();
        news.held.remove(&slot);
        news.halts.remove(&slot);
        news.halts.extend(halt.map(|halt| (slot, halt)));
    }

    pub fn status(&self, config: &TopologyConfig, member: &str) -> TopologyStatus {
        let news = self.0.lock();
        let slot = |(slot, owner): (usize, Option<crate::lease::Owner>)| {
            let owner = owner.map(|owner| owner.member);
            let problem = news.halts.get(&slot).filter(|_| owner.as_ref().is_none_or(|owner| owner == member)).cloned();
            SlotStatus { slot, owner, problem, held: news.held.get(&slot).cloned() }
        };
        let slots = news.contest.iter().flat_map(|contest| contest.owners()).enumerate().map(slot).collect();
        TopologyStatus {
            name: config.name.clone(),
            problem: news.problem.clone(),
            slots,
            totals: news.totals,
            late_topic: config.late_topic.clone(),
        }
    }
}

impl Status {
    /// Series of slots that have moved on disappear.
    pub fn report(&self, metrics: &Metrics) {
        let Metrics {
            topology_owner, topology_lag, topology_state_bytes, topology_state_keys, topology_stalled, ..
        } = metrics;
        [topology_owner, topology_lag, topology_state_bytes, topology_state_keys, topology_stalled]
            .iter()
            .for_each(|family| family.reset());
        for TopologyStatus { name, problem, slots, .. } in &self.topologies {
            let mut stalled = usize::from(problem.is_some());
            for SlotStatus { slot, owner, problem, held } in slots {
                let labels = [name.as_str(), &slot.to_string()];
                owner.iter().for_each(|owner| topology_owner.with_label_values(&[labels[0], labels[1], owner]).set(1));
                stalled += usize::from(problem.is_some()) + held.as_ref().map_or(0, |held| held.stalled.len());
                let Some(held) = held else { continue };
                held.lag
                    .zip(held.shuffle_lag)
                    .iter()
                    .for_each(|(input, shuffle)| topology_lag.with_label_values(&labels).set(input + shuffle));
                topology_state_bytes.with_label_values(&labels).set(held.state_bytes as i64);
                topology_state_keys.with_label_values(&labels).set(held.state_keys as i64);
            }
            topology_stalled.with_label_values(&[name]).set(stalled as i64);
        }
    }
}
