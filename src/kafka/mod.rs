//! weir's own Kafka clients. They go straight to the brokers, past every pipeline.
//!
//! `transport` and `auth` make weir's own connections, `consumer` reads over them, and `rpc` sends any other
//! request. `client` wraps librdkafka.

mod auth;
mod client;
mod consumer;
pub mod rpc;
mod transport;

pub use auth::sasl;
pub use client::{
    Admin, AsyncAdmin, AsyncConsumer, AsyncProducer, ClientError, ClientErrorKind, ClientSettings, ConsumedRecord,
    Consumer, HeartbeatProducer, ListedOffset, MockCluster, Offset, OutgoingRecord, SideOutputError,
    SideOutputProducer, SideOutputRecord, TransactionError, TransactionalProducer, append, list_topics,
    refused_properties,
};
pub use consumer::{
    Delivery, FallbackFetcher, Fetcher, IsolationLevel, PartitionReader, ReadError, TopicPartition, consumer_settings,
    topic_id,
};
pub use transport::{BROKER_WANTS_TLS, Connection, Connector, link, tls};
