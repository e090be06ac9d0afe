//! Checks the columns that pipelines look up in tables. A table is read past the fetch pipelines of its topic.

use super::leaks::{Egress, GuardedInput, Leaks};
use super::lineage::Lineage;
use super::routing::{Chain, Client, Routing};
use crate::config::dataflow::{Direction, PathSegment, PipelineConfig};
use crate::engine::step::StepConfig;

const REMEDY: &str = "drop or mask that part of the looked-up column in a later step";

pub fn find_leaks(routing: &Routing, leaks: &mut Leaks) {
    for topic in routing.topics() {
        for direction in [Direction::Produce, Direction::Fetch] {
            for (chain, clients) in routing.chains(&topic, direction) {
                for (_, pipeline) in &chain.pipelines {
                    for (index, step) in pipeline.steps.iter().enumerate() {
                        let check = LookupCheck { routing, topic: &topic, chain: &chain, pipeline, index, step };
                        check.run(&clients, leaks);
                    }
                }
            }
        }
    }
}

/// The check of one step in one chain of one topic.
struct LookupCheck<'a> {
    routing: &'a Routing<'a>,
    topic: &'a str,
    chain: &'a Chain<'a>,
    pipeline: &'a PipelineConfig,
    /// The index of the step in its pipeline.
    index: usize,
    step: &'a StepConfig,
}

impl LookupCheck<'_> {
    fn run(&self, clients: &[&Client], leaks: &mut Leaks) {
        let Some((table_index, table)) = self.routing.table_of(self.step) else { return };
        let egress = |destination: String| Egress {
            owner: self.pipeline.owner(),
            path: vec![PathSegment::Key("steps"), PathSegment::Index(self.index), PathSegment::Action],
            destination: format!("from table `{}` {destination}", table.name),
            remedy: REMEDY.to_owned(),
            allow_clear: &self.pipeline.allow_clear,
            allows_all: false,
            guarded: Some(GuardedInput::Table(table_index)),
        };
        for (secret, hider) in self.routing.fetch_secrets(&table.topic) {
            for stored in self.routing.stored_lineages(&table.topic, &secret) {
                let mut lineage = stored.looked_up_by(self.step);
                let mut check_topic = |lineage: &Lineage, topic: &str, egress: Egress| {
                    for delivered in self.routing.delivered_lineages(lineage, topic, hider, false) {
                        leaks.check_egress(&egress, &delivered, false);
                    }
                };
                for (_, pipeline) in &self.chain.pipelines {
                    if let Some(topic) = pipeline.written_dead_letter_topic() {
                        let egress = egress(format!("to the dead letters in `{topic}`"));
                        check_topic(&lineage, topic, Egress { allows_all: pipeline.dead_letter_raw, ..egress });
                    }
                    for step in self.chain.steps_of(pipeline) {
                        if let Some(topic) = step.effects.diverts_to() {
                            check_topic(&lineage, topic, egress(format!("to `{topic}` by a divert")));
                        }
                        lineage.follow([step]);
                    }
                }
                if self.pipeline.direction == Direction::Produce {
                    check_topic(&lineage, self.topic, egress("to the topics that it runs on".to_owned()));
                } else if clients.iter().any(|client| client.is_subject_to(hider)) {
                    leaks.check_egress(&egress("to its consumers".to_owned()), &lineage, false);
                }
            }
        }
    }
}
