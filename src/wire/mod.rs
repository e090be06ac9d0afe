//! Kafka's frames, record batches and compression, with no I/O.
//!
//! Messages are walked in place and patched, never decoded whole. Record bytes are therefore not
//! copied, and no count from the network sizes an allocation.

pub mod aborted;
pub mod api;
pub mod batch;
pub mod code;
pub mod compression;
pub mod configs;
pub mod consume;
mod digest;
pub mod endpoints;
pub mod fetch;
pub mod fetch_stream;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod lz4;
pub mod metadata;
pub mod produce;
pub mod producers;
pub mod reader;
pub mod record;
pub mod sasl;
pub mod share;
pub mod split;
pub mod varint;
pub mod versions;
pub mod writer;

#[cfg(test)]
pub mod tests;

use std::sync::Arc;

/// Why a frame could not be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the cluster has more brokers than the listener has broker_ports")]
    TooManyBrokers,
}

pub type Result<T> = std::result::Result<T, Malformed>;

pub type TopicId = [u8; 16];

/// How a message names a topic: newer versions carry only its id (KIP-516).
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum TopicRef {
    Name(Arc<str>),
    Id(TopicId),
}
