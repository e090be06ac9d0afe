//! ApiVersions.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::api::{self, Call};
use super::reader::Reader;
use super::writer::{Frame, Patcher, Writer};
use super::{Result, code};

const SUPPORTED_FEATURES: usize = 0;
const FINALIZED_FEATURES: usize = 2;

/// The request that every broker answers.
pub const OLDEST: Call = Call { key: api::API_VERSIONS, version: 0, correlation_id: 0 };

/// The versions that a broker supports. Kafka closes the connection on any other.
#[derive(Debug, Default)]
pub struct BrokerVersions(Vec<(i16, i16, i16)>);

impl BrokerVersions {
    /// `None` for a response with an error.
    pub fn parse(call: Call, response: &[u8]) -> Result<Option<Self>> {
        let mut body = call.response_body(response)?;
        if body.i16()? != code::NONE {
            return Ok(None);
        }
        body.structs(|api| Ok((api.i16()?, api.i16()?, api.i16()?))).map(|apis| Some(Self(apis)))
    }

    /// The newest of the `usable` versions of an API that the broker supports.
    pub fn newest(&self, key: i16, usable: RangeInclusive<i16>) -> Option<i16> {
        let (_, oldest, newest) = self.0.iter().find(|(own, ..)| *own == key)?;
        Some(*newest.min(usable.end())).filter(|version| version >= oldest.max(usable.start()))
    }

    pub fn supports(&self, call: Call) -> bool {
        self.newest(call.key, call.version..=call.version).is_some()
    }
}

/// The name that a client gives its software (KIP-511). Empty before v3.
pub fn software_name(call: Call, request: &[u8]) -> Result<&str> {
    if call.version < 3 {
        return Ok("");
    }
    call.request_body(request)?.1.string()
}

/// The answer to a request that is too new: a v0 body that names the versions to try instead.
pub fn too_new(call: Call, newest: i16) -> Frame {
    let mut writer = Call { version: 0, ..call }.start_response();
    writer.i16(code::UNSUPPORTED_VERSION).length(1).i16(api::API_VERSIONS).i16(0).i16(newest);
    writer.into_frame()
}

/// Cuts a broker's answer down to the versions that `offered` gives, without `hidden_feature`.
pub fn narrow(
    call: Call,
    response: Bytes,
    offered: impl Fn(i16) -> Option<RangeInclusive<i16>>,
    hidden_feature: Option<&str>,
) -> Result<Frame> {
    let mut body = call.response_body(&response)?;
    // An error comes in a v0 body whatever was asked, and only makes the client ask again.
    if body.i16()? != code::NONE {
        return Ok(response.into());
    }
    let (span, mut apis) = body.spanned(|body| body.structs(|api| Ok((api.i16()?, api.i16()?, api.i16()?))))?;
    apis.retain_mut(|(key, oldest, newest)| {
        offered(*key).is_some_and(|range| {
            (*oldest, *newest) = (*range.start().max(oldest), *range.end().min(newest));
            oldest <= newest
        })
    });
    let mut patcher = Patcher::new(response.clone(), call.is_flexible());
    let writer = patcher.replace(span).length(apis.len());
    for (key, oldest, newest) in apis {
        writer.i16(key).i16(oldest).i16(newest).no_tags();
    }
    if let Some(hidden) = hidden_feature.filter(|_| call.is_flexible()) {
        body.skip(4)?;
        let mut fields = Vec::new();
        let (span, ()) = body.spanned(|body| {
            body.tags(|tag, bytes| {
                let lists_features = matches!(tag, SUPPORTED_FEATURES | FINALIZED_FEATURES);
                fields.push((tag, if lists_features { without(hidden, bytes)? } else { bytes.to_vec() }));
                Ok(())
            })
        })?;
        patcher.replace(span).tags(&fields);
    }
    Ok(patcher.finish())
}

fn without(hidden: &str, features: &[u8]) -> Result<Vec<u8>> {
    let mut kept = Reader::new(features, true).structs(|feature| Ok((feature.string()?, feature.take(4)?)))?;
    kept.retain(|(name, _)| *name != hidden);
    let mut writer = Writer::new(true);
    writer.length(kept.len());
    for (name, levels) in kept {
        writer.string(name).raw(levels).no_tags();
    }
    Ok(writer.into_vec())
}
