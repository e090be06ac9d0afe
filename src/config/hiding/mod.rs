//! Follows each hidden column through the whole config, and refuses one that lets it out by another way.
//!
//! This needs no schema. Where only a schema can tell, as with a tag, it leaves a [`Guard`] for each record.

mod changes;
mod exposure;
mod leaks;
mod pipelines;
mod routing;
mod secret;
mod topologies;
mod trail;

#[cfg(test)]
mod tests;

pub use changes::less_hidden;
pub use exposure::{Exposure, Fate, SchemaColumn, exposure};

use self::leaks::{Input, Leaks};
use self::routing::Routing;
use self::secret::Secret;
use super::{ListenerConfig, NodeKind, OwnTopics, PipelineConfig, TopologyConfig, findings};
use crate::document::Table;

/// Notes the leaks as problems, and gives the pipelines and sources their guards.
pub(super) fn check(
    root: &Table,
    listeners: &[ListenerConfig],
    own_topics: &OwnTopics,
    pipelines: &mut [PipelineConfig],
    topologies: &mut [TopologyConfig],
) {
    let leaks = find_leaks(&Routing::new(listeners, own_topics, pipelines), topologies);
    for refusal in &leaks.refusals {
        root.problem_within(|entries| findings::follow(entries, &refusal.way), refusal.message(), &refusal.remedy());
    }
    for (topology, name, most) in leaks.late_rows {
        for node in topologies[topology].nodes.iter_mut().filter(|node| node.name == name) {
            node.late_row = node.late_row.min(most);
        }
    }
    for (input, guard) in leaks.guards {
        match input {
            Input::Pipeline(index) => pipelines[index].input.guards.push(guard),
            Input::Source { topology, node } => {
                if let NodeKind::Source(source) = &mut topologies[topology].nodes[node].kind {
                    source.input.guards.push(guard);
                }
            }
        }
    }
}

fn find_leaks(routing: &Routing, topologies: &[TopologyConfig]) -> Leaks {
    let mut leaks = Leaks::default();
    pipelines::find_leaks(routing, &mut leaks);
    for (index, topology) in topologies.iter().enumerate() {
        topologies::find_leaks(routing, index, topology, &mut leaks);
    }
    leaks
}

/// Whether a pipeline hides a column, whatever the schema.
pub(super) fn hides_columns(pipeline: &PipelineConfig) -> bool {
    Secret::of_pipeline(pipeline).iter().any(|secret| secret.is_certain() && !secret.is_decrypted())
}
