//! Builds an Arrow array from the values that the scanner found.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryBuilder, BooleanBuilder, ListArray, MapArray, NullArray, NullBufferBuilder,
    StringBuilder, StructArray, make_array,
};
use arrow::buffer::{MutableBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Decimal256Type, DecimalType, i256};
use arrow::error::ArrowError;

use super::cursor::Cursor;
use super::scan::Site;
use super::{Decoded, Undecodable, spend};
use crate::schema::model::{Kind, Logical, Schema, TypeId};

/// Builds an array of a type that `arrow_type` gave, from values of the Avro type it was given.
pub struct ColumnBuilder {
    data_type: DataType,
    values: Values,
    /// For fixed-width and nested values; Arrow's own builders keep theirs.
    validity: NullBufferBuilder,
    /// What a row takes even if it is null.
    row_cost: usize,
}

enum Values {
    Null(usize),
    Boolean(BooleanBuilder),
    Text(StringBuilder),
    Binary(BinaryBuilder),
    Fixed {
        bytes: MutableBuffer,
        width: usize,
    },
    /// A list's items, or a map's keys and values.
    Repeated {
        ends: Vec<i32>,
        keys: Option<StringBuilder>,
        items: Box<ColumnBuilder>,
    },
    Struct(Vec<ColumnBuilder>),
}

/// A value that is well formed but unusable reads as null, so that every child keeps its length.
struct Reading<'a> {
    schema: &'a Schema,
    cursor: Cursor<'a>,
    error: Option<Undecodable>,
    room: &'a mut usize,
}

impl ColumnBuilder {
    pub fn new(data_type: &DataType, rows: usize) -> Self {
        let repeated =
            |keys, item: &DataType| Values::Repeated { ends: vec![0], keys, items: Box::new(Self::new(item, 0)) };
        let values = match data_type {
            DataType::Boolean => Values::Boolean(BooleanBuilder::with_capacity(rows)),
            DataType::Utf8 => Values::Text(StringBuilder::with_capacity(rows, rows * 16)),
            DataType::Binary => Values::Binary(BinaryBuilder::with_capacity(rows, rows * 16)),
            DataType::List(item) => repeated(None, item.data_type()),
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(entry) => repeated(Some(StringBuilder::new()), entry[1].data_type()),
                _ => Values::Null(0),
            },
            DataType::Struct(fields) => {
                Values::Struct(fields.iter().map(|field| Self::new(field.data_type(), 0)).collect())
            }
            other => match other.primitive_width() {
                Some(width) => Values::Fixed { bytes: MutableBuffer::new(rows * width), width },
                None => Values::Null(0),
            },
        };
        let row_cost = match &values {
            Values::Fixed { width, .. } => *width,
            Values::Struct(members) => 1 + members.iter().map(|member| member.row_cost).sum::<usize>(),
            _ => size_of::<i32>(),
        };
        Self { data_type: data_type.clone(), values, validity: NullBufferBuilder::new(rows), row_cost }
    }

    /// Appends the value at a site of a datum that has passed the scanner. It adds one row, also
    /// when the value is unusable. Once `room` has run out, the builder is of no use.
    #[inline]
    pub fn append(&mut self, schema: &Schema, value: &[u8], site: &Site, room: &mut usize) -> Decoded<()> {
        spend(room, self.row_cost)?;
        let mut reading = Reading { schema, cursor: Cursor::new(value, site.start as usize), error: None, room };
        self.read(site.ty, &mut reading)?;
        reading.error.map_or(Ok(()), Err)
    }

    pub fn append_null(&mut self) {
        match &mut self.values {
            Values::Null(length) => return *length += 1,
            Values::Boolean(builder) => return builder.append_null(),
            Values::Text(builder) => return builder.append_null(),
            Values::Binary(builder) => return builder.append_null(),
            Values::Fixed { bytes, width } => bytes.extend_zeros(*width),
            Values::Repeated { ends, .. } => ends.push(ends[ends.len() - 1]),
            Values::Struct(members) => members.iter_mut().for_each(Self::append_null),
        }
        self.validity.append_null();
    }

    fn read(&mut self, ty: TypeId, reading: &mut Reading) -> Decoded<()> {
        let schema = reading.schema;
        let cursor = &mut reading.cursor;
        match (&schema[ty].kind, &mut self.values) {
            (Kind::Union(branches), _) => return self.read_union(ty, *cursor.pick(branches)?.1, reading),
            (_, Values::Null(length)) => {
                *length += 1;
                return skip(schema, ty, cursor);
            }
            (Kind::Int, Values::Fixed { bytes, .. }) => bytes.push(cursor.int()?),
            (Kind::Long, Values::Fixed { bytes, .. }) => bytes.push(cursor.long()?),
            (Kind::Float, Values::Fixed { bytes, .. }) => bytes.push(f32::from_le_bytes(cursor.fixed()?)),
            (Kind::Double, Values::Fixed { bytes, .. }) => bytes.push(f64::from_le_bytes(cursor.fixed()?)),
            (kind, Values::Fixed { bytes, width }) => {
                let unscaled = decimal(raw_bytes(kind, cursor)?, schema[ty].logical);
                reading.error = reading.error.or(unscaled.err());
                let unscaled = unscaled.unwrap_or_default();
                if *width == size_of::<i128>() { bytes.push(unscaled.as_i128()) } else { bytes.push(unscaled) }
            }
            (_, Values::Boolean(builder)) => return cursor.fixed().map(|[byte]| builder.append_value(byte != 0)),
            (Kind::Enum(symbols), Values::Text(builder)) => {
                let symbol = cursor.pick(symbols)?.1;
                return spend(reading.room, symbol.len()).map(|()| builder.append_value(symbol));
            }
            (_, Values::Text(builder)) => return reading.text().map(|text| builder.append_value(text)),
            (kind, Values::Binary(builder)) => return raw_bytes(kind, cursor).map(|bytes| builder.append_value(bytes)),
            (Kind::Array(item) | Kind::Map(item), Values::Repeated { ends, keys, items }) => {
                let mut end = ends[ends.len() - 1];
                while let (count @ 1.., _) = reading.cursor.block()? {
                    spend(reading.room, items.row_cost.saturating_mul(count as usize))?;
                    for _ in 0..count {
                        if let Some(keys) = keys {
                            keys.append_value(reading.text()?);
                        }
                        items.read(*item, reading)?;
                        end += 1;
                    }
                }
                ends.push(end);
            }
            (Kind::Record(fields), Values::Struct(members)) => {
                fields.iter().zip(members).try_for_each(|(field, member)| member.read(field.ty, reading))?;
            }
            _ => return Err(Undecodable::OutOfRange),
        }
        self.validity.append_non_null();
        Ok(())
    }

    fn read_union(&mut self, union: TypeId, branch: TypeId, reading: &mut Reading) -> Decoded<()> {
        let schema = reading.schema;
        match &mut self.values {
            _ if matches!(schema[branch].kind, Kind::Null) => self.append_null(),
            Values::Struct(members) if schema.value_branches(&union).count() > 1 => {
                let chosen = schema.value_branches(&union).position(|candidate| candidate == branch);
                for (index, member) in members.iter_mut().enumerate() {
                    if Some(index) == chosen { member.read(branch, reading)? } else { member.append_null() }
                }
                self.validity.append_non_null();
            }
            _ => self.read(branch, reading)?,
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        let (length, nulls) = (self.validity.len(), self.validity.finish());
        Ok(match (self.values, self.data_type) {
            (Values::Boolean(mut builder), _) => Arc::new(builder.finish()),
            (Values::Text(mut builder), _) => Arc::new(builder.finish()),
            (Values::Binary(mut builder), _) => Arc::new(builder.finish()),
            (Values::Fixed { bytes, .. }, data_type) => {
                make_array(ArrayData::builder(data_type).len(length).add_buffer(bytes.into()).nulls(nulls).build()?)
            }
            (Values::Repeated { ends, items, .. }, DataType::List(item)) => {
                Arc::new(ListArray::try_new(item, OffsetBuffer::new(ends.into()), items.finish()?, nulls)?)
            }
            (Values::Repeated { ends, keys: Some(mut keys), items }, DataType::Map(entry, sorted)) => {
                let DataType::Struct(fields) = entry.data_type().clone() else { return Err(mismatch()) };
                let entries = StructArray::try_new(fields, vec![Arc::new(keys.finish()), items.finish()?], None)?;
                Arc::new(MapArray::try_new(entry, OffsetBuffer::new(ends.into()), entries, nulls, sorted)?)
            }
            (Values::Struct(members), DataType::Struct(fields)) => {
                let members = members.into_iter().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(fields, members, nulls, length)?)
            }
            (Values::Null(length), _) => Arc::new(NullArray::new(length)),
            _ => return Err(mismatch()),
        })
    }
}

fn mismatch() -> ArrowError {
    ArrowError::SchemaError("the column's type does not come from an Avro type".to_owned())
}

impl<'a> Reading<'a> {
    fn text(&mut self) -> Decoded<&'a str> {
        Ok(str::from_utf8(self.cursor.bytes()?).unwrap_or_else(|_| {
            self.error = Some(Undecodable::NotUtf8);
            ""
        }))
    }
}

pub(super) fn raw_bytes<'a>(kind: &Kind, cursor: &mut Cursor<'a>) -> Decoded<&'a [u8]> {
    match kind {
        Kind::Fixed(size) => cursor.take(*size),
        Kind::BareBytes => cursor.rest(),
        _ => cursor.bytes(),
    }
}

/// The unscaled value of a big-endian two's complement decimal.
pub(super) fn decimal(bytes: &[u8], logical: Logical) -> Decoded<i256> {
    let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 };
    let (excess, digits) = bytes.split_at(bytes.len().saturating_sub(32));
    let mut wide = [sign; 32];
    wide[32 - digits.len()..].copy_from_slice(digits);
    let value = i256::from_be_bytes(wide);
    let fits = excess.iter().all(|byte| *byte == sign)
        && value.is_negative() == (sign != 0)
        && matches!(logical, Logical::Decimal { precision, .. } if Decimal256Type::is_valid_decimal_precision(value, precision));
    if fits { Ok(value) } else { Err(Undecodable::DecimalPrecision) }
}

/// How many of a block's items need visiting: none, in an array of items that take no bytes.
pub(super) fn items_with_bytes(schema: &Schema, kind: &Kind, count: u64) -> u64 {
    if matches!(kind, Kind::Array(item) if schema[*item].is_empty) { 0 } else { count }
}

/// Steps over a value that has passed the scanner, which has bounded its depth.
pub(super) fn skip(schema: &Schema, ty: TypeId, cursor: &mut Cursor) -> Decoded<()> {
    match &schema[ty].kind {
        _ if schema[ty].is_empty => Ok(()),
        Kind::Null => Ok(()),
        Kind::Boolean => cursor.take(1).map(drop),
        Kind::Int | Kind::Long | Kind::Enum(_) => cursor.skip_long(),
        Kind::Float => cursor.take(4).map(drop),
        Kind::Double => cursor.take(8).map(drop),
        kind @ (Kind::Bytes | Kind::BareBytes | Kind::String | Kind::Fixed(_)) => raw_bytes(kind, cursor).map(drop),
        Kind::Union(branches) => skip(schema, *cursor.pick(branches)?.1, cursor),
        Kind::Record(fields) => fields.iter().try_for_each(|field| skip(schema, field.ty, cursor)),
        kind @ (Kind::Array(item) | Kind::Map(item)) => {
            while let (count @ 1.., _) = cursor.block()? {
                for _ in 0..items_with_bytes(schema, kind, count) {
                    if matches!(kind, Kind::Map(_)) {
                        cursor.bytes()?;
                    }
                    skip(schema, *item, cursor)?;
                }
            }
            Ok(())
        }
    }
}

pub(super) fn is_null(schema: &Schema, ty: TypeId, mut cursor: Cursor) -> bool {
    schema.null_branch(ty).is_some_and(|null| schema[ty].is_empty || cursor.long() == Ok(null as i64))
}

impl Site {
    /// Whether the value here is null.
    pub fn is_null(&self, schema: &Schema, value: &[u8]) -> bool {
        is_null(schema, self.ty, Cursor::new(value, self.start as usize))
    }
}
