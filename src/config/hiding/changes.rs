//! Finds the columns that a new config hides less than the one before.

use std::collections::BTreeSet;

use super::find_leaks;
use super::leaks::{ClearColumn, ColumnLabel};
use super::lineage::Lineage;
use super::routing::{Chain, Routing};
use crate::config::dataflow::{Cause, Dataflow, Direction, PipelineConfig, Secret, TopologyConfig};
use crate::engine::effects::Overlap;
use crate::engine::step::StepConfig;
use crate::glob::FILLER;

/// Returns the columns that come out in the clear somewhere under `new`, and did not under `old`.
pub fn less_hidden(old: &Dataflow, new: &Dataflow) -> BTreeSet<ClearColumn> {
    let old_routing = Routing::new(old);
    let new_routing = Routing::new(new);
    let mut changes = BTreeSet::new();
    for topic in old_routing.topics().union(&new_routing.topics()) {
        for direction in [Direction::Produce, Direction::Fetch] {
            let destination = format!("on {direction} of `{}`", topic.replace(FILLER, "*").replace('\u{1}', "?"));
            let old_full = old_routing.full_chain(topic, direction);
            let new_full = new_routing.full_chain(topic, direction);
            let mut compared = BTreeSet::new();
            for client in old_routing.clients.union(&new_routing.clients) {
                let old_chain = old_full.for_client(client);
                let new_chain = new_full.for_client(client);
                if compared.insert((old_chain.id(), new_chain.id())) {
                    compare_chains(&old_chain, &new_chain, &destination, &mut changes);
                }
            }
        }
    }
    for topology in old.topologies {
        let Some(successor) = new.topologies.iter().find(|other| other.name == topology.name) else { continue };
        for secret in topology.secrets() {
            compare_steps(&secret, &steps_of(topology), &steps_of(successor), "in its results", &mut changes);
        }
    }
    let newly_allowed = &allowed(new) - &allowed(old);
    changes.extend(newly_allowed);
    changes
}

fn steps_of(topology: &TopologyConfig) -> Vec<&StepConfig> {
    topology.nodes.iter().flat_map(|node| &node.steps).collect()
}

fn compare_chains(old: &Chain, new: &Chain, destination: &str, changes: &mut BTreeSet<ClearColumn>) {
    let secrets = old.secrets();
    for secret in &secrets {
        compare_steps(secret, &old.steps(), &new.steps(), destination, changes);
    }
    for secret in new.secrets().iter().filter(|secret| secret.is_decrypted()) {
        if !secrets.iter().any(|known| known.is_decrypted() && known.columns == secret.columns) {
            changes.insert(ClearColumn {
                column: secret.columns.text(),
                owner: secret.owner.to_string(),
                destination: destination.to_owned(),
            });
        }
    }
}

fn compare_steps(
    secret: &Secret,
    old: &[&StepConfig],
    new: &[&StepConfig],
    destination: &str,
    changes: &mut BTreeSet<ClearColumn>,
) {
    let min_overlap = match secret.cause {
        Cause::Decrypted => return,
        // A constant or a hash may have replaced the column. Any other expression more likely added it.
        Cause::Replaced { by, is_certain: false } if by.disclosures().is_empty() => Overlap::Possible,
        _ if secret.step.effects.rules().is_some() => Overlap::Possible,
        _ => Overlap::Certain,
    };
    let clear_after = |steps: &[&StepConfig]| -> BTreeSet<String> {
        let mut lineage = Lineage::strict(secret);
        lineage.follow(steps.iter().copied());
        let clear_columns =
            lineage.clear_columns().filter(|(tainted, overlap)| *overlap >= min_overlap && !tainted.is_copy());
        clear_columns.map(|(tainted, _)| ColumnLabel::new(&secret.columns, tainted).name).collect()
    };
    for column in &clear_after(new) - &clear_after(old) {
        changes.insert(ClearColumn { column, owner: secret.owner.to_string(), destination: destination.to_owned() });
    }
}

/// Returns the columns that `allow_clear` and `dead_letter_raw` let out.
fn allowed(dataflow: &Dataflow) -> BTreeSet<ClearColumn> {
    let mut allowed = find_leaks(dataflow).allowed;
    let enforcing = dataflow.pipelines.iter().filter(|pipeline| !pipeline.observe);
    let of_pipelines = enforcing.flat_map(PipelineConfig::secrets);
    let of_topologies = dataflow.topologies.iter().flat_map(TopologyConfig::secrets);
    for secret in of_pipelines.chain(of_topologies) {
        for path in secret.step.effects.allow_clear().iter().flat_map(|paths| paths.texts()) {
            allowed.insert(ClearColumn {
                column: secret.columns.text(),
                owner: secret.owner.to_string(),
                destination: format!("in `{path}`"),
            });
        }
    }
    allowed
}
