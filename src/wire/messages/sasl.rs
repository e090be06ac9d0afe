//! SaslHandshake and SaslAuthenticate.

use std::time::Duration;

use bytes::Bytes;

use super::api::{self, RequestHeader};
use crate::wire::primitives::Result;
use crate::wire::primitives::writer::Frame;

pub fn handshake_request(mechanism: &str) -> (RequestHeader, Frame) {
    let header = RequestHeader { api_key: api::SASL_HANDSHAKE, api_version: 1, correlation_id: 0 };
    let mut writer = header.start_request();
    writer.string(mechanism);
    (header, writer.into_frame())
}

/// Returns a SaslHandshake request in version 1. Version 0 has the same layout, and so has its response.
pub fn handshake_in_v1(request: &[u8]) -> Frame {
    const BEHIND_VERSION: usize = 4;
    let rest = request.get(BEHIND_VERSION..).unwrap_or_default();
    Bytes::from([&api::SASL_HANDSHAKE.to_be_bytes(), &1i16.to_be_bytes(), rest].concat()).into()
}

/// Reads a SaslHandshake response, and returns its error code and the broker's mechanisms.
pub fn mechanisms(header: RequestHeader, response: &[u8]) -> Result<(i16, Vec<&str>)> {
    let mut body = header.response_body(response)?;
    Ok((body.i16()?, body.structs(|entry| entry.string())?))
}

/// Builds an error response to a request of either API.
pub fn error_response(header: RequestHeader, error: i16) -> Frame {
    let mut writer = header.start_response();
    writer.i16(error);
    if header.api_key == api::SASL_AUTHENTICATE {
        writer.nullable_string(None);
    }
    writer.length(0);
    if header.api_key == api::SASL_AUTHENTICATE && header.api_version >= 1 {
        writer.i64(0).no_tags();
    }
    writer.into_frame()
}

pub fn authenticate_request(token: &[u8]) -> (RequestHeader, Frame) {
    authenticate_request_in(1, token)
}

/// Wraps a token that a client has sent bare. Version 0 tells the broker that the client cannot re-authenticate.
pub fn bare_token_request(token: &[u8]) -> (RequestHeader, Frame) {
    authenticate_request_in(0, token)
}

fn authenticate_request_in(api_version: i16, token: &[u8]) -> (RequestHeader, Frame) {
    let header = RequestHeader { api_key: api::SASL_AUTHENTICATE, api_version, correlation_id: 0 };
    let mut writer = header.start_request();
    writer.length(token.len()).raw(token);
    (header, writer.into_frame())
}

/// A SaslAuthenticate response.
pub struct AuthenticateResponse<'a> {
    pub error_code: i16,
    pub auth_bytes: &'a [u8],
    /// How long the session lasts, if not for ever (KIP-368).
    pub session_lifetime: Option<Duration>,
}

impl<'a> AuthenticateResponse<'a> {
    pub fn parse(header: RequestHeader, response: &'a [u8]) -> Result<Self> {
        let mut body = header.response_body(response)?;
        let error = body.i16()?;
        body.skip_string()?;
        let challenge = body.nullable_bytes()?.unwrap_or_default();
        let millis = if header.api_version >= 1 { body.i64()? } else { 0 };
        Ok(Self {
            error_code: error,
            auth_bytes: challenge,
            session_lifetime: (millis > 0).then(|| Duration::from_millis(millis as u64)),
        })
    }
}
