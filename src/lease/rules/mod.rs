//! The rules of an election, with no I/O and no clock.

mod balance;
pub mod heartbeat;
pub mod record;
pub mod state;
pub mod succession;
pub mod timing;

#[cfg(test)]
mod tests;
