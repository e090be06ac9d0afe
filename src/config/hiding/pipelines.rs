//! The side doors of pipelines: dead letters, diverted records, and copies of a column.

use super::leaks::{Door, Input, Leaks};
use super::routing::{Chain, Routing};
use super::secret::{Owner, Secret};
use super::trail::Trail;
use crate::config::findings::Turn;
use crate::config::{Direction, PipelineConfig};
use crate::engine::config::InputFormat;
use crate::engine::step::StepConfig;

pub fn find_leaks(routing: &Routing, leaks: &mut Leaks) {
    for topic in routing.topics() {
        let fetch_chains = routing.chains(&topic, Direction::Fetch);
        let produce_chains = routing.chains(&topic, Direction::Produce);
        for (chain, _) in produce_chains.iter().chain(&fetch_chains) {
            for (index, pipeline) in chain.pipelines.iter().copied() {
                let writer = Writer { routing, topic: &topic, chain, index, pipeline };
                writer.check_dead_letters(leaks);
                writer.check_diverts(leaks);
                writer.check_copies(None, leaks);
                if pipeline.direction == Direction::Produce {
                    fetch_chains.iter().for_each(|(later, _)| writer.check_copies(Some(later), leaks));
                }
            }
        }
    }
}

/// One pipeline in one chain of one topic.
struct Writer<'a> {
    routing: &'a Routing<'a>,
    topic: &'a str,
    chain: &'a Chain<'a>,
    index: usize,
    pipeline: &'a PipelineConfig,
}

impl<'a> Writer<'a> {
    fn door(&self, way: Vec<Turn>, destination: String, remedy: &str) -> Door<'a> {
        Door {
            owner: Owner::Pipeline(&self.pipeline.name),
            way,
            destination,
            remedy: remedy.to_owned(),
            allow_clear: &self.pipeline.allow_clear,
            allows_all: false,
            guarded: Some(Input::Pipeline(self.index)),
        }
    }

    fn judge(&self, door: &Door, trail: &Trail, leaks: &mut Leaks) {
        leaks.judge(door, trail, self.pipeline.input.formats.contains(&InputFormat::Arrow));
    }

    fn check_dead_letters(&self, leaks: &mut Leaks) {
        let Some(side_topic) = self.pipeline.written_dead_letter_topic() else { return };
        let remedy = "hide it in an earlier pipeline, use another on_error, or set dead_letter_raw = true if that topic is guarded";
        let door =
            self.door(vec![Turn::Key("dead_letter_topic")], format!("to its dead letters in `{side_topic}`"), remedy);
        let door = Door { allows_all: self.pipeline.dead_letter_raw, ..door };
        let steps = self.chain.steps_before(self.index);
        self.check_side_topic(&door, side_topic, &steps, leaks);
        for secret in self.chain.secrets().iter().filter(|secret| secret.is_decrypted()) {
            let trail = in_place(secret, &steps);
            if !trail.is_ahead() {
                self.judge(&door, &trail, leaks);
            }
        }
    }

    fn check_diverts(&self, leaks: &mut Leaks) {
        for (index, step) in self.pipeline.steps.iter().enumerate() {
            let Some(side_topic) = step.effects.diverts_to() else { continue };
            let way = vec![Turn::Key("steps"), Turn::Index(index), Turn::Action];
            let remedy = "hide it before the divert, as no produce pipeline of that topic sees what is diverted";
            let door = self.door(way, format!("to `{side_topic}` by its divert"), remedy);
            let mut steps = self.chain.steps_before(self.index);
            steps.extend(self.chain.steps_of(self.pipeline).take_while(|earlier| !std::ptr::eq(*earlier, step)));
            self.check_side_topic(&door, side_topic, &steps, leaks);
            for secret in self.routing.produce_secrets(side_topic) {
                self.judge(&door, &in_place(&secret, &steps), leaks);
            }
        }
    }

    /// Judges a record that goes to a side topic after these steps.
    fn check_side_topic(&self, door: &Door, side_topic: &str, steps: &[&'a StepConfig], leaks: &mut Leaks) {
        if self.pipeline.direction == Direction::Produce {
            for secret in self.chain.secrets().iter().filter(|secret| !secret.is_decrypted()) {
                self.judge(door, &in_place(secret, steps), leaks);
            }
        }
        for (secret, hider) in self.routing.fetch_secrets(self.topic) {
            for trail in self.routing.delivered(&in_place(&secret, steps), side_topic, hider, false) {
                self.judge(door, &trail, leaks);
            }
        }
    }

    /// Judges the columns and headers that it sets, at the end of its own chain or of a `later` one on fetch.
    fn check_copies(&self, later: Option<&Chain<'a>>, leaks: &mut Leaks) {
        let assigns = |step: &StepConfig| !step.effects.assignments().is_empty();
        let Some(first) = self.pipeline.steps.iter().position(assigns) else { return };
        let way = vec![Turn::Key("steps"), Turn::Index(first), Turn::Action];
        let rest = self.chain.steps().split_off(self.chain.steps_before(self.index + 1).len());
        for secret in later.unwrap_or(self.chain).secrets().iter().filter(|secret| secret.binds_copies()) {
            let mut trail = in_place(secret, &self.chain.steps_before(self.index));
            trail.follow(self.chain.steps_of(self.pipeline));
            trail.retain_copies();
            trail.pass_secret();
            trail.follow(rest.iter().copied().chain(later.into_iter().flat_map(Chain::steps)));
            trail.retain_copies();
            for (copy, _) in trail.clear() {
                let door = self.door(way.clone(), format!("to its copy `{}`", copy.at), COPY_REMEDY);
                let mut only = trail.clone();
                only.retain(|carrier| carrier.at == copy.at);
                self.judge(&door, &only, leaks);
            }
        }
    }
}

pub const COPY_REMEDY: &str = "hide the copy too, or make it after the step that hides";

/// A secret's own columns after some steps. A copy is either hidden in its own right, or judged as a copy.
fn in_place<'a>(secret: &'a Secret<'a>, steps: &[&'a StepConfig]) -> Trail<'a> {
    let mut trail = Trail::new(secret);
    trail.follow(steps.iter().copied());
    trail.retain(|carrier| !carrier.has_moved());
    trail
}
