//! A checked `[[topology.node]]`.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::engine::config::{InputConfig, NamedExpr, OutputConfig};
use crate::engine::effects::Metadata;
use crate::engine::step::StepConfig;
use crate::operators::api::{Keeps, Operator, OperatorEffects, OperatorInput, OperatorOutput, Window};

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
    Stateful(Box<StatefulConfig>),
    Sink(Box<SinkConfig>),
}

#[derive(Debug, Clone)]
pub struct SourceConfig {
    pub topics: Vec<String>,
    pub input: InputConfig,
    pub timestamp: Option<NamedExpr>,
    /// Whether it reads a table. The next node then keeps that, and is the only one to read this.
    pub is_table: bool,
    pub starts_at_end: bool,
    pub idle_timeout: Duration,
    pub max_future: Duration,
}

#[derive(Debug, Clone)]
pub struct StatefulConfig {
    pub operator: Arc<dyn Operator>,
    pub effects: OperatorEffects,
    /// How its output is read, if that has the records of a source.
    pub origin: Option<RecordOrigin>,
    /// The settings of the steps through which withdrawals come to it. Other steps would not repeat the rows.
    pub repeated_steps: Vec<Value>,
}

#[derive(Debug, Clone)]
pub struct RecordOrigin {
    pub input: InputConfig,
    pub topic: String,
}

#[derive(Debug, Clone)]
pub struct SinkConfig {
    pub topic: String,
    pub output: OutputConfig,
    pub key: Option<SinkKey>,
}

/// The key that a sink gives its records.
#[derive(Debug, Clone)]
pub struct SinkKey {
    pub columns: Vec<NamedExpr>,
    /// Whether it is one expression, and so no object of named columns.
    pub is_bare: bool,
    pub encoding: KeyEncoding,
}

#[derive(Debug, Clone)]
pub enum KeyEncoding {
    Text,
    /// It has the JSON text of each column.
    Json(Vec<NamedExpr>),
    Schema(OutputConfig),
}

impl StatefulConfig {
    pub fn new(operator: Arc<dyn Operator>) -> Self {
        Self { effects: operator.effects(), operator, origin: None, repeated_steps: Vec::new() }
    }

    /// Returns whether its output has values in their source's format.
    pub fn keeps_bytes(&self) -> bool {
        self.effects.inputs[0].keeps == Keeps::Bytes
    }
}

impl SinkKey {
    pub fn inputs(&self) -> impl Iterator<Item = &weir_sql::Input> {
        self.columns.iter().flat_map(|column| column.expression.inputs())
    }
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

    /// Returns whether the node is an operator whose output has other columns than its input.
    pub fn makes_results(&self) -> bool {
        self.stateful().is_some_and(|stateful| !matches!(stateful.effects.output, OperatorOutput::Unchanged))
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
            || self.sink().is_some_and(|sink| sink.output.converts() || sink.key.is_some())
    }

    /// Returns whether the node reads a field of a decoded key.
    pub fn reads_key_fields(&self) -> bool {
        let own: Vec<_> = match &self.kind {
            NodeKind::Source(source) => source.timestamp.iter().collect(),
            NodeKind::Stateful(stateful) => stateful.effects.inputs.iter().flat_map(OperatorInput::columns).collect(),
            NodeKind::Sink(sink) => sink.key.iter().flat_map(|key| &key.columns).collect(),
            NodeKind::Steps => Vec::new(),
        };
        let in_steps = self.steps.iter().flat_map(|step| step.effects.inputs());
        let mut inputs = own.into_iter().flat_map(|named| named.expression.inputs()).chain(in_steps);
        inputs.any(|input| matches!(Metadata::of(input), Some(Metadata::KeyField(_))))
    }
}
