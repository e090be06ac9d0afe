//! Schema framing: how a key or a value names its schema, and where its datum starts.
//!
//! A datum is what a serializer wrote, without the schema prefix. A new framing is a file in this folder and a variant
//! of [`Framing`]; no other code knows the layout of a prefix.

mod confluent;
mod prefixed;

pub use prefixed::{FramingError, Part, Prefixed};

use crate::schema::SchemaRef;
pub use crate::schema::protobuf::Indexes;
use crate::wire::record::Record;

/// The framing that a cluster's serializers use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Framing {
    #[default]
    Confluent,
}

impl Framing {
    /// Reads the schema that a record's key or value names, in a header or else in its prefix.
    #[inline(always)]
    pub fn read<'a>(self, part: Part, record: &Record<'a>) -> Result<Prefixed<'a>, FramingError> {
        match self {
            Self::Confluent => confluent::read(part, record),
        }
    }

    /// Returns the schema that a prefix names, whatever the headers say.
    #[inline]
    pub fn prefixed_schema(self, bytes: &[u8]) -> Option<SchemaRef> {
        match self {
            Self::Confluent => confluent::split_prefix(bytes).map(|(schema, _)| schema),
        }
    }

    /// Splits off the usual prefix, a plain id. This is the fast path of [`Self::read`] for a record with no headers.
    #[inline(always)]
    pub fn split_id(self, bytes: &[u8]) -> Option<(u32, &[u8])> {
        match self {
            Self::Confluent => confluent::split_id(bytes),
        }
    }

    /// Returns the datum behind a plain id, if the prefix names the first message of a Protobuf file.
    /// This is the fast path of [`Self::message`].
    #[inline(always)]
    pub fn first_message(self, bytes: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Confluent => confluent::first_message(bytes),
        }
    }

    /// Reads the message indexes and the datum of a key or value whose schema is a Protobuf file.
    #[inline]
    pub fn message<'a>(self, prefixed: &Prefixed<'a>) -> Result<(Indexes, &'a [u8]), FramingError> {
        match self {
            Self::Confluent => confluent::message(prefixed),
        }
    }

    /// Returns the prefix that goes before a datum. Only Protobuf has `indexes`.
    pub fn prefix(self, id: u32, indexes: &[u32]) -> Vec<u8> {
        match self {
            Self::Confluent => confluent::prefix(id, indexes),
        }
    }

    /// Returns the name of the header that can stand in for a prefix.
    #[inline]
    pub fn schema_header(self, part: Part) -> &'static str {
        match self {
            Self::Confluent => confluent::schema_header(part),
        }
    }
}

/// Returns whether a header says how its record is decoded, in any framing. No step changes or removes such a header.
#[inline]
pub fn names_schema(header: &[u8]) -> bool {
    [Part::Value, Part::Key].iter().any(|part| confluent::schema_header(*part).as_bytes() == header)
}

/// Appends a prefix. One of the usual length is copied inline, which is quicker than a call to `memcpy`.
#[inline(always)]
pub fn copy_prefix(prefix: &[u8], out: &mut Vec<u8>) {
    match <&[u8; confluent::ID_PREFIX_LEN]>::try_from(prefix) {
        Ok(usual) => out.extend_from_slice(usual),
        Err(_) => out.extend_from_slice(prefix),
    }
}
