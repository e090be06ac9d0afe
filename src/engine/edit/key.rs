//! Edits keys: the fields of those that have some, and others whole.

use std::sync::Arc;

use super::apply::{EditKind, LabelledEdit, plain_scalar, redact_plain, reshaped};
use super::check::{check, first_unfit};
use crate::codec::json::schema_member;
use crate::codec::{self, CodecError, Leaf, Redact, RedactResult, Scalar, Scan, Scanner};
use crate::engine::config::KeyFormat;
use crate::engine::context::{Cache, ExecContext, HiddenSource, PipelineInfo};
use crate::engine::effects::MetadataPaths;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::hiding::Tracker;
use crate::engine::input::keys::{self, KeyFormats, KeyGroup};
use crate::engine::input::{compressed, scan};
use crate::engine::record::KeyKind;
use crate::engine::step::{PhysicalStep, StepContext};
use crate::framing::Part;
use crate::schema::connect::{self, Embedded};
use crate::schema::model::connect::MaskedForm;
use crate::schema::model::{Kind, Logical, Type};
use crate::schema::selection::{FieldSelector, Selector};

const MERGES_KEYS: &str = "only text, bytes and UUIDs have an HMAC, and zero for any other type would merge different keys; \
                           name only the key's text fields, or mask it on fetch";

pub struct EditKey {
    pub edit: LabelledEdit,
    pub paths: MetadataPaths,
    pub is_optional: bool,
    pub tracker: Option<Tracker>,
    pub plans: Cache<KeyKind, Result<Arc<KeyPlan>, Reason>>,
}

/// A step's work on keys of one schema. The scanner has one selector.
pub struct KeyPlan {
    scanner: Box<dyn Scanner>,
    tracker: Option<Tracker>,
    /// Why the step cannot work on keys that decode under this schema.
    refusal: Option<Reason>,
    /// The text that takes the place of the keys' embedded schema, if the step changes their shape.
    embedded_schema: Option<String>,
}

impl PhysicalStep for EditKey {
    /// A record with no key keeps none.
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let StepContext { exec: context, step, selection, .. } = context;
        let step = *step;
        let rows: Vec<_> = selection.iter().copied().filter(|row| context.row(*row).record.key.is_some()).collect();
        if self.paths.key && self.edit.edit.kind() != EditKind::Replace {
            return self.edit_whole(context, step, &rows);
        }
        let needs_fields = !self.paths.key && !self.is_optional;
        let formats = KeyFormats::new(context, needs_fields);
        let mut sorted = formats.sort(context, &rows);
        for (row, reason) in sorted.rejected {
            context.reject(row, step, reason);
        }
        if !self.paths.key {
            sorted.groups.extend(keys::json_groups(context, &mut sorted.plain));
        } else if self.edit.edit.mask().is_some() && context.pipeline().options.input.key != KeyFormat::Text {
            sorted.groups.extend(wrapped_groups(context, &mut sorted.plain));
        }
        for group in sorted.groups {
            sorted.plain.extend(self.edit_fields(context, step, &formats, group, &sorted.datums)?);
        }
        if self.paths.key {
            sorted.plain.sort_unstable();
            return self.edit_whole(context, step, &sorted.plain);
        }
        if needs_fields && !sorted.plain.is_empty() {
            let why = "the key is neither a JSON object nor in the registry's framing, so it has no fields \
                       (`__key` names it whole, and optional = true allows that)";
            context.reject_all(&sorted.plain, step, &Reason::error(ErrorClass::Schema, why));
        }
        Ok(())
    }
}

impl EditKey {
    fn edit_whole(&self, context: &mut ExecContext, step: usize, rows: &[u32]) -> Result<(), OutOfMemory> {
        if rows.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> = rows.iter().map(|row| context.row(*row).record.key.unwrap_or_default()).collect();
        let may_be_json = context.pipeline().options.input.key != KeyFormat::Text;
        let mut encoded = Vec::new();
        let mut spans = Vec::with_capacity(rows.len());
        let mut is_nulled = false;
        self.edit.run(context, step, rows, &mut |redact, errors| {
            is_nulled = redact.is_none();
            let Some(redact) = redact else { return };
            for (row, key) in rows.iter().zip(&keys) {
                redact.start_row(*row);
                let start = encoded.len();
                match redact_key(redact, key, may_be_json, &mut encoded) {
                    Ok(()) => spans.push((*row, start..encoded.len())),
                    Err(error) => errors.push((*row, CodecError::Cipher(error))),
                }
            }
        })?;
        context.replace(Part::Key, encoded, spans);
        if is_nulled {
            for row in rows {
                let row = &mut context.rows[*row as usize];
                row.record.key = None;
                row.is_changed = true;
            }
        }
        let Some(tracker) = &self.tracker else { return Ok(()) };
        count_whole(context, step, rows);
        tracker.track(context, step, HiddenSource::Key, |visit| {
            for (row, key) in rows.iter().zip(&keys) {
                visit(Leaf { row: *row, name: "", value: plain_scalar(json_string(key).unwrap_or(key)) });
            }
        })
    }

    /// Edits the fields of a group's keys. Returns the rows whose keys only seemed to name a schema.
    fn edit_fields(
        &self,
        context: &mut ExecContext,
        step: usize,
        formats: &KeyFormats,
        mut group: KeyGroup,
        datums: &[&[u8]],
    ) -> Result<Vec<u32>, OutOfMemory> {
        let plan = match group.compiled(&self.plans, || self.plan(context.pipeline(), &group).map(Arc::new)) {
            Ok(plan) => plan,
            Err(reason) => {
                context.reject_all(&group.rows, step, &reason);
                return Ok(Vec::new());
            }
        };
        let (mut scan, mut errors) = scan::scan(&*plan.scanner, datums, &mut group.rows, context.scope.budget)?;
        let mut plain = Vec::new();
        if let KeyKind::Prefixed(..) = group.kind {
            for (row, _) in &errors {
                match formats.surely_names_schema(context, *row) {
                    Ok(true) => {}
                    Ok(false) => plain.push(*row),
                    Err(reason) => context.reject(*row, step, reason),
                }
            }
        }
        errors.retain(|(row, _)| plain.binary_search(row).is_err());
        context.reject_errors(step, errors, || "the key does not decode".to_owned())?;
        match &plan.refusal {
            Some(reason) => context.reject_all(&group.rows, step, reason),
            None => self.edit_scanned(context, step, &plan, &mut *scan, group.rows, datums)?,
        }
        Ok(plain)
    }

    fn edit_scanned(
        &self,
        context: &mut ExecContext,
        step: usize,
        plan: &KeyPlan,
        scan: &mut dyn Scan,
        mut rows: Vec<u32>,
        datums: &[&[u8]],
    ) -> Result<(), OutOfMemory> {
        if context.pipeline().options.is_for_writing {
            // Free-form JSON shows its types only in each key.
            scan.leaves(0, &rows, &mut |leaf| {
                if !matches!(leaf.value, Scalar::Text(_) | Scalar::Bytes(_)) && !context.is_rejected(leaf.row) {
                    let reason = Reason::error(ErrorClass::Schema, format!("in the key, {MERGES_KEYS}"));
                    context.reject(leaf.row, step, reason);
                }
            });
            context.narrow(&mut rows);
        }
        self.edit.run_on_scan(context, step, &rows, scan, 0)?;
        context.narrow(&mut rows);
        if let Some(tracker) = &plan.tracker {
            let source = if self.paths.key {
                count_whole(context, step, &rows);
                HiddenSource::Key
            } else {
                let columns = context.pipeline().steps[step].hidden_columns.key.clone();
                context.count_hidden(columns, &rows, |rows, counts| scan.count_found(0, rows, counts));
                HiddenSource::KeyField
            };
            tracker.track(context, step, source, |visit| scan.leaves(0, &rows, visit))?;
        }
        let inflated = compressed::inflate_keys(context, step, &rows);
        scan::splice(context, Part::Key, &rows, datums, scan);
        inflated.restore(context);
        if let Some(schema) = &plan.embedded_schema {
            replace_embedded_schemas(context, &rows, schema);
        }
        Ok(())
    }

    fn plan(&self, pipeline: &PipelineInfo, group: &KeyGroup) -> Result<KeyPlan, Reason> {
        let selector = if self.paths.key {
            Selector::Except(group.structure())
        } else {
            Selector::Any { paths: group.paths(&self.paths.key_fields), tags: Vec::new(), optional: self.is_optional }
        };
        let in_key = |why: String| Reason::error(ErrorClass::Schema, format!("in the key, {why}"));
        let is_embedded = Embedded::of(&group.schema).is_some();
        let derived = is_embedded.then(|| reshaped(self.edit.edit.kind(), &group.schema, &selector));
        let derived = derived.transpose().map_err(in_key)?.flatten();
        let mut selectors = [FieldSelector::new(selector)];
        let scanner = codec::scanner(&group.schema, &mut selectors, pipeline.scan_options()).map_err(in_key)?;
        Ok(KeyPlan {
            scanner,
            embedded_schema: derived.and_then(|derived| connect::render(&derived)),
            tracker: self.tracker.as_ref().map(|tracker| tracker.for_selector(&selectors[0], &group.schema)),
            refusal: self.check(pipeline, group, &selectors[0]).err().map(in_key),
        })
    }

    fn check(&self, pipeline: &PipelineInfo, group: &KeyGroup, selector: &FieldSelector) -> Result<(), String> {
        let edit = &*self.edit.edit;
        check(edit, selector, &group.schema, &[])?;
        let has_schema = matches!(group.kind, KeyKind::Prefixed(..));
        if edit.kind() == EditKind::Remove && has_schema && !selector.selected.is_empty() {
            return Err("a field cannot be dropped, as the key keeps its schema; mask it instead".to_owned());
        }
        let has_hmac = |ty: &Type| {
            let is_constant = matches!(ty.masked_form, Some(MaskedForm::Constant(_))) && edit.mask().is_some();
            let is_text = ty.is_text_or_bytes()
                || matches!((&ty.kind, ty.logical), (Kind::String, Logical::Uuid | Logical::Json));
            is_text && !is_constant
        };
        match first_unfit(selector, &group.schema, has_hmac) {
            Some(name) if pipeline.options.is_for_writing => Err(format!("`{name}` cannot be masked: {MERGES_KEYS}")),
            _ => Ok(()),
        }
    }
}

/// Takes the rows whose keys have Connect's wrapper out of `rows`. A `schema` that is not Connect's may be data.
fn wrapped_groups(context: &ExecContext, rows: &mut Vec<u32>) -> Vec<KeyGroup> {
    let has_null_schema = |row: &u32| {
        let key = context.row(*row).record.key.unwrap_or_default();
        schema_member(key).is_some_and(|schema| key[schema] == *b"null")
    };
    let is_connects = |group: &KeyGroup| match group.kind {
        KeyKind::ConnectJson(serial) => serial.is_some() || group.rows.iter().all(has_null_schema),
        _ => false,
    };
    let (wrapped, others): (Vec<_>, Vec<_>) = keys::json_groups(context, rows).into_iter().partition(is_connects);
    rows.extend(others.into_iter().flat_map(|group| group.rows));
    wrapped
}

fn replace_embedded_schemas(context: &mut ExecContext, rows: &[u32], schema: &str) {
    let mut encoded = Vec::new();
    let mut spans = Vec::new();
    for row in rows {
        let key = context.row(*row).record.key.unwrap_or_default();
        let Some(old) = schema_member(key) else { continue };
        let start = encoded.len();
        encoded.extend([&key[..old.start], schema.as_bytes(), &key[old.end..]].concat());
        spans.push((*row, start..encoded.len()));
    }
    context.replace(Part::Key, encoded, spans);
}

fn count_whole(context: &mut ExecContext, step: usize, rows: &[u32]) {
    let columns = context.pipeline().steps[step].hidden_columns.key.clone();
    context.count_hidden(columns, rows, |rows, counts| counts[0] += rows.len() as u64);
}

/// Returns the text of a key that is one JSON string with no escapes.
fn json_string(key: &[u8]) -> Option<&[u8]> {
    let text = key.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    (!text.contains(&b'"') && !text.contains(&b'\\')).then_some(text)
}

/// Replaces a whole key. A key that is a JSON string stays one.
fn redact_key(redact: &dyn Redact, key: &[u8], may_be_json: bool, out: &mut Vec<u8>) -> RedactResult {
    let text = (may_be_json && key.starts_with(b"\"")).then(|| serde_json::from_slice::<String>(key).ok()).flatten();
    let Some(text) = text else { return redact_plain(redact, key, out) };
    let mut redacted = Vec::new();
    redact.text(&text, &mut redacted)?;
    serde_json::to_writer(out, &String::from_utf8_lossy(&redacted)).expect("a vector takes any text");
    Ok(())
}
