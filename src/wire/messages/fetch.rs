//! Fetch requests and responses, from v4.

use std::ops::Range;

use bytes::Bytes;

use super::api::RequestHeader;
use super::code;
use super::partitions::{ByTopic, reject_duplicate_partitions};
use crate::wire::primitives::reader::Reader;
use crate::wire::primitives::writer::{Frame, Patcher};
use crate::wire::primitives::{Malformed, Result};
pub use crate::wire::records::aborted::AbortedTransaction;

const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

pub struct Request {
    pub client_id: Bytes,
    pub max_bytes: usize,
    pub read_committed: bool,
    /// Whether it lists only what changed since the last request of a session (KIP-227).
    pub incremental: bool,
    pub topics: ByTopic<FetchPartition>,
    header: RequestHeader,
    frame: Bytes,
    /// Where `MaxBytes`, `IsolationLevel` and the session fields lie.
    fetch_options_span: Range<usize>,
    /// Where each partition's `PartitionMaxBytes` lies.
    partition_limits: Vec<Range<usize>>,
}

/// One partition of a Fetch request.
#[derive(Debug, Clone, Copy)]
pub struct FetchPartition {
    pub index: i32,
    pub fetch_offset: i64,
    /// The leader epoch that the client knows, or -1.
    pub current_leader_epoch: i32,
    pub max_bytes: usize,
}

impl Request {
    pub fn parse(header: RequestHeader, frame: Bytes) -> Result<Self> {
        let version = header.api_version;
        let (client_id, mut body) = header.request_body(&frame)?;
        // ReplicaId (up to v14), MaxWaitMs and MinBytes.
        body.skip(if version <= 14 { 12 } else { 8 })?;
        let (fetch_options_span, (max_bytes, isolation, session_epoch)) = body.spanned(|body| {
            let max_bytes = body.i32()?;
            let isolation = body.i8()?;
            let mut session_epoch = -1;
            if version >= FIRST_WITH_SESSIONS {
                body.skip(4)?; // SessionId
                session_epoch = body.i32()?;
            }
            Ok((max_bytes, isolation, session_epoch))
        })?;
        let mut partition_limits = Vec::new();
        let topics = body.structs(|topic| {
            let name = topic.topic(version >= FIRST_WITH_TOPIC_IDS)?;
            let mut partitions = Vec::new();
            topic.each(|partition| {
                let index = partition.i32()?;
                let leader_epoch = if version >= 9 { partition.i32()? } else { -1 };
                let offset = partition.i64()?;
                if version >= 12 {
                    partition.skip(4)?; // LastFetchedEpoch
                }
                if version >= 5 {
                    partition.skip(8)?; // LogStartOffset
                }
                let (limit, max_bytes) = partition.spanned(Reader::i32)?;
                partition_limits.push(limit);
                partitions.push(FetchPartition {
                    index,
                    fetch_offset: offset,
                    current_leader_epoch: leader_epoch,
                    max_bytes: max_bytes.max(0) as usize,
                });
                partition.tags(check_partition_tag)
            })?;
            Ok((name, partitions))
        })?;
        reject_duplicate_partitions(&topics, |wanted| wanted.index)?;
        Ok(Self {
            client_id: Bytes::copy_from_slice(client_id),
            max_bytes: max_bytes.max(0) as usize,
            read_committed: isolation == 1,
            incremental: !matches!(session_epoch, -1 | 0),
            topics,
            header,
            fetch_options_span,
            partition_limits,
            frame,
        })
    }

    /// Returns the request as one that opens no session, with its own and its partitions' current `max_bytes`.
    pub fn take_sessionless_frame(&mut self) -> Frame {
        let mut patcher = Patcher::new(std::mem::take(&mut self.frame), self.header.is_flexible());
        let writer =
            patcher.replace(self.fetch_options_span.clone()).i32(self.max_bytes as i32).i8(self.read_committed.into());
        if self.header.api_version >= FIRST_WITH_SESSIONS {
            writer.i32(0).i32(-1);
        }
        for (wanted, limit) in self.topics.iter().flat_map(|(_, partitions)| partitions).zip(&self.partition_limits) {
            patcher.replace(limit.clone()).i32(wanted.max_bytes as i32);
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

/// Builds a `FETCH_SESSION_ID_NOT_FOUND` response, which makes the client start again with a full request.
pub fn session_not_found_response(header: RequestHeader) -> Frame {
    let mut writer = header.start_response();
    writer.i32(0).i16(code::FETCH_SESSION_ID_NOT_FOUND).i32(0).length(0).no_tags();
    writer.into_frame()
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
