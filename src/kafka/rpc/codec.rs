//! Whole messages, with their headers, to and from frames without their lengths.

use bytes::Bytes;
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request};

use super::bounded;
use crate::wire::api::RequestHeader;
use crate::wire::writer::{Frame, Writer};
use crate::wire::{Malformed, Result};

/// The largest request that is decoded, which has some 100,000 partitions.
const MAX_REQUEST: usize = 4 << 20;

const UNFIT: Malformed = Malformed::Invalid("it has a field that its version lacks");

/// Returns the version by which the crate knows a message's layout. It lacks only ListOffsets v11, which has the fields
/// of v10 (KIP-1023).
fn layout<M: Message>(header: RequestHeader) -> i16 {
    header.api_version.min(M::VERSIONS.max)
}

/// Returns a request's client id and its body.
pub fn decode_request<R: Request>(header: RequestHeader, frame: &Bytes) -> Result<(String, R)> {
    if frame.len() > MAX_REQUEST {
        return Err(Malformed::Invalid("it names a view, and is larger than 4 MiB"));
    }
    let (client_id, body) = header.request_body(frame)?;
    let request = bounded::decode(&mut frame.slice(body.position()..), layout::<R>(header))?;
    Ok((String::from_utf8_lossy(client_id).into_owned(), request))
}

pub fn encode_request<R: Request>(header: RequestHeader, client_id: &str, request: &R) -> Result<Frame> {
    let mut body = Vec::new();
    request.encode(&mut body, layout::<R>(header)).map_err(|_| UNFIT)?;
    let is_flexible = R::header_version(header.api_version) >= 2;
    let mut writer = Writer::new(is_flexible);
    header.write(client_id, &mut writer);
    writer.shared(body.into());
    Ok(writer.into_frame())
}

pub fn decode_response<M: Message + Decodable + HeaderVersion>(header: RequestHeader, frame: &Bytes) -> Result<M> {
    let mut rest = frame.clone();
    bounded::decode::<ResponseHeader>(&mut rest, M::header_version(header.api_version))?;
    bounded::decode(&mut rest, layout::<M>(header))
}

pub fn encode_response<M: Message + Encodable + HeaderVersion>(header: RequestHeader, response: &M) -> Result<Bytes> {
    let version = layout::<M>(header);
    let head = ResponseHeader::default().with_correlation_id(header.correlation_id);
    let mut frame = Vec::with_capacity(response.compute_size(version).map_err(|_| UNFIT)? + 5);
    head.encode(&mut frame, M::header_version(header.api_version)).map_err(|_| UNFIT)?;
    response.encode(&mut frame, version).map_err(|_| UNFIT)?;
    Ok(frame.into())
}
