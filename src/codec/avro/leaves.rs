//! Lists the scalars inside a value.

use super::cursor::Cursor;
use super::error::Decoded;
use super::value::{decimal, items_with_bytes, raw_bytes, skip};
use crate::codec::{Leaf, Scalar};
use crate::schema::model::{Kind, Logical, Schema, TypeId};

pub struct Leaves<'a> {
    pub schema: &'a Schema,
    pub row: u32,
    pub visit: &'a mut dyn FnMut(Leaf<'_>),
}

impl Leaves<'_> {
    /// Visits a value that has passed the scanner, which has bounded its depth.
    #[inline]
    pub fn value(&mut self, ty: TypeId, name: &str, cursor: &mut Cursor) -> Decoded<()> {
        if let Kind::String = self.schema[ty].kind {
            (self.visit)(Leaf { row: self.row, name, value: Scalar::Text(cursor.bytes()?) });
            return Ok(());
        }
        self.any_value(ty, name, cursor)
    }

    fn any_value(&mut self, ty: TypeId, name: &str, cursor: &mut Cursor) -> Decoded<()> {
        let schema = self.schema;
        let kind = &schema[ty].kind;
        let value = match kind {
            _ if schema[ty].is_empty => return Ok(()),
            Kind::Null => return Ok(()),
            Kind::Boolean => Scalar::Boolean(cursor.fixed()? != [0]),
            Kind::Long if schema[ty].logical == Logical::Unsigned => Scalar::Integer((cursor.long()? as u64).into()),
            Kind::Int | Kind::Long => Scalar::Integer(cursor.long()?.into()),
            Kind::Float => Scalar::Float(f32::from_le_bytes(cursor.fixed()?).into()),
            Kind::Double => Scalar::Float(f64::from_le_bytes(cursor.fixed()?)),
            Kind::String => Scalar::Text(cursor.bytes()?),
            Kind::Enum(symbols) => Scalar::Text(cursor.pick(symbols)?.1.as_bytes()),
            Kind::Bytes | Kind::BareBytes | Kind::Fixed(_) => binary(raw_bytes(kind, cursor)?, schema[ty].logical),
            Kind::Union(branches) => return self.value(*cursor.pick(branches)?.1, name, cursor),
            Kind::Record(fields) => {
                return fields.iter().try_for_each(|field| match field.is_kept_key {
                    true => skip(schema, field.ty, cursor),
                    false => self.value(field.ty, &field.name, cursor),
                });
            }
            Kind::Array(item) | Kind::Map(item) => return self.items(kind, *item, name, cursor),
        };
        (self.visit)(Leaf { row: self.row, name, value });
        Ok(())
    }

    fn items(&mut self, kind: &Kind, item: TypeId, name: &str, cursor: &mut Cursor) -> Decoded<()> {
        while let (count @ 1.., _) = cursor.block()? {
            for _ in 0..items_with_bytes(self.schema, kind, count) {
                let name = match kind {
                    Kind::Map(_) => str::from_utf8(cursor.bytes()?).unwrap_or_default(),
                    _ => name,
                };
                self.value(item, name, cursor)?;
            }
        }
        Ok(())
    }
}

fn binary(bytes: &[u8], logical: Logical) -> Scalar<'_> {
    if let Logical::Decimal { scale, .. } = logical
        && let Ok(unscaled) = decimal(bytes, logical)
    {
        return Scalar::Decimal { unscaled, scale };
    }
    Scalar::Bytes(bytes)
}
