//! Metadata: the responses that weir forwards, and the requests that it sends itself.

use std::ops::RangeInclusive;

use super::api::{self, RequestHeader};
use super::endpoints::Endpoint;
use crate::wire::primitives::reader::Reader;
use crate::wire::primitives::writer::{Frame, Writer};
use crate::wire::primitives::{Result, TopicId};

/// The versions in which [`brokers_request`] can write its request.
pub const BROKERS_VERSIONS: RangeInclusive<i16> = 1..=4;
/// The versions in which [`authorized_operations_request`] can write its request.
pub const AUTHORIZED_OPERATIONS_VERSIONS: RangeInclusive<i16> = 1..=8;
/// The versions in which [`topic_names_request`] can write its request.
pub const TOPIC_NAMES_VERSIONS: RangeInclusive<i16> = 10..=12;

const fn header(version: i16) -> RequestHeader {
    RequestHeader { api_key: api::METADATA, api_version: version, correlation_id: 0 }
}

/// Builds a request for the brokers alone.
pub fn brokers_request(version: i16) -> (RequestHeader, Frame) {
    let header = header(version);
    let mut writer = header.start_request();
    writer.length(0);
    (header, finish(header, writer, false))
}

/// Builds a request for a topic's partitions, and from v8 for what the connection's principal may do with it (KIP-430).
pub fn authorized_operations_request(version: i16, topic: &str) -> (RequestHeader, Frame) {
    let header = header(version);
    let mut writer = header.start_request();
    writer.length(1).string(topic);
    (header, finish(header, writer, true))
}

/// Builds a request for the topics with these ids. Below v12 a broker can only list all that it has.
pub fn topic_names_request(version: i16, ids: &[TopicId]) -> (RequestHeader, Frame) {
    let header = header(version);
    let mut writer = header.start_request();
    if version >= 12 {
        writer.length(ids.len());
        for id in ids {
            writer.raw(id).nullable_string(None).no_tags();
        }
    } else {
        writer.unsigned(0);
    }
    (header, finish(header, writer, false))
}

/// Writes what follows a request's topics.
fn finish(header: RequestHeader, mut writer: Writer, includes_operations: bool) -> Frame {
    if header.api_version >= 4 {
        // AllowAutoTopicCreation.
        writer.i8(0);
    }
    if (8..=10).contains(&header.api_version) {
        // IncludeClusterAuthorizedOperations.
        writer.i8(0);
    }
    if header.api_version >= 8 {
        writer.i8(includes_operations.into());
    }
    writer.no_tags();
    writer.into_frame()
}

pub struct Response<'a> {
    pub brokers: Vec<Endpoint<'a>>,
    version: i16,
    rest: Reader<'a>,
}

pub struct Topic<'a> {
    pub error_code: i16,
    pub name: &'a str,
    pub id: Option<TopicId>,
    /// The leader of each partition.
    pub leaders: Vec<Leader>,
    /// A bit for each permitted operation, if the broker reported them.
    operations: Option<i32>,
}

pub struct Leader {
    pub partition: i32,
    /// The leader's node id, or -1 if there is none.
    pub leader_id: i32,
    pub leader_epoch: i32,
}

impl Topic<'_> {
    pub fn may_read(&self) -> Option<bool> {
        const READ: i32 = 1 << 3;
        self.operations.map(|operations| operations & READ != 0)
    }

    pub fn may_write(&self) -> Option<bool> {
        const WRITE: i32 = 1 << 4;
        self.operations.map(|operations| operations & WRITE != 0)
    }
}

impl<'a> Response<'a> {
    pub fn parse(header: RequestHeader, response: &'a [u8]) -> Result<Self> {
        let mut body = header.response_body(response)?;
        if header.api_version >= 3 {
            body.skip(4)?; // ThrottleTimeMs
        }
        let brokers = body.structs(if header.api_version >= 1 { Endpoint::read_with_rack } else { Endpoint::read })?;
        Ok(Self { brokers, version: header.api_version, rest: body })
    }

    /// Reads on to the topics, which only the responses to weir's own requests (v1 and up) need.
    pub fn topics(mut self) -> Result<Vec<Topic<'a>>> {
        let version = self.version;
        if version >= 2 {
            // ClusterId.
            self.rest.skip_string()?;
        }
        // ControllerId.
        self.rest.skip(4)?;
        self.rest.structs(|topic| {
            let error = topic.i16()?;
            let name = topic.string()?;
            let id = (version >= 10).then(|| topic.topic_id()).transpose()?;
            topic.skip(1)?; // IsInternal
            let leaders = topic.structs(|partition| {
                partition.skip(2)?; // ErrorCode
                let index = partition.i32()?;
                let broker = partition.i32()?;
                let epoch = if version >= 7 { partition.i32()? } else { -1 };
                // Replicas, in-sync replicas, and from v5 offline replicas.
                for _ in 0..if version >= 5 { 3 } else { 2 } {
                    partition.each(|replica| replica.skip(4))?;
                }
                Ok(Leader { partition: index, leader_id: broker, leader_epoch: epoch })
            })?;
            let operations = (version >= 8).then(|| topic.i32()).transpose()?.filter(|bits| *bits != i32::MIN);
            Ok(Topic { error_code: error, name, id, leaders, operations })
        })
    }
}
