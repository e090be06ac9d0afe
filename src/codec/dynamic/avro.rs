//! Single values in Avro.

use std::rc::Rc;

use bigdecimal::BigDecimal;

use super::Datum;
use super::fields::{FieldSet, Site, Visitor};
use super::value::{self, Entries, ItemCount, Key, UNFIT, Value, nanos_in};
use crate::codec::CodecError;
use crate::codec::avro::cursor::Cursor;
use crate::codec::avro::error::{AvroError, Decoded};
use crate::codec::avro::value::{items_with_bytes, raw_bytes, skip};
use crate::schema::model::{Field, Kind, Logical, Schema, TypeId};
use crate::wire::varint;

#[derive(Clone)]
pub struct Record<'a> {
    schema: &'a Schema,
    ty: TypeId,
    fields: &'a [Field],
    bytes: &'a [u8],
}

impl<'a> Record<'a> {
    /// Steps over a record.
    fn at(schema: &'a Schema, ty: TypeId, fields: &'a [Field], cursor: &mut Cursor<'a>) -> Decoded<Self> {
        let start = cursor.at;
        skip(schema, ty, cursor)?;
        Ok(Self { schema, ty, fields, bytes: cursor.since(start) })
    }

    pub(super) fn get(&self, name: &str) -> Result<Option<Value<'a>>, CodecError> {
        let mut cursor = Cursor::new(self.bytes, 0);
        for field in self.fields {
            if field.name == name {
                return read(self.schema, field.ty, &mut cursor, &mut ItemCount::default()).map(Some);
            }
            skip(self.schema, field.ty, &mut cursor)?;
        }
        Ok(None)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field.name == name)
    }

    pub(super) fn entries(&self) -> Result<Entries<'a>, CodecError> {
        let mut cursor = Cursor::new(self.bytes, 0);
        let mut count = ItemCount::default();
        let mut entries = Entries::new();
        for field in self.fields {
            entries
                .insert(Key::Text(field.name.as_str().into()), read(self.schema, field.ty, &mut cursor, &mut count)?);
        }
        Ok(entries)
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn full_name(&self) -> String {
        self.schema[self.ty].full_name()
    }
}

pub fn read_datum(Datum { schema, bytes, .. }: Datum) -> Result<Value, CodecError> {
    let ty = schema.value_type();
    match &schema[ty].kind {
        // The datum's end is known, so nothing need be stepped over to find it.
        Kind::Record(fields) => Ok(Value::Record(value::Record::Avro(Record { schema, ty, fields, bytes }))),
        _ => read(schema, ty, &mut Cursor::new(bytes, 0), &mut ItemCount::default()),
    }
}

fn read<'a>(
    schema: &'a Schema,
    ty: TypeId,
    cursor: &mut Cursor<'a>,
    count: &mut ItemCount,
) -> Result<Value<'a>, CodecError> {
    let kind = &schema[ty].kind;
    Ok(match (kind, schema[ty].logical) {
        (Kind::Null, _) => Value::Null,
        (Kind::Boolean, _) => Value::Bool(cursor.fixed()? != [0]),
        (Kind::Long, Logical::Timestamp(unit)) => {
            Value::Timestamp(i128::from(cursor.long()?) * nanos_in(unit), Some(unit))
        }
        (Kind::Int | Kind::Long, _) => Value::Int(cursor.long()?),
        (Kind::Float, _) => Value::Double(f32::from_le_bytes(cursor.fixed()?).into()),
        (Kind::Double, _) => Value::Double(f64::from_le_bytes(cursor.fixed()?)),
        (Kind::String, _) => Value::text(cursor.text()?),
        (Kind::Enum(symbols), _) => Value::text(cursor.pick(symbols)?.1.as_str()),
        (Kind::Bytes | Kind::BareBytes | Kind::Fixed(_), Logical::Decimal { scale, .. }) => {
            Value::decimal(raw_bytes(kind, cursor)?, scale.into()).ok_or(AvroError::DecimalPrecision)?
        }
        (Kind::Bytes | Kind::BareBytes | Kind::Fixed(_), _) => Value::Bytes(raw_bytes(kind, cursor)?.into()),
        (Kind::Union(branches), _) => read(schema, *cursor.pick(branches)?.1, cursor, count)?,
        (Kind::Record(fields), _) => Value::Record(value::Record::Avro(Record::at(schema, ty, fields, cursor)?)),
        (Kind::Array(item), _) => {
            let mut items = Vec::new();
            while let (length @ 1.., _) = cursor.block()? {
                for _ in 0..length {
                    count.add()?;
                    items.push(read(schema, *item, cursor, count)?);
                }
            }
            Value::list(items)
        }
        (Kind::Map(item), _) => {
            let mut entries = Entries::new();
            while let (length @ 1.., _) = cursor.block()? {
                for _ in 0..length {
                    count.add()?;
                    entries.insert(Key::Text(cursor.text()?.into()), read(schema, *item, cursor, count)?);
                }
            }
            Value::Map(Rc::new(entries))
        }
    })
}

pub fn write(schema: &Schema, ty: TypeId, value: &Value, out: &mut Vec<u8>) -> Result<(), CodecError> {
    let kind = &schema[ty].kind;
    let logical = schema[ty].logical;
    match (kind, value) {
        (Kind::Null, Value::Null) => {}
        (Kind::Boolean, Value::Bool(flag)) => out.push((*flag).into()),
        (Kind::Long, Value::Timestamp(nanos, _)) if let Logical::Timestamp(unit) = logical => {
            varint::write(out, nanos.div_euclid(nanos_in(unit)).try_into().map_err(|_| UNFIT)?);
        }
        (Kind::Int, _) => varint::write(out, integer::<i32>(value)?.into()),
        (Kind::Long, _) => varint::write(out, integer(value)?),
        (Kind::Float, _) => out.extend((value.as_double().ok_or(UNFIT)? as f32).to_le_bytes()),
        (Kind::Double, _) => out.extend(value.as_double().ok_or(UNFIT)?.to_le_bytes()),
        (Kind::String, Value::Text(text)) => varint::write_prefixed(out, text.as_bytes()),
        (Kind::Enum(symbols), Value::Text(text)) => {
            varint::write(out, symbols.iter().position(|symbol| symbol == text).ok_or(UNFIT)? as i64);
        }
        (Kind::Bytes, Value::Bytes(bytes)) => varint::write_prefixed(out, bytes),
        (Kind::BareBytes, Value::Bytes(bytes)) => out.extend_from_slice(bytes),
        (Kind::Fixed(size), Value::Bytes(bytes)) if bytes.len() == *size => out.extend_from_slice(bytes),
        (Kind::Bytes | Kind::BareBytes | Kind::Fixed(_), Value::Decimal(decimal)) => {
            write(schema, ty, &Value::Bytes(unscaled(decimal, kind, logical).ok_or(UNFIT)?.into()), out)?;
        }
        (Kind::Union(branches), _) => write_branch(schema, branches, value, out)?,
        (Kind::Array(item), Value::List(items)) => {
            write_block(items.len(), out, |out| items.iter().try_for_each(|value| write(schema, *item, value, out)))?;
        }
        (Kind::Map(item), _) => {
            let entries = value.entries()?.ok_or(UNFIT)?;
            write_block(entries.len(), out, |out| {
                entries.iter().try_for_each(|(key, value)| {
                    varint::write_prefixed(out, key.name()?.as_bytes());
                    write(schema, *item, value, out)
                })
            })?;
        }
        (Kind::Record(_), Value::Record(value::Record::Avro(record))) if record.ty == ty => {
            out.extend_from_slice(record.bytes);
        }
        (Kind::Record(fields), _) => {
            let entries = value.entries()?.ok_or(UNFIT)?;
            for field in fields {
                match (entries.get(&Key::Text(field.name.as_str().into())), &field.default) {
                    (Some(value), _) => write(schema, field.ty, value, out)?,
                    (None, Some(default)) => write(schema, field.ty, &of_default(default), out)?,
                    (None, None) => return Err(CodecError::Encode("it lacks a field that has no default")),
                }
            }
        }
        _ => return Err(UNFIT),
    }
    Ok(())
}

fn integer<T: TryFrom<i128>>(value: &Value) -> Result<T, CodecError> {
    value.as_integer().and_then(|number| number.try_into().ok()).ok_or(UNFIT)
}

/// Returns the bytes of a decimal, unless its column would round it.
fn unscaled(decimal: &BigDecimal, kind: &Kind, logical: Logical) -> Option<Vec<u8>> {
    let Logical::Decimal { precision, scale } = logical else { return None };
    let scaled = decimal.with_scale(scale.into());
    if scaled != *decimal || scaled.digits() > precision.into() {
        return None;
    }
    let bytes = scaled.as_bigint_and_scale().0.to_signed_bytes_be();
    let padding = if let Kind::Fixed(size) = kind { size.checked_sub(bytes.len())? } else { 0 };
    let sign = if bytes.first()? >= &0x80 { 0xff } else { 0 };
    Some([vec![sign; padding], bytes].concat())
}

/// Writes a value as the branch that it was read from, or else as the first that takes it.
fn write_branch(schema: &Schema, branches: &[TypeId], value: &Value, out: &mut Vec<u8>) -> Result<(), CodecError> {
    let own = match value {
        Value::Record(value::Record::Avro(record)) => branches.iter().position(|branch| *branch == record.ty),
        _ => None,
    };
    let start = out.len();
    for index in own.into_iter().chain(0..branches.len()) {
        varint::write(out, index as i64);
        if write(schema, branches[index], value, out).is_ok() {
            return Ok(());
        }
        out.truncate(start);
    }
    Err(UNFIT)
}

fn write_block(
    length: usize,
    out: &mut Vec<u8>,
    write_items: impl FnOnce(&mut Vec<u8>) -> Result<(), CodecError>,
) -> Result<(), CodecError> {
    if length > 0 {
        varint::write(out, length as i64);
        write_items(out)?;
    }
    out.push(0);
    Ok(())
}

fn of_default(default: &serde_json::Value) -> Value<'_> {
    use serde_json::Value as Json;
    match default {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => number.as_i64().map_or(Value::Double(number.as_f64().unwrap_or_default()), Value::Int),
        Json::String(text) => Value::text(text.as_str()),
        Json::Array(items) => Value::list(items.iter().map(of_default).collect()),
        Json::Object(members) => {
            let entries = members.iter().map(|(name, value)| (Key::Text(name.as_str().into()), of_default(value)));
            Value::Map(Rc::new(entries.collect()))
        }
    }
}

pub fn rewrite<'a, E: From<CodecError>>(
    Datum { schema, bytes, .. }: Datum<'a>,
    fields: &FieldSet,
    visit: Visitor<'_, 'a, E>,
) -> Result<Option<Vec<u8>>, E> {
    let mut walk = Walk { schema, fields, visit, cursor: Cursor::new(bytes, 0), out: Vec::new(), copied: 0 };
    walk.value(schema.value_type(), None)?;
    if walk.out.is_empty() {
        return Ok(None);
    }
    walk.copy_to(bytes.len());
    Ok(Some(walk.out))
}

struct Walk<'f, 'v, 'a, E> {
    schema: &'a Schema,
    fields: &'f FieldSet,
    visit: Visitor<'v, 'a, E>,
    cursor: Cursor<'a>,
    /// The new datum up to the last replacement, which ends at `copied` in the old one.
    out: Vec<u8>,
    copied: usize,
}

fn decoded<T, E: From<CodecError>>(result: Decoded<T>) -> Result<T, E> {
    Ok(result.map_err(CodecError::from)?)
}

impl<'a, E: From<CodecError>> Walk<'_, '_, 'a, E> {
    fn copy_to(&mut self, end: usize) {
        self.out.extend_from_slice(&self.cursor.all_from(self.copied)[..end - self.copied]);
        self.copied = end;
    }

    /// Walks a value. `site` is set if the innermost field around it is one to visit.
    fn value(&mut self, ty: TypeId, site: Option<Site<'_, 'a>>) -> Result<(), E> {
        let schema = self.schema;
        if site.is_none() && !self.fields.is_inside(ty) {
            return decoded(skip(schema, ty, &mut self.cursor));
        }
        let start = self.cursor.at;
        let own = match &schema[ty].kind {
            Kind::Union(branches) => *decoded::<_, E>(self.cursor.pick(branches))?.1,
            _ => ty,
        };
        match (&schema[own].kind, site) {
            (Kind::Record(fields), _) => self.record(own, fields),
            (kind @ (Kind::Array(item) | Kind::Map(item)), _) => self.items(kind, *item, site),
            (_, None) => decoded(skip(schema, own, &mut self.cursor)),
            (kind, Some(site)) => self.scalar(ty, own, start, Site { type_name: type_name(kind), ..site }),
        }
    }

    fn record(&mut self, ty: TypeId, fields: &'a [Field]) -> Result<(), E> {
        let mut ahead = self.cursor;
        let holder = value::Record::Avro(decoded::<_, E>(Record::at(self.schema, ty, fields, &mut ahead))?);
        for (index, field) in fields.iter().enumerate() {
            self.value(field.ty, self.fields.contains(ty, index).then(|| Site::new(field, &holder)))?;
        }
        Ok(())
    }

    fn items(&mut self, kind: &Kind, item: TypeId, site: Option<Site<'_, 'a>>) -> Result<(), E> {
        loop {
            let start = self.cursor.at;
            let (length, size) = decoded::<_, E>(self.cursor.block())?;
            if length == 0 {
                return Ok(());
            }
            // A block's size would be wrong after a replacement, so the block is written without one.
            if size.is_some() {
                self.copy_to(start);
                varint::write(&mut self.out, length as i64);
                self.copied = self.cursor.at;
            }
            for _ in 0..items_with_bytes(self.schema, kind, length) {
                if matches!(kind, Kind::Map(_)) {
                    decoded::<_, E>(self.cursor.bytes())?;
                }
                self.value(item, site)?;
            }
        }
    }

    /// Visits a scalar of the type `own`, which is `ty` or a branch of it. The value of `ty` begins at `start`.
    fn scalar(&mut self, ty: TypeId, own: TypeId, start: usize, site: Site<'_, 'a>) -> Result<(), E> {
        let branch_end = self.cursor.at;
        let value = read(self.schema, own, &mut self.cursor, &mut ItemCount::default())?;
        let Some(new) = (self.visit)(&site, &value)? else { return Ok(()) };
        self.copy_to(start);
        let kept = self.out.len();
        self.copy_to(branch_end);
        if write(self.schema, own, &new, &mut self.out).is_err() {
            self.out.truncate(kept);
            write(self.schema, ty, &new, &mut self.out)?;
        }
        self.copied = self.cursor.at;
        Ok(())
    }
}

fn type_name(kind: &Kind) -> &'static str {
    match kind {
        Kind::Boolean => "BOOLEAN",
        Kind::Int => "INT",
        Kind::Long => "LONG",
        Kind::Float => "FLOAT",
        Kind::Double => "DOUBLE",
        Kind::String => "STRING",
        Kind::Bytes | Kind::BareBytes => "BYTES",
        Kind::Enum(_) => "ENUM",
        Kind::Fixed(_) => "FIXED",
        _ => "NULL",
    }
}
