//! `[[topology.node]]`.

use std::sync::Arc;
use std::time::Duration;

use weir_sql::Expression;

use super::step::{StepReader, step_keys};
use crate::document::declare::declare_table;
use crate::document::values::duration;
use crate::document::{Item, Table};
use crate::engine::config::{
    InputConfig, KeyFormat, NamedExpr, OutputConfig, SubjectNameStrategy, input_keys, output_keys,
};
use crate::engine::effects::Metadata;
use crate::engine::errors::OnError;
use crate::engine::step::StepConfig;
use crate::operators;
use crate::operators::api::read::{LONGEST, VOLATILE, VOLATILE_REMEDY, named_expression};
use crate::operators::api::{Operator, OperatorEffects, OperatorInput, OperatorKind, ReadOperator, Window};

const STARTS_AT_END: [(&str, bool); 2] = [("earliest", false), ("latest", true)];

declare_table! {
    pub(super) mod node_keys + operators {
        /// Names the node for `from`, and in metrics and errors.
        name: Text => Required("orders"),
        /// The node that this one reads, or several to merge. A source and a join have none.
        from: List(&Text) => RequiredAtTimes("orders"),
        /// Steps for the node's input. In a source or a join, they run on its output.
        steps: List(&step_keys::TABLE),
        /// Reads topics.
        source: source_keys::TABLE,
        /// Writes a topic.
        sink: sink_keys::TABLE,
    }
}

declare_table! {
    mod source_keys {
        /// The names of the topics to read.
        topics: List(&Text) => Required(["orders"]),
        /// How records are read.
        input: input_keys::TABLE,
        /// A SQL expression for the event time: a timestamp, or Unix milliseconds. By default the record's timestamp.
        timestamp: Text,
        /// Where the first launch starts to read.
        start: Choice(&STARTS_AT_END) => Default("earliest"),
        /// A partition that is read to its end and has had no record for this long holds no window open.
        idle_timeout: Scalar => Default("1m"),
        /// A record whose time is further ahead of the clock is bad.
        max_future: Scalar => Default("1h"),
    }
}

declare_table! {
    mod sink_keys + output_keys {
        /// The topic to write. weir creates it if it is missing.
        topic: Text => Required("revenue"),
    }
}

#[derive(Debug, Clone)]
pub struct NodeConfig {
    pub name: String,
    /// The indexes of the nodes that it reads. An operator with several sides has one for each side.
    pub parents: Vec<usize>,
    /// The steps, which run on the node's input. In a source or a join, they run on its output.
    pub steps: Vec<StepConfig>,
    pub kind: NodeKind,
    pub late_row: LateRow,
}

/// How much of a late row is written. The check on hiding lowers it, so that no hidden column gets out in one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LateRow {
    /// What the node would have kept of it.
    State,
    /// Its value, as the steps leave it.
    Value,
    /// Its value, its key and its headers.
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

    /// Returns whether the node is an operator with several sides, whose steps so run on its output.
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

    pub(super) fn reads_value(&self) -> bool {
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

/// Reads the nodes of one config.
pub(super) struct NodeReader<'a> {
    pub steps: &'a StepReader<'a>,
    pub operators: &'a [OperatorKind],
}

impl NodeReader<'_> {
    /// Reads a node, and returns it with the names of its parents.
    pub fn read(&self, table: &Table, on_error: OnError) -> Option<(NodeConfig, Vec<String>)> {
        let name = table.require(node_keys::name).and_then(Item::name);
        let step_tables = table.tables(node_keys::steps);
        let steps = self.steps.read_all(&step_tables, true, on_error, &mut Vec::new());
        if steps.iter().any(|step| step.effects.diverts_to().is_some()) {
            let remedy = "add a node with a filter, and a sink behind it";
            table.problem::<()>("a topology cannot divert".to_owned(), remedy);
        }
        if steps.iter().flat_map(|step| step.effects.expressions()).any(Expression::is_volatile) {
            table.problem::<()>(VOLATILE.to_owned(), VOLATILE_REMEDY);
        }
        let (kind, parents) = self.read_kind(table);
        let node = NodeConfig { name: name?, parents: Vec::new(), steps, kind: kind?, late_row: LateRow::Record };
        if node.source().is_some_and(|source| source.input.key != KeyFormat::Registry) && node.reads_key_fields() {
            return table.problem("this source does not decode keys".to_owned(), "set input.key = \"registry\"");
        }
        Some((node, parents?))
    }

    /// Reads what the node does, and the names of its parents.
    fn read_kind(&self, table: &Table) -> (Option<NodeKind>, Option<Vec<String>>) {
        let operator_keys = self.operators.iter().map(|kind| kind.key);
        let keys = [node_keys::source].into_iter().chain(operator_keys).chain([node_keys::sink]);
        let present: Vec<_> = keys.filter_map(|key| Some((key.name, table.get(key)?))).collect();
        let from = || table.require(node_keys::from).and_then(Item::texts);
        let stateful =
            |operator: Arc<dyn Operator>| NodeKind::Stateful(StatefulConfig { effects: operator.effects(), operator });
        match present[..] {
            [] => (Some(NodeKind::Steps), from()),
            [(name, item)] => {
                match self.operators.iter().find(|kind| kind.key.name == name).map(|it| (it.read)(item)) {
                    Some(ReadOperator::OfNode(operator)) => (operator.map(stateful), from()),
                    Some(ReadOperator::WithSides(read)) => {
                        read.map(|(operator, sides)| (stateful(operator), sides)).unzip()
                    }
                    None if name == node_keys::sink.name => (item.table().as_ref().and_then(sink), from()),
                    None => (item.table().as_ref().and_then(source), Some(Vec::new())),
                }
            }
            [(one, _), (other, _), ..] => {
                table.get(node_keys::from);
                (table.problem(format!("this node has both `{one}` and `{other}`"), "make two nodes of it"), None)
            }
        }
    }
}

fn source(table: &Table) -> Option<NodeKind> {
    let topics = table.require(source_keys::topics).and_then(|item| item.list(Item::name));
    let input = InputConfig::read(&table.section(source_keys::input));
    let timestamp = table.get(source_keys::timestamp).and_then(|item| named_expression("timestamp", item));
    let starts_at_end = table.value(source_keys::start, |item| item.choice(&STARTS_AT_END));
    let idle_timeout = table.value(source_keys::idle_timeout, duration).min(LONGEST);
    let max_future = table.value(source_keys::max_future, duration).min(LONGEST);
    let source = SourceConfig { topics: topics?, input, timestamp, starts_at_end, idle_timeout, max_future };
    Some(NodeKind::Source(Box::new(source)))
}

fn sink(table: &Table) -> Option<NodeKind> {
    let topic = table.require(sink_keys::topic).and_then(Item::name);
    let mut output = OutputConfig::read(table, "");
    // The topic is the topology's, so its schemas go where its readers look for them.
    let strategy =
        if let SubjectNameStrategy::Own(_) = output.naming { SubjectNameStrategy::Topic } else { output.naming };
    output.naming = SubjectNameStrategy::For(topic.clone()?, Box::new(strategy));
    Some(NodeKind::Sink(SinkConfig { topic: topic?, output }))
}
