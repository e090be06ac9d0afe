//! A step that is planned for one schema.

use super::context::StepContext;
use crate::engine::errors::{OutOfMemory, Reason};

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

    /// Runs the plan as a part of another, on the selected rows that are not rejected by now.
    pub(crate) fn run(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let mut selection = context.selection.to_vec();
        for step in &self.steps {
            context.exec.narrow(&mut selection);
            if !selection.is_empty() {
                step.execute(&mut context.on(&selection))?;
            }
        }
        Ok(())
    }

    /// Runs a plan that writes nothing. Returns why it would reject each row, at the row's index.
    pub(crate) fn try_on(&self, context: &mut StepContext) -> Result<Vec<Option<Reason>>, OutOfMemory> {
        let mut reasons = vec![None; context.exec.rows.len()];
        for rejection in context.trial(|trial| self.run(trial))? {
            reasons[rejection.row as usize] = Some(rejection.reason);
        }
        Ok(reasons)
    }

    pub(crate) fn push(&mut self, step: impl PhysicalStep) {
        self.steps.push(Box::new(step));
    }
}
