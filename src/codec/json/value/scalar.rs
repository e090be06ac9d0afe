//! Reads a string, number or boolean as a value of a declared type.

use arrow::datatypes::{Decimal256Type, DecimalType, i256};

use super::binary::{self, Encoding};
use super::{time, well_known};
use crate::codec::common::decimal::unscaled;
use crate::codec::common::encoder::is_uuid;
use crate::codec::json::text::error::{Checked, JsonError};
use crate::codec::json::text::flaws::is_lossy;
use crate::codec::json::text::syntax::{self, NON_FINITE, is_number, unquote};
use crate::schema::model::{Kind, Logical, Spelling, Type, Unit};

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

impl Scratch {
    /// Returns the bytes of a string of `ty`, if it has them as code points.
    pub fn code_points(&mut self, ty: &Type, quoted: &str, is_wrapped: bool) -> Option<&[u8]> {
        if !matches!(ty.spelling, Spelling::Avro | Spelling::CodePoints) {
            return None;
        }
        let encoding = binary::decode(ty, unquote(quoted, &mut self.text), is_wrapped, &mut self.bytes);
        (encoding == Some(Encoding::CodePoints)).then_some(&self.bytes)
    }
}

/// Reads a scalar as a value of `ty`. An enum reads as any string, as the symbol matters only to what writes it.
#[inline]
pub fn read<'a>(ty: &Type, json: &'a str, scratch: &'a mut Scratch) -> Checked<Scalar<'a>> {
    read_branch(ty, json, false, scratch)
}

/// Does what [`read`] does, for a value that may have stood in a union's wrapper.
#[inline]
pub fn read_branch<'a>(ty: &Type, json: &'a str, is_wrapped: bool, scratch: &'a mut Scratch) -> Checked<Scalar<'a>> {
    match syntax::byte(json.as_bytes(), 0) {
        _ if ty.logical == Logical::Json => Ok(Scalar::Text(json)),
        b'"' => match unquote(json, &mut scratch.text) {
            text if is_lossy(json, text) => Err(JsonError::HalfSurrogate),
            text => from_text(ty, text, is_wrapped, &mut scratch.bytes).ok_or(JsonError::WrongType)?,
        },
        b'N' | b'I' | b'-' if NON_FINITE.contains(&json) => from_non_finite(ty, json),
        b'-' | b'0'..=b'9' if matches!(ty.kind, Kind::Enum(_)) => from_enum_number(ty, json, &mut scratch.text),
        b'-' | b'0'..=b'9' => from_number(ty, json),
        first @ (b't' | b'f') if matches!(ty.kind, Kind::Boolean) => Ok(Scalar::Boolean(first == b't')),
        _ => Err(JsonError::WrongType),
    }
}

/// Reads a timestamp whose type has nanoseconds as microseconds, which reach more years.
#[cold]
pub fn read_micros(json: &str, scratch: &mut Scratch) -> Checked<Scalar<'static>> {
    let micros = match json.starts_with('"') {
        true => time::timestamp(unquote(json, &mut scratch.text).as_bytes(), Unit::Micros, false),
        false => is_number(json).then(|| integer(json)).flatten().map(|nanos: i128| nanos.div_euclid(1000)),
    };
    fit_time(micros.ok_or(JsonError::WrongType)?).map(Scalar::Long)
}

#[inline]
fn from_text<'a>(ty: &Type, text: &'a str, is_wrapped: bool, bytes: &'a mut Vec<u8>) -> Option<Checked<Scalar<'a>>> {
    let ascii = text.as_bytes();
    Some(match (&ty.kind, ty.logical) {
        (Kind::String | Kind::Enum(_), _) => Ok(Scalar::Text(text)),
        (_, Logical::Decimal { precision, .. }) => match binary::decode(ty, text, is_wrapped, bytes) {
            Some(_) if !bytes.is_empty() => {
                unscaled(bytes, precision).map(Scalar::Decimal).ok_or(JsonError::OutOfRange)
            }
            _ if ty.spelling != Spelling::CodePoints && is_number(text) => from_number(ty, text),
            _ => return None,
        },
        (_, Logical::Date) => fit_time(time::date(ascii)?.into()).map(Scalar::Int),
        (_, Logical::Time(unit @ Unit::Millis)) => Ok(Scalar::Int(time::time(ascii, unit)? as i32)),
        (_, Logical::Time(unit)) => Ok(Scalar::Long(time::time(ascii, unit)?)),
        (_, Logical::Timestamp(unit)) => fit_time(time::timestamp(ascii, unit, false)?).map(Scalar::Long),
        (_, Logical::LocalTimestamp(unit)) => fit_time(time::timestamp(ascii, unit, true)?).map(Scalar::Long),
        (Kind::Bytes | Kind::BareBytes | Kind::Fixed(_), _) => {
            binary::decode(ty, text, is_wrapped, bytes)?;
            Ok(Scalar::Bytes(bytes))
        }
        (Kind::Double, _) if let Some(digits) = binary::connect_digits(ty, text) => from_number(ty, &digits),
        (Kind::Float | Kind::Double, _) if NON_FINITE.contains(&text) => from_non_finite(ty, text),
        _ => match ty.spelling {
            Spelling::Protobuf | Spelling::Seconds | Spelling::Nanos if is_number(text) => from_number(ty, text),
            Spelling::Seconds => Ok(Scalar::Long(well_known::duration(text)?.0)),
            Spelling::Nanos => Ok(Scalar::Int(well_known::duration(text)?.1)),
            _ => return None,
        },
    })
}

#[inline]
fn fit_time<T: TryFrom<i128>>(time: i128) -> Checked<T> {
    time.try_into().map_err(|_| JsonError::TimeOutOfRange)
}

/// Reads the number of a Protobuf enum as its symbol. A number that an open enum lacks reads as its digits.
fn from_enum_number<'a>(ty: &Type, number: &str, symbol: &'a mut String) -> Checked<Scalar<'a>> {
    let (Kind::Enum(symbols), Spelling::Numbered { numbers, is_open }) = (&ty.kind, &ty.spelling) else {
        return Err(JsonError::WrongType);
    };
    let number: i32 = integer(number).ok_or(JsonError::OutOfRange)?;
    match numbers.iter().zip(symbols).find(|(own, _)| **own == number) {
        Some((_, own)) => symbol.clone_from(own),
        None if *is_open => *symbol = number.to_string(),
        None => return Err(JsonError::OutOfRange),
    }
    Ok(Scalar::Text(symbol))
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
pub fn scaled(number: &str, scale: u8) -> Option<i256> {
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
