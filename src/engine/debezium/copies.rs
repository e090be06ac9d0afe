//! Nulls the places at which an event repeats the values of its row, in a form that no path can be sure to match.

use crate::codec::RowErrors;
use crate::engine::errors::OutOfMemory;
use crate::engine::expr::PlanError;
use crate::engine::step::{PhysicalStep, StepContext, StepPlanner};
use crate::path::Pattern;
use crate::schema::debezium::ROW_COPIES;
use crate::schema::selection::Selector;

pub struct ClearCopies {
    selector: usize,
}

impl ClearCopies {
    /// Plans the step, unless the events have no such place.
    pub fn plan(planner: &mut StepPlanner) -> Result<Option<Self>, PlanError> {
        let schema = planner.binder.writer()?;
        let may_exist = |path: &[String; 2]| match &schema.resolve(path)[..] {
            [] => false,
            [outer] => schema.is_free_form(outer[0].ty),
            _ => true,
        };
        let paths = ROW_COPIES.iter().map(|path| path.map(str::to_owned)).filter(may_exist);
        let paths = Vec::from_iter(paths.map(|path| Pattern::literal(&path)));
        if paths.is_empty() {
            return Ok(None);
        }
        let selector = planner.binder.select(Selector::Any { paths, tags: Vec::new(), optional: true });
        planner.note_edited(selector, false);
        Ok(Some(Self { selector }))
    }
}

impl PhysicalStep for ClearCopies {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let selection = context.selection;
        let step = context.step;
        let (scan, exec) = context.scan();
        let mut errors = RowErrors::new();
        scan.mask(self.selector, selection, None, &mut errors);
        exec.reject_errors(step, errors, || "the event's other copy of its row cannot be made null".to_owned())
    }
}
