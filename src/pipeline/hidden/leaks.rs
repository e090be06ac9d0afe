//! Rejects records whose key or headers still hold a value that a step has hidden.

use std::sync::Arc;

use super::counts::column_names;
use super::values::{HiddenValue, HiddenValues, Source};
use crate::codec::{self, Leaf, RowErrors, Scalar, ScanOptions, Scanner};
use crate::config::columns::Root;
use crate::config::{MetadataPaths, OnError, names_schema};
use crate::operator::search::{LONG, Needle, is_structured, may_contain};
use crate::path::Pattern;
use crate::pipeline::metadata::key_format::{self, KeyFormats, KeyGroup, KeyKind};
use crate::pipeline::outcome::{ErrorClass, Exit};
use crate::pipeline::run::{Leaving, Run};
use crate::schema::selection::{FieldSelector, Selector};
use crate::wire::record::Record;

/// When a primary key changes, Debezium puts the other key into these. No value of the record is equal to it.
const DEBEZIUM_KEY_HEADERS: [&[u8]; 2] = [b"__debezium.oldkey", b"__debezium.newkey"];

/// Debezium names its connector in these on every record, as it does in `source.name`, which `*.name` hides.
const DEBEZIUM_CONTEXT_HEADERS: &[u8] = b"__debezium.context.";

/// A message gives a header's name only if it is this short, and plain.
const MAX_SHOWN_NAME: usize = 64;

pub enum Finding<'a> {
    Header(&'a [u8]),
    Key,
    /// Only the decoded key can tell.
    PerhapsKey,
}

/// The quick test for the usual value: long text, of which neither the key nor a header shows a trace.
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
            !may_be_binary && !may_contain(key, text) && !may_be_in_headers
        }
        _ => false,
    }
}

/// Where a record holds a value, outside the `allowed` key and headers.
pub fn find<'a>(needle: &Needle, source: Source, record: &Record<'a>, allowed: &MetadataPaths) -> Option<Finding<'a>> {
    for (name, value) in record.headers.iter() {
        let Some(value) = value else { continue };
        let holds = needle.is_in(value) || needle.is_header(name, value) || is_other_key(needle, source, name, value);
        if holds && !names_schema(name) && !name.starts_with(DEBEZIUM_CONTEXT_HEADERS) && !allowed.names_header(name) {
            return Some(Finding::Header(name));
        }
    }
    let key = record.key.filter(|_| !allowed.key)?;
    if needle.is_in(key) {
        return Some(Finding::Key);
    }
    let may_hold = key_format::may_be_framed(record) && (source == Source::Symbol || needle.may_be_encoded_in(key));
    may_hold.then_some(Finding::PerhapsKey)
}

/// Whether the key's bytes, or with `Root::Headers` a header, show a value of the record.
pub fn is_in_metadata(leaf: &Leaf, record: &Record, root: Root) -> bool {
    let part = match root {
        Root::Headers => Record { key: None, ..*record },
        _ => Record { key: record.key, ..Record::default() },
    };
    if matches!(leaf.value, Scalar::Text([]) | Scalar::Bytes([])) || is_ruled_out(leaf.value, &part) {
        return false;
    }
    let found = find(&Needle::new(leaf.name, leaf.value), Source::Field, &part, &MetadataPaths::default());
    matches!(found, Some(Finding::Key | Finding::Header(_)))
}

/// Whether a header has another key of the table, with the part that the step hides in this one.
fn is_other_key(needle: &Needle, source: Source, name: &[u8], value: &[u8]) -> bool {
    let is_framed = value.starts_with(&[0]);
    match source {
        Source::Field | Source::Symbol => false,
        _ if !DEBEZIUM_KEY_HEADERS.contains(&name) => false,
        Source::Key => is_framed || is_structured(value),
        Source::KeyField => is_framed || needle.has_namesake_in(value),
    }
}

/// Judges `alive` now, since their keys and headers are about to go where no step reaches them.
pub fn reject_among(run: &mut Run, alive: &mut Vec<u32>) {
    if run.hidden.is_empty() {
        return;
    }
    for leak in leaks(run, |hidden| alive.binary_search(&hidden.row).is_ok()) {
        run.reject(leak);
    }
    run.forget_gone(alive);
}

/// Judges all that is written anywhere at the end: kept records, diverted ones, and dead letters that are not raw.
/// `has_left` picks the leavings that took their rows out.
pub fn reject_at_end(run: &mut Run, has_left: impl Fn(&Leaving) -> bool) {
    if run.hidden.is_empty() {
        return;
    }
    // For each row, how many of the chain's pipelines have their values looked for.
    let mut judged = vec![usize::MAX; run.rows.len()];
    let mut leaving_of = vec![None; run.rows.len()];
    for (index, leaving) in run.leavings.iter().enumerate().filter(|(_, leaving)| has_left(leaving)) {
        let config = &run.chain.pipelines[leaving.pipeline].config;
        let is_dead_letter = config.on_error_at(leaving.step) == OnError::DeadLetter;
        leaving_of[leaving.row as usize] = Some(index);
        judged[leaving.row as usize] = match leaving.exit {
            Exit::Diverted(_) => usize::MAX,
            Exit::Bad(_) if is_dead_letter && !config.dead_letter_raw => leaving.pipeline,
            _ => 0,
        };
    }
    for leak in leaks(run, |hidden| hidden.pipeline < judged[hidden.row as usize]) {
        match leaving_of[leak.row as usize] {
            Some(index) => run.leavings[index] = leak,
            None => run.leavings.push(leak),
        }
    }
}

/// For each row with a leak among its `is_judged` values, a rejection at the first step that hid one.
fn leaks(run: &mut Run, is_judged: impl Fn(&HiddenValue) -> bool) -> Vec<Leaving> {
    let hidden = std::mem::take(&mut run.hidden);
    let mut judged: Vec<_> = hidden.values.iter().filter(|value| is_judged(value)).collect();
    judged.sort_by_key(|value| (value.pipeline, value.step, value.row));
    let mut leaks = Vec::new();
    for values in judged.chunk_by(|one, next| (one.pipeline, one.step) == (next.pipeline, next.step)) {
        let mut own = Run::new(run.chain, values[0].pipeline, run.origin, run.rows, run.arena, run.room, &mut leaks);
        judge_step(&mut own, values[0].step, &hidden, values);
        run.is_cramped |= own.is_cramped;
    }
    run.hidden = hidden;
    leaks.sort_by_key(|leak| leak.row);
    leaks.dedup_by_key(|leak| leak.row);
    leaks
}

/// `values` are those of one step, in the order of their rows.
fn judge_step(run: &mut Run, step: usize, hidden: &HiddenValues, values: &[&HiddenValue]) {
    let Some(allowed) = run.pipeline().config.steps[step].action.allow_clear() else { return };
    let mut suspects = Vec::new();
    for value in values {
        let needle = hidden.needle(value);
        match find(&needle, value.source, &run.rows[value.row as usize].record, allowed) {
            None => {}
            Some(Finding::Header(name)) => reject(run, step, value.row, Some(shown_name(name, &needle))),
            Some(Finding::Key) if allowed.key_fields.is_empty() => reject(run, step, value.row, None),
            Some(finding) => {
                suspects.push(Suspect { row: value.row, needle, is_seen: matches!(finding, Finding::Key) })
            }
        }
    }
    if !suspects.is_empty() {
        judge_keys(run, step, &suspects);
    }
}

/// A value that its row's key may hold.
struct Suspect<'a> {
    row: u32,
    needle: Needle<'a>,
    /// Whether the key's bytes show it, perhaps in a field that may keep it.
    is_seen: bool,
}

/// Decodes the suspects' keys, and searches the fields that `allow_clear` does not name.
fn judge_keys(run: &mut Run, step: usize, suspects: &[Suspect]) {
    let of_row = |row: u32| {
        let rest = &suspects[suspects.partition_point(|suspect| suspect.row < row)..];
        rest.iter().take_while(move |suspect| suspect.row == row)
    };
    let mut rows: Vec<_> = suspects.iter().map(|suspect| suspect.row).collect();
    rows.dedup();
    let keys = KeyFormats::new(run, false).sort(run, &rows);
    let mut undecoded = keys.unframed;
    for (row, exit) in keys.rejected {
        if exit.question().is_some() { run.leave(row, step, exit) } else { undecoded.push(row) }
    }
    let mut groups = keys.groups;
    groups.extend(key_format::json_groups(run, &mut undecoded));
    for mut group in groups {
        let Some(scanner) = unallowed_fields(run, step, &group) else {
            undecoded.extend(group.rows);
            continue;
        };
        let mut errors = RowErrors::new();
        let scan = scanner.scan(&keys.datums, &group.rows, run.room, &mut errors);
        undecoded.extend(key_format::take_flawed(run, &mut group.rows, &errors));
        let mut leaking = Vec::new();
        scan.leaves(0, &group.rows, &mut |field| {
            // The made-up field of a key that is no record has no name.
            let name = if group.schema.is_bare { "" } else { field.name };
            if leaking.last() != Some(&field.row)
                && of_row(field.row).any(|it| it.needle.is_in_field(name, field.value))
            {
                leaking.push(field.row);
            }
        });
        for row in leaking {
            reject(run, step, row, None);
        }
    }
    for row in undecoded {
        if of_row(row).any(|suspect| suspect.is_seen) {
            reject(run, step, row, None);
        }
    }
}

/// A scanner whose one probe finds every field of the group's keys that the step's `allow_clear` does not name.
fn unallowed_fields(run: &Run, step: usize, group: &KeyGroup) -> Option<Arc<dyn Scanner>> {
    let pipeline = run.pipeline();
    pipeline.key_scanners[step].get_with(group, || {
        let mut allowed = group.paths(&pipeline.config.steps[step].action.allow_clear()?.key_fields);
        if group.kind == KeyKind::ConnectJson {
            allowed.push(Pattern::literal(&["schema".to_owned()]));
        }
        let how = ScanOptions { validates: false, max_nesting: pipeline.max_nesting };
        codec::scanner(&group.schema, &mut [FieldSelector::new(Selector::Except(allowed))], how).ok().map(Arc::from)
    })
}

/// A header's name comes from the record, so it is given only where it cannot be the value.
fn shown_name<'a>(name: &'a [u8], needle: &Needle) -> &'a str {
    let is_plain = name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte));
    let is_shown = is_plain && name.len() <= MAX_SHOWN_NAME && !needle.is_in(name);
    str::from_utf8(name).ok().filter(|_| is_shown).unwrap_or("NAME")
}

/// With no `header`, the value is in the key.
fn reject(run: &mut Run, step: usize, row: u32, header: Option<&str>) {
    if run.has_left(row) {
        return;
    }
    let columns = column_names(&run.pipeline().config.steps[step].action).join(", ");
    let remedies = match header {
        Some(name) => format!(
            "a header; mask or drop `__headers.{name}`, leave it out with select_headers, \
             or set allow_clear = [\"__headers.{name}\"] on this step"
        ),
        None => "the key; mask `__key` or `__key.FIELD` with = \"hmac\", or set allow_clear = [\"__key\"] on this step"
            .to_owned(),
    };
    let message = format!("a value that this step hides ({columns}) is still in {remedies}");
    run.leave(row, step, Exit::bad(ErrorClass::Leak, message));
}
