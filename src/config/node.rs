//! Reads the `[[topology.node]]` tables.

use serde::de::IgnoredAny;
use serde_json::Value;
use weir_sql::Expression;

use super::dataflow::{
    KeyEncoding, LateRow, NodeConfig, NodeKind, SinkConfig, SinkKey, SourceConfig, StatefulConfig, TableConfig,
};
use super::step::{StepReader, step_keys};
use crate::document::declare::declare_table;
use crate::document::values::duration;
use crate::document::{Item, Table, suggest};
use crate::engine::config::{
    InputConfig, KeyFormat, NamedExpr, OutputConfig, OutputFormat, REGISTER_MODES, SubjectNameStrategy, input_keys,
    output_keys,
};
use crate::engine::errors::OnError;
use crate::operators;
use crate::operators::api::read::{
    LONGEST, VOLATILE, VOLATILE_REMEDY, check_names, derive, named_columns, named_expression,
};
use crate::operators::api::{OperatorKind, ReadOperator};

const STARTS_AT_END: [(&str, bool); 2] = [("earliest", false), ("latest", true)];

/// The formats of a sink's key. A string has no output format.
const KEY_FORMATS: [(&str, Option<OutputFormat>); 5] = [
    ("string", None),
    ("json", Some(OutputFormat::Json)),
    ("avro", Some(OutputFormat::Avro)),
    ("protobuf", Some(OutputFormat::Protobuf)),
    ("json-schema", Some(OutputFormat::JsonSchema)),
];

declare_table! {
    pub(super) mod node_keys + operators {
        /// Names the node for `from`, and in metrics and errors.
        name: Text => Required("orders"),
        /// The node or table that this one reads, or several to merge. A source and a join have none.
        from: List(&Text) => RequiredAtTimes("orders"),
        /// Steps for the node's input. In a source or a join, they run on its output.
        steps: List(&step_keys::TABLE),
        /// Reads topics, or a table.
        source: source_keys::TABLE,
        /// Writes a topic.
        sink: sink_keys::TABLE,
    }
}

declare_table! {
    mod source_keys {
        /// The names of the topics to read.
        topics: List(&Text) => RequiredAtTimes(["orders"]),
        /// The `[[table]]` to read, in place of `topics` and `input`. Later nodes see each row that it replaces withdrawn.
        table: Text,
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
        /// The records' new key: a SQL expression, a list of columns, or names with SQL expressions.
        key: Either(&[List(&Text), DottedMap(&Text)]),
        /// How the key is written. By default an expression is a string, and named columns are JSON.
        key_format: Choice(&KEY_FORMATS),
        /// The subject of the key's schema. By default `<topic>-key`.
        key_subject: Text,
        /// As `register`, for the key's schema.
        key_register: Choice(&REGISTER_MODES) => Default("auto"),
    }
}

/// A node whose parents are known only by name so far.
pub(super) struct UnlinkedNode {
    pub config: NodeConfig,
    pub parent_names: Vec<String>,
    /// The settings of each step that decide what it does to a row.
    pub step_settings: Vec<Value>,
}

impl UnlinkedNode {
    /// Makes a node that has no steps.
    pub fn new(name: String, kind: NodeKind, parent_names: Vec<String>) -> Self {
        let config = NodeConfig { name, parents: Vec::new(), steps: Vec::new(), kind, late_row: LateRow::Record };
        Self { config, parent_names, step_settings: Vec::new() }
    }
}

/// Reads the nodes of one config.
pub(super) struct NodeReader<'a> {
    pub steps: &'a StepReader<'a>,
    pub operators: &'a [OperatorKind],
    pub tables: &'a [TableConfig],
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
        // A step that has a problem would note it again.
        let items = table.get(node_keys::steps).filter(|_| node.steps.len() == step_tables.len());
        let step_settings = items.into_iter().flat_map(Item::one_or_many).filter_map(step_settings).collect();
        Some(UnlinkedNode { config: node, parent_names: parent_names?, step_settings })
    }

    /// Makes the source of a table that a node names as its parent. It has every default.
    pub fn source_of(&self, name: &str, reader: &Table) -> Option<UnlinkedNode> {
        let table = self.tables.iter().find(|table| table.name == name)?;
        if let Some(node) = reader.get(node_keys::name) {
            node.refers_to("table", name);
        }
        Some(UnlinkedNode::new(name.to_owned(), source(&reader.empty(node_keys::source), Some(table))?, Vec::new()))
    }

    fn read_source(&self, table: &Table) -> Option<NodeKind> {
        let Some(item) = table.get(source_keys::table) else { return source(table, None) };
        let name = item.text()?;
        let found = self.tables.iter().find(|table| table.name == name).or_else(|| {
            let remedy = suggest(&name, self.tables.iter().map(|table| table.name.as_str()));
            item.problem(format!("no table is named `{name}`"), remedy.as_deref().unwrap_or("add a [[table]]"))
        })?;
        item.refers_to("table", &name);
        source(table, Some(found))
    }

    /// Reads what the node does, and the names of its parents.
    fn read_kind(&self, table: &Table) -> (Option<NodeKind>, Option<Vec<String>>) {
        let operator_keys = self.operators.iter().map(|kind| kind.key);
        let keys = [node_keys::source].into_iter().chain(operator_keys).chain([node_keys::sink]);
        let present: Vec<_> = keys.filter_map(|key| Some((key.name, table.get(key)?))).collect();
        let from = || table.require(node_keys::from).and_then(Item::texts);
        let stateful = |operator| NodeKind::Stateful(Box::new(StatefulConfig::new(operator)));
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
                    None => (item.table().as_ref().and_then(|table| self.read_source(table)), Some(Vec::new())),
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

fn step_settings(step: Item) -> Option<Value> {
    let (IgnoredAny, mut settings) = step.deserialize()?;
    settings
        .as_object_mut()?
        .retain(|key, _| ![step_keys::name.name, step_keys::on_error.name].contains(&key.as_str()));
    Some(settings)
}

/// Reads a source of topics, or of the table that it `fills`.
fn source(table: &Table, fills: Option<&TableConfig>) -> Option<NodeKind> {
    let (topics, input) = match fills {
        Some(fills) => (Some(vec![fills.topic.clone()]), fills.input.clone()),
        None => {
            let topics = table.require(source_keys::topics).and_then(|item| item.list(Item::name));
            (topics, InputConfig::read(&table.section(source_keys::input)))
        }
    };
    let is_table = fills.is_some();
    let timestamp = table.get(source_keys::timestamp).and_then(|item| named_expression("timestamp", item));
    let starts_at_end = !is_table && table.value(source_keys::start, |item| item.choice(&STARTS_AT_END));
    let idle_timeout = table.value(source_keys::idle_timeout, duration).min(LONGEST);
    let max_future = table.value(source_keys::max_future, duration).min(LONGEST);
    let source = SourceConfig { topics: topics?, input, timestamp, is_table, starts_at_end, idle_timeout, max_future };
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
    let key = table.get(sink_keys::key).map(|item| read_key(table, item, topic.as_deref().unwrap_or_default()));
    if key.is_some() && output.format == Some(OutputFormat::Arrow) {
        return table.problem("an Arrow stream holds many rows, so it has no `key`".to_owned(), "use another format");
    }
    let key = key.map_or(Some(None), |key| key.map(Some))?;
    output.subject_strategy = SubjectNameStrategy::For(topic.clone()?, Box::new(strategy));
    Some(NodeKind::Sink(Box::new(SinkConfig { topic: topic?, output, key })))
}

fn read_key(sink: &Table, item: Item, topic: &str) -> Option<SinkKey> {
    let is_bare = !item.is_table() && !item.is_list();
    let columns = if is_bare { named_expression("key", item).map(|key| vec![key]) } else { named_columns(item) };
    let default = (!is_bare).then_some(OutputFormat::Json);
    let format = sink.get(sink_keys::key_format).map_or(Some(default), |item| item.choice(&KEY_FORMATS))?;
    let columns = columns?;
    check_names(sink, columns.iter().map(|column| column.name.as_str()))?;
    let encoding = match format {
        _ if columns.is_empty() => return item.problem("`key` is empty".to_owned(), "name a column, or remove it"),
        None if columns.len() > 1 => {
            return item.problem("a string key is one expression".to_owned(), "join the columns with concat_ws");
        }
        None => KeyEncoding::Text,
        Some(OutputFormat::Json) => {
            let texts = columns.iter().map(|column| {
                let expression = derive(item, &format!("to_json({}\n)", column.expression.text()))?;
                Some(NamedExpr { expression, ..column.clone() })
            });
            KeyEncoding::Json(texts.collect::<Option<_>>()?)
        }
        Some(_) => {
            let subject = sink.get(sink_keys::key_subject).map_or(Some(format!("{topic}-key")), Item::text)?;
            let strategy = SubjectNameStrategy::For(topic.to_owned(), Box::new(SubjectNameStrategy::Given(subject)));
            let register = sink.value(sink_keys::key_register, |item| item.choice(&REGISTER_MODES));
            KeyEncoding::Schema(OutputConfig { format, subject_strategy: strategy, register, compression: None })
        }
    };
    Some(SinkKey { columns, is_bare, encoding })
}
