//! One slot's state in memory, and the encoding of what a topology stores and sends.

pub mod encoding;
mod keys;
mod rows;

pub use keys::{BARRIER, INDEXED, POSITION, WATERMARKS, node_prefixes, prefix};
pub use rows::{Rows, Store, StoredRow};
