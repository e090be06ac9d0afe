//! Creates, grows, configures and writes topics.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    ListOffsetsRequest, ProduceRequest,
};
use kafka_protocol::protocol::StrBytes;
use tracing::info;

use super::client::{BROKER_TIMEOUT_MS, ClusterClient, ErrorCode, topic_name};
use crate::wire::batch::Batch;

const TOPIC_RESOURCE: i8 = 2;
const LATEST_TIMESTAMP: i64 = -1;
const EARLIEST_TIMESTAMP: i64 = -2;
const ACKS_ALL: i16 = -1;
pub(super) const EMPTY: &str = "the broker's response is empty";

pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: usize,
    /// The number of replicas, or -1 for the cluster's default.
    pub replication: i16,
    pub settings: &'a [(&'a str, &'a str)],
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

impl ClusterClient {
    /// Creates a topic, unless somebody else has just done so.
    pub async fn create_topic(&mut self, new: &NewTopic<'_>) -> Result<()> {
        if self.try_create_topic(new).await? {
            info!(topic = new.name, partitions = new.partitions, "created a topic");
        }
        Ok(())
    }

    /// Creates a topic. Returns false if it exists.
    pub async fn try_create_topic(&mut self, new: &NewTopic<'_>) -> Result<bool> {
        let setting = |(name, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default()
            .with_name(topic_name(new.name))
            .with_num_partitions(new.partitions as i32)
            .with_replication_factor(new.replication)
            .with_configs(new.settings.iter().map(setting).collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(BROKER_TIMEOUT_MS);
        let result = self.call_controller(&request).await?.topics.pop().context(EMPTY)?;
        if result.error_code == ResponseError::TopicAlreadyExists.code() {
            return Ok(false);
        }
        ErrorCode::check(result.error_code, result.error_message.as_ref())?;
        Ok(true)
    }

    /// Raises a topic's partition count, unless somebody else has just done so.
    pub async fn grow_topic(&mut self, name: &str, partitions: usize) -> Result<()> {
        let topic = CreatePartitionsTopic::default().with_name(topic_name(name)).with_count(partitions as i32);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic.with_assignments(None)])
            .with_timeout_ms(BROKER_TIMEOUT_MS);
        let result = self.call_controller(&request).await?.results.pop().context(EMPTY)?;
        if result.error_code != ResponseError::InvalidPartitions.code() {
            ErrorCode::check(result.error_code, result.error_message.as_ref())?;
            info!(topic = name, partitions, "added partitions to a topic");
        }
        Ok(())
    }

    /// Returns a topic's settings, or `None` if weir may not describe them.
    pub async fn topic_settings(&mut self, name: &str) -> Result<Option<BTreeMap<String, String>>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(name))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let result = self.call_any(&request).await?.results.pop().context(EMPTY)?;
        if result.error_code == ResponseError::TopicAuthorizationFailed.code() {
            return Ok(None);
        }
        ErrorCode::check(result.error_code, result.error_message.as_ref())?;
        let settings = result.configs.into_iter().filter_map(|it| Some((it.name.to_string(), it.value?.to_string())));
        Ok(Some(settings.collect()))
    }

    pub async fn set_topic_setting(&mut self, name: &str, setting: &str, value: &str) -> Result<()> {
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(name))
            .with_configs(vec![AlterableConfig::default().with_name(text(setting)).with_value(Some(text(value)))]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let result = self.call_any(&request).await?.responses.pop().context(EMPTY)?;
        Ok(ErrorCode::check(result.error_code, result.error_message.as_ref())?)
    }

    /// Returns whether anything was ever written to a topic.
    pub async fn was_written(&mut self, topic: &MetadataResponseTopic) -> Result<bool> {
        Ok(self.list_offsets(topic, LATEST_TIMESTAMP).await?.values().any(|offset| *offset > 0))
    }

    /// Returns the first offset of each partition.
    pub async fn start_offsets(&mut self, topic: &MetadataResponseTopic) -> Result<BTreeMap<i32, i64>> {
        self.list_offsets(topic, EARLIEST_TIMESTAMP).await
    }

    async fn list_offsets(&mut self, topic: &MetadataResponseTopic, timestamp: i64) -> Result<BTreeMap<i32, i64>> {
        let mut offsets = BTreeMap::new();
        let mut by_leader: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for partition in &topic.partitions {
            let wanted = ListOffsetsPartition::default()
                .with_partition_index(partition.partition_index)
                .with_timestamp(timestamp);
            by_leader.entry(partition.leader_id.0).or_default().push(wanted);
        }
        for (leader, partitions) in by_leader {
            let own = ListOffsetsTopic::default().with_name(topic.name.clone().unwrap_or_default());
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_topics(vec![own.with_partitions(partitions)])
                .with_timeout_ms(BROKER_TIMEOUT_MS);
            for partition in self.call(leader, &request).await?.topics.pop().context(EMPTY)?.partitions {
                ErrorCode::check(partition.error_code, None)?;
                offsets.insert(partition.partition_index, partition.offset);
            }
        }
        Ok(offsets)
    }

    /// Writes a batch to a topic's first partition, and returns its base offset once every in-sync replica has it.
    /// It sends the batch once. After an error, the batch may or may not be written.
    pub async fn append(&mut self, topic: &MetadataResponseTopic, batch: Batch) -> Result<i64> {
        let leader = topic.partitions.first().context("the topic has no partition")?.leader_id.0;
        let data = TopicProduceData::default()
            .with_name(topic.name.clone().unwrap_or_default())
            .with_topic_id(topic.topic_id)
            .with_partition_data(vec![PartitionProduceData::default().with_records(Some(batch.bytes))]);
        let request = ProduceRequest::default()
            .with_acks(ACKS_ALL)
            .with_timeout_ms(BROKER_TIMEOUT_MS)
            .with_topic_data(vec![data]);
        let mut response = self.call(leader, &request).await?.responses.pop().context(EMPTY)?;
        let result = response.partition_responses.pop().context(EMPTY)?;
        ErrorCode::check(result.error_code, result.error_message.as_ref())?;
        Ok(result.base_offset)
    }
}
