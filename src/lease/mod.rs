//! Elects the one member that owns each slot. See `docs/ownership.md`.
//!
//! Safety comes from the brokers, which refuse a role's earlier producers. Leases only decide who
//! takes a role and when, so a wrong clock or a lost race costs time and never correctness.
//!
//! `record`, `state`, `balance`, `pulse` and `succession` are rules with no I/O and no clock.

mod balance;
mod challenge;
mod command;
mod contest;
mod coordinator;
mod member;
mod pulse;
mod reader;
mod record;
mod state;
mod succession;
mod tenure;
mod timing;

#[cfg(test)]
mod tests;

pub use command::{CommandLease, Entries, Survey};
pub use contest::{Election, Owner};
pub use coordinator::Coordinator;
pub use member::member_id;
pub use record::murmur2;
pub use tenure::HeldLease;
