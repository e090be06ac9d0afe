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
    #[error("it has no schema id in the place that registry.framing names")]
    NoApicurioId,
    #[error("its schema id is too large to be one of 8 bytes; check registry.framing")]
    IdTooLarge,
    #[error("a header has the kind of schema id that registry.use_id does not name")]
    OtherKindOfId,
    #[error("its headers name a schema, but not by an id")]
    NoIdInHeaders,
    #[error("a header says that it is Avro written as JSON; set apicurio.registry.avro.encoding to BINARY")]
    AvroAsJson,
    #[error("neither a header nor a `Ref` before it names its Protobuf message")]
    NoMessageName,
    #[error("its schema has no Protobuf message of the name that it gives, or several")]
    UnknownMessage,
    #[error("it does not start with Glue's prefix (the byte 3, then 0 or 5, then a schema version's UUID)")]
    NoGluePrefix,
    /// Readers inflate what they can first, so this is left only of what they cannot.
    #[error("its zlib stream is damaged")]
    Compressed(SchemaRef),
    #[error("its schema has no Protobuf message at the index that it gives")]
    NoSuchMessage,
}

impl FramingError {
    /// Returns whether the key or value does not even seem to name a schema.
    pub fn is_unframed(self) -> bool {
        matches!(self, Self::NoPrefix | Self::NoApicurioId | Self::NoGluePrefix)
    }
}

/// A key or value whose prefix has been read as far as it can be without knowing the schema.
#[derive(Clone, Copy)]
pub struct Prefixed<'a> {
    pub schema: SchemaRef,
    /// The datum. In Protobuf it starts with what names the message, unless a header does that.
    pub rest: &'a [u8],
    /// What a header has that can name a Protobuf message.
    pub(super) in_header: Option<&'a [u8]>,
}
