//! Lossless casts between Arrow types.

use arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type};
use weir_sql::normalize_floats;

/// Casts values, or returns `None` if any would change: Arrow's cast alone truncates 10.5 to 10 and rounds decimals.
/// Floats take the nearest value, and times are truncated to the column's unit.
pub fn checked_cast(values: ArrayRef, target: &DataType) -> Option<ArrayRef> {
    let source = values.data_type();
    if source == target {
        // A sum of decimals can outgrow the widest precision, and keep its type.
        match *target {
            DataType::Decimal128(precision, _) => {
                values.as_primitive::<Decimal128Type>().validate_decimal_precision(precision).ok()?
            }
            DataType::Decimal256(precision, _) => {
                values.as_primitive::<Decimal256Type>().validate_decimal_precision(precision).ok()?
            }
            _ => {}
        }
        return Some(values);
    }
    let cast = |array: &dyn Array, to: &DataType| {
        cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).ok()
    };
    if source.is_floating() && target.is_decimal() {
        // Arrow's cast would show the float's binary error as digits.
        let converted = cast(&cast(&values, &DataType::Utf8)?, target)?;
        let round_trip = cast(&cast(&converted, &DataType::Utf8)?, source)?;
        return equal(&normalize_floats(&values), &round_trip).then_some(converted);
    }
    let converted = cast(&values, target)?;
    let is_exact = match target {
        DataType::Float16 | DataType::Float32 if source.is_numeric() => {
            let before = cast(&values, &DataType::Float64)?;
            let after = cast(&converted, &DataType::Float64)?;
            let mut pairs = before.as_primitive::<Float64Type>().iter().zip(after.as_primitive::<Float64Type>());
            pairs.all(|(wide, narrow)| wide.map(f64::is_finite) == narrow.map(f64::is_finite))
        }
        DataType::Decimal128(..) | DataType::Decimal256(..) if source.is_string() => {
            // This type is wide enough to show the digits that the column's scale would lose.
            let wide = DataType::Decimal256(76, 38);
            equal(&cast(&values, &wide)?, &cast(&converted, &wide)?)
        }
        _ if target.is_floating() || target.is_string() => true,
        _ if source.is_numeric() || source.is_nested() => match cast(&converted, source) {
            // Floats are compared as numbers, for which -0.0 is 0.0.
            Some(round_trip) if source.is_floating() => {
                let before = cast(&values, &DataType::Float64)?;
                let after = cast(&round_trip, &DataType::Float64)?;
                before.as_primitive::<Float64Type>().iter().eq(after.as_primitive::<Float64Type>())
            }
            Some(round_trip) => equal(&values, &round_trip),
            // There is no cast back to the null type, as in an empty list.
            None => children_fit(&values, target),
        },
        _ => true,
    };
    is_exact.then_some(converted)
}

/// Returns whether each child array of a nested array can be cast without loss.
fn children_fit(values: &ArrayRef, target: &DataType) -> bool {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    let fits = |child: ArrayRef, target: &DataType| checked_cast(child, target).is_some();
    match (values.data_type(), target) {
        (Struct(_), Struct(fields)) => {
            // Arrow's cast matches fields by name if it can, and otherwise by position.
            let members = values.as_struct();
            let by_name: Option<Vec<_>> =
                fields.iter().map(|field| members.column_by_name(field.name()).cloned()).collect();
            let members = by_name.unwrap_or_else(|| members.columns().to_vec());
            members.into_iter().zip(fields).all(|(member, field)| fits(member, field.data_type()))
        }
        (List(_), List(item) | LargeList(item) | FixedSizeList(item, _)) => {
            let list = values.as_list::<i32>();
            fits(used_items(list.offsets(), list.values()).1, item.data_type())
        }
        (Map(..), Map(entry, _)) if let Struct(fields) = entry.data_type() => {
            let map = values.as_map();
            fits(used_items(map.offsets(), map.values()).1, fields[1].data_type())
        }
        _ => false,
    }
}

fn equal(one: &dyn Array, other: &dyn Array) -> bool {
    make_comparator(one, other, Default::default())
        .is_ok_and(|compare| (0..one.len()).all(|row| compare(row, row).is_eq()))
}

/// Returns the offsets and items that a sliced list refers to.
///
/// A slice keeps the items of the whole list, so an item that fails a cast may belong to none of its rows.
pub fn used_items(offsets: &OffsetBuffer<i32>, items: &ArrayRef) -> (OffsetBuffer<i32>, ArrayRef) {
    let first = offsets[0] as usize;
    let last = offsets[offsets.len() - 1] as usize;
    (OffsetBuffer::from_lengths(offsets.lengths()), items.slice(first, last - first))
}
