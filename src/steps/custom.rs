//! A step that a program has registered.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::common::kind::ReadContext;
use crate::document::Item;
use crate::engine::effects::Effects;
use crate::engine::errors::{ErrorClass, RecordError};
use crate::engine::expr::PlanError;
use crate::engine::step::{Step, StepPlan, StepPlanner, catch_panic};

#[derive(Debug)]
struct Custom<S> {
    step: S,
    effects: Effects,
}

/// Reads the config of a step of type `S`.
pub fn read<S: Step + DeserializeOwned>(item: Item, _: &ReadContext) -> Option<Arc<dyn Step>> {
    let (step, _) = item.deserialize::<S>()?;
    let remedy = "correct the step's config, or its effects";
    let effects = match catch_panic(|| step.effects()) {
        Ok(effects) => effects,
        Err(panic) => return item.problem(format!("the step has failed: {panic}"), remedy),
    };
    if let Some(problem) = effects.kernel_columns().and_then(|columns| columns.problems.first()) {
        return item.problem(problem.clone(), remedy);
    }
    Some(Arc::new(Custom { step, effects }))
}

impl<S: Step> Step for Custom<S> {
    fn effects(&self) -> Effects {
        self.effects.clone()
    }

    /// Planning runs on a connection's task, which a panic would end.
    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        catch_panic(|| self.step.plan(planner)).unwrap_or_else(|panic| {
            Err(RecordError::new(ErrorClass::Custom, format!("the step has failed: {panic}")).into())
        })
    }
}
