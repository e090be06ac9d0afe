//! Tells how keys are written: with a schema prefix, as JSON, or as plain bytes.
//!
//! `input.key` need not say so. A binary key can start as a prefix does, so an id is looked up only where a prefix is
//! likely. The outcome depends on nothing but the key and the registry, so equal keys are treated alike.

use std::cell::OnceCell;
use std::sync::Arc;

use super::embedded::{self, Wrapped};
use super::{by_schema, lookup};
use crate::engine::config::KeyFormat;
use crate::engine::context::{Cache, ExecContext};
use crate::engine::errors::{ErrorClass, Reason};
use crate::engine::record::KeyKind;
use crate::framing::{Framing, Part};
use crate::path::{Part as PathPart, Pattern};
use crate::schema::connect::{PAYLOAD, SCHEMA};
use crate::schema::model::Schema;
use crate::schema::{Lookup, Registered, SchemaRef};
use crate::wire::record::Record;

/// Registries count their ids up from 1 or 100,001. Nearly all random bytes give a larger one.
const MAX_LIKELY_ID: u32 = 1 << 24;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Rows whose keys have one schema.
pub struct KeyGroup {
    pub kind: KeyKind,
    pub schema: Arc<Schema>,
    /// The schema as the registry holds it, if the keys name one.
    pub registered: Option<Arc<Registered>>,
    pub rows: Vec<u32>,
}

impl KeyGroup {
    /// Turns paths into the key's fields into paths into its datum.
    pub fn paths(&self, fields: &[Pattern]) -> Vec<Pattern> {
        let into_payload = |field: &Pattern| match &field.parts[..] {
            [PathPart::Name(first), _, ..] if first == PAYLOAD => field.clone(),
            _ => Pattern::parse(&format!("{PAYLOAD}.{}", field.text)).unwrap_or_else(|_| field.clone()),
        };
        if let KeyKind::ConnectJson(_) = self.kind {
            fields.iter().map(into_payload).collect()
        } else {
            fields.to_vec()
        }
    }

    /// Returns the paths into its datum that hold no part of the key itself.
    pub fn structure(&self) -> Vec<Pattern> {
        let has_wrapper = matches!(self.kind, KeyKind::ConnectJson(_));
        Vec::from_iter(has_wrapper.then(|| Pattern::literal(&[SCHEMA.to_owned()])))
    }

    /// Returns what `compile` makes for keys of this kind, from the cache if it is there.
    pub fn compiled<T: Clone + Send + Sync + 'static>(
        &self,
        cache: &Cache<KeyKind, T>,
        compile: impl FnOnce() -> T,
    ) -> T {
        cache.get_with(&self.kind, || (compile(), 2 * self.schema.weight()))
    }
}

pub struct SortedKeys<'a> {
    /// Each row's key without its schema prefix.
    pub datums: Vec<&'a [u8]>,
    pub groups: Vec<KeyGroup>,
    /// The rows whose keys name no schema.
    pub plain: Vec<u32>,
    /// The rows whose keys name a schema that cannot be used, or not yet.
    pub rejected: Vec<(u32, Reason)>,
}

/// Returns whether a key starts as a prefix does, or a header names its schema.
#[inline]
pub fn may_name_schema(framing: Framing, record: &Record) -> bool {
    // A small long has the id 0, which no schema has.
    prefixed_schema(framing, record).is_some_and(|named| named != SchemaRef::Id(0))
        || has_schema_header(framing, record)
}

fn prefixed_schema(framing: Framing, record: &Record) -> Option<SchemaRef> {
    framing.prefixed_schema(record.key?)
}

fn has_schema_header(framing: Framing, record: &Record) -> bool {
    framing.has_schema_header(Part::Key, record.headers)
}

/// Returns whether a key is worth a lookup of its id in a topic that has no subject for keys.
fn likely_names_schema(framing: Framing, record: &Record) -> bool {
    if framing == Framing::Glue {
        return prefixed_schema(framing, record).is_some();
    }
    let is_long = match record.key.unwrap_or_default() {
        // An Avro string of two characters.
        [_, _, _, _, _, 4, one, other] if one.is_ascii_alphanumeric() && other.is_ascii_alphanumeric() => false,
        // A long, alone or before the time of a window.
        key => key.len() == 8 || key.len() == 16 && key[8..10] == [0, 0],
    };
    !is_long && matches!(prefixed_schema(framing, record), Some(SchemaRef::Id(1..MAX_LIKELY_ID)))
}

/// The known formats of one topic's keys.
pub struct KeyFormats {
    /// Whether the config says that every key names its schema.
    is_declared: bool,
    /// Whether the step needs fields, so that a key which starts as a prefix does can only have one.
    needs_fields: bool,
    has_subject: OnceCell<Result<bool, Reason>>,
}

impl KeyFormats {
    pub fn new(context: &ExecContext, needs_fields: bool) -> Self {
        let is_declared = context.pipeline().options.input.key == KeyFormat::Registry;
        Self { is_declared, needs_fields, has_subject: OnceCell::new() }
    }

    /// Returns whether a key that may name a schema surely does, even if it does not decode.
    pub fn surely_names_schema(&self, context: &ExecContext, row: u32) -> Result<bool, Reason> {
        if self.is_declared || self.needs_fields || has_schema_header(context.framing(), &context.row(row).record) {
            return Ok(true);
        }
        let look_up = || {
            let latest = lookup::find(context.catalog(), Lookup::Latest(context.chain.key_subject.clone()))?;
            Ok(latest.is_some())
        };
        self.has_subject.get_or_init(look_up).clone()
    }

    fn names_schema(&self, context: &ExecContext, row: u32) -> Result<bool, Reason> {
        let framing = context.framing();
        let record = &context.row(row).record;
        if !self.is_declared && !may_name_schema(framing, record) {
            return Ok(false);
        }
        if context.catalog().is_configured() {
            return Ok(likely_names_schema(framing, record) || self.surely_names_schema(context, row)?);
        }
        if self.needs_fields || has_schema_header(framing, record) {
            return Err(Reason::error(ErrorClass::Schema, "the key names a schema, but no schema registry is set"));
        }
        Ok(false)
    }

    /// Sorts rows that have keys. It rejects none of them; that is left to the caller.
    pub fn sort<'a>(&self, context: &mut ExecContext<'_, 'a>, rows: &[u32]) -> SortedKeys<'a> {
        let datums = context.rows.iter().map(|row| row.record.key.unwrap_or_default()).collect();
        let mut keys = SortedKeys { datums, groups: Vec::new(), plain: Vec::new(), rejected: Vec::new() };
        let mut prefixed = Vec::new();
        for row in rows {
            match self.names_schema(context, *row) {
                Ok(true) => prefixed.push(*row),
                Ok(false) => keys.plain.push(*row),
                Err(reason) => keys.rejected.push((*row, reason)),
            }
        }
        if prefixed.is_empty() {
            return keys;
        }
        let mut rejections = Vec::new();
        let mut trial = context.trial(&mut rejections);
        for group in by_schema::keys(&mut trial, 0, &prefixed, &mut keys.datums) {
            match lookup::schema_at(&group.writer, &group.indexes) {
                Ok(schema) => {
                    let kind = KeyKind::Prefixed(group.writer.serial, group.indexes);
                    keys.groups.push(KeyGroup { kind, schema, registered: Some(group.writer), rows: group.rows });
                }
                Err(reason) => trial.reject_all(&group.rows, 0, &reason),
            }
        }
        for rejection in rejections {
            let names_schema = match &rejection.reason {
                Reason::Error(error) if error.class != ErrorClass::Unsupported => {
                    self.surely_names_schema(context, rejection.row)
                }
                _ => Ok(true),
            };
            match names_schema {
                Ok(true) => keys.rejected.push((rejection.row, rejection.reason)),
                Ok(false) => keys.plain.push(rejection.row),
                Err(reason) => keys.rejected.push((rejection.row, reason)),
            }
        }
        keys
    }
}

/// Takes the rows whose keys start as JSON objects out of `rows`, and returns them as groups.
pub fn json_groups(context: &ExecContext, rows: &mut Vec<u32>) -> Vec<KeyGroup> {
    rows.sort_unstable();
    let key = |row: &u32| context.row(*row).record.key.unwrap_or_default();
    let mut json = rows.extract_if(.., |row| starts_as_json(key(row))).collect();
    let free_form = |kind, rows| KeyGroup { kind, schema: Arc::new(Schema::free_form()), registered: None, rows };
    let wrapped = |(text, rows)| match embedded::schema(text, true) {
        Ok(registered) if let Ok(schema) = lookup::schema_at(&registered, &[]) => {
            KeyGroup { kind: KeyKind::ConnectJson(Some(registered.serial)), schema, registered: None, rows }
        }
        _ => free_form(KeyKind::ConnectJson(None), rows),
    };
    let mut groups = Vec::from_iter(Wrapped::extract(context, Part::Key, &mut json).groups.into_iter().map(wrapped));
    groups.extend((!json.is_empty()).then(|| free_form(KeyKind::Json, json)));
    groups
}

/// One bracket alone would take in binary keys, and text such as `{eu}17`.
pub fn starts_as_json(key: &[u8]) -> bool {
    let key = key.strip_prefix(BYTE_ORDER_MARK).unwrap_or(key).trim_ascii();
    let [b'{' | b'[', rest @ ..] = key else { return false };
    matches!(rest.trim_ascii_start(), [b'"' | b'{' | b'}', ..]) && (key.ends_with(b"}") || str::from_utf8(key).is_ok())
}
