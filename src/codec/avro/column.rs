//! Reads Avro values into an Arrow array.

use super::cursor::Cursor;
use super::error::{AvroError, Decoded, spend};
use super::scan::ValueSpan;
use super::value::{decimal, raw_bytes, skip};
use crate::codec::common::builder::{ColumnBuilder, Values};
use crate::schema::model::{Kind, Schema, TypeId};

/// Appends the value at a span of a datum that has passed the scanner. It adds one row, also when the value is
/// unusable. Once `budget` has run out, the builder is of no use.
#[inline]
pub fn append(
    builder: &mut ColumnBuilder,
    schema: &Schema,
    datum: &[u8],
    span: &ValueSpan,
    budget: &mut usize,
) -> Decoded<()> {
    spend(budget, builder.row_cost)?;
    let mut reader = Reader { schema, cursor: Cursor::new(datum, span.start as usize), error: None, budget };
    reader.read(span.ty, builder)?;
    reader.error.map_or(Ok(()), Err)
}

/// Reads one value. A part that is well formed but unusable reads as a placeholder and leaves its error here, so that
/// every child array keeps its length.
struct Reader<'a> {
    schema: &'a Schema,
    cursor: Cursor<'a>,
    error: Option<AvroError>,
    budget: &'a mut usize,
}

impl<'a> Reader<'a> {
    fn read(&mut self, ty: TypeId, into: &mut ColumnBuilder) -> Decoded<()> {
        let schema = self.schema;
        let cursor = &mut self.cursor;
        match (&schema[ty].kind, &mut into.values) {
            (Kind::Union(branches), _) => {
                let branch = *cursor.pick(branches)?.1;
                return self.read_union(ty, branch, into);
            }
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
                self.error = self.error.or(unscaled.err());
                let unscaled = unscaled.unwrap_or_default();
                if *width == size_of::<i128>() { bytes.push(unscaled.as_i128()) } else { bytes.push(unscaled) }
            }
            (_, Values::Boolean(builder)) => return cursor.fixed().map(|[byte]| builder.append_value(byte != 0)),
            (Kind::Enum(symbols), Values::Text(builder)) => {
                let symbol = cursor.pick(symbols)?.1;
                return spend(self.budget, symbol.len()).map(|()| builder.append_value(symbol));
            }
            (_, Values::Text(builder)) => return self.text().map(|text| builder.append_value(text)),
            (Kind::Record(_), Values::Binary(builder)) => {
                let start = cursor.at;
                return skip(schema, ty, cursor).map(|()| builder.append_value(cursor.since(start)));
            }
            (kind, Values::Binary(builder)) => return raw_bytes(kind, cursor).map(|bytes| builder.append_value(bytes)),
            (Kind::Array(item) | Kind::Map(item), Values::Repeated { ends, keys, items }) => {
                let mut end = ends[ends.len() - 1];
                while let (count @ 1.., _) = self.cursor.block()? {
                    spend(self.budget, items.row_cost.saturating_mul(count as usize))?;
                    for _ in 0..count {
                        if let Some(keys) = keys {
                            keys.append_value(self.text()?);
                        }
                        self.read(*item, items)?;
                        end += 1;
                    }
                }
                ends.push(end);
            }
            (Kind::Record(fields), Values::Struct(members)) => {
                for (field, member) in fields.iter().zip(members) {
                    self.read(field.ty, member)?;
                }
            }
            _ => return Err(AvroError::OutOfRange),
        }
        into.validity.append_non_null();
        Ok(())
    }

    fn read_union(&mut self, union: TypeId, branch: TypeId, into: &mut ColumnBuilder) -> Decoded<()> {
        let schema = self.schema;
        match &mut into.values {
            _ if matches!(schema[branch].kind, Kind::Null) => into.append_null(),
            Values::Struct(members) if schema.value_branches(&union).count() > 1 => {
                let chosen = schema.value_branches(&union).position(|candidate| candidate == branch);
                for (index, member) in members.iter_mut().enumerate() {
                    if Some(index) == chosen { self.read(branch, member)? } else { member.append_null() }
                }
                into.validity.append_non_null();
            }
            _ => self.read(branch, into)?,
        }
        Ok(())
    }

    fn text(&mut self) -> Decoded<&'a str> {
        Ok(str::from_utf8(self.cursor.bytes()?).unwrap_or_else(|_| {
            self.error = Some(AvroError::NotUtf8);
            ""
        }))
    }
}
