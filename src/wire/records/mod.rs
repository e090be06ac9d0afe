//! Record batches, the records in them, and their compression.

pub mod aborted;
pub mod batch;
pub mod compression;
mod digest;
mod lz4;
pub mod record;
pub mod split;

#[cfg(test)]
mod tests;
