//! Checks the egresses of a topology, which reads and writes past all pipelines: its results, state and dead letters.

use super::leaks::{Egress, GuardedInput, LateRowLimit, Leaks};
use super::lineage::Lineage;
use super::pipelines::COPY_REMEDY;
use super::routing::Routing;
use super::rule_copies::{Transforms, hides_in_place};
use crate::config::dataflow::{
    LateRow, NodeConfig, NodeKind, Owner, PathSegment, PipelineConfig, Secret, SourceConfig, TableConfig,
    TopologyConfig,
};
use crate::engine::config::{InputFormat, NamedExpr};
use crate::engine::effects::{Assignment, Column, Columns, Derivation, Guard, MetadataPaths, Root};
use crate::engine::step::StepConfig;
use crate::glob::FILLER;
use crate::operators::api::{Keeps, OperatorOutput};

pub fn find_leaks(routing: &Routing, topology_index: usize, topology: &TopologyConfig, leaks: &mut Leaks) {
    for (source_index, node) in topology.nodes.iter().enumerate() {
        let Some(source) = node.source() else { continue };
        for topic in &source.topics {
            let check = SourceCheck {
                routing,
                topology_index,
                topology,
                source_index,
                source,
                topic,
                tracking: Tracking::StateColumns,
            };
            check.check_fetch_secrets(leaks);
            check.check_lookups(leaks);
            check.check_own_secrets(leaks);
            check.check_sinks(leaks);
            check.guard_rule_copies(leaks);
            SourceCheck { tracking: Tracking::WholeRow, ..check }.limit_late_rows(leaks);
        }
    }
}

/// The check of one topic of one source.
struct SourceCheck<'a> {
    routing: &'a Routing<'a>,
    topology_index: usize,
    topology: &'a TopologyConfig,
    source_index: usize,
    source: &'a SourceConfig,
    topic: &'a str,
    tracking: Tracking,
}

/// The part of a row that is followed into a stateful node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tracking {
    /// Only the columns that the node keeps.
    StateColumns,
    /// All of the row, as a late row has it.
    WholeRow,
}

/// A visitor's decision on whether to follow a record beyond a node.
#[derive(PartialEq, Eq)]
enum Walk {
    Continue,
    Stop,
}

/// A callback that gets a sink and what it writes, or a stateful node and what it keeps.
type Visit<'v, 's> = &'v mut dyn FnMut(&NodeConfig, &Lineage<'s>) -> Walk;

impl<'a> SourceCheck<'a> {
    fn guarded_input(&self) -> GuardedInput {
        GuardedInput::Source { topology: self.topology_index, node: self.source_index }
    }

    fn egress(&self, path: Vec<PathSegment>, destination: String, remedy: String) -> Egress<'a> {
        Egress {
            owner: Owner::Topology(&self.topology.name),
            path,
            destination,
            remedy,
            allow_clear: &self.topology.allow_clear,
            allows_all: false,
            guarded: Some(self.guarded_input()),
        }
    }

    fn node_egress(&self, node: &NodeConfig, remedy: String) -> Egress<'a> {
        let destination = match node.sink() {
            Some(sink) => format!("to its sink `{}`", sink.topic),
            None => format!("to the state of node `{}`, and so to its changelog and shuffle topics", node.name),
        };
        let path = vec![PathSegment::Key("node"), PathSegment::Named(node.name.clone()), PathSegment::Action];
        self.egress(path, destination, remedy)
    }

    fn dead_letter_egress(&self) -> Option<(&'a str, Egress<'a>)> {
        let topic = self.topology.written_dead_letter_topic()?;
        let remedy = "use another on_error, or set dead_letter_raw = true if that topic is guarded".to_owned();
        let path = vec![PathSegment::Key("dead_letter_topic")];
        let egress = self.egress(path, format!("to its dead letters in `{topic}`"), remedy);
        Some((topic, Egress { allows_all: self.topology.dead_letter_raw, ..egress }))
    }

    fn check_egress(&self, egress: &Egress, lineage: &Lineage, leaks: &mut Leaks) {
        leaks.check_egress(egress, lineage, self.source.input.formats.contains(&InputFormat::Arrow));
    }

    /// Checks the secrets that fetch pipelines keep from the topic's other readers.
    fn check_fetch_secrets(&self, leaks: &mut Leaks) {
        for (secret, hider) in self.routing.fetch_secrets(self.topic) {
            for mut lineage in self.routing.stored_lineages(self.topic, &secret) {
                lineage.pass_secret_step();
                if let Some((topic, egress)) = self.dead_letter_egress() {
                    for lineage in self.routing.delivered_lineages(&lineage, topic, hider, false) {
                        self.check_egress(&egress, &lineage, leaks);
                    }
                }
                if secret.is_named() && secret.columns.root() == Root::Value && lineage.clear_columns().next().is_some()
                {
                    self.guard_metadata(&secret, leaks);
                }
                self.check_nodes(lineage, hider, self.guarded_input(), leaks);
            }
        }
    }

    /// Checks the secrets that fetch pipelines keep from the readers of the tables that steps look up.
    fn check_lookups(&self, leaks: &mut Leaks) {
        for (step, index, table) in self.lookups() {
            for (secret, hider) in self.routing.fetch_secrets(&table.topic) {
                for stored in self.routing.stored_lineages(&table.topic, &secret) {
                    self.check_nodes(stored.looked_up_by(step), hider, GuardedInput::Table(index), leaks);
                }
            }
        }
    }

    /// Returns each step of the topology that looks a table up, with the table's index in the config and the table.
    fn lookups(&self) -> impl Iterator<Item = (&'a StepConfig, usize, &'a TableConfig)> {
        let steps = self.topology.nodes.iter().flat_map(|node| &node.steps);
        steps.filter_map(|step| self.routing.table_of(step).map(|(index, table)| (step, index, table)))
    }

    /// Checks the first sinks and stateful nodes that a secret of the pipeline `hider` reaches.
    fn check_nodes(&self, lineage: Lineage, hider: &PipelineConfig, guarded: GuardedInput, leaks: &mut Leaks) {
        let egress = |node: &NodeConfig, remedy| Egress { guarded: Some(guarded), ..self.node_egress(node, remedy) };
        self.walk(lineage, &mut |node, lineage| {
            if lineage.is_before_lookup() {
                return Walk::Continue;
            }
            let remedy = "drop or mask it in an earlier step";
            let Some(sink) = node.sink() else {
                self.check_egress(&egress(node, remedy.to_owned()), lineage, leaks);
                return Walk::Stop;
            };
            let egress = egress(node, format!("{remedy}, or hide it on fetch from that topic too"));
            for lineage in self.routing.delivered_lineages(lineage, &sink.topic, hider, sink.output.converts()) {
                self.check_egress(&egress, &lineage, leaks);
            }
            Walk::Stop
        });
    }

    /// Adds guards for the key and headers that the topology passes on.
    ///
    /// A fetch pipeline rejects a record whose key or headers hold a value that it hides. So does a
    /// topology that passes them on, unless the config has said what is to become of them.
    fn guard_metadata(&self, secret: &Secret, leaks: &mut Leaks) {
        let mut decided: Vec<_> =
            self.routing.fetch_secrets(self.topic).into_iter().map(|(other, _)| other.columns).collect();
        decided.extend(secret.step.effects.allow_clear().into_iter().flat_map(MetadataPaths::columns));
        decided.extend(self.topology.allow_clear.iter().cloned());
        if self.topology.allow_clear.contains(&secret.columns) {
            return;
        }
        for root in [Root::Key, Root::Headers] {
            if decided.iter().any(|columns| columns.root() == root) {
                continue;
            }
            let within = Column::whole(root);
            let metadata = Secret { columns: Columns::only(&within), ..secret.clone() };
            let mut is_passed_on = false;
            self.walk(Lineage::new(&metadata), &mut |_, lineage| {
                is_passed_on |= lineage.clear_columns().next().is_some();
                Walk::Stop
            });
            if is_passed_on {
                let message = format!(
                    "a value of {}, which {} hides, is also in `{within}`; hide that in a step, \
                     or set allow_clear = [\"{within}\"] on the topology",
                    secret.columns, secret.owner
                );
                leaks.add_guard(self.guarded_input(), Guard::new(&secret.columns, within, message));
            }
        }
    }

    /// Checks the secrets of the topology's own steps, in its dead letters and in records that have passed the step.
    fn check_own_secrets(&self, leaks: &mut Leaks) {
        let nodes = &self.topology.nodes;
        for (index, node) in nodes.iter().enumerate() {
            if !self.topology.reaches(self.source_index, index) {
                continue;
            }
            // A source's guard cannot tell whether a step replaces a column of a result.
            let has_results = (0..=index).any(|earlier| {
                let is_before_steps = earlier < index || node.has_sides();
                is_before_steps && nodes[earlier].makes_results() && self.topology.reaches(earlier, index)
            });
            let upstream = (0..=index).filter(|earlier| self.topology.reaches(*earlier, index));
            let steps: Vec<_> = upstream.flat_map(|earlier| &nodes[earlier].steps).collect();
            let secrets = Secret::of_steps(Owner::Topology(&self.topology.name), &node.steps);
            for secret in Secret::with_former_names(secrets, &steps) {
                for lineage in self.lineages(&secret) {
                    if let Some((_, egress)) = self.dead_letter_egress()
                        && (secret.is_certain() || !has_results)
                    {
                        self.check_egress(&egress, &lineage, leaks);
                    }
                    if secret.forbids_copies() {
                        self.check_copies(lineage, has_results, leaks);
                    }
                }
            }
        }
    }

    fn check_copies(&self, lineage: Lineage, has_results: bool, leaks: &mut Leaks) {
        self.walk(lineage, &mut |node, lineage| {
            if lineage.is_before_secret_step() {
                return Walk::Continue;
            }
            let mut copies = lineage.clone();
            copies.retain_copies();
            let mut egress = self.node_egress(node, COPY_REMEDY.to_owned());
            if has_results {
                egress.guarded = None;
            }
            self.check_egress(&egress, &copies, leaks);
            Walk::Stop
        });
    }

    /// Adds guards for what the transforms of a step `rules` copy.
    fn guard_rule_copies(&self, leaks: &mut Leaks) {
        let owner = Owner::Topology(&self.topology.name);
        let nodes = &self.topology.nodes;
        let behind = |start| (0..nodes.len()).filter(move |index| self.topology.reaches(start, *index));
        for index in behind(self.source_index) {
            let steps = &nodes[index].steps;
            for (position, step) in steps.iter().enumerate().filter(|(_, step)| step.effects.rules().is_some()) {
                let own = behind(index).flat_map(|later| Secret::of_steps(owner, &nodes[later].steps));
                let kept_from = self.routing.fetch_secrets(self.topic).into_iter().map(|(secret, _)| secret);
                let secrets: Vec<_> = own.filter(hides_in_place).chain(kept_from).collect();
                let transforms =
                    Transforms { step, owner, allow_clear: &self.topology.allow_clear, guarded: self.guarded_input() };
                // A later node may hide the copy on just one branch.
                transforms.guard(&secrets, &Secret::of_steps(owner, &steps[position..]), leaks);
            }
        }
    }

    /// Checks the secrets that produce pipelines keep out of the sinks' topics.
    fn check_sinks(&self, leaks: &mut Leaks) {
        for topic in self.topology.sink_topics() {
            for secret in self.routing.produce_secrets(topic) {
                for lineage in self.routing.stored_lineages(self.topic, &secret) {
                    self.walk(lineage, &mut |node, lineage| {
                        if node.sink().is_some_and(|sink| sink.topic == topic) {
                            let remedy =
                                "hide it in a step of the topology, as no produce pipeline sees what that writes";
                            let mut own = lineage.clone();
                            own.retain(|tainted| !tainted.is_copy());
                            let egress = Egress { guarded: None, ..self.node_egress(node, remedy.to_owned()) };
                            self.check_egress(&egress, &own, leaks);
                        }
                        Walk::Continue
                    });
                }
            }
        }
    }

    /// Cuts a late row that would hold a hidden column down to what the state may hold. A late row refuses no config.
    fn limit_late_rows(&self, leaks: &mut Leaks) {
        let Some(late_topic) = &self.topology.late_topic else { return };
        let mut limit = |node: &NodeConfig, most| {
            leaks.late_row_limits.push(LateRowLimit {
                topology: self.topology_index,
                node_name: node.name.clone(),
                most,
            });
        };
        let fetched = self.routing.fetch_secrets(self.topic).into_iter().map(|(secret, _)| secret);
        let mut secrets: Vec<_> = fetched.collect();
        if !secrets.is_empty() {
            // A key or a header may repeat a hidden value, and no guard looks at those that the state lacks.
            for node in &self.topology.nodes {
                limit(node, LateRow::Value);
            }
        }
        secrets.extend(self.routing.produce_secrets(late_topic));
        let pipeline_secret_count = secrets.len();
        secrets.extend(self.topology.secrets());
        let mut limit_along = |lineage: Lineage| {
            self.walk(lineage, &mut |node, lineage| {
                for (tainted, _) in lineage.clear_columns() {
                    limit(node, if tainted.column.root == Root::Value { LateRow::State } else { LateRow::Value });
                }
                Walk::Continue
            });
        };
        for (step, _, table) in self.lookups() {
            for (secret, _) in self.routing.fetch_secrets(&table.topic) {
                for stored in self.routing.stored_lineages(&table.topic, &secret) {
                    limit_along(stored.looked_up_by(step));
                }
            }
        }
        for (index, secret) in secrets.iter().enumerate() {
            for mut lineage in self.lineages(secret) {
                if index < pipeline_secret_count {
                    lineage.pass_secret_step();
                }
                limit_along(lineage);
            }
        }
    }

    /// Returns each lineage with which a record of the topic may hold a secret.
    fn lineages<'s>(&self, secret: &'s Secret<'s>) -> Vec<Lineage<'s>>
    where
        'a: 's,
    {
        if secret.is_decrypted() {
            vec![Lineage::new(secret)]
        } else {
            self.routing.stored_lineages(self.topic, secret)
        }
    }

    /// Follows a record of the source along every path through the graph.
    fn walk<'s>(&self, mut lineage: Lineage<'s>, visit: Visit<'_, 's>)
    where
        'a: 's,
    {
        if let Some(time) = &self.source.timestamp {
            lineage.assign(&[assignment(Column::whole(Root::Timestamp), time)]);
        }
        lineage.follow(&self.topology.nodes[self.source_index].steps);
        self.walk_from(self.source_index, &lineage, visit);
    }

    fn walk_from<'s>(&self, parent: usize, lineage: &Lineage<'s>, visit: Visit<'_, 's>)
    where
        'a: 's,
    {
        for (index, node) in self.topology.nodes.iter().enumerate() {
            for side in (0..node.parents.len()).filter(|side| node.parents[*side] == parent) {
                if let Some(output) = follow_node(node, side, lineage.clone(), self.tracking, visit) {
                    self.walk_from(index, &output, visit);
                }
            }
        }
    }
}

/// Follows a record through a node, from its parent number `side`. Returns `None` if the visitor stops there.
fn follow_node<'s>(
    node: &'s NodeConfig,
    side: usize,
    mut lineage: Lineage<'s>,
    tracking: Tracking,
    visit: Visit<'_, 's>,
) -> Option<Lineage<'s>> {
    if !node.has_sides() {
        lineage.follow(&node.steps);
    }
    if let Some(key) = node.sink().and_then(|sink| sink.key.as_ref()) {
        lineage.assign(&Vec::from_iter(key.columns.iter().map(|part| assignment(Column::whole(Root::Key), part))));
    }
    let Some(stateful) = node.stateful() else {
        let continues = matches!(node.kind, NodeKind::Steps) || visit(node, &lineage) == Walk::Continue;
        return continues.then_some(lineage);
    };
    let input = &stateful.effects.inputs[if node.has_sides() { side } else { 0 }];
    let mut state = lineage.clone();
    if input.keeps != Keeps::Nothing {
        // The node keeps the value, the time, its own key columns, and perhaps the record's key and headers.
        let key = Column { root: Root::Value, names: vec![FILLER.to_owned()] };
        state.assign(&Vec::from_iter(input.columns().map(|part| assignment(key.clone(), part))));
        if tracking == Tracking::StateColumns {
            state.retain(|tainted| match tainted.column.root {
                Root::Key => input.keeps_key,
                Root::Headers => input.keeps_headers,
                Root::Value | Root::Timestamp => true,
            });
        }
    } else if tracking == Tracking::StateColumns {
        state.project(&Vec::from_iter(input.columns().map(namesake)));
    }
    if visit(node, &state) == Walk::Stop {
        return None;
    }
    match &stateful.effects.output {
        OperatorOutput::Namesakes(computed) => {
            lineage = state;
            if !computed.is_empty() {
                lineage.project(&Vec::from_iter(computed.iter().map(namesake)));
            }
        }
        OperatorOutput::Rows => {
            lineage.restart_with_prefix(if let Keeps::Columns(prefix) = &input.keeps { prefix } else { "" });
        }
        OperatorOutput::Unchanged => {}
        OperatorOutput::Computed(names) => {
            let inputs: Vec<_> = input.columns().map(|named| named.expression.clone()).collect();
            let computed =
                names.iter().map(|name| Assignment { column: output_column(name), value: Derivation::Opaque(&inputs) });
            lineage.project(&Vec::from_iter(input.keys.iter().map(namesake).chain(computed)));
        }
    }
    if node.has_sides() {
        lineage.follow(&node.steps);
    }
    Some(lineage)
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
