//! Rejects rows by a SQL condition, for `filter`, `require` and `divert`.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use weir_sql::Expression;

use crate::engine::context::set_bits;
use crate::engine::errors::{OutOfMemory, Reason};
use crate::engine::expr::{BoundExpr, PlanError, Target};
use crate::engine::step::{PhysicalStep, StepContext, StepPlanner};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RejectWhen {
    True,
    FalseOrNull,
}

pub struct Condition {
    pub value: BoundExpr,
    when: RejectWhen,
    reason: Reason,
    /// Selectors whose absence can make the condition null, each with the reason to give a row then.
    pub if_absent: Vec<(usize, Reason)>,
}

impl Condition {
    pub fn plan(
        planner: &mut StepPlanner,
        condition: &Expression,
        when: RejectWhen,
        reason: Reason,
    ) -> Result<Self, PlanError> {
        let value = planner.bind(condition, None)?;
        match value.data_type() {
            None | Some(DataType::Boolean | DataType::Null) => Ok(Self { value, when, reason, if_absent: Vec::new() }),
            Some(other) => Err(format!("the expression gives {other}, and not true or false").into()),
        }
    }

    fn reject_absent(&self, context: &mut StepContext, null_rows: impl Iterator<Item = u32>) {
        let step = context.step;
        let (scan, exec) = context.scan();
        for row in null_rows {
            if let Some((_, reason)) = self.if_absent.iter().find(|(selector, _)| scan.is_absent(*selector, row)) {
                exec.reject(row, step, reason.clone());
            }
        }
    }
}

impl PhysicalStep for Condition {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        for (rows, values) in context.evaluate(&self.value, Target::Type(&DataType::Boolean), "the condition")? {
            let values = values.as_boolean();
            if !self.if_absent.is_empty() && values.null_count() > 0 {
                let nulls = (0..rows.len()).filter(|index| values.is_null(*index));
                self.reject_absent(context, nulls.map(|index| rows[index]));
            }
            let without_nulls = values.nulls().map(|valid| values.values() & valid.inner());
            let is_true = without_nulls.as_ref().unwrap_or(values.values()).bit_chunks();
            let flip = if self.when == RejectWhen::True { 0 } else { !0 };
            let rejected = set_bits(is_true.iter_padded().map(|word| word ^ flip), rows.len());
            // A filter may drop most rows, and that needs no clone.
            if let Reason::Dropped = self.reason {
                for index in rejected {
                    context.reject(rows[index], Reason::Dropped);
                }
            } else {
                for index in rejected {
                    context.reject(rows[index], self.reason.clone());
                }
            }
        }
        Ok(())
    }
}
