//! The clients of `weir demo`. They are asynchronous so that a signal can interrupt them, and they log as an
//! application's would.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::consumer::{Offset, offset_list};
use super::error::ClientError;
use super::login::WithLogin;
use super::record::ConsumedRecord;
use super::settings::ClientSettings;
use crate::config::Config;
use crate::kafka::rpc::{self, ClusterClient};
use crate::kafka::transport::Connector;

const DELETE_TIMEOUT: Duration = Duration::from_secs(3);

pub enum AsyncAdmin {
    Librdkafka(AdminClient<DefaultClientContext>),
    /// rdkafka's admin client cannot get the tokens of a workload identity.
    Own(Box<ClusterClient>),
}

impl AsyncAdmin {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(match config.kafka.workload_identity() {
            Some(_) => Self::Own(Box::new(ClusterClient::new(config, &Connector::new(&config.kafka)?))),
            None => Self::Librdkafka(ClientSettings::new(config, &[]).properties.create()?),
        })
    }

    /// Creates a topic with one partition and the cluster's default replication.
    pub async fn create_topic(&mut self, topic: &str) -> anyhow::Result<()> {
        let client = match self {
            Self::Librdkafka(client) => client,
            Self::Own(client) => {
                client.metadata(&[]).await?;
                let new = rpc::NewTopic { name: topic, partitions: 1, replication: -1, settings: &[] };
                return client.create_topic(&new).await;
            }
        };
        let options = AdminOptions::new()
            .request_timeout(Some(Duration::from_secs(20)))
            .operation_timeout(Some(Duration::from_secs(15)));
        for result in client.create_topics(&[NewTopic::new(topic, 1, TopicReplication::Fixed(-1))], &options).await? {
            result.map_err(|(_, error)| error)?;
        }
        Ok(())
    }

    /// Tries briefly to delete the topics, and ignores errors.
    pub async fn try_delete_topics(&mut self, topics: &[String]) {
        let topics: Vec<_> = topics.iter().map(String::as_str).collect();
        match self {
            Self::Librdkafka(client) => {
                let options = AdminOptions::new().request_timeout(Some(DELETE_TIMEOUT));
                client.delete_topics(&topics, &options).await.ok();
            }
            Self::Own(client) => {
                for topic in topics {
                    tokio::time::timeout(DELETE_TIMEOUT, client.delete_topic(topic)).await.ok();
                }
            }
        }
    }
}

pub struct AsyncProducer(FutureProducer<WithLogin<DefaultClientContext>>);

impl AsyncProducer {
    pub fn new(settings: &ClientSettings) -> Result<Self, ClientError> {
        settings.create(DefaultClientContext).map(Self).map_err(ClientError)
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

pub struct AsyncConsumer(StreamConsumer<WithLogin<DefaultClientContext>>);

impl AsyncConsumer {
    /// Makes a consumer that reads the topic's first partition from its beginning.
    pub fn new(settings: &ClientSettings, topic: &str) -> Result<Self, ClientError> {
        let consumer: StreamConsumer<_> = settings.create(DefaultClientContext).map_err(ClientError)?;
        consumer.assign(&offset_list([(topic, 0, Offset::Beginning)])?).map_err(ClientError)?;
        Ok(Self(consumer))
    }

    pub async fn receive(&self) -> Result<ConsumedRecord<'_>, ClientError> {
        self.0.recv().await.map(ConsumedRecord).map_err(ClientError)
    }
}
