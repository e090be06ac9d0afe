//! Picks the pipelines that a client's records of a topic pass.

use std::sync::Arc;

use super::chain::Chain;
use super::pipeline::Pipeline;
use crate::config::{Config, Direction, OwnTopics};
use crate::document::problem::ConfigError;
use crate::engine::effects::Reads;
use crate::engine::{self, Client};
use crate::metrics::Metrics;

/// All the pipelines of a config.
pub struct Pipelines {
    all: Vec<Arc<Pipeline>>,
    own_topics: OwnTopics,
}

impl Pipelines {
    pub fn new(config: &Config, metrics: &Metrics) -> Result<Self, ConfigError> {
        let environment = config.environment();
        let build = |pipeline| Pipeline::new(pipeline, &environment, metrics).map(Arc::new);
        Ok(Self {
            all: config.pipelines.iter().cloned().map(build).collect::<Result<_, _>>()?,
            own_topics: config.own_topics.clone(),
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Pipeline>> {
        self.all.iter()
    }

    /// Returns the pipelines that some client of this listener may get.
    pub fn on<'a>(&'a self, listener: &'a str, direction: Direction) -> impl Iterator<Item = &'a Arc<Pipeline>> {
        self.iter()
            .filter(move |pipeline| pipeline.config.direction == direction && pipeline.config.has_listener(listener))
    }

    /// Returns the topic that holds a view's records, if this is the name of a view.
    pub fn topic_of_view(&self, name: &str) -> Option<&str> {
        self.own_topics.topic_of_view(name)
    }

    pub fn has_topic(&self, pipeline: &Pipeline, topic: &str) -> bool {
        pipeline.config.has_topic(topic, &self.own_topics)
    }

    /// Returns the chain that this client's records of a topic pass, if any pipeline applies to them.
    pub fn chain(
        &self,
        listener: &str,
        direction: Direction,
        topic: &Arc<str>,
        principal: Option<&Arc<str>>,
    ) -> Option<Chain> {
        Some(self.chain_of(self.on(listener, direction), topic, principal)).filter(|chain| !chain.is_empty())
    }

    /// Makes a chain of those `candidates` that apply to this topic and principal.
    pub fn chain_of<'a>(
        &self,
        candidates: impl Iterator<Item = &'a Arc<Pipeline>>,
        topic: &Arc<str>,
        principal: Option<&Arc<str>>,
    ) -> Chain {
        let applies = |pipeline: &&Arc<Pipeline>| self.applies(pipeline, topic, principal.map(|name| &**name));
        let pipelines: Vec<_> = candidates.filter(applies).cloned().collect();
        let has_validate = |pipeline: &&Arc<Pipeline>| {
            pipeline.config.steps.iter().any(|step| matches!(step.effects.reads, Reads::WholeValue))
        };
        let validates = pipelines.iter().any(|pipeline| has_validate(&pipeline));
        let policy_validates = pipelines.iter().filter(has_validate).any(|pipeline| pipeline.config.is_policy);
        // `validate` accepts what a pipeline of any client or direction has made of the topic's records.
        let reshapers = self.iter().filter(|it| validates && it.config.may_reshape() && self.has_topic(it, topic));
        // An including file could name any subject, and so make the policy accept any schema.
        let reshapers = reshapers.filter(|pipeline| pipeline.config.is_policy || !policy_validates);
        let derived_subjects = reshapers.map(|pipeline| pipeline.config.output.subject_strategy.clone()).collect();
        let client = principal.cloned().map_or(Client::Anonymous, Client::Principal);
        let engines = pipelines.iter().map(|pipeline| pipeline.engine.clone()).collect();
        // A condition on `__topic`, and the subjects of the input, must be the same through a view.
        let stored = self.own_topics.topic_of_view(topic).map_or_else(|| topic.clone(), Arc::from);
        Chain { topic: topic.clone(), engine: engine::Chain::new(stored, client, engines, derived_subjects), pipelines }
    }

    pub fn applies(&self, pipeline: &Pipeline, topic: &str, principal: Option<&str>) -> bool {
        self.has_topic(pipeline, topic) && pipeline.config.has_principal(principal)
    }
}
