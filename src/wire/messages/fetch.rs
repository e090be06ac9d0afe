//! Fetch requests and responses, from v4.

use std::ops::Range;

use bytes::Bytes;

use super::api::RequestHeader;
use super::code;
use super::partitions::{ByTopic, reject_duplicate_partitions};
use crate::wire::primitives::reader::Reader;
use crate::wire::primitives::writer::{Frame, Patcher, Writer};
use crate::wire::primitives::{Malformed, Result};
pub use crate::wire::records::aborted::AbortedTransaction;

const FIRST_WITH_SESSIONS: i16 = 7;
pub const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// The session id that stands for no session.
pub const INVALID_SESSION_ID: i32 = 0;
/// The epoch of a full request that opens a session (KIP-227).
pub const INITIAL_EPOCH: i32 = 0;
/// The epoch of a full request that opens none.
pub const FINAL_EPOCH: i32 = -1;

pub struct Request {
    pub client_id: Bytes,
    pub max_bytes: usize,
    pub read_committed: bool,
    pub session_id: i32,
    pub session_epoch: i32,
    pub topics: ByTopic<FetchPartition>,
    /// The indexes of the partitions that leave the session.
    pub forgotten_topics: ByTopic<i32>,
    header: RequestHeader,
    frame: Bytes,
    /// Where `MaxBytes`, `IsolationLevel`, the session fields and the length of `Topics` lie.
    fetch_options_span: Range<usize>,
    /// Where each partition's `PartitionMaxBytes` lies.
    partition_limits: Vec<Range<usize>>,
    topics_end: usize,
}

/// One partition of a Fetch request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FetchPartition {
    pub index: i32,
    pub fetch_offset: i64,
    /// The leader epoch that the client knows, or -1.
    pub current_leader_epoch: i32,
    pub last_fetched_epoch: i32,
    pub log_start_offset: i64,
    pub max_bytes: usize,
}

impl FetchPartition {
    pub fn new(index: i32, fetch_offset: i64, max_bytes: usize) -> Self {
        Self { index, fetch_offset, current_leader_epoch: -1, last_fetched_epoch: -1, log_start_offset: -1, max_bytes }
    }

    /// Reads a partition, and returns the span of its `PartitionMaxBytes` too.
    fn read(version: i16, reader: &mut Reader) -> Result<(Self, Range<usize>)> {
        let index = reader.i32()?;
        let current_leader_epoch = if version >= 9 { reader.i32()? } else { -1 };
        let fetch_offset = reader.i64()?;
        let last_fetched_epoch = if version >= 12 { reader.i32()? } else { -1 };
        let log_start_offset = if version >= 5 { reader.i64()? } else { -1 };
        let (limit, max_bytes) = reader.spanned(Reader::i32)?;
        reader.tags(check_partition_tag)?;
        let max_bytes = max_bytes.max(0) as usize;
        Ok((Self { index, fetch_offset, current_leader_epoch, last_fetched_epoch, log_start_offset, max_bytes }, limit))
    }

    fn write(&self, version: i16, writer: &mut Writer) {
        writer.i32(self.index);
        if version >= 9 {
            writer.i32(self.current_leader_epoch);
        }
        writer.i64(self.fetch_offset);
        if version >= 12 {
            writer.i32(self.last_fetched_epoch);
        }
        if version >= 5 {
            writer.i64(self.log_start_offset);
        }
        writer.i32(self.max_bytes as i32).no_tags();
    }
}

impl Request {
    pub fn parse(header: RequestHeader, frame: Bytes) -> Result<Self> {
        let version = header.api_version;
        let has_sessions = version >= FIRST_WITH_SESSIONS;
        let has_topic_ids = version >= FIRST_WITH_TOPIC_IDS;
        let (client_id, mut body) = header.request_body(&frame)?;
        // ReplicaId (up to v14), MaxWaitMs and MinBytes.
        body.skip(if version <= 14 { 12 } else { 8 })?;
        let options_start = body.position();
        let max_bytes = body.i32()?;
        let isolation = body.i8()?;
        let session_id = if has_sessions { body.i32()? } else { INVALID_SESSION_ID };
        let session_epoch = if has_sessions { body.i32()? } else { FINAL_EPOCH };
        let (topics_length, _) = body.clone().spanned(Reader::length)?;
        let mut partition_limits = Vec::new();
        let topics = body.structs(|topic| {
            let name = topic.topic(has_topic_ids)?;
            let mut partitions = Vec::new();
            topic.each(|reader| {
                let (partition, limit) = FetchPartition::read(version, reader)?;
                partitions.push(partition);
                partition_limits.push(limit);
                Ok(())
            })?;
            Ok((name, partitions))
        })?;
        reject_duplicate_partitions(&topics, |wanted| wanted.index)?;
        let topics_end = body.position();
        let forgotten = |topic: &mut Reader| {
            let name = topic.topic(has_topic_ids)?;
            let mut indexes = Vec::new();
            topic.each(|reader| reader.i32().map(|index| indexes.push(index)))?;
            Ok((name, indexes))
        };
        Ok(Self {
            client_id: Bytes::copy_from_slice(client_id),
            max_bytes: max_bytes.max(0) as usize,
            read_committed: isolation == 1,
            session_id,
            session_epoch,
            topics,
            forgotten_topics: if has_sessions { body.structs(forgotten)? } else { Vec::new() },
            header,
            fetch_options_span: options_start..topics_length.end,
            partition_limits,
            topics_end,
            frame,
        })
    }

    /// Returns whether it lists only what has changed since the last request of its session.
    pub fn is_incremental(&self) -> bool {
        !matches!(self.session_epoch, INITIAL_EPOCH | FINAL_EPOCH)
    }

    /// Returns the request with its current epoch, its own and its partitions' current `max_bytes`, and more topics.
    pub fn into_frame(self, added: &ByTopic<FetchPartition>) -> Frame {
        let version = self.header.api_version;
        let mut patcher = Patcher::new(self.frame, self.header.is_flexible());
        let writer = patcher.replace(self.fetch_options_span).i32(self.max_bytes as i32).i8(self.read_committed.into());
        if version >= FIRST_WITH_SESSIONS {
            writer.i32(self.session_id).i32(self.session_epoch);
        }
        writer.length(self.topics.len() + added.len());
        for (wanted, limit) in self.topics.iter().flat_map(|(_, partitions)| partitions).zip(self.partition_limits) {
            patcher.replace(limit).i32(wanted.max_bytes as i32);
        }
        let writer = patcher.replace(self.topics_end..self.topics_end);
        for (topic, partitions) in added {
            writer.topic(topic).length(partitions.len());
            for partition in partitions {
                partition.write(version, writer);
            }
            writer.no_tags();
        }
        patcher.finish()
    }
}

/// Checks the size of a partition's tagged field. A broker reads a tagged field that it knows by its type, and ignores
/// the size that comes with it. With a false size, it would find other topics in the request than weir does.
fn check_partition_tag(tag: usize, field: &[u8]) -> Result<()> {
    /// The sizes by tag: the replica's directory id (KIP-853) and its high watermark (KIP-1166).
    const SIZES: [usize; 2] = [16, 8];
    match SIZES.get(tag) {
        Some(size) if *size != field.len() => Err(Malformed::Invalid("a tagged field has the wrong size for its type")),
        _ => Ok(()),
    }
}

/// Builds an `INVALID_FETCH_SESSION_EPOCH` response, which makes the client start again with a full request. Java's
/// client closes the old session with that. After `FETCH_SESSION_ID_NOT_FOUND`, it would leave it to the broker.
pub fn invalid_epoch_response(header: RequestHeader) -> Frame {
    let mut writer = header.start_response();
    writer.i32(0).i16(code::INVALID_FETCH_SESSION_EPOCH).i32(INVALID_SESSION_ID).length(0).no_tags();
    writer.into_frame()
}

/// Returns the id of the session that a response goes on with. `head` need only be the start of the response.
pub fn session_id(header: RequestHeader, head: &[u8]) -> Option<i32> {
    let mut body = header.response_body(head).ok()?;
    body.skip(4).ok()?; // ThrottleTimeMs
    let error = body.i16().ok()?;
    body.i32().ok().filter(|id| error == code::NONE && *id != INVALID_SESSION_ID)
}

/// One partition of a Fetch response, and the spans of the fields that weir may replace.
pub struct FetchedPartition {
    pub index: i32,
    pub error_code: i16,
    pub aborted_transactions: Vec<AbortedTransaction>,
    /// The broker to read from instead, or -1.
    pub preferred_read_replica: i32,
    pub records: Bytes,
    error_span: Range<usize>,
    aborted_span: Range<usize>,
    records_span: Range<usize>,
}

impl FetchedPartition {
    /// Reads a partition up to the length of its records.
    pub(super) fn read_up_to_records(version: i16, reader: &mut Reader) -> Result<Self> {
        let index = reader.i32()?;
        let (error_span, error) = reader.spanned(Reader::i16)?;
        // HighWatermark, LastStableOffset, and from v5 LogStartOffset.
        reader.skip(if version >= 5 { 24 } else { 16 })?;
        let (aborted_span, aborted) = reader.spanned(|reader| {
            reader.structs(|entry| Ok(AbortedTransaction { producer_id: entry.i64()?, first_offset: entry.i64()? }))
        })?;
        let preferred_replica = if version >= 11 { reader.i32()? } else { -1 };
        Ok(Self {
            index,
            error_code: error,
            aborted_transactions: aborted,
            preferred_read_replica: preferred_replica,
            records: Bytes::new(),
            error_span,
            aborted_span,
            records_span: 0..0,
        })
    }

    /// Replaces the error code and the batches. The new batches must hold no aborted records, since the list of aborted
    /// transactions is emptied.
    pub fn replace(&self, patcher: &mut Patcher, error: i16, batches: &[Bytes]) {
        patcher.replace(self.error_span.clone()).i16(error);
        if !self.aborted_transactions.is_empty() {
            patcher.replace(self.aborted_span.clone()).length(0);
        }
        patcher.replace(self.records_span.clone()).records(batches);
    }
}

pub struct Response {
    pub topics: ByTopic<FetchedPartition>,
    /// Where the tagged fields that end the response begin.
    pub tags_at: usize,
}

impl Response {
    pub fn parse(header: RequestHeader, frame: &Bytes) -> Result<Self> {
        let mut body = Self::at_topics(header, frame)?;
        let topics = body.structs(|topic| {
            let name = topic.topic(header.api_version >= FIRST_WITH_TOPIC_IDS)?;
            let partitions = topic.structs(|partition| {
                let head = FetchedPartition::read_up_to_records(header.api_version, partition)?;
                let (records_span, contents) = partition.spanned(Reader::bytes_span)?;
                Ok(FetchedPartition { records: frame.slice(contents), records_span, ..head })
            })?;
            Ok((name, partitions))
        })?;
        Ok(Self { topics, tags_at: body.position() })
    }

    /// Returns a reader at the `Responses` array.
    pub(super) fn at_topics(header: RequestHeader, frame: &[u8]) -> Result<Reader<'_>> {
        let mut body = header.response_body(frame)?;
        body.skip(if header.api_version >= FIRST_WITH_SESSIONS { 10 } else { 4 })?;
        Ok(body)
    }
}
