//! Links a topology's nodes into a graph, adds the nodes that the config implies, and fits each operator to its place.

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_sql::Expression;

use super::dataflow::{NodeConfig, NodeKind, RecordOrigin, StatefulConfig};
use super::node::{NodeReader, UnlinkedNode};
use crate::document::{Table, suggest};
use crate::engine::config::{InputConfig, InputFormat};
use crate::engine::effects::{Column, Drops, Method, Root};
use crate::engine::step::StepConfig;
use crate::operators::api::{Emits, Feed, Operator, Surroundings, Withdrawals, read};
use crate::operators::latest::Latest;
use crate::operators::table::TableOperator;

/// A node, with the table of the config at which its problems are noted.
struct Entry<'t> {
    node: UnlinkedNode,
    table: &'t Table<'t>,
}

/// The nodes so far, each after its parents.
#[derive(Default)]
struct Graph<'t> {
    entries: Vec<Entry<'t>>,
}

/// What lies before a node, back to the nearest sources and stateful nodes.
#[derive(Default)]
struct Upstream {
    starts: BTreeSet<usize>,
    /// The nodes whose steps run on the way.
    passed: BTreeSet<usize>,
}

/// Returns the nodes in topological order. `tables` has the table of each of `nodes`.
pub(super) fn link<'t>(
    tables: &'t [Table<'t>],
    nodes: Vec<UnlinkedNode>,
    reader: &NodeReader,
) -> Option<Vec<NodeConfig>> {
    let mut entries = Vec::from_iter(nodes.into_iter().zip(tables).map(|(node, table)| Entry { node, table }));
    add_table_sources(&mut entries, reader);
    if !check_names(&entries, reader) {
        return None;
    }
    add_tables(&mut entries);
    let mut graph = Graph::sorted(entries)?;
    let mut index = 0;
    while index < graph.entries.len() {
        graph.order_changes(index)?;
        graph.bind(index)?;
        graph.check_lookups(index)?;
        index += 1;
    }
    graph.spread_watermarks();
    Some(graph.entries.into_iter().map(|entry| entry.node.config).collect())
}

/// Adds a source for each table that is named as a parent, unless a node has that name.
fn add_table_sources(entries: &mut Vec<Entry>, reader: &NodeReader) {
    for index in 0..entries.len() {
        let table = entries[index].table;
        for parent in entries[index].node.parent_names.clone() {
            if entries.iter().all(|entry| entry.node.config.name != parent) {
                entries.extend(reader.source_of(&parent, table).map(|node| Entry { node, table }));
            }
        }
    }
}

/// Notes each repeated node name and each unknown parent. Returns true if there is none.
fn check_names(entries: &[Entry], reader: &NodeReader) -> bool {
    let names = || entries.iter().map(|entry| entry.node.config.name.as_str());
    let mut are_valid = true;
    for (index, Entry { node, table }) in entries.iter().enumerate() {
        if names().take(index).any(|name| name == node.config.name) {
            table.problem::<()>(format!("two nodes are named `{}`", node.config.name), "give each its own name");
            are_valid = false;
        }
        for parent in node.parent_names.iter().filter(|parent| names().all(|name| name != *parent)) {
            let known = names().chain(reader.tables.iter().map(|table| table.name.as_str()));
            let remedy = suggest(parent, known).unwrap_or("add it".to_owned());
            table.problem::<()>(format!("no node is named `{parent}`"), &remedy);
            are_valid = false;
        }
    }
    are_valid
}

/// Puts the node that keeps a table between each source of one and its readers. No node of the config has a slash.
fn add_tables(entries: &mut Vec<Entry>) {
    for index in 0..entries.len() {
        let Entry { node: UnlinkedNode { config: source, .. }, table } = &entries[index];
        if !source.source().is_some_and(|source| source.is_table) {
            continue;
        }
        let changes_keys = |step: &StepConfig| step.effects.metadata().is_some_and(|paths| paths.names_key());
        if source.steps.iter().any(|step| step.effects.explodes().is_some() || changes_keys(step)) {
            let message = "a table's source cannot explode rows or change their keys".to_owned();
            table.problem::<()>(message, "move the step to a later node");
        }
        let (table, name) = (*table, source.name.clone());
        let own_name = format!("{name}/table");
        for parent in
            entries.iter_mut().flat_map(|entry| &mut entry.node.parent_names).filter(|parent| **parent == name)
        {
            parent.clone_from(&own_name);
        }
        entries
            .push(Entry { node: UnlinkedNode::new(own_name, stateful(TableOperator::default()), vec![name]), table });
    }
}

fn stateful(operator: impl Operator + 'static) -> NodeKind {
    NodeKind::Stateful(Box::new(StatefulConfig::new(Arc::new(operator))))
}

impl<'t> Graph<'t> {
    /// Puts each node after its parents, and resolves their names to indexes.
    fn sorted(mut waiting: Vec<Entry<'t>>) -> Option<Self> {
        let mut graph = Self::default();
        while !waiting.is_empty() {
            let indexes = |names: &[String]| -> Option<Vec<_>> {
                names.iter().map(|name| graph.entries.iter().position(|it| it.node.config.name == *name)).collect()
            };
            let ready =
                waiting.iter().enumerate().find_map(|(index, it)| Some((index, indexes(&it.node.parent_names)?)));
            let Some((index, parents)) = ready else {
                let message = format!("node `{}` lies on or behind a cycle", waiting[0].node.config.name);
                return waiting[0].table.problem(message, "let records flow one way");
            };
            let mut entry = waiting.remove(index);
            entry.node.config.parents = parents;
            graph.entries.push(entry);
        }
        Some(graph)
    }

    fn node(&self, index: usize) -> &NodeConfig {
        &self.entries[index].node.config
    }

    /// Returns what lies before each side of a node.
    fn sides(&self, index: usize) -> Vec<Upstream> {
        let node = self.node(index);
        let upstream = |parents: &[usize]| {
            let mut upstream =
                Upstream { passed: (!node.has_sides()).then_some(index).into_iter().collect(), ..Upstream::default() };
            let mut open = parents.to_vec();
            while let Some(index) = open.pop() {
                let node = self.node(index);
                let is_start = !matches!(node.kind, NodeKind::Steps);
                if is_start {
                    upstream.starts.insert(index);
                }
                if (!node.is_stateful() || node.has_sides()) && upstream.passed.insert(index) && !is_start {
                    open.extend(&node.parents);
                }
            }
            upstream
        };
        if node.has_sides() { node.parents.chunks(1).map(upstream).collect() } else { vec![upstream(&node.parents)] }
    }

    /// Returns how the records of a start are read, with their topics. A node that makes its own rows has neither.
    fn reading(&self, start: usize) -> Option<(&InputConfig, &[String])> {
        match &self.node(start).kind {
            NodeKind::Source(source) => Some((&source.input, &source.topics)),
            NodeKind::Stateful(node) => node.origin.as_ref().map(|it| (&it.input, std::slice::from_ref(&it.topic))),
            NodeKind::Steps | NodeKind::Sink(_) => None,
        }
    }

    fn emits(&self, start: usize) -> Emits {
        self.node(start).stateful().map_or(Emits::Rows, |node| node.effects.emits)
    }

    fn steps(&self, upstream: &Upstream) -> impl Iterator<Item = &StepConfig> {
        upstream.passed.iter().flat_map(|node| &self.node(*node).steps)
    }

    fn feed(&self, upstream: &Upstream) -> Feed {
        let starts = Vec::from_iter(upstream.starts.iter().copied());
        let readings = Vec::from_iter(starts.iter().map(|start| self.reading(*start)));
        let keeps_schema =
            |step: &StepConfig| !step.effects.may_reshape() && !is_encrypting(step) && !step.effects.decrypts();
        let has_source_format = match readings[..] {
            [Some((input, [_]))] if self.steps(upstream).all(keeps_schema) => input.formats != [InputFormat::Rows],
            [Some((first, _)), ..] => readings.iter().all(|reading| {
                reading
                    .is_some_and(|(it, _)| it.is_untyped_json() && (it.envelope, it.key) == (first.envelope, first.key))
            }),
            _ => false,
        };
        let is_table = |start: usize| self.node(start).input(0).is_some_and(|it| it.withdrawals == Withdrawals::Keys);
        Feed {
            changes: starts
                .iter()
                .find(|start| self.emits(**start) != Emits::Rows)
                .map(|it| self.node(*it).name.clone()),
            table_key: readings[0].filter(|_| starts.len() == 1 && is_table(starts[0])).map(|(input, _)| input.key),
            has_source_format,
            has_change_events: readings.iter().flatten().any(|(input, _)| input.has_change_events()),
        }
    }

    /// Returns whether an update of a node's row does not simply replace the old row in every sink's topic.
    fn needs_old_rows(&self, start: usize) -> bool {
        (start + 1..self.entries.len()).filter(|later| !matches!(self.node(*later).kind, NodeKind::Steps)).any(|end| {
            let is_plain_sink = self.node(end).sink().is_some_and(|sink| sink.key.is_none());
            let drops = |side: &Upstream| self.steps(side).any(|step| step.effects.drops != Drops::None);
            self.sides(end).iter().any(|side| side.starts.contains(&start) && (!is_plain_sink || drops(side)))
        })
    }

    /// Fits the operator of the node at an index to its place, if it has one.
    fn bind(&mut self, index: usize) -> Option<()> {
        let Some(unbound) = self.node(index).stateful() else { return Some(()) };
        let table = self.entries[index].table;
        let sides = self.sides(index);
        let feeds = sides.iter().map(|side| self.feed(side)).collect();
        let bound = unbound.operator.clone().bind(&Surroundings { feeds, needs_old_rows: self.needs_old_rows(index) });
        let mut own = StatefulConfig::new(bound.map_or_else(|(message, remedy)| table.problem(message, remedy), Some)?);
        if own.effects.passes_records() {
            own.origin = self.origin(index, &sides[0], own.keeps_bytes());
        }
        for (side, _) in sides.iter().zip(&own.effects.inputs).filter(|(_, it)| it.withdrawals == Withdrawals::Rows) {
            let settings = side.passed.iter().flat_map(|node| &self.entries[*node].node.step_settings);
            own.repeated_steps.extend(settings.cloned());
            if self.steps(side).any(|step| is_encrypting(step) || step.effects.lookup().is_some()) {
                let message = format!(
                    "`encrypt` and `lookup` cannot run on changes before `{}`, as a withdrawal would not repeat its row",
                    self.node(index).name
                );
                return table
                    .problem(message, "move the step before the changes begin, or join with the table instead");
            }
        }
        self.entries[index].node.config.kind = NodeKind::Stateful(Box::new(own));
        Some(())
    }

    /// Refuses a sink of changes at an index whose tombstones could depend on a `lookup`. The table may have changed by
    /// the time that a row is withdrawn, and its record would then stay.
    fn check_lookups(&self, index: usize) -> Option<()> {
        let Some(sink) = self.node(index).sink() else { return Some(()) };
        let side = &self.sides(index)[0];
        let mut looked_up: Vec<Column> = Vec::new();
        let mut decides = false;
        let reads = |looked_up: &[Column], expression: &Expression| {
            let mut inputs = expression.inputs().iter().filter_map(Column::of);
            inputs.any(|input| looked_up.iter().any(|column| overlaps(column, &input)))
        };
        for StepConfig { effects, .. } in self.steps(side) {
            let is_exploded = |path| looked_up.iter().any(|column| overlaps(column, &Column::new(Root::Value, path)));
            let is_read = effects.expressions().into_iter().any(|expression| reads(&looked_up, expression));
            decides |= is_read && effects.drops != Drops::None || effects.explodes().is_some_and(is_exploded);
            if is_read || effects.lookup().is_some() {
                looked_up.extend(effects.assignments().into_iter().map(|assignment| assignment.column));
            }
            for (from, to) in effects.renames() {
                if looked_up.iter().any(|column| overlaps(column, &from)) {
                    looked_up.push(to);
                }
            }
        }
        decides |= sink.key.iter().flat_map(|key| &key.columns).any(|part| reads(&looked_up, &part.expression));
        if decides && side.starts.iter().any(|start| self.emits(*start) != Emits::Rows) {
            let name = &self.node(index).name;
            let message =
                format!("a `lookup` decides which changes reach `{name}`, or their keys, so it could miss tombstones");
            return self.entries[index].table.problem(message, "join with the table instead, or emit final results");
        }
        Some(())
    }

    /// Returns how the output of a node that passes its records on is read.
    fn origin(&self, index: usize, upstream: &Upstream, keeps_bytes: bool) -> Option<RecordOrigin> {
        let (input, topics) = self.reading(*upstream.starts.first()?)?;
        let topic = match topics {
            [only] if upstream.starts.len() == 1 => only,
            _ => &self.node(index).name,
        };
        let rows = InputConfig { formats: vec![InputFormat::Rows], key: input.key, ..InputConfig::default() };
        Some(RecordOrigin { input: if keeps_bytes { input.clone() } else { rows }, topic: topic.clone() })
    }

    /// Puts a node before the sink at an index, if changes can reach that out of order.
    fn order_changes(&mut self, index: usize) -> Option<()> {
        let Some(sink) = self.node(index).sink() else { return Some(()) };
        let emitted = Vec::from_iter(self.sides(index)[0].starts.iter().map(|start| self.emits(*start)));
        let has_key = sink.key.is_some();
        let is_unordered = |it: &Emits| *it == Emits::UnorderedChanges || has_key && *it == Emits::RegroupedChanges;
        if !emitted.iter().any(is_unordered) {
            return Some(());
        }
        let table = self.entries[index].table;
        if emitted.contains(&Emits::Rows) {
            let message =
                "this sink would mix changes that come in no order with rows that are never withdrawn".to_owned();
            return table.problem(message, "give each a sink of its own");
        }
        let keys = sink.key.as_ref().map_or_else(|| vec![read::column("__key")], |key| key.columns.clone());
        let mut latest =
            UnlinkedNode::new(format!("{}/latest", self.node(index).name), stateful(Latest { keys }), Vec::new());
        for parent in self.entries.iter_mut().flat_map(|entry| &mut entry.node.config.parents) {
            *parent += usize::from(*parent >= index);
        }
        let sink = &mut self.entries[index].node;
        latest.config.parents = std::mem::replace(&mut sink.config.parents, vec![index]);
        if has_key {
            std::mem::swap(&mut latest.config.steps, &mut sink.config.steps);
            std::mem::swap(&mut latest.step_settings, &mut sink.step_settings);
        }
        self.entries.insert(index, Entry { node: latest, table });
        Some(())
    }

    /// Gives a watermark to each stateful node that one with a watermark waits for.
    fn spread_watermarks(&mut self) {
        for index in (0..self.entries.len()).rev() {
            let Some(own) = self.node(index).stateful().filter(|own| own.effects.has_watermark) else { continue };
            let timed = self.sides(index).into_iter().zip(&own.effects.inputs).filter(|(_, input)| !input.is_looked_up);
            for start in Vec::from_iter(timed.flat_map(|(side, _)| side.starts)) {
                if let NodeKind::Stateful(earlier) = &mut self.entries[start].node.config.kind {
                    earlier.effects.has_watermark = true;
                }
            }
        }
    }
}

fn overlaps(one: &Column, other: &Column) -> bool {
    one.inside(other).or(other.inside(one)).is_some()
}

fn is_encrypting(step: &StepConfig) -> bool {
    step.effects.hides.as_ref().is_some_and(|hiding| hiding.method == Method::Encrypt)
}
