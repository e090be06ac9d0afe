//! What has become of records at each node since the last commit.

use prometheus::IntCounter;
use serde::{Deserialize, Serialize};

use crate::config::{NodeConfig, TopologyConfig};
use crate::engine::errors::{Counts, Outcome, StepId};
use crate::metrics::Metrics;
use crate::topology::plan::Location;

/// The outcomes that a node can have, beside "read" and "written".
const OUTCOMES: [Outcome; 4] = [Outcome::Dropped, Outcome::Late, Outcome::Skipped, Outcome::DeadLettered];

/// The counts of each node, by its index in the config.
pub struct TopologyCounts(Vec<NodeCounts>);

struct NodeCounts {
    /// The records that it has read, and those that it has rejected.
    records: Counts,
    written: u64,
    windows_closed_early: u64,
    /// For each step, the index of its first count of hidden values.
    first_hidden: Vec<usize>,
}

/// The counts that `weir status` shows for a whole topology.
#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub late_rows: u64,
    pub windows_closed_early: u64,
}

/// Returns a node's series of `weir_hidden_values_total`, for each column of each step in turn.
pub fn hidden_series(config: &TopologyConfig, node: &NodeConfig, metrics: &Metrics) -> Vec<IntCounter> {
    let mut series = Vec::new();
    for step in &node.steps {
        let name = format!("{}/{}", node.name, step.name);
        for column in step.effects.hidden_labels() {
            series.push(metrics.hidden_values.with_label_values(&[&config.name, &name, &column]));
        }
    }
    series
}

impl TopologyCounts {
    pub fn new(config: &TopologyConfig) -> Self {
        let of_node = |node: &NodeConfig| {
            let mut first_hidden = vec![0];
            for step in &node.steps {
                first_hidden.push(first_hidden[first_hidden.len() - 1] + step.effects.hidden_labels().len());
            }
            NodeCounts { records: Counts::default(), written: 0, windows_closed_early: 0, first_hidden }
        };
        Self(config.nodes.iter().map(of_node).collect())
    }

    pub fn add_read(&mut self, node: usize, count: u64) {
        self.0[node].records.entered += count;
    }

    #[inline]
    pub fn add_written(&mut self, node: usize, count: u64) {
        self.0[node].written += count;
    }

    /// Counts rejected records. The metrics tell nodes apart, and not their steps.
    #[inline]
    pub fn add(&mut self, location: Location, outcome: Outcome, count: u64) {
        self.0[location.node].records.add(StepId { pipeline: 0, step: 0 }, outcome, count);
    }

    /// Adds the counts of hidden values for each column of a step.
    pub fn add_hidden(&mut self, node: usize, step: usize, counts: &[u64]) {
        let node = &mut self.0[node];
        node.records.add_hidden(node.first_hidden[step], counts);
    }

    pub fn add_closed_early(&mut self, node: usize) {
        self.0[node].windows_closed_early += 1;
    }

    /// Moves the counts to the metrics.
    pub fn report(&mut self, config: &TopologyConfig, metrics: &Metrics) -> Totals {
        let mut totals = Totals::default();
        for (node, counts) in config.nodes.iter().zip(&mut self.0) {
            let records = std::mem::take(&mut counts.records);
            let closed_early = std::mem::take(&mut counts.windows_closed_early);
            totals.late_rows += records.total(Outcome::Late);
            totals.windows_closed_early += closed_early;
            if node.is_stateful() {
                metrics.windows_closed_early.with_label_values(&[&config.name, &node.name]).inc_by(closed_early);
            }
            for (series, count) in hidden_series(config, node, metrics).iter().zip(&records.hidden) {
                series.inc_by(*count);
            }
            let passed = [("read", records.entered), ("written", std::mem::take(&mut counts.written))];
            let rejected = OUTCOMES.map(|outcome| (outcome.name(), records.total(outcome)));
            for (outcome, count) in passed.into_iter().chain(rejected) {
                metrics.topology_records.with_label_values(&[config.name.as_str(), &node.name, outcome]).inc_by(count);
            }
        }
        totals
    }
}
