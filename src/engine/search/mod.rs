//! Searches a key or a header for a value that a step has hidden.
//!
//! A long value matches at any position. A short one would occur by chance, so it matches only under its own name.

mod json;
mod text;

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use json::connect_payload;
pub use json::is_structured;
use smallvec::SmallVec;
pub use text::may_contain;
use text::{contains, contains_token};

use crate::codec::Scalar;
use crate::wire::varint;

/// The minimum length of a long value, in bytes of text or digits of a number.
pub const LONG: usize = 8;

/// The minimum length of a varint that matches inside other bytes. A shorter one would occur in random bytes.
const LONG_VARINT: usize = 6;

/// The minimum number of nonzero bytes in a long binary value. Bytes that are nearly all zero are a small number.
const LONG_NONZERO_BYTES: usize = 4;

/// A hidden value, with the name of the field that held it.
pub struct Needle<'a> {
    name: &'a str,
    value: Scalar<'a>,
    /// The text of a number or a boolean.
    formatted: Buffer,
}

/// A byte buffer that holds a short formatted value without allocating.
#[derive(Default)]
struct Buffer(SmallVec<[u8; 48]>);

impl Write for Buffer {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

impl Buffer {
    fn of(value: impl std::fmt::Display) -> Self {
        let mut buffer = Self::default();
        write!(buffer, "{value}").expect("the buffer takes any text");
        buffer
    }

    fn base64(bytes: &[u8]) -> Self {
        let mut buffer = Self(smallvec::smallvec![0; bytes.len().div_ceil(3) * 4]);
        BASE64_STANDARD.encode_slice(bytes, &mut buffer.0).expect("there are four characters for three bytes");
        buffer
    }

    fn hex(bytes: &[u8]) -> Self {
        let mut buffer = Self(smallvec::smallvec![0; bytes.len() * 2]);
        hex::encode_to_slice(bytes, &mut buffer.0).expect("there are two digits for each byte");
        buffer
    }

    /// Formats a number with `scale` of its digits after the decimal point.
    fn decimal(unscaled: impl std::fmt::Display, scale: usize) -> Self {
        let mut buffer = Self::of(unscaled);
        if scale > 0 {
            let sign = usize::from(buffer.0.starts_with(b"-"));
            let missing = (scale + 1).saturating_sub(buffer.0.len() - sign);
            buffer.0.insert_many(sign, std::iter::repeat_n(b'0', missing));
            buffer.0.insert(buffer.0.len() - scale, b'.');
        }
        buffer
    }
}

impl<'a> Needle<'a> {
    pub fn new(name: &'a str, value: Scalar<'a>) -> Self {
        let formatted = match value {
            Scalar::Text(_) | Scalar::Bytes(_) => Buffer::default(),
            Scalar::Boolean(flag) => Buffer::of(flag),
            Scalar::Integer(number) => Buffer::of(number),
            // A `float` column has been widened, which adds digits that its writer never prints.
            Scalar::Float(number) if number.fract() != 0.0 && f64::from(number as f32) == number => {
                Buffer::of(number as f32)
            }
            Scalar::Float(number) => Buffer::of(number),
            Scalar::Decimal { unscaled, scale } => match unscaled.to_i128() {
                Some(unscaled) => Buffer::decimal(unscaled, scale.into()),
                None => Buffer::decimal(unscaled, scale.into()),
            },
        };
        Self { name, value, formatted }
    }

    /// Returns the value as text, without trailing zeros in a fraction.
    fn text(&self) -> &[u8] {
        match self.value {
            Scalar::Text(bytes) | Scalar::Bytes(bytes) => bytes,
            Scalar::Decimal { scale: 1.., .. } => {
                let text = &self.formatted.0[..];
                let trailing_zeros = text.iter().rev().take_while(|digit| **digit == b'0').count();
                let text = &text[..text.len() - trailing_zeros];
                text.strip_suffix(b".").unwrap_or(text)
            }
            _ => &self.formatted.0,
        }
    }

    fn is_long(&self) -> bool {
        match self.value {
            Scalar::Boolean(_) => false,
            Scalar::Text(text) => text.len() >= LONG,
            Scalar::Bytes(bytes) => {
                bytes.len() >= LONG && bytes.iter().filter(|byte| **byte != 0).nth(LONG_NONZERO_BYTES - 1).is_some()
            }
            _ => {
                let digits = self.text().iter().filter(|byte| byte.is_ascii_digit());
                digits.skip_while(|digit| **digit == b'0').count() >= LONG
            }
        }
    }

    /// Returns the value as 64 bits, if it is a whole number or the text of one.
    fn integer(&self) -> Option<i64> {
        let number = match self.value {
            Scalar::Integer(number) => number,
            Scalar::Boolean(_) | Scalar::Bytes(_) => return None,
            _ if !matches!(self.text(), [b'1'..=b'9' | b'-', ..] | b"0") => return None,
            _ => str::from_utf8(self.text()).ok()?.parse().ok()?,
        };
        i64::try_from(number).ok().or_else(|| u64::try_from(number).ok().map(u64::cast_signed))
    }

    /// Returns the shortest two's complement of a decimal, which is how Avro and Kafka Connect write it.
    fn unscaled_bytes(&self) -> Option<Buffer> {
        let Scalar::Decimal { unscaled, .. } = self.value else { return None };
        let bytes = unscaled.to_be_bytes();
        let is_padding = |pair: &&[u8]| matches!(pair, [0, 0..=0x7f] | [0xff, 0x80..=0xff]);
        let padding = bytes.windows(2).take_while(is_padding).count();
        Some(Buffer(bytes[padding..].into()))
    }

    /// Returns whether an undecoded key, or a header's value, contains the hidden value.
    pub fn is_in(&self, bytes: &[u8]) -> bool {
        let bytes = connect_payload(bytes).unwrap_or(bytes);
        if self.is_long() {
            return self.is_in_binary(bytes) || json::at_any_escaping(bytes, |text| self.is_in_text(text));
        }
        self.has_member(bytes, |token| self.matches_token(token))
    }

    /// Returns whether JSON, or the text of a Kafka Connect struct, has a non-null field with the hidden field's name.
    pub fn has_namesake_in(&self, bytes: &[u8]) -> bool {
        self.has_member(connect_payload(bytes).unwrap_or(bytes), |token| token != b"null")
    }

    fn has_member(&self, bytes: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> bool {
        !self.name.is_empty()
            && is_structured(bytes)
            && json::at_any_escaping(bytes, |text| json::has_member(text, self.name.as_bytes(), &is_wanted))
    }

    /// Returns whether a header has both the name and the value of the hidden field.
    pub fn is_header(&self, name: &[u8], value: &[u8]) -> bool {
        if !self.is_named(name) {
            return false;
        }
        let value = connect_payload(value).unwrap_or(value);
        let is_binary = match self.value {
            Scalar::Boolean(flag) => value == [u8::from(flag)],
            Scalar::Float(number) => value == number.to_be_bytes() || value == (number as f32).to_be_bytes(),
            _ => self.integer().is_some_and(|number| {
                value == number.to_be_bytes() || i32::try_from(number).is_ok_and(|small| value == small.to_be_bytes())
            }),
        };
        is_binary
            || self.matches_token(value)
            || json::at_any_escaping(value, |text| self.matches_token(json::unquoted(text)))
    }

    /// Returns whether a field of a decoded key contains the hidden value.
    pub fn is_in_field(&self, name: &str, value: Scalar) -> bool {
        let field = Needle::new(name, value);
        self.is_in(field.text()) || self.is_named(name.as_bytes()) && self.matches_token(field.text())
    }

    /// Returns whether an Avro, Protobuf or JSON key may have the hidden value in a field.
    /// This rules out most keys without their schema.
    pub fn may_be_encoded_in(&self, key: &[u8]) -> bool {
        if !matches!(self.value, Scalar::Text(_) | Scalar::Bytes(_) | Scalar::Integer(_)) {
            return true;
        }
        let has_integer = |number: i64| {
            varints(number).iter().any(|varint| contains(key, varint.as_bytes()))
                || contains(key, &number.to_le_bytes()[..4])
                || contains(key, &number.to_be_bytes()[(number.leading_zeros() as usize / 8).min(7)..])
        };
        json::at_any_escaping(key, |key| contains(key, self.text())) || self.integer().is_some_and(has_integer)
    }

    fn is_named(&self, name: &[u8]) -> bool {
        !name.is_empty() && name.eq_ignore_ascii_case(self.name.as_bytes())
    }

    /// Returns whether the whole of `token` is the hidden value.
    fn matches_token(&self, token: &[u8]) -> bool {
        let number = |text: &[u8]| str::from_utf8(text).ok()?.parse::<f64>().ok();
        match self.value {
            _ if token == self.text() => true,
            Scalar::Text(_) => false,
            Scalar::Boolean(_) => token.eq_ignore_ascii_case(self.text()),
            Scalar::Bytes(bytes) => token == &Buffer::base64(bytes).0[..],
            _ if self.unscaled_bytes().is_some_and(|bytes| token == &Buffer::base64(&bytes.0).0[..]) => true,
            // Long numbers that differ can round to one float.
            _ => !self.is_long() && number(token).is_some_and(|token| Some(token) == number(self.text())),
        }
    }

    fn is_in_text(&self, text: &[u8]) -> bool {
        match self.value {
            Scalar::Bytes(bytes) if bytes.len() > text.len() => false,
            _ if contains_token(text, self.text()) => true,
            Scalar::Bytes(bytes) => contains(text, &Buffer::base64(bytes).0) || contains(text, &Buffer::hex(bytes).0),
            // Java prints large doubles in scientific notation.
            Scalar::Float(number) => contains_token(text, &Buffer::of(format_args!("{number:E}")).0),
            Scalar::Decimal { .. } => {
                contains_token(text, &self.formatted.0) || self.has_member(text, |token| self.matches_token(token))
            }
            _ => false,
        }
    }

    fn is_in_binary(&self, bytes: &[u8]) -> bool {
        let has_own_form = match self.value {
            Scalar::Float(number) => contains(bytes, &number.to_be_bytes()) || contains(bytes, &number.to_le_bytes()),
            Scalar::Text(text) => text::uuid_bytes(text).is_some_and(|uuid| contains(bytes, &uuid)),
            _ => self.unscaled_bytes().is_some_and(|unscaled| bytes == &unscaled.0[..]),
        };
        has_own_form || self.integer().is_some_and(|number| has_long_integer(bytes, number))
    }
}

/// Returns whether `bytes` contain a binary encoding of `number`.
///
/// An encoding of fewer than six bytes must be the whole of `bytes`, and must not be alphanumeric text.
fn has_long_integer(bytes: &[u8], number: i64) -> bool {
    let is_whole = |form: &[u8]| bytes == form && !bytes.iter().all(u8::is_ascii_alphanumeric);
    let has_varint = |varint: &Varint| {
        is_whole(varint.as_bytes()) || varint.length >= LONG_VARINT && contains(bytes, varint.as_bytes())
    };
    contains(bytes, &number.to_be_bytes())
        || contains(bytes, &number.to_le_bytes())
        || i32::try_from(number).is_ok_and(|small| is_whole(&small.to_be_bytes()) || is_whole(&small.to_le_bytes()))
        || varints(number).iter().any(has_varint)
}

/// Encodes a number as Protobuf's varint and as Avro's.
fn varints(number: i64) -> [Varint; 2] {
    [Varint::of(number.cast_unsigned()), Varint::of(varint::zigzag(number))]
}

struct Varint {
    bytes: [u8; 10],
    length: usize,
}

impl Varint {
    fn of(number: u64) -> Self {
        let length = (number | 1).ilog2() as usize / 7 + 1;
        let bytes =
            std::array::from_fn(|index| (number >> (7 * index)) as u8 & 0x7f | u8::from(index + 1 < length) << 7);
        Self { bytes, length }
    }

    fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

#[cfg(test)]
mod tests;
