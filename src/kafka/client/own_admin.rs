//! Admin requests on weir's own connections, for a workload identity.
//!
//! rdkafka has no way to poll an admin client, which therefore never gets a token.

use std::time::{Duration, Instant};

use anyhow::Result;
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use super::admin_requests::{AdminRequests, Creation, REQUEST_TIMEOUT, TopicLayout};
use crate::config::Config;
use crate::kafka::rpc::{ClusterClient, ErrorCode, NewTopic};
use crate::kafka::transport::Connector;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct OwnAdmin {
    client: Mutex<ClusterClient>,
    /// It is taken only when this is dropped.
    runtime: Option<Runtime>,
}

impl OwnAdmin {
    pub fn new(config: &Config) -> Result<Self> {
        let client = ClusterClient::new(config, &Connector::new(&config.kafka)?);
        Ok(Self { client: Mutex::new(client), runtime: Some(Builder::new_current_thread().enable_all().build()?) })
    }

    /// Sends requests until they succeed, a broker refuses them for good, or the time is up.
    fn run<T>(&self, requests: impl AsyncFn(&mut ClusterClient) -> Result<T>) -> Result<T> {
        let runtime = self.runtime.as_ref().expect("it is not dropped yet");
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let may_pass =
            |error: &anyhow::Error| error.downcast_ref().is_none_or(|it: &ErrorCode| it.error.is_retriable());
        loop {
            // The caller may be a future of another runtime, inside which this one cannot start.
            let outcome = tokio::task::block_in_place(|| runtime.block_on(requests(&mut *self.client.lock())));
            if !outcome.as_ref().is_err_and(may_pass) || Instant::now() >= deadline {
                return outcome;
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }
}

impl Drop for OwnAdmin {
    /// A runtime's own `Drop` panics inside another runtime.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Turns one error of a response into `None`.
fn unless<T>(outcome: Result<T>, error: ResponseError) -> Result<Option<T>> {
    match outcome {
        Err(failure) if ErrorCode::is(&failure, error) => Ok(None),
        other => other.map(Some),
    }
}

impl AdminRequests for OwnAdmin {
    fn layout(&self, topic: &str) -> Result<Option<TopicLayout>> {
        let found =
            self.run(async |client| unless(client.topic(topic).await, ResponseError::UnknownTopicOrPartition))?;
        let partitions = found.map(|found| found.partitions).filter(|partitions| !partitions.is_empty());
        Ok(partitions.map(|partitions| TopicLayout {
            partitions: partitions.len() as i32,
            fewest_replicas: partitions.iter().map(|partition| partition.replica_nodes.len()).min().unwrap_or(0),
            has_leaders: partitions.iter().all(|partition| partition.leader_id.0 >= 0),
        }))
    }

    fn topic_names(&self) -> Result<Vec<String>> {
        self.run(async |client| client.topic_names().await)
    }

    fn topic_setting(&self, topic: &str, name: &str) -> Result<Option<String>> {
        let settings = self
            .run(async |client| unless(client.topic_settings(topic).await, ResponseError::UnknownTopicOrPartition))?;
        Ok(settings.flatten().and_then(|mut settings| settings.remove(name)))
    }

    fn create_topic(&self, topic: &str, partitions: i32, replicas: i16, settings: &[(&str, &str)]) -> Result<Creation> {
        let new = NewTopic { name: topic, partitions: partitions as usize, replication: replicas, settings };
        let is_created = self.run(async |client| {
            client.metadata(&[]).await?;
            unless(client.try_create_topic(&new).await, ResponseError::InvalidReplicationFactor)
        })?;
        Ok(match is_created {
            Some(true) => Creation::Created,
            Some(false) => Creation::Exists,
            None => Creation::TooFewBrokers,
        })
    }

    fn delete_records_before(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        self.run(async |client| client.delete_records_before(topic, partition, offset).await)
    }

    fn delete_topic(&self, topic: &str) -> Result<()> {
        self.run(async |client| client.delete_topic(topic).await)
    }

    fn delete_group(&self, group: &str) -> Result<()> {
        self.run(async |client| client.delete_group(group).await)
    }
}
