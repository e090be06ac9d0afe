//! Topologies: stateful operators over the committed log, shared among the members that have one config.

pub mod cut;
mod exec;
mod manifest;
mod plan;
mod runtime;
mod source;
mod state;

#[cfg(test)]
mod tests;

pub use cut::restore::ChangelogRestore;
pub use exec::simulator::Simulator;
pub use manifest::{Manifest, Names, history};
pub use plan::{Findings, Location, Plan};
pub use runtime::{RETAINED_TOPIC_SETTINGS, Status, Topologies, run_while_renewing};
