//! Reads the `[[topology.node]]` tables.

use std::sync::Arc;

use weir_sql::Expression;

use super::dataflow::{LateRow, NodeConfig, NodeKind, SinkConfig, SourceConfig, StatefulConfig};
use super::step::{StepReader, step_keys};
use crate::document::declare::declare_table;
use crate::document::values::duration;
use crate::document::{Item, Table};
use crate::engine::config::{InputConfig, KeyFormat, OutputConfig, SubjectNameStrategy, input_keys, output_keys};
use crate::engine::errors::OnError;
use crate::operators;
use crate::operators::api::read::{LONGEST, VOLATILE, VOLATILE_REMEDY, named_expression};
use crate::operators::api::{Operator, OperatorKind, ReadOperator};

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

/// A node whose parents are known only by name so far.
pub(super) struct UnlinkedNode {
    pub config: NodeConfig,
    pub parent_names: Vec<String>,
}

/// Reads the nodes of one config.
pub(super) struct NodeReader<'a> {
    pub steps: &'a StepReader<'a>,
    pub operators: &'a [OperatorKind],
}

impl NodeReader<'_> {
    pub fn read(&self, table: &Table, on_error: OnError) -> Option<UnlinkedNode> {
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
        let (kind, parent_names) = self.read_kind(table);
        let node = NodeConfig { name: name?, parents: Vec::new(), steps, kind: kind?, late_row: LateRow::Record };
        if node.source().is_some_and(|source| source.input.key != KeyFormat::Registry) && node.reads_key_fields() {
            return table.problem("this source does not decode keys".to_owned(), "set input.key = \"registry\"");
        }
        Some(UnlinkedNode { config: node, parent_names: parent_names? })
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
                let operator_kind = self.operators.iter().find(|kind| kind.key.name == name);
                match operator_kind.map(|kind| (kind.read)(item)) {
                    Some(ReadOperator::OfNode(operator)) => (operator.map(stateful), from()),
                    Some(ReadOperator::WithSides(read)) => {
                        read.map(|(operator, sides)| (stateful(operator), sides)).unzip()
                    }
                    None if name == node_keys::sink.name => (item.table().as_ref().and_then(read_sink), from()),
                    None => (item.table().as_ref().and_then(read_source), Some(Vec::new())),
                }
            }
            [(one, _), (other, _), ..] => {
                // Reading `from` keeps it from being reported as an unknown key too.
                table.get(node_keys::from);
                (table.problem(format!("this node has both `{one}` and `{other}`"), "make two nodes of it"), None)
            }
        }
    }
}

fn read_source(table: &Table) -> Option<NodeKind> {
    let topics = table.require(source_keys::topics).and_then(|item| item.list(Item::name));
    let input = InputConfig::read(&table.section(source_keys::input));
    let timestamp = table.get(source_keys::timestamp).and_then(|item| named_expression("timestamp", item));
    let starts_at_end = table.value(source_keys::start, |item| item.choice(&STARTS_AT_END));
    let idle_timeout = table.value(source_keys::idle_timeout, duration).min(LONGEST);
    let max_future = table.value(source_keys::max_future, duration).min(LONGEST);
    let source = SourceConfig { topics: topics?, input, timestamp, starts_at_end, idle_timeout, max_future };
    Some(NodeKind::Source(Box::new(source)))
}

fn read_sink(table: &Table) -> Option<NodeKind> {
    let topic = table.require(sink_keys::topic).and_then(Item::name);
    let mut output = OutputConfig::read(table, "");
    // The topic is the topology's, so its schemas go where its readers look for them.
    let strategy = if let SubjectNameStrategy::Own(_) = output.subject_strategy {
        SubjectNameStrategy::Topic
    } else {
        output.subject_strategy
    };
    output.subject_strategy = SubjectNameStrategy::For(topic.clone()?, Box::new(strategy));
    Some(NodeKind::Sink(SinkConfig { topic: topic?, output }))
}
