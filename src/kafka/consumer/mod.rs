//! Reads partitions without joining a group.

mod delivery;
mod fallback;
mod fetcher;
mod leaders;
mod partition_reader;
mod settings;

#[cfg(test)]
mod tests;

pub use delivery::{Delivery, ReadError, TopicPartition};
pub use fallback::FallbackFetcher;
pub use fetcher::Fetcher;
pub use leaders::topic_id;
pub use partition_reader::PartitionReader;
pub use settings::{IsolationLevel, consumer_settings};
