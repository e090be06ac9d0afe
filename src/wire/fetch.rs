//! Fetch requests and their answers, from v4.

use std::ops::Range;

use bytes::Bytes;

use super::api::Call;
use super::produce::{ByTopic, refuse_repeats};
use super::reader::Reader;
use super::writer::{Frame, Patcher};
use super::{Malformed, Result, code};

const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

pub struct Request {
    pub client_id: Bytes,
    pub max_bytes: usize,
    pub read_committed: bool,
    /// Whether it lists only what changed since the last request of a session (KIP-227).
    pub incremental: bool,
    pub topics: ByTopic<Wanted>,
    call: Call,
    frame: Bytes,
    /// `max_bytes`, the isolation level and the session fields.
    terms: Range<usize>,
    /// Where each partition's `max_bytes` lies.
    partition_limits: Vec<Range<usize>>,
}

#[derive(Debug, Clone, Copy)]
pub struct Wanted {
    pub index: i32,
    pub offset: i64,
    /// The leader epoch that the client knows, or -1.
    pub leader_epoch: i32,
    pub max_bytes: usize,
}

impl Request {
    pub fn parse(call: Call, frame: Bytes) -> Result<Self> {
        let version = call.version;
        let (client_id, mut body) = call.request_body(&frame)?;
        // The replica id (up to v14), the longest wait, the fewest bytes.
        body.skip(if version <= 14 { 12 } else { 8 })?;
        let (terms, (max_bytes, isolation, session_epoch)) = body.spanned(|body| {
            let (max_bytes, isolation) = (body.i32()?, body.i8()?);
            let has_session = version >= FIRST_WITH_SESSIONS;
            Ok((max_bytes, isolation, if has_session { body.skip(4).and_then(|()| body.i32())? } else { -1 }))
        })?;
        let mut partition_limits = Vec::new();
        let topics = body.structs(|topic| {
            let name = topic.topic(version >= FIRST_WITH_TOPIC_IDS)?;
            let mut partitions = Vec::new();
            topic.each(|partition| {
                let index = partition.i32()?;
                let leader_epoch = if version >= 9 { partition.i32()? } else { -1 };
                let offset = partition.i64()?;
                partition.skip(if version >= 12 { 4 } else { 0 } + if version >= 5 { 8 } else { 0 })?;
                let (limit, max_bytes) = partition.spanned(Reader::i32)?;
                partition_limits.push(limit);
                partitions.push(Wanted { index, offset, leader_epoch, max_bytes: max_bytes.max(0) as usize });
                partition.tags(check_partition_tag)
            })?;
            Ok((name, partitions))
        })?;
        refuse_repeats(&topics, |wanted| wanted.index)?;
        Ok(Self {
            client_id: Bytes::copy_from_slice(client_id),
            max_bytes: max_bytes.max(0) as usize,
            read_committed: isolation == 1,
            incremental: !matches!(session_epoch, -1 | 0),
            topics,
            call,
            terms,
            partition_limits,
            frame,
        })
    }

    /// The request as one that opens no session, with its and its partitions' current `max_bytes`.
    pub fn take_sessionless_frame(&mut self) -> Frame {
        let mut patcher = Patcher::new(std::mem::take(&mut self.frame), self.call.is_flexible());
        let writer = patcher.replace(self.terms.clone()).i32(self.max_bytes as i32).i8(self.read_committed.into());
        if self.call.version >= FIRST_WITH_SESSIONS {
            writer.i32(0).i32(-1);
        }
        for (wanted, limit) in self.topics.iter().flat_map(|(_, partitions)| partitions).zip(&self.partition_limits) {
            patcher.replace(limit.clone()).i32(wanted.max_bytes as i32);
        }
        patcher.finish()
    }
}

/// A broker reads a tagged field that it knows by its type, and ignores the size that comes with it.
/// With a false size, it would find other topics in the request than weir does.
fn check_partition_tag(tag: usize, field: &[u8]) -> Result<()> {
    /// By tag: the replica's directory id (KIP-853) and its high watermark (KIP-1166).
    const SIZES: [usize; 2] = [16, 8];
    match SIZES.get(tag) {
        Some(size) if *size != field.len() => Err(Malformed::Invalid("a tagged field has the wrong size for its type")),
        _ => Ok(()),
    }
}

/// Makes the client start again with a full request.
pub fn no_such_session(call: Call) -> Frame {
    let mut writer = call.start_response();
    writer.i32(0).i16(code::FETCH_SESSION_ID_NOT_FOUND).i32(0).length(0).no_tags();
    writer.into_frame()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: i64,
}

/// One partition of an answer, and where the parts lie that weir may replace.
pub struct Fetched {
    pub index: i32,
    pub error: i16,
    pub aborted: Vec<AbortedTransaction>,
    /// The broker to read from instead, or -1.
    pub preferred_replica: i32,
    pub records: Bytes,
    error_span: Range<usize>,
    aborted_span: Range<usize>,
    records_span: Range<usize>,
}

impl Fetched {
    /// Reads a partition up to the length of its records.
    pub(super) fn read_head(version: i16, reader: &mut Reader) -> Result<Self> {
        let index = reader.i32()?;
        let (error_span, error) = reader.spanned(Reader::i16)?;
        reader.skip(if version >= 5 { 24 } else { 16 })?;
        let (aborted_span, aborted) = reader.spanned(|reader| {
            reader.structs(|entry| Ok(AbortedTransaction { producer_id: entry.i64()?, first_offset: entry.i64()? }))
        })?;
        let preferred_replica = if version >= 11 { reader.i32()? } else { -1 };
        Ok(Self {
            index,
            error,
            aborted,
            preferred_replica,
            records: Bytes::new(),
            error_span,
            aborted_span,
            records_span: 0..0,
        })
    }

    /// Puts in other batches, which must hold no aborted records: that list is emptied.
    pub fn replace(&self, patcher: &mut Patcher, error: i16, batches: &[Bytes]) {
        patcher.replace(self.error_span.clone()).i16(error);
        if !self.aborted.is_empty() {
            patcher.replace(self.aborted_span.clone()).length(0);
        }
        patcher.replace(self.records_span.clone()).records(batches);
    }
}

pub struct Response {
    pub topics: ByTopic<Fetched>,
    /// Where the tagged fields that end the answer begin.
    pub tags_at: usize,
}

impl Response {
    pub fn parse(call: Call, frame: &Bytes) -> Result<Self> {
        let mut body = Self::at_topics(call, frame)?;
        let topics = body.structs(|topic| {
            let name = topic.topic(call.version >= FIRST_WITH_TOPIC_IDS)?;
            let partitions = topic.structs(|partition| {
                let head = Fetched::read_head(call.version, partition)?;
                let (records_span, contents) = partition.spanned(Reader::bytes_span)?;
                Ok(Fetched { records: frame.slice(contents), records_span, ..head })
            })?;
            Ok((name, partitions))
        })?;
        Ok(Self { topics, tags_at: body.position() })
    }

    pub(super) fn at_topics(call: Call, frame: &[u8]) -> Result<Reader<'_>> {
        let mut body = call.response_body(frame)?;
        body.skip(if call.version >= FIRST_WITH_SESSIONS { 10 } else { 4 })?;
        Ok(body)
    }
}
