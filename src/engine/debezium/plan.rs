//! Plans a step for change events.

use weir_sql::{Expression, Input};

use super::copies::ClearCopies;
use super::events::{CheckEvents, Events, Images, NOT_AN_EVENT};
use super::filter::RowFilter;
use super::images::{FillerFinder, row_inputs};
use super::key_image::KeyImages;
use super::key_shape::KeyShapes;
use crate::engine::effects::{Drops, Effects, Metadata, Reads, Targets};
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason, RecordError};
use crate::engine::expr::{PathScope, PlanError, event_field};
use crate::engine::step::{PhysicalStep, StepContext, StepPlan, StepPlanner};
use crate::schema::debezium::{AFTER, BEFORE, IMAGES, has_images, is_own_shape};
use crate::schema::model::Schema;

/// The events that a step runs on, and the images that it sees of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Every value, as it is.
    Values,
    /// Every value but a heartbeat or the like, for a step that reads only `__op` and `__source`.
    Operations,
    /// The new row, or else the old one.
    CurrentRow,
    /// The same, but a delete that may show only its key passes.
    CurrentWholeRow,
    /// The same as `CurrentRow`, and an event with no row is dropped.
    RowsOnly,
    EachImage,
    /// Both images, to tell whether the row enters or leaves a filter.
    Filter,
}

impl Reach {
    pub fn of(effects: &Effects) -> Self {
        let paths = || {
            effects.inputs().filter_map(|input| match input {
                Input::Path(path) if Metadata::of(input).is_none() => Some(event_field(path)),
                _ => None,
            })
        };
        let reads_row = paths().any(|field| field.is_none());
        let reads_images = paths().flatten().any(|field| IMAGES.contains(&field));
        match effects.drops {
            _ if effects.sets_columns() => Self::EachImage,
            Drops::Filtered if reads_row && !reads_images => Self::Filter,
            Drops::None if reads_row && !effects.conditions().is_empty() => Self::CurrentWholeRow,
            _ if reads_row || reads_images => Self::CurrentRow,
            _ if paths().next().is_some() => Self::Operations,
            _ => Self::Values,
        }
    }
}

/// Returns why no value of a schema can pass, unless it is that of change events or of Debezium's other values.
pub fn refusal(schema: &Schema) -> Option<RecordError> {
    let names = Vec::from_iter(schema.fields(&schema.root).map(|field| &field.name));
    (!has_images(schema) && !is_own_shape(&names)).then(|| RecordError::new(ErrorClass::Schema, NOT_AN_EVENT))
}

/// Plans the check that comes before the first step.
pub fn plan_check(planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
    let events = Events::bind(planner)?;
    planner.resolve()?;
    Ok(StepPlan::new(CheckEvents { events, format: planner.binder.writer()?.format }))
}

/// Plans a step, by calling `plan` for each image that its expressions see.
pub fn plan_step(
    planner: &mut StepPlanner,
    reach: Reach,
    mut plan: impl FnMut(&mut StepPlanner) -> Result<StepPlan, PlanError>,
) -> Result<StepPlan, PlanError> {
    let mut plan_on = |planner: &mut StepPlanner, image| {
        planner.binder.scope = PathScope::Image(image);
        plan(planner)
    };
    let effects = planner.effects;
    let schema = planner.binder.writer()?;
    let on_after = plan_on(planner, AFTER)?;
    let mut whole = match reach {
        Reach::Values => on_after,
        Reach::Operations => StepPlan::new(OnOperations { events: Events::bind(planner)?, plan: on_after }),
        Reach::Filter => {
            let on_before = plan_on(planner, BEFORE)?;
            StepPlan::new(plan_filter(planner, on_before, on_after)?)
        }
        Reach::CurrentRow | Reach::CurrentWholeRow | Reach::RowsOnly | Reach::EachImage => {
            let on_before = plan_on(planner, BEFORE)?;
            let fillers = matches!(reach, Reach::CurrentWholeRow | Reach::EachImage)
                .then(|| FillerFinder::new(schema, effects.inputs()));
            let edits_metadata = effects.metadata().is_some();
            StepPlan::new(OnImages {
                events: Events::bind(planner)?,
                reach,
                on_before,
                on_after,
                fillers,
                edits_metadata,
            })
        }
    };
    let hides = effects.hides.as_ref().map(|hiding| &hiding.targets).is_some_and(Targets::are_in_value);
    if (hides || effects.sets_columns() || effects.has_renames())
        && let Some(copies) = ClearCopies::plan(planner)?
    {
        whole.push(copies);
    }
    planner.resolve()?;
    Ok(whole)
}

fn plan_filter(planner: &mut StepPlanner, on_before: StepPlan, on_after: StepPlan) -> Result<RowFilter, PlanError> {
    let effects = planner.effects;
    let schema = planner.binder.writer()?;
    let events = Events::bind(planner)?;
    for column in [&events.op, &events.before, &events.after] {
        planner.note_written(column.selector, false);
    }
    let terms = if let Reads::Condition(condition) = &effects.reads { condition.conjuncts() } else { Vec::new() };
    let reads_no_row = |term: &&Expression| row_inputs(term.inputs()).next().is_none();
    let event_terms =
        terms.iter().filter(reads_no_row).map(|term| planner.bind(term, None)).collect::<Result<_, _>>()?;
    let fillers = FillerFinder::new(schema, effects.inputs());
    let copies = ClearCopies::plan(planner)?;
    let (key_shapes, key_images) = (KeyShapes::new(), KeyImages::new(schema));
    Ok(RowFilter { events, on_before, on_after, event_terms, fillers, copies, key_shapes, key_images })
}

struct OnOperations {
    events: Events,
    plan: StepPlan,
}

impl PhysicalStep for OnOperations {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let operations = self.events.operations(context)?;
        let rows = Vec::from_iter(context.selection.iter().copied().filter(|row| operations[*row as usize].is_some()));
        self.plan.run(&mut context.on(&rows))
    }
}

struct OnImages {
    events: Events,
    reach: Reach,
    on_before: StepPlan,
    on_after: StepPlan,
    /// Finds the deletes that a condition does not run on, or whose new columns are computed from fillers.
    fillers: Option<FillerFinder>,
    /// Whether the step hides a key or headers, which an event with no row has too.
    edits_metadata: bool,
}

impl PhysicalStep for OnImages {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let sees_old = |images: Images| images.has_before && (self.reach == Reach::EachImage || !images.has_after);
        let mut old_rows = self.events.rows(context, sees_old);
        let deletes = self.events.rows(context, |images| images.has_before && !images.has_after);
        if let Some(finder) = self.fillers.as_ref().filter(|_| !deletes.is_empty()) {
            let fillers = finder.find(context, &self.events, &deletes)?;
            if self.reach == Reach::EachImage {
                for row in deletes {
                    context.exec.rows[row as usize].has_fillers |= fillers[row as usize].may_mislead();
                }
            } else {
                old_rows.retain(|row| !fillers[*row as usize].may_mislead());
            }
        }
        self.on_before.run(&mut context.on(&old_rows))?;
        let new_rows =
            self.events.rows(context, |images| images.has_after || self.edits_metadata && !images.has_before);
        self.on_after.run(&mut context.on(&new_rows))?;
        if self.reach == Reach::RowsOnly {
            let rowless = self.events.rows(context, |images| !images.has_before && !images.has_after);
            context.on(&rowless).reject_all(&Reason::Dropped);
        }
        Ok(())
    }
}
