//! ApiVersions requests and responses.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::api::{self, RequestHeader};
use super::code;
use crate::wire::primitives::Result;
use crate::wire::primitives::reader::Reader;
use crate::wire::primitives::writer::{Frame, Patcher, Writer};

const SUPPORTED_FEATURES: usize = 0;
const FINALIZED_FEATURES: usize = 2;

/// The ApiVersions request that every broker supports.
pub const OLDEST: RequestHeader = RequestHeader { api_key: api::API_VERSIONS, api_version: 0, correlation_id: 0 };

/// The versions that a broker supports. Kafka closes the connection on any other.
#[derive(Debug, Default)]
pub struct BrokerVersions(Vec<ApiVersion>);

/// The range of versions of one API.
#[derive(Debug)]
struct ApiVersion {
    api_key: i16,
    min_version: i16,
    max_version: i16,
}

impl ApiVersion {
    fn read(reader: &mut Reader) -> Result<Self> {
        Ok(Self { api_key: reader.i16()?, min_version: reader.i16()?, max_version: reader.i16()? })
    }
}

impl BrokerVersions {
    /// Reads an ApiVersions response. Returns `None` if it has an error code.
    pub fn parse(header: RequestHeader, response: &[u8]) -> Result<Option<Self>> {
        let mut body = header.response_body(response)?;
        if body.i16()? != code::NONE {
            return Ok(None);
        }
        Ok(Some(Self(body.structs(ApiVersion::read)?)))
    }

    /// Returns the newest of the `usable` versions of an API that the broker supports.
    pub fn newest(&self, key: i16, usable: RangeInclusive<i16>) -> Option<i16> {
        let api = self.0.iter().find(|api| api.api_key == key)?;
        let oldest = api.min_version.max(*usable.start());
        let newest = api.max_version.min(*usable.end());
        (oldest <= newest).then_some(newest)
    }

    pub fn supports(&self, header: RequestHeader) -> bool {
        self.newest(header.api_key, header.api_version..=header.api_version).is_some()
    }
}

/// Returns a request's `ClientSoftwareName` (KIP-511), which is empty before v3.
pub fn client_software_name(header: RequestHeader, request: &[u8]) -> Result<&str> {
    if header.api_version < 3 {
        return Ok("");
    }
    header.request_body(request)?.1.string()
}

/// Builds the response to a request that is too new: a v0 body that names the versions to try instead.
pub fn unsupported_version_response(header: RequestHeader, newest: i16) -> Frame {
    let mut writer = RequestHeader { api_version: 0, ..header }.start_response();
    writer.i16(code::UNSUPPORTED_VERSION).length(1).i16(api::API_VERSIONS).i16(0).i16(newest);
    writer.into_frame()
}

/// Cuts a broker's response down to the versions that `offered` returns, and removes `hidden_feature`.
pub fn narrow(
    header: RequestHeader,
    response: Bytes,
    offered: impl Fn(i16) -> Option<RangeInclusive<i16>>,
    hidden_feature: Option<&str>,
) -> Result<Frame> {
    let mut body = header.response_body(&response)?;
    // An error comes in a v0 body whatever the request's version, and only makes the client try again.
    if body.i16()? != code::NONE {
        return Ok(response.into());
    }
    let (span, mut apis) = body.spanned(|body| body.structs(ApiVersion::read))?;
    apis.retain_mut(|api| {
        let Some(range) = offered(api.api_key) else { return false };
        api.min_version = api.min_version.max(*range.start());
        api.max_version = api.max_version.min(*range.end());
        api.min_version <= api.max_version
    });
    let mut patcher = Patcher::new(response.clone(), header.is_flexible());
    let writer = patcher.replace(span).length(apis.len());
    for api in apis {
        writer.i16(api.api_key).i16(api.min_version).i16(api.max_version).no_tags();
    }
    if let Some(hidden) = hidden_feature.filter(|_| header.is_flexible()) {
        body.skip(4)?; // ThrottleTimeMs
        let mut fields = Vec::new();
        let (span, ()) = body.spanned(|body| {
            body.tags(|tag, bytes| {
                let lists_features = matches!(tag, SUPPORTED_FEATURES | FINALIZED_FEATURES);
                fields.push((tag, if lists_features { without_feature(hidden, bytes)? } else { bytes.to_vec() }));
                Ok(())
            })
        })?;
        patcher.replace(span).tags(&fields);
    }
    Ok(patcher.finish())
}

fn without_feature(hidden: &str, features: &[u8]) -> Result<Vec<u8>> {
    let mut kept = Reader::new(features, true).structs(|feature| Ok((feature.string()?, feature.take(4)?)))?;
    kept.retain(|(name, _)| *name != hidden);
    let mut writer = Writer::new(true);
    writer.length(kept.len());
    for (name, levels) in kept {
        writer.string(name).raw(levels).no_tags();
    }
    Ok(writer.into_vec())
}
