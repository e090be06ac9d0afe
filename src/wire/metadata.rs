//! Metadata: the answers that pass, and the questions that weir asks itself.

use std::ops::RangeInclusive;

use super::api::{self, Call};
use super::endpoints::Endpoint;
use super::reader::Reader;
use super::writer::{Frame, Writer};
use super::{Result, TopicId};

/// The versions in which each of the requests below can be written.
pub const FOR_BROKERS: RangeInclusive<i16> = 1..=4;
pub const FOR_OPERATIONS: RangeInclusive<i16> = 1..=8;
pub const FOR_NAMES: RangeInclusive<i16> = 10..=12;

const fn call(version: i16) -> Call {
    Call { key: api::METADATA, version, correlation_id: 0 }
}

/// Asks for the brokers alone.
pub fn ask_brokers(version: i16) -> (Call, Frame) {
    let call = call(version);
    let mut writer = call.start_request();
    writer.length(0);
    (call, finish(call, writer, false))
}

/// Asks for a topic's partitions, and from v8 what the connection's principal may do with it (KIP-430).
pub fn ask_operations(version: i16, topic: &str) -> (Call, Frame) {
    let call = call(version);
    let mut writer = call.start_request();
    writer.length(1).string(topic);
    (call, finish(call, writer, true))
}

/// Asks for the topics with these ids. Below v12 a broker can only list all that it has.
pub fn ask_names(version: i16, ids: &[TopicId]) -> (Call, Frame) {
    let call = call(version);
    let mut writer = call.start_request();
    if version >= 12 {
        writer.length(ids.len());
        for id in ids {
            writer.raw(id).nullable_string(None).no_tags();
        }
    } else {
        writer.unsigned(0);
    }
    (call, finish(call, writer, false))
}

/// Writes what follows a request's topics.
fn finish(call: Call, mut writer: Writer, includes_operations: bool) -> Frame {
    if call.version >= 4 {
        // AllowAutoTopicCreation.
        writer.i8(0);
    }
    if (8..=10).contains(&call.version) {
        // IncludeClusterAuthorizedOperations.
        writer.i8(0);
    }
    if call.version >= 8 {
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
    pub error: i16,
    pub name: &'a str,
    pub id: Option<TopicId>,
    /// One for each partition.
    pub leaders: Vec<Leader>,
    /// A bit for each permitted operation, if the broker reported them.
    operations: Option<i32>,
}

pub struct Leader {
    pub partition: i32,
    /// -1 if there is none.
    pub broker: i32,
    pub epoch: i32,
}

impl Topic<'_> {
    pub fn may_write(&self) -> Option<bool> {
        const WRITE: i32 = 1 << 4;
        self.operations.map(|operations| operations & WRITE != 0)
    }
}

impl<'a> Response<'a> {
    pub fn parse(call: Call, response: &'a [u8]) -> Result<Self> {
        let mut body = call.response_body(response)?;
        if call.version >= 3 {
            body.skip(4)?;
        }
        let brokers = body.structs(if call.version >= 1 { Endpoint::read_with_rack } else { Endpoint::read })?;
        Ok(Self { brokers, version: call.version, rest: body })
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
            let (error, name) = (topic.i16()?, topic.string()?);
            let id = (version >= 10).then(|| topic.topic_id()).transpose()?;
            topic.skip(1)?;
            let leaders = topic.structs(|partition| {
                partition.skip(2)?;
                let (index, broker) = (partition.i32()?, partition.i32()?);
                let epoch = if version >= 7 { partition.i32()? } else { -1 };
                // Replicas, in-sync replicas, and from v5 offline replicas.
                for _ in 0..if version >= 5 { 3 } else { 2 } {
                    partition.each(|replica| replica.skip(4))?;
                }
                Ok(Leader { partition: index, broker, epoch })
            })?;
            let operations = (version >= 8).then(|| topic.i32()).transpose()?.filter(|bits| *bits != i32::MIN);
            Ok(Topic { error, name, id, leaders, operations })
        })
    }
}
