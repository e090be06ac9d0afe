//! Protobuf's scalar types, on the wire and as constants in a schema.

use serde_json::Value;

use super::declared::{Enumeration, FieldType};
use crate::wire::varint;

/// The low three bits of a tag.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WireType {
    Varint = 0,
    I64 = 1,
    Len = 2,
    StartGroup = 3,
    EndGroup = 4,
    I32 = 5,
}

#[inline]
pub fn wire(ty: FieldType) -> WireType {
    match ty {
        FieldType::Double | FieldType::Fixed64 | FieldType::Sfixed64 => WireType::I64,
        FieldType::Float | FieldType::Fixed32 | FieldType::Sfixed32 => WireType::I32,
        FieldType::String | FieldType::Bytes | FieldType::Message => WireType::Len,
        FieldType::Group => WireType::StartGroup,
        _ => WireType::Varint,
    }
}

#[inline]
pub fn is_packable(ty: FieldType) -> bool {
    !matches!(wire(ty), WireType::Len | WireType::StartGroup)
}

/// Returns the type's keyword in a `.proto` file.
pub fn keyword(ty: FieldType) -> String {
    ty.as_str_name().trim_start_matches("TYPE_").to_ascii_lowercase()
}

/// Reads the number in a whole payload. Floats and unsigned 64-bit integers give their bits.
#[inline(always)]
pub fn read_number(ty: FieldType, payload: &[u8]) -> i64 {
    let raw = match wire(ty) {
        WireType::I64 => payload.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)),
        WireType::I32 => payload.first_chunk().map(|bytes| u32::from_le_bytes(*bytes).into()),
        _ => varint::read_unsigned(payload, &mut 0),
    };
    let raw = raw.unwrap_or(0);
    let unzigzag = |raw: u64| (raw >> 1) as i64 ^ -((raw & 1) as i64);
    match ty {
        FieldType::Int32 | FieldType::Sfixed32 | FieldType::Enum => (raw as i32).into(),
        FieldType::Uint32 => (raw as u32).into(),
        FieldType::Sint32 => unzigzag((raw as u32).into()),
        FieldType::Sint64 => unzigzag(raw),
        FieldType::Bool => (raw != 0).into(),
        _ => raw as i64,
    }
}

/// Appends the payload of an integer, boolean or enum. Returns `None` if the type has no such value.
#[inline]
pub fn write_integer(ty: FieldType, value: i128, out: &mut Vec<u8>) -> Option<()> {
    match ty {
        FieldType::Int32 | FieldType::Enum => varint::write_unsigned(out, i32::try_from(value).ok()? as u64),
        FieldType::Int64 => varint::write_unsigned(out, i64::try_from(value).ok()? as u64),
        FieldType::Uint32 => varint::write_unsigned(out, u32::try_from(value).ok()?.into()),
        FieldType::Uint64 | FieldType::Bool => varint::write_unsigned(out, value.try_into().ok()?),
        FieldType::Sint32 => varint::write(out, i32::try_from(value).ok()?.into()),
        FieldType::Sint64 => varint::write(out, value.try_into().ok()?),
        FieldType::Fixed32 => out.extend(u32::try_from(value).ok()?.to_le_bytes()),
        FieldType::Fixed64 => out.extend(u64::try_from(value).ok()?.to_le_bytes()),
        FieldType::Sfixed32 => out.extend(i32::try_from(value).ok()?.to_le_bytes()),
        FieldType::Sfixed64 => out.extend(i64::try_from(value).ok()?.to_le_bytes()),
        _ => return None,
    }
    Some(())
}

/// A default, declared or implied.
pub struct Constant {
    /// The value as it is encoded in a record.
    pub payload: Vec<u8>,
    /// The value as Avro writes defaults.
    pub json: Value,
    /// The value as a `.proto` file writes it.
    pub literal: String,
}

impl Constant {
    /// Parses the text that a descriptor holds. If there is none, the constant is the type's zero or the enum's first
    /// value.
    pub fn parse(ty: FieldType, enumeration: Option<&Enumeration>, text: Option<&str>) -> Option<Self> {
        let mut payload = Vec::new();
        let (json, literal) = match ty {
            FieldType::Message | FieldType::Group => return None,
            FieldType::String => {
                payload.extend(text.unwrap_or_default().bytes());
                (text.unwrap_or_default().into(), quoted(&payload))
            }
            FieldType::Bytes => {
                payload = unescaped(text.unwrap_or_default().as_bytes())?;
                (payload.iter().copied().map(char::from).collect::<String>().into(), quoted(&payload))
            }
            FieldType::Enum => {
                let symbol = text.unwrap_or(&enumeration?.values[0].0);
                write_integer(ty, enumeration?.number(symbol)?.into(), &mut payload)?;
                (symbol.into(), symbol.to_owned())
            }
            FieldType::Bool => {
                let value: bool = text.unwrap_or("false").parse().ok()?;
                payload.push(value.into());
                (value.into(), value.to_string())
            }
            FieldType::Float | FieldType::Double => {
                let value: f64 = text.unwrap_or("0").parse().ok()?;
                match ty {
                    FieldType::Float => payload.extend((value as f32).to_le_bytes()),
                    _ => payload.extend(value.to_le_bytes()),
                }
                (value.into(), format!("{value:?}").to_ascii_lowercase())
            }
            _ => {
                let value: i128 = text.unwrap_or("0").parse().ok()?;
                write_integer(ty, value, &mut payload)?;
                (i64::try_from(value).map_or((value as u64).into(), Value::from), value.to_string())
            }
        };
        Some(Self { payload, json, literal })
    }
}

/// Returns `bytes` as a string literal.
pub fn quoted(bytes: &[u8]) -> String {
    let octal = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>();
    let mut literal = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' => literal.extend(['\\', character]),
                _ if character.is_ascii_control() => literal += &octal(&[character as u8]),
                _ => literal.push(character),
            }
        }
        literal += &octal(chunk.invalid());
    }
    literal + "\""
}

/// Resolves C's escapes, with which descriptors hold the default of a `bytes` field.
fn unescaped(mut text: &[u8]) -> Option<Vec<u8>> {
    fn digits(text: &mut &[u8], radix: u32, most: usize) -> Option<u8> {
        let count = text.iter().take(most).take_while(|digit| char::from(**digit).is_digit(radix)).count();
        u8::from_str_radix(str::from_utf8(text.split_off(..count)?).ok()?, radix).ok()
    }
    let mut bytes = Vec::new();
    while let Some(byte) = text.split_off_first() {
        bytes.push(match byte {
            b'\\' if text.first()?.is_ascii_digit() => digits(&mut text, 8, 3)?,
            b'\\' => match text.split_off_first()? {
                b'x' | b'X' => digits(&mut text, 16, 2)?,
                character => {
                    b"abtnvfr".iter().position(|own| own == character).map_or(*character, |position| 7 + position as u8)
                }
            },
            _ => *byte,
        });
    }
    Some(bytes)
}
