//! Looks for one hidden value in a record's key and headers.

use crate::codec::{Leaf, Scalar};
use crate::engine::context::HiddenSource;
use crate::engine::effects::{MetadataPaths, Root};
use crate::engine::input::keys;
use crate::engine::search::{LONG, Needle, is_structured, may_contain};
use crate::framing::Framing;
use crate::framing::glue::{self, InflateError, MAX_INFLATED_KEY};
use crate::wire::record::Record;

/// When a primary key changes, Debezium puts the other key into these. No value of the record is equal to it.
const DEBEZIUM_KEY_HEADERS: [&[u8]; 2] = [b"__debezium.oldkey", b"__debezium.newkey"];

/// Debezium names its connector in these on every record, as it does in `source.name`, which `*.name` hides.
const DEBEZIUM_CONTEXT_HEADERS: &[u8] = b"__debezium.context.";

pub enum Finding<'a> {
    Header(&'a [u8]),
    Key,
    /// Only the decoded key can tell.
    PerhapsKey,
}

/// Quickly rules out the usual value: long text, of which neither the key nor a header shows a trace.
#[inline]
pub fn is_ruled_out(value: Scalar, record: &Record) -> bool {
    let key = record.key.unwrap_or_default();
    match value {
        _ if key.is_empty() && record.headers.is_empty() => true,
        Scalar::Text(text) if text.len() >= LONG => {
            // The key may be this number or UUID in binary, with no zero byte.
            let may_be_binary = matches!((key.len(), text.len()), (4, ..=10) | (8, 17..=20) | (16, 36));
            // The encoding of no headers is a zero byte, as a number in binary has too.
            let may_be_in_headers = !record.headers.is_empty() && may_contain(record.headers.as_bytes(), text);
            !may_be_binary && !may_contain(key, text) && !may_be_in_headers && !glue::is_compressed(key)
        }
        _ => false,
    }
}

/// Returns where a record holds a value, outside the `allowed` key and headers.
pub fn find<'a>(
    needle: &Needle,
    source: HiddenSource,
    framing: Framing,
    record: &Record<'a>,
    allowed: &MetadataPaths,
) -> Option<Finding<'a>> {
    for (name, value) in record.headers.iter() {
        let Some(value) = value else { continue };
        let holds =
            needle.is_in(value) || needle.is_header(name, value) || is_other_key(needle, source, framing, name, value);
        let is_exempt = || framing.names_schema(name) || name.starts_with(DEBEZIUM_CONTEXT_HEADERS);
        if holds && !is_exempt() && !allowed.names_header(name) {
            return Some(Finding::Header(name));
        }
    }
    let key = record.key.filter(|_| !allowed.key)?;
    let inflated = framing.is_compressed(key).then(|| glue::inflate(key, MAX_INFLATED_KEY));
    let key = match &inflated {
        Some(Ok(plain)) => plain.as_slice(),
        // What cannot be searched may hold the value.
        Some(Err(InflateError::TooLarge)) => return Some(Finding::Key),
        Some(Err(InflateError::Damaged)) | None => key,
    };
    if needle.is_in(key) {
        return Some(Finding::Key);
    }
    let may_hold =
        keys::may_name_schema(framing, record) && (source == HiddenSource::Symbol || needle.may_be_encoded_in(key));
    may_hold.then_some(Finding::PerhapsKey)
}

/// Returns whether the key's bytes, or with `Root::Headers` a header, show a value of the record.
pub fn is_in_metadata(leaf: &Leaf, framing: Framing, record: &Record, root: Root) -> bool {
    let part = match root {
        Root::Headers => Record { key: None, ..*record },
        _ => Record { key: record.key, ..Record::default() },
    };
    if matches!(leaf.value, Scalar::Text([]) | Scalar::Bytes([])) || is_ruled_out(leaf.value, &part) {
        return false;
    }
    let found =
        find(&Needle::new(leaf.name, leaf.value), HiddenSource::Field, framing, &part, &MetadataPaths::default());
    matches!(found, Some(Finding::Key | Finding::Header(_)))
}

/// Returns whether a header has another key of the table, with the part that the step hides in this one.
fn is_other_key(needle: &Needle, source: HiddenSource, framing: Framing, name: &[u8], value: &[u8]) -> bool {
    let is_prefixed = || value.starts_with(&[0]) || framing.prefixed_schema(value).is_some();
    match source {
        HiddenSource::Field | HiddenSource::Symbol => false,
        _ if !DEBEZIUM_KEY_HEADERS.contains(&name) => false,
        HiddenSource::Key => is_prefixed() || is_structured(value),
        HiddenSource::KeyField => is_prefixed() || needle.has_namesake_in(value),
    }
}
