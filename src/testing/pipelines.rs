//! The part of a driver that runs pipelines.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use super::Error;
use super::run::{Outcome, SentRecord, now_millis};
use crate::config::Config;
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
        let tested: Vec<_> = names.iter().map(named).collect::<Result<_, _>>()?;
        if tested.is_empty() {
            return Err(Error("no pipeline is named".to_owned()));
        }
        Ok(Self { all, tested, limits: config.limits, waiting: VecDeque::new(), offsets: HashMap::new() })
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.all.has_topic(&self.tested[0], topic)
    }

    pub fn send(&mut self, sent: SentRecord) {
        self.waiting.push_back(sent);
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
        let request = RequestContext { catalog, client_id: sent.client_id.as_bytes(), now: now_millis() * 1_000_000 };
        let number = sent.number;
        let mut records = vec![sent.record.clone()];
        let mut outcome = Outcome::default();
        for pipeline in &self.tested {
            let name = &pipeline.config.name;
            if !self.all.applies(pipeline, &sent.topic, sent.principal.as_deref()) {
                outcome.notes.push(format!("pipeline {name} does not apply to this principal and topic"));
            } else if pipeline.config.observe {
                outcome.notes.push(format!("pipeline {name} only observes, so its records pass as they are"));
            }
        }
        let topic = sent.topic.as_str().into();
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
