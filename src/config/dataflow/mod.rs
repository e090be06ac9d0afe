//! The checked pipelines and topologies of a config, and the columns that their steps hide.
//!
//! The parent module reads these types from TOML, and `hiding` checks them for leaks.

mod key_path;
mod node;
mod own_topics;
mod pipeline;
mod secret;
mod table;
mod topology;

pub use key_path::{PathSegment, find_span};
pub use node::{
    KeyEncoding, LateRow, NodeConfig, NodeKind, RecordOrigin, SinkConfig, SinkKey, SourceConfig, StatefulConfig,
};
pub use own_topics::OwnTopics;
pub use pipeline::{Direction, PipelineConfig, ReadAs, ViewConfig};
pub use secret::{Cause, Owner, Secret};
pub use table::TableConfig;
pub use topology::TopologyConfig;

use crate::engine::step::StepConfig;

/// The parts of a config that decide where records go, and which steps they pass.
pub struct Dataflow<'a> {
    pub listener_names: Vec<&'a str>,
    pub pipelines: &'a [PipelineConfig],
    pub tables: &'a [TableConfig],
    pub topologies: &'a [TopologyConfig],
    pub own_topics: &'a OwnTopics,
}

impl<'a> Dataflow<'a> {
    /// Returns the steps of all pipelines, views and topologies.
    pub fn steps(&self) -> impl Iterator<Item = &'a StepConfig> + use<'a> {
        let of_nodes = self.topologies.iter().flat_map(|topology| &topology.nodes).flat_map(|node| &node.steps);
        self.pipelines.iter().flat_map(|pipeline| &pipeline.steps).chain(of_nodes)
    }

    pub fn looks_up(&self, table: &str) -> bool {
        self.steps().any(|step| step.effects.looks_up(table))
    }
}
