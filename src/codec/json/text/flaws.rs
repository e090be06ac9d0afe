//! Finds what is wrong with the text of a string: half a surrogate pair, or bytes that are not UTF-8.
//!
//! A flaw passes as it came unless a step reads the string.

use std::borrow::Cow;
use std::ops::Range;

use super::syntax::{code_unit, decode_escape, skip, token};

/// The character that stands in for a byte that is not UTF-8. It takes one byte, and is valid only inside a string.
const STAND_IN: char = '\u{7f}';

/// Returns a datum as text. If it is not UTF-8, that is a copy with stand-ins, in which all offsets are the same.
#[inline]
pub fn as_text(datum: &[u8]) -> Cow<'_, str> {
    str::from_utf8(datum).map_or_else(|_| with_stand_ins(datum).into(), Cow::Borrowed)
}

#[cold]
fn with_stand_ins(datum: &[u8]) -> String {
    let mut text = String::with_capacity(datum.len());
    for chunk in datum.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| STAND_IN));
    }
    text
}

/// Returns the ranges of the strings that are not UTF-8 in valid JSON, with their quotes.
pub fn flawed_strings(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    let strings = std::iter::from_fn(move || {
        let start = end + memchr::memchr(b'"', &json[end..])?;
        end = skip(json, b'"', start, 0).ok()?;
        Some(start..end)
    });
    strings.filter(|string| str::from_utf8(&json[string.clone()]).is_err())
}

/// Returns whether a key in valid JSON is not UTF-8. Some reader could take it for a key that a step hides.
pub fn has_flawed_key(json: &[u8]) -> bool {
    flawed_strings(json).any(|string| token(json, string.end).0 == b':')
}

/// Returns the offsets of the escapes in valid JSON that are half a surrogate pair.
fn half_surrogates(json: &str) -> impl Iterator<Item = usize> {
    let json = json.as_bytes();
    let mut end = 0;
    let escapes = std::iter::from_fn(move || {
        let start = end + memchr::memchr(b'\\', &json[end..])?;
        (_, end) = decode_escape(json, start)?;
        Some(start..end)
    });
    let is_half = |escape: &Range<usize>| {
        escape.len() == 6 && code_unit(json, escape.start).is_some_and(|unit| char::from_u32(unit).is_none())
    };
    escapes.filter(is_half).map(|escape| escape.start)
}

pub fn has_half_surrogate(json: &str) -> bool {
    half_surrogates(json).next().is_some()
}

/// Returns whether `text`, which is `quoted` without its quotes and escapes, has lost half a surrogate pair.
#[inline]
pub fn is_lossy(quoted: &str, text: &str) -> bool {
    text.len() + 2 != quoted.len() && text.contains(char::REPLACEMENT_CHARACTER) && has_half_surrogate(quoted)
}

/// Returns valid JSON with the replacement character for each half of a surrogate pair.
pub fn without_half_surrogates(json: &str) -> String {
    let mut whole = json.to_owned();
    for start in half_surrogates(json) {
        whole.replace_range(start..start + 6, "\\ufffd");
    }
    whole
}
