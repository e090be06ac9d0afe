//! Tells how keys are written: in the registry's framing, as JSON, or as plain bytes.
//!
//! `input.key` need not say so. A binary key can start as a frame does, so the registry is asked about an id only where
//! a frame is likely. The outcome depends on nothing but the key and the registry, so equal keys are treated alike.

use std::cell::OnceCell;
use std::sync::Arc;

use crate::codec::framing::{Framed, Indexes, KEY_SCHEMA_HEADER};
use crate::codec::{CodecError, RowErrors};
use crate::config::KeyFormat;
use crate::operator::search::connect_payload;
use crate::path::{Part as PathPart, Pattern};
use crate::pipeline::cache::Cache;
use crate::pipeline::group::{self, Part};
use crate::pipeline::outcome::{ErrorClass, Exit};
use crate::pipeline::run::Run;
use crate::schema::model::Schema;
use crate::schema::{Lookup, SchemaRef};
use crate::wire::record::{Headers, Record};

/// Registries count their ids up from 1 or 100,001. Nearly all random bytes give a larger one.
const MAX_LIKELY_ID: u32 = 1 << 24;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Where Kafka Connect's JSON converter puts a key's fields when it writes their schema too.
const PAYLOAD: &str = "payload";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum KeyKind {
    /// With the serial of its schema.
    Framed(u64, Indexes),
    Json,
    /// `{"schema": …, "payload": …}`
    ConnectJson,
}

/// Rows whose keys have one schema.
pub struct KeyGroup {
    pub kind: KeyKind,
    pub schema: Arc<Schema>,
    pub rows: Vec<u32>,
}

impl KeyGroup {
    /// Paths into the key's fields, as paths into its datum.
    pub fn paths(&self, fields: &[Pattern]) -> Vec<Pattern> {
        let into_payload = |field: &Pattern| match &field.parts[..] {
            [PathPart::Name(first), _, ..] if first == PAYLOAD => field.clone(),
            _ => Pattern::parse(&format!("{PAYLOAD}.{}", field.text)).unwrap_or_else(|_| field.clone()),
        };
        if self.kind == KeyKind::ConnectJson { fields.iter().map(into_payload).collect() } else { fields.to_vec() }
    }
}

/// What has been compiled for each kind of key.
pub struct PerKeySchema<T>(Cache<KeyKind, T>);

impl<T: Clone + Send + Sync + 'static> PerKeySchema<T> {
    pub fn new() -> Self {
        Self(Cache::new())
    }

    pub fn get_with(&self, group: &KeyGroup, compile: impl FnOnce() -> T) -> T {
        self.0.get_with(&group.kind, || (compile(), 2 * group.schema.weight()))
    }
}

pub struct SortedKeys<'a> {
    /// By row: the key without its frame.
    pub datums: Vec<&'a [u8]>,
    pub groups: Vec<KeyGroup>,
    pub unframed: Vec<u32>,
    /// Rows whose keys are framed but have no usable schema, or not yet.
    pub rejected: Vec<(u32, Exit)>,
}

/// Whether a key starts as a frame does, or a header names its schema. A small long has the id 0, which no schema has.
#[inline]
pub fn may_be_framed(record: &Record) -> bool {
    prefix(record).is_some_and(|named| named != SchemaRef::Id(0)) || has_schema_header(record)
}

fn prefix(record: &Record) -> Option<SchemaRef> {
    Framed::read(record.key?, Headers::default(), KEY_SCHEMA_HEADER).ok().map(|framed| framed.schema)
}

fn has_schema_header(record: &Record) -> bool {
    record.headers.iter().any(|(name, value)| name == KEY_SCHEMA_HEADER.as_bytes() && value.is_some())
}

/// Whether a key is worth a lookup of its id in a topic that has no subject for keys.
fn is_likely_framed(record: &Record) -> bool {
    let is_long = match record.key.unwrap_or_default() {
        // An Avro string of two characters.
        [_, _, _, _, _, 4, one, other] if one.is_ascii_alphanumeric() && other.is_ascii_alphanumeric() => false,
        // A long, alone or before the time of a window.
        key => key.len() == 8 || key.len() == 16 && key[8..10] == [0, 0],
    };
    !is_long && matches!(prefix(record), Some(SchemaRef::Id(1..MAX_LIKELY_ID)))
}

/// What is known of one topic's keys.
pub struct KeyFormats {
    /// Whether the config says that every key is framed.
    is_declared: bool,
    /// Whether the step needs fields, so that a key which starts as a frame can only be one.
    needs_fields: bool,
    has_subject: OnceCell<Result<bool, Exit>>,
}

impl KeyFormats {
    pub fn new(run: &Run, needs_fields: bool) -> Self {
        let is_declared = run.pipeline().config.input.key == KeyFormat::Registry;
        Self { is_declared, needs_fields, has_subject: OnceCell::new() }
    }

    /// Whether a key that `may_be_framed` is, even if it does not decode.
    pub fn is_surely_framed(&self, run: &Run, row: u32) -> Result<bool, Exit> {
        if self.is_declared || self.needs_fields || has_schema_header(&run.rows[row as usize].record) {
            return Ok(true);
        }
        let ask = || {
            let subject = format!("{}-key", run.chain.topic);
            Ok(group::ask(run.origin.catalog, Lookup::Latest(subject.into()))?.is_some())
        };
        self.has_subject.get_or_init(ask).clone()
    }

    fn is_framed(&self, run: &Run, row: u32) -> Result<bool, Exit> {
        let record = &run.rows[row as usize].record;
        if !self.is_declared && !may_be_framed(record) {
            return Ok(false);
        }
        if !run.origin.catalog.is_configured() {
            let why = "the key names a schema, but no schema registry is set";
            return if self.needs_fields || has_schema_header(record) {
                Err(Exit::bad(ErrorClass::Schema, why))
            } else {
                Ok(false)
            };
        }
        Ok(is_likely_framed(record) || self.is_surely_framed(run, row)?)
    }

    /// Sorts rows that have keys. None of them leaves.
    pub fn sort<'a>(&self, run: &mut Run<'_, 'a>, rows: &[u32]) -> SortedKeys<'a> {
        let datums = run.rows.iter().map(|row| row.record.key.unwrap_or_default()).collect();
        let mut keys = SortedKeys { datums, groups: Vec::new(), unframed: Vec::new(), rejected: Vec::new() };
        let mut framed = Vec::new();
        for row in rows {
            match self.is_framed(run, *row) {
                Ok(true) => framed.push(*row),
                Ok(false) => keys.unframed.push(*row),
                Err(exit) => keys.rejected.push((*row, exit)),
            }
        }
        if framed.is_empty() {
            return keys;
        }
        let mut leavings = Vec::new();
        let mut trial = Run::new(run.chain, run.index, run.origin, run.rows, run.arena, run.room, &mut leavings);
        let found = |_: &mut _, row: u32, datum| keys.datums[row as usize] = datum;
        for sorted in group::by_schema(&mut trial, 0, Part::Key, &framed, found) {
            match group::schema_at(&sorted.writer, &sorted.indexes) {
                Ok(schema) => {
                    let kind = KeyKind::Framed(sorted.writer.serial, sorted.indexes);
                    keys.groups.push(KeyGroup { kind, schema, rows: sorted.rows });
                }
                Err(exit) => trial.leave_all(&sorted.rows, 0, &exit),
            }
        }
        for leaving in leavings {
            let is_framed = match &leaving.exit {
                Exit::Bad(fault) if fault.class != ErrorClass::Unsupported => self.is_surely_framed(run, leaving.row),
                _ => Ok(true),
            };
            match is_framed {
                Ok(true) => keys.rejected.push((leaving.row, leaving.exit)),
                Ok(false) => keys.unframed.push(leaving.row),
                Err(exit) => keys.rejected.push((leaving.row, exit)),
            }
        }
        keys
    }
}

/// Takes the rows whose keys start as JSON objects out of `rows`.
pub fn json_groups(run: &Run, rows: &mut Vec<u32>) -> Vec<KeyGroup> {
    rows.sort_unstable();
    let key = |row: &u32| run.rows[*row as usize].record.key.unwrap_or_default();
    let json = rows.extract_if(.., |row| starts_as_json(key(row)));
    let (wrapped, bare): (Vec<_>, Vec<_>) = json.partition(|row| connect_payload(key(row)).is_some());
    let groups = [(KeyKind::ConnectJson, wrapped), (KeyKind::Json, bare)].into_iter();
    let group = |(kind, rows)| KeyGroup { kind, schema: Arc::new(Schema::free_form()), rows };
    groups.filter(|(_, rows)| !rows.is_empty()).map(group).collect()
}

/// One bracket alone would take in binary keys, and text such as `{eu}17`.
fn starts_as_json(key: &[u8]) -> bool {
    let key = key.strip_prefix(BYTE_ORDER_MARK).unwrap_or(key).trim_ascii();
    let [b'{' | b'[', rest @ ..] = key else { return false };
    matches!(rest.trim_ascii_start(), [b'"' | b'{' | b'}', ..]) && (key.ends_with(b"}") || str::from_utf8(key).is_ok())
}

/// Takes the rows whose keys did not decode out of `rows`.
pub fn take_flawed(run: &mut Run, rows: &mut Vec<u32>, errors: &RowErrors) -> Vec<u32> {
    run.is_cramped |= errors.iter().any(|(_, error)| *error == CodecError::OutOfMemory);
    let mut flawed: Vec<_> = errors.iter().map(|(row, _)| *row).collect();
    flawed.sort_unstable();
    rows.retain(|row| flawed.binary_search(row).is_err());
    flawed
}
