//! `[[topology.node]]`.

use std::time::Duration;

use weir_sql::{AggregateCall, Expression};

use super::document::{Item, Table, suggest};
use super::formats::{InputConfig, KeyFormat, Naming, OutputConfig};
use super::limits::duration;
use super::step::{self, StepConfig};
use super::{Action, Direction, Metadata, OnError};

/// Far beyond any real window, and small enough for sums of times not to overflow.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

pub const WINDOW_COLUMNS: [&str; 2] = ["window_start", "window_end"];

#[derive(Debug, Clone)]
pub struct NodeConfig {
    pub name: String,
    /// Places among the topology's nodes. A join has its left and its right.
    pub parents: Vec<usize>,
    /// They run on what `from` gives, and in a source or join, which have no `from`, on what that gives.
    pub steps: Vec<StepConfig>,
    pub kind: NodeKind,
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
    let (name, step_tables) = (table.require("name", "\"orders\"").and_then(Item::name), table.tables("steps"));
    let steps = step::read_all(&step_tables, Direction::Produce, on_error, &mut Vec::new());
    if steps.iter().any(|step| matches!(step.action, Action::Divert { .. })) {
        table.problem::<()>("a topology cannot divert".to_owned(), "add a node with a filter, and a sink behind it");
    }
    if steps.iter().flat_map(|step| step.action.expressions()).any(Expression::is_volatile) {
        table.problem::<()>(VOLATILE.to_owned(), "use __timestamp, or hash a field");
    }
    let kinds = ["source", "group_by", "join", "sink"].into_iter().filter_map(|kind| Some((kind, table.get(kind)?)));
    let from = || table.require("from", "\"orders\"").and_then(Item::texts);
    let (kind, parents) = match kinds.collect::<Vec<_>>()[..] {
        [] => (Some(NodeKind::Steps), from()),
        [("source", item)] => (item.table().as_ref().and_then(source), Some(Vec::new())),
        [("group_by", item)] => (item.table().as_ref().and_then(group_by), from()),
        [("join", item)] => {
            let table = item.table()?;
            let sides = ["left", "right"].map(|side| table.require(side, "\"orders\"").and_then(Item::text));
            (join(&table), sides.into_iter().collect())
        }
        [(_, item)] => (item.table().as_ref().and_then(sink), from()),
        [(one, _), (other, _), ..] => {
            table.get("from");
            return table.problem(format!("this node has both `{one}` and `{other}`"), "make two nodes of it");
        }
    };
    let node = NodeConfig { name: name?, parents: Vec::new(), steps, kind: kind? };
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
    let topics = table.require("topics", "[\"orders\"]").and_then(|item| item.list(Item::name));
    let input = InputConfig::read(&table.section("input"));
    let timestamp = table.get("timestamp").and_then(|item| named("timestamp", item, step::expression(item)?));
    let start = table.get("start").and_then(|item| item.choice(&[("earliest", false), ("latest", true)]));
    let time = |key, seconds| table.get(key).and_then(duration).unwrap_or(Duration::from_secs(seconds)).min(LONGEST);
    let (idle_timeout, max_future, starts_at_end) =
        (time("idle_timeout", 60), time("max_future", 3600), start == Some(true));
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
    let (topic, mut output) =
        (table.require("topic", "\"revenue\"").and_then(Item::name), OutputConfig::read(table, ""));
    // The topic is the topology's, so its schemas go where its readers look for them.
    let naming = if let Naming::Own(_) = output.naming { Naming::Topic } else { output.naming };
    output.naming = Naming::For(topic.clone()?, Box::new(naming));
    Some(NodeKind::Sink(SinkConfig { topic: topic?, output }))
}

fn window(table: &Table, size: Option<Item>) -> Option<Window> {
    let milliseconds = |item: Item| Some(duration(item)?.min(LONGEST).as_millis() as i64);
    let is_zero =
        |item: &Item| item.scalar_text().is_some_and(|text| matches!(text.as_str(), "0" | "0s" | "0ms" | "0m"));
    let grace = table.get("grace").and_then(|item| if is_zero(&item) { Some(0) } else { milliseconds(item) });
    let size = milliseconds(size?)?;
    Some(Window { size, grace: grace.unwrap_or(size) })
}

fn shuffles(table: &Table) -> bool {
    table.get("shuffle").and_then(Item::boolean).unwrap_or(true)
}

fn group_by(table: &Table) -> Option<NodeKind> {
    let keys = table.get("keys").map_or(Some(Vec::new()), keys);
    let aggregates = table.require("aggregates", "{ n = \"count(*)\" }").and_then(|item| {
        let read: Vec<_> = item.dotted_entries().iter().map(|(name, item)| aggregate(name, *item)).collect();
        if read.is_empty() {
            item.problem("there is no aggregate".to_owned(), "add n = \"count(*)\"")
        } else {
            read.into_iter().collect()
        }
    });
    let (window, shuffles) = (window(table, table.get("window")), shuffles(table));
    let is_final = table.get("emit").and_then(|item| item.choice(&[("updates", false), ("final", true)])) == Some(true);
    if !table.has("window") && (is_final || table.has("grace")) {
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
    let key = |side| table.require(side, "\"id\"")?.list(|item| named(side, item, step::expression(item)?));
    let prefix = |key, default: &str| table.get(key).and_then(Item::text).unwrap_or_else(|| default.to_owned());
    let (left, right, prefixes) =
        (key("left_key"), key("right_key"), [prefix("left_prefix", "left_"), prefix("right_prefix", "right_")]);
    let is_left = table.get("type").and_then(|item| item.choice(&[("inner", false), ("left", true)])) == Some(true);
    let (window, shuffles) = (window(table, table.require("window", "\"10m\"")), shuffles(table));
    let keys = [left?, right?];
    if keys[0].len() != keys[1].len() {
        return table.problem("the two sides have different numbers of keys".to_owned(), "list as many for each");
    }
    Some(NodeKind::Join(JoinConfig { keys, prefixes, window: window?, is_left, shuffles }))
}
