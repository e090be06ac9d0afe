//! The clients of `weir demo`. They are asynchronous so that a signal can interrupt them, and they log as an
//! application's would.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::consumer::{Offset, offset_list};
use super::error::ClientError;
use super::record::ConsumedRecord;
use super::settings::ClientSettings;

pub struct AsyncAdmin(AdminClient<DefaultClientContext>);

impl AsyncAdmin {
    pub fn new(settings: &ClientSettings) -> Result<Self, ClientError> {
        settings.0.create().map(Self).map_err(ClientError)
    }

    /// Creates a topic with one partition and the cluster's default replication.
    pub async fn create_topic(&self, topic: &str) -> anyhow::Result<()> {
        let options = AdminOptions::new()
            .request_timeout(Some(Duration::from_secs(20)))
            .operation_timeout(Some(Duration::from_secs(15)));
        for result in self.0.create_topics(&[NewTopic::new(topic, 1, TopicReplication::Fixed(-1))], &options).await? {
            result.map_err(|(_, error)| error)?;
        }
        Ok(())
    }

    /// Tries briefly to delete the topics, and ignores errors.
    pub async fn try_delete_topics(&self, topics: &[String]) {
        let topics: Vec<_> = topics.iter().map(String::as_str).collect();
        let options = AdminOptions::new().request_timeout(Some(Duration::from_secs(3)));
        self.0.delete_topics(&topics, &options).await.ok();
    }
}

pub struct AsyncProducer(FutureProducer);

impl AsyncProducer {
    pub fn new(settings: &ClientSettings) -> Result<Self, ClientError> {
        settings.0.create().map(Self).map_err(ClientError)
    }

    /// Writes a record to the topic's first partition, and waits for its delivery report.
    pub async fn send(
        &self,
        topic: &str,
        key: &[u8],
        value: &[u8],
        queue_timeout: Duration,
    ) -> Result<(), ClientError> {
        let record = FutureRecord::to(topic).partition(0).key(key).payload(value);
        self.0.send(record, queue_timeout).await.map(drop).map_err(|(error, _)| ClientError(error))
    }
}

pub struct AsyncConsumer(StreamConsumer);

impl AsyncConsumer {
    /// Makes a consumer that reads the topic's first partition from its beginning.
    pub fn new(settings: &ClientSettings, topic: &str) -> Result<Self, ClientError> {
        let consumer: StreamConsumer = settings.0.create().map_err(ClientError)?;
        consumer.assign(&offset_list([(topic, 0, Offset::Beginning)])?).map_err(ClientError)?;
        Ok(Self(consumer))
    }

    pub async fn receive(&self) -> Result<ConsumedRecord<'_>, ClientError> {
        self.0.recv().await.map(ConsumedRecord).map_err(ClientError)
    }
}
