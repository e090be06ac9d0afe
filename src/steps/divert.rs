//! The step `divert`.

use std::sync::Arc;

use weir_sql::Expression;

use super::common::condition::{Condition, RejectWhen};
use super::common::kind::{ReadContext, StepKind};
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::config::read_expression;
use crate::engine::effects::{Drops, Effects};
use crate::engine::errors::Reason;
use crate::engine::expr::PlanError;
use crate::engine::step::{Step, StepPlan, StepPlanner};

declare_table! {
    mod keys {
        /// On produce, sends the records that meet a condition to another topic instead.
        divert: divert_keys::TABLE,
    }
}

declare_table! {
    mod divert_keys {
        /// A SQL condition.
        when: Text => Required("amount > 1000"),
        /// The topic for the records that meet it.
        topic: Text => Required("large-orders"),
    }
}

pub const KIND: StepKind = StepKind { key: keys::divert, read };

#[derive(Debug)]
struct Divert {
    when: Expression,
    topic: String,
}

fn read(item: Item, context: &ReadContext) -> Option<Arc<dyn Step>> {
    let table = item.table()?;
    let when = table.require(divert_keys::when).and_then(read_expression);
    let topic = table.require(divert_keys::topic).and_then(Item::name);
    let divert = Divert { when: when?, topic: topic? };
    if !context.is_produce {
        context.table.problem::<()>("divert works on produce only".to_owned(), "use filter, or set on = \"produce\"");
    }
    Some(Arc::new(divert))
}

impl Step for Divert {
    fn effects(&self) -> Effects {
        Effects::judging(&self.when, Drops::DivertedTo(self.topic.clone()))
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let reason = Reason::Diverted(self.topic.as_str().into());
        Condition::plan(planner, &self.when, RejectWhen::True, reason).map(StepPlan::new)
    }
}
