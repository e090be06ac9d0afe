//! A checked `[[topology.node]]`.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::config::{InputConfig, NamedExpr, OutputConfig};
use crate::engine::effects::Metadata;
use crate::engine::step::StepConfig;
use crate::operators::api::{Operator, OperatorEffects, OperatorInput, Window};

#[derive(Debug, Clone)]
pub struct NodeConfig {
    pub name: String,
    /// The indexes of the nodes that this one reads. An operator with several sides has one for each side.
    pub parents: Vec<usize>,
    /// The steps, which run on the node's input. In a source or a join, they run on its output.
    pub steps: Vec<StepConfig>,
    pub kind: NodeKind,
    pub late_row: LateRow,
}

/// The part of a late row that is written. The hiding check lowers it, so that no hidden column gets out in one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LateRow {
    /// The columns that the node would have kept in its state.
    State,
    /// The row's value, as the steps leave it.
    Value,
    /// The row's value, key and headers.
    Record,
}

#[derive(Debug, Clone)]
pub enum NodeKind {
    Source(Box<SourceConfig>),
    Steps,
    Stateful(StatefulConfig),
    Sink(SinkConfig),
}

#[derive(Debug, Clone)]
pub struct SourceConfig {
    pub topics: Vec<String>,
    pub input: InputConfig,
    pub timestamp: Option<NamedExpr>,
    pub starts_at_end: bool,
    pub idle_timeout: Duration,
    pub max_future: Duration,
}

#[derive(Debug, Clone)]
pub struct StatefulConfig {
    pub operator: Arc<dyn Operator>,
    pub effects: OperatorEffects,
}

#[derive(Debug, Clone)]
pub struct SinkConfig {
    pub topic: String,
    pub output: OutputConfig,
}

impl NodeConfig {
    pub fn source(&self) -> Option<&SourceConfig> {
        if let NodeKind::Source(source) = &self.kind { Some(source) } else { None }
    }

    pub fn stateful(&self) -> Option<&StatefulConfig> {
        if let NodeKind::Stateful(stateful) = &self.kind { Some(stateful) } else { None }
    }

    pub fn sink(&self) -> Option<&SinkConfig> {
        if let NodeKind::Sink(sink) = &self.kind { Some(sink) } else { None }
    }

    pub fn is_stateful(&self) -> bool {
        self.stateful().is_some()
    }

    /// Returns whether the node is an operator with several sides, as a join is. Its steps then run on its output.
    pub fn has_sides(&self) -> bool {
        self.stateful().is_some_and(|stateful| stateful.effects.inputs.len() > 1)
    }

    /// Returns what a stateful node keeps of the rows on one side.
    pub fn input(&self, side: u8) -> Option<&OperatorInput> {
        self.stateful()?.effects.inputs.get(usize::from(side))
    }

    pub fn window(&self) -> Option<Window> {
        self.stateful()?.effects.window
    }

    pub fn reads_value(&self) -> bool {
        self.is_stateful()
            || self.steps.iter().any(|step| step.effects.reads_value())
            || self.source().is_some_and(|source| source.timestamp.is_some())
            || self.sink().is_some_and(|sink| sink.output.converts())
    }

    /// Returns whether the node reads a field of a decoded key.
    pub fn reads_key_fields(&self) -> bool {
        let own: Vec<_> = match &self.kind {
            NodeKind::Source(source) => source.timestamp.iter().collect(),
            NodeKind::Stateful(stateful) => stateful.effects.inputs.iter().flat_map(OperatorInput::columns).collect(),
            NodeKind::Steps | NodeKind::Sink(_) => Vec::new(),
        };
        let in_steps = self.steps.iter().flat_map(|step| step.effects.inputs());
        let mut inputs = own.into_iter().flat_map(|named| named.expression.inputs()).chain(in_steps);
        inputs.any(|input| matches!(Metadata::of(input), Some(Metadata::KeyField(_))))
    }
}
