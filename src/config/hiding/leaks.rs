//! Checks a secret's lineage at an egress, and collects the violations and guards that follow.

use std::collections::BTreeSet;

use super::lineage::{Lineage, TaintedColumn};
use crate::config::dataflow::{
    Dataflow, LateRow, NodeKind, Owner, PathSegment, PipelineConfig, Secret, TableConfig, TopologyConfig,
};
use crate::engine::effects::{Columns, Guard, Overlap};

/// The pipeline, table or source node whose records a guard checks, by its indexes in the config.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GuardedInput {
    Pipeline(usize),
    Table(usize),
    Source { topology: usize, node: usize },
}

/// A point at which a record is written somewhere without passing the steps that hide: a taint sink.
pub struct Egress<'a> {
    pub owner: Owner<'a>,
    /// The path from the owner's table to the config value that a violation is reported at.
    pub path: Vec<PathSegment>,
    /// The destination in words, as in "to its dead letters in `orders-dead`".
    pub destination: String,
    pub remedy: String,
    pub allow_clear: &'a [Columns],
    /// True if every column may go there, as with `dead_letter_raw`.
    pub allows_all: bool,
    /// The input that gets a guard for a possible leak, or `None` where a doubt is no reason to stop a record.
    pub guarded: Option<GuardedInput>,
}

/// The columns of one pipeline or topology that are certain to leak at one egress.
pub struct Violation {
    /// The path from the top-level table to the config value that is reported.
    pub path: Vec<PathSegment>,
    owner: String,
    destination: String,
    /// The secret's owner and what it does, as in "pipeline `cards` hides".
    hider: String,
    /// It is `None` if the policy hides the columns, and the owner can allow itself no exception.
    remedy: Option<String>,
    columns: Vec<ColumnLabel>,
}

impl Violation {
    fn new(egress: &Egress, secret: &Secret, column: ColumnLabel, may_allow: bool) -> Self {
        let table = [PathSegment::Key(egress.owner.kind()), PathSegment::Named(egress.owner.name().to_owned())];
        let hider = if secret.owner == egress.owner { "it".to_owned() } else { secret.owner.to_string() };
        Self {
            path: [&table, &egress.path[..]].concat(),
            owner: egress.owner.to_string(),
            destination: egress.destination.clone(),
            hider: format!("{hider} {}", secret.verb()),
            remedy: may_allow.then(|| egress.remedy.clone()),
            columns: vec![column],
        }
    }

    pub fn message(&self) -> String {
        let Self { owner, destination, hider, .. } = self;
        let columns: Vec<_> = self.columns.iter().map(|column| column.description.as_str()).collect();
        format!("{owner} would write {}, which {hider}, in the clear {destination}", columns.join(" and "))
    }

    pub fn remedy(&self) -> String {
        let Some(remedy) = &self.remedy else {
            return "hide it first, or write it nowhere: allow_clear and dead_letter_raw lift no policy".to_owned();
        };
        let names: Vec<_> = self.columns.iter().map(|column| format!("{:?}", column.name)).collect();
        format!("{remedy}; if it may go there, set allow_clear = [{}] on {}", names.join(", "), self.owner)
    }
}

/// A column that is written in the clear somewhere.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClearColumn {
    /// A path or a tag, as the config writes it.
    pub column: String,
    /// The pipeline or topology that lets the column out, in words.
    pub owner: String,
    /// The destination of the column, in words.
    pub destination: String,
}

/// The most that one node may write of a late row.
pub struct LateRowLimit {
    /// The index of the topology in the config.
    pub topology: usize,
    pub node_name: String,
    pub most: LateRow,
}

/// The results of the hiding check.
#[derive(Default)]
pub struct Leaks {
    pub violations: Vec<Violation>,
    guards: Vec<(GuardedInput, Guard)>,
    /// The columns that the config lets out on purpose.
    pub allowed: BTreeSet<ClearColumn>,
    pub late_row_limits: Vec<LateRowLimit>,
    /// The policy's pipelines, views and topologies, in words.
    policy: BTreeSet<String>,
}

impl Leaks {
    pub fn new(dataflow: &Dataflow) -> Self {
        let pipelines = dataflow.pipelines.iter().filter(|pipeline| pipeline.is_policy).map(PipelineConfig::owner);
        let topologies = dataflow.topologies.iter().filter(|topology| topology.is_policy);
        let owners = pipelines.chain(topologies.map(|topology| Owner::Topology(&topology.name)));
        Self { policy: owners.map(|owner| owner.to_string()).collect(), ..Self::default() }
    }

    /// Gives the pipelines, tables and sources their guards, and the nodes their limits on late rows.
    pub fn apply_safeguards(
        self,
        pipelines: &mut [PipelineConfig],
        tables: &mut [TableConfig],
        topologies: &mut [TopologyConfig],
    ) {
        for limit in self.late_row_limits {
            for node in topologies[limit.topology].nodes.iter_mut().filter(|node| node.name == limit.node_name) {
                node.late_row = node.late_row.min(limit.most);
            }
        }
        for (input, guard) in self.guards {
            match input {
                GuardedInput::Pipeline(index) => pipelines[index].input.guards.push(guard),
                GuardedInput::Table(index) => tables[index].input.guards.push(guard),
                GuardedInput::Source { topology, node } => {
                    if let NodeKind::Source(source) = &mut topologies[topology].nodes[node].kind {
                        source.input.guards.push(guard);
                    }
                }
            }
        }
    }

    /// Notes a violation for each column that is certain to reach `egress` in the clear, and a guard for each that may.
    ///
    /// `is_in_arrow` is true if records bring their own schemas, which no guard looks at.
    pub fn check_egress(&mut self, egress: &Egress, lineage: &Lineage, is_in_arrow: bool) {
        let secret = lineage.secret;
        let may_allow = self.may_allow(egress.owner, secret);
        for (tainted, overlap) in lineage.clear_columns() {
            let label = ColumnLabel::new(&secret.columns, tainted);
            let is_certain = overlap == Overlap::Certain
                || is_in_arrow && !secret.columns.samples_inside(&tainted.origin).is_empty();
            if may_allow && (egress.allows_all || lineage.is_allowed(tainted, egress.allow_clear)) {
                if is_certain {
                    self.allowed.insert(ClearColumn {
                        column: label.name,
                        owner: egress.owner.to_string(),
                        destination: egress.destination.clone(),
                    });
                }
                continue;
            }
            let violation = Violation::new(egress, secret, label, may_allow);
            if is_certain {
                self.add_violation(violation);
            } else if let Some(input) = egress.guarded {
                let message = format!("{}: {}", violation.message(), violation.remedy());
                self.add_guard(input, Guard::new(&secret.columns, tainted.origin.clone(), message));
            }
        }
    }

    /// Returns whether `owner` may make an exception for a secret. Only a policy may for its own.
    pub fn may_allow(&self, owner: Owner, secret: &Secret) -> bool {
        let is_policy = |owner: Owner| self.policy.contains(&owner.to_string());
        is_policy(owner) || !is_policy(secret.owner)
    }

    /// Adds a guard, unless the input has one for the same columns.
    pub fn add_guard(&mut self, input: GuardedInput, guard: Guard) {
        let is_same = |known: &Guard| *known == Guard { message: known.message.clone(), ..guard.clone() };
        if !self.guards.iter().any(|(other, known)| *other == input && is_same(known)) {
            self.guards.push((input, guard));
        }
    }

    /// Adds a violation, or merges its columns into one that has the same message otherwise.
    fn add_violation(&mut self, mut violation: Violation) {
        let is_same_egress = |known: &&mut Violation| {
            known.owner == violation.owner
                && known.destination == violation.destination
                && known.hider == violation.hider
        };
        let Some(known) = self.violations.iter_mut().find(is_same_egress) else {
            self.violations.push(violation);
            return;
        };
        violation.columns.retain(|column| !known.columns.contains(column));
        known.columns.append(&mut violation.columns);
    }
}

/// The part of a secret that a tainted column holds, as messages name it.
#[derive(PartialEq)]
pub struct ColumnLabel {
    /// The part in words, as in "the columns tagged `PII` in `customer`".
    description: String,
    /// The path or tag by which `allow_clear` names the part.
    pub name: String,
}

impl ColumnLabel {
    pub fn new(secret: &Columns, tainted: &TaintedColumn) -> Self {
        let origin = &tainted.origin;
        if origin.names.is_empty() {
            return Self { description: secret.to_string(), name: secret.text() };
        }
        let description =
            if secret.include(origin) { format!("`{origin}`") } else { format!("{secret} in `{origin}`") };
        Self { description, name: origin.to_string() }
    }
}
