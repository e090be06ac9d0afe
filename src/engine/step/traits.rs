//! A step, as the config has it.

use std::fmt::Debug;
use std::sync::Arc;

use super::physical::StepPlan;
use super::planner::StepPlanner;
use crate::engine::effects::Effects;
use crate::engine::errors::OnError;
use crate::engine::expr::PlanError;

/// One step of a pipeline or of a topology's node. Every built-in step implements this, and so do a program's own.
pub trait Step: Debug + Send + Sync + 'static {
    /// Declares what the step reads, writes, hides and drops. weir calls this once, as it reads the config.
    fn effects(&self) -> Effects;

    /// Prepares the step for the records of one schema. weir calls this when it first meets the schema.
    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError>;
}

/// A step, with the settings that every step has.
#[derive(Debug, Clone)]
pub struct StepConfig {
    /// Its own name, or else its position and kind, as in `2-filter`.
    pub name: String,
    pub on_error: OnError,
    /// The step's effects, with any `optional` or `allow_clear` that the config sets beside the step.
    pub effects: Arc<Effects>,
    pub step: Arc<dyn Step>,
}

impl StepConfig {
    /// Replaces the step, and keeps its name and policy.
    pub fn replace(&mut self, step: impl Step) {
        self.effects = Arc::new(step.effects());
        self.step = Arc::new(step);
    }
}
