//! Requests off the data path, as the `kafka-protocol` crate's types.

mod bounded;
mod client;
mod codec;
mod deletion;
mod follower;
mod outage;
mod topics;

#[cfg(test)]
mod tests;

pub use client::{ClusterClient, ErrorCode, topic_name};
pub use codec::{decode_request, decode_response, encode_request, encode_response};
pub use follower::{Follower, Following, LogRecord, Polled};
pub use outage::Outage;
pub use topics::NewTopic;
