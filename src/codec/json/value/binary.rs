//! Reads and writes the strings that stand for bytes: Base64, and the code points of Avro's JSON encoding.

use arrow::datatypes::{DECIMAL256_MAX_PRECISION, Decimal256Type, DecimalType};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};

use super::encode_untyped::quote;
use crate::codec::common::decimal::unscaled;
use crate::schema::model::connect::ConnectType;
use crate::schema::model::{Kind, Logical, Spelling, Type};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Base64,
    CodePoints,
}

/// Fills `bytes` with those that a string of `ty` stands for, and returns how it has them. `is_wrapped` tells whether
/// the string stands in a union's wrapper, as only Avro's JSON encoding has it.
#[inline]
pub fn decode(ty: &Type, text: &str, is_wrapped: bool, bytes: &mut Vec<u8>) -> Option<Encoding> {
    let is_decimal = matches!(ty.logical, Logical::Decimal { .. });
    let order: &[Encoding] = match ty.spelling {
        Spelling::CodePoints => &[Encoding::CodePoints],
        // Text such as "N/A" or "1,50" must not become a number by accident.
        Spelling::Avro if is_decimal && (is_wrapped || !is_printable(text)) => &[Encoding::CodePoints],
        Spelling::Connect => &[Encoding::Base64],
        _ if is_decimal => &[],
        Spelling::Avro if is_wrapped => &[Encoding::CodePoints, Encoding::Base64],
        Spelling::Avro => &[Encoding::Base64, Encoding::CodePoints],
        _ => &[Encoding::Base64],
    };
    order.iter().copied().find(|encoding| {
        bytes.clear();
        let is_decoded = match encoding {
            Encoding::Base64 if text.contains(['-', '_']) => URL_SAFE_PAD_INDIFFERENT.decode_vec(text, bytes).is_ok(),
            Encoding::Base64 => STANDARD_PAD_INDIFFERENT.decode_vec(text, bytes).is_ok(),
            Encoding::CodePoints => text.chars().all(|point| u8::try_from(point).map(|byte| bytes.push(byte)).is_ok()),
        };
        is_decoded && !matches!(ty.kind, Kind::Fixed(size) if size != bytes.len())
    })
}

/// Returns the digits of a Connect decimal that stands in Base64 where its JSON Schema declares a number.
pub fn connect_digits(ty: &Type, text: &str) -> Option<String> {
    let Some(ConnectType::Decimal { scale, .. }) = ty.connect.filter(|_| ty.masked_form.is_some()) else { return None };
    let bytes = STANDARD_PAD_INDIFFERENT.decode(text).ok().filter(|bytes| !bytes.is_empty())?;
    let unscaled = unscaled(&bytes, DECIMAL256_MAX_PRECISION)?;
    Some(Decimal256Type::format_decimal(unscaled, DECIMAL256_MAX_PRECISION, scale.try_into().ok()?))
}

fn is_printable(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// Writes a string with a code point for each byte.
pub fn code_points(bytes: &[u8], out: &mut Vec<u8>) {
    quote(&bytes.iter().copied().map(char::from).collect::<String>(), out);
}
