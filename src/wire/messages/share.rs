//! ShareFetch and ShareAcknowledge (KIP-932), v1 and v2.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;

use super::api::{self, RequestHeader};
use super::code;
use crate::wire::primitives::reader::Reader;
use crate::wire::primitives::writer::{Frame, Patcher, Writer};
use crate::wire::primitives::{Result, TopicId};

pub const VERSIONS: RangeInclusive<i16> = 1..=2;

/// The versions of ShareAcknowledge that can renew a lock (KIP-1222).
pub const RENEWING_VERSIONS: RangeInclusive<i16> = 2..=2;

pub const OPENING_EPOCH: i32 = 0;
pub const CLOSING_EPOCH: i32 = -1;

/// A request's GroupId and MemberId, as they are encoded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Member(Bytes);

impl Member {
    pub fn group(&self) -> &str {
        Reader::new(&self.0, true).string().unwrap_or_default()
    }
}

/// The limits of a ShareFetch request.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub max_wait_ms: i32,
    min_bytes: i32,
    pub max_bytes: i32,
    pub max_records: i32,
}

/// A request of either API.
pub struct Request {
    pub client_id: Bytes,
    pub member: Member,
    pub session_epoch: i32,
    pub limits: Limits,
    /// The topics that it adds to its session or acknowledges.
    pub topics: Vec<TopicId>,
    /// The partitions that it takes out of its session.
    pub forgotten: Vec<(TopicId, i32)>,
    is_fetch: bool,
    frame: Bytes,
    /// Where the epoch and the limits lie.
    span: Range<usize>,
}

impl Request {
    pub fn parse(header: RequestHeader, frame: Bytes) -> Result<Self> {
        let is_fetch = header.api_key == api::SHARE_FETCH;
        let (client_id, mut body) = header.request_body(&frame)?;
        let (member, ()) = body.spanned(|body| body.skip_string().and_then(|()| body.skip_string()))?;
        let session_epoch = body.i32()?;
        let mut limits = Limits::default();
        if is_fetch {
            limits = Limits {
                max_wait_ms: body.i32()?,
                min_bytes: body.i32()?,
                max_bytes: body.i32()?,
                max_records: body.i32()?,
            };
        }
        let span = member.end..body.position();
        let mut topics = Vec::new();
        let mut forgotten = Vec::new();
        if is_fetch {
            // BatchSize; from v2 ShareAcquireMode and IsRenewAck.
            body.skip(if header.api_version >= 2 { 6 } else { 4 })?;
            topics = body.structs(read_topic)?;
            body.skip_structs(|topic| {
                let id = topic.topic_id()?;
                topic.each(|partition| {
                    forgotten.push((id, partition.i32()?));
                    Ok(())
                })
            })?;
        }
        let client_id = Bytes::copy_from_slice(client_id);
        let member = Member(Bytes::copy_from_slice(&frame[member]));
        Ok(Self { client_id, member, session_epoch, limits, topics, forgotten, is_fetch, frame, span })
    }

    /// Returns the request with its current epoch and limits.
    pub fn to_frame(&self) -> Frame {
        let mut patcher = Patcher::new(self.frame.clone(), true);
        let writer = patcher.replace(self.span.clone()).i32(self.session_epoch);
        if self.is_fetch {
            let Limits { max_wait_ms, min_bytes, max_bytes, max_records } = self.limits;
            writer.i32(max_wait_ms).i32(min_bytes).i32(max_bytes).i32(max_records);
        }
        patcher.finish()
    }
}

fn read_topic(topic: &mut Reader) -> Result<TopicId> {
    let id = topic.topic_id()?;
    topic.skip_structs(|partition| {
        partition.skip(4)?;
        partition.skip_structs(|acknowledged| {
            acknowledged.skip(16)?;
            acknowledged.nullable_bytes().map(drop)
        })
    })?;
    Ok(id)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AcknowledgeType {
    Gap = 0,
    Renew = 4,
}

/// A topic, a partition and ascending offsets in it.
pub type PartitionOffsets = (TopicId, i32, Vec<AcquiredRecords>);

/// Builds a ShareAcknowledge request that gives all these offsets one type.
pub fn acknowledge_request(
    version: i16,
    member: &Member,
    session_epoch: i32,
    kind: AcknowledgeType,
    partitions: &[PartitionOffsets],
) -> (RequestHeader, Frame) {
    let header = RequestHeader { api_key: api::SHARE_ACKNOWLEDGE, api_version: version, correlation_id: 0 };
    let mut writer = header.start_request();
    writer.raw(&member.0).i32(session_epoch);
    if version >= 2 {
        writer.i8((kind == AcknowledgeType::Renew).into());
    }
    let topics = || partitions.chunk_by(|one, next| one.0 == next.0);
    writer.length(topics().count());
    for partitions in topics() {
        writer.raw(&partitions[0].0).length(partitions.len());
        for (_, index, offsets) in partitions {
            writer.i32(*index).length(offsets.len());
            for range in offsets {
                writer.i64(range.first_offset).i64(range.last_offset).length(1).i8(kind as i8).no_tags();
            }
            writer.no_tags();
        }
        writer.no_tags();
    }
    writer.no_tags();
    (header, writer.into_frame())
}

/// Reads a ShareAcknowledge response up to its endpoints, and returns the partitions that have no error.
pub fn acknowledged(header: RequestHeader, body: &mut Reader) -> Result<Vec<(TopicId, i32)>> {
    body.skip(4)?; // ThrottleTimeMs
    read_error(body)?;
    body.skip(if header.api_version >= 2 { 4 } else { 0 })?; // AcquisitionLockTimeoutMs
    let mut acknowledged = Vec::new();
    body.skip_structs(|topic| {
        let id = topic.topic_id()?;
        topic.skip_structs(|partition| {
            let index = partition.i32()?;
            if read_error(partition)? == code::NONE {
                acknowledged.push((id, index));
            }
            skip_leader(partition)
        })
    })?;
    Ok(acknowledged)
}

/// A range of offsets that the broker has locked for this consumer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AcquiredRecords {
    pub first_offset: i64,
    pub last_offset: i64,
    pub delivery_count: i16,
}

/// One partition of a ShareFetch response.
#[derive(Default)]
pub struct SharePartition {
    pub index: i32,
    /// The partition's errors and leader, as they are encoded. It is empty for a partition that weir adds.
    status: Bytes,
    /// The record batches. After parsing, one piece holds them all.
    pub batches: Vec<Bytes>,
    pub acquired: Vec<AcquiredRecords>,
}

impl SharePartition {
    fn write(&self, writer: &mut Writer) {
        writer.i32(self.index);
        if self.status.is_empty() {
            writer.i16(code::NONE).nullable_string(None).i16(code::NONE).nullable_string(None);
            writer.i32(-1).i32(-1).no_tags();
        }
        writer.raw(&self.status).records(&self.batches).length(self.acquired.len());
        for range in &self.acquired {
            writer.i64(range.first_offset).i64(range.last_offset).i16(range.delivery_count).no_tags();
        }
        writer.no_tags();
    }
}

/// A ShareFetch response.
pub struct Response {
    pub error_code: i16,
    pub topics: Vec<(TopicId, Vec<SharePartition>)>,
    topics_at: usize,
    pub endpoints_at: usize,
}

impl Response {
    pub fn parse(header: RequestHeader, frame: &Bytes) -> Result<Self> {
        let mut body = header.response_body(frame)?;
        body.skip(4)?; // ThrottleTimeMs
        let error = read_error(&mut body)?;
        body.skip(4)?; // AcquisitionLockTimeoutMs
        let topics_at = body.position();
        let topics = body.structs(|topic| {
            let id = topic.topic_id()?;
            let partitions = topic.structs(|partition| {
                let index = partition.i32()?;
                let (status, ()) = partition.spanned(|status| {
                    read_error(status)?;
                    read_error(status)?;
                    skip_leader(status)
                })?;
                let batches = vec![frame.slice(partition.bytes_span()?)];
                let acquired = partition.structs(|range| {
                    Ok(AcquiredRecords {
                        first_offset: range.i64()?,
                        last_offset: range.i64()?,
                        delivery_count: range.i16()?,
                    })
                })?;
                Ok(SharePartition { index, status: frame.slice(status), batches, acquired })
            })?;
            Ok((id, partitions))
        })?;
        Ok(Self { error_code: error, topics, topics_at, endpoints_at: body.position() })
    }

    /// Returns a partition's entry, which is added if there is none.
    pub fn partition(&mut self, topic: TopicId, index: i32) -> &mut SharePartition {
        fn entry<T>(list: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: T) -> &mut T {
            let at = list.iter().position(is_it).unwrap_or(list.len());
            if at == list.len() {
                list.push(new);
            }
            &mut list[at]
        }
        let (_, partitions) = entry(&mut self.topics, |(id, _)| *id == topic, (topic, Vec::new()));
        entry(partitions, |partition| partition.index == index, SharePartition { index, ..SharePartition::default() })
    }

    /// Starts a copy of `frame` that has the topics as they are now. Its endpoints can still be replaced.
    pub fn rewritten(&self, frame: &Bytes) -> Patcher {
        let mut patcher = Patcher::new(frame.clone(), true);
        let writer = patcher.replace(self.topics_at..self.endpoints_at).length(self.topics.len());
        for (id, partitions) in &self.topics {
            writer.raw(id).length(partitions.len());
            for partition in partitions {
                partition.write(writer);
            }
            writer.no_tags();
        }
        patcher
    }
}

fn read_error(reader: &mut Reader) -> Result<i16> {
    let error = reader.i16()?;
    reader.skip_string()?;
    Ok(error)
}

fn skip_leader(reader: &mut Reader) -> Result<()> {
    reader.skip(8)?;
    reader.skip_tags()
}
