//! The step `filter`.

use std::sync::Arc;

use weir_sql::Expression;

use super::common::condition::{Condition, RejectWhen};
use super::common::kind::{ReadContext, StepKind};
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::config::read_expression;
use crate::engine::effects::{Drops, Effects};
use crate::engine::errors::{ErrorClass, Reason};
use crate::engine::expr::{BoundColumn, PlanError};
use crate::engine::step::{Step, StepPlan, StepPlanner};
use crate::schema::connect::has_wrapper;
use crate::schema::model::Schema;

declare_table! {
    mod keys {
        /// A SQL condition. A record for which it is false or null is dropped.
        filter: Text,
    }
}

pub const KIND: StepKind = StepKind { key: keys::filter, read };

#[derive(Debug)]
pub struct Filter(pub Expression);

fn read(item: Item, _: &ReadContext) -> Option<Arc<dyn Step>> {
    Some(Arc::new(Filter(read_expression(item)?)))
}

impl Step for Filter {
    fn effects(&self) -> Effects {
        Effects::judging(&self.0, Drops::Filtered)
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let mut condition = Condition::plan(planner, &self.0.needing_keys(), RejectWhen::FalseOrNull, Reason::Dropped)?;
        // With no schema, a key that is absent may only be misspelt, so a filter must not drop on that.
        let row = planner.binder.scope.own(&[]);
        let has_no_schema = |schema: &Arc<Schema>| {
            let row_type = schema.resolve(&row).last().map_or(schema.root, |fields| fields[0].ty);
            schema.is_free_form(row_type) || has_wrapper(schema)
        };
        if planner.state.schema.is_some_and(has_no_schema) {
            let sources = condition.value.sources.iter().zip(self.0.usages()).filter(|(_, usage)| usage.spreads_null);
            condition.if_absent = sources
                .filter_map(|(source, _)| source.column())
                .filter(|column| column.is_free_form())
                .map(absent_key)
                .collect();
        }
        Ok(StepPlan::new(condition))
    }
}

fn absent_key(column: &BoundColumn) -> (usize, Reason) {
    let message = format!(
        "the filter is neither true nor false, as the value has no key `{}`; \
         write (…) IS TRUE to drop such records, or (…) IS NOT FALSE to keep them",
        column.name
    );
    (column.selector, Reason::error(ErrorClass::Schema, message))
}
