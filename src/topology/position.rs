//! How far a slot has come in a partition, as its store has it.

use super::encoding::{Read, Reader};
use super::store;
use crate::wire::{TopicId, varint};

pub struct Position {
    pub next: i64,
    pub stream_time: i64,
    /// Where the partition once ended, before `next`. What has been written there since is other records.
    pub shrunk_to: Option<i64>,
    /// Of the topic that `next` is an offset of. `None` until a broker has told it.
    pub topic_id: Option<TopicId>,
}

impl Position {
    pub fn key(topic: &str, partition: i32) -> Vec<u8> {
        [&[store::POSITION][..], &partition.to_be_bytes(), topic.as_bytes()].concat()
    }

    /// The topic and the partition. `None` for a key of another kind.
    pub fn place(key: &[u8]) -> Option<(&str, i32)> {
        let (partition, topic) = key.strip_prefix(&[store::POSITION])?.split_first_chunk()?;
        Some((str::from_utf8(topic).ok()?, i32::from_be_bytes(*partition)))
    }

    pub fn read(value: &[u8]) -> Read<Self> {
        let mut reader = Reader(value);
        let (next, stream_time) = (reader.long()?, reader.long()?);
        let shrunk_to = Some(reader.long()?).filter(|end| *end >= 0);
        Ok(Self { next, stream_time, shrunk_to, topic_id: reader.0.first_chunk().copied() })
    }

    pub fn encoded(&self) -> Vec<u8> {
        let mut value = Vec::new();
        for number in [self.next, self.stream_time, self.shrunk_to.unwrap_or(-1)] {
            varint::write(&mut value, number);
        }
        value.extend(self.topic_id.iter().flatten());
        value
    }
}
