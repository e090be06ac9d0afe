//! The pipelines that one client's batches of one topic pass.

use std::sync::Arc;

use super::batches::{self, RewriteResult};
use super::input::{BatchInput, Budget};
use super::pipeline::Pipeline;
use crate::engine::context::RequestContext;
use crate::engine::errors::{Counts, Outcome};
use crate::engine::{self, Client};

pub struct Chain {
    /// The topic or the view, as the client names it.
    pub(super) topic: Arc<str>,
    pub(super) engine: engine::Chain,
    /// The pipelines of the engine's chain, with their config and metrics.
    pub(super) pipelines: Vec<Arc<Pipeline>>,
}

impl Chain {
    /// Makes a chain that keeps every record as it is.
    pub fn empty(topic: Arc<str>) -> Self {
        let engine = engine::Chain::new(topic.clone(), Client::Internal, Vec::new(), Vec::new());
        Self { topic, engine, pipelines: Vec::new() }
    }

    pub fn topic(&self) -> &Arc<str> {
        &self.topic
    }

    pub fn is_empty(&self) -> bool {
        self.pipelines.is_empty()
    }

    /// Returns the names of the pipelines that may keep something from a reader.
    pub fn hiding(&self) -> impl Iterator<Item = &str> {
        let configs = self.pipelines.iter().map(|pipeline| &pipeline.config);
        configs.filter(|config| !config.observe && config.may_hide()).map(|config| config.name.as_str())
    }

    pub fn can_drop(&self) -> bool {
        self.pipelines.iter().any(|pipeline| pipeline.config.can_drop())
    }

    pub fn looks_up(&self) -> bool {
        self.pipelines.iter().any(|pipeline| pipeline.config.looks_up())
    }

    /// Rewrites the first batches, as many as fit the budget.
    pub fn rewrite(&self, inputs: &[BatchInput], request: RequestContext, budget: Budget) -> RewriteResult {
        batches::Rewrite { engine: &self.engine, pipelines: &self.pipelines, request, budget }.run(inputs)
    }

    /// Adds the counts of a batch that was delivered to the metrics.
    pub fn count(&self, counts: &Counts) {
        let series = self.pipelines.iter().flat_map(|pipeline| &pipeline.counters.hidden);
        for (series, count) in series.zip(&counts.hidden).filter(|(_, count)| **count > 0) {
            series.inc_by(*count);
        }
        let mut entering = counts.entered;
        for (index, pipeline) in self.pipelines.iter().enumerate() {
            let mut kept = entering;
            for (at, outcome, count) in counts.rejected.iter().filter(|(at, ..)| at.pipeline == index) {
                pipeline.counters.add(at.step, *outcome, *count);
                kept -= count;
            }
            pipeline.counters.kept.inc_by(kept);
            if !pipeline.config.observe {
                entering = kept;
            }
        }
    }

    /// Adds the records for which a whole batch was refused to the metrics.
    pub fn count_refused(&self, counts: &Counts) {
        for (at, outcome, count) in counts.rejected.iter().filter(|(_, outcome, _)| *outcome == Outcome::Failed) {
            self.pipelines[at.pipeline].counters.add(at.step, *outcome, *count);
        }
    }
}
