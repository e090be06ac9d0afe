//! Runs the rules of Confluent's data contracts on single records. It does no I/O.
//!
//! A [`Contract`] is the rules of one mode, planned for one schema.

mod consumers;
mod contract;
mod copies;
mod expression;
mod failure;
mod keys;
mod run;
mod selection;
pub mod tags;

pub use consumers::for_consumers;
pub use contract::{Contract, Sources, check};
pub use copies::copies;
pub use failure::{Failure, FailureKind};
pub use keys::Keys;
pub use run::{Outcome, Run};
