//! DescribeConfigs, for a topic's size limit and a share group's dead-letter topic.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::api::{self, RequestHeader};
use super::code;
use crate::wire::primitives::Result;
use crate::wire::primitives::writer::Frame;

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

/// Builds a request for the configs of a topic that [`TopicConfig`] holds.
pub fn request(version: i16, topic: &str) -> (RequestHeader, Frame) {
    describe(version, TOPIC_RESOURCE, topic, [MAX_MESSAGE_BYTES, COMPRESSION_TYPE])
}

/// Builds a request for the dead-letter configs of a share group.
pub fn group_request(version: i16, group: &str) -> (RequestHeader, Frame) {
    describe(version, GROUP_RESOURCE, group, [QUEUE_TOPIC, COPIES_RECORDS])
}

fn describe(version: i16, resource_type: i8, resource_name: &str, keys: [&str; 2]) -> (RequestHeader, Frame) {
    let header = RequestHeader { api_key: api::DESCRIBE_CONFIGS, api_version: version, correlation_id: 0 };
    let mut writer = header.start_request();
    writer.length(1).i8(resource_type).string(resource_name);
    writer.length(2).string(keys[0]).string(keys[1]);
    if version >= 1 {
        // IncludeSynonyms.
        writer.i8(0);
    }
    (header, writer.into_frame())
}

/// Reads the response to [`request`]. Returns `None` if the broker refuses it, or does not report the limit.
pub fn topic_config(header: RequestHeader, response: &[u8]) -> Result<Option<TopicConfig>> {
    let configs = entries(header, response)?;
    let recompresses = value(&configs, COMPRESSION_TYPE).is_some_and(|codec| codec != "producer");
    let limit = value(&configs, MAX_MESSAGE_BYTES).and_then(|limit| limit.parse::<u32>().ok());
    Ok(limit.map(|limit| TopicConfig { max_message_bytes: limit as usize, recompresses }))
}

/// Reads the response to [`group_request`], and returns the topic to which the broker copies the group's dead letters,
/// if any. The outer `Option` is `None` if the broker refuses the request, or has no such configs.
pub fn dead_letter_topic(header: RequestHeader, response: &[u8]) -> Result<Option<Option<Arc<str>>>> {
    let configs = entries(header, response)?;
    let queue = value(&configs, QUEUE_TOPIC).filter(|name| !name.is_empty());
    let Some(copies) = value(&configs, COPIES_RECORDS) else { return Ok(None) };
    let is_copying = copies.eq_ignore_ascii_case("true");
    Ok(Some(queue.filter(|_| is_copying).map(Arc::from)))
}

fn value<'a>(configs: &[(&str, &'a str)], wanted: &str) -> Option<&'a str> {
    configs.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value)
}

fn entries(header: RequestHeader, response: &[u8]) -> Result<Vec<(&str, &str)>> {
    let mut body = header.response_body(response)?;
    body.skip(4)?; // ThrottleTimeMs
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
            if header.api_version >= 1 {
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
