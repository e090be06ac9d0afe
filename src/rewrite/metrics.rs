//! A pipeline's series in the metrics.

use prometheus::IntCounter;

use crate::config::PipelineConfig;
use crate::engine::errors::Outcome;
use crate::metrics::Metrics;

/// The outcomes that a pipeline can have, in the order of their discriminants.
const OUTCOMES: [Outcome; 5] =
    [Outcome::Dropped, Outcome::Diverted, Outcome::Skipped, Outcome::DeadLettered, Outcome::Failed];

/// Returns the `step` labels: the names of the steps, then of the two other points at which a record can be rejected.
pub fn step_names(config: &PipelineConfig) -> impl Iterator<Item = &str> {
    config.steps.iter().map(|step| step.name.as_str()).chain(["output", "tombstones"])
}

/// One pipeline's series, looked up once.
pub struct Counters {
    pub kept: IntCounter,
    /// The hidden values, for each column of each step in turn.
    pub hidden: Vec<IntCounter>,
    totals: [IntCounter; OUTCOMES.len()],
    /// The series of each step. `None` where no record can be rejected.
    steps: Vec<Option<[IntCounter; OUTCOMES.len()]>>,
}

impl Counters {
    pub fn new(config: &PipelineConfig, metrics: &Metrics) -> Self {
        let name = config.name.as_str();
        let is_used = config.steps.iter().map(|_| true).chain([config.may_reshape(), config.drop_tombstones]);
        let series = |step| OUTCOMES.map(|it| metrics.step_records.with_label_values(&[name, step, it.name()]));
        let mut hidden = Vec::new();
        for step in &config.steps {
            for column in step.effects.hidden_labels() {
                hidden.push(metrics.hidden_values.with_label_values(&[name, &step.name, &column]));
            }
        }
        Self {
            hidden,
            kept: metrics.records.with_label_values(&[name, "kept"]),
            totals: OUTCOMES.map(|outcome| metrics.records.with_label_values(&[name, outcome.name()])),
            steps: step_names(config).zip(is_used).map(|(step, is_used)| is_used.then(|| series(step))).collect(),
        }
    }

    pub fn add(&self, step: usize, outcome: Outcome, count: u64) {
        self.totals[outcome as usize].inc_by(count);
        if let Some(series) = &self.steps[step] {
            series[outcome as usize].inc_by(count);
        }
    }
}
