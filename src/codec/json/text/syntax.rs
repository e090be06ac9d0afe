//! The grammar of RFC 8259, with the `NaN` and `Infinity` that Python and Jackson write.
//!
//! The functions on bytes check as they step; those on `str` take text that has passed them.

use std::borrow::Cow;
use std::collections::HashMap;

use super::error::{Checked, JsonError};

const ONES: u64 = u64::from_ne_bytes([1; 8]);

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The words for the numbers that RFC 8259 lacks.
pub const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Returns the first byte of a whole text's value, behind any byte order mark, and its index.
#[inline(always)]
pub fn first_token(bytes: &[u8]) -> (u8, usize) {
    token(bytes, if bytes.starts_with(BYTE_ORDER_MARK.as_bytes()) { BYTE_ORDER_MARK.len() } else { 0 })
}

/// Returns the byte at `at`. Past the end it returns NUL, which is valid nowhere.
#[inline(always)]
pub fn byte(bytes: &[u8], at: usize) -> u8 {
    bytes.get(at).copied().unwrap_or(0)
}

/// Returns the next byte that is not white space, and its offset.
#[inline(always)]
pub fn token(bytes: &[u8], mut at: usize) -> (u8, usize) {
    loop {
        let next = byte(bytes, at);
        if next > b' ' || !matches!(next, b' ' | b'\n' | b'\r' | b'\t') {
            return (next, at);
        }
        at += 1;
    }
}

/// Returns the offset after `wanted`, which must be the next token.
#[inline(always)]
pub fn expect(bytes: &[u8], at: usize, wanted: u8) -> Checked<usize> {
    if byte(bytes, at) == wanted {
        return Ok(at + 1);
    }
    let (next, at) = token(bytes, at);
    if next == wanted { Ok(at + 1) } else { Err(JsonError::Syntax) }
}

/// Returns the offset of the next quote, backslash or control character, or the end.
#[inline(always)]
pub fn plain_run(bytes: &[u8], mut at: usize) -> usize {
    while let Some(word) = bytes.get(at..at + 8).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*word);
        // Flipping bit 1 moves the quote down to 0x20, next to the control characters.
        let quotes_and_controls = (word ^ (ONES * 2)).wrapping_sub(ONES * 0x21);
        let backslashes = (word ^ (ONES * 0x5c)).wrapping_sub(ONES);
        let stops = (quotes_and_controls | backslashes) & !word & (ONES * 0x80);
        if stops != 0 {
            return at + (stops.trailing_zeros() / 8) as usize;
        }
        at += 8;
    }
    while !matches!(byte(bytes, at), b'"' | b'\\' | ..b' ') {
        at += 1;
    }
    at
}

/// Returns the offset after a string and whether it has escapes, given the end of its first plain run.
#[inline(always)]
fn rest_of_string(bytes: &[u8], at: usize) -> Checked<(usize, bool)> {
    if byte(bytes, at) == b'"' { Ok((at + 1, false)) } else { Ok((escaped_string(bytes, at)?, true)) }
}

#[cold]
fn escaped_string(bytes: &[u8], mut at: usize) -> Checked<usize> {
    while byte(bytes, at) == b'\\' {
        let (_, end) = decode_escape(bytes, at).ok_or(JsonError::Syntax)?;
        at = plain_run(bytes, end);
    }
    if byte(bytes, at) == b'"' { Ok(at + 1) } else { Err(JsonError::Syntax) }
}

/// Returns the number in the `\u` escape at `at`.
pub fn code_unit(bytes: &[u8], at: usize) -> Option<u32> {
    let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
    digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)?))
}

/// Returns the character that the escape at `at` stands for, and the offset after it. Half a surrogate pair stands for
/// the replacement character.
pub fn decode_escape(bytes: &[u8], at: usize) -> Option<(char, usize)> {
    let unit = |at: usize| code_unit(bytes, at);
    let simple = match byte(bytes, at + 1) {
        itself @ (b'"' | b'\\' | b'/') => itself.into(),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let high = unit(at)?;
            let low = (0xd800..0xdc00).contains(&high).then(|| unit(at + 6)).flatten();
            let Some(low @ 0xdc00..0xe000) = low else {
                return Some((char::from_u32(high).unwrap_or(char::REPLACEMENT_CHARACTER), at + 6));
            };
            return Some((char::from_u32(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00))?, at + 12));
        }
    };
    Some((simple, at + 2))
}

/// Returns the offset after the number at `at`.
#[inline(always)]
pub fn number(bytes: &[u8], mut at: usize) -> Checked<usize> {
    let digits = |from: usize| {
        let mut end = from;
        while byte(bytes, end).is_ascii_digit() {
            end += 1;
        }
        if end > from { Ok(end) } else { Err(JsonError::Syntax) }
    };
    at += usize::from(byte(bytes, at) == b'-');
    at = if byte(bytes, at) == b'0' { at + 1 } else { digits(at)? };
    if byte(bytes, at) == b'.' {
        at = digits(at + 1)?;
    }
    if byte(bytes, at) | 0x20 == b'e' {
        at = digits(at + 1 + usize::from(matches!(byte(bytes, at + 1), b'+' | b'-')))?;
    }
    Ok(at)
}

/// Returns whether all of a text is one number.
pub fn is_number(text: &str) -> bool {
    number(text.as_bytes(), 0) == Ok(text.len())
}

#[inline(always)]
fn literal<const LENGTH: usize>(bytes: &[u8], at: usize, word: &[u8; LENGTH]) -> Checked<usize> {
    if bytes.get(at..at + LENGTH) == Some(word) { Ok(at + LENGTH) } else { Err(JsonError::Syntax) }
}

/// Returns the offset after the value that starts with `first` at `at`. It may hold `depth` levels of containers.
#[inline(always)]
pub fn skip(bytes: &[u8], first: u8, at: usize, depth: usize) -> Checked<usize> {
    if first == b'"' {
        return Ok(rest_of_string(bytes, plain_run(bytes, at + 1))?.0);
    }
    if first <= b'9' {
        return number(bytes, at).or_else(|_| non_finite(bytes, at));
    }
    match first {
        b'{' => skip_object(bytes, at, depth),
        b'[' => skip_array(bytes, at, depth),
        b'n' => literal(bytes, at, b"null"),
        b't' => literal(bytes, at, b"true"),
        b'f' => literal(bytes, at, b"false"),
        _ => non_finite(bytes, at),
    }
}

#[cold]
fn non_finite(bytes: &[u8], at: usize) -> Checked<usize> {
    let word = NON_FINITE.iter().find(|word| bytes.get(at..at + word.len()) == Some(word.as_bytes()));
    word.map(|word| at + word.len()).ok_or(JsonError::Syntax)
}

/// Converts a text for parsers that hold to RFC 8259: it loses its byte order mark, and finite numbers stand in for the
/// others.
pub fn to_strict_json(text: &str) -> String {
    const STAND_INS: [&str; 3] = [" 0.5 ", " 1e308 ", " -1e308 "];
    let mut rest = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    let mut strict = String::with_capacity(rest.len());
    while let Some(first) = rest.chars().next() {
        if let Some(index) = NON_FINITE.iter().position(|word| rest.starts_with(word)) {
            strict.push_str(STAND_INS[index]);
            rest = &rest[NON_FINITE[index].len()..];
            continue;
        }
        let length =
            if first == '"' { skip(rest.as_bytes(), b'"', 0, 0).unwrap_or(rest.len()) } else { first.len_utf8() };
        strict.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    strict
}

/// The offset at which a container's next member starts, or the offset after the container.
pub enum Next {
    Member(usize),
    End(usize),
}

/// Returns what follows the bracket at `at`.
#[inline(always)]
pub fn open(bytes: &[u8], at: usize, closing: u8) -> Next {
    let (next, at) = token(bytes, at + 1);
    if next == closing { Next::End(at + 1) } else { Next::Member(at) }
}

/// Returns what follows the member that ends at `at`.
#[inline(always)]
pub fn proceed(bytes: &[u8], at: usize, closing: u8) -> Checked<Next> {
    if byte(bytes, at) == b',' {
        return Ok(Next::Member(at + 1));
    }
    match token(bytes, at) {
        (b',', at) => Ok(Next::Member(at + 1)),
        (next, at) if next == closing => Ok(Next::End(at + 1)),
        _ => Err(JsonError::Syntax),
    }
}

/// A member up to the start of its value.
pub struct Head {
    pub after_key: usize,
    pub has_escapes: bool,
    pub first: u8,
    pub start: usize,
}

/// Reads a member up to its value, starting inside its key.
#[inline(always)]
pub fn head(bytes: &[u8], at: usize) -> Checked<Head> {
    let at = plain_run(bytes, at);
    if let Some([b'"', b':', first @ b'!'..=u8::MAX]) = bytes.get(at..at + 3) {
        return Ok(Head { after_key: at + 1, has_escapes: false, first: *first, start: at + 2 });
    }
    let (after_key, has_escapes) = rest_of_string(bytes, at)?;
    let (first, start) = token(bytes, expect(bytes, after_key, b':')?);
    Ok(Head { after_key, has_escapes, first, start })
}

fn skip_object(bytes: &[u8], at: usize, depth: usize) -> Checked<usize> {
    let depth = depth.checked_sub(1).ok_or(JsonError::TooDeep)?;
    let mut next = open(bytes, at, b'}');
    loop {
        let key = match next {
            Next::Member(at) => expect(bytes, at, b'"')?,
            Next::End(end) => return Ok(end),
        };
        let Head { first, start, .. } = head(bytes, key)?;
        next = proceed(bytes, skip(bytes, first, start, depth)?, b'}')?;
    }
}

fn skip_array(bytes: &[u8], at: usize, depth: usize) -> Checked<usize> {
    let depth = depth.checked_sub(1).ok_or(JsonError::TooDeep)?;
    let mut next = open(bytes, at, b']');
    loop {
        let (first, at) = match next {
            Next::Member(at) => token(bytes, at),
            Next::End(end) => return Ok(end),
        };
        next = proceed(bytes, skip(bytes, first, at, depth)?, b']')?;
    }
}

/// Checks that only white space follows `end`. Readers differ on what follows a value, so it could carry anything past
/// a mask.
#[inline(always)]
pub fn finish(bytes: &[u8], end: usize) -> Checked<()> {
    if token(bytes, end).1 == bytes.len() { Ok(()) } else { Err(JsonError::TrailingBytes) }
}

pub fn check(text: &str, depth: usize) -> Checked<()> {
    let (first, at) = token(text.as_bytes(), 0);
    finish(text.as_bytes(), skip(text.as_bytes(), first, at, depth)?)
}

/// Returns the text of a quoted string. `scratch` holds it if it has escapes.
#[inline]
pub fn unquote<'a>(quoted: &'a str, scratch: &'a mut String) -> &'a str {
    let mut rest = &quoted[1..quoted.len() - 1];
    if plain_run(quoted.as_bytes(), 1) > rest.len() {
        return rest;
    }
    scratch.clear();
    while let Some(at) = memchr::memchr(b'\\', rest.as_bytes())
        && let Some((character, end)) = decode_escape(rest.as_bytes(), at)
    {
        scratch.push_str(&rest[..at]);
        scratch.push(character);
        rest = &rest[end..];
    }
    scratch.push_str(rest);
    scratch
}

/// Returns the keys and values of an object, repeats included.
pub fn members(object: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let bytes = object.as_bytes();
    let mut next = open(object.as_bytes(), 0, b'}');
    std::iter::from_fn(move || {
        let Next::Member(at) = next else { return None };
        let key = expect(bytes, at, b'"').ok()?;
        let Head { after_key, has_escapes, first, start } = head(bytes, key).ok()?;
        let key = if has_escapes {
            unquote(&object[key - 1..after_key], &mut String::new()).to_owned().into()
        } else {
            object[key..after_key - 1].into()
        };
        let end = skip(bytes, first, start, usize::MAX).ok()?;
        next = proceed(bytes, end, b'}').ok()?;
        Some((key, &object[start..end]))
    })
}

pub fn items(array: &str) -> impl Iterator<Item = &str> {
    let bytes = array.as_bytes();
    let mut next = open(array.as_bytes(), 0, b']');
    std::iter::from_fn(move || {
        let Next::Member(at) = next else { return None };
        let (first, start) = token(bytes, at);
        let end = skip(bytes, first, start, usize::MAX).ok()?;
        next = proceed(bytes, end, b']').ok()?;
        Some(&array[start..end])
    })
}

pub type Members<'a> = Vec<(Cow<'a, str>, &'a str)>;

/// Fills `distinct` with each key once, where it came first and with the value that came last.
pub fn distinct_members<'a>(object: &'a str, distinct: &mut Members<'a>) {
    const FEW: usize = 16;
    distinct.clear();
    let mut beyond_few = HashMap::new();
    for (key, value) in members(object) {
        let index = match distinct.iter().take(FEW).position(|(known, _)| *known == key) {
            Some(index) => index,
            None if distinct.len() < FEW => distinct.len(),
            None => *beyond_few.entry(key.clone()).or_insert(distinct.len()),
        };
        if let Some(member) = distinct.get_mut(index) { member.1 = value } else { distinct.push((key, value)) }
    }
}
