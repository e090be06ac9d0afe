//! Defaults as they are written in JSON records. A model holds them as Avro writes them.

use arrow::datatypes::{Decimal256Type, DecimalType, i256};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::schema::model::{Kind, Logical, Schema, Spelling, TypeId};

/// The most steps for one default. Each branch of a union is tried, at each level of a default.
const MAX_STEPS: usize = 100_000;

/// Returns a default as a JSON record writes it, or `None` if it is no value of its type, as registries hold many such.
/// A decimal becomes a string, to stay exact, and times stay integers.
pub fn json_default(schema: &Schema, ty: TypeId, default: &Value) -> Option<Value> {
    convert(schema, ty, default, false, &mut MAX_STEPS.clone())
}

/// Returns what [`json_default`] does, but with code points for the types that read nothing else.
pub fn readable_default(schema: &Schema, ty: TypeId, default: &Value) -> Option<Value> {
    convert(schema, ty, default, true, &mut MAX_STEPS.clone())
}

fn convert(schema: &Schema, ty: TypeId, default: &Value, is_read: bool, steps: &mut usize) -> Option<Value> {
    *steps = steps.checked_sub(1)?;
    let fits = match (&schema[ty].kind, default) {
        _ if schema[ty].logical == Logical::Json => true,
        (Kind::Union(branches), _) => {
            return branches.iter().find_map(|branch| convert(schema, *branch, default, is_read, steps));
        }
        (Kind::Array(item), Value::Array(items)) => {
            return items.iter().map(|each| convert(schema, *item, each, is_read, steps)).collect();
        }
        (Kind::Map(inner), Value::Object(members)) => {
            return members
                .iter()
                .map(|(key, each)| Some((key, convert(schema, *inner, each, is_read, steps)?)))
                .collect();
        }
        (Kind::Record(fields), Value::Object(members)) => {
            let given = fields.iter().filter_map(|field| Some((field, members.get(&field.name)?)));
            return given
                .map(|(field, each)| Some((&field.name, convert(schema, field.ty, each, is_read, steps)?)))
                .collect();
        }
        (_, Value::String(_)) if is_read && schema[ty].spelling == Spelling::CodePoints => true,
        (Kind::Bytes | Kind::BareBytes | Kind::Fixed(_), Value::String(points)) => {
            let bytes: Vec<u8> = points.chars().map(|point| point.try_into().ok()).collect::<Option<_>>()?;
            let Logical::Decimal { precision, scale } = schema[ty].logical else {
                return Some(BASE64_STANDARD.encode(bytes).into());
            };
            let mut wide = [if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 }; 32];
            wide[32_usize.checked_sub(bytes.len())?..].copy_from_slice(&bytes);
            let unscaled = i256::from_be_bytes(wide);
            let fits = Decimal256Type::is_valid_decimal_precision(unscaled, precision);
            return fits.then(|| format!("{unscaled}e-{scale}").into());
        }
        (Kind::Enum(symbols), Value::String(symbol)) => symbols.contains(symbol),
        (Kind::Int, _) => default.as_i64().is_some_and(|number| i32::try_from(number).is_ok()),
        (Kind::Long, _) if schema[ty].logical == Logical::Unsigned => default.is_u64(),
        (Kind::Long, _) => {
            default.is_i64() || default.as_f64().is_some_and(|number| number.fract() == 0.0 && number.abs() < 1e15)
        }
        (Kind::Null, Value::Null) | (Kind::Boolean, Value::Bool(_)) | (Kind::String, Value::String(_)) => true,
        (Kind::Float | Kind::Double, Value::Number(_)) => true,
        _ => false,
    };
    fits.then(|| default.clone())
}
