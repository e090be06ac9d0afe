//! Finds the parts of `{"schema": …, "payload": …}`, which Kafka Connect's `JsonConverter` writes.

use std::ops::Range;

use super::text::syntax::{Head, Next, byte, expect, finish, first_token, head, open, proceed, skip, token};
use crate::limits::MAX_NESTING;

/// The positions of a wrapper's two members in its key or value.
#[derive(Debug, Clone)]
pub struct Wrapper {
    /// An object, or null.
    pub schema: Range<usize>,
    pub payload: Range<usize>,
}

impl Wrapper {
    /// Finds the members of an object that has these two and no other. `known` is a schema that it probably has.
    #[inline]
    pub fn find(bytes: &[u8], known: &[u8]) -> Option<Self> {
        let (b'{', start) = first_token(bytes) else { return None };
        let first_key = bytes.get(token(bytes, start + 1).1..)?;
        let is_possible = first_key.starts_with(b"\"schema\"") || first_key.starts_with(b"\"payload\"");
        if is_possible { Self::read(bytes, start, known) } else { None }
    }

    fn read(bytes: &[u8], start: usize, known: &[u8]) -> Option<Self> {
        let (first_key, first, next) = member(bytes, open(bytes, start, b'}'), known)?;
        let (second_key, second, Next::End(end)) = member(bytes, next, known)? else { return None };
        finish(bytes, end).ok()?;
        let wrapper = match (first_key, second_key) {
            (b"schema", b"payload") => Self { schema: first, payload: second },
            (b"payload", b"schema") => Self { schema: second, payload: first },
            _ => return None,
        };
        matches!(byte(bytes, wrapper.schema.start), b'{' | b'n').then_some(wrapper)
    }
}

/// Returns the position of the value of an object's key `schema`.
pub fn schema_member(bytes: &[u8]) -> Option<Range<usize>> {
    let mut next = open(bytes, first_token(bytes).1, b'}');
    loop {
        let (key, value, following) = member(bytes, next, &[])?;
        if key == b"schema" {
            return Some(value);
        }
        next = following;
    }
}

/// Reads a member's key and the position of its value. An object that equals `known` is not checked again.
fn member<'a>(bytes: &'a [u8], next: Next, known: &[u8]) -> Option<(&'a [u8], Range<usize>, Next)> {
    let Next::Member(at) = next else { return None };
    let key = expect(bytes, at, b'"').ok()?;
    let Head { after_key, first, start, .. } = head(bytes, key).ok()?;
    let is_known = known.starts_with(b"{") && bytes.get(start..)?.starts_with(known);
    let end = if is_known { start + known.len() } else { skip(bytes, first, start, MAX_NESTING).ok()? };
    Some((&bytes[key..after_key - 1], start..end, proceed(bytes, end, b'}').ok()?))
}
