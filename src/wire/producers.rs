//! InitProducerId and DescribeProducers.

use std::ops::RangeInclusive;

use super::api::{self, Call};
use super::writer::Frame;
use super::{Malformed, Result, code};

/// The id and epoch under which batches are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity {
    pub id: i64,
    pub epoch: i16,
}

/// What a partition's leader knows of one producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProducerState {
    pub epoch: i16,
    /// -1 if nothing was written in this epoch.
    pub last_sequence: i32,
    pub in_transaction: bool,
}

/// A value, or the error code that the broker gave instead.
pub type Coded<T> = std::result::Result<T, i16>;

pub const IDENTITY_VERSIONS: RangeInclusive<i16> = 0..=1;

/// Asks for a new id with no transactional id, which any broker serves.
pub fn ask_identity(version: i16) -> (Call, Frame) {
    let call = Call { key: api::INIT_PRODUCER_ID, version, correlation_id: 0 };
    let mut writer = call.start_request();
    writer.nullable_string(None).i32(i32::MAX);
    (call, writer.into_frame())
}

pub fn identity(call: Call, response: &[u8]) -> Result<Coded<Identity>> {
    let mut body = call.response_body(response)?;
    body.skip(4)?;
    Ok(match body.i16()? {
        code::NONE => Ok(Identity { id: body.i64()?, epoch: body.i16()? }),
        error => Err(error),
    })
}

pub fn ask_state(topic: &str, partition: i32) -> (Call, Frame) {
    let call = Call { key: api::DESCRIBE_PRODUCERS, version: 0, correlation_id: 0 };
    let mut writer = call.start_request();
    writer.length(1).string(topic).length(1).i32(partition).no_tags().no_tags();
    (call, writer.into_frame())
}

/// Picks one producer out of the answer to [`ask_state`].
pub fn state(call: Call, response: &[u8], producer_id: i64) -> Result<Coded<Option<ProducerState>>> {
    let mut body = call.response_body(response)?;
    body.skip(4)?;
    let mut answer = None;
    body.skip_structs(|topic| {
        topic.skip_string()?;
        topic.skip_structs(|partition| {
            partition.skip(4)?;
            let error = partition.i16()?;
            partition.skip_string()?;
            let mut found = None;
            partition.skip_structs(|producer| {
                let (id, epoch, last_sequence) = (producer.i64()?, producer.i32()? as i16, producer.i32()?);
                producer.skip(8 + 4)?;
                let in_transaction = producer.i64()? >= 0;
                if id == producer_id {
                    found = Some(ProducerState { epoch, last_sequence, in_transaction });
                }
                Ok(())
            })?;
            answer = Some(if error == code::NONE { Ok(found) } else { Err(error) });
            Ok(())
        })
    })?;
    answer.ok_or(Malformed::Invalid("DescribeProducers left out the partition that was asked for"))
}
