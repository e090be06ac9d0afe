//! A `[[pipeline]]` at work.

use std::sync::Arc;

use super::metrics::{Counters, step_names};
use super::output::StepName;
use crate::config::PipelineConfig;
use crate::document::problem::ConfigError;
use crate::engine::config::Environment;
use crate::engine::{self, Description, Reshaped};
use crate::metrics::Metrics;
use crate::schema::model::Schema;
use crate::schema::{Catalog, Lookup};

pub struct Pipeline {
    pub config: PipelineConfig,
    pub(super) engine: Arc<engine::Pipeline>,
    pub(super) counters: Counters,
    /// The name of each point at which a record can be rejected.
    pub(super) step_names: Vec<StepName>,
}

impl Pipeline {
    pub fn new(config: PipelineConfig, environment: &Environment, metrics: &Metrics) -> Result<Self, ConfigError> {
        let engine = Arc::new(engine::Pipeline::new(config.options(), &config.steps, environment)?);
        let name = |step: &str| StepName { pipeline: engine.info.options.name.clone(), step: step.into() };
        let step_names = step_names(&config).map(name).collect();
        Ok(Self { counters: Counters::new(&config, metrics), step_names, engine, config })
    }

    /// Describes what it would do to records of a topic that have their subject's latest schema, or else `reshaped`.
    pub fn describe(&self, topic: &str, reshaped: Option<&Reshaped>, catalog: &dyn Catalog) -> Description {
        engine::describe_reshaped(&self.engine, topic, reshaped, catalog)
    }

    /// Returns the latest schema of a topic's records, in the first input format that has one.
    pub fn input_schema(&self, topic: &str, catalog: &dyn Catalog) -> Result<Option<Arc<Schema>>, Lookup> {
        engine::input_schema(&self.engine, topic, catalog)
    }

    /// Formats a problem of a description.
    pub fn problem(&self, (step, message): &(usize, Arc<str>)) -> String {
        format!("step {}: {message}", self.step_names[*step].step)
    }
}
