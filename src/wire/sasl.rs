//! SaslHandshake and SaslAuthenticate.

use std::time::Duration;

use super::Result;
use super::api::{self, Call};
use super::writer::Frame;

pub fn ask_mechanism(mechanism: &str) -> (Call, Frame) {
    let call = Call { key: api::SASL_HANDSHAKE, version: 1, correlation_id: 0 };
    let mut writer = call.start_request();
    writer.string(mechanism);
    (call, writer.into_frame())
}

/// The error of a handshake, and the mechanisms that the broker has.
pub fn mechanisms(call: Call, answer: &[u8]) -> Result<(i16, Vec<&str>)> {
    let mut body = call.response_body(answer)?;
    Ok((body.i16()?, body.structs(|entry| entry.string())?))
}

/// Refuses either request.
pub fn refusal(call: Call, error: i16) -> Frame {
    let mut writer = call.start_response();
    writer.i16(error);
    if call.key == api::SASL_AUTHENTICATE {
        writer.nullable_string(None);
    }
    writer.length(0);
    if call.key == api::SASL_AUTHENTICATE && call.version >= 1 {
        writer.i64(0).no_tags();
    }
    writer.into_frame()
}

pub fn ask_to_accept(token: &[u8]) -> (Call, Frame) {
    let call = Call { key: api::SASL_AUTHENTICATE, version: 1, correlation_id: 0 };
    let mut writer = call.start_request();
    writer.length(token.len()).raw(token);
    (call, writer.into_frame())
}

/// The answer to one SaslAuthenticate request.
pub struct Verdict<'a> {
    pub error: i16,
    pub challenge: &'a [u8],
    /// How long the login lasts, if not for ever (KIP-368).
    pub lifetime: Option<Duration>,
}

impl<'a> Verdict<'a> {
    pub fn parse(call: Call, answer: &'a [u8]) -> Result<Self> {
        let mut body = call.response_body(answer)?;
        let error = body.i16()?;
        body.skip_string()?;
        let challenge = body.nullable_bytes()?.unwrap_or_default();
        let millis = if call.version >= 1 { body.i64()? } else { 0 };
        Ok(Self { error, challenge, lifetime: (millis > 0).then(|| Duration::from_millis(millis as u64)) })
    }
}
