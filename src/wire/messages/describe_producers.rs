//! DescribeProducers requests and responses.

use super::api::{self, RequestHeader};
use super::code::{self, OrErrorCode};
use crate::wire::primitives::writer::Frame;
use crate::wire::primitives::{Malformed, Result};

/// What a partition's leader knows of one producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProducerState {
    pub epoch: i16,
    /// The last sequence number, or -1 if nothing was written in this epoch.
    pub last_sequence: i32,
    pub in_transaction: bool,
}

pub fn request(topic: &str, partition: i32) -> (RequestHeader, Frame) {
    let header = RequestHeader { api_key: api::DESCRIBE_PRODUCERS, api_version: 0, correlation_id: 0 };
    let mut writer = header.start_request();
    writer.length(1).string(topic).length(1).i32(partition).no_tags().no_tags();
    (header, writer.into_frame())
}

/// Picks one producer out of the response to [`request`].
pub fn parse_response(
    header: RequestHeader,
    response: &[u8],
    producer_id: i64,
) -> Result<OrErrorCode<Option<ProducerState>>> {
    let mut body = header.response_body(response)?;
    body.skip(4)?; // ThrottleTimeMs
    let mut state = None;
    body.skip_structs(|topic| {
        topic.skip_string()?;
        topic.skip_structs(|partition| {
            partition.skip(4)?;
            let error = partition.i16()?;
            partition.skip_string()?;
            let mut found = None;
            partition.skip_structs(|producer| {
                let id = producer.i64()?;
                let epoch = producer.i32()? as i16;
                let last_sequence = producer.i32()?;
                producer.skip(8 + 4)?; // LastTimestamp, CoordinatorEpoch
                let in_transaction = producer.i64()? >= 0;
                if id == producer_id {
                    found = Some(ProducerState { epoch, last_sequence, in_transaction });
                }
                Ok(())
            })?;
            state = Some(if error == code::NONE { Ok(found) } else { Err(error) });
            Ok(())
        })
    })?;
    state.ok_or(Malformed::Invalid("DescribeProducers left out the partition that was asked for"))
}
