//! Reads or skips one value of a datum that has passed the scanner.

use arrow::datatypes::i256;

use super::cursor::Cursor;
use super::error::{AvroError, Decoded};
use crate::codec::common::decimal::unscaled;
use crate::schema::model::{Kind, Logical, Schema, TypeId};

pub fn raw_bytes<'a>(kind: &Kind, cursor: &mut Cursor<'a>) -> Decoded<&'a [u8]> {
    match kind {
        Kind::Fixed(size) => cursor.take(*size),
        Kind::BareBytes => cursor.rest(),
        _ => cursor.bytes(),
    }
}

/// Returns the unscaled value of a big-endian two's complement decimal.
pub(super) fn decimal(bytes: &[u8], logical: Logical) -> Decoded<i256> {
    let Logical::Decimal { precision, .. } = logical else { return Err(AvroError::DecimalPrecision) };
    unscaled(bytes, precision).ok_or(AvroError::DecimalPrecision)
}

/// Returns how many of a block's items need visiting, which is none in an array of items that take no bytes.
pub fn items_with_bytes(schema: &Schema, kind: &Kind, count: u64) -> u64 {
    if matches!(kind, Kind::Array(item) if schema[*item].is_empty) { 0 } else { count }
}

/// Skips a value that has passed the scanner, which has bounded its depth.
pub fn skip(schema: &Schema, ty: TypeId, cursor: &mut Cursor) -> Decoded<()> {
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
