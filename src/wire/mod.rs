//! Kafka's frames, record batches and compression, with no I/O.
//!
//! Messages are walked in place and patched, never decoded whole. Record bytes are therefore not
//! copied, and no count from the network sizes an allocation.

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod messages;
mod primitives;
mod records;

#[cfg(test)]
pub mod tests;

pub use messages::{
    api, api_versions, code, consume, describe_configs, describe_producers, endpoints, fetch, fetch_stream,
    init_producer_id, metadata, partitions, produce, sasl, share,
};
pub use primitives::{Malformed, Result, TopicId, TopicRef, reader, varint, writer};
pub use records::{aborted, batch, compression, record, split};
