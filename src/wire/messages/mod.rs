//! Requests and responses, in modules that are named after their APIs in Kafka's protocol guide.

pub mod api;
pub mod api_versions;
pub mod code;
pub mod consume;
pub mod describe_configs;
pub mod describe_producers;
pub mod endpoints;
pub mod fetch;
pub mod fetch_stream;
pub mod init_producer_id;
pub mod metadata;
pub mod partitions;
pub mod produce;
pub mod sasl;
pub mod share;

#[cfg(test)]
mod tests;
