//! `[[topology.node]]`.

use std::time::Duration;

use weir_sql::{AggregateCall, Expression};

use super::formats::{InputConfig, KeyFormat, OutputConfig, SubjectNameStrategy, input_keys, output_keys};
use super::step::{self, StepConfig};
use super::{Action, Direction, Metadata, OnError};
use crate::document::declare::{Key, declare_table};
use crate::document::values::duration;
use crate::document::{Item, Table, suggest};

/// Far beyond any real window, and small enough for sums of times not to overflow.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

/// The default `grace` where no result waits for it, in milliseconds.
const GRACE_FOR_UPDATES: i64 = 24 * 3_600_000;

pub const WINDOW_COLUMNS: [&str; 2] = ["window_start", "window_end"];

const STARTS_AT_END: [(&str, bool); 2] = [("earliest", false), ("latest", true)];
const IS_FINAL: [(&str, bool); 2] = [("updates", false), ("final", true)];
const IS_LEFT: [(&str, bool); 2] = [("inner", false), ("left", true)];

declare_table! {
    pub(super) mod node_keys {
        /// Names the node for `from`, and in metrics and errors.
        name: Text => Required("orders"),
        /// The node that this one reads, or several to merge. A source and a join have none.
        from: List(&Text) => RequiredAtTimes("orders"),
        /// Steps for the node's input. In a source or a join, they run on its output.
        steps: List(&step::step_keys::TABLE),
        /// Reads topics.
        source: source_keys::TABLE,
        /// Aggregates rows by key, and by window if it has one.
        group_by: group_by_keys::TABLE,
        /// Pairs the rows of two nodes whose keys are equal and whose times are close.
        join: join_keys::TABLE,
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
    mod stateful_keys {
        /// How long after its end a window takes rows. By default the window's length, and for updates at least 24 hours.
        grace: Scalar,
        /// With false, state is kept for each partition, for input that is partitioned by the key already.
        shuffle: Boolean => Default(true),
    }
}

declare_table! {
    mod group_by_keys + stateful_keys {
        /// What to group by: a list of columns, or names with SQL expressions. With none there is one group.
        keys: Either(&[List(&Text), DottedMap(&Text)]),
        /// The result's columns: names, each with a call such as `count(*)` or `sum(amount)`.
        aggregates: DottedMap(&Text) => Required({ n = "count(*)" }),
        /// The length of tumbling windows. It adds the columns `window_start` and `window_end`.
        window: Scalar,
        /// Whether a group's values come out at each commit, or once when its window closes.
        emit: Choice(&IS_FINAL) => Default("updates"),
    }
}

declare_table! {
    mod join_keys + stateful_keys {
        /// The node on the left side.
        left: Text => Required("orders"),
        /// The node on the right side.
        right: Text => Required("orders"),
        /// The left side's key: a SQL expression, or a list of them.
        left_key: List(&Text) => Required("id"),
        /// The right side's key, with as many parts as the left's.
        right_key: List(&Text) => Required("id"),
        /// How far apart the times of a pair may be.
        window: Scalar => Required("10m"),
        /// With "left", a left row that finds no partner comes out with nulls.
        r#type: Choice(&IS_LEFT) => Default("inner"),
        /// Goes before the names of the left side's columns.
        left_prefix: Text => Default("left_"),
        /// Goes before the names of the right side's columns.
        right_prefix: Text => Default("right_"),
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
    /// Places among the topology's nodes. A join has its left and its right.
    pub parents: Vec<usize>,
    /// They run on what `from` gives, and in a source or join, which have no `from`, on what that gives.
    pub steps: Vec<StepConfig>,
    pub kind: NodeKind,
    pub late_row: LateRow,
}

/// How much of a late row is written. The check on hiding lowers it, so that no hidden column gets out that way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LateRow {
    /// What the node would have kept of it.
    State,
    /// Its value, as the steps leave it.
    Value,
    /// That, with its key and headers.
    Record,
}

#[derive(Debug, Clone)]
pub enum NodeKind {
    Source(Box<SourceConfig>),
    Steps,
    GroupBy(GroupByConfig),
    Join(JoinConfig),
    Sink(SinkConfig),
}

/// An expression, with its name and its text.
#[derive(Debug, Clone)]
pub struct Named {
    pub name: String,
    pub text: String,
    pub expression: Expression,
}

#[derive(Debug, Clone)]
pub struct SourceConfig {
    pub topics: Vec<String>,
    pub input: InputConfig,
    pub timestamp: Option<Named>,
    pub starts_at_end: bool,
    pub idle_timeout: Duration,
    pub max_future: Duration,
}

/// In milliseconds.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub size: i64,
    pub grace: i64,
    /// What the grace may shrink to when the state nears `max_state`.
    pub least_grace: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    BoolAnd,
    BoolOr,
    Spread { of_sample: bool, is_root: bool },
}

#[derive(Debug, Clone)]
pub struct GroupByConfig {
    pub keys: Vec<Named>,
    /// Each with its argument.
    pub aggregates: Vec<(Function, Named)>,
    pub window: Option<Window>,
    pub is_final: bool,
    pub shuffles: bool,
}

#[derive(Debug, Clone)]
pub struct JoinConfig {
    /// Of the left side and the right, as are the prefixes.
    pub keys: [Vec<Named>; 2],
    pub prefixes: [String; 2],
    pub window: Window,
    pub is_left: bool,
    pub shuffles: bool,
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

    pub fn sink(&self) -> Option<&SinkConfig> {
        if let NodeKind::Sink(sink) = &self.kind { Some(sink) } else { None }
    }

    pub fn shuffles(&self) -> bool {
        match &self.kind {
            NodeKind::GroupBy(group) => group.shuffles,
            NodeKind::Join(join) => join.shuffles,
            _ => false,
        }
    }

    pub fn window(&self) -> Option<Window> {
        match &self.kind {
            NodeKind::GroupBy(group) => group.window,
            NodeKind::Join(join) => Some(join.window),
            _ => None,
        }
    }

    pub fn is_stateful(&self) -> bool {
        matches!(self.kind, NodeKind::GroupBy(_) | NodeKind::Join(_))
    }

    pub(super) fn reads_value(&self) -> bool {
        self.is_stateful()
            || self.steps.iter().any(|step| step.action.reads_value())
            || self.source().is_some_and(|source| source.timestamp.is_some())
            || self.sink().is_some_and(|sink| sink.output.converts())
    }

    /// Whether it reads a field of a decoded key.
    pub fn reads_key_fields(&self) -> bool {
        let own: Vec<_> = match &self.kind {
            NodeKind::Source(source) => source.timestamp.iter().collect(),
            NodeKind::GroupBy(group) => {
                group.keys.iter().chain(group.aggregates.iter().map(|(_, named)| named)).collect()
            }
            NodeKind::Join(join) => join.keys.iter().flatten().collect(),
            _ => Vec::new(),
        };
        let in_steps = self.steps.iter().flat_map(|step| step.action.inputs());
        let mut inputs = own.into_iter().flat_map(|named| named.expression.inputs()).chain(in_steps);
        inputs.any(|input| matches!(Metadata::of(input), Some(Metadata::KeyField(_))))
    }
}

/// With the names of its parents.
pub(super) fn read(table: &Table, on_error: OnError) -> Option<(NodeConfig, Vec<String>)> {
    let (name, step_tables) = (table.require(node_keys::name).and_then(Item::name), table.tables(node_keys::steps));
    let steps = step::read_all(&step_tables, Direction::Produce, on_error, &mut Vec::new());
    if steps.iter().any(|step| matches!(step.action, Action::Divert { .. })) {
        table.problem::<()>("a topology cannot divert".to_owned(), "add a node with a filter, and a sink behind it");
    }
    if steps.iter().flat_map(|step| step.action.expressions()).any(Expression::is_volatile) {
        table.problem::<()>(VOLATILE.to_owned(), "use __timestamp, or hash a field");
    }
    let kinds = [node_keys::source, node_keys::group_by, node_keys::join, node_keys::sink];
    let kinds = kinds.into_iter().filter_map(|kind| Some((kind.name, table.get(kind)?)));
    let from = || table.require(node_keys::from).and_then(Item::texts);
    let (kind, parents) = match kinds.collect::<Vec<_>>()[..] {
        [] => (Some(NodeKind::Steps), from()),
        [("source", item)] => (item.table().as_ref().and_then(source), Some(Vec::new())),
        [("group_by", item)] => (item.table().as_ref().and_then(group_by), from()),
        [("join", item)] => {
            let table = item.table()?;
            let sides = [join_keys::left, join_keys::right].map(|side| table.require(side).and_then(Item::text));
            (join(&table), sides.into_iter().collect())
        }
        [(_, item)] => (item.table().as_ref().and_then(sink), from()),
        [(one, _), (other, _), ..] => {
            table.get(node_keys::from);
            return table.problem(format!("this node has both `{one}` and `{other}`"), "make two nodes of it");
        }
    };
    let node = NodeConfig { name: name?, parents: Vec::new(), steps, kind: kind?, late_row: LateRow::Record };
    if node.source().is_some_and(|source| source.input.key != KeyFormat::Registry) && node.reads_key_fields() {
        return table.problem("this source does not decode keys".to_owned(), "set input.key = \"registry\"");
    }
    Some((node, parents?))
}

const VOLATILE: &str = "now() and random() may not feed a topology: a replay would give other results";

fn named(name: &str, item: Item, expression: Expression) -> Option<Named> {
    if expression.is_volatile() {
        return item.problem(VOLATILE.to_owned(), "use __timestamp, or hash a field");
    }
    Some(Named { name: name.to_owned(), text: item.text()?, expression })
}

fn source(table: &Table) -> Option<NodeKind> {
    let topics = table.require(source_keys::topics).and_then(|item| item.list(Item::name));
    let input = InputConfig::read(&table.section(source_keys::input));
    let timestamp =
        table.get(source_keys::timestamp).and_then(|item| named("timestamp", item, step::expression(item)?));
    let starts_at_end = table.value(source_keys::start, |item| item.choice(&STARTS_AT_END));
    let idle_timeout = table.value(source_keys::idle_timeout, duration).min(LONGEST);
    let max_future = table.value(source_keys::max_future, duration).min(LONGEST);
    Some(NodeKind::Source(Box::new(SourceConfig {
        topics: topics?,
        input,
        timestamp,
        starts_at_end,
        idle_timeout,
        max_future,
    })))
}

fn sink(table: &Table) -> Option<NodeKind> {
    let (topic, mut output) = (table.require(sink_keys::topic).and_then(Item::name), OutputConfig::read(table, ""));
    // The topic is the topology's, so its schemas go where its readers look for them.
    let naming =
        if let SubjectNameStrategy::Own(_) = output.naming { SubjectNameStrategy::Topic } else { output.naming };
    output.naming = SubjectNameStrategy::For(topic.clone()?, Box::new(naming));
    Some(NodeKind::Sink(SinkConfig { topic: topic?, output }))
}

fn window(table: &Table, size: Option<Item>, emits_updates: bool) -> Option<Window> {
    let milliseconds = |item: Item| Some(duration(item)?.min(LONGEST).as_millis() as i64);
    let is_zero =
        |item: &Item| item.scalar_text().is_some_and(|text| matches!(text.as_str(), "0" | "0s" | "0ms" | "0m"));
    let grace =
        table.get(stateful_keys::grace).and_then(|item| if is_zero(&item) { Some(0) } else { milliseconds(item) });
    let size = milliseconds(size?)?;
    let default = if emits_updates { size.max(GRACE_FOR_UPDATES) } else { size };
    Some(Window { size, grace: grace.unwrap_or(default), least_grace: grace.unwrap_or(size) })
}

fn group_by(table: &Table) -> Option<NodeKind> {
    let keys = table.get(group_by_keys::keys).map_or(Some(Vec::new()), keys);
    let aggregates = table.require(group_by_keys::aggregates).and_then(|item| {
        let read: Vec<_> = item.dotted_entries().iter().map(|(name, item)| aggregate(name, *item)).collect();
        if read.is_empty() {
            item.problem("there is no aggregate".to_owned(), "add n = \"count(*)\"")
        } else {
            read.into_iter().collect()
        }
    });
    let is_final = table.value(group_by_keys::emit, |item| item.choice(&IS_FINAL));
    let window = window(table, table.get(group_by_keys::window), !is_final);
    let shuffles = table.flag(stateful_keys::shuffle);
    if !table.has(group_by_keys::window) && (is_final || table.has(stateful_keys::grace)) {
        return table.problem("`grace` and emit = \"final\" need a window".to_owned(), "add window = \"1m\"");
    }
    let group = GroupByConfig { keys: keys?, aggregates: aggregates?, window, is_final, shuffles };
    let own = group.keys.iter().chain(group.aggregates.iter().map(|(_, named)| named)).map(|named| named.name.as_str());
    let columns: Vec<_> = own.chain(window.iter().flat_map(|_| WINDOW_COLUMNS)).collect();
    match (1..columns.len()).find(|index| columns[..*index].contains(&columns[*index])) {
        Some(twice) => table.problem(format!("two columns would be named `{}`", columns[twice]), "rename one"),
        None => Some(NodeKind::GroupBy(group)),
    }
}

/// A table of names and expressions, or a list of columns, each named after its path's last part.
fn keys(item: Item) -> Option<Vec<Named>> {
    let key = |name: &str, item: Item| named(name, item, step::expression(item)?);
    if item.is_table() {
        return item.dotted_entries().iter().map(|(name, item)| key(name, *item)).collect();
    }
    let column = |item: Item| match item.text()? {
        text if text.chars().all(|each| each.is_alphanumeric() || "._".contains(each)) => {
            key(text.rsplit('.').next()?, item)
        }
        _ => item
            .problem("a key that is an expression needs a name".to_owned(), "write keys = { name = \"expression\" }"),
    };
    item.one_or_many().into_iter().map(column).collect()
}

fn aggregate(name: &str, item: Item) -> Option<(Function, Named)> {
    let spread = |of_sample, is_root| Function::Spread { of_sample, is_root };
    let functions = [
        ("count", Function::Count),
        ("sum", Function::Sum),
        ("avg", Function::Avg),
        ("min", Function::Min),
        ("max", Function::Max),
        ("bool_and", Function::BoolAnd),
        ("bool_or", Function::BoolOr),
        ("var", spread(true, false)),
        ("var_samp", spread(true, false)),
        ("var_pop", spread(false, false)),
        ("stddev", spread(true, true)),
        ("stddev_samp", spread(true, true)),
        ("stddev_pop", spread(false, true)),
    ];
    let remedy = "write one call, and compute on its result with with_columns in a later node";
    let call = AggregateCall::parse(&item.text()?)
        .map_or_else(|error| item.problem(format!("invalid SQL: {error}"), remedy), Some)?;
    let Some((_, function)) = functions.iter().find(|(known, _)| *known == call.function) else {
        let known = functions.map(|(known, _)| known);
        let remedy =
            suggest(&call.function, known.into_iter()).unwrap_or_else(|| format!("use one of {}", known.join(", ")));
        return item.problem(format!("there is no aggregate `{}`", call.function), &remedy);
    };
    Some((*function, named(name, item, call.argument)?))
}

fn join(table: &Table) -> Option<NodeKind> {
    let key = |side: Key| table.require(side)?.list(|item| named(side.name, item, step::expression(item)?));
    let [left, right] = [join_keys::left_key, join_keys::right_key].map(key);
    let prefixes = [join_keys::left_prefix, join_keys::right_prefix].map(|prefix| table.value(prefix, Item::text));
    let is_left = table.value(join_keys::r#type, |item| item.choice(&IS_LEFT));
    let window = window(table, table.require(join_keys::window), false);
    let shuffles = table.flag(stateful_keys::shuffle);
    let keys = [left?, right?];
    if keys[0].len() != keys[1].len() {
        return table.problem("the two sides have different numbers of keys".to_owned(), "list as many for each");
    }
    Some(NodeKind::Join(JoinConfig { keys, prefixes, window: window?, is_left, shuffles }))
}
