//! Filters change events so that a sink's table holds exactly the rows that pass.
//!
//! As with PostgreSQL's own row filters, an update that moves a row in becomes a create, and one that moves it out
//! becomes a delete.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, new_null_array};
use arrow::datatypes::DataType;

use super::copies::ClearCopies;
use super::events::{self, Events, Images};
use super::images::{FillerFinder, Fillers};
use super::key_image::KeyImages;
use super::key_shape::KeyShapes;
use crate::codec::RowErrors;
use crate::engine::effects::{Rename, Writes};
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::expr::{BoundColumn, BoundExpr, Target};
use crate::engine::step::{PhysicalStep, StepContext, StepPlan};

pub struct RowFilter {
    pub events: Events,
    pub on_before: StepPlan,
    pub on_after: StepPlan,
    /// The terms of the condition that read no row, and must all be true whatever the row was.
    pub event_terms: Vec<BoundExpr>,
    pub fillers: FillerFinder,
    pub copies: Option<ClearCopies>,
    pub key_shapes: KeyShapes,
    pub key_images: KeyImages,
}

/// What becomes of one event.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    None,
    /// The row was not downstream, and its old image may not be shown.
    Create,
    Delete,
    /// The row may be downstream. The delete shows only the key of this image.
    DeleteByNewKey,
    DeleteByOldKey,
    /// The row may be downstream, and the event shows no more than its key already.
    KeepKeyOnly,
}

/// What the filter has made of one event's images. A `None` passes.
struct Verdicts {
    images: Images,
    is_update: bool,
    new: Option<Reason>,
    old: Option<Reason>,
    fillers: Fillers,
}

impl Verdicts {
    fn change(self) -> Result<Change, Reason> {
        let Self { images: Images { has_before, has_after }, is_update, new, old, fillers } = self;
        // The old image of an update is whole or null, except with a few settings that leave its columns out.
        let is_partial = fillers.has_null_input && (fillers.is_mostly_filled || fillers.is_key_only);
        match (new, old) {
            (_, Some(waiting @ Reason::Waiting(_))) => Err(waiting),
            (None, None) => Ok(Change::None),
            (None, Some(_)) if has_after => {
                Ok(if is_partial && fillers.is_key_only { Change::None } else { Change::Create })
            }
            (None, Some(_)) if fillers.may_mislead() && fillers.is_key_only => Ok(Change::KeepKeyOnly),
            (None, Some(_)) if fillers.may_mislead() => Ok(Change::DeleteByOldKey),
            (None, Some(reason)) => Err(reason),
            (Some(Reason::Dropped), None) if is_update && has_before => Ok(Change::Delete),
            (Some(Reason::Dropped), Some(Reason::Dropped)) if !is_partial => Err(Reason::Dropped),
            (Some(Reason::Dropped), _) if is_update => Ok(Change::DeleteByNewKey),
            (Some(reason), _) => Err(reason),
        }
    }
}

impl PhysicalStep for RowFilter {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let mut changes = self.judge(context)?;
        let rows_of = |changes: &[(u32, Change)], wanted: &[Change]| {
            Vec::from_iter(changes.iter().filter(|(_, change)| wanted.contains(change)).map(|(row, _)| *row))
        };
        let in_doubt = rows_of(&changes, &[Change::DeleteByNewKey, Change::DeleteByOldKey, Change::KeepKeyOnly]);
        self.drop_by_event_terms(&mut context.on(&in_doubt))?;
        changes.retain(|(row, _)| !context.exec.is_rejected(*row));

        if let Some(copies) = &self.copies {
            copies.execute(&mut context.on(&Vec::from_iter(changes.iter().map(|(row, _)| *row))))?;
        }
        let Events { op, before, after } = &self.events;
        self.keep_keys(context, after, &rows_of(&changes, &[Change::DeleteByNewKey]))?;
        self.keep_keys(context, before, &rows_of(&changes, &[Change::DeleteByOldKey]))?;
        let creates = rows_of(&changes, &[Change::Create]);
        let deletes = rows_of(&changes, &[Change::Delete, Change::DeleteByNewKey]);
        for (rows, cleared, operation) in [(creates, before, "c"), (deletes, after, "d")] {
            let nulls = new_null_array(cleared.stored_type().unwrap_or(&DataType::Null), rows.len());
            write(context, cleared, &rows, &nulls)?;
            write(context, op, &rows, &(Arc::new(StringArray::new_repeated(operation, rows.len())) as ArrayRef))?;
        }
        Ok(())
    }
}

impl RowFilter {
    /// Rejects the events that do not pass in any form, and returns the changes to the others.
    fn judge(&self, context: &mut StepContext) -> Result<Vec<(u32, Change)>, OutOfMemory> {
        let operations = self.events.operations(context)?;
        let is_update = |row: u32| operations[row as usize] == Some(b'u');
        let selection = context.selection;
        let images = Vec::from_iter(selection.iter().map(|row| (*row, self.events.images(context, *row))));
        let new_rows = Vec::from_iter(images.iter().filter(|(_, images)| images.has_after).map(|(row, _)| *row));
        let has_old = |(row, images): &&(u32, Images)| images.has_before && (is_update(*row) || !images.has_after);
        let mut old_rows = Vec::from_iter(images.iter().filter(has_old).map(|(row, _)| *row));
        let mut new = self.on_after.try_on(&mut context.on(&new_rows))?;
        let mut old = self.on_before.try_on(&mut context.on(&old_rows))?;
        old_rows.retain(|row| old[*row as usize].is_some());
        let fillers = self.fillers.find(context, &self.events, &old_rows)?;

        let mut changes = Vec::new();
        for (row, images) in images {
            let at = row as usize;
            let verdicts = Verdicts {
                images,
                is_update: is_update(row),
                new: new[at].take(),
                old: old[at].take(),
                fillers: fillers[at],
            };
            match verdicts.change() {
                Ok(Change::None) => {}
                Ok(change) => changes.push((row, change)),
                Err(reason) => context.reject(row, reason),
            }
        }
        Ok(changes)
    }

    fn drop_by_event_terms(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        if context.selection.is_empty() {
            return Ok(());
        }
        for term in &self.event_terms {
            for (rows, values) in context.evaluate(term, Target::Type(&DataType::Boolean), "the condition")? {
                for (row, value) in rows.iter().zip(values.as_boolean()) {
                    if value != Some(true) {
                        context.reject(*row, Reason::Dropped);
                    }
                }
            }
        }
        Ok(())
    }

    /// Sets the old image of some rows to the key columns of `image`.
    fn keep_keys(&self, context: &mut StepContext, image: &BoundColumn, rows: &[u32]) -> Result<(), OutOfMemory> {
        if rows.is_empty() {
            return Ok(());
        }
        let record_keys = self.key_shapes.of(context.exec, context.step, rows)?;
        let renames = earlier_renames(context);
        for (rows, images) in events::read(context, image, rows)? {
            let keys = Vec::from_iter(rows.iter().map(|row| record_keys[*row as usize].as_ref()));
            match self.key_images.of(&images, &keys, &renames) {
                Some(key_images) => write(context, &self.events.before, &rows, &key_images)?,
                None => {
                    let reason =
                        Reason::error(ErrorClass::Schema, "the row leaves the filter, but its delete cannot be made");
                    context.exec.reject_all(&rows, context.step, &reason);
                }
            }
        }
        Ok(())
    }
}

/// Returns the renames of the chain's steps before this one, in their order.
fn earlier_renames<'r>(context: &StepContext<'_, 'r, '_>) -> Vec<&'r Rename> {
    let exec = &context.exec;
    let earlier = exec.chain.pipelines[..exec.index].iter().filter(|pipeline| !pipeline.options.observe);
    let steps = earlier.flat_map(|pipeline| &pipeline.steps).chain(&exec.pipeline().steps[..context.step]);
    steps
        .flat_map(|step| if let Writes::Renames(renames) = &step.effects.writes { &renames[..] } else { &[] })
        .collect()
}

fn write(context: &mut StepContext, column: &BoundColumn, rows: &[u32], values: &ArrayRef) -> Result<(), OutOfMemory> {
    let step = context.step;
    let (scan, exec) = context.scan();
    let mut errors = RowErrors::new();
    scan.write(column.selector, rows, values, &mut errors);
    exec.reject_errors(step, errors, || {
        format!("the row enters or leaves the filter, but `{}` cannot be set", column.name)
    })
}
