//! Reads fields from keys and headers that look like JSON. They need not be valid, so nothing here parses or recurses.

use smallvec::SmallVec;

use crate::codec::json::{Wrapper, decode_escape};

/// The most levels of JSON inside a string of other JSON. The key of a MongoDB change event has two levels.
const MAX_ESCAPING: usize = 3;

/// The most items of an array that are compared with a short value.
const MAX_ITEMS: usize = 64;

type Text = SmallVec<[u8; 256]>;

/// Returns whether the bytes start as a JSON object or array, as a string that holds one, or as a Kafka Connect struct.
#[inline]
pub fn is_structured(bytes: &[u8]) -> bool {
    let bytes = bytes.trim_ascii_start();
    matches!(bytes, [b'{' | b'[', ..] | [b'"', b'{', ..]) || bytes.starts_with(b"Struct{")
}

/// Returns the payload of `{"schema": …, "payload": …}`, which Kafka Connect's JSON converter writes.
#[inline]
pub fn connect_payload(bytes: &[u8]) -> Option<&[u8]> {
    Some(&bytes[Wrapper::find(bytes, &[])?.payload])
}

/// Returns what follows the tokens, which may have white space around them.
fn after_tokens<'a>(text: &'a [u8], tokens: &[&str]) -> Option<&'a [u8]> {
    let start = text.trim_ascii_start();
    tokens.iter().try_fold(start, |rest, token| Some(rest.strip_prefix(token.as_bytes())?.trim_ascii_start()))
}

pub fn unquoted(text: &[u8]) -> &[u8] {
    if let [b'"', inner @ .., b'"'] = text { inner } else { text }
}

/// Returns whether `is_match` is true of the text as it is, or with one or more levels of JSON escapes resolved.
pub fn at_any_escaping(text: &[u8], is_match: impl Fn(&[u8]) -> bool) -> bool {
    if is_match(text) {
        return true;
    }
    let mut resolved: Option<Text> = None;
    for _ in 0..MAX_ESCAPING {
        let escaped = resolved.as_deref().unwrap_or(text);
        if !escaped.contains(&b'\\') {
            break;
        }
        let unescaped = unescape(escaped);
        if is_match(resolved.insert(unescaped)) {
            return true;
        }
    }
    false
}

/// Resolves one level of JSON escapes. A backslash that starts no escape is kept.
fn unescape(mut text: &[u8]) -> Text {
    let mut out = Text::new();
    while let Some(at) = memchr::memchr(b'\\', text) {
        let (character, length) = decode_escape(&text[at..], 0).unwrap_or(('\\', 1));
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        text = &text[at + length..];
    }
    out.extend_from_slice(text);
    out
}

/// Returns whether `"name": value` or `name=value` occurs at any depth, with a value for which `is_wanted` is true.
pub fn has_member(text: &[u8], name: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> bool {
    memchr::memchr2_iter(b':', b'=', text).any(|at| {
        ends_in_name(text[..at].trim_ascii_end(), name) && scalars(text[at + 1..].trim_ascii_start()).any(&is_wanted)
    })
}

fn ends_in_name(text: &[u8], name: &[u8]) -> bool {
    let text = text.strip_suffix(b"\"").unwrap_or(text);
    let Some(start) = text.len().checked_sub(name.len()) else { return false };
    text[start..].eq_ignore_ascii_case(name) && matches!(text[..start], [.., b'"' | b'{' | b','])
}

/// Returns the value at the start of the text, or the items of the array there, without quotes.
fn scalars(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    // Avro's JSON encoding wraps the value of a union in an object that names its type.
    let types = ["\"string\"", "\"int\"", "\"long\"", "\"boolean\"", "\"float\"", "\"double\""];
    let text = types.iter().find_map(|name| after_tokens(text, &["{", name, ":"])).unwrap_or(text);
    let items = after_tokens(text, &["["]);
    let mut next = Some(items.unwrap_or(text));
    let scalars = std::iter::from_fn(move || {
        let (scalar, rest) = split_scalar(next?);
        next = after_tokens(rest, &[","]);
        Some(scalar)
    });
    scalars.take(if items.is_some() { MAX_ITEMS } else { 1 })
}

/// Splits the text into its first scalar and the rest. Only short values are compared, so a longer one is truncated.
fn split_scalar(text: &[u8]) -> (&[u8], &[u8]) {
    let head = &text[..text.len().min(64)];
    if let Some(inner) = head.strip_prefix(b"\"") {
        let length = memchr::memchr(b'"', inner).unwrap_or(inner.len());
        return (&inner[..length], text.get(length + 2..).unwrap_or_default());
    }
    let length = memchr::memchr3(b',', b'}', b']', head).unwrap_or(head.len());
    (head[..length].trim_ascii_end(), &text[length..])
}
