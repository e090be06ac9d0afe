//! The step `validate`. The scan checks the value, as the step's effects require; the step itself checks the subject.

use std::sync::Arc;

use super::common::kind::{ReadContext, StepKind};
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::effects::{Drops, Effects, Reads, Writes};
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::expr::PlanError;
use crate::engine::step::{PhysicalStep, Step, StepContext, StepPlan, StepPlanner};
use crate::schema::{Lookup, LookupResult};

declare_table! {
    mod keys {
        /// Checks the whole value against its schema, which must be registered under the topic's subject.
        validate: Boolean,
    }
}

pub const KIND: StepKind = StepKind { key: keys::validate, read };

#[derive(Debug)]
pub struct Validate;

fn read(item: Item, _: &ReadContext) -> Option<Arc<dyn Step>> {
    if !item.boolean()? {
        return item.problem("validate = false does nothing".to_owned(), "remove the step");
    }
    Some(Arc::new(Validate))
}

impl Step for Validate {
    fn effects(&self) -> Effects {
        Effects { reads: Reads::WholeValue, writes: Writes::Nothing, hides: None, drops: Drops::None }
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        Ok(StepPlan::new(CheckSubject { record_name: planner.binder.writer()?.record_name() }))
    }
}

struct CheckSubject {
    record_name: String,
}

impl PhysicalStep for CheckSubject {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let Some(named) = context.named else { return Ok(()) };
        let exec = &*context.exec;
        let own = exec.subject(&exec.pipeline().options.input.subject_strategy, &self.record_name);
        let derived = exec.chain.derived_subjects.iter().map(|strategy| exec.subject(strategy, &self.record_name));
        let mut pending = None;
        for lookup in [own.clone()].into_iter().chain(derived).map(|subject| Lookup::Under(named, subject)) {
            match exec.catalog().result(&lookup) {
                Some(LookupResult::Found(_)) => return Ok(()),
                Some(_) => {}
                None => pending = pending.or(Some(lookup)),
            }
        }
        let foreign =
            || Reason::error(ErrorClass::Schema, format!("schema {named} is not registered under the subject {own}"));
        context.reject_all(&pending.map_or_else(foreign, Reason::Waiting));
        Ok(())
    }
}
