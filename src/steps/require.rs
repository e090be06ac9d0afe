//! The step `require`.

use std::sync::Arc;

use weir_sql::Expression;

use super::common::condition::{Condition, RejectWhen};
use super::common::kind::{ReadContext, StepKind};
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::config::read_expression;
use crate::engine::effects::{Drops, Effects};
use crate::engine::errors::{ErrorClass, Reason};
use crate::engine::expr::PlanError;
use crate::engine::step::{Step, StepPlan, StepPlanner};

declare_table! {
    mod keys {
        /// A SQL condition. A record for which it is false or null is bad.
        require: Text,
    }
}

pub const KIND: StepKind = StepKind { key: keys::require, read };

#[derive(Debug)]
struct Require(Expression);

fn read(item: Item, _: &ReadContext) -> Option<Arc<dyn Step>> {
    Some(Arc::new(Require(read_expression(item)?)))
}

impl Step for Require {
    fn effects(&self) -> Effects {
        Effects::judging(&self.0, Drops::None)
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let inputs: Vec<_> = self.0.inputs().iter().map(|input| format!("`{input}`")).collect();
        let reason = Reason::error(ErrorClass::Require, format!("the requirement on {} is not met", inputs.join(", ")));
        Condition::plan(planner, &self.0, RejectWhen::FalseOrNull, reason).map(StepPlan::new)
    }
}
