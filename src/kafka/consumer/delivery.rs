//! The result of one fetch for one partition.

use std::sync::Arc;

use crate::wire::TopicId;
use crate::wire::aborted::AbortedTransactions;
use crate::wire::batch::{Batch, BatchError};
use crate::wire::fetch::FetchedPartition;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: i32,
}

impl TopicPartition {
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }

    pub fn is(&self, topic: &str, partition: i32) -> bool {
        *self.topic == *topic && self.partition == partition
    }
}

pub struct Delivery {
    pub topic_partition: TopicPartition,
    /// The id of the topic that was read, if the brokers report it.
    pub topic_id: Option<TopicId>,
    /// The batches of committed records. The first may begin before the fetch offset.
    pub batches: Vec<Batch>,
    /// The offset past the batches, and past markers, aborted records and what compaction has left empty.
    pub next_offset: i64,
    /// The reason why the partition cannot be read at `next_offset`.
    pub error: Option<ReadError>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadError {
    /// The broker may not have the offset.
    OutOfRange,
    /// Only librdkafka can read from this broker, or this message format.
    TooOld,
    Unreadable(BatchError),
}

impl Delivery {
    pub(super) fn failed(topic_partition: TopicPartition, next_offset: i64, error: ReadError) -> Self {
        Self { topic_partition, topic_id: None, batches: Vec::new(), next_offset, error: Some(error) }
    }

    /// Takes the committed batches out of one partition of a Fetch response.
    pub(super) fn from_response(
        topic_partition: TopicPartition,
        fetch_offset: i64,
        mut fetched: FetchedPartition,
    ) -> Self {
        let mut aborted = AbortedTransactions::new(&fetched.aborted_transactions);
        let mut batches = Vec::new();
        let mut next_offset = fetch_offset;
        let error = loop {
            let batch = match Batch::split_off(&mut fetched.records) {
                Ok(batch) => batch,
                // The broker cuts the last batch at the size limit.
                Err(BatchError::CutOff) => break None,
                Err(BatchError::OldFormat) => break Some(ReadError::TooOld),
                Err(error) => break Some(ReadError::Unreadable(error)),
            };
            let is_aborted = aborted.covers(&batch);
            let end = batch.header.last_offset().saturating_add(1);
            if end > next_offset {
                next_offset = end;
                if !is_aborted && !batch.header.is_control() && batch.header.records_count != 0 {
                    batches.push(batch);
                }
            }
        };
        Self { topic_partition, topic_id: None, batches, next_offset, error }
    }
}
