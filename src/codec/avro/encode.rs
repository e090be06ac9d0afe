//! Writes one Arrow value as Avro.

use std::ops::Range;

use arrow::array::{Array, ArrayAccessor, AsArray, downcast_temporal_array};
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit,
    TimestampMillisecondType, UInt64Type, i256,
};

use crate::codec::common::encoder::{is_null, is_uuid};
use crate::codec::{EncodeError, RowEncoder};
use crate::schema::model::{Kind, Logical, Schema, TypeId};
use crate::wire::varint;

const WRONG_TYPE: EncodeError = "its type is not the column's";

/// Appends `array[row]` as a value of `ty`. The array has the type that `arrow_type` gives for it.
pub fn encode(
    schema: &Schema,
    ty: TypeId,
    array: &dyn Array,
    row: usize,
    out: &mut Vec<u8>,
) -> Result<(), EncodeError> {
    let kind = &schema[ty].kind;
    if array.data_type().is_null() && schema.value_branches(&ty).next().is_some() {
        return Err("a record that contains itself cannot be written whole");
    }
    if is_null(array, row) {
        return super::redact::null_value(schema, ty, out)
            .then_some(())
            .ok_or("it is null, and the column is not nullable");
    }
    match (kind, array.data_type()) {
        (Kind::Union(branches), _) => {
            let (branch, array) = match schema.value_branches(&ty).collect::<smallvec::SmallVec<[_; 4]>>()[..] {
                [only] => (only, array),
                ref several => {
                    let members = array.as_struct_opt().ok_or(WRONG_TYPE)?.columns();
                    let mut set = several.iter().zip(members).filter(|(_, member)| !is_null(member, row));
                    match (set.next(), set.next()) {
                        (Some((branch, member)), None) => (*branch, member.as_ref()),
                        _ => return Err("exactly one branch of a union must be set"),
                    }
                }
            };
            varint::write(out, branches.iter().position(|candidate| *candidate == branch).ok_or(WRONG_TYPE)? as i64);
            encode(schema, branch, array, row, out)?;
        }
        (Kind::Boolean, DataType::Boolean) => out.push(array.as_boolean().value(row).into()),
        (Kind::Int | Kind::Long, _) => varint::write(out, integer(array, row)?),
        (Kind::Float, DataType::Float32) => out.extend(array.as_primitive::<Float32Type>().value(row).to_le_bytes()),
        (Kind::Double, DataType::Float64) => out.extend(array.as_primitive::<Float64Type>().value(row).to_le_bytes()),
        (Kind::String, DataType::Utf8) => {
            let text = array.as_string::<i32>().value(row);
            if schema[ty].logical == Logical::Uuid && !is_uuid(text) {
                return Err("it is not a UUID");
            }
            varint::write_prefixed(out, text.as_bytes());
        }
        (Kind::Enum(symbols), DataType::Utf8) => {
            let text = array.as_string::<i32>().value(row);
            varint::write(
                out,
                symbols.iter().position(|symbol| symbol == text).ok_or("it is not one of the enum's symbols")? as i64,
            );
        }
        (Kind::Record(_), DataType::Binary) => out.extend_from_slice(array.as_binary::<i32>().value(row)),
        (_, DataType::Binary) => bytes(kind, array.as_binary::<i32>().value(row), out)?,
        (_, DataType::Decimal128(..)) => {
            decimal(kind, i256::from_i128(array.as_primitive::<Decimal128Type>().value(row)), out)?
        }
        (_, DataType::Decimal256(..)) => decimal(kind, array.as_primitive::<Decimal256Type>().value(row), out)?,
        (Kind::Array(item), DataType::List(_)) => {
            let list = array.as_list::<i32>();
            block(list.value_offsets(), row, out, |index, out| encode(schema, *item, list.values(), index, out))?;
        }
        (Kind::Map(value), DataType::Map(..)) => {
            let map = array.as_map();
            let keys = map.keys().as_string_opt::<i32>().ok_or(WRONG_TYPE)?;
            block(map.value_offsets(), row, out, |index, out| {
                varint::write_prefixed(out, keys.value(index).as_bytes());
                encode(schema, *value, map.values(), index, out)
            })?;
        }
        (Kind::Record(fields), DataType::Struct(_)) => {
            for (field, member) in fields.iter().zip(array.as_struct().columns()) {
                encode(schema, field.ty, member, row, out)?;
            }
        }
        _ => return Err(WRONG_TYPE),
    }
    Ok(())
}

/// Returns a faster [`encode`] for the types that a topology's keys, times and arguments mostly have.
pub fn optional_scalars<'a>(schema: &Schema, array: &'a dyn Array) -> Option<RowEncoder<'a>> {
    fn optional<'a, A: ArrayAccessor + 'a>(array: A, write: impl Fn(&mut Vec<u8>, A::Item) + 'a) -> RowEncoder<'a> {
        Box::new(move |row, out| {
            let is_set = array.is_valid(row);
            varint::write(out, is_set.into());
            if is_set {
                write(out, array.value(row));
            }
            Ok(())
        })
    }
    let Kind::Union(branches) = &schema[schema.root].kind else { return None };
    let [null, value] = branches[..] else { return None };
    Some(match (&schema[null].kind, &schema[value].kind, array.data_type()) {
        (Kind::Null, Kind::Boolean, DataType::Boolean) => {
            optional(array.as_boolean(), |out, flag| out.push(flag.into()))
        }
        (Kind::Null, Kind::Long, DataType::Int64) => optional(array.as_primitive::<Int64Type>(), varint::write),
        (Kind::Null, Kind::Long, DataType::Timestamp(TimeUnit::Millisecond, _)) => {
            optional(array.as_primitive::<TimestampMillisecondType>(), varint::write)
        }
        (Kind::Null, Kind::Double, DataType::Float64) => {
            optional(array.as_primitive::<Float64Type>(), |out, number| out.extend_from_slice(&number.to_le_bytes()))
        }
        (Kind::Null, Kind::String, DataType::Utf8) if schema[value].logical != Logical::Uuid => {
            optional(array.as_string::<i32>(), |out, text| varint::write_prefixed(out, text.as_bytes()))
        }
        _ => return None,
    })
}

fn integer(array: &dyn Array, row: usize) -> Result<i64, EncodeError> {
    fn widen(value: impl Into<i64>) -> i64 {
        value.into()
    }
    Ok(downcast_temporal_array!(
        array => widen(array.value(row)),
        DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row),
        DataType::UInt64 => array.as_primitive::<UInt64Type>().value(row).cast_signed(),
        _ => return Err(WRONG_TYPE)
    ))
}

pub(super) fn bytes(kind: &Kind, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), EncodeError> {
    match kind {
        Kind::Fixed(size) if *size != bytes.len() => return Err("its length is not the column's fixed size"),
        Kind::Fixed(_) | Kind::BareBytes => out.extend_from_slice(bytes),
        _ => varint::write_prefixed(out, bytes),
    }
    Ok(())
}

fn decimal(kind: &Kind, unscaled: i256, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    let wide = unscaled.to_be_bytes();
    let sign = if unscaled.is_negative() { 0xff } else { 0 };
    // The shortest form that keeps its sign bit.
    let spare = wide.windows(2).take_while(|pair| pair[0] == sign && (pair[1] ^ sign) < 0x80).count();
    let Kind::Fixed(size) = kind else { return bytes(kind, &wide[spare..], out) };
    let padding = size.checked_sub(wide.len() - spare).ok_or("it has too many digits for the column's fixed size")?;
    out.resize(out.len() + padding, sign);
    out.extend_from_slice(&wide[spare..]);
    Ok(())
}

fn block(
    offsets: &[i32],
    row: usize,
    out: &mut Vec<u8>,
    mut item: impl FnMut(usize, &mut Vec<u8>) -> Result<(), EncodeError>,
) -> Result<(), EncodeError> {
    let mut items: Range<usize> = offsets[row] as usize..offsets[row + 1] as usize;
    if !items.is_empty() {
        varint::write(out, items.len() as i64);
        items.try_for_each(|index| item(index, out))?;
    }
    out.push(0);
    Ok(())
}
