//! One slot's state, in memory and on disk, and the encoding of what a topology stores and sends.

mod cache;
mod disk;
pub mod encoding;
mod error;
mod folder;
mod keys;
mod rows;
mod scan;
mod tree;

#[cfg(test)]
mod tests;

pub use cache::Cache;
pub use error::DiskError;
pub use keys::{BARRIER, POSITION, WATERMARKS, node_prefixes, prefix};
pub use rows::Store;
pub use scan::{Rows, StoredRow};
