//! Writes an Arrow value of any type as JSON.

use std::io::Write;
use std::ops::Range;

use arrow::array::{
    Array, AsArray, OffsetSizeTrait, downcast_dictionary_array, downcast_integer_array, downcast_temporal_array,
};
use arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, Field, Float16Type, Float32Type,
    Float64Type,
};
use arrow::util::display::array_value_to_string;
use base64::prelude::{BASE64_STANDARD, Engine};
use weir_sql::Mark;

use super::time::{write_date, write_time, write_timestamp};
use crate::codec::EncodeError;
use crate::codec::common::encoder::is_null;
use crate::codec::common::time::ticks_per_second;
use crate::codec::json::text::syntax::{check, plain_run};

const NO_JSON_FORM: EncodeError = "JSON has no spelling for its type";

/// The deepest nesting of text that is written as it is. It keeps the check within any thread's stack.
pub const MAX_NESTING: usize = 500;

pub type Written = Result<(), EncodeError>;

pub fn encode_untyped(array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Written {
    if is_null(array, row) {
        out.extend_from_slice(b"null");
        return Ok(());
    }
    let list = |field: &Field, items: &dyn Array, range, out: &mut Vec<u8>| {
        enclosed(*b"[]", range, out, |item, out| part(field, items, item, out))
    };
    match array.data_type() {
        DataType::Boolean => out.extend_from_slice(if array.as_boolean().value(row) { b"true" } else { b"false" }),
        DataType::Utf8 => quote(array.as_string::<i32>().value(row), out),
        DataType::LargeUtf8 => quote(array.as_string::<i64>().value(row), out),
        DataType::Utf8View => quote(array.as_string_view().value(row), out),
        DataType::Binary => base64(array.as_binary::<i32>().value(row), out),
        DataType::LargeBinary => base64(array.as_binary::<i64>().value(row), out),
        DataType::BinaryView => base64(array.as_binary_view().value(row), out),
        DataType::FixedSizeBinary(_) => base64(array.as_fixed_size_binary().value(row), out),
        DataType::Float16 => float(array.as_primitive::<Float16Type>().value(row).to_f32(), out)?,
        DataType::Float32 => float(array.as_primitive::<Float32Type>().value(row), out)?,
        DataType::Float64 => float(array.as_primitive::<Float64Type>().value(row), out)?,
        DataType::Decimal32(_, scale) => decimal(array.as_primitive::<Decimal32Type>().value(row), *scale, out)?,
        DataType::Decimal64(_, scale) => decimal(array.as_primitive::<Decimal64Type>().value(row), *scale, out)?,
        DataType::Decimal128(_, scale) => decimal(array.as_primitive::<Decimal128Type>().value(row), *scale, out)?,
        DataType::Decimal256(_, scale) => decimal(array.as_primitive::<Decimal256Type>().value(row), *scale, out)?,
        DataType::Date32 | DataType::Date64 | DataType::Time32(_) | DataType::Time64(_) | DataType::Timestamp(..) => {
            temporal(array, row, out)?
        }
        DataType::Duration(_) | DataType::Interval(_) => {
            quote(&array_value_to_string(array, row).map_err(|_| NO_JSON_FORM)?, out)
        }
        DataType::List(item) => {
            list(item, array.as_list::<i32>().values(), item_range(array.as_list::<i32>().value_offsets(), row), out)?
        }
        DataType::LargeList(item) => {
            list(item, array.as_list::<i64>().values(), item_range(array.as_list::<i64>().value_offsets(), row), out)?
        }
        DataType::FixedSizeList(item, _) => {
            let items = array.as_fixed_size_list().value(row);
            list(item, &items, 0..items.len(), out)?
        }
        DataType::Map(..) => map(array, row, out, encode_untyped)?,
        DataType::Struct(fields) => {
            enclosed(*b"{}", fields.iter().zip(array.as_struct().columns()), out, |(field, member), out| {
                key(field.name(), out);
                part(field, member, row, out)
            })?
        }
        DataType::Dictionary(..) => downcast_dictionary_array!(
            array => encode_untyped(array.values(), array.key(row).ok_or(NO_JSON_FORM)?, out)?,
            _ => return Err(NO_JSON_FORM)
        ),
        _ => downcast_integer_array!(
            array => serde_json::to_writer(out, &array.value(row)).map_err(|_| NO_JSON_FORM)?,
            _ => return Err(NO_JSON_FORM)
        ),
    }
    Ok(())
}

/// Writes an item or a member. One that was read as JSON text is written as that, unless a function has made it other text.
fn part(field: &Field, array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Written {
    match array.as_string_opt::<i32>().filter(|texts| texts.is_valid(row) && Mark::Json.is_on(field)) {
        Some(texts) if check(texts.value(row), MAX_NESTING).is_ok() => {
            out.extend_from_slice(texts.value(row).as_bytes());
            Ok(())
        }
        _ => encode_untyped(array, row, out),
    }
}

pub fn item_range<Offset: OffsetSizeTrait>(offsets: &[Offset], row: usize) -> Range<usize> {
    offsets[row].as_usize()..offsets[row + 1].as_usize()
}

/// Writes the members between brackets, with commas.
pub fn enclosed<T>(
    [opening, closing]: [u8; 2],
    members: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Written,
) -> Written {
    out.push(opening);
    for (index, member) in members.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(member, out)?;
    }
    out.push(closing);
    Ok(())
}

pub fn map(
    array: &dyn Array,
    row: usize,
    out: &mut Vec<u8>,
    value: impl Fn(&dyn Array, usize, &mut Vec<u8>) -> Written,
) -> Written {
    let map = array.as_map();
    enclosed(*b"{}", item_range(map.value_offsets(), row), out, |entry, out| {
        let start = out.len();
        encode_untyped(map.keys(), entry, out)?;
        // A key that is no string becomes the string of its JSON.
        if out[start] != b'"' {
            let json = out.split_off(start);
            quote(&String::from_utf8_lossy(&json), out);
        }
        out.push(b':');
        value(map.values(), entry, out)
    })
}

pub fn key(name: &str, out: &mut Vec<u8>) {
    quote(name, out);
    out.push(b':');
}

pub fn quote(text: &str, out: &mut Vec<u8>) {
    let mut rest = text.as_bytes();
    out.push(b'"');
    loop {
        let (plain, special) = rest.split_at(plain_run(rest, 0));
        out.extend_from_slice(plain);
        let Some((special, after)) = special.split_first() else { return out.push(b'"') };
        match special {
            b'"' | b'\\' => out.extend([b'\\', *special]),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            _ => out.extend([
                b'\\',
                b'u',
                b'0',
                b'0',
                b'0' + (special >> 4),
                b"0123456789abcdef"[usize::from(special & 15)],
            ]),
        }
        rest = after;
    }
}

/// A short text is checked and copied as so many bytes, with vector instructions and no branch on its length.
const WINDOW: usize = 32;

/// Does what [`quote`] does, for the first `length` of `bytes`. Returns `None` if they are not UTF-8.
#[inline(always)]
pub fn quote_unchecked(bytes: &[u8], length: usize, out: &mut Vec<u8>) -> Option<()> {
    let Some(window) = bytes.first_chunk().filter(|window| starts_plain(window, length)) else {
        return str::from_utf8(bytes.get(..length)?).ok().map(|text| quote(text, out));
    };
    let end = out.len() + 1 + length;
    out.push(b'"');
    out.extend_from_slice(window);
    out.truncate(end);
    out.push(b'"');
    Some(())
}

/// Returns whether a window has `length` bytes at its start that are ASCII and need no escape.
#[inline(always)]
fn starts_plain(window: &[u8; WINDOW], length: usize) -> bool {
    const MASKS: &[u8] = [[1; WINDOW], [0; WINDOW]].as_flattened();
    let is_special = |byte: u8| ((byte as i8) < 0x20) | (byte == b'"') | (byte == b'\\');
    WINDOW.checked_sub(length).is_some_and(|spare| {
        let masked = window.iter().zip(&MASKS[spare..spare + WINDOW]);
        masked.fold(0, |found, (byte, mask)| found | u8::from(is_special(*byte)) & mask) == 0
    })
}

pub fn base64(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    let written = BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).unwrap_or(0);
    out.truncate(start + written);
    out.push(b'"');
}

pub fn float<T: Into<f64> + Copy + serde::Serialize>(number: T, out: &mut Vec<u8>) -> Written {
    if let Some(word) = non_finite_word(number.into()) {
        quote(word, out);
        return Ok(());
    }
    serde_json::to_writer(out, &number).map_err(|_| NO_JSON_FORM)
}

/// Returns the word for a number that is not finite.
#[inline]
pub fn non_finite_word(number: f64) -> Option<&'static str> {
    match number {
        _ if number.is_finite() => None,
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => Some("NaN"),
    }
}

pub fn decimal(unscaled: impl std::fmt::Display, scale: i8, out: &mut Vec<u8>) -> Written {
    let start = out.len();
    write!(out, "{unscaled}").map_err(|_| NO_JSON_FORM)?;
    let fraction_digits @ 1.. = usize::try_from(scale).unwrap_or(0) else {
        return if scale == 0 { Ok(()) } else { write!(out, "e{}", scale.unsigned_abs()).map_err(|_| NO_JSON_FORM) };
    };
    let digits = start + usize::from(out[start] == b'-');
    let missing = (fraction_digits + 1).saturating_sub(out.len() - digits);
    out.splice(digits..digits, std::iter::repeat_n(b'0', missing));
    out.insert(out.len() - fraction_digits, b'.');
    Ok(())
}

fn temporal(array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Written {
    fn widen(value: impl Into<i64>) -> i64 {
        value.into()
    }
    let value = downcast_temporal_array!(array => widen(array.value(row)), _ => return Err(NO_JSON_FORM));
    time(value, array.data_type(), out)
}

/// Writes a date, a time or a timestamp of this type.
pub fn time(value: i64, data_type: &DataType, out: &mut Vec<u8>) -> Written {
    out.push(b'"');
    match data_type {
        DataType::Timestamp(unit, zone) => write_timestamp(value, ticks_per_second(*unit), zone.is_none(), out),
        DataType::Time32(unit) | DataType::Time64(unit) => write_time(value, ticks_per_second(*unit), out),
        DataType::Date64 => write_date(value.div_euclid(86_400_000), out),
        _ => write_date(value, out),
    }?;
    out.push(b'"');
    Ok(())
}
