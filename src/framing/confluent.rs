//! Confluent's framing: magic byte 0 and an id, or 1 and a GUID, before the datum or in a header.

use super::prefixed::{FramingError, Part, Prefixed};
use crate::schema::SchemaRef;
use crate::schema::protobuf::Indexes;
use crate::wire::record::{Headers, Record};
use crate::wire::varint;

const ID_MAGIC: u8 = 0;
const GUID_MAGIC: u8 = 1;

/// The length of the magic byte and an id.
pub const ID_PREFIX_LEN: usize = 5;

/// protoc refuses messages that are declared deeper.
const MAX_INDEXES: i64 = 32;

#[inline]
fn schema_header(part: Part) -> &'static str {
    match part {
        Part::Key => "__key_schema_id",
        Part::Value => "__value_schema_id",
    }
}

#[inline]
pub fn owns_header(name: &[u8]) -> bool {
    [Part::Value, Part::Key].iter().any(|part| schema_header(*part).as_bytes() == name)
}

#[inline]
pub fn has_schema_header(part: Part, headers: Headers) -> bool {
    headers.iter().any(|(name, value)| name == schema_header(part).as_bytes() && value.is_some())
}

/// Encodes the headers of a record whose key or value has got a new prefix. Readers would prefer a header to that.
pub fn without_header(part: Part, old: Headers, out: &mut Vec<u8>) {
    Headers::encode(old.iter().filter(|(name, _)| *name != schema_header(part).as_bytes()), out);
}

#[inline(always)]
pub fn read<'a>(part: Part, record: &Record<'a>) -> Result<Prefixed<'a>, FramingError> {
    let bytes = part.of(record).unwrap_or_default();
    // Readers prefer the header, and the bytes then have no prefix.
    if !record.headers.is_empty()
        && let Some(header) = header_value(part, record)?
    {
        let (schema, header_rest) = split_prefix(header).ok_or(FramingError::MalformedHeader)?;
        return Ok(Prefixed { schema, rest: bytes, in_header: Some(header_rest) });
    }
    let (schema, rest) = split_prefix(bytes).ok_or(FramingError::NoPrefix)?;
    Ok(Prefixed { schema, rest, in_header: None })
}

fn header_value<'a>(part: Part, record: &Record<'a>) -> Result<Option<&'a [u8]>, FramingError> {
    let name = schema_header(part).as_bytes();
    let mut values = record.headers.iter().filter(|(key, _)| *key == name).map(|(_, value)| value);
    let Some(first) = values.next() else { return Ok(None) };
    // Java reads the last and Python the first, so a mask under one would not hold for the other.
    if values.any(|other| other != first) {
        return Err(FramingError::ConflictingHeaders);
    }
    Ok(first)
}

#[inline(always)]
pub fn split_prefix(bytes: &[u8]) -> Option<(SchemaRef, &[u8])> {
    match bytes {
        [GUID_MAGIC, rest @ ..] => rest.split_first_chunk().map(|(guid, rest)| (SchemaRef::Guid(*guid), rest)),
        _ => split_id(bytes).map(|(id, rest)| (SchemaRef::Id(id), rest)),
    }
}

#[inline(always)]
pub fn split_id(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let ([ID_MAGIC, id @ ..], rest) = bytes.split_first_chunk::<ID_PREFIX_LEN>()? else { return None };
    Some((u32::from_be_bytes(*id), rest))
}

/// One zero byte stands for the indexes `[0]`.
#[inline(always)]
pub fn first_message(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(ID_PREFIX_LEN..)?.strip_prefix(&[0])
}

#[inline]
pub fn message<'a>(prefixed: &Prefixed<'a>) -> Result<(Indexes, &'a [u8]), FramingError> {
    let bytes = prefixed.in_header.unwrap_or(prefixed.rest);
    let mut at = 0;
    let indexes = match varint::read(bytes, &mut at) {
        Some(0) => Some(Indexes::from_buf_and_len([0; 4], 1)),
        Some(count @ 1..=MAX_INDEXES) => (0..count).map(|_| varint::read(bytes, &mut at)?.try_into().ok()).collect(),
        _ => None,
    };
    let datum = if prefixed.in_header.is_some() { prefixed.rest } else { &bytes[at..] };
    Ok((indexes.ok_or(FramingError::Indexes)?, datum))
}

pub fn prefix(id: u32, indexes: &[u32]) -> Vec<u8> {
    let mut prefix = vec![ID_MAGIC];
    prefix.extend(id.to_be_bytes());
    match indexes {
        [] => {}
        [0] => prefix.push(0),
        _ => {
            varint::write(&mut prefix, indexes.len() as i64);
            for index in indexes {
                varint::write(&mut prefix, i64::from(*index));
            }
        }
    }
    prefix
}
