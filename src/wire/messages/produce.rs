//! Produce requests and responses, from v3.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;

use super::api::{self, RequestHeader};
use super::code;
pub use super::partitions::ByTopic;
use super::partitions::reject_duplicate_partitions;
use crate::wire::primitives::reader::Reader;
use crate::wire::primitives::writer::{Frame, Patcher, Writer};
use crate::wire::primitives::{Result, TopicRef};

const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// Reads a request of any version as far as `acks`. If that is 0, the broker sends no response.
pub fn acks(header: RequestHeader, request: &[u8]) -> Result<i16> {
    let (_, mut body) = header.request_body(request)?;
    if header.api_version >= 3 {
        body.skip_string()?;
    }
    body.i16()
}

/// The versions in which [`empty_request`] can write its request.
pub const EMPTY_VERSIONS: RangeInclusive<i16> = 3..=8;

/// A `Records` field that is too short for a batch. With no bytes at all, librdkafka's mock broker would abort its
/// process.
const NO_BATCH: &[u8] = &[0];

/// Builds a request with no batch for a topic's first partition, so that it can write nothing.
pub fn empty_request(version: i16, topic: &str) -> (RequestHeader, Frame) {
    let header = RequestHeader { api_key: api::PRODUCE, api_version: version, correlation_id: 0 };
    let acks = 1;
    let timeout_ms = 10_000;
    let partition = 0;
    let mut writer = header.start_request();
    writer.nullable_string(None).i16(acks).i32(timeout_ms);
    writer.length(1).string(topic).length(1).i32(partition).records(&[Bytes::from_static(NO_BATCH)]);
    (header, writer.into_frame())
}

pub struct Request {
    pub client_id: Bytes,
    pub is_transactional: bool,
    pub acks: i16,
    pub topics: ByTopic<PartitionData>,
    pub header: RequestHeader,
    frame: Bytes,
    acks_at: usize,
    topics_span: Range<usize>,
}

pub struct PartitionData {
    pub index: i32,
    pub records: Bytes,
}

impl Request {
    pub fn parse(header: RequestHeader, frame: Bytes) -> Result<Self> {
        let (client_id, mut body) = header.request_body(&frame)?;
        let is_transactional = body.raw_string()?.is_some();
        let acks_at = body.position();
        let acks = body.i16()?;
        body.skip(4)?; // TimeoutMs
        let (topics_span, topics) = body.spanned(|body| {
            body.structs(|topic| {
                let name = topic.topic(header.api_version >= FIRST_WITH_TOPIC_IDS)?;
                let partitions = topic.structs(|partition| {
                    Ok(PartitionData { index: partition.i32()?, records: frame.slice(partition.bytes_span()?) })
                })?;
                Ok((name, partitions))
            })
        })?;
        body.skip_tags()?;
        reject_duplicate_partitions(&topics, |partition| partition.index)?;
        let client_id = frame.slice_ref(client_id);
        Ok(Self { client_id, is_transactional, acks, topics, header, acks_at, topics_span, frame })
    }

    pub fn unchanged(self) -> Frame {
        self.frame.into()
    }

    /// Returns the request with other partitions in it.
    pub fn with_topics(self, topics: &ByTopic<PartitionData>) -> Frame {
        self.patched(self.acks, topics)
    }

    /// Returns the request for one partition only. It gets a response even if the client wants none.
    pub fn with_partition(&self, topic: &TopicRef, partition: PartitionData) -> Frame {
        let acks = if self.acks == 0 { 1 } else { self.acks };
        self.patched(acks, &vec![(topic.clone(), vec![partition])])
    }

    fn patched(&self, acks: i16, topics: &ByTopic<PartitionData>) -> Frame {
        let mut patcher = Patcher::new(self.frame.clone(), self.header.is_flexible());
        patcher.replace(self.acks_at..self.acks_at + 2).i16(acks);
        write_topics(patcher.replace(self.topics_span.clone()), topics, |writer, partition| {
            writer.i32(partition.index).records(std::slice::from_ref(&partition.records)).no_tags();
        });
        patcher.finish()
    }
}

fn write_topics<T>(writer: &mut Writer, topics: &ByTopic<T>, write: impl Fn(&mut Writer, &T)) {
    writer.length(topics.len());
    for (topic, partitions) in topics {
        writer.topic(topic).length(partitions.len());
        for partition in partitions {
            write(writer, partition);
        }
        writer.no_tags();
    }
}

/// One partition of a Produce response.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionResponse {
    pub index: i32,
    pub error_code: i16,
    pub base_offset: i64,
    pub log_append_time: i64,
    pub log_start_offset: i64,
    /// The batch index and the error message of each bad record, in ascending order.
    pub record_errors: Vec<(i32, String)>,
    pub error_message: Option<String>,
    /// The broker's tagged fields, which name the current leader.
    tags: Bytes,
}

impl PartitionResponse {
    pub fn new(index: i32, error: i16) -> Self {
        Self {
            index,
            error_code: error,
            base_offset: -1,
            log_append_time: -1,
            // On this error, -1 makes Java send the batch again until it times out.
            log_start_offset: if error == code::UNKNOWN_PRODUCER_ID { 0 } else { -1 },
            record_errors: Vec::new(),
            error_message: None,
            tags: Bytes::new(),
        }
    }

    pub fn with_message(self, message: impl Into<String>) -> Self {
        Self { error_message: Some(message.into()), ..self }
    }

    /// Removes the leader hint, for a response that lacks the endpoints which go with it.
    pub fn without_leader(self) -> Self {
        Self { tags: Bytes::new(), ..self }
    }

    fn read(version: i16, frame: &Bytes, reader: &mut Reader) -> Result<Self> {
        let mut response = Self::new(reader.i32()?, reader.i16()?);
        response.base_offset = reader.i64()?;
        response.log_append_time = reader.i64()?;
        if version >= 5 {
            response.log_start_offset = reader.i64()?;
        }
        if version >= 8 {
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            response.record_errors =
                reader.structs(|bad| Ok((bad.i32()?, text(bad.raw_string()?.unwrap_or_default()))))?;
            response.error_message = reader.raw_string()?.map(text);
        }
        response.tags = frame.slice(reader.spanned(Reader::skip_tags)?.0);
        Ok(response)
    }

    fn write(&self, version: i16, writer: &mut Writer) {
        writer.i32(self.index).i16(self.error_code).i64(self.base_offset).i64(self.log_append_time);
        if version >= 5 {
            writer.i64(self.log_start_offset);
        }
        if version >= 8 {
            writer.length(self.record_errors.len());
            for (index, message) in &self.record_errors {
                writer.i32(*index).string(message).no_tags();
            }
            writer.nullable_string(self.error_message.as_deref());
        }
        if self.tags.is_empty() {
            writer.no_tags()
        } else {
            writer.raw(&self.tags)
        };
    }
}

#[derive(Default)]
pub struct Response {
    pub topics: ByTopic<PartitionResponse>,
    pub throttle_time_ms: i32,
    /// Where the tagged fields that end the response begin.
    pub tags_at: usize,
}

impl Response {
    pub fn parse(header: RequestHeader, frame: &Bytes) -> Result<Self> {
        let mut body = header.response_body(frame)?;
        let topics = body.structs(|topic| {
            let name = topic.topic(header.api_version >= FIRST_WITH_TOPIC_IDS)?;
            let mut partitions = Vec::new();
            topic.each(|partition| {
                partitions.push(PartitionResponse::read(header.api_version, frame, partition)?);
                Ok(())
            })?;
            Ok((name, partitions))
        })?;
        Ok(Self { topics, throttle_time_ms: body.i32()?, tags_at: body.position() })
    }

    pub fn into_frame(self, header: RequestHeader, hints: &[(usize, Vec<u8>)]) -> Frame {
        let mut writer = header.start_response();
        write_topics(&mut writer, &self.topics, |writer, response| response.write(header.api_version, writer));
        writer.i32(self.throttle_time_ms);
        if header.is_flexible() {
            writer.tags(hints);
        }
        writer.into_frame()
    }
}
