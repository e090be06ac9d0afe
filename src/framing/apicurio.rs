//! Apicurio's framings: an id of 4 or 8 bytes behind magic byte 0, or an id in a header.
//!
//! A Protobuf message is named by a header, or by a length-delimited `Ref` message before the datum.

use super::label::Label;
use super::prefixed::{FramingError, Part, Prefixed};
use crate::schema::model::Schema;
use crate::schema::protobuf::{File, Indexes};
use crate::schema::{Format, SchemaRef};
use crate::wire::record::{Headers, Record};
use crate::wire::varint;

const MAGIC: u8 = 0;

/// The tag of the only field of a `Ref`, the message's short name.
const NAME_TAG: u8 = 0x0a;

/// A `Ref` is part of the prefix, whose length a row keeps in 16 bits.
const MAX_REF: u64 = 16 * 1024;

/// The settings of Apicurio's serializers that a record does not show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Apicurio {
    pub place: IdPlace,
    pub id: IdKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdPlace {
    FourBytes,
    EightBytes,
    Header,
}

/// Apicurio numbers each schema twice, and the same number can mean two schemas.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdKind {
    /// One for each version of an artifact.
    Global,
    /// One for each distinct text.
    Content,
}

/// The names of the headers that describe a key, or a value.
struct HeaderNames {
    global_id: &'static [u8],
    content_id: &'static [u8],
    /// The headers that name a schema with no id.
    coordinates: [&'static [u8]; 4],
    /// Whether Avro is binary or JSON.
    encoding: &'static [u8],
    /// The Java class that a reader makes of JSON or Protobuf.
    class: &'static [u8],
    /// The short name of a Protobuf message.
    message: &'static [u8],
}

const OF_KEY: HeaderNames = HeaderNames {
    global_id: b"apicurio.key.globalId",
    content_id: b"apicurio.key.contentId",
    coordinates: [
        b"apicurio.key.contentHash",
        b"apicurio.key.groupId",
        b"apicurio.key.artifactId",
        b"apicurio.key.version",
    ],
    encoding: b"apicurio.key.encoding",
    class: b"apicurio.key.msgType",
    message: b"apicurio.protobuf.type.key",
};

const OF_VALUE: HeaderNames = HeaderNames {
    global_id: b"apicurio.value.globalId",
    content_id: b"apicurio.value.contentId",
    coordinates: [
        b"apicurio.value.contentHash",
        b"apicurio.value.groupId",
        b"apicurio.value.artifactId",
        b"apicurio.value.version",
    ],
    encoding: b"apicurio.value.encoding",
    class: b"apicurio.value.msgType",
    message: b"apicurio.protobuf.type",
};

impl HeaderNames {
    fn of(part: Part) -> &'static Self {
        match part {
            Part::Key => &OF_KEY,
            Part::Value => &OF_VALUE,
        }
    }

    fn id(&self, kind: IdKind) -> &'static [u8] {
        match kind {
            IdKind::Global => self.global_id,
            IdKind::Content => self.content_id,
        }
    }

    fn names_schema(&self, name: &[u8]) -> bool {
        name == self.global_id || name == self.content_id || self.coordinates.contains(&name)
    }

    fn contains(&self, name: &[u8]) -> bool {
        self.names_schema(name) || [self.encoding, self.class, self.message].contains(&name)
    }
}

impl Apicurio {
    fn uses_headers(self) -> bool {
        self.place == IdPlace::Header
    }

    /// Beside headers, a prefix is as the version writes it whose default this kind of id is.
    #[inline]
    fn has_long_ids(self) -> bool {
        self.place == IdPlace::EightBytes || (self.uses_headers() && self.id == IdKind::Global)
    }

    pub(super) fn without_headers(self) -> Self {
        Self { place: if self.has_long_ids() { IdPlace::EightBytes } else { IdPlace::FourBytes }, ..self }
    }

    pub(super) fn owns_header(self, name: &[u8]) -> bool {
        self.uses_headers() && (OF_VALUE.contains(name) || OF_KEY.contains(name))
    }

    pub(super) fn has_schema_header(self, part: Part, headers: Headers) -> bool {
        self.uses_headers() && headers.iter().any(|(name, _)| HeaderNames::of(part).names_schema(name))
    }

    pub(super) fn read<'a>(self, part: Part, record: &Record<'a>) -> Result<Prefixed<'a>, FramingError> {
        let bytes = part.of(record).unwrap_or_default();
        if self.has_schema_header(part, record.headers) {
            let names = HeaderNames::of(part);
            let schema = SchemaRef::Id(self.id_in(names, record.headers)?);
            return Ok(Prefixed { schema, rest: bytes, in_header: record.headers.last(names.message) });
        }
        match (self.split_id(bytes), bytes) {
            (Some((id, rest)), _) => Ok(Prefixed { schema: SchemaRef::Id(id), rest, in_header: None }),
            (None, [MAGIC, _, _, _, _, _, _, _, _, ..]) => Err(FramingError::IdTooLarge),
            (None, _) => Err(FramingError::NoApicurioId),
        }
    }

    /// Serializers add their headers behind those that a record was copied with, and readers take the last.
    fn id_in(self, names: &HeaderNames, headers: Headers) -> Result<u32, FramingError> {
        let other = if self.id == IdKind::Global { names.content_id } else { names.global_id };
        if headers.last(other).is_some() {
            return Err(FramingError::OtherKindOfId);
        }
        if headers.last(names.encoding) == Some(b"JSON") {
            return Err(FramingError::AvroAsJson);
        }
        let id = headers.last(names.id(self.id)).ok_or(FramingError::NoIdInHeaders)?;
        let id = id.try_into().map(u64::from_be_bytes).map_err(|_| FramingError::MalformedHeader)?;
        id.try_into().map_err(|_| FramingError::MalformedHeader)
    }

    #[inline]
    pub(super) fn split_id(self, bytes: &[u8]) -> Option<(u32, &[u8])> {
        let before_id: &[u8] = if self.has_long_ids() { &[MAGIC, 0, 0, 0, 0] } else { &[MAGIC] };
        let (id, rest) = bytes.strip_prefix(before_id)?.split_first_chunk()?;
        Some((u32::from_be_bytes(*id), rest))
    }

    fn id_prefix(self, id: u32) -> Vec<u8> {
        let high_bytes: &[u8] = if self.has_long_ids() { &[0; 4] } else { &[] };
        [&[MAGIC], high_bytes, &id.to_be_bytes()].concat()
    }

    /// A `Ref` is written beside headers too, as the readers of both versions take one that no header repeats.
    pub(super) fn label(self, part: Part, id: u32, schema: &Schema) -> Label {
        let names = HeaderNames::of(part);
        let mut label = Label::default();
        if self.uses_headers() {
            label.format = Some(schema.format);
            label.headers.push((names.id(self.id), u64::from(id).to_be_bytes().into()));
            if schema.format == Format::Avro {
                label.headers.push((names.encoding, b"BINARY".into()));
            }
        } else {
            label.prefix = self.id_prefix(id);
        }
        if schema.format == Format::Protobuf {
            let full_name = schema.record_name();
            let name = full_name.rsplit('.').next().unwrap_or_default().as_bytes();
            write_ref(name, &mut label.prefix);
            label.message = self.uses_headers().then(|| name.into());
        }
        label
    }

    /// Returns the record's key with a prefix that says what its headers do. Readers take that if there is no header.
    pub(super) fn key_with_prefix(self, record: &Record) -> Option<Vec<u8>> {
        let key = record.key.filter(|_| self.has_schema_header(Part::Key, record.headers))?;
        let mut prefixed = self.id_prefix(self.id_in(&OF_KEY, record.headers).ok()?);
        if let Some(name) = record.headers.last(OF_KEY.message).filter(|name| behind_ref(name, key).is_none()) {
            write_ref(name, &mut prefixed);
        }
        prefixed.extend_from_slice(key);
        Some(prefixed)
    }
}

/// Encodes the headers of a record whose value has got a new label.
pub fn relabel(label: &Label, old: Headers, out: &mut Vec<u8>) {
    let was_protobuf = old.last(OF_VALUE.message).is_some();
    // A class is made for one format.
    let keeps_class = label.format == Some(if was_protobuf { Format::Protobuf } else { Format::Json });
    let kept = old.iter().filter(|(name, _)| !OF_VALUE.contains(name) || (keeps_class && *name == OF_VALUE.class));
    let message = label.message.as_deref().filter(|_| was_protobuf).map(|name| (OF_VALUE.message, Some(name)));
    Headers::encode(kept.chain(label.headers()).chain(message), out);
}

/// Returns whether a header names the value's message both under `old` headers and after [`relabel`].
pub fn has_message_header(label: &Label, old: Headers) -> bool {
    label.message.is_some() && old.last(OF_VALUE.message).is_some()
}

/// Encodes headers without those that describe the key.
pub fn without_key_headers(old: Headers, out: &mut Vec<u8>) {
    Headers::encode(old.iter().filter(|(name, _)| !OF_KEY.contains(name)), out);
}

pub fn message<'a>(prefixed: &Prefixed<'a>, file: &File) -> Result<(Indexes, &'a [u8]), FramingError> {
    let (name, datum) = match prefixed.in_header {
        // Version 3 writes a `Ref` beside the header, and version 2 does not.
        Some(name) => (name, behind_ref(name, prefixed.rest).unwrap_or(prefixed.rest)),
        None => split_ref(prefixed.rest).ok_or(FramingError::NoMessageName)?,
    };
    Ok((file.indexes_of_short_name(name).ok_or(FramingError::UnknownMessage)?, datum))
}

/// Returns the name in the `Ref` that the bytes start with, and what follows it.
fn split_ref(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (fields, datum) = split_delimited(bytes)?;
    let (name, []) = split_delimited(fields.strip_prefix(&[NAME_TAG])?)? else { return None };
    Some((name, datum))
}

fn behind_ref<'a>(name: &[u8], bytes: &'a [u8]) -> Option<&'a [u8]> {
    split_ref(bytes).filter(|(own, _)| *own == name).map(|(_, datum)| datum)
}

fn split_delimited(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut at = 0;
    let length = varint::read_unsigned(bytes, &mut at).filter(|length| *length <= MAX_REF)?;
    bytes[at..].split_at_checked(length as usize)
}

fn write_ref(name: &[u8], out: &mut Vec<u8>) {
    let mut fields = vec![NAME_TAG];
    varint::write_unsigned(&mut fields, name.len() as u64);
    fields.extend_from_slice(name);
    varint::write_unsigned(out, fields.len() as u64);
    out.extend(fields);
}
