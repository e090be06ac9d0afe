//! Metadata: the answers that pass, and the questions that weir asks itself.

use super::api::{self, Call};
use super::endpoints::Endpoint;
use super::reader::Reader;
use super::writer::Frame;
use super::{Result, TopicId};

const fn call(version: i16) -> Call {
    Call { key: api::METADATA, version, correlation_id: 0 }
}

/// Asks for the brokers alone.
pub fn ask_brokers() -> (Call, Frame) {
    let call = call(4);
    let mut writer = call.start_request();
    writer.length(0).i8(0);
    (call, writer.into_frame())
}

/// Asks what the connection's principal may do with a topic (KIP-430), without creating it.
pub fn ask_operations(topic: &str) -> (Call, Frame) {
    let call = call(8);
    let mut writer = call.start_request();
    writer.length(1).string(topic).i8(0).i8(0).i8(1);
    (call, writer.into_frame())
}

pub fn ask_names(ids: &[TopicId]) -> (Call, Frame) {
    let call = call(12);
    let mut writer = call.start_request();
    writer.length(ids.len());
    for id in ids {
        writer.raw(id).nullable_string(None).no_tags();
    }
    writer.i8(0).i8(0).no_tags();
    (call, writer.into_frame())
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

    /// Reads on to the topics, which only answers to weir's own questions (v8 and up) need.
    pub fn topics(mut self) -> Result<Vec<Topic<'a>>> {
        self.rest.skip_string()?;
        self.rest.skip(4)?;
        self.rest.structs(|topic| {
            let (error, name) = (topic.i16()?, topic.string()?);
            let id = (self.version >= 10).then(|| topic.topic_id()).transpose()?;
            topic.skip(1)?;
            let leaders = topic.structs(|partition| {
                partition.skip(2)?;
                let leader = Leader { partition: partition.i32()?, broker: partition.i32()?, epoch: partition.i32()? };
                // Replicas, in-sync replicas, offline replicas.
                (0..3).try_for_each(|_| partition.each(|replica| replica.skip(4))).map(|()| leader)
            })?;
            let operations = Some(topic.i32()?).filter(|bits| *bits != i32::MIN);
            Ok(Topic { error, name, id, leaders, operations })
        })
    }
}
