//! The framing of AWS Glue's serializers: the byte 3, a byte for the compression, and a schema version's UUID.
//!
//! A Protobuf message is named by one varint. With zlib, all that follows the UUID is compressed.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;

use super::label::Label;
use super::prefixed::{FramingError, Prefixed};
use crate::schema::SchemaRef;
use crate::schema::model::Schema;
use crate::schema::protobuf::{self, File, Indexes};
use crate::wire::varint;

const VERSION: u8 = 3;
const PLAIN: u8 = 0;
const ZLIB: u8 = 5;

pub const PREFIX_LEN: usize = 18;

/// The most bytes of a key once it is inflated.
pub const MAX_INFLATED_KEY: usize = 16 << 10;

/// Tests and dry runs number their schemas. A number stands behind these bytes, with which no UUID of Glue's starts.
const BEFORE_NUMBER: [u8; 12] = [0; 12];

/// Returns the schema that a prefix names, whether the rest is compressed or not.
pub fn schema(bytes: &[u8]) -> Option<SchemaRef> {
    let [VERSION, PLAIN | ZLIB, uuid @ ..] = bytes.first_chunk::<PREFIX_LEN>()? else { return None };
    Some(match uuid.split_last_chunk::<4>()? {
        (before, number) if before == BEFORE_NUMBER => SchemaRef::Id(u32::from_be_bytes(*number)),
        _ => SchemaRef::Guid(*uuid),
    })
}

pub fn read(bytes: &[u8]) -> Result<Prefixed<'_>, FramingError> {
    let schema = schema(bytes).ok_or(FramingError::NoGluePrefix)?;
    if is_compressed(bytes) {
        return Err(FramingError::Compressed(schema));
    }
    Ok(Prefixed { schema, rest: &bytes[PREFIX_LEN..], in_header: None })
}

pub fn message<'a>(prefixed: &Prefixed<'a>, file: &File) -> Result<(Indexes, &'a [u8]), FramingError> {
    let mut at = 0;
    let position = varint::read_unsigned(prefixed.rest, &mut at).ok_or(FramingError::Indexes)?;
    Ok((file.indexes_by_name(position).ok_or(FramingError::NoSuchMessage)?, &prefixed.rest[at..]))
}

pub fn label(named: SchemaRef, schema: &Schema) -> Label {
    let mut prefix = vec![VERSION, PLAIN];
    match named {
        SchemaRef::Guid(uuid) => prefix.extend(uuid),
        SchemaRef::Id(number) => prefix.extend(BEFORE_NUMBER.into_iter().chain(number.to_be_bytes())),
    }
    if let Some(position) = protobuf::position_by_name(schema) {
        varint::write_unsigned(&mut prefix, position);
    }
    Label { prefix, ..Label::default() }
}

#[inline]
pub fn is_compressed(bytes: &[u8]) -> bool {
    bytes.len() >= PREFIX_LEN && bytes.starts_with(&[VERSION, ZLIB])
}

#[derive(Debug, PartialEq, Eq)]
pub enum InflateError {
    Damaged,
    TooLarge,
}

/// Returns the plain form of a key or value that [`is_compressed`], if that has at most `limit` bytes.
pub fn inflate(compressed: &[u8], limit: usize) -> Result<Vec<u8>, InflateError> {
    let mut plain = [&[VERSION, PLAIN], &compressed[2..PREFIX_LEN]].concat();
    let mut decoder = ZlibDecoder::new(&compressed[PREFIX_LEN..]);
    (&mut decoder).take(limit as u64).read_to_end(&mut plain).map_err(|_| InflateError::Damaged)?;
    if plain.len() > limit {
        return Err(InflateError::TooLarge);
    }
    // No step would see what follows the stream.
    if decoder.get_ref().is_empty() { Ok(plain) } else { Err(InflateError::Damaged) }
}

/// Compresses one value after another, since zlib's state costs more to make than a value does to compress.
pub struct Deflater(ZlibEncoder<Vec<u8>>);

impl Default for Deflater {
    fn default() -> Self {
        Self(ZlibEncoder::new(Vec::new(), Compression::default()))
    }
}

impl Deflater {
    /// Returns the compressed form of a value, or `None` if it has no plain prefix.
    pub fn deflate(&mut self, plain: &[u8]) -> Option<Vec<u8>> {
        let (uuid, rest) = plain.strip_prefix(&[VERSION, PLAIN])?.split_first_chunk::<16>()?;
        self.0.get_mut().extend([VERSION, ZLIB].iter().chain(uuid));
        self.0.write_all(rest).and_then(|()| self.0.reset(Vec::new())).ok()
    }
}
