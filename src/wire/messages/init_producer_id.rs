//! InitProducerId requests and responses.

use std::ops::RangeInclusive;

use super::api::{self, RequestHeader};
use super::code::{self, OrErrorCode};
use crate::wire::primitives::Result;
use crate::wire::primitives::writer::Frame;
use crate::wire::records::batch::ProducerIdAndEpoch;

/// The versions in which [`request`] can write its request.
pub const VERSIONS: RangeInclusive<i16> = 0..=1;

/// Builds a request for a new producer id. It has no transactional id, so any broker serves it.
pub fn request(version: i16) -> (RequestHeader, Frame) {
    let header = RequestHeader { api_key: api::INIT_PRODUCER_ID, api_version: version, correlation_id: 0 };
    let mut writer = header.start_request();
    writer.nullable_string(None).i32(i32::MAX);
    (header, writer.into_frame())
}

pub fn parse_response(header: RequestHeader, response: &[u8]) -> Result<OrErrorCode<ProducerIdAndEpoch>> {
    let mut body = header.response_body(response)?;
    body.skip(4)?; // ThrottleTimeMs
    Ok(match body.i16()? {
        code::NONE => Ok(ProducerIdAndEpoch { id: body.i64()?, epoch: body.i16()? }),
        error => Err(error),
    })
}
