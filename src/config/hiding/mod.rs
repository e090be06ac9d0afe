//! The hiding check: a taint analysis that refuses a config which lets a hidden column out by another path.
//!
//! Each [`Secret`](super::dataflow::Secret) is a taint source. Its `Lineage` follows it through the steps that a record
//! passes. An `Egress` is a taint sink, such as a dead letter topic or a topology's state, which the secret may not
//! reach in the clear. ("Source" and "sink" alone mean a topology's nodes.)
//!
//! The check needs no schema. Where only a schema can tell, as with a tag, it leaves a
//! [`Guard`](crate::engine::effects::Guard) for each record.

mod changes;
mod envelopes;
mod exposure;
mod leaks;
mod lineage;
mod lookups;
mod pipelines;
mod policy_steps;
mod policy_topics;
mod routing;
mod rule_copies;
mod topologies;

#[cfg(test)]
mod tests;

pub use changes::less_hidden;
pub use envelopes::envelope_problems;
pub use exposure::{Exposure, Readers, SchemaColumn, Visibility, exposure, readers};
pub(super) use policy_steps::breaches_by_steps;
pub(super) use policy_topics::breaches_by_topics;
pub use routing::earlier_reshapers;

use self::leaks::Leaks;
use self::routing::Routing;
use super::dataflow::Dataflow;

/// Follows every secret to every egress of the pipelines and topologies.
pub(super) fn find_leaks(dataflow: &Dataflow) -> Leaks {
    let routing = Routing::new(dataflow);
    let mut leaks = Leaks::new(dataflow);
    pipelines::find_leaks(&routing, &mut leaks);
    lookups::find_leaks(&routing, &mut leaks);
    for (index, topology) in dataflow.topologies.iter().enumerate() {
        topologies::find_leaks(&routing, index, topology, &mut leaks);
    }
    leaks
}
