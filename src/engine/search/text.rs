//! Finds text in bytes, and distinguishes a value from a chance match inside a longer number or id.

/// The number of hex digits from which a text never occurs by chance.
const UNMISTAKABLE_DIGITS: usize = 15;

/// The most hex letters beside a number that still count as part of a word, as in `id12345678`.
const WORD_LETTERS: usize = 3;

/// The lengths of a UUID's groups.
const UUID_GROUPS: [usize; 5] = [8, 4, 4, 4, 12];
const UUID_LENGTH: usize = 36;

/// The number of positions that `may_contain` compares at once.
const LANES: usize = 16;

/// The number of a text's last bytes that `may_contain` looks for.
const SUFFIX: usize = 4;

pub fn contains(bytes: &[u8], wanted: &[u8]) -> bool {
    positions(bytes, wanted).next().is_some()
}

/// Returns the positions at which `wanted` starts.
///
/// Keys and headers are mostly too short for a searcher to repay its setup.
fn positions<'a>(bytes: &'a [u8], wanted: &'a [u8]) -> impl Iterator<Item = usize> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let rest = bytes.get(from..).filter(|rest| rest.len() >= wanted.len() && !wanted.is_empty())?;
        let start = from + memchr::memmem::find(rest, wanted)?;
        // Skipping half of a match keeps a long run of repeats from taking quadratic time.
        from = start + wanted.len().div_ceil(2);
        Some(start)
    })
}

/// Returns whether `bytes` may contain a long text in some encoding. This rules out nearly all bytes that do not.
///
/// It runs for each hidden value of each record.
/// It looks for the text's last bytes, for an escape, and for a zero byte if the text may be a number.
#[inline]
pub fn may_contain(bytes: &[u8], text: &[u8]) -> bool {
    let Some(suffix) = text.last_chunk::<SUFFIX>() else { return true };
    let binary = if text[0].is_ascii_digit() { 0 } else { b'\\' };
    let Some(last) = bytes.last_chunk::<{ LANES + SUFFIX - 1 }>() else {
        return bytes.len() >= text.len() && bytes.windows(SUFFIX).any(|window| window == suffix)
            || bytes.iter().any(|byte| *byte == binary || *byte == b'\\');
    };
    // Lanes of fixed width with no branch, which the compiler turns into vector instructions.
    let mut hits = [false; LANES];
    let mut scan_block = |block: &[u8; LANES + SUFFIX - 1]| {
        for (lane, hit) in hits.iter_mut().enumerate() {
            let is_suffix = (block[lane] == suffix[0])
                & (block[lane + 1] == suffix[1])
                & (block[lane + 2] == suffix[2])
                & (block[lane + 3] == suffix[3]);
            let is_escape = (block[lane] == b'\\') | (block[lane + 3] == b'\\');
            *hit |= is_suffix | is_escape | (block[lane] == binary) | (block[lane + 3] == binary);
        }
    };
    let mut rest = bytes;
    while let Some(block) = rest.first_chunk() {
        scan_block(block);
        rest = &rest[LANES..];
    }
    scan_block(last);
    hits != [false; LANES]
}

/// Returns whether `token` is in `text`, other than as a part of a longer number, hex id or timestamp.
pub fn contains_token(text: &[u8], token: &[u8]) -> bool {
    positions(text, token).any(|start| is_unmistakable(token) || !is_part_of_longer_token(text, start, token))
}

fn is_unmistakable(token: &[u8]) -> bool {
    let mut digits = token.iter().filter(|byte| byte.is_ascii_hexdigit());
    let first = digits.clone().next();
    digits.clone().nth(UNMISTAKABLE_DIGITS - 1).is_some() && digits.any(|digit| Some(digit) != first)
}

fn is_part_of_longer_token(text: &[u8], start: usize, token: &[u8]) -> bool {
    let before = &text[..start];
    let after = &text[start + token.len()..];
    let ends_in_digit = token.last().is_some_and(u8::is_ascii_digit);
    if ends_in_digit && starts_with_time(after) {
        return true;
    }
    if !token.iter().all(u8::is_ascii_hexdigit) {
        return token[0].is_ascii_digit() && before.last().is_some_and(u8::is_ascii_digit)
            || ends_in_digit && after.first().is_some_and(u8::is_ascii_digit);
    }
    // Leading zeros do not make it another number. Nothing is padded to more than the length of a UUID.
    let padding = before.iter().rev().take(UUID_LENGTH).take_while(|byte| **byte == b'0').count();
    let is_number = token[0] != b'0' && token.iter().all(u8::is_ascii_digit);
    let before = if is_number { &before[..start - padding] } else { before };
    let is_hex = |byte: &&u8| byte.is_ascii_hexdigit();
    let left = before.iter().rev().take_while(is_hex).take(WORD_LETTERS + 1);
    let neighbours = left.chain(after.iter().take_while(is_hex).take(WORD_LETTERS + 1));
    let is_fraction = matches!(before, [.., b'0'..=b'9', b'.']);
    is_fraction
        || neighbours.clone().count() > WORD_LETTERS
        || neighbours.clone().any(u8::is_ascii_digit)
        || lies_in_uuid(text, start, token.len())
}

/// Returns whether the text starts with a time of day, such as follows the date of a timestamp.
fn starts_with_time(text: &[u8]) -> bool {
    matches!(text, [b'T', b'0'..=b'2', b'0'..=b'9', ..] | [b' ', b'0'..=b'2', b'0'..=b'9', b':', ..])
}

fn lies_in_uuid(text: &[u8], start: usize, length: usize) -> bool {
    let earliest = (start + length).saturating_sub(UUID_LENGTH);
    (earliest..=start).filter_map(|at| text.get(at..at + UUID_LENGTH)).any(|window| uuid_bytes(window).is_some())
}

/// Parses the text of a UUID.
pub fn uuid_bytes(text: &[u8]) -> Option<[u8; 16]> {
    if text.len() != UUID_LENGTH {
        return None;
    }
    let mut bytes = [0; 16];
    let mut rest = &mut bytes[..];
    let mut groups = text.split(|byte| *byte == b'-');
    for length in UUID_GROUPS {
        hex::decode_to_slice(groups.next()?, rest.split_off_mut(..length / 2)?).ok()?;
    }
    Some(bytes)
}
