//! A blocking consumer whose partitions are assigned by hand.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};

use super::context::DebugLogContext;
use super::error::{ClientError, TopicError};
use super::login::WithLogin;
use super::record::ConsumedRecord;
use super::settings::ClientSettings;

pub struct Consumer {
    client: BaseConsumer<WithLogin<DebugLogContext>>,
    /// Whether a poll may return a record.
    is_assigned: AtomicBool,
}

/// An offset of a partition, or one of its ends.
#[derive(Clone, Copy)]
pub enum Offset {
    Beginning,
    End,
    At(i64),
}

pub struct TopicMetadata {
    pub partition_count: i32,
    pub error: Option<TopicError>,
}

/// One partition of a ListOffsets response.
pub struct ListedOffset {
    pub topic: String,
    pub partition: i32,
    /// The offset, or `None` if the partition has no leader to tell it.
    pub offset: Result<Option<i64>, ClientError>,
}

/// The next offset of each assigned partition. A position also passes transaction markers and aborted records.
#[derive(Default)]
pub struct Positions(TopicPartitionList);

impl Positions {
    /// Returns the position in a partition, once the consumer has read from it.
    pub fn get(&self, topic: &str, partition: i32) -> Option<i64> {
        absolute(self.0.find_partition(topic, partition)?.offset())
    }
}

impl Consumer {
    pub fn new(settings: &ClientSettings) -> Result<Self, ClientError> {
        Ok(Self { client: settings.create(DebugLogContext).map_err(ClientError)?, is_assigned: AtomicBool::new(false) })
    }

    /// Gets the client a token before a request, if it needs one. A consumer with partitions is polled by its owner.
    fn log_in(&self) {
        if self.client.context().needs_polls() && !self.is_assigned.load(Ordering::Relaxed) {
            self.discard_errors();
        }
    }

    /// Replaces the assignment with these partitions of one topic, each with the offset to read from.
    pub fn assign(&self, topic: &str, partitions: impl IntoIterator<Item = (i32, Offset)>) -> Result<(), ClientError> {
        let list = offset_list(partitions.into_iter().map(|(partition, offset)| (topic, partition, offset)))?;
        self.is_assigned.store(true, Ordering::Relaxed);
        self.client.assign(&list).map_err(ClientError)
    }

    pub fn unassign(&self) -> Result<(), ClientError> {
        self.client.unassign().map_err(ClientError)?;
        self.is_assigned.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Adds a partition to the assignment.
    pub fn assign_partition(&self, topic: &str, partition: i32, offset: i64) -> Result<(), ClientError> {
        let mut list = TopicPartitionList::new();
        // A negative offset is left unset.
        list.add_partition_offset(topic, partition, rdkafka::Offset::Offset(offset)).ok();
        self.is_assigned.store(true, Ordering::Relaxed);
        self.client.incremental_assign(&list).map_err(ClientError)
    }

    /// Removes a partition from the assignment.
    pub fn unassign_partition(&self, topic: &str, partition: i32) -> Result<(), ClientError> {
        self.client.incremental_unassign(&partition_list(topic, [partition])).map_err(ClientError)
    }

    pub fn pause(&self, topic: &str, partition: i32) -> Result<(), ClientError> {
        self.client.pause(&partition_list(topic, [partition])).map_err(ClientError)
    }

    pub fn resume(&self, topic: &str, partitions: impl IntoIterator<Item = i32>) -> Result<(), ClientError> {
        self.client.resume(&partition_list(topic, partitions)).map_err(ClientError)
    }

    /// Returns the next record or error, if one comes within `timeout`.
    #[inline]
    pub fn poll(&self, timeout: Duration) -> Option<Result<ConsumedRecord<'_>, ClientError>> {
        self.client.poll(timeout).map(|polled| polled.map(ConsumedRecord).map_err(ClientError))
    }

    /// Empties the queue of a consumer that reads no records. Errors pile up in one that nobody polls.
    pub fn discard_errors(&self) {
        while self.client.poll(Duration::ZERO).is_some() {}
    }

    pub fn positions(&self) -> Result<Positions, ClientError> {
        self.client.position().map(Positions).map_err(ClientError)
    }

    /// Returns the offsets from the partition's start to its end. Under `read_committed` that is the last stable offset.
    pub fn watermarks(&self, topic: &str, partition: i32, timeout: Duration) -> Result<Range<i64>, ClientError> {
        self.log_in();
        let (start, end) = self.client.fetch_watermarks(topic, partition, timeout).map_err(ClientError)?;
        Ok(start..end)
    }

    /// Lists one `end` of all these partitions, with one request to each leader.
    pub fn list_offsets<'t>(
        &self,
        partitions: impl IntoIterator<Item = (&'t str, i32)>,
        end: Offset,
        timeout: Duration,
    ) -> Result<Vec<ListedOffset>, ClientError> {
        let request = offset_list(partitions.into_iter().map(|(topic, partition)| (topic, partition, end)))?;
        self.log_in();
        let response = self.client.offsets_for_times(request, timeout).map_err(ClientError)?;
        let listed = response.elements().into_iter().map(|element| ListedOffset {
            topic: element.topic().to_owned(),
            partition: element.partition(),
            offset: element.error().map(|()| absolute(element.offset())).map_err(ClientError),
        });
        Ok(listed.collect())
    }

    /// Sends a Metadata request. Returns `None` if the response has no topic.
    pub fn topic_metadata(&self, topic: &str, timeout: Duration) -> Result<Option<TopicMetadata>, ClientError> {
        self.log_in();
        let metadata = self.client.fetch_metadata(Some(topic), timeout).map_err(ClientError)?;
        Ok(metadata.topics().first().map(|topic| TopicMetadata {
            partition_count: topic.partitions().len() as i32,
            error: topic.error().map(|error| TopicError(error.into())),
        }))
    }

    /// Has the client learn the topic's partitions and leaders now, if a broker responds.
    pub fn refresh_metadata(&self, topic: &str, timeout: Duration) {
        self.log_in();
        self.client.fetch_metadata(Some(topic), timeout).ok();
    }

    /// Commits an offset for each topic and partition to the group. It does not wait, and ignores errors.
    pub fn commit_in_background<'t>(&self, offsets: impl IntoIterator<Item = (&'t str, i32, i64)>) {
        let mut list = TopicPartitionList::new();
        for (topic, partition, offset) in offsets {
            list.add_partition_offset(topic, partition, rdkafka::Offset::Offset(offset)).ok();
        }
        if list.count() > 0 {
            self.client.commit(&list, CommitMode::Async).ok();
        }
    }
}

/// Returns the offset, unless it is one of librdkafka's logical ones.
fn absolute(offset: rdkafka::Offset) -> Option<i64> {
    offset.to_raw().filter(|offset| *offset >= 0)
}

fn partition_list(topic: &str, partitions: impl IntoIterator<Item = i32>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(topic, partition);
    }
    list
}

pub(super) fn offset_list<'t>(
    offsets: impl IntoIterator<Item = (&'t str, i32, Offset)>,
) -> Result<TopicPartitionList, ClientError> {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset) in offsets {
        let offset = match offset {
            Offset::Beginning => rdkafka::Offset::Beginning,
            Offset::End => rdkafka::Offset::End,
            Offset::At(offset) => rdkafka::Offset::Offset(offset),
        };
        list.add_partition_offset(topic, partition, offset).map_err(ClientError)?;
    }
    Ok(list)
}
