//! Rewrites keys: the fields of those that have some, and others whole.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::key_format::{self, KeyFormats, KeyGroup, KeyKind};
use super::{Edit, MetadataEdit, plain_scalar, redact_plain};
use crate::codec::{self, CodecError, Leaf, Redact, Redacted, RowErrors, Scalar, Scan, ScanOptions, Scanner};
use crate::config::{Direction, KeyFormat};
use crate::pipeline::hidden::{Source, Tracker};
use crate::pipeline::outcome::{ErrorClass, Exit};
use crate::pipeline::pass::Operation;
use crate::pipeline::run::Run;
use crate::pipeline::steps;
use crate::schema::model::{Kind, Logical, Schema};
use crate::schema::selection::{FieldSelector, Selector};

const MERGES_KEYS: &str = "only text, bytes and UUIDs have an HMAC, and zero for any other type would merge different keys; \
                           name only the key's text fields, or mask it on fetch";

/// A step's work on keys of one schema. The scanner has one probe.
pub struct KeyPlan {
    scanner: Box<dyn Scanner>,
    tracker: Option<Tracker>,
    /// Why the step cannot work on keys that decode under this schema.
    refusal: Option<Exit>,
}

impl MetadataEdit {
    /// A record with no key keeps none.
    pub(super) fn edit_keys(&self, run: &mut Run, step: usize, alive: &[u32]) {
        let rows: Vec<_> = alive.iter().copied().filter(|row| run.rows[*row as usize].record.key.is_some()).collect();
        if self.paths.key && matches!(self.edit, Edit::Null | Edit::Remove) {
            return self.edit_whole(run, step, &rows);
        }
        let needs_fields = !self.paths.key && !self.action.is_optional();
        let formats = KeyFormats::new(run, needs_fields);
        let mut keys = formats.sort(run, &rows);
        for (row, exit) in keys.rejected {
            run.leave(row, step, exit);
        }
        if !self.paths.key {
            keys.groups.extend(key_format::json_groups(run, &mut keys.unframed));
        }
        for group in keys.groups {
            keys.unframed.extend(self.edit_fields(run, step, &formats, group, &keys.datums));
        }
        if self.paths.key {
            keys.unframed.sort_unstable();
            self.edit_whole(run, step, &keys.unframed);
        } else if needs_fields && !keys.unframed.is_empty() {
            let why = "the key is neither a JSON object nor in the registry's framing, so it has no fields \
                       (`__key` names it whole, and optional = true allows that)";
            run.leave_all(&keys.unframed, step, &Exit::bad(ErrorClass::Schema, why));
        }
    }

    fn edit_whole(&self, run: &mut Run, step: usize, rows: &[u32]) {
        if rows.is_empty() {
            return;
        }
        let keys: Vec<_> = rows.iter().map(|row| run.rows[*row as usize].record.key.unwrap_or_default()).collect();
        let may_be_json = run.pipeline().config.input.key != KeyFormat::Text;
        let mut encoded = Vec::new();
        let mut spans = Vec::with_capacity(rows.len());
        self.redact(run, step, rows, |how, errors| {
            for (row, key) in rows.iter().zip(&keys) {
                let start = encoded.len();
                match how.map(|how| redact_key(how, key, may_be_json, &mut encoded)) {
                    None => spans.push((*row, None)),
                    Some(Ok(())) => spans.push((*row, Some(start..encoded.len()))),
                    Some(Err(refusal)) => errors.push((*row, CodecError::Refused(refusal))),
                }
            }
        });
        replace_keys(run, encoded, spans);
        let Some(tracker) = &self.tracker else { return };
        count_whole(run, step, rows);
        tracker.track(run, step, Source::Key, |visit| {
            for (row, key) in rows.iter().zip(&keys) {
                visit(Leaf { row: *row, name: "", value: plain_scalar(json_string(key).unwrap_or(key)) });
            }
        });
    }

    /// Returns the rows whose keys only looked framed.
    fn edit_fields(
        &self,
        run: &mut Run,
        step: usize,
        formats: &KeyFormats,
        mut group: KeyGroup,
        datums: &[&[u8]],
    ) -> Vec<u32> {
        let plan = match self.key_plans.get_with(&group, || self.plan(run, &group).map(Arc::new)) {
            Ok(plan) => plan,
            Err(exit) => {
                run.leave_all(&group.rows, step, &exit);
                return Vec::new();
            }
        };
        let mut errors = RowErrors::new();
        let mut scan = plan.scanner.scan(datums, &group.rows, run.room, &mut errors);
        let mut unframed = Vec::new();
        for row in key_format::take_flawed(run, &mut group.rows, &errors) {
            let is_json = !matches!(group.kind, KeyKind::Framed(..));
            match if is_json { Ok(true) } else { formats.is_surely_framed(run, row) } {
                Ok(true) => {}
                Ok(false) => unframed.push(row),
                Err(exit) => run.leave(row, step, exit),
            }
        }
        errors.retain(|(row, _)| unframed.binary_search(row).is_err());
        run.flawed(step, errors, || "the key does not decode".to_owned());
        match &plan.refusal {
            Some(exit) => run.leave_all(&group.rows, step, exit),
            None if run.is_cramped => {}
            None => self.edit_scanned(run, step, &plan, &mut *scan, group.rows, datums),
        }
        unframed
    }

    fn edit_scanned(
        &self,
        run: &mut Run,
        step: usize,
        plan: &KeyPlan,
        scan: &mut dyn Scan,
        mut rows: Vec<u32>,
        datums: &[&[u8]],
    ) {
        if run.pipeline().config.direction == Direction::Produce {
            // Free-form JSON shows its types only in each key.
            scan.leaves(0, &rows, &mut |leaf| {
                if !matches!(leaf.value, Scalar::Text(_) | Scalar::Bytes(_)) && !run.has_left(leaf.row) {
                    run.leave(leaf.row, step, Exit::bad(ErrorClass::Schema, format!("in the key, {MERGES_KEYS}")));
                }
            });
            run.forget_gone(&mut rows);
        }
        self.redact(run, step, &rows, |how, errors| {
            if self.removes() { scan.remove(0, &rows, errors) } else { scan.mask(0, &rows, how, errors) }
        });
        run.forget_gone(&mut rows);
        if run.is_cramped {
            return;
        }
        if let Some(tracker) = &plan.tracker {
            let source = if self.paths.key { Source::Key } else { Source::KeyField };
            if self.paths.key {
                count_whole(run, step, &rows);
            } else {
                let columns = run.pipeline().hidden_columns[step].key.clone();
                run.count_hidden(columns, &rows, |rows, counts| scan.count_found(0, rows, counts));
            }
            tracker.track(run, step, source, |visit| scan.leaves(0, &rows, visit));
        }
        let mut encoded = Vec::new();
        let mut spans = Vec::with_capacity(rows.len());
        for row in rows {
            let key = run.rows[row as usize].record.key.unwrap_or_default();
            let start = encoded.len();
            encoded.extend_from_slice(&key[..key.len() - datums[row as usize].len()]);
            if scan.splice(row, &mut encoded) {
                spans.push((row, Some(start..encoded.len())));
            } else {
                encoded.truncate(start);
            }
        }
        replace_keys(run, encoded, spans);
    }

    fn plan(&self, run: &Run, group: &KeyGroup) -> Result<KeyPlan, Exit> {
        let selector = if self.paths.key {
            Selector::Except(Vec::new())
        } else {
            let paths = group.paths(&self.paths.key_fields);
            Selector::Any { paths, tags: Vec::new(), optional: self.action.is_optional() }
        };
        let bad = |why: String| Exit::bad(ErrorClass::Schema, format!("in the key, {why}"));
        let mut probes = [FieldSelector::new(selector)];
        let how = ScanOptions { validates: false, max_nesting: run.pipeline().max_nesting };
        let scanner = codec::scanner(&group.schema, &mut probes, how).map_err(bad)?;
        let refusal = self.check(run, group, &probes).err().map(bad);
        Ok(KeyPlan { scanner, tracker: Tracker::of_probe(&self.action, &probes[0], &group.schema), refusal })
    }

    fn check(&self, run: &Run, group: &KeyGroup, probes: &[FieldSelector; 1]) -> Result<(), String> {
        let operation = Operation::Mask { probe: 0, mask: None, label: String::new() };
        steps::check(&self.action, &operation, probes, &group.schema, &[])?;
        match &self.edit {
            Edit::Cipher(cipher) => cipher.check(&probes[0], &group.schema),
            Edit::Remove if matches!(group.kind, KeyKind::Framed(..)) && !probes[0].selected.is_empty() => {
                Err("a field cannot be dropped, as the key keeps its schema; mask it instead".to_owned())
            }
            _ if run.pipeline().config.direction == Direction::Produce => {
                check_stays_distinct(&probes[0], &group.schema)
            }
            _ => Ok(()),
        }
    }
}

/// Refuses the types that an HMAC turns into one value.
fn check_stays_distinct(probe: &FieldSelector, schema: &Schema) -> Result<(), String> {
    let mut seen = HashSet::new();
    for (name, ty) in &probe.selected {
        let mut queue = vec![*ty];
        while let Some(ty) = queue.pop() {
            let own = &schema[ty];
            let is_text = own.is_text_or_bytes()
                || matches!((&own.kind, own.logical), (Kind::String, Logical::Uuid | Logical::Json));
            if !is_text && !own.is_container() && !matches!(own.kind, Kind::Null) {
                return Err(format!("`{name}` cannot be masked: {MERGES_KEYS}"));
            }
            queue.extend(own.children().into_iter().filter(|child| seen.insert(*child)));
        }
    }
    Ok(())
}

fn count_whole(run: &mut Run, step: usize, rows: &[u32]) {
    let columns = run.pipeline().hidden_columns[step].key.clone();
    run.count_hidden(columns, rows, |rows, counts| counts[0] += rows.len() as u64);
}

/// The text of a key that is one JSON string with no escapes.
fn json_string(key: &[u8]) -> Option<&[u8]> {
    let text = key.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    (!text.contains(&b'"') && !text.contains(&b'\\')).then_some(text)
}

/// A key that is a JSON string stays one.
fn redact_key(how: &dyn Redact, key: &[u8], may_be_json: bool, out: &mut Vec<u8>) -> Redacted {
    let text = (may_be_json && key.starts_with(b"\"")).then(|| serde_json::from_slice::<String>(key).ok()).flatten();
    let Some(text) = text else { return redact_plain(how, key, out) };
    let mut redacted = Vec::new();
    how.text(&text, &mut redacted)?;
    serde_json::to_writer(out, &String::from_utf8_lossy(&redacted)).expect("a vector takes any text");
    Ok(())
}

/// Gives rows the keys that lie at these ranges of `encoded`, or no key.
fn replace_keys(run: &mut Run, encoded: Vec<u8>, spans: Vec<(u32, Option<Range<usize>>)>) {
    let encoded = &*run.arena.alloc(encoded);
    for (row, span) in spans {
        let row = &mut run.rows[row as usize];
        row.record.key = span.map(|span| &encoded[span]);
        row.changed = true;
    }
}
