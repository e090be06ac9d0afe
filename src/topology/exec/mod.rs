//! One slot's work, with no I/O: records of its partitions and of the shuffle in; records to send and changes of state out.

mod context;
pub mod counts;
mod dead_letters;
mod evaluate;
mod executor;
mod explode;
mod forward;
mod late;
mod node;
mod output;
pub mod rows;
pub mod shuffle;
pub mod simulator;
mod sink;
mod tables;

#[cfg(test)]
pub use context::Stall;
pub use context::{Destination, TaskContext, TaskError};
pub use executor::Executor;
