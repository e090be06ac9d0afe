//! Writes an Avro datum as JSON, with no Arrow array between.
//!
//! It gives the bytes that the Arrow route does. What it cannot write, it leaves to that route, which names the cause.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;

use super::cursor::Cursor;
use super::value::{decimal, raw_bytes};
use crate::codec::common::encoder::is_uuid;
use crate::codec::json::{WritesNonFinite, write};
use crate::schema::arrow_type::time_type;
use crate::schema::json::omits_null;
use crate::schema::model::{Format, Kind, Logical, Schema, Spelling, TypeId};

/// The deepest nesting of types. It keeps the walk within any thread's stack, and ends at a type that contains itself.
const MAX_DEPTH: usize = 32;

/// How the values of one type are written.
enum Writer {
    Null,
    Boolean,
    Integer,
    Float,
    Double,
    Text,
    Uuid,
    Bytes(Kind),
    Decimal(Kind, Logical, i8),
    Time(DataType),
    /// The JSON of each symbol.
    Enum(Vec<Literal>),
    Union(Vec<Arc<Writer>>),
    Array(Arc<Writer>),
    Map(Arc<Writer>),
    /// Each field, with all that stands between the value before and its own.
    Record(Vec<(Literal, Arc<Writer>)>),
}

pub struct AvroToJson(Arc<Writer>);

impl AvroToJson {
    /// Returns `None` unless `to` has just the types of `from`, and all are of the usual kinds.
    pub fn new(from: &Schema, to: &Schema) -> Option<Self> {
        let is_usual = from.format == Format::Avro && to.format == Format::Json && from.is_bare == to.is_bare;
        if !is_usual || to.detail.get::<WritesNonFinite>().is_some() {
            return None;
        }
        Compiler { from, to, known: HashMap::new() }.writer(from.value_type(), to.value_type(), MAX_DEPTH).map(Self)
    }

    /// Appends a datum that has passed the scanner. It gives up soon after `out` has grown beyond `limit`.
    #[inline]
    pub fn write(&self, datum: &[u8], limit: usize, out: &mut Vec<u8>) -> Option<()> {
        self.0.write(&mut Cursor::new(datum, 0), limit, out)
    }
}

struct Compiler<'a> {
    from: &'a Schema,
    to: &'a Schema,
    known: HashMap<(TypeId, TypeId), Arc<Writer>>,
}

impl Compiler<'_> {
    fn writer(&mut self, from: TypeId, to: TypeId, depth: usize) -> Option<Arc<Writer>> {
        if !self.known.contains_key(&(from, to)) {
            let writer = self.compile(from, to, depth.checked_sub(1)?)?;
            self.known.insert((from, to), Arc::new(writer));
        }
        self.known.get(&(from, to)).cloned()
    }

    fn compile(&mut self, from: TypeId, to: TypeId, depth: usize) -> Option<Writer> {
        let (source, target) = (&self.from[from], &self.to[to]);
        let is_plain = matches!(target.spelling, Spelling::Plain | Spelling::Avro) && !omits_null(target);
        if !is_plain || source.logical != target.logical {
            return None;
        }
        Some(match (&source.kind, &target.kind, source.logical) {
            (_, _, Logical::Json | Logical::Unsigned | Logical::BigDecimal) => return None,
            (Kind::Null, Kind::Null, _) => Writer::Null,
            (Kind::Boolean, Kind::Boolean, _) => Writer::Boolean,
            (Kind::Int, Kind::Int, logical) | (Kind::Long, Kind::Long, logical) => {
                time_type(logical).map_or(Writer::Integer, Writer::Time)
            }
            (Kind::Float, Kind::Float, _) => Writer::Float,
            (Kind::Double, Kind::Double, _) => Writer::Double,
            (Kind::String, Kind::String, Logical::None) => Writer::Text,
            (Kind::String, Kind::String, Logical::Uuid) => Writer::Uuid,
            (kind @ (Kind::Bytes | Kind::Fixed(_)), _, logical @ Logical::Decimal { scale, .. }) => {
                Writer::Decimal(kind.clone(), logical, scale as i8)
            }
            (Kind::Bytes, Kind::Bytes, Logical::None) => Writer::Bytes(Kind::Bytes),
            (Kind::Fixed(size), Kind::Fixed(same), Logical::None) if size == same => Writer::Bytes(Kind::Fixed(*size)),
            (Kind::Enum(symbols), Kind::Enum(same), _) if symbols == same => {
                Writer::Enum(symbols.iter().map(|symbol| Literal::quoted("", symbol, "")).collect())
            }
            (Kind::Union(branches), Kind::Union(targets), _) if branches.len() == targets.len() => {
                let writers = branches.iter().zip(targets).map(|(from, to)| self.writer(*from, *to, depth));
                Writer::Union(writers.collect::<Option<_>>()?)
            }
            (Kind::Array(from), Kind::Array(to), _) => Writer::Array(self.writer(*from, *to, depth)?),
            (Kind::Map(from), Kind::Map(to), _) => Writer::Map(self.writer(*from, *to, depth)?),
            // A record that takes no bytes could unfold into any amount of JSON.
            (Kind::Record(fields), Kind::Record(targets), _)
                if fields.len() == targets.len() && !fields.is_empty() && !source.is_empty =>
            {
                let mut members = Vec::new();
                for (field, target) in fields.iter().zip(targets) {
                    if field.name != target.name || write::holds_other_keys(target) {
                        return None;
                    }
                    let key = Literal::quoted(if members.is_empty() { "{" } else { "," }, &field.name, ":");
                    members.push((key, self.writer(field.ty, target.ty, depth)?));
                }
                Writer::Record(members)
            }
            _ => return None,
        })
    }
}

/// JSON text that is the same in every value. It is padded, as a copy of a fixed size needs no call.
struct Literal {
    padded: Vec<u8>,
    length: usize,
}

impl Literal {
    const PADDED: usize = 32;

    fn quoted(before: &str, text: &str, after: &str) -> Self {
        let mut padded = before.as_bytes().to_vec();
        write::quote(text, &mut padded);
        padded.extend(after.bytes());
        let length = padded.len();
        padded.resize(length.max(Self::PADDED), 0);
        Self { padded, length }
    }

    #[inline(always)]
    fn write(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.length;
        match <&[u8; Self::PADDED]>::try_from(&self.padded[..]) {
            Ok(short) => out.extend_from_slice(short),
            Err(_) => out.extend_from_slice(&self.padded),
        }
        out.truncate(end);
    }
}

#[inline(always)]
fn quote_string(cursor: &mut Cursor, out: &mut Vec<u8>) -> Option<()> {
    let length = cursor.bytes().ok()?.len();
    write::quote_unchecked(cursor.all_from(cursor.at - length), length, out)
}

impl Writer {
    #[inline(always)]
    fn write(&self, cursor: &mut Cursor, limit: usize, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Text => quote_string(cursor, out),
            _ => self.write_any(cursor, limit, out),
        }
    }

    fn write_any(&self, cursor: &mut Cursor, limit: usize, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Boolean => out.extend_from_slice(if cursor.fixed().ok()? == [0] { b"false" } else { b"true" }),
            Self::Integer => serde_json::to_writer(out, &cursor.long().ok()?).ok()?,
            Self::Float => write::float(f32::from_le_bytes(cursor.fixed().ok()?), out).ok()?,
            Self::Double => write::float(f64::from_le_bytes(cursor.fixed().ok()?), out).ok()?,
            Self::Text => write::quote(cursor.text().ok()?, out),
            Self::Uuid => write::quote(cursor.text().ok().filter(|text| is_uuid(text))?, out),
            Self::Bytes(kind) => write::base64(raw_bytes(kind, cursor).ok()?, out),
            Self::Decimal(kind, logical, scale) => {
                write::decimal(decimal(raw_bytes(kind, cursor).ok()?, *logical).ok()?, *scale, out).ok()?
            }
            Self::Time(data_type) => write::time(cursor.long().ok()?, data_type, out).ok()?,
            Self::Enum(symbols) => cursor.pick(symbols).ok()?.1.write(out),
            Self::Union(branches) => cursor.pick(branches).ok()?.1.write(cursor, limit, out)?,
            Self::Array(item) => {
                Self::blocks(*b"[]", cursor, limit, out, |cursor, out| item.write(cursor, limit, out))?
            }
            Self::Map(value) => Self::blocks(*b"{}", cursor, limit, out, |cursor, out| {
                quote_string(cursor, out)?;
                out.push(b':');
                value.write(cursor, limit, out)
            })?,
            Self::Record(fields) => {
                for (key, writer) in fields {
                    key.write(out);
                    writer.write(cursor, limit, out)?;
                }
                out.push(b'}');
                (out.len() <= limit).then_some(())?;
            }
        }
        Some(())
    }

    /// Writes the items of an array or the entries of a map.
    #[inline]
    fn blocks(
        [opening, closing]: [u8; 2],
        cursor: &mut Cursor,
        limit: usize,
        out: &mut Vec<u8>,
        item: impl Fn(&mut Cursor, &mut Vec<u8>) -> Option<()>,
    ) -> Option<()> {
        out.push(opening);
        while let (count @ 1.., _) = cursor.block().ok()? {
            for _ in 0..count {
                item(cursor, out).filter(|()| out.len() <= limit)?;
                out.push(b',');
            }
        }
        out.pop_if(|last| *last == b',');
        out.push(closing);
        Some(())
    }
}
