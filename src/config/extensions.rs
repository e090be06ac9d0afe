//! The steps and processors that a program adds to weir.

use serde::de::DeserializeOwned;

use crate::document::declare::{Key, Kind, Presence};
use crate::engine::step::Step;
use crate::operators::api::OperatorKind;
use crate::operators::processor::{self, Processor};
use crate::steps::{StepKind, custom};
use crate::{operators, steps};

/// The keys of a step's or a node's table that do not name its kind.
const RESERVED: [&str; 8] = ["name", "on_error", "optional", "allow_clear", "from", "steps", "source", "sink"];

/// A program's own steps and processors, by the names under which a config uses them.
///
/// Pass it to [`main`](crate::main), or set it in the [`Overrides`](crate::Overrides) with which a config is loaded.
#[derive(Clone, Default)]
#[must_use]
pub struct Extensions {
    steps: Vec<StepKind>,
    processors: Vec<OperatorKind>,
}

impl Extensions {
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers a step. A config writes it as `{ NAME = … }`, and weir deserializes an `S` from that value.
    ///
    /// It takes the place of any step of the same name, so a later weir with such a step of its own changes nothing.
    ///
    /// # Panics
    ///
    /// If the name is a key that every step or node has, such as `name` or `on_error`.
    pub fn step<S: Step + DeserializeOwned>(mut self, name: &'static str) -> Self {
        self.steps.retain(|kind| kind.key.name != name);
        self.steps.push(StepKind { key: key(name, "A step of this program."), read: custom::read::<S> });
        self
    }

    /// Registers a processor. A topology's node has it as `NAME = …`, and weir deserializes a `P` from that value.
    ///
    /// It takes the place of any operator of the same name.
    ///
    /// # Panics
    ///
    /// If the name is a key that every step or node has, such as `name` or `from`.
    pub fn processor<P: Processor + DeserializeOwned>(mut self, name: &'static str) -> Self {
        self.processors.retain(|kind| kind.key.name != name);
        self.processors
            .push(OperatorKind { key: key(name, "A processor of this program."), read: processor::read::<P> });
        self
    }

    /// Returns every kind of step: the built-in ones, and then the program's own.
    pub(crate) fn step_kinds(&self) -> Vec<StepKind> {
        let is_replaced = |kind: &StepKind| self.steps.iter().any(|own| own.key.name == kind.key.name);
        steps::BUILT_IN.iter().filter(|kind| !is_replaced(kind)).chain(&self.steps).copied().collect()
    }

    /// Returns every kind of operator: the built-in ones, and then the program's own.
    pub(crate) fn operator_kinds(&self) -> Vec<OperatorKind> {
        let is_replaced = |kind: &OperatorKind| self.processors.iter().any(|own| own.key.name == kind.key.name);
        operators::BUILT_IN.iter().filter(|kind| !is_replaced(kind)).chain(&self.processors).copied().collect()
    }

    pub(crate) fn step_keys(&self) -> impl Iterator<Item = Key> {
        self.steps.iter().map(|kind| kind.key)
    }

    pub(crate) fn processor_keys(&self) -> impl Iterator<Item = Key> {
        self.processors.iter().map(|kind| kind.key)
    }
}

fn key(name: &'static str, doc: &'static str) -> Key {
    assert!(!RESERVED.contains(&name), "`{name}` is a key of every step or node");
    Key { name, doc, kind: Kind::Any, presence: Presence::Optional }
}
