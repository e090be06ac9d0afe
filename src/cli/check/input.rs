//! The records of a topic as they reach a pipeline.

use std::fmt;

use anyhow::{Context, Result};

use crate::cli::common::{DryRunCatalog, REGISTRY_UNAVAILABLE};
use crate::engine::config::Register;
use crate::engine::{Description, Reshaped};
use crate::registry::Registry;
use crate::rewrite::Pipeline;
use crate::schema::{Lookup, LookupResult};

pub(super) struct Input<'a> {
    topic: &'a str,
    registry: Option<&'a Registry>,
    /// The names of the pipelines that the records have passed.
    passed: Vec<&'a str>,
    reshaped: Option<Reshaped>,
}

impl<'a> Input<'a> {
    /// Starts with records that have the latest schema of the topic's subject.
    pub fn new(topic: &'a str, registry: Option<&'a Registry>) -> Self {
        Self { topic, registry, passed: Vec::new(), reshaped: None }
    }

    /// Describes what a pipeline would do to the records.
    pub async fn describe(&self, pipeline: &Pipeline) -> Result<Description> {
        let mut catalog = DryRunCatalog::default();
        loop {
            let mut description = pipeline.describe(self.topic, self.reshaped.as_ref(), &catalog);
            match description.lookups.pop() {
                Some(lookup) if self.registry.is_some() => catalog.resolve(lookup, self.registry).await?,
                _ => return Ok(description),
            }
        }
    }

    /// Gives the records the schema with which they would leave a pipeline. It registers nothing.
    pub async fn pass(&mut self, pipeline: &'a Pipeline) -> Result<()> {
        let Some(registry) = self.registry else { return Ok(()) };
        let output = &pipeline.config.output;
        let description = self.describe(pipeline).await?;
        let (result, record) = match (description.derived.first(), description.schema) {
            (Some(derived), _) => {
                (registry.preview(&derived.source, &derived.subject, u32::MAX).await, derived.schema.record_name())
            }
            (None, Some(schema)) if output.register == Register::Latest => {
                let subject = output.subject_strategy.subject(self.topic, &schema.record_name());
                (registry.fetch(&Lookup::Latest(subject.into())).await, schema.record_name())
            }
            _ => return Ok(()),
        };
        if let LookupResult::Found(registered) = result.context(REGISTRY_UNAVAILABLE)?
            && let Some((_, indexes)) = registered.parsed.as_ref().ok().and_then(|it| it.counterpart(&record).ok())
        {
            self.passed.push(&pipeline.config.name);
            self.reshaped = Some(Reshaped { registered, indexes });
        }
        Ok(())
    }
}

impl fmt::Display for Input<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.passed[..] {
            [] => write!(formatter, "topic {}", self.topic),
            passed => write!(formatter, "topic {} after {}", self.topic, passed.join(" and ")),
        }
    }
}
