//! Plans an edit for the targets that its step's effects name.

use std::sync::Arc;

use super::apply::{Edit, EditKind, LabelledEdit};
use super::headers::EditHeaders;
use super::key::EditKey;
use super::value::plan_value;
use crate::engine::context::Cache;
use crate::engine::effects::Targets;
use crate::engine::expr::PlanError;
use crate::engine::hiding::Tracker;
use crate::engine::step::{StepPlan, StepPlanner};
use crate::schema::selection::Selector;

/// Plans an edit of the headers, the key and the value, as far as the step's effects name them.
///
/// The key and headers go first, so that the values which they no longer hold need not be kept. They need no value,
/// so that part also runs on tombstones.
pub fn plan(planner: &mut StepPlanner, edit: impl Edit) -> Result<StepPlan, PlanError> {
    let edit: Arc<dyn Edit> = Arc::new(edit);
    let effects = planner.effects;
    let mut plan = StepPlan::empty();
    if let Some(paths) = effects.metadata() {
        let notes =
            if edit.kind() == EditKind::Remove { &mut planner.notes.removed } else { &mut planner.notes.written };
        notes.extend(paths.texts());
        let tracker = Tracker::new(effects, edit.mask());
        let edit = LabelledEdit { edit: edit.clone(), label: paths.texts().join(", ") };
        if !paths.headers.is_empty() {
            let framing = planner.state.pipeline.environment.framing;
            plan.push(EditHeaders { edit: edit.clone(), paths: paths.clone(), framing, tracker: tracker.clone() });
        }
        if paths.names_key() {
            let is_optional = effects.named_targets().is_some_and(|named| named.optional);
            plan.push(EditKey { edit, paths: paths.clone(), is_optional, tracker, plans: Cache::new() });
        }
    }
    let (selector, label) = match effects.targets() {
        _ if !effects.reads_value() || planner.state.schema.is_none() => return Ok(plan),
        Some(Targets::Named(named)) => {
            let paths = planner.binder.scope.patterns(&named.columns);
            let selector = Selector::Any { paths, tags: named.tags.clone(), optional: named.optional };
            (selector, named.value_names().join(", "))
        }
        Some(Targets::AllBut(kept)) => {
            let kept = planner.binder.scope.kept(planner.binder.writer()?, kept);
            (Selector::Except(kept), "(all but the exceptions)".to_owned())
        }
        Some(Targets::AllHeadersBut(_)) | None => return Ok(plan),
    };
    plan.steps.extend(plan_value(planner, edit, selector, label)?.steps);
    Ok(plan)
}
