//! Schema framing: how a key or a value names its schema, and where its datum starts.
//!
//! A datum is what a serializer wrote, without the schema prefix. A new framing is a file in this folder and a variant
//! of [`Framing`]; no other code knows the layout of a prefix.

mod apicurio;
mod confluent;
pub mod glue;
mod label;
mod prefixed;

pub use apicurio::IdKind;
use apicurio::{Apicurio, IdPlace};
#[cfg(test)]
pub use confluent::prefix as confluent_prefix;
pub use label::Label;
pub use prefixed::{FramingError, Part, Prefixed};

use crate::schema::model::Schema;
use crate::schema::protobuf::File;
pub use crate::schema::protobuf::Indexes;
use crate::schema::{Registered, SchemaRef};
use crate::wire::record::{Headers, Record};

/// The values of `registry.framing`. Each has the kind of id of the Apicurio version whose default it is.
pub const FRAMINGS: [(&str, Framing); 4] = [
    ("confluent", Framing::Confluent),
    ("apicurio-4-byte", Framing::Apicurio(Apicurio { place: IdPlace::FourBytes, id: IdKind::Content })),
    ("apicurio-8-byte", Framing::Apicurio(Apicurio { place: IdPlace::EightBytes, id: IdKind::Global })),
    ("apicurio-header", Framing::Apicurio(Apicurio { place: IdPlace::Header, id: IdKind::Global })),
];

/// The values of `registry.use_id`.
pub const ID_KINDS: [(&str, IdKind); 2] = [("globalId", IdKind::Global), ("contentId", IdKind::Content)];

/// The framing that a cluster's serializers use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Framing {
    #[default]
    Confluent,
    Apicurio(Apicurio),
    /// `[registry.glue]` selects it.
    Glue,
}

impl Framing {
    /// Returns the framing with this kind of id, or `None` if it has only one kind.
    pub fn with_id(self, id: IdKind) -> Option<Self> {
        match self {
            Self::Confluent | Self::Glue => None,
            Self::Apicurio(apicurio) => Some(Self::Apicurio(Apicurio { id, ..apicurio })),
        }
    }

    pub fn has_global_ids(self) -> bool {
        matches!(self, Self::Apicurio(Apicurio { id: IdKind::Global, .. }))
    }

    /// Reads the schema that a record's key or value names, in a header or else in its prefix.
    #[inline(always)]
    pub fn read<'a>(self, part: Part, record: &Record<'a>) -> Result<Prefixed<'a>, FramingError> {
        match self {
            Self::Confluent => confluent::read(part, record),
            Self::Apicurio(apicurio) => apicurio.read(part, record),
            Self::Glue => glue::read(part.of(record).unwrap_or_default()),
        }
    }

    /// Returns the schema that a prefix names, whatever the headers say.
    #[inline]
    pub fn prefixed_schema(self, bytes: &[u8]) -> Option<SchemaRef> {
        match self {
            Self::Confluent => confluent::split_prefix(bytes).map(|(schema, _)| schema),
            Self::Apicurio(apicurio) => apicurio.split_id(bytes).map(|(id, _)| SchemaRef::Id(id)),
            Self::Glue => glue::schema(bytes),
        }
    }

    /// Returns whether a key or value must be [inflated](glue::inflate) before it can be read.
    #[inline]
    pub fn is_compressed(self, bytes: &[u8]) -> bool {
        self == Self::Glue && glue::is_compressed(bytes)
    }

    /// Splits off the usual prefix, a plain id. This is the fast path of [`Self::read`] for a record with no headers.
    #[inline(always)]
    pub fn split_id(self, bytes: &[u8]) -> Option<(u32, &[u8])> {
        match self {
            Self::Confluent => confluent::split_id(bytes),
            Self::Apicurio(apicurio) => apicurio.split_id(bytes),
            Self::Glue => None,
        }
    }

    /// Returns the datum behind a plain id, if the prefix alone shows that it is the first message of a Protobuf file.
    /// This is the fast path of [`Self::message`].
    #[inline(always)]
    pub fn first_message(self, bytes: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Confluent => confluent::first_message(bytes),
            Self::Apicurio(_) | Self::Glue => None,
        }
    }

    /// Reads the message indexes and the datum of a key or value whose schema is this Protobuf file.
    #[inline]
    pub fn message<'a>(self, prefixed: &Prefixed<'a>, file: &File) -> Result<(Indexes, &'a [u8]), FramingError> {
        match self {
            Self::Confluent => confluent::message(prefixed),
            Self::Apicurio(_) => apicurio::message(prefixed, file),
            Self::Glue => glue::message(prefixed, file),
        }
    }

    /// Returns whether message indexes are as a serializer counted them, and so can mean several nested messages.
    pub fn has_counted_indexes(self) -> bool {
        self == Self::Confluent
    }

    /// Returns what names a schema in a key or a value. Only Protobuf has `indexes`.
    pub fn label(self, part: Part, id: u32, schema: &Schema, indexes: &[u32]) -> Label {
        match self {
            Self::Confluent => Label { prefix: confluent::prefix(id, indexes), ..Label::default() },
            Self::Apicurio(apicurio) => apicurio.label(part, id, schema),
            Self::Glue => glue::label(SchemaRef::Id(id), schema),
        }
    }

    /// Returns the label of values under a registered schema, or `None` if the registry has given that no id.
    pub fn label_of(self, registered: &Registered, schema: &Schema, indexes: &[u32]) -> Option<Label> {
        match self {
            Self::Glue => Some(glue::label(registered.name()?, schema)),
            _ => Some(self.label(Part::Value, registered.id?, schema, indexes)),
        }
    }

    /// Encodes the headers of a record whose value has got a new label. Those of its old schema go.
    pub fn relabel(self, label: &Label, old: Headers, out: &mut Vec<u8>) {
        match self {
            Self::Confluent | Self::Glue => confluent::without_header(Part::Value, old, out),
            Self::Apicurio(_) => apicurio::relabel(label, old, out),
        }
    }

    /// Returns whether the headers that [`Self::relabel`] makes of `old` say all that the label's prefix does.
    pub fn can_omit_prefix(self, label: &Label, old: Headers) -> bool {
        matches!(self, Self::Apicurio(_)) && apicurio::has_message_header(label, old)
    }

    /// Returns a key that can be read without its record's headers, and those encoded without the ones that it needed.
    /// Returns `None` if the record is to stay as it is.
    pub fn detach_key(self, record: &Record) -> Option<(Vec<u8>, Vec<u8>)> {
        let Self::Apicurio(apicurio) = self else { return None };
        let key = apicurio.key_with_prefix(record)?;
        let mut headers = Vec::new();
        apicurio::without_key_headers(record.headers, &mut headers);
        Some((key, headers))
    }

    /// Returns the framing that names schemas as this one's readers take them from a prefix alone.
    pub fn without_headers(self) -> Self {
        if let Self::Apicurio(apicurio) = self { Self::Apicurio(apicurio.without_headers()) } else { self }
    }

    /// Encodes the headers of a record that has got a new key. Those of the old key's schema go.
    pub fn rekey(self, old: Headers, out: &mut Vec<u8>) {
        match self {
            Self::Confluent | Self::Glue => confluent::without_header(Part::Key, old, out),
            Self::Apicurio(_) => apicurio::without_key_headers(old, out),
        }
    }

    /// Returns whether a header names the schema of a record's key or value.
    #[inline]
    pub fn has_schema_header(self, part: Part, headers: Headers) -> bool {
        match self {
            Self::Confluent => confluent::has_schema_header(part, headers),
            Self::Apicurio(apicurio) => apicurio.has_schema_header(part, headers),
            Self::Glue => false,
        }
    }

    /// Returns whether this framing writes a header of this name in place of a prefix.
    #[inline]
    pub fn writes_header(self, name: &[u8]) -> bool {
        matches!(self, Self::Apicurio(apicurio) if apicurio.owns_header(name))
    }

    /// Returns whether a header says how its record is decoded. No step changes or removes such a header.
    #[inline]
    pub fn names_schema(self, header: &[u8]) -> bool {
        always_names_schema(header) || self.writes_header(header)
    }
}

/// Returns whether [`Framing::names_schema`] holds for a header in every framing.
#[inline]
pub fn always_names_schema(header: &[u8]) -> bool {
    confluent::owns_header(header)
}

/// Appends a prefix. One of the usual length is copied inline, which is quicker than a call to `memcpy`.
#[inline(always)]
pub fn copy_prefix(prefix: &[u8], out: &mut Vec<u8>) {
    match <&[u8; confluent::ID_PREFIX_LEN]>::try_from(prefix) {
        Ok(usual) => out.extend_from_slice(usual),
        Err(_) => out.extend_from_slice(prefix),
    }
}
