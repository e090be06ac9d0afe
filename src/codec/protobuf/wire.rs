//! Reads and writes tags, lengths and the extent of a field.
//!
//! A `depth` is how many more messages may open.

use std::ops::Range;

use super::error::{Decoded, ProtobufError};
use crate::schema::protobuf::scalar::WireType;
use crate::wire::varint;

/// The byte range of one field in its datum.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub number: u32,
    pub wire: WireType,
    pub start: u32,
    pub tag_end: u32,
    /// The offset behind the length, if there is one.
    pub payload_start: u32,
    /// The offset before the end tag, if there is one.
    pub payload_end: u32,
    pub end: u32,
}

impl Span {
    #[inline]
    pub fn payload<'a>(&self, datum: &'a [u8]) -> &'a [u8] {
        &datum[self.payload_start as usize..self.payload_end as usize]
    }
}

/// Returns the field at `start`. `bytes` is a datum up to the end of the message that the field is in.
#[inline(always)]
pub fn field(bytes: &[u8], start: usize, depth: u32) -> Decoded<Span> {
    let mut at = start;
    let tag = tag(bytes, &mut at)?;
    let number = tag >> 3;
    let tag_end = at;
    let span = |wire, payload_start: usize, payload_end: usize, end: usize| Span {
        number,
        wire,
        start: start as u32,
        tag_end: tag_end as u32,
        payload_start: payload_start as u32,
        payload_end: payload_end as u32,
        end: end as u32,
    };
    // Tests in the order of how common the types are: a jump table is predicted worse.
    let (wire, length) = if tag & 7 == WireType::Len as u32 {
        (WireType::Len, varint::read_unsigned(bytes, &mut at).ok_or(ProtobufError::Truncated)?)
    } else if tag & 7 == WireType::Varint as u32 {
        let end = varint_end(bytes, at)?;
        return Ok(span(WireType::Varint, at, end, end));
    } else if tag & 3 == 1 {
        if tag & 7 == WireType::I64 as u32 { (WireType::I64, 8) } else { (WireType::I32, 4) }
    } else {
        let (payload_end, end) = group_end(bytes, at, tag, depth)?;
        return Ok(span(WireType::StartGroup, at, payload_end, end));
    };
    if length > (bytes.len() - at) as u64 {
        return Err(ProtobufError::Truncated);
    }
    let end = at + length as usize;
    Ok(span(wire, at, end, end))
}

#[inline(always)]
fn tag(bytes: &[u8], at: &mut usize) -> Decoded<u32> {
    let start = *at;
    if let Some(short @ 8..0x80) = bytes.get(start) {
        *at += 1;
        return Ok((*short).into());
    }
    let tag = varint::read_unsigned(bytes, at).ok_or(ProtobufError::Truncated)?;
    // Readers disagree on what a longer tag means.
    u32::try_from(tag).ok().filter(|tag| *tag >= 8 && *at - start <= 5).ok_or(ProtobufError::Tag)
}

#[inline(always)]
fn varint_end(bytes: &[u8], mut at: usize) -> Decoded<usize> {
    if let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let last_bytes = !u64::from_le_bytes(*word) & 0x8080_8080_8080_8080;
        if last_bytes != 0 {
            return Ok(at + last_bytes.trailing_zeros() as usize / 8 + 1);
        }
    }
    varint::read_unsigned(bytes, &mut at).map(|_| at).ok_or(ProtobufError::Truncated)
}

/// Returns where the end tag of a group starts and ends.
#[cold]
fn group_end(bytes: &[u8], mut at: usize, opening: u32, depth: u32) -> Decoded<(usize, usize)> {
    if opening & 7 != WireType::StartGroup as u32 {
        return Err(if opening & 7 == WireType::EndGroup as u32 { ProtobufError::Group } else { ProtobufError::Tag });
    }
    let depth = depth.checked_sub(1).ok_or(ProtobufError::TooDeep)?;
    loop {
        let mut end = at;
        if tag(bytes, &mut end)? == opening + 1 {
            return Ok((at, end));
        }
        at = field(bytes, at, depth)?.end as usize;
    }
}

/// Splits the first value off the payload of a packed field.
#[inline]
pub fn take_packed<'a>(payload: &mut &'a [u8], wire: WireType) -> Decoded<&'a [u8]> {
    let length = match wire {
        WireType::I64 => 8,
        WireType::I32 => 4,
        _ => varint_end(payload, 0)?,
    };
    payload.split_off(..length).ok_or(ProtobufError::Truncated)
}

#[inline]
pub fn write_tag(number: u32, wire: WireType, out: &mut Vec<u8>) {
    varint::write_unsigned(out, (number << 3 | wire as u32).into());
}

/// Appends what `write` writes, behind its length.
#[inline]
pub fn prefixed<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    out.push(0);
    let written = write(out);
    set_length(start..start + 1, out);
    written
}

/// Replaces `prefix` with the length of all that follows it.
#[inline]
pub fn set_length(prefix: Range<usize>, out: &mut Vec<u8>) {
    let length = out.len() - prefix.end;
    if prefix.len() == 1 && length < 0x80 {
        out[prefix.start] = length as u8;
    } else {
        varint::write_unsigned(out, length as u64);
        varint::move_to_front(out, prefix, length);
    }
}
