//! What a slot's partitions need to know of their topology.

use super::end_offsets::EndOffsets;
use crate::metrics::Metrics;
use crate::topology::manifest::{Manifest, Names};
use crate::topology::plan::Plan;

pub struct SourceContext<'a> {
    pub plan: &'a Plan,
    pub manifest: &'a Manifest,
    pub names: &'a Names,
    pub end_offsets: &'a EndOffsets,
    pub metrics: &'a Metrics,
}

impl SourceContext<'_> {
    pub fn topology_name(&self) -> &str {
        &self.plan.config.name
    }
}
