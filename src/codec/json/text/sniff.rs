//! Tells JSON from other text by how it starts.

use super::syntax::{byte, finish, first_token, skip, token};
use crate::schema::debezium::UNAVAILABLE_VALUE;

/// The byte order marks of UTF-16, each before an opening brace or bracket.
const UTF_16_STARTS: [&[u8]; 4] = [b"\xff\xfe{\0", b"\xff\xfe[\0", b"\xfe\xff\0{", b"\xfe\xff\0["];

/// Returns whether a text could be JSON with keys in it: an object, an array, or a string that holds one. Debezium's
/// placeholder may stand for any of them.
#[inline]
pub fn may_be_json(text: &[u8]) -> bool {
    matches!(first_token(text).0, b'{' | b'[' | b'"') || text == UNAVAILABLE_VALUE.as_bytes()
}

/// Returns whether [`may_be_json`] can be true of a string that still has its quotes and escapes.
#[inline(always)]
pub fn may_hold_json(datum: &[u8], quote: usize) -> bool {
    matches!(byte(datum, quote + 1), b'{' | b'[' | b'\\' | b' ' | b'_' | 0xef)
}

/// Returns whether a record's value is JSON, or starts as JSON does and then breaks. `[INFO] started` does not.
pub fn starts_as_json(value: &[u8]) -> bool {
    match first_token(value) {
        (b'{' | b'[', at) => starts_as_container(value, at),
        (b'"', at) if byte(value, at + 1) == b'{' => true,
        _ if UTF_16_STARTS.iter().any(|start| value.starts_with(start)) => true,
        (first, at) => skip(value, first, at, 0).and_then(|end| finish(value, end)).is_ok(),
    }
}

/// Returns whether a value starts as an object or array does. Log lines start with brackets and numbers too, so those
/// prove nothing until a key, a string or the end follows.
fn starts_as_container(value: &[u8], mut at: usize) -> bool {
    let mut depth = 0_usize;
    loop {
        let (next, start) = token(value, at);
        at = start + 1;
        match next {
            _ if start == value.len() => return true,
            b'"' => return true,
            b'{' => match token(value, at) {
                (b'}', end) => at = end + 1,
                (_, key) => return starts_as_key(&value[key..]),
            },
            b'[' => depth += 1,
            b']' => depth -= 1,
            b',' => {}
            _ => match skip(value, next, start, 0) {
                Ok(end) => at = end,
                Err(_) => return false,
            },
        }
        if depth == 0 {
            return finish(value, at).is_ok();
        }
    }
}

/// Returns whether a text starts with a key. Keys in single quotes or none count, since lenient parsers read them.
fn starts_as_key(rest: &[u8]) -> bool {
    let name = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    matches!(rest.first(), None | Some(b'"' | b'\'' | b'\\')) || token(rest, name).0 == b':'
}
