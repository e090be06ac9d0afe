//! The protocol's primitive types, and how they are read and written.

pub mod reader;
pub mod varint;
pub mod writer;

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
