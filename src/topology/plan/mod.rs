//! A topology, planned: a pipeline for each of its paths, and the types of its state. All its slots share the plan.

mod chains;
mod explode;
mod findings;
mod graph;
mod paths;
mod planner;
mod rows;
mod sink_key;

pub use explode::Explosion;
pub use findings::Findings;
pub use graph::{LateWriters, PlannedPath, Source, StatefulNode, Types};
pub use paths::{Location, Path};
pub use planner::Plan;
pub use rows::ComputedColumns;
pub use sink_key::KeyWriter;
