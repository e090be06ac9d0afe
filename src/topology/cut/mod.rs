//! Cuts: one snapshot of every slot, taken while no row is on its way between them.
//!
//! A command asks for one by holding the topology's command lease under the cut's name. The slots
//! then go through a `barrier`, and store their snapshots in the `archive`. The command publishes
//! the outcome as a `record`.

pub mod archive;
pub mod barrier;
pub mod container;
pub mod record;
pub mod snapshot;

/// What the command lease names as its member while the cut is wanted.
pub fn request(epoch: i64) -> String {
    format!("cut-{epoch}")
}

pub fn requested_epoch(member: &str) -> Option<i64> {
    member.strip_prefix("cut-")?.parse().ok()
}
