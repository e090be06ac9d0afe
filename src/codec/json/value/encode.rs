//! Writes one Arrow value as the JSON of a declared type.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Time32MillisecondType, TimeUnit,
    TimestampMillisecondType, i256,
};

use super::binary::code_points;
use super::encode_untyped::{
    MAX_NESTING, Written, base64, enclosed, encode_untyped, item_range, key, map, non_finite_word,
};
use super::scalar::allows_text;
use super::typed::holds_other_keys;
use super::wrapper::respell;
use crate::codec::common::decimal::to_bytes;
use crate::codec::common::encoder::is_null;
use crate::codec::json::text::syntax;
use crate::codec::{EncodeError, Encoder};
use crate::schema::json::omits_null;
use crate::schema::model::{Field, Kind, Logical, Schema, Spelling, StoredJson, TypeId};

const WRONG_TYPE: EncodeError = "its type is not the column's";

/// The detail of a schema whose JSON is for people. It has NaN and infinity without the quotes that strict parsers need.
pub struct WritesNonFinite;

struct JsonEncoder(Arc<Schema>);

pub fn encoder(schema: &Arc<Schema>) -> Result<Box<dyn Encoder>, String> {
    Ok(Box::new(JsonEncoder(schema.clone())))
}

impl Encoder for JsonEncoder {
    fn encode(&self, values: &dyn Array, row: usize, out: &mut Vec<u8>) -> Written {
        let values = match values.as_struct_opt().map(|wrapper| wrapper.columns()) {
            Some([value]) if self.0.is_bare => value,
            _ => values,
        };
        encode(&self.0, self.0.value_type(), values, row, out)
    }
}

/// Appends `array[row]` as a value of `ty`. The array has the type that `arrow_type` gives for it,
/// but a number can be of any type, and text can be bytes.
pub fn encode(schema: &Schema, ty: TypeId, array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Written {
    if is_null(array, row) {
        if array.data_type().is_null()
            && schema.value_branches(&ty).any(|branch| matches!(schema[branch].kind, Kind::Record(_)))
        {
            return Err("a record that contains itself cannot be written whole");
        }
        let is_nullable = schema.null_branch(ty).is_some() || schema.is_free_form(ty);
        return if is_nullable {
            encode_untyped(array, row, out)
        } else {
            Err("it is null, and the column is not nullable")
        };
    }
    match (&schema[ty].kind, array.data_type()) {
        (Kind::Union(_), _) => {
            let mut branches = schema.value_branches(&ty);
            if let (Some(only), None) = (branches.next(), branches.next()) {
                return encode(schema, only, array, row, out);
            }
            let members = array.as_struct_opt().ok_or(WRONG_TYPE)?.columns();
            let mut set = schema.value_branches(&ty).zip(members).filter(|(_, member)| !is_null(member, row));
            match (set.next(), set.next()) {
                (Some((branch, member)), None) => encode(schema, branch, member, row, out),
                _ => Err("exactly one branch of a union must be set"),
            }
        }
        (Kind::Record(fields), DataType::Struct(members)) if fields.len() == members.len() => {
            let is_left_out = |field: &Field, member: &dyn Array| {
                if holds_other_keys(field) {
                    member.is_null(row) || member.as_map_opt().is_some_and(|map| map.value_length(row) == 0)
                } else {
                    omits_null(&schema[field.ty]) && member.is_null(row)
                }
            };
            let members = fields.iter().zip(array.as_struct().columns());
            let members = members.filter(|(field, member)| !is_left_out(field, member));
            enclosed(*b"{}", members, out, |(field, member), out| {
                if !holds_other_keys(field) {
                    key(&field.name, out);
                    return encode(schema, field.ty, member, row, out);
                }
                // The map's entries stand among the object's own.
                let opening = out.len();
                encode(schema, field.ty, member, row, out)?;
                out.remove(opening);
                out.pop();
                Ok(())
            })
        }
        (Kind::Record(_), DataType::Binary) => {
            out.extend_from_slice(array.as_binary::<i32>().value(row));
            Ok(())
        }
        (Kind::Array(item), DataType::List(_)) => {
            let list = array.as_list::<i32>();
            enclosed(*b"[]", item_range(list.value_offsets(), row), out, |index, out| {
                encode(schema, *item, list.values(), index, out)
            })
        }
        (Kind::Map(value), DataType::Map(..)) => {
            map(array, row, out, |values, entry, out| encode(schema, *value, values, entry, out))
        }
        (kind @ (Kind::String | Kind::Enum(_)), DataType::Utf8) => {
            let text = array.as_string::<i32>().value(row);
            match kind {
                _ if schema[ty].logical == Logical::Json => match syntax::check(text, MAX_NESTING) {
                    Ok(()) => {
                        out.extend_from_slice(text.as_bytes());
                        Ok(())
                    }
                    // A step behind a join sees stored JSON as text, and may have written other text there.
                    Err(_) if schema[ty].detail.get::<StoredJson>().is_some() => encode_untyped(array, row, out),
                    Err(_) => Err("it is not JSON"),
                },
                _ if allows_text(&schema[ty], text) => encode_untyped(array, row, out),
                Kind::String => Err("it is not a UUID"),
                _ => Err("it is not one of the enum's symbols"),
            }
        }
        (Kind::Fixed(size), DataType::Binary) if *size != array.as_binary::<i32>().value(row).len() => {
            Err("its length is not the column's fixed size")
        }
        (_, DataType::Binary) if schema[ty].spelling == Spelling::CodePoints => {
            code_points(array.as_binary::<i32>().value(row), out);
            Ok(())
        }
        (_, given) if given.is_decimal() && schema[ty].spelling == Spelling::CodePoints => {
            let start = out.len();
            encode_untyped(array, row, out).map(|()| respell(&schema[ty], start, out))
        }
        _ if schema[ty].spelling == Spelling::Connect => encode_connect(array, row, out),
        (Kind::Float | Kind::Double, _) if let Some(word) = non_finite(schema, array, row) => {
            out.extend_from_slice(word.as_bytes());
            Ok(())
        }
        (Kind::Boolean, DataType::Boolean)
        | (Kind::Float | Kind::Double, DataType::Float32 | DataType::Float64)
        | (Kind::Bytes | Kind::BareBytes | Kind::Fixed(_) | Kind::String, DataType::Binary) => {
            encode_untyped(array, row, out)
        }
        (Kind::Double, given) if given.is_numeric() => encode_untyped(array, row, out),
        (Kind::Int | Kind::Long, given) if given.is_integer() || given.is_temporal() => encode_untyped(array, row, out),
        (_, given) if given.is_decimal() && matches!(schema[ty].logical, Logical::Decimal { .. }) => {
            encode_untyped(array, row, out)
        }
        _ => Err(WRONG_TYPE),
    }
}

/// Appends a decimal or a time as Connect's `JsonConverter` does.
fn encode_connect(array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Written {
    let ticks = match array.data_type() {
        DataType::Decimal128(..) | DataType::Decimal256(..) => {
            let narrow = array.as_primitive_opt::<Decimal128Type>().map(|narrow| i256::from_i128(narrow.value(row)));
            let unscaled = narrow.unwrap_or_else(|| array.as_primitive::<Decimal256Type>().value(row));
            base64(&to_bytes(unscaled, 1), out);
            return Ok(());
        }
        DataType::Date32 => array.as_primitive::<Date32Type>().value(row).into(),
        DataType::Time32(TimeUnit::Millisecond) => array.as_primitive::<Time32MillisecondType>().value(row).into(),
        DataType::Timestamp(TimeUnit::Millisecond, _) => array.as_primitive::<TimestampMillisecondType>().value(row),
        _ => return Err(WRONG_TYPE),
    };
    out.extend(ticks.to_string().bytes());
    Ok(())
}

/// Returns the word for a float that is not finite, if the schema allows one.
fn non_finite(schema: &Schema, array: &dyn Array, row: usize) -> Option<&'static str> {
    schema.detail.get::<WritesNonFinite>()?;
    let number = match array.as_primitive_opt::<Float32Type>() {
        Some(floats) => floats.value(row).into(),
        None => array.as_primitive_opt::<Float64Type>()?.value(row),
    };
    non_finite_word(number)
}
