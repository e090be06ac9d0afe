//! The part of a step that notes what it has hidden in the value.

use super::context::StepContext;
use super::physical::PhysicalStep;
use crate::engine::errors::OutOfMemory;
use crate::engine::hiding::Tracker;

/// Notes the values that an earlier part of the same step has hidden.
pub struct Track {
    pub selector: usize,
    pub tracker: Tracker,
}

impl PhysicalStep for Track {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let selection = context.selection;
        let step = context.step;
        let (scan, exec) = context.scan();
        self.tracker.track_value(exec, step, selection, scan, self.selector)
    }
}
