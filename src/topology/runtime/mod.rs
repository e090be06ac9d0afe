//! The threads that run topologies: one for each topology, and one for each slot that this member holds.

mod changelog;
mod cut;
mod member;
mod renewing;
mod runner;
mod setup;
mod status;
mod task;
mod topologies;
mod topology;

pub use renewing::run_while_renewing;
pub use setup::RETAINED_TOPIC_SETTINGS;
pub use status::Status;
pub use topologies::Topologies;
