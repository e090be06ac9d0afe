//! What a new config hides less of than the one before.

use std::collections::BTreeSet;

use super::find_leaks;
use super::leaks::describe;
use super::routing::{Chain, Routing};
use super::secret::{Cause, Owner, Secret};
use super::trail::Trail;
use crate::config::{Config, Direction, TopologyConfig};
use crate::engine::effects::Overlap;
use crate::engine::step::StepConfig;
use crate::glob::FILLER;

/// A column that comes out in the clear somewhere, and did not before.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LessHidden {
    /// A path or a tag, as the config spells it.
    pub column: String,
    /// The pipeline or topology whose step has changed, in words.
    pub owner: String,
    /// Where it comes out, in words.
    pub place: String,
}

pub fn less_hidden(old: &Config, new: &Config) -> BTreeSet<LessHidden> {
    let (before, after) = (Routing::of(old), Routing::of(new));
    let mut changes = BTreeSet::new();
    for topic in before.topics().union(&after.topics()) {
        for direction in [Direction::Produce, Direction::Fetch] {
            let place = format!("on {direction} of `{}`", topic.replace(FILLER, "*").replace('\u{1}', "?"));
            let (all_before, all_after) = (before.all(topic, direction), after.all(topic, direction));
            let mut compared = BTreeSet::new();
            for client in before.clients.union(&after.clients) {
                let (old, new) = (Routing::chain(&all_before, client), Routing::chain(&all_after, client));
                if compared.insert((old.id(), new.id())) {
                    compare_chains(&old, &new, &place, &mut changes);
                }
            }
        }
    }
    for topology in &old.topologies {
        let Some(successor) = new.topologies.iter().find(|other| other.name == topology.name) else { continue };
        let owner = Owner::Topology(&topology.name);
        for secret in topology.nodes.iter().flat_map(|node| Secret::of_steps(owner, &node.steps)) {
            compare_steps(&secret, &steps_of(topology), &steps_of(successor), "in its results", &mut changes);
        }
    }
    let newly_allowed = &allowed(new, &after) - &allowed(old, &before);
    changes.extend(newly_allowed.into_iter().map(|[column, owner, place]| LessHidden { column, owner, place }));
    changes
}

fn steps_of(topology: &TopologyConfig) -> Vec<&StepConfig> {
    topology.nodes.iter().flat_map(|node| &node.steps).collect()
}

fn compare_chains(old: &Chain, new: &Chain, place: &str, changes: &mut BTreeSet<LessHidden>) {
    let secrets = old.secrets();
    for secret in &secrets {
        compare_steps(secret, &old.steps(), &new.steps(), place, changes);
    }
    for secret in new.secrets().iter().filter(|secret| secret.is_decrypted()) {
        if !secrets.iter().any(|known| known.is_decrypted() && known.columns == secret.columns) {
            changes.insert(LessHidden {
                column: secret.columns.text(),
                owner: secret.owner.to_string(),
                place: place.to_owned(),
            });
        }
    }
}

fn compare_steps(
    secret: &Secret,
    old: &[&StepConfig],
    new: &[&StepConfig],
    place: &str,
    changes: &mut BTreeSet<LessHidden>,
) {
    let least = match secret.cause {
        Cause::Decrypted => return,
        // A constant or a hash may have replaced the column. Any other expression more likely added it.
        Cause::Replaced { by, is_certain: false } if by.disclosures().is_empty() => Overlap::Possible,
        _ => Overlap::Certain,
    };
    let clear_after = |steps: &[&StepConfig]| -> BTreeSet<String> {
        let mut trail = Trail::strict(secret);
        trail.follow(steps.iter().copied());
        let clear = trail.clear().filter(|(carrier, overlap)| *overlap >= least && !carrier.has_moved());
        clear.map(|(carrier, _)| describe(&secret.columns, carrier).1).collect()
    };
    for column in &clear_after(new) - &clear_after(old) {
        changes.insert(LessHidden { column, owner: secret.owner.to_string(), place: place.to_owned() });
    }
}

/// What `allow_clear` and `dead_letter_raw` let out: the column, who writes it, and where to.
fn allowed(config: &Config, routing: &Routing) -> BTreeSet<[String; 3]> {
    let mut allowed = find_leaks(routing, &config.topologies).allowed;
    let mut secrets: Vec<_> = config.pipelines.iter().filter(|it| !it.observe).flat_map(Secret::of_pipeline).collect();
    for topology in &config.topologies {
        let owner = Owner::Topology(&topology.name);
        secrets.extend(topology.nodes.iter().flat_map(|node| Secret::of_steps(owner, &node.steps)));
    }
    for secret in secrets {
        for place in secret.step.effects.allow_clear().iter().flat_map(|paths| paths.texts()) {
            allowed.insert([secret.columns.text(), secret.owner.to_string(), format!("in `{place}`")]);
        }
    }
    allowed
}
