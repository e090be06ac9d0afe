//! The step `with_columns`.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::datatypes::DataType;
use weir_sql::{Expression, Input};

use super::common::kind::{ReadContext, StepKind};
use super::common::read::assignments;
use crate::codec::RowErrors;
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::effects::{Effects, Metadata, Writes};
use crate::engine::errors::{OutOfMemory, Reason};
use crate::engine::expr::{BoundColumn, BoundExpr, PlanError, Target};
use crate::engine::step::{NewValue, PhysicalStep, Step, StepContext, StepPlan, StepPlanner, write_column};

declare_table! {
    mod keys {
        /// Replaces or adds columns. Each entry is a path and a SQL expression.
        with_columns: DottedMap(&Text),
    }
}

pub const KIND: StepKind = StepKind { key: keys::with_columns, read };

#[derive(Debug)]
struct WithColumns(Vec<(Vec<String>, Expression)>);

fn read(item: Item, _: &ReadContext) -> Option<Arc<dyn Step>> {
    let mut columns: Vec<(Vec<String>, Expression)> = Vec::new();
    for (name, value) in assignments(item)? {
        let path: Vec<_> = name.split('.').map(str::to_owned).collect();
        if Metadata::of(&Input::Path(path.clone())).is_some() {
            let remedy = "with_columns sets fields of the value; set_headers sets headers";
            return item.problem(format!("`{name}` cannot be written"), remedy);
        }
        if let Some((other, _)) = columns.iter().find(|(other, _)| other.starts_with(&path) || path.starts_with(other))
        {
            return item.problem(format!("`{name}` and `{}` overlap", other.join(".")), "set them in separate steps");
        }
        columns.push((path, value));
    }
    Some(Arc::new(WithColumns(columns)))
}

impl Step for WithColumns {
    fn effects(&self) -> Effects {
        Effects::writing(Writes::Columns(self.0.clone()))
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let paths: Vec<_> = self.0.iter().map(|(path, _)| &path[..]).collect();
        let mut values = Vec::new();
        let columns = planner.assign(&paths, |binder, index, column| {
            let value = binder.bind(&self.0[index].1, column.and_then(BoundColumn::preferred_type))?;
            let data_type = value.data_type().cloned();
            let fixed_type = if column.is_none() { value.fixed_type() } else { None };
            values.push(value);
            Ok(NewValue { data_type, fixed_type, logical_type: binder.copied_logical_type(&self.0[index].1) })
        })?;
        Ok(StepPlan::new(WriteColumns { values, columns }))
    }
}

struct WriteColumns {
    values: Vec<BoundExpr>,
    /// The columns in the order in which they are written, each with the index of its value.
    columns: Vec<(usize, BoundColumn)>,
}

impl PhysicalStep for WriteColumns {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        for (index, column) in &self.columns {
            let target = column.written_type().map_or(Target::Unchanged, Target::Type);
            let available = available_rows(context, column);
            let mut selection = Cow::Borrowed(available.as_deref().unwrap_or(context.selection));
            let failed = failed_on_fillers(&mut context.on(&selection), &self.values[*index], target)?;
            if !failed.is_empty() {
                selection.to_mut().retain(|row| failed.binary_search(row).is_err());
                let nulls = new_null_array(column.written_type().unwrap_or(&DataType::Null), failed.len());
                write_column(context, column, &failed, &nulls)?;
            }
            for (rows, values) in context.evaluate_on(&selection, &self.values[*index], target, &column.name)? {
                write_column(context, column, &rows, &values)?;
            }
        }
        Ok(())
    }
}

/// Returns the deletes for which a value cannot be computed from the zeros and nulls that Debezium has filled in.
fn failed_on_fillers(context: &mut StepContext, value: &BoundExpr, target: Target) -> Result<Vec<u32>, OutOfMemory> {
    let rows = Vec::from_iter(context.selection.iter().copied().filter(|row| context.exec.row(*row).has_fillers));
    if rows.is_empty() {
        return Ok(rows);
    }
    let rejections = context.on(&rows).trial(|trial| trial.evaluate(value, target, "").map(drop))?;
    let errors = rejections.iter().filter(|rejection| matches!(rejection.reason, Reason::Error(_)));
    let mut failed = Vec::from_iter(errors.map(|rejection| rejection.row));
    failed.sort_unstable();
    Ok(failed)
}

/// Returns the selection without the rows in which the column has Debezium's placeholder, if there are any. A sink
/// takes that to mean that the column has not changed.
fn available_rows(context: &mut StepContext, column: &BoundColumn) -> Option<Vec<u32>> {
    if !column.may_be_unavailable || column.stored_type().is_some_and(|data_type| !data_type.is_string()) {
        return None;
    }
    let selection = context.selection;
    let values = column.read_stored(context.scan().0, selection, &mut RowErrors::new())?;
    let unavailable = Some(column.unavailable_rows(&values, selection)).filter(|rows| !rows.is_empty())?;
    Some(selection.iter().copied().filter(|row| unavailable.binary_search(row).is_err()).collect())
}
