//! InitProducerId requests and responses.

use std::ops::RangeInclusive;

use super::api::{self, Call};
use super::code::{self, Coded};
use crate::wire::primitives::Result;
use crate::wire::primitives::writer::Frame;
use crate::wire::records::batch::Identity;

/// The versions in which [`ask_identity`] can write its request.
pub const IDENTITY_VERSIONS: RangeInclusive<i16> = 0..=1;

/// Builds a request for a new producer id. It has no transactional id, so any broker serves it.
pub fn ask_identity(version: i16) -> (Call, Frame) {
    let header = Call { key: api::INIT_PRODUCER_ID, version, correlation_id: 0 };
    let mut writer = header.start_request();
    writer.nullable_string(None).i32(i32::MAX);
    (header, writer.into_frame())
}

pub fn identity(header: Call, response: &[u8]) -> Result<Coded<Identity>> {
    let mut body = header.response_body(response)?;
    body.skip(4)?; // ThrottleTimeMs
    Ok(match body.i16()? {
        code::NONE => Ok(Identity { id: body.i64()?, epoch: body.i16()? }),
        error => Err(error),
    })
}
