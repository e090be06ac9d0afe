//! The step `with_columns`.

use std::sync::Arc;

use weir_sql::{Expression, Input};

use super::kind::{ReadContext, StepKind};
use super::read::assignments;
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::effects::{Effects, Metadata, Writes};
use crate::engine::errors::OutOfMemory;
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
            let value = binder.bind(&self.0[index].1, column.and_then(|column| column.data_type.as_ref()))?;
            let data_type = value.data_type().cloned();
            let fixed_type = if column.is_none() { value.fixed_type() } else { None };
            values.push(value);
            Ok(NewValue { data_type, fixed_type })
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
            let target = column.data_type.as_ref().map_or(Target::Unchanged, Target::Type);
            for (rows, values) in context.evaluate(&self.values[*index], target, &column.name)? {
                write_column(context, column, &rows, &values)?;
            }
        }
        Ok(())
    }
}
