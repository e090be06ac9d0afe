//! Builds a column from a field's default, for records whose schema lacks the field.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use serde_json::Value;

use super::column;
use super::error::spend;
use super::scan::ValueSpan;
use crate::codec::common::builder::ColumnBuilder;
use crate::schema::model::{Kind, Schema, TypeId};
use crate::wire::varint;

/// The deepest that a default may nest. Defaults of a record's fields can refer to each other without end.
const MAX_DEPTH: usize = 16;

/// The most that a default may come to, in bytes and in steps.
const BUDGET: usize = 1 << 20;

/// Returns an array of one row that holds `default`, or null where it is missing or invalid for `ty`.
pub fn default_column(schema: &Schema, ty: TypeId, data_type: &DataType, default: Option<&Value>) -> Option<ArrayRef> {
    let mut builder = ColumnBuilder::new(data_type, 1);
    let mut datum = Vec::new();
    match default.and_then(|default| write(schema, ty, default, MAX_DEPTH, &mut BUDGET.clone(), &mut datum)) {
        Some(()) => {
            let span = ValueSpan { row: 0, start: 0, end: datum.len() as u32, ty, label: 0 };
            column::append(&mut builder, schema, &datum, &span, &mut BUDGET.clone()).ok()?;
        }
        None => builder.append_null(),
    }
    builder.finish().ok()
}

fn write(schema: &Schema, ty: TypeId, json: &Value, depth: usize, budget: &mut usize, out: &mut Vec<u8>) -> Option<()> {
    let depth = depth.checked_sub(1)?;
    spend(budget, 1 + json.as_str().map_or(0, str::len)).ok()?;
    match &schema[ty].kind {
        Kind::Null => json.as_null()?,
        Kind::Boolean => out.push(json.as_bool()?.into()),
        Kind::Int => varint::write(out, i32::try_from(json.as_i64()?).ok()?.into()),
        Kind::Long => varint::write(out, json.as_i64()?),
        Kind::Float => out.extend((json.as_f64()? as f32).to_le_bytes()),
        Kind::Double => out.extend(json.as_f64()?.to_le_bytes()),
        Kind::String => varint::write_prefixed(out, json.as_str()?.as_bytes()),
        // Bytes are written as the code points 0 to 255.
        kind @ (Kind::Bytes | Kind::BareBytes | Kind::Fixed(_)) => {
            let bytes: Vec<u8> = json.as_str()?.chars().map(|point| point.try_into().ok()).collect::<Option<_>>()?;
            super::encode::bytes(kind, &bytes, out).ok()?;
        }
        Kind::Enum(symbols) => varint::write(out, symbols.iter().position(|symbol| json == symbol)? as i64),
        Kind::Array(item) => {
            for json in json.as_array()? {
                varint::write(out, 1);
                write(schema, *item, json, depth, budget, out)?;
            }
            out.push(0);
        }
        Kind::Map(value) => {
            for (key, json) in json.as_object()? {
                varint::write(out, 1);
                varint::write_prefixed(out, key.as_bytes());
                write(schema, *value, json, depth, budget, out)?;
            }
            out.push(0);
        }
        Kind::Union(branches) => {
            let start = out.len();
            branches.iter().enumerate().find_map(|(index, branch)| {
                out.truncate(start);
                varint::write(out, index as i64);
                write(schema, *branch, json, depth, budget, out)
            })?;
        }
        Kind::Record(fields) => {
            let members = json.as_object()?;
            for field in fields {
                write(schema, field.ty, members.get(&field.name).or(field.default.as_ref())?, depth, budget, out)?;
            }
        }
    }
    Some(())
}
