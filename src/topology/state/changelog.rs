//! The records of the changelog topic.
//!
//! A record's key is the store's key. Its value is a version byte and then the store's value.

use crate::kafka::{OutgoingRecord, TransactionError, TransactionalProducer};
use crate::store::encoding::CorruptState;

const VERSION: u8 = 1;

pub fn encode(value: &[u8], out: &mut Vec<u8>) {
    out.clear();
    out.push(VERSION);
    out.extend_from_slice(value);
}

/// Returns the store's value in a record's value, or `None` for a tombstone.
pub fn decode(value: Option<&[u8]>) -> Result<Option<&[u8]>, CorruptState> {
    value.map(|value| value.strip_prefix(&[VERSION]).ok_or(CorruptState)).transpose()
}

/// Sends one change of the store. A change with no value is a tombstone.
pub fn send(
    producer: &mut TransactionalProducer,
    topic: &str,
    partition: i32,
    key: &[u8],
    value: Option<&[u8]>,
    buffer: &mut Vec<u8>,
) -> Result<(), TransactionError> {
    if let Some(value) = value {
        encode(value, buffer);
    }
    producer.send(OutgoingRecord::keyed(topic, partition, key, value.map(|_| &buffer[..])))
}
