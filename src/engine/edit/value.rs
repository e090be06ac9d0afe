//! Edits fields of the value.

use std::sync::Arc;

use super::apply::{Edit, EditKind, LabelledEdit, reshaped};
use super::check::check;
use crate::engine::errors::OutOfMemory;
use crate::engine::expr::PlanError;
use crate::engine::step::{PhysicalStep, StepContext, StepPlan, StepPlanner};
use crate::schema::selection::Selector;

struct EditValue {
    edit: LabelledEdit,
    selector: usize,
}

/// Plans an edit of what a selector finds in the value. `label` names those fields in messages.
pub fn plan_value(
    planner: &mut StepPlanner,
    edit: Arc<dyn Edit>,
    selector: Selector,
    label: String,
) -> Result<StepPlan, PlanError> {
    let schema = planner.binder.writer()?;
    if let Some(model) = reshaped(edit.kind(), schema, &selector)? {
        planner.reshape(model)?;
    }
    if edit.kind() == EditKind::Remove {
        planner.notes.removed.insert(label.clone());
    } else {
        planner.notes.written.insert(label.clone());
    }
    if edit.keeps_map_keys() {
        planner.scanned_as = schema.with_kept_map_keys(if selector.is_inverse() { &[] } else { selector.paths() });
    }
    let selector = planner.binder.select(selector);
    planner.note_edited(selector, edit.kind() == EditKind::Replace);
    let latest_tags = planner.state.latest_tags;
    check(&*edit, &planner.resolve()?[selector], schema, latest_tags)?;
    let mask = edit.mask();
    let mut plan = StepPlan::new(EditValue { edit: LabelledEdit { edit, label }, selector });
    planner.track(&mut plan, selector, planner.binder.scope.copies(), mask)?;
    Ok(plan)
}

impl PhysicalStep for EditValue {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let selection = context.selection;
        let step = context.step;
        let (scan, exec) = context.scan();
        self.edit.run_on_scan(exec, step, selection, scan, self.selector)
    }
}
