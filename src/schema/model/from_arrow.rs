//! The types of columns that start out as Arrow arrays: the results of expressions, and Arrow input.

use arrow::datatypes::{DataType, FieldRef, TimeUnit};

use super::arrow_type::{JSON_KEY, NUMBER_KEY};
use super::{Detail, Field, Kind, Logical, Schema, StoredJson, StoredNumber, Type, TypeId, Unit, identifier};

/// Adds the union of null and the type that holds `data_type`, for the column `name`.
pub fn nullable_type(schema: &mut Schema, name: &str, data_type: &DataType) -> Result<TypeId, String> {
    let branches = vec![add(schema, "null", Kind::Null, Logical::None), value_type(schema, name, data_type)?];
    Ok(add(schema, "union", Kind::Union(branches), Logical::None))
}

/// Adds the nullable type of a field, with what `annotated_arrow_type` has noted on it.
fn field_type(schema: &mut Schema, name: &str, field: &FieldRef) -> Result<TypeId, String> {
    let nullable = nullable_type(schema, name, field.data_type())?;
    if field.metadata().contains_key(JSON_KEY) && field.data_type().is_string() {
        let text = schema.branches(&nullable)[1];
        schema.types[text as usize].detail = Detail::new(StoredJson);
    }
    Ok(nullable)
}

fn add(schema: &mut Schema, name: &str, kind: Kind, logical: Logical) -> TypeId {
    schema.add(Type { is_derived: true, ..Type::new(name, kind, logical) })
}

pub(super) fn value_type(schema: &mut Schema, column: &str, data_type: &DataType) -> Result<TypeId, String> {
    use DataType as Arrow;
    let (name, kind, logical) = match data_type {
        Arrow::Boolean => ("boolean", Kind::Boolean, Logical::None),
        Arrow::Int8 | Arrow::Int16 | Arrow::Int32 | Arrow::UInt8 | Arrow::UInt16 => ("int", Kind::Int, Logical::None),
        Arrow::Int64 | Arrow::UInt32 => ("long", Kind::Long, Logical::None),
        Arrow::UInt64 => ("long", Kind::Long, Logical::Unsigned),
        Arrow::Float16 | Arrow::Float32 => ("float", Kind::Float, Logical::None),
        Arrow::Float64 => ("double", Kind::Double, Logical::None),
        Arrow::Null | Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => ("string", Kind::String, Logical::None),
        binary if binary.is_binary() => ("bytes", Kind::Bytes, Logical::None),
        Arrow::Decimal32(precision, scale @ 0..)
        | Arrow::Decimal64(precision, scale @ 0..)
        | Arrow::Decimal128(precision, scale @ 0..)
        | Arrow::Decimal256(precision, scale @ 0..) => {
            ("bytes", Kind::Bytes, Logical::Decimal { precision: *precision, scale: *scale as u8 })
        }
        Arrow::Date32 | Arrow::Date64 => ("int", Kind::Int, Logical::Date),
        Arrow::Time32(_) => ("int", Kind::Int, Logical::Time(Unit::Millis)),
        Arrow::Time64(_) => ("long", Kind::Long, Logical::Time(Unit::Micros)),
        Arrow::Timestamp(unit, zone) => {
            let unit = match unit {
                TimeUnit::Second | TimeUnit::Millisecond => Unit::Millis,
                TimeUnit::Microsecond => Unit::Micros,
                TimeUnit::Nanosecond => Unit::Nanos,
            };
            ("long", Kind::Long, if zone.is_some() { Logical::Timestamp(unit) } else { Logical::LocalTimestamp(unit) })
        }
        Arrow::Dictionary(_, values) => return value_type(schema, column, values),
        Arrow::List(item) | Arrow::LargeList(item) | Arrow::FixedSizeList(item, _) => {
            ("array", Kind::Array(field_type(schema, column, item)?), Logical::None)
        }
        Arrow::Map(entries, _)
            if let Arrow::Struct(entry) = entries.data_type()
                && let [_, value] = &entry[..] =>
        {
            ("map", Kind::Map(field_type(schema, column, value)?), Logical::None)
        }
        Arrow::Struct(members) => {
            let field = |member: &FieldRef| {
                let ty = field_type(schema, member.name(), member)?;
                let number = member.metadata().get(NUMBER_KEY).and_then(|number| number.parse().ok());
                let detail = number.map(|number| Detail::new(StoredNumber(number))).unwrap_or_default();
                Ok(Field { detail, default: Some(serde_json::Value::Null), ..Field::new(member.name(), ty) })
            };
            let fields = members.iter().map(field).collect::<Result<_, String>>()?;
            let mut name = identifier(column);
            name[..1].make_ascii_uppercase();
            return Ok(add(schema, &name, Kind::Record(fields), Logical::None));
        }
        other => return Err(format!("`{column}` is of type {other}, which no record format has; cast it")),
    };
    Ok(add(schema, name, kind, logical))
}
