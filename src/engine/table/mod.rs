//! Puts records into a table, and reads those that a step finds there.
//!
//! A table holds values as they were written. They are decoded when they are found, by a pipeline of their own.

mod fill;
mod keys;
mod stored;
mod values;

pub use fill::Filler;
pub use keys::{KeyDecoder, join_key};
pub use values::ValueReader;
