//! A topology, planned: a pipeline for each of its paths, and the types of its state. All its slots share the plan.

mod findings;
mod graph;
mod paths;
mod planner;
mod rows;

pub use findings::Findings;
pub use graph::{LateWriters, PlannedPath, Source, StatefulNode, Types};
pub use paths::{Location, Path};
pub use planner::Plan;
