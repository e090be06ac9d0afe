//! What every framing finds in a key or a value.

use crate::schema::SchemaRef;
use crate::wire::record::Record;

/// The part of a record that has a schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

impl Part {
    #[inline(always)]
    pub fn of<'a>(self, record: &Record<'a>) -> Option<&'a [u8]> {
        match self {
            Self::Key => record.key,
            Self::Value => record.value,
        }
    }

    #[inline(always)]
    pub fn set<'a>(self, record: &mut Record<'a>, bytes: Option<&'a [u8]>) {
        match self {
            Self::Key => record.key = bytes,
            Self::Value => record.value = bytes,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum FramingError {
    #[error("it does not start with a schema registry frame (magic byte 0 or 1, then the schema's id)")]
    NoPrefix,
    #[error("its schema id header is malformed")]
    MalformedHeader,
    #[error("the record has several schema id headers for it that differ")]
    ConflictingHeaders,
    #[error("its Protobuf message indexes are malformed")]
    Indexes,
}

/// A key or value whose prefix has been read as far as it can be without knowing the schema.
#[derive(Clone, Copy)]
pub struct Prefixed<'a> {
    pub schema: SchemaRef,
    /// The datum. In Protobuf it starts with the message indexes, unless those are in the header.
    pub rest: &'a [u8],
    /// The bytes behind the schema's id in the header, if a header names the schema.
    pub(super) header_rest: Option<&'a [u8]>,
}
