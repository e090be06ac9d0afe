//! The threads and clients that carry out what the rules decide.

mod acquire;
mod command;
mod coordinator;
mod election;
mod held;
mod member;
mod reader;

#[cfg(test)]
mod tests;

pub use command::{CommandLease, LeaseSnapshot, LeaseTombstones};
pub use coordinator::Coordinator;
pub use election::{Election, Owner};
pub use held::HeldLease;
pub use member::member_id;
