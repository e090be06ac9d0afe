//! The part of a driver that runs pipelines.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use super::Error;
use super::run::{Outcome, SentRecord};
use crate::clock;
use crate::config::{Config, Direction};
use crate::document::suggest;
use crate::engine::context::RequestContext;
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::rewrite::trace::{Trace, Tracer};
use crate::rewrite::{Pipeline, Pipelines};
use crate::schema::{Catalog, Lookup};

pub struct PipelineRun {
    all: Pipelines,
    /// The pipelines under test. Each takes the output of the one before.
    pub tested: Vec<Arc<Pipeline>>,
    limits: Limits,
    waiting: VecDeque<SentRecord>,
    /// The next offset of each topic and partition.
    offsets: HashMap<(String, i32), i64>,
}

impl PipelineRun {
    pub fn new(config: &Config, names: &[&str]) -> Result<Self, Error> {
        let all = Pipelines::new(config, &Metrics::default()).map_err(|error| Error(error.to_string()))?;
        let named = |name: &&str| {
            all.iter().find(|pipeline| pipeline.config.name == *name).cloned().ok_or_else(|| {
                let hint = suggest(name, config.pipelines.iter().map(|pipeline| pipeline.name.as_str()));
                let hint = hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
                Error(format!("no pipeline is named `{name}`{hint}"))
            })
        };
        let mut tested = Vec::new();
        for pipeline in names.iter().map(named) {
            let pipeline = pipeline?;
            if pipeline.config.view.is_some() {
                // A view never runs without the pipelines before it.
                let chain = all.on(config.first_listener(), Direction::Fetch);
                let chain = Vec::from_iter(chain.filter(|it| all.has_topic(it, &pipeline.config.name)).cloned());
                tested.retain(|named| !chain.iter().any(|it| Arc::ptr_eq(it, named)));
                tested.extend(chain);
            } else {
                tested.push(pipeline);
            }
        }
        if tested.is_empty() {
            return Err(Error("no pipeline is named".to_owned()));
        }
        Ok(Self { all, tested, limits: config.limits, waiting: VecDeque::new(), offsets: HashMap::new() })
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.all.has_topic(&self.tested[0], self.name_for(topic))
    }

    /// Returns the name under which a client reads a topic: that of the view under test, if it shows this topic.
    fn name_for<'a>(&'a self, topic: &'a str) -> &'a str {
        let mut configs = self.tested.iter().map(|pipeline| &pipeline.config);
        configs.find(|it| it.view.as_ref().is_some_and(|view| view.topic == topic)).map_or(topic, |view| &view.name)
    }

    /// Returns the first pipeline that reads values, whose input they must be written for.
    pub fn first_reader(&self) -> &Pipeline {
        self.tested.iter().find(|pipeline| pipeline.config.reads_value()).unwrap_or(&self.tested[0])
    }

    /// Returns the topic of the rows that name none.
    pub fn default_topic(&self) -> Option<&str> {
        let viewed = self.tested.iter().find_map(|pipeline| pipeline.config.view.as_ref());
        viewed.map(|view| view.topic.as_str()).or_else(|| self.tested[0].config.topic_names().next())
    }

    pub fn send(&mut self, sent: SentRecord) {
        self.waiting.push_back(sent);
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Runs the waiting records. It stops at a record that waits for the registry, as its client would.
    pub fn run(&mut self, catalog: &dyn Catalog, unwritable: &BTreeSet<String>, outcome: &mut Outcome) {
        while let Some(sent) = self.waiting.front() {
            let offset = self.offsets.get(&(sent.topic.clone(), sent.partition)).copied().unwrap_or(0);
            let Ok(own) = self.run_record(sent, offset, catalog, unwritable) else { return };
            outcome.extend(own);
            self.offsets.insert((sent.topic.clone(), sent.partition), offset + 1);
            self.waiting.pop_front();
        }
    }

    fn run_record(
        &self,
        sent: &SentRecord,
        offset: i64,
        catalog: &dyn Catalog,
        unwritable: &BTreeSet<String>,
    ) -> Result<Outcome, Lookup> {
        let request = RequestContext { catalog, client_id: sent.client_id.as_bytes(), now: clock::now() * 1_000_000 };
        let number = sent.number;
        let mut records = vec![sent.record.clone()];
        let mut outcome = Outcome::default();
        let topic: Arc<str> = self.name_for(&sent.topic).into();
        for pipeline in &self.tested {
            let name = &pipeline.config.name;
            if !self.all.applies(pipeline, &topic, sent.principal.as_deref()) {
                outcome.notes.push(format!("pipeline {name} does not apply to this principal and topic"));
            } else if pipeline.config.observe {
                outcome.notes.push(format!("pipeline {name} only observes, so its records pass as they are"));
            }
        }
        let principal = sent.principal.as_deref().map(Arc::from);
        // Pipelines of one direction form one chain, as a later one may hide what an earlier one left in the key.
        for pipelines in self.tested.chunk_by(|one, next| one.config.direction == next.config.direction) {
            let tracer = Tracer::new(self.all.chain_of(pipelines.iter(), &topic, principal.as_ref()), &self.limits);
            for record in std::mem::take(&mut records) {
                let Trace { passed, side: side_output, stop } =
                    tracer.trace(&record, (sent.partition, offset), request, |topic| unwritable.contains(topic))?;
                records.extend(passed);
                if let Some((topic, record)) = side_output {
                    outcome.records.push((topic.to_string(), record));
                }
                let Some(stop) = stop else { continue };
                let message =
                    format!("input row {number}, pipeline {}, step {}: {}", stop.pipeline, stop.step, stop.why);
                if stop.is_error() {
                    outcome.errors.push(message);
                } else {
                    outcome.notes.push(format!("{}: {message}", stop.outcome.name()));
                }
            }
        }
        outcome.records.extend(records.into_iter().map(|record| (sent.topic.clone(), record)));
        Ok(outcome)
    }
}
