//! `[[topology]]`.

use std::time::Duration;

use super::node::{NodeConfig, NodeKind, NodeReader};
use super::root_keys;
use crate::document::declare::declare_table;
use crate::document::values::{bytes, duration, within};
use crate::document::{Item, Table, suggest};
use crate::engine::config::InputFormat;
use crate::engine::effects::{Columns, paths};
use crate::engine::errors::{ON_ERROR, OnError};

/// A member may hold every slot, each with two Kafka clients.
const MAX_SLOTS: usize = 256;

/// As many as krabka keeps at most.
const MAX_RETAINED_CUTS: usize = 100;

/// Each path from a source or stateful node to the next is planned on its own.
const MAX_PATHS: usize = 256;

/// Leaves room in a topic's name for the version and the suffix.
const MAX_NAME: usize = 200;

const SKIPS_GAPS: [(&str, bool); 2] = [("fail", false), ("earliest", true)];

declare_table! {
    pub(super) mod topology_keys {
        /// Names the topology, its internal topics and its consumer group.
        name: Text => Required("revenue"),
        /// A new version starts with new state.
        version: Count => Default(1),
        /// The units in which members share the work; at most 256. By default the most partitions of any input, up to 16.
        slots: Count,
        /// What happens to a bad record: it stalls its partition, is skipped, or goes to `dead_letter_topic`.
        on_error: Choice(&ON_ERROR) => Default("fail"),
        /// The topic for bad records and late rows. weir creates it if it is missing.
        dead_letter_topic: Text => RequiredAtTimes("orders-dead"),
        /// What happens to a late row: it goes to `dead_letter_topic` or the topology's `-late` topic, is skipped, or stalls its partition.
        on_late: Choice(&ON_ERROR) => Default("dead-letter"),
        /// Allows dead letters although they hold in the clear what the config hides.
        dead_letter_raw: Boolean => Default(false),
        /// The hidden columns or tags that may reach its results, state and dead letters in the clear.
        allow_clear: List(&Text),
        /// When the next input offset is gone: stall the partition, or go on from its start.
        on_offset_gap: Choice(&SKIPS_GAPS) => Default("fail"),
        /// The most state, for all slots on one member together.
        max_state: Scalar => Default("4GiB"),
        /// How often results and state are committed; at most half the lease.
        commit_interval: Scalar => Default("1s"),
        /// How many complete cuts are kept; at most 100.
        retained_cuts: Count => Default(8),
        /// A node of the graph: steps, and at most one of `source`, `group_by`, `join` and `sink`.
        node: List(&crate::config::node::node_keys::TABLE),
    }
}

#[derive(Debug, Clone)]
pub struct TopologyConfig {
    pub name: String,
    /// What its topics, group and roles are named after.
    pub prefix: String,
    pub slots: Option<usize>,
    pub on_error: OnError,
    pub dead_letter_topic: Option<String>,
    pub on_late: OnError,
    /// Where late rows are written, if any can be.
    pub late_topic: Option<String>,
    pub dead_letter_raw: bool,
    pub allow_clear: Vec<Columns>,
    /// Whether to go on from a partition's start when the next offset is gone.
    pub skips_gaps: bool,
    pub max_state: usize,
    pub commit_interval: Duration,
    pub retained_cuts: usize,
    /// Each after those that it reads.
    pub nodes: Vec<NodeConfig>,
}

impl TopologyConfig {
    /// The manifest, changelog, shuffle and cuts of the version that has this prefix.
    pub fn internal_topics(prefix: &str) -> [String; 4] {
        ["manifest", "changelog", "shuffle", "cuts"].map(|part| format!("{prefix}-{part}"))
    }

    fn has_dead_letter_policy(&self) -> bool {
        let policies = self.nodes.iter().flat_map(|node| &node.steps).map(|step| step.on_error);
        policies.chain([self.on_error]).any(|policy| policy == OnError::DeadLetter)
    }

    /// Its `dead_letter_topic`, if a record can ever go there.
    pub(super) fn written_dead_letter_topic(&self) -> Option<&str> {
        self.dead_letter_topic.as_deref().filter(|_| self.has_dead_letter_policy())
    }

    pub fn source_topics(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(NodeConfig::source).flat_map(|source| &source.topics).map(String::as_str)
    }

    pub fn sink_topics(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(NodeConfig::sink).map(|sink| sink.topic.as_str())
    }

    /// The topic of its dead letters, or else that of its late rows.
    pub fn letter_topic(&self) -> Option<&str> {
        self.dead_letter_topic.as_deref().or(self.late_topic.as_deref())
    }

    /// Its sinks, and the topic of its dead letters and late rows.
    pub fn output_topics(&self) -> impl Iterator<Item = &str> {
        self.sink_topics().chain(self.letter_topic())
    }

    /// Whether records of the node `from` reach the node `to`.
    pub fn reaches(&self, from: usize, to: usize) -> bool {
        let mut is_reached = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            is_reached[index] = index == from || node.parents.iter().any(|parent| is_reached[*parent]);
        }
        is_reached[to]
    }
}

pub(super) fn read_all(root: &Table, nodes: &NodeReader, namespace: &str, has_registry: bool) -> Vec<TopologyConfig> {
    let mut topologies: Vec<TopologyConfig> = Vec::new();
    for table in root.tables(root_keys::topology) {
        let Some(topology) = read(&table, nodes, namespace) else { continue };
        if topologies.iter().any(|other| other.name == topology.name) {
            table.problem::<()>(format!("two topologies are named `{}`", topology.name), "give each its own name");
        }
        check_graph(&table, &topology);
        check_data(&table, &topology, has_registry);
        topologies.push(topology);
    }
    topologies
}

fn read(table: &Table, reader: &NodeReader, namespace: &str) -> Option<TopologyConfig> {
    let name = table.require(topology_keys::name).and_then(Item::name);
    let version = table.value(topology_keys::version, Item::count);
    let on_error = table.value(topology_keys::on_error, OnError::read);
    let slots = table.get(topology_keys::slots).and_then(|item| within(item, item.count()?, 1, MAX_SLOTS));
    let dead_letter_topic = table.get(topology_keys::dead_letter_topic).and_then(Item::name);
    let on_late = table.value(topology_keys::on_late, OnError::read);
    let skips_gaps = table.value(topology_keys::on_offset_gap, |item| item.choice(&SKIPS_GAPS));
    let max_state = table.value(topology_keys::max_state, bytes);
    let commit_interval = table.value(topology_keys::commit_interval, duration);
    let retained_cuts =
        table.value(topology_keys::retained_cuts, |item| within(item, item.count()?, 1, MAX_RETAINED_CUTS));
    let dead_letter_raw = table.flag(topology_keys::dead_letter_raw);
    let allow_clear = paths::allowed_columns(table.get(topology_keys::allow_clear));
    let tables = table.tables(topology_keys::node);
    if tables.is_empty() {
        return table.problem("this topology has no nodes".to_owned(), "add a [[topology.node]] with a source");
    }
    let nodes: Vec<_> = tables.iter().map(|node| reader.read(node, on_error)).collect();
    let nodes = ordered(&tables, nodes.into_iter().collect::<Option<_>>()?)?;
    let name = name?;
    if namespace.len() + name.len() > MAX_NAME {
        return table.problem("this name is too long for the topics that are named after it".to_owned(), "shorten it");
    }
    let prefix = format!("{namespace}-{name}-v{version}");
    let writes_late_rows = on_late == OnError::DeadLetter && nodes.iter().any(|node| node.window().is_some());
    let late_topic = writes_late_rows.then(|| dead_letter_topic.clone().unwrap_or(format!("{prefix}-late")));
    Some(TopologyConfig {
        name,
        prefix,
        slots,
        on_error,
        dead_letter_topic,
        on_late,
        late_topic,
        dead_letter_raw,
        allow_clear,
        skips_gaps,
        max_state,
        commit_interval,
        retained_cuts,
        nodes,
    })
}

/// Takes each node with the names of its parents, and puts it behind them.
fn ordered(tables: &[Table], nodes: Vec<(NodeConfig, Vec<String>)>) -> Option<Vec<NodeConfig>> {
    let (names, mut is_sound) = (|| nodes.iter().map(|(node, _)| node.name.as_str()), true);
    for (index, ((node, parents), table)) in nodes.iter().zip(tables).enumerate() {
        let mut refuse = |message: String, remedy: &str| is_sound &= table.problem::<()>(message, remedy).is_some();
        if names().take(index).any(|name| name == node.name) {
            refuse(format!("two nodes are named `{}`", node.name), "give each its own name");
        }
        for parent in parents.iter().filter(|parent| names().all(|name| name != *parent)) {
            refuse(format!("no node is named `{parent}`"), &suggest(parent, names()).unwrap_or("add it".to_owned()));
        }
    }
    let (mut waiting, mut ordered) = (Vec::from_iter(nodes.into_iter().zip(tables)), Vec::<NodeConfig>::new());
    while is_sound && !waiting.is_empty() {
        let indexes = |names: &[String]| -> Option<Vec<_>> {
            names.iter().map(|name| ordered.iter().position(|node| node.name == *name)).collect()
        };
        let Some((next, parents)) =
            waiting.iter().enumerate().find_map(|(next, ((_, names), _))| Some((next, indexes(names)?)))
        else {
            let ((node, _), table) = &waiting[0];
            return table
                .problem(format!("node `{}` lies on or behind a cycle", node.name), "let records flow one way");
        };
        ordered.push(NodeConfig { parents, ..waiting.remove(next).0.0 });
    }
    is_sound.then_some(ordered)
}

fn check_graph(table: &Table, topology: &TopologyConfig) {
    let refuse = |message: String, remedy: &str| table.problem(message, remedy).unwrap_or(());
    let (nodes, mut path_counts) = (&topology.nodes, Vec::<usize>::new());
    for (index, node) in nodes.iter().enumerate() {
        let name = &node.name;
        match (node.sink().is_some(), nodes.iter().find(|other| other.parents.contains(&index))) {
            (true, Some(reader)) => {
                refuse(format!("`{}` reads the sink `{name}`", reader.name), "read the sink's parent")
            }
            (false, None) => refuse(format!("nothing reads the node `{name}`"), "name it in a `from`, or remove it"),
            _ => {}
        }
        let mut stateful =
            (index + 1..nodes.len()).filter(|later| nodes[*later].is_stateful() && topology.reaches(index, *later));
        match (&node.kind, stateful.next().map(|later| &nodes[later].name)) {
            (NodeKind::Stateful(own), Some(later)) if own.effects.emits_updates => refuse(
                format!("`{later}` would count each update of `{name}` as a new row"),
                "give the first a window and emit = \"final\"",
            ),
            (NodeKind::Source(source), later)
                if source.input.formats.contains(&InputFormat::Arrow)
                    && (later.is_some() || source.timestamp.is_some()) =>
            {
                let message = format!("the Arrow streams of `{name}` cannot be timed, grouped or joined row by row");
                refuse(message, "send them to a sink in another format, and read that topic");
            }
            _ => {}
        }
        let feeder = (0..index).find(|earlier| nodes[*earlier].is_stateful() && topology.reaches(*earlier, index));
        if let (Some(feeder), true) = (feeder, node.stateful().is_some_and(|own| !own.effects.shuffles)) {
            let message =
                format!("`{name}` keeps state per partition, but the rows of `{}` have none", nodes[feeder].name);
            refuse(message, "remove shuffle = false");
        }
        let through = |parent: &usize| if nodes[*parent].is_stateful() { 1 } else { path_counts[*parent] };
        path_counts.push(node.parents.iter().map(through).fold(0, usize::saturating_add).max(1));
    }
    if path_counts.iter().any(|count| *count > MAX_PATHS) {
        refuse(format!("records can reach a node in over {MAX_PATHS} ways"), "merge fewer branches");
    }
}

fn check_data(table: &Table, topology: &TopologyConfig, has_registry: bool) {
    let refuse = |message: String, remedy: &str| table.problem(message, remedy).unwrap_or(());
    let (name, sources) = (&topology.name, Vec::from_iter(topology.source_topics()));
    for (index, topic) in sources.iter().enumerate() {
        if sources[..index].contains(topic) {
            refuse(
                format!("topology `{name}` reads `{topic}` twice"),
                "read it in one source, and name that in each `from`",
            );
        }
        if topology.output_topics().any(|written| written == *topic) {
            refuse(format!("topology `{name}` would read what it writes to `{topic}`"), "write to another topic");
        }
    }
    if topology.has_dead_letter_policy() {
        table.require(topology_keys::dead_letter_topic);
    }
    let nodes = &topology.nodes;
    let needs_registry = |(index, node): (usize, &NodeConfig)| match &node.kind {
        NodeKind::Source(source) => {
            let is_read =
                (index..nodes.len()).any(|later| nodes[later].reads_value() && topology.reaches(index, later));
            is_read && source.input.needs_registry()
        }
        NodeKind::Sink(sink) => {
            let is_made = |earlier: usize| nodes[earlier].is_stateful() && topology.reaches(earlier, index);
            sink.output.needs_registry() || !sink.output.converts() && (0..index).any(is_made)
        }
        _ => false,
    };
    if !has_registry && nodes.iter().enumerate().any(needs_registry) {
        let message =
            format!("topology `{name}` reads or writes records by their schemas, but no schema registry is set");
        refuse(message, "set url under [registry], or use the format \"json\" in its sources and sinks");
    }
}
