//! The stored position of a slot in one partition.

use crate::store;
use crate::store::encoding::{CorruptState, Reader};
use crate::wire::{TopicId, varint};

pub struct Position {
    /// The offset of the next record to read.
    pub next_offset: i64,
    pub stream_time: i64,
    /// The end offset to which the partition once shrank, below `next_offset`. Its later offsets hold other records.
    pub shrunk_to: Option<i64>,
    /// The id of the topic that `next_offset` belongs to, once a broker has reported it.
    pub topic_id: Option<TopicId>,
}

impl Position {
    pub fn key(topic: &str, partition: i32) -> Vec<u8> {
        [&[store::POSITION][..], &partition.to_be_bytes(), topic.as_bytes()].concat()
    }

    /// Returns the topic and the partition in a position's key, or `None` for a key of another kind.
    pub fn parse_key(key: &[u8]) -> Option<(&str, i32)> {
        let (partition, topic) = key.strip_prefix(&[store::POSITION])?.split_first_chunk()?;
        Some((str::from_utf8(topic).ok()?, i32::from_be_bytes(*partition)))
    }

    pub fn read(value: &[u8]) -> Result<Self, CorruptState> {
        let mut reader = Reader(value);
        let next_offset = reader.long()?;
        let stream_time = reader.long()?;
        let shrunk_to = Some(reader.long()?).filter(|end| *end >= 0);
        Ok(Self { next_offset, stream_time, shrunk_to, topic_id: reader.0.first_chunk().copied() })
    }

    pub fn encoded(&self) -> Vec<u8> {
        let mut value = Vec::new();
        for number in [self.next_offset, self.stream_time, self.shrunk_to.unwrap_or(-1)] {
            varint::write(&mut value, number);
        }
        if let Some(topic_id) = &self.topic_id {
            value.extend_from_slice(topic_id);
        }
        value
    }
}
