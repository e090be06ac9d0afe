//! DescribeConfigs, for what a topic takes and where a share group's records are copied.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::api::{self, Call};
use super::writer::Frame;
use super::{Result, code};

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

const TOPIC_RESOURCE: i8 = 2;
const MAX_MESSAGE_BYTES: &str = "max.message.bytes";
const COMPRESSION_TYPE: &str = "compression.type";

const GROUP_RESOURCE: i8 = 32;
const QUEUE_TOPIC: &str = "errors.deadletterqueue.topic.name";
const COPIES_RECORDS: &str = "errors.deadletterqueue.copy.record.enable";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    /// Whether the broker stores batches in a codec of its own choice, and checks their size again.
    pub recompresses: bool,
}

pub fn request(version: i16, topic: &str) -> (Call, Frame) {
    describe(version, (TOPIC_RESOURCE, topic), [MAX_MESSAGE_BYTES, COMPRESSION_TYPE])
}

pub fn group_request(version: i16, group: &str) -> (Call, Frame) {
    describe(version, (GROUP_RESOURCE, group), [QUEUE_TOPIC, COPIES_RECORDS])
}

fn describe(version: i16, (kind, name): (i8, &str), keys: [&str; 2]) -> (Call, Frame) {
    let call = Call { key: api::DESCRIBE_CONFIGS, version, correlation_id: 0 };
    let mut writer = call.start_request();
    writer.length(1).i8(kind).string(name);
    writer.length(2).string(keys[0]).string(keys[1]);
    if version >= 1 {
        // IncludeSynonyms.
        writer.i8(0);
    }
    (call, writer.into_frame())
}

/// Reads the response to [`request`]. `None` if the broker refuses it, or does not give the limit.
pub fn topic_config(call: Call, response: &[u8]) -> Result<Option<TopicConfig>> {
    let configs = entries(call, response)?;
    let recompresses = value(&configs, COMPRESSION_TYPE).is_some_and(|codec| codec != "producer");
    let limit = value(&configs, MAX_MESSAGE_BYTES).and_then(|limit| limit.parse::<u32>().ok());
    Ok(limit.map(|limit| TopicConfig { max_message_bytes: limit as usize, recompresses }))
}

/// Reads the response to [`group_request`]. `None` if the broker refuses it, or has no such settings.
pub fn copied_to(call: Call, response: &[u8]) -> Result<Option<Option<Arc<str>>>> {
    let configs = entries(call, response)?;
    let queue = value(&configs, QUEUE_TOPIC).filter(|name| !name.is_empty());
    Ok(value(&configs, COPIES_RECORDS)
        .map(|copies| queue.filter(|_| copies.eq_ignore_ascii_case("true")).map(Arc::from)))
}

fn value<'a>(configs: &[(&str, &'a str)], wanted: &str) -> Option<&'a str> {
    configs.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value)
}

fn entries(call: Call, response: &[u8]) -> Result<Vec<(&str, &str)>> {
    let mut body = call.response_body(response)?;
    body.skip(4)?;
    let mut configs = Vec::new();
    body.skip_structs(|resource| {
        let error = resource.i16()?;
        resource.skip_string()?;
        resource.skip(1)?;
        resource.skip_string()?;
        resource.skip_structs(|config| {
            let entry = (config.string()?, config.string()?);
            if error == code::NONE {
                configs.push(entry);
            }
            // ReadOnly, ConfigSource and IsSensitive.
            config.skip(3)?;
            if call.version >= 1 {
                config.skip_structs(|synonym| {
                    synonym.skip_string()?;
                    synonym.skip_string()?;
                    synonym.skip(1)
                })?;
            }
            Ok(())
        })
    })?;
    Ok(configs)
}
