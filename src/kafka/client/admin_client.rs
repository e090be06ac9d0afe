//! Admin requests through librdkafka, which completes its futures from a thread of its own, so they need no runtime.

use anyhow::Result;
use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::admin_requests::{AdminRequests, Creation, REQUEST_TIMEOUT, TopicLayout};
use super::context::DebugLogContext;
use super::settings::ClientSettings;
use crate::config::Config;

pub fn new(config: &Config) -> Result<AdminClient<DebugLogContext>> {
    let mut client = ClientSettings::new(config, &[("reconnect.backoff.max.ms", "1000")]).properties;
    // Nothing reads an admin client's log queue, which would grow throughout an outage.
    client.set("allow.auto.create.topics", "false").set_log_level(RDKafkaLogLevel::Critical);
    Ok(client.create_with_context(DebugLogContext)?)
}

impl AdminRequests for AdminClient<DebugLogContext> {
    fn layout(&self, topic: &str) -> Result<Option<TopicLayout>> {
        let metadata = self.inner().fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        let partitions = found.partitions();
        match found.error().map(RDKafkaErrorCode::from) {
            Some(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic) => Ok(None),
            None | Some(RDKafkaErrorCode::LeaderNotAvailable) => Ok((!partitions.is_empty()).then(|| TopicLayout {
                partitions: partitions.len() as i32,
                fewest_replicas: partitions.iter().map(|partition| partition.replicas().len()).min().unwrap_or(0),
                has_leaders: partitions.iter().all(|partition| partition.leader() >= 0),
            })),
            Some(code) => Err(code.into()),
        }
    }

    fn topic_names(&self) -> Result<Vec<String>> {
        let metadata = self.inner().fetch_metadata(None, REQUEST_TIMEOUT)?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    fn topic_setting(&self, topic: &str, name: &str) -> Result<Option<String>> {
        let mut results = block_on(self.describe_configs(&[ResourceSpecifier::Topic(topic)], &options()))?;
        let resource = results.pop().transpose()?;
        Ok(resource.and_then(|resource| resource.entries.into_iter().find(|entry| entry.name == name)?.value))
    }

    fn create_topic(&self, topic: &str, partitions: i32, replicas: i16, settings: &[(&str, &str)]) -> Result<Creation> {
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas.into()));
        new.config = settings.to_vec();
        match block_on(self.create_topics([&new], &options()))?.pop() {
            Some(Ok(_)) => Ok(Creation::Created),
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) | None => Ok(Creation::Exists),
            Some(Err((_, RDKafkaErrorCode::InvalidReplicationFactor))) => Ok(Creation::TooFewBrokers),
            Some(Err((_, code))) => Err(code.into()),
        }
    }

    fn delete_records_before(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, Offset::Offset(offset))?;
        let results = block_on(self.delete_records(&offsets, &options()))?;
        for result in results.elements() {
            result.error()?;
        }
        Ok(())
    }

    fn delete_topic(&self, topic: &str) -> Result<()> {
        match block_on(self.delete_topics(&[topic], &options()))?.pop() {
            Some(Ok(_) | Err((_, RDKafkaErrorCode::UnknownTopicOrPartition))) | None => Ok(()),
            Some(Err((_, code))) => Err(code.into()),
        }
    }

    fn delete_group(&self, group: &str) -> Result<()> {
        match block_on(self.delete_groups(&[group], &options()))?.pop() {
            Some(Ok(_) | Err((_, RDKafkaErrorCode::GroupIdNotFound))) | None => Ok(()),
            Some(Err((_, code))) => Err(code.into()),
        }
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT / 2))
}
