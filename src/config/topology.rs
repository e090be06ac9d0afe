//! Reads and checks the `[[topology]]` tables.

use super::link::link;
use super::node::NodeReader;
use super::{KeyEncoding, NodeConfig, NodeKind, TopologyConfig, root_keys};
use crate::document::declare::declare_table;
use crate::document::values::{bytes, duration, within};
use crate::document::{Item, Table};
use crate::engine::config::{InputFormat, KeyFormat};
use crate::engine::effects::paths;
use crate::engine::errors::{ON_ERROR, OnError};

/// The most slots of a topology. A member may hold every slot, each with two Kafka clients.
const MAX_SLOTS: usize = 256;

/// The most cuts that are retained, which is as many as krabka keeps at most.
const MAX_RETAINED_CUTS: usize = 100;

/// The most paths into one node. Each path from a source or stateful node to the next is planned on its own.
const MAX_PATHS: usize = 256;

/// The most bytes of namespace and name together. The rest of a topic's name is for the version and the suffix.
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
        /// The most state, for all slots on one member together, in memory or on disk. By default only the disk limits it.
        max_state: Scalar,
        /// The memory for the state of all slots on one member together. What does not fit goes to `data_dir`.
        state_cache: Scalar => Default("512MiB"),
        /// How often results and state are committed; at most half the lease.
        commit_interval: Scalar => Default("1s"),
        /// How many complete cuts are kept; at most 100.
        retained_cuts: Count => Default(8),
        /// A node of the graph: steps, and at most one of `source`, `group_by`, `join`, `top`, `dedup` and `sink`.
        node: List(&crate::config::node::node_keys::TABLE),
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
        check_topics(&table, &topology);
        check_registry(&table, &topology, has_registry);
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
    let max_state = table.get(topology_keys::max_state).and_then(bytes).unwrap_or(TopologyConfig::NO_MAX_STATE);
    let state_cache = table.value(topology_keys::state_cache, bytes);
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
    let nodes = link(&tables, nodes.into_iter().collect::<Option<_>>()?, reader)?;
    let name = name?;
    if namespace.len() + name.len() > MAX_NAME {
        return table.problem("this name is too long for the topics that are named after it".to_owned(), "shorten it");
    }
    let prefix = format!("{namespace}-{name}-v{version}");
    let writes_late_rows = on_late == OnError::DeadLetter && nodes.iter().any(|node| node.window().is_some());
    let late_topic = writes_late_rows.then(|| dead_letter_topic.clone().unwrap_or(format!("{prefix}-late")));
    Some(TopologyConfig {
        name,
        is_policy: table.is_policy(),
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
        state_cache,
        commit_interval,
        retained_cuts,
        nodes,
    })
}

fn check_graph(table: &Table, topology: &TopologyConfig) {
    let refuse = |message: String, remedy: &str| table.problem(message, remedy).unwrap_or(());
    let nodes = &topology.nodes;
    let mut path_counts: Vec<usize> = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let name = &node.name;
        match (node.sink().is_some(), nodes.iter().find(|other| other.parents.contains(&index))) {
            (true, Some(reader)) => {
                refuse(format!("`{}` reads the sink `{name}`", reader.name), "read the sink's parent")
            }
            (false, None) => refuse(format!("nothing reads the node `{name}`"), "name it in a `from`, or remove it"),
            _ => {}
        }
        let needs_rows = |later: &NodeConfig| {
            later.is_stateful()
                || later.sink().is_some_and(|sink| sink.key.is_some())
                || later.steps.iter().any(|step| step.effects.explodes().is_some())
        };
        if let Some(source) = node.source().filter(|source| source.input.formats.contains(&InputFormat::Arrow))
            && (source.timestamp.is_some()
                || (index..nodes.len()).any(|later| needs_rows(&nodes[later]) && topology.reaches(index, later)))
        {
            let message = format!("the Arrow streams of `{name}` cannot be timed, grouped or joined row by row");
            refuse(message, "send them to a sink in another format, and read that topic");
        }
        let loses_partitions = |earlier: &NodeConfig| {
            earlier.stateful().is_some_and(|it| it.effects.shuffles || !it.effects.passes_records())
        };
        let stateful_before =
            (0..index).find(|earlier| loses_partitions(&nodes[*earlier]) && topology.reaches(*earlier, index));
        if let Some(earlier) = stateful_before
            && node.stateful().is_some_and(|own| !own.effects.shuffles)
        {
            let message =
                format!("`{name}` keeps state per partition, but the rows of `{}` have none", nodes[earlier].name);
            refuse(message, "remove shuffle = false");
        }
        let paths_through = |parent: &usize| if nodes[*parent].is_stateful() { 1 } else { path_counts[*parent] };
        path_counts.push(node.parents.iter().map(paths_through).fold(0, usize::saturating_add).max(1));
    }
    if path_counts.iter().any(|count| *count > MAX_PATHS) {
        refuse(format!("records can reach a node in over {MAX_PATHS} ways"), "merge fewer branches");
    }
}

fn check_topics(table: &Table, topology: &TopologyConfig) {
    let refuse = |message: String, remedy: &str| table.problem(message, remedy).unwrap_or(());
    let name = &topology.name;
    let sources: Vec<_> = topology.source_topics().collect();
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
}

fn check_registry(table: &Table, topology: &TopologyConfig, has_registry: bool) {
    let TopologyConfig { name, nodes, .. } = topology;
    let needs_registry = |(index, node): (usize, &NodeConfig)| match &node.kind {
        NodeKind::Source(source) => {
            let is_read =
                (index..nodes.len()).any(|later| nodes[later].reads_value() && topology.reaches(index, later));
            !source.is_table && (is_read && source.input.needs_registry() || source.input.key == KeyFormat::Registry)
        }
        NodeKind::Sink(sink) => {
            let makes_rows = |earlier: usize| {
                nodes[earlier].stateful().is_some_and(|it| !it.keeps_bytes()) && topology.reaches(earlier, index)
            };
            let has_key_schema = sink.key.as_ref().is_some_and(|key| matches!(key.encoding, KeyEncoding::Schema(_)));
            has_key_schema || sink.output.needs_registry() || !sink.output.converts() && (0..index).any(makes_rows)
        }
        _ => false,
    };
    if !has_registry && nodes.iter().enumerate().any(needs_registry) {
        let message =
            format!("topology `{name}` reads or writes records by their schemas, but no schema registry is set");
        table.problem::<()>(message, "set url under [registry], or use the format \"json\" in its sources and sinks");
    }
}
