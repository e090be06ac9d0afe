//! Reads a string, number or boolean as a value of a declared type.

use arrow::datatypes::{Decimal256Type, DecimalType, i256};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};

use super::time;
use crate::codec::common::encoder::is_uuid;
use crate::codec::json::text::error::{Checked, JsonError};
use crate::codec::json::text::syntax::{self, NON_FINITE, unquote};
use crate::schema::model::{Kind, Logical, Type, Unit};

pub enum Scalar<'a> {
    Boolean(bool),
    Int(i32),
    /// A long, or the bits of an unsigned one.
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal(i256),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// The buffers for a value that must be unescaped or decoded, and so is no slice of the datum.
#[derive(Default)]
pub struct Scratch {
    pub text: String,
    bytes: Vec<u8>,
}

/// Reads a scalar as a value of `ty`. An enum reads as any string, as the symbol matters only to what writes it.
#[inline]
pub fn read<'a>(ty: &Type, json: &'a str, scratch: &'a mut Scratch) -> Checked<Scalar<'a>> {
    match syntax::byte(json.as_bytes(), 0) {
        _ if ty.logical == Logical::Json => Ok(Scalar::Text(json)),
        b'"' => from_text(ty, unquote(json, &mut scratch.text), &mut scratch.bytes).ok_or(JsonError::WrongType)?,
        b'N' | b'I' | b'-' if NON_FINITE.contains(&json) => from_non_finite(ty, json),
        b'-' | b'0'..=b'9' => from_number(ty, json),
        first @ (b't' | b'f') if matches!(ty.kind, Kind::Boolean) => Ok(Scalar::Boolean(first == b't')),
        _ => Err(JsonError::WrongType),
    }
}

#[inline]
fn from_text<'a>(ty: &Type, text: &'a str, bytes: &'a mut Vec<u8>) -> Option<Checked<Scalar<'a>>> {
    let ascii = text.as_bytes();
    Some(Ok(match (&ty.kind, ty.logical) {
        (Kind::String | Kind::Enum(_), _) => Scalar::Text(text),
        (_, Logical::Decimal { .. }) => {
            return (syntax::number(ascii, 0) == Ok(text.len())).then(|| from_number(ty, text));
        }
        (_, Logical::Date) => Scalar::Int(time::date(ascii)?),
        (_, Logical::Time(unit @ Unit::Millis)) => Scalar::Int(time::time(ascii, unit)? as i32),
        (_, Logical::Time(unit)) => Scalar::Long(time::time(ascii, unit)?),
        (_, Logical::Timestamp(unit)) => Scalar::Long(time::timestamp(ascii, unit, false)?),
        (_, Logical::LocalTimestamp(unit)) => Scalar::Long(time::timestamp(ascii, unit, true)?),
        (kind @ (Kind::Bytes | Kind::BareBytes | Kind::Fixed(_)), _) => {
            let engine = if text.contains(['-', '_']) { &URL_SAFE_PAD_INDIFFERENT } else { &STANDARD_PAD_INDIFFERENT };
            bytes.clear();
            engine
                .decode_vec(text, bytes)
                .ok()
                .filter(|()| !matches!(kind, Kind::Fixed(size) if *size != bytes.len()))?;
            Scalar::Bytes(bytes)
        }
        _ => return None,
    }))
}

#[inline]
fn from_number(ty: &Type, number: &str) -> Checked<Scalar<'static>> {
    let scalar = match (&ty.kind, ty.logical) {
        (_, Logical::Decimal { precision, scale }) => scaled(number, scale)
            .filter(|unscaled| Decimal256Type::is_valid_decimal_precision(*unscaled, precision))
            .map(Scalar::Decimal),
        (_, Logical::Unsigned) => integer(number).map(|number: u64| Scalar::Long(number.cast_signed())),
        (Kind::Int, _) => integer(number).map(Scalar::Int),
        (Kind::Long, _) => integer(number).map(Scalar::Long),
        (Kind::Float, _) => number.parse().ok().filter(|number: &f32| number.is_finite()).map(Scalar::Float),
        (Kind::Double, _) => number.parse().ok().filter(|number: &f64| number.is_finite()).map(Scalar::Double),
        _ => return Err(JsonError::WrongType),
    };
    scalar.ok_or(JsonError::OutOfRange)
}

#[cold]
fn from_non_finite(ty: &Type, number: &str) -> Checked<Scalar<'static>> {
    let scalar = match (&ty.kind, ty.logical) {
        (Kind::Float, _) => number.parse().ok().map(Scalar::Float),
        (Kind::Double, _) => number.parse().ok().map(Scalar::Double),
        (Kind::Int | Kind::Long, _) | (_, Logical::Decimal { .. }) => None,
        _ => return Err(JsonError::WrongType),
    };
    scalar.ok_or(JsonError::OutOfRange)
}

/// Parses an integer. `1.0` and `1e3` are integers too.
#[inline]
fn integer<T: std::str::FromStr + TryFrom<i128>>(number: &str) -> Option<T> {
    number.parse().ok().or_else(|| scaled(number, 0)?.to_i128()?.try_into().ok())
}

/// Returns a number times ten to the `scale`, if that is whole.
fn scaled(number: &str, scale: u8) -> Option<i256> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let unsigned = mantissa.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    let significant = whole.len() + fraction.len() - digits.clone().rev().take_while(|digit| *digit == b'0').count();
    if significant == 0 {
        return Some(i256::ZERO);
    }
    let shift = i64::from(exponent.parse::<i32>().ok()?) + i64::from(scale) + whole.len() as i64 - significant as i64;
    let mut digits = digits.take(significant).chain(std::iter::repeat_n(b'0', shift.try_into().ok()?));
    // Eighteen digits need no wide arithmetic.
    let head = digits.by_ref().take(18).fold(0, |head, digit| head * 10 + i64::from(digit - b'0'));
    let append =
        |number: i256, digit: u8| number.checked_mul(10_i64.into())?.checked_add(i64::from(digit - b'0').into());
    let magnitude = digits.try_fold(i256::from(head), append)?;
    Some(if number.starts_with('-') { magnitude.wrapping_neg() } else { magnitude })
}

/// Returns whether a string is one that an enum or a UUID can hold. Other types hold any.
pub fn allows_text(ty: &Type, text: &str) -> bool {
    match &ty.kind {
        Kind::Enum(symbols) => symbols.iter().any(|symbol| symbol == text),
        _ => ty.logical != Logical::Uuid || is_uuid(text),
    }
}
