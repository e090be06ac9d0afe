//! Requests off the data path, as the `kafka-protocol` crate's types.

mod bounded;
mod client;
mod codec;
mod topics;

#[cfg(test)]
mod tests;

pub use client::{BrokerClient, ClusterClient, ErrorCode, topic_name};
pub use codec::{decode_request, decode_response, encode_request, encode_response};
pub use topics::NewTopic;
