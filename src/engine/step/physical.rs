//! A step that is planned for one schema.

use super::context::StepContext;
use crate::engine::errors::OutOfMemory;

/// Work on a selection of rows that all have the schema for which it was planned.
pub trait PhysicalStep: Send + Sync + 'static {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory>;
}

/// The plan of a step for the records of one schema. [`StepPlanner::kernel`](crate::step::StepPlanner::kernel) makes one.
pub struct StepPlan {
    /// They run in turn, each on the rows that the one before has not rejected.
    pub(crate) steps: Vec<Box<dyn PhysicalStep>>,
}

impl StepPlan {
    pub(crate) fn new(step: impl PhysicalStep) -> Self {
        Self { steps: vec![Box::new(step)] }
    }

    pub(crate) fn empty() -> Self {
        Self { steps: Vec::new() }
    }

    pub(crate) fn push(&mut self, step: impl PhysicalStep) {
        self.steps.push(Box::new(step));
    }
}
