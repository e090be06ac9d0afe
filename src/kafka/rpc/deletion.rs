//! Deletes records, topics and groups.

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteRecordsRequest, DeleteTopicsRequest, FindCoordinatorRequest, GroupId,
};
use kafka_protocol::protocol::StrBytes;

use super::client::{BROKER_TIMEOUT_MS, ClusterClient, ErrorCode, topic_name};
use super::topics::EMPTY;

/// The last versions in which these requests have the fields that every broker knows.
const DELETE_TOPICS_BY_NAME: i16 = 5;
const FIND_ONE_COORDINATOR: i16 = 3;

impl ClusterClient {
    pub async fn delete_records_before(&mut self, name: &str, partition: i32, offset: i64) -> Result<()> {
        let topic = self.topic(name).await?;
        let found = topic.partitions.iter().find(|found| found.partition_index == partition);
        let leader = found.context("the topic has no such partition")?.leader_id.0;
        let before = DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
        let own = DeleteRecordsTopic::default().with_name(topic_name(name)).with_partitions(vec![before]);
        let request = DeleteRecordsRequest::default().with_topics(vec![own]).with_timeout_ms(BROKER_TIMEOUT_MS);
        let mut result = self.call(leader, &request).await?.topics.pop().context(EMPTY)?;
        Ok(ErrorCode::check(result.partitions.pop().context(EMPTY)?.error_code, None)?)
    }

    /// Deletes a topic, unless it is absent.
    pub async fn delete_topic(&mut self, name: &str) -> Result<()> {
        self.metadata(&[]).await?;
        let request =
            DeleteTopicsRequest::default().with_topic_names(vec![topic_name(name)]).with_timeout_ms(BROKER_TIMEOUT_MS);
        let mut response = self.controller()?.call_up_to(DELETE_TOPICS_BY_NAME, &request).await?;
        let result = response.responses.pop().context(EMPTY)?;
        if result.error_code != ResponseError::UnknownTopicOrPartition.code() {
            ErrorCode::check(result.error_code, result.error_message.as_ref())?;
        }
        Ok(())
    }

    /// Deletes a consumer group, unless it is absent.
    pub async fn delete_group(&mut self, group: &str) -> Result<()> {
        self.metadata(&[]).await?;
        let group = StrBytes::from_string(group.to_owned());
        let request = FindCoordinatorRequest::default().with_key(group.clone());
        let coordinator = self.controller()?.call_up_to(FIND_ONE_COORDINATOR, &request).await?;
        ErrorCode::check(coordinator.error_code, None)?;
        let request = DeleteGroupsRequest::default().with_groups_names(vec![GroupId(group)]);
        let result = self.call(coordinator.node_id.0, &request).await?.results.pop().context(EMPTY)?;
        if result.error_code != ResponseError::GroupIdNotFound.code() {
            ErrorCode::check(result.error_code, None)?;
        }
        Ok(())
    }
}
