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
pub use node::{LateRow, NodeConfig, NodeKind, SinkConfig, SourceConfig, StatefulConfig};
pub use own_topics::OwnTopics;
pub use pipeline::{Direction, PipelineConfig, ReadAs, ViewConfig};
pub use secret::{Cause, Owner, Secret};
pub use table::TableConfig;
pub use topology::TopologyConfig;

/// The parts of a config that decide where records go, and which steps they pass.
pub struct Dataflow<'a> {
    pub listener_names: Vec<&'a str>,
    pub pipelines: &'a [PipelineConfig],
    pub topologies: &'a [TopologyConfig],
    pub own_topics: &'a OwnTopics,
}
