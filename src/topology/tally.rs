//! What has become of records at each node since the last commit.

use prometheus::IntCounter;
use serde::{Deserialize, Serialize};

use crate::config::{NodeConfig, TopologyConfig};
use crate::metrics::Metrics;
use crate::pipeline::column_names;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Read,
    Written,
    Dropped,
    Late,
    Skipped,
    DeadLettered,
}

const OUTCOMES: [&str; 6] = ["read", "written", "dropped", "late", "skipped", "dead_lettered"];

pub struct Tally {
    outcomes: Vec<[u64; 6]>,
    /// The hidden values by node, step and column.
    hidden: Vec<Vec<Vec<u64>>>,
    /// The windows that were closed early, by node.
    closed_early: Vec<u64>,
}

/// What `weir status` counts for a whole topology.
#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub late_rows: u64,
    pub windows_closed_early: u64,
}

/// The series of `weir_hidden_values_total` for each column of each step of each node in turn.
pub fn hidden_series(config: &TopologyConfig, metrics: &Metrics) -> Vec<IntCounter> {
    let mut series = Vec::new();
    for node in &config.nodes {
        for step in &node.steps {
            let name = format!("{}/{}", node.name, step.name);
            for column in column_names(&step.action) {
                series.push(metrics.hidden_values.with_label_values(&[&config.name, &name, &column]));
            }
        }
    }
    series
}

impl Tally {
    pub fn new(config: &TopologyConfig) -> Self {
        let zeros =
            |node: &NodeConfig| node.steps.iter().map(|step| vec![0; column_names(&step.action).len()]).collect();
        Self {
            outcomes: vec![[0; 6]; config.nodes.len()],
            hidden: config.nodes.iter().map(zeros).collect(),
            closed_early: vec![0; config.nodes.len()],
        }
    }

    /// The counts of hidden values for each column of a step.
    pub fn hidden(&mut self, node: usize, step: usize) -> &mut [u64] {
        &mut self.hidden[node][step]
    }

    #[inline]
    pub fn add(&mut self, node: usize, outcome: Outcome, count: u64) {
        self.outcomes[node][outcome as usize] += count;
    }

    pub fn add_closed_early(&mut self, node: usize) {
        self.closed_early[node] += 1;
    }

    /// Moves the counts to the metrics.
    pub fn report(&mut self, config: &TopologyConfig, metrics: &Metrics) -> Totals {
        let totals = Totals {
            late_rows: self.outcomes.iter().map(|counts| counts[Outcome::Late as usize]).sum(),
            windows_closed_early: self.closed_early.iter().sum(),
        };
        for (node, count) in config.nodes.iter().zip(&mut self.closed_early).filter(|(node, _)| node.is_stateful()) {
            metrics.windows_closed_early.with_label_values(&[&config.name, &node.name]).inc_by(std::mem::take(count));
        }
        for (series, count) in hidden_series(config, metrics).iter().zip(self.hidden.iter_mut().flatten().flatten()) {
            series.inc_by(std::mem::take(count));
        }
        for (node, counts) in config.nodes.iter().zip(&mut self.outcomes) {
            for (outcome, count) in OUTCOMES.iter().zip(std::mem::take(counts)) {
                metrics.topology_records.with_label_values(&[config.name.as_str(), &node.name, outcome]).inc_by(count);
            }
        }
        totals
    }
}
