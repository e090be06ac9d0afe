//! What a step does to the fields that it picks.

use std::sync::Arc;

use super::unavailable::UnlessUnavailable;
use crate::codec::{Redact, RedactResult, RowErrors, Scalar, Scan};
use crate::engine::context::ExecContext;
use crate::engine::errors::OutOfMemory;
use crate::schema::connect::Embedded;
use crate::schema::derive;
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Selector};

/// Replaces the fields of some rows with what the `Redact` makes of them. With none, it nulls or removes them.
/// It stops at the first error in each row.
pub type Replace<'a> = &'a mut dyn FnMut(Option<&dyn Redact>, &mut RowErrors);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EditKind {
    Replace,
    Null,
    Remove,
}

pub trait Edit: Send + Sync + 'static {
    fn kind(&self) -> EditKind;

    /// Returns the step's verb and its past participle, for messages.
    fn verbs(&self) -> (&'static str, &'static str);

    /// Calls `replace` at most once, and returns its errors. If it does not call it, it rejects the rows or lets them be.
    fn apply(&self, context: &mut ExecContext, step: usize, rows: &[u32], replace: Replace) -> RowErrors;

    /// Refuses the fields, among those that a selector has matched, whose type the edit cannot work on.
    fn check(&self, _selector: &FieldSelector, _schema: &Schema) -> Result<(), String> {
        Ok(())
    }

    /// Returns whether the edit leaves the keys of Connect's maps alone, as it does those of other maps.
    fn keeps_map_keys(&self) -> bool {
        false
    }

    /// Returns the edit's mask, if it is one that leaves some values as they are.
    fn mask(&self) -> Option<Arc<dyn Redact + Send + Sync>> {
        None
    }
}

/// The edit that removes fields.
pub struct Removal;

impl Edit for Removal {
    fn kind(&self) -> EditKind {
        EditKind::Remove
    }

    fn verbs(&self) -> (&'static str, &'static str) {
        ("drop", "removed")
    }

    fn apply(&self, _: &mut ExecContext, _: usize, _: &[u32], replace: Replace) -> RowErrors {
        let mut errors = RowErrors::new();
        replace(None, &mut errors);
        errors
    }
}

/// Returns the schema that an edit of what a selector finds leaves, if that is another one.
pub fn reshaped(kind: EditKind, schema: &Schema, selector: &Selector) -> Result<Option<Schema>, String> {
    let mut selector = FieldSelector::new(selector.clone());
    let model = match kind {
        EditKind::Remove => derive::without(schema, &mut selector)?,
        // An embedded schema needs no new id to allow a null.
        EditKind::Null if Embedded::of(schema).is_some() => derive::nullable(schema, &mut selector)?,
        EditKind::Null | EditKind::Replace => return Ok(None),
    };
    Ok(Some(model).filter(|model| model.root != schema.root))
}

/// An edit, with the name of its fields in messages.
#[derive(Clone)]
pub struct LabelledEdit {
    pub edit: Arc<dyn Edit>,
    pub label: String,
}

impl LabelledEdit {
    /// Applies the edit through `replace`, and rejects the rows on which it fails.
    #[inline]
    pub fn run(
        &self,
        context: &mut ExecContext,
        step: usize,
        rows: &[u32],
        replace: Replace,
    ) -> Result<(), OutOfMemory> {
        let errors = self.edit.apply(context, step, rows, replace);
        context.reject_errors(step, errors, || format!("{} cannot be {}", self.label, self.edit.verbs().1))
    }

    /// Applies the edit to what a selector has found in scanned keys or values.
    #[inline]
    pub fn run_on_scan(
        &self,
        context: &mut ExecContext,
        step: usize,
        rows: &[u32],
        scan: &mut dyn Scan,
        selector: usize,
    ) -> Result<(), OutOfMemory> {
        let removes = self.edit.kind() == EditKind::Remove;
        let has_events = context.pipeline().options.input.has_change_events();
        self.run(context, step, rows, &mut |redact, errors| match redact {
            _ if removes => scan.remove(selector, rows, errors),
            Some(redact) if has_events => scan.mask(selector, rows, Some(&UnlessUnavailable(redact)), errors),
            _ => scan.mask(selector, rows, redact, errors),
        })
    }
}

/// Replaces bytes that have no schema. They are text if they are UTF-8.
pub fn redact_plain(redact: &dyn Redact, bytes: &[u8], out: &mut Vec<u8>) -> RedactResult {
    redact.unchecked_text(bytes, out).unwrap_or_else(|| redact.bytes(bytes, out))
}

pub fn plain_scalar(bytes: &[u8]) -> Scalar<'_> {
    let is_text = str::from_utf8(bytes).is_ok() && !bytes.contains(&0);
    if is_text { Scalar::Text(bytes) } else { Scalar::Bytes(bytes) }
}
