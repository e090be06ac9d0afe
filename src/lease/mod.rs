//! Elects the one member that owns each slot. See `docs/ownership.md`.
//!
//! Safety comes from the brokers, which refuse a role's earlier producers. Leases only decide who
//! takes a role and when, so a wrong clock or a lost race costs time and never correctness.

mod rules;
mod runtime;

pub use rules::record::murmur2;
pub use runtime::{CommandLease, Coordinator, Election, HeldLease, LeaseSnapshot, LeaseTombstones, Owner, member_id};
