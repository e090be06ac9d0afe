//! Rejects records whose key or headers still hold a value that a step has hidden.

use std::sync::Arc;

use super::find::{Finding, find};
use crate::codec::{self, Scanner};
use crate::engine::context::{ExecContext, HiddenValue, HiddenValues};
use crate::engine::errors::{Disposition, ErrorClass, OutOfMemory, Reason, Rejection};
use crate::engine::input::keys::{self, KeyFormats, KeyGroup};
use crate::engine::input::scan;
use crate::engine::search::Needle;
use crate::schema::selection::{FieldSelector, Selector};

/// A message gives a header's name only if it is this short, and plain.
const MAX_SHOWN_NAME: usize = 64;

/// Judges the selected rows now, since their keys and headers are about to go where no step reaches them.
pub fn reject_among(context: &mut ExecContext, selection: &mut Vec<u32>) -> Result<(), OutOfMemory> {
    if context.hidden.is_empty() {
        return Ok(());
    }
    for leak in leaks(context, |hidden| selection.binary_search(&hidden.row).is_ok())? {
        context.add_rejection(leak);
    }
    context.narrow(selection);
    Ok(())
}

/// Judges all that is written anywhere at the end: kept records, diverted ones, and dead letters that are not raw.
/// `is_enforced` picks the rejections that took their rows out.
pub fn reject_at_end(context: &mut ExecContext, is_enforced: impl Fn(&Rejection) -> bool) -> Result<(), OutOfMemory> {
    if context.hidden.is_empty() {
        return Ok(());
    }
    // For each row, how many of the chain's pipelines have their values looked for.
    let mut judged = vec![usize::MAX; context.rows.len()];
    let mut rejection_of = vec![None; context.rows.len()];
    for (index, rejection) in context.rejections.iter().enumerate().filter(|(_, rejection)| is_enforced(rejection)) {
        let pipeline = &context.chain.pipelines[rejection.at.pipeline];
        rejection_of[rejection.row as usize] = Some(index);
        judged[rejection.row as usize] = match pipeline.on_error_at(rejection.at.step).apply(&rejection.reason) {
            Disposition::Divert(_) => usize::MAX,
            Disposition::DeadLetter(_) if !pipeline.options.dead_letter_raw => rejection.at.pipeline,
            _ => 0,
        };
    }
    for leak in leaks(context, |hidden| hidden.at.pipeline < judged[hidden.row as usize])? {
        match rejection_of[leak.row as usize] {
            Some(index) => context.rejections[index] = leak,
            None => context.rejections.push(leak),
        }
    }
    Ok(())
}

/// Returns a rejection for each row with a leak among its `is_judged` values, at the first step that hid one.
fn leaks(context: &mut ExecContext, is_judged: impl Fn(&HiddenValue) -> bool) -> Result<Vec<Rejection>, OutOfMemory> {
    let mut judged: Vec<_> = context.hidden.values.iter().filter(|value| is_judged(value)).collect();
    judged.sort_by_key(|value| (value.at, value.row));
    let mut leaks = Vec::new();
    for values in judged.chunk_by(|one, next| one.at == next.at) {
        let at = values[0].at;
        let mut own = ExecContext::new(context.chain, at.pipeline, context.scope, context.rows, &mut leaks);
        judge_step(&mut own, at.step, &context.hidden, values)?;
    }
    leaks.sort_by_key(|leak| leak.row);
    leaks.dedup_by_key(|leak| leak.row);
    Ok(leaks)
}

/// Judges the values of one step, which come in the order of their rows.
fn judge_step(
    context: &mut ExecContext,
    step: usize,
    hidden: &HiddenValues,
    values: &[&HiddenValue],
) -> Result<(), OutOfMemory> {
    let Some(allowed) = context.pipeline().steps[step].effects.allow_clear() else { return Ok(()) };
    let mut suspects = Vec::new();
    for value in values {
        let leaf = hidden.leaf(value);
        let needle = Needle::new(leaf.name, leaf.value);
        match find(&needle, value.source, context.framing(), &context.row(value.row).record, allowed) {
            None => {}
            Some(Finding::Header(name)) => reject(context, step, value.row, Some(shown_name(name, &needle))),
            Some(Finding::Key) if allowed.key_fields.is_empty() => reject(context, step, value.row, None),
            Some(finding) => {
                suspects.push(Suspect { row: value.row, needle, is_seen: matches!(finding, Finding::Key) })
            }
        }
    }
    if suspects.is_empty() { Ok(()) } else { judge_keys(context, step, &suspects) }
}

/// A value that its row's key may hold.
struct Suspect<'a> {
    row: u32,
    needle: Needle<'a>,
    /// Whether the key's bytes show it, perhaps in a field that may keep it.
    is_seen: bool,
}

/// Decodes the suspects' keys, and searches the fields that `allow_clear` does not name.
fn judge_keys(context: &mut ExecContext, step: usize, suspects: &[Suspect]) -> Result<(), OutOfMemory> {
    let of_row = |row: u32| {
        let rest = &suspects[suspects.partition_point(|suspect| suspect.row < row)..];
        rest.iter().take_while(move |suspect| suspect.row == row)
    };
    let mut rows: Vec<_> = suspects.iter().map(|suspect| suspect.row).collect();
    rows.dedup();
    let sorted = KeyFormats::new(context, false).sort(context, &rows);
    let mut undecoded = sorted.plain;
    for (row, reason) in sorted.rejected {
        if reason.lookup().is_some() { context.reject(row, step, reason) } else { undecoded.push(row) }
    }
    let mut groups = sorted.groups;
    groups.extend(keys::json_groups(context, &mut undecoded));
    for mut group in groups {
        let Some(scanner) = unallowed_fields(context, step, &group) else {
            undecoded.extend(group.rows);
            continue;
        };
        let (scan, errors) = scan::scan(&*scanner, &sorted.datums, &mut group.rows, context.scope.budget)?;
        undecoded.extend(errors.iter().map(|(row, _)| *row));
        let mut leaking = Vec::new();
        scan.leaves(0, &group.rows, &mut |field| {
            // The made-up field of a key that is no record has no name.
            let name = if group.schema.is_bare { "" } else { field.name };
            if leaking.last() != Some(&field.row)
                && of_row(field.row).any(|suspect| suspect.needle.is_in_field(name, field.value))
            {
                leaking.push(field.row);
            }
        });
        for row in leaking {
            reject(context, step, row, None);
        }
    }
    for row in undecoded {
        if of_row(row).any(|suspect| suspect.is_seen) {
            reject(context, step, row, None);
        }
    }
    Ok(())
}

/// Returns a scanner whose one selector finds every field of the group's keys that `allow_clear` does not name.
fn unallowed_fields(context: &ExecContext, step: usize, group: &KeyGroup) -> Option<Arc<dyn Scanner>> {
    let pipeline = context.pipeline();
    let step = &pipeline.steps[step];
    group.compiled(&step.key_scanners, || {
        let allowed = [group.paths(&step.effects.allow_clear()?.key_fields), group.structure()].concat();
        let mut selectors = [FieldSelector::new(Selector::Except(allowed))];
        codec::scanner(&group.schema, &mut selectors, pipeline.scan_options()).ok().map(Arc::from)
    })
}

/// A header's name comes from the record, so it is given only where it cannot be the value.
fn shown_name<'a>(name: &'a [u8], needle: &Needle) -> &'a str {
    let is_plain = name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte));
    let is_shown = is_plain && name.len() <= MAX_SHOWN_NAME && !needle.is_in(name);
    str::from_utf8(name).ok().filter(|_| is_shown).unwrap_or("NAME")
}

/// Rejects a row whose hidden value is in that header, or with no `header` in the key.
fn reject(context: &mut ExecContext, step: usize, row: u32, header: Option<&str>) {
    if context.is_rejected(row) {
        return;
    }
    let columns = context.pipeline().steps[step].effects.hidden_labels().join(", ");
    let remedies = match header {
        Some(name) => format!(
            "a header; mask or drop `__headers.{name}`, leave it out with select_headers, \
             or set allow_clear = [\"__headers.{name}\"] on this step"
        ),
        None => "the key; mask `__key` or `__key.FIELD` with = \"hmac\", or set allow_clear = [\"__key\"] on this step"
            .to_owned(),
    };
    let message = format!("a value that this step hides ({columns}) is still in {remedies}");
    context.reject(row, step, Reason::error(ErrorClass::Leak, message));
}
