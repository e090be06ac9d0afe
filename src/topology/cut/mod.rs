//! Cuts: one snapshot of every slot, taken while no row is in flight between them.
//!
//! A command requests one by holding the topology's command lease under the cut's name. The slots
//! then go through a barrier (`state::barrier`), and store their snapshots in the `archive`. The command publishes
//! the outcome as a `record`, and `restore` later brings the changelog back to it.

pub mod archive;
pub mod container;
pub mod record;
pub mod restore;
pub mod snapshot;

/// Returns the member name under which the command lease is held while the cut is wanted.
pub fn request(epoch: i64) -> String {
    format!("cut-{epoch}")
}

/// Returns the epoch of the cut that the command lease's member name requests, if it requests one.
pub fn requested_epoch(member: &str) -> Option<i64> {
    member.strip_prefix("cut-")?.parse().ok()
}
