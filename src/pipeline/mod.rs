//! Pipelines: batches in; batches, dead letters, or questions for the registry out. No I/O.

mod ambiguous;
mod batches;
mod bind;
mod cache;
mod carried;
mod chain;
mod chunk;
mod cipher;
mod ciphertext;
mod describe;
mod evaluate;
mod group;
mod guards;
mod hidden;
mod inputs;
mod keys;
mod metadata;
mod outcome;
mod output;
mod oversized;
mod pack;
mod pass;
mod passage;
mod plan;
mod project;
mod rewritten;
mod route;
mod run;
mod steps;
mod subjects;
mod tags;
mod tally;
pub mod trace;
mod unpack;

#[cfg(test)]
pub mod tests;

use std::sync::{Arc, OnceLock};

pub use batches::{BatchInput, Budget, Mode, RewriteResult};
pub use chain::{Chain, RequestContext};
pub use describe::{Derived, Description};
pub use hidden::column_names;
pub use outcome::{BlockReason, Blocked, ErrorClass, Exit, Fault, Letter, SideRecord};
pub use passage::{Ends, Passage, Passed};
pub use project::{Projected, Projection};
pub use rewritten::BatchOutput;
pub use route::Pipeline;
pub use run::Row;
pub use tally::place_names;

use crate::config::{Action, Config, Direction, OwnTopics};
use crate::document::problem::ConfigError;
use crate::metrics::Metrics;

/// All the pipelines of a config.
pub struct Pipelines {
    all: Vec<Arc<Pipeline>>,
    own_topics: OwnTopics,
}

impl Pipelines {
    pub fn new(config: &Config, metrics: &Metrics) -> Result<Self, ConfigError> {
        let build =
            |pipeline| Pipeline::new(pipeline, Ends::default(), config.limits.max_nesting, metrics).map(Arc::new);
        Ok(Self {
            all: config.pipelines.iter().cloned().map(build).collect::<Result<_, _>>()?,
            own_topics: config.own_topics.clone(),
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Pipeline>> {
        self.all.iter()
    }

    /// The pipelines that some client of this listener may get.
    pub fn on<'a>(&'a self, listener: &'a str, direction: Direction) -> impl Iterator<Item = &'a Arc<Pipeline>> {
        self.iter()
            .filter(move |pipeline| pipeline.config.direction == direction && pipeline.config.has_listener(listener))
    }

    pub fn has_topic(&self, pipeline: &Pipeline, topic: &str) -> bool {
        pipeline.config.has_topic(topic, &self.own_topics)
    }

    /// The pipelines that this client's records of a topic pass, if there are any.
    pub fn chain(
        &self,
        listener: &str,
        direction: Direction,
        topic: &Arc<str>,
        principal: Option<&Arc<str>>,
    ) -> Option<Chain> {
        let applies = |pipeline: &&Arc<Pipeline>| {
            self.has_topic(pipeline, topic) && pipeline.config.has_principal(principal.map(|name| &**name))
        };
        let pipelines: Vec<_> = self.on(listener, direction).filter(applies).cloned().collect();
        let mut actions = pipelines.iter().flat_map(|pipeline| &pipeline.config.steps).map(|step| &step.action);
        let validates = actions.any(|action| matches!(action, Action::Validate));
        let reshapes = |other: &&Arc<Pipeline>| validates && other.config.may_reshape() && self.has_topic(other, topic);
        (!pipelines.is_empty()).then(|| Chain {
            topic: topic.clone(),
            principal: principal.cloned(),
            is_anonymous: principal.is_none(),
            reshapers: self.iter().filter(reshapes).cloned().collect(),
            pipelines,
            subjects: OnceLock::new(),
        })
    }
}
