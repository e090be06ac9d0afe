//! The requests of an [`Admin`](super::Admin), which either librdkafka or weir's own connections send.

use std::time::Duration;

use anyhow::Result;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct TopicLayout {
    pub partitions: i32,
    pub fewest_replicas: usize,
    pub has_leaders: bool,
}

pub enum Creation {
    Created,
    Exists,
    TooFewBrokers,
}

/// Every call blocks, for a bounded time.
pub trait AdminRequests: Send + Sync {
    /// Returns `None` if the topic does not exist.
    fn layout(&self, topic: &str) -> Result<Option<TopicLayout>>;

    fn topic_names(&self) -> Result<Vec<String>>;

    /// Returns `None` also if the topic is absent, or weir may not describe it.
    fn topic_setting(&self, topic: &str, name: &str) -> Result<Option<String>>;

    fn create_topic(&self, topic: &str, partitions: i32, replicas: i16, settings: &[(&str, &str)]) -> Result<Creation>;

    fn delete_records_before(&self, topic: &str, partition: i32, offset: i64) -> Result<()>;

    /// Deletes a topic. One that is absent already is no error.
    fn delete_topic(&self, topic: &str) -> Result<()>;

    /// Deletes a consumer group. One that is absent already is no error.
    fn delete_group(&self, group: &str) -> Result<()>;
}
