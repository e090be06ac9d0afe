//! Topologies: aggregates and joins over the committed log, shared among the members that have one config.

mod accumulator;
mod clock;
pub mod cut;
pub mod driver;
mod encoding;
mod engine;
mod forward;
mod group;
mod join;
mod late;
mod letters;
#[path = "manifest/mod.rs"]
mod manifest;
mod operator;
mod plan;
mod rows;
mod runtime;
mod shuffle;
mod source;
mod state;
mod store;
mod tally;
mod types;
mod watermark;
mod ways;

#[cfg(test)]
mod tests;

pub use clock::now;
pub use cut::restore::Rewind;
pub use manifest::{Manifest, Names, history};
pub use plan::{Plan, Unplanned};
pub use runtime::{KEPT, Status, Topologies};

pub use crate::kafka::Log;
