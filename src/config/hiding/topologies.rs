//! The side doors of a topology, which reads and writes past all pipelines: its results, state and dead letters.

use super::leaks::{Door, Input, Leaks};
use super::pipelines::COPY_REMEDY;
use super::routing::Routing;
use super::secret::{Owner, Secret};
use super::trail::Trail;
use crate::config::findings::Turn;
use crate::config::{LateRow, NodeConfig, NodeKind, SourceConfig, TopologyConfig};
use crate::engine::config::{InputFormat, NamedExpr};
use crate::engine::effects::{Assignment, Column, Columns, Derivation, Guard, MetadataPaths, Root};
use crate::glob::FILLER;
use crate::operators::api::OperatorOutput;

pub fn find_leaks(routing: &Routing, index: usize, topology: &TopologyConfig, leaks: &mut Leaks) {
    for (node, source) in topology.nodes.iter().enumerate().filter_map(|(at, node)| Some((at, node.source()?))) {
        for topic in &source.topics {
            let reader = Reader { routing, index, topology, node, source, topic, projects: true };
            reader.check_fetch_secrets(leaks);
            reader.check_own_secrets(leaks);
            reader.check_sinks(leaks);
            Reader { projects: false, ..reader }.limit_late_rows(leaks);
        }
    }
}

/// One topic of one source.
struct Reader<'a> {
    routing: &'a Routing<'a>,
    index: usize,
    topology: &'a TopologyConfig,
    node: usize,
    source: &'a SourceConfig,
    topic: &'a str,
    /// Whether only what a stateful node keeps of a row is followed into it, or else all of the row.
    projects: bool,
}

/// Called with a sink and what it writes, or with a stateful node and what it keeps. Returns whether to go on behind it.
type Visit<'v, 's> = &'v mut dyn FnMut(&NodeConfig, &Trail<'s>) -> bool;

impl<'a> Reader<'a> {
    fn door(&self, way: Vec<Turn>, destination: String, remedy: String) -> Door<'a> {
        Door {
            owner: Owner::Topology(&self.topology.name),
            way,
            destination,
            remedy,
            allow_clear: &self.topology.allow_clear,
            allows_all: false,
            guarded: Some(Input::Source { topology: self.index, node: self.node }),
        }
    }

    fn node_door(&self, node: &NodeConfig, remedy: String) -> Door<'a> {
        let destination = match node.sink() {
            Some(sink) => format!("to its sink `{}`", sink.topic),
            None => format!("to the state of node `{}`, and so to its changelog and shuffle topics", node.name),
        };
        self.door(vec![Turn::Key("node"), Turn::Named(node.name.clone()), Turn::Action], destination, remedy)
    }

    fn dead_letter_door(&self) -> Option<(&'a str, Door<'a>)> {
        let topic = self.topology.written_dead_letter_topic()?;
        let remedy = "use another on_error, or set dead_letter_raw = true if that topic is guarded".to_owned();
        let door = self.door(vec![Turn::Key("dead_letter_topic")], format!("to its dead letters in `{topic}`"), remedy);
        Some((topic, Door { allows_all: self.topology.dead_letter_raw, ..door }))
    }

    fn judge(&self, door: &Door, trail: &Trail, leaks: &mut Leaks) {
        leaks.judge(door, trail, self.source.input.formats.contains(&InputFormat::Arrow));
    }

    /// What fetch pipelines keep from the topic's other readers.
    fn check_fetch_secrets(&self, leaks: &mut Leaks) {
        for (secret, hider) in self.routing.fetch_secrets(self.topic) {
            for mut trail in self.routing.stored(self.topic, &secret) {
                trail.pass_secret();
                if let Some((topic, door)) = self.dead_letter_door() {
                    for trail in self.routing.delivered(&trail, topic, hider, false) {
                        self.judge(&door, &trail, leaks);
                    }
                }
                if secret.is_named() && secret.columns.root() == Root::Value && trail.clear().next().is_some() {
                    self.guard_metadata(&secret, leaks);
                }
                self.walk(trail, &mut |node, trail| {
                    let remedy = "drop or mask it in an earlier step";
                    let Some(sink) = node.sink() else {
                        self.judge(&self.node_door(node, remedy.to_owned()), trail, leaks);
                        return false;
                    };
                    let door = self.node_door(node, format!("{remedy}, or hide it on fetch from that topic too"));
                    for trail in self.routing.delivered(trail, &sink.topic, hider, sink.output.converts()) {
                        self.judge(&door, &trail, leaks);
                    }
                    false
                });
            }
        }
    }

    /// A fetch pipeline rejects a record whose key or headers hold a value that it hides. So does a
    /// topology that passes them on, unless the config has said what is to become of them.
    fn guard_metadata(&self, secret: &Secret, leaks: &mut Leaks) {
        let mut decided: Vec<_> =
            self.routing.fetch_secrets(self.topic).into_iter().map(|(it, _)| it.columns).collect();
        decided.extend(secret.step.effects.allow_clear().into_iter().flat_map(MetadataPaths::columns));
        decided.extend(self.topology.allow_clear.iter().cloned());
        if self.topology.allow_clear.contains(&secret.columns) {
            return;
        }
        for root in [Root::Key, Root::Headers].into_iter().filter(|root| decided.iter().all(|it| it.root() != *root)) {
            let within = Column::whole(root);
            let metadata = Secret { columns: Columns::only(&within), ..secret.clone() };
            let mut is_passed_on = false;
            self.walk(Trail::new(&metadata), &mut |_, trail| {
                is_passed_on |= trail.clear().next().is_some();
                false
            });
            if is_passed_on {
                let message = format!(
                    "a value of {}, which {} hides, is also in `{within}`; hide that in a step, \
                     or set allow_clear = [\"{within}\"] on the topology",
                    secret.columns, secret.owner
                );
                let input = Input::Source { topology: self.index, node: self.node };
                leaks.guard(input, Guard { secret: secret.columns.clone(), within, message });
            }
        }
    }

    /// What the topology's own steps hide. That binds its dead letters, and the records that have passed the step.
    fn check_own_secrets(&self, leaks: &mut Leaks) {
        let nodes = &self.topology.nodes;
        for (index, node) in nodes.iter().enumerate().filter(|(index, _)| self.topology.reaches(self.node, *index)) {
            // A source's guard cannot tell whether a step replaces a column of a result.
            let has_results = (0..=index).any(|earlier| {
                let is_before_steps = earlier < index || node.has_sides();
                is_before_steps && nodes[earlier].is_stateful() && self.topology.reaches(earlier, index)
            });
            for secret in Secret::of_steps(Owner::Topology(&self.topology.name), &node.steps) {
                for trail in self.trails(&secret) {
                    if let Some((_, door)) = self.dead_letter_door().filter(|_| secret.is_certain() || !has_results) {
                        self.judge(&door, &trail, leaks);
                    }
                    if secret.binds_copies() {
                        self.check_copies(trail, has_results, leaks);
                    }
                }
            }
        }
    }

    fn check_copies(&self, trail: Trail, has_results: bool, leaks: &mut Leaks) {
        self.walk(trail, &mut |node, trail| {
            if !trail.is_ahead() {
                let mut copies = trail.clone();
                copies.retain_copies();
                let door = self.node_door(node, COPY_REMEDY.to_owned());
                self.judge(&Door { guarded: door.guarded.filter(|_| !has_results), ..door }, &copies, leaks);
            }
            trail.is_ahead()
        });
    }

    /// What produce pipelines keep out of the sinks' topics.
    fn check_sinks(&self, leaks: &mut Leaks) {
        for topic in self.topology.sink_topics() {
            for secret in self.routing.produce_secrets(topic) {
                for trail in self.routing.stored(self.topic, &secret) {
                    self.walk(trail, &mut |node, trail| {
                        if node.sink().is_some_and(|sink| sink.topic == topic) {
                            let remedy =
                                "hide it in a step of the topology, as no produce pipeline sees what that writes";
                            let mut own = trail.clone();
                            own.retain(|carrier| !carrier.has_moved());
                            self.judge(&Door { guarded: None, ..self.node_door(node, remedy.to_owned()) }, &own, leaks);
                        }
                        true
                    });
                }
            }
        }
    }

    /// A late row refuses no config. Where it would hold a hidden column, it is cut down to what the state may hold.
    fn limit_late_rows(&self, leaks: &mut Leaks) {
        let Some(late_topic) = &self.topology.late_topic else { return };
        let mut limit = |node: &NodeConfig, most| leaks.late_rows.push((self.index, node.name.clone(), most));
        let fetched = self.routing.fetch_secrets(self.topic).into_iter().map(|(secret, _)| secret);
        let mut secrets: Vec<_> = fetched.collect();
        if !secrets.is_empty() {
            // A key or a header may repeat a hidden value, and no guard looks at those that the state lacks.
            self.topology.nodes.iter().for_each(|node| limit(node, LateRow::Value));
        }
        secrets.extend(self.routing.produce_secrets(late_topic));
        let foreign = secrets.len();
        for node in &self.topology.nodes {
            secrets.extend(Secret::of_steps(Owner::Topology(&self.topology.name), &node.steps));
        }
        for (index, secret) in secrets.iter().enumerate() {
            for mut trail in self.trails(secret) {
                if index < foreign {
                    trail.pass_secret();
                }
                self.walk(trail, &mut |node, trail| {
                    for (carrier, _) in trail.clear() {
                        limit(node, if carrier.at.root == Root::Value { LateRow::State } else { LateRow::Value });
                    }
                    true
                });
            }
        }
    }

    /// The ways in which a record of the topic may hold a secret.
    fn trails<'s>(&self, secret: &'s Secret<'s>) -> Vec<Trail<'s>>
    where
        'a: 's,
    {
        if secret.is_decrypted() { vec![Trail::new(secret)] } else { self.routing.stored(self.topic, secret) }
    }

    /// Follows a record of the source along every path through the graph.
    fn walk<'s>(&self, mut trail: Trail<'s>, visit: Visit<'_, 's>)
    where
        'a: 's,
    {
        if let Some(time) = &self.source.timestamp {
            trail.assign(&[assignment(Column::whole(Root::Timestamp), time)]);
        }
        trail.follow(&self.topology.nodes[self.node].steps);
        self.walk_from(self.node, &trail, visit);
    }

    fn walk_from<'s>(&self, parent: usize, trail: &Trail<'s>, visit: Visit<'_, 's>)
    where
        'a: 's,
    {
        for (index, node) in self.topology.nodes.iter().enumerate() {
            for side in (0..node.parents.len()).filter(|side| node.parents[*side] == parent) {
                if let Some(output) = pass(node, side, trail.clone(), self.projects, visit) {
                    self.walk_from(index, &output, visit);
                }
            }
        }
    }
}

/// What a node makes of a record from its parent number `side`.
fn pass<'s>(
    node: &'s NodeConfig,
    side: usize,
    mut trail: Trail<'s>,
    projects: bool,
    visit: Visit<'_, 's>,
) -> Option<Trail<'s>> {
    if !node.has_sides() {
        trail.follow(&node.steps);
    }
    let Some(stateful) = node.stateful() else {
        return (matches!(node.kind, NodeKind::Steps) || visit(node, &trail)).then_some(trail);
    };
    let input = &stateful.effects.inputs[if node.has_sides() { side } else { 0 }];
    let mut state = trail.clone();
    if input.row_prefix.is_some() {
        // The node keeps the value, the time, its own key columns, and perhaps the record's key.
        let key = Column { root: Root::Value, names: vec![FILLER.to_owned()] };
        state.assign(&Vec::from_iter(input.columns().map(|part| assignment(key.clone(), part))));
        if projects {
            state.retain(|carrier| {
                carrier.at.root != Root::Headers && (carrier.at.root != Root::Key || input.keeps_key)
            });
        }
    } else if projects {
        state.project(&Vec::from_iter(input.columns().map(namesake)));
    }
    if !visit(node, &state) {
        return None;
    }
    match &stateful.effects.output {
        OperatorOutput::Namesakes => trail = state,
        OperatorOutput::Rows => trail.restart_with_prefix(input.row_prefix.as_deref().unwrap_or_default()),
        OperatorOutput::Computed(names) => {
            let inputs: Vec<_> = input.columns().map(|named| named.expression.clone()).collect();
            let computed =
                names.iter().map(|name| Assignment { column: output_column(name), value: Derivation::Opaque(&inputs) });
            trail.project(&Vec::from_iter(input.keys.iter().map(namesake).chain(computed)));
        }
    }
    if node.has_sides() {
        trail.follow(&node.steps);
    }
    Some(trail)
}

fn assignment(column: Column, named: &NamedExpr) -> Assignment<'_> {
    Assignment { column, value: Derivation::Sql(&named.expression) }
}

/// Assigns an expression to the output column of its own name.
fn namesake(named: &NamedExpr) -> Assignment<'_> {
    assignment(output_column(&named.name), named)
}

fn output_column(name: &str) -> Column {
    Column::new(Root::Value, &[name.to_owned()])
}
