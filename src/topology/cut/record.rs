//! The records of `__barrier_state` that publish a cut, byte for byte as krabka has them.

use crate::lease::murmur2;
use crate::wire::reader::Reader;
use crate::wire::writer::Writer;

pub const TOPIC: &str = "__barrier_state";
pub const PARTITIONS: i32 = 50;

const VERSION: i16 = 0;
const CUT: i16 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cut {
    /// The time at which the cut began, in Unix milliseconds.
    pub triggered_at: i64,
    pub completed_at: i64,
    pub is_partial: bool,
    /// The first offset after the cut, by topic and partition.
    pub offsets: Vec<(String, Vec<(i32, i64)>)>,
    pub missing: Vec<(String, i32)>,
}

pub fn key(group: &str, epoch: i64) -> Vec<u8> {
    let mut writer = Writer::new(false);
    writer.i16(VERSION).i16(CUT).string(group).i64(epoch);
    writer.into_vec()
}

/// Returns the epoch in a record's key, or `None` for a key of another kind or group.
pub fn epoch_of(record_key: &[u8], group: &str) -> Option<i64> {
    Some(i64::from_be_bytes(*record_key.last_chunk()?)).filter(|epoch| key(group, *epoch) == record_key)
}

/// Returns the partition of a group's cuts. The rule for roles differs: it masks the hash's sign.
pub fn partition_of(group: &str, partitions: i32) -> i32 {
    (murmur2(group.as_bytes()) as i32).checked_abs().unwrap_or(0) % partitions.max(1)
}

impl Cut {
    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new(false);
        writer.i16(VERSION).i64(self.triggered_at).i64(self.completed_at).i8(self.is_partial.into());
        writer.length(self.offsets.len());
        for (topic, offsets) in &self.offsets {
            writer.string(topic).length(offsets.len());
            for (partition, offset) in offsets {
                writer.i32(*partition).i64(*offset);
            }
        }
        writer.length(self.missing.len());
        for (topic, partition) in &self.missing {
            writer.string(topic).i32(*partition);
        }
        writer.into_vec()
    }

    /// Decodes a record's value, or returns `None` if it is malformed.
    pub fn decode(value: &[u8]) -> Option<Self> {
        let offset = |reader: &mut Reader| Ok((reader.i32()?, reader.i64()?));
        let mut reader = Reader::new(value, false).starting_at(size_of_val(&VERSION));
        let cut = Self {
            triggered_at: reader.i64().ok()?,
            completed_at: reader.i64().ok()?,
            is_partial: reader.i8().ok()? != 0,
            offsets: reader.structs(|topic| Ok((topic.string()?.to_owned(), topic.structs(offset)?))).ok()?,
            missing: reader.structs(|missing| Ok((missing.string()?.to_owned(), missing.i32()?))).ok()?,
        };
        // A cut has one encoding, so this refuses another version or status, a null and bytes left over.
        (cut.encode() == value).then_some(cut)
    }
}
