//! Checks the egresses of pipelines: dead letters, diverted records, and copies of a column.

use super::leaks::{Egress, GuardedInput, Leaks};
use super::lineage::Lineage;
use super::routing::{Chain, Routing};
use super::rule_copies::{Transforms, hides_in_place};
use crate::config::dataflow::{Direction, PathSegment, PipelineConfig};
use crate::engine::config::InputFormat;
use crate::engine::step::StepConfig;

pub const COPY_REMEDY: &str = "hide the copy too, or make it after the step that hides";

pub fn find_leaks(routing: &Routing, leaks: &mut Leaks) {
    for topic in routing.topics() {
        let fetch_chains = routing.chains(&topic, Direction::Fetch);
        let produce_chains = routing.chains(&topic, Direction::Produce);
        for (chain, _) in produce_chains.iter().chain(&fetch_chains) {
            for (index, pipeline) in chain.pipelines.iter().copied() {
                let check = PipelineCheck { routing, topic: &topic, chain, index, pipeline };
                // What a view hides is no secret to the pipelines of its topic, which are checked under that topic.
                if !routing.is_inherited(pipeline, &topic) {
                    check.check_dead_letters(leaks);
                    check.check_diverts(leaks);
                }
                check.check_copies(None, leaks);
                if pipeline.direction == Direction::Produce {
                    for (later, _) in &fetch_chains {
                        check.check_copies(Some(later), leaks);
                    }
                }
            }
        }
    }
}

/// The check of one pipeline in one chain of one topic.
struct PipelineCheck<'a> {
    routing: &'a Routing<'a>,
    topic: &'a str,
    chain: &'a Chain<'a>,
    /// The index of the pipeline in the config.
    index: usize,
    pipeline: &'a PipelineConfig,
}

impl<'a> PipelineCheck<'a> {
    fn egress(&self, path: Vec<PathSegment>, destination: String, remedy: &str) -> Egress<'a> {
        Egress {
            owner: self.pipeline.owner(),
            path,
            destination,
            remedy: remedy.to_owned(),
            allow_clear: &self.pipeline.allow_clear,
            allows_all: false,
            guarded: Some(GuardedInput::Pipeline(self.index)),
        }
    }

    fn check_egress(&self, egress: &Egress, lineage: &Lineage, leaks: &mut Leaks) {
        leaks.check_egress(egress, lineage, self.pipeline.input.formats.contains(&InputFormat::Arrow));
    }

    fn check_dead_letters(&self, leaks: &mut Leaks) {
        let Some(side_topic) = self.pipeline.written_dead_letter_topic() else { return };
        let remedy = "hide it in an earlier pipeline, use another on_error, or set dead_letter_raw = true if that topic is guarded";
        let path = vec![PathSegment::Key("dead_letter_topic")];
        let egress = self.egress(path, format!("to its dead letters in `{side_topic}`"), remedy);
        let egress = Egress { allows_all: self.pipeline.dead_letter_raw, ..egress };
        let steps = self.chain.steps_before(self.index);
        self.check_side_topic(&egress, side_topic, &steps, leaks);
        for secret in self.chain.secrets().iter().filter(|secret| secret.is_decrypted()) {
            let lineage = Lineage::without_copies(secret, &steps);
            if !lineage.is_before_secret_step() {
                self.check_egress(&egress, &lineage, leaks);
            }
        }
    }

    fn check_diverts(&self, leaks: &mut Leaks) {
        for (index, step) in self.pipeline.steps.iter().enumerate() {
            let Some(side_topic) = step.effects.diverts_to() else { continue };
            let path = vec![PathSegment::Key("steps"), PathSegment::Index(index), PathSegment::Action];
            let remedy = "hide it before the divert, as no produce pipeline of that topic sees what is diverted";
            let egress = self.egress(path, format!("to `{side_topic}` by its divert"), remedy);
            let mut steps = self.chain.steps_before(self.index);
            steps.extend(self.chain.steps_of(self.pipeline).take_while(|earlier| !std::ptr::eq(*earlier, step)));
            self.check_side_topic(&egress, side_topic, &steps, leaks);
            for secret in self.routing.produce_secrets(side_topic) {
                self.check_egress(&egress, &Lineage::without_copies(&secret, &steps), leaks);
            }
        }
    }

    /// Checks a record that goes to a side topic after these steps.
    fn check_side_topic(&self, egress: &Egress, side_topic: &str, steps: &[&'a StepConfig], leaks: &mut Leaks) {
        if self.pipeline.direction == Direction::Produce {
            for secret in self.chain.secrets().iter().filter(|secret| !secret.is_decrypted()) {
                self.check_egress(egress, &Lineage::without_copies(secret, steps), leaks);
            }
        }
        for (secret, hider) in self.routing.fetch_secrets(self.topic) {
            let written = Lineage::without_copies(&secret, steps);
            for lineage in self.routing.delivered_lineages(&written, side_topic, hider, false) {
                self.check_egress(egress, &lineage, leaks);
            }
        }
    }

    /// Adds guards for what the transforms of a step `rules` copy before this chain or a `later` one hides it.
    fn guard_rule_copies(&self, later: Option<&Chain<'a>>, leaks: &mut Leaks) {
        for step in self.chain.steps_of(self.pipeline).filter(|step| step.effects.rules().is_some()) {
            let own = self.chain.secrets().into_iter().skip_while(|secret| !std::ptr::eq(secret.step, step));
            let hidden: Vec<_> = own.chain(later.into_iter().flat_map(Chain::secrets)).collect();
            // What this chain hides is hidden from all readers, so it is checked without a later one.
            let mut secrets = later.map_or_else(|| hidden.clone(), Chain::secrets);
            secrets.retain(hides_in_place);
            let transforms = Transforms {
                step,
                owner: self.pipeline.owner(),
                allow_clear: &self.pipeline.allow_clear,
                guarded: GuardedInput::Pipeline(self.index),
            };
            transforms.guard(&secrets, &hidden, leaks);
        }
    }

    /// Checks the columns and headers that the pipeline sets, at the end of its own chain or of a `later` one on fetch.
    fn check_copies(&self, later: Option<&Chain<'a>>, leaks: &mut Leaks) {
        self.guard_rule_copies(later, leaks);
        let assigns = |step: &StepConfig| !step.effects.assignments().is_empty() || step.effects.has_renames();
        let Some(first) = self.pipeline.steps.iter().position(assigns) else { return };
        let path = vec![PathSegment::Key("steps"), PathSegment::Index(first), PathSegment::Action];
        let later_steps = self.chain.steps().split_off(self.chain.steps_before(self.index + 1).len());
        for secret in later.unwrap_or(self.chain).secrets().iter().filter(|secret| secret.forbids_copies()) {
            let mut lineage = Lineage::without_copies(secret, &self.chain.steps_before(self.index));
            lineage.follow(self.chain.steps_of(self.pipeline));
            lineage.retain_copies();
            lineage.pass_secret_step();
            lineage.follow(later_steps.iter().copied().chain(later.into_iter().flat_map(Chain::steps)));
            lineage.retain_copies();
            for (copy, _) in lineage.clear_columns() {
                let egress = self.egress(path.clone(), format!("to its copy `{}`", copy.column), COPY_REMEDY);
                let mut of_copy = lineage.clone();
                of_copy.retain(|tainted| tainted.column == copy.column);
                self.check_egress(&egress, &of_copy, leaks);
            }
        }
    }
}
