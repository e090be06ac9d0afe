//! Replaces and adds columns of the value.

use arrow::array::ArrayRef;
use arrow::compute::can_cast_types;
use arrow::datatypes::DataType;

use super::context::StepContext;
use super::derived::DerivedSchema;
use crate::codec::{CodecError, RowErrors};
use crate::engine::errors::OutOfMemory;
use crate::engine::expr::{Binder, BoundColumn, PlanError, convert_each};
use crate::path::Pattern;
use crate::schema::arrow_type::arrow_type;
use crate::schema::connect::Embedded;
use crate::schema::derive::NewType;
use crate::schema::model::TypeId;
use crate::schema::selection::Selector;
use crate::schema::{Format, derive, json};

/// The type of the values that a step gives a column.
pub struct NewValue {
    /// The value's type, unless that may differ from row to row.
    pub data_type: Option<DataType>,
    /// The type for a column that is added to a format with fixed types. `None` if it is not known.
    pub fixed_type: Option<DataType>,
    /// The type in the schema, if the value is a copy of a column whose logical type an added one must keep.
    pub logical_type: Option<TypeId>,
}

/// The columns that a step sets, bound to a schema.
pub struct BoundTargets {
    /// The columns in the order in which they must be written, each with the index of its path.
    pub columns: Vec<(usize, BoundColumn)>,
    /// The schema that the step leaves, if that is another one.
    pub derived: Option<DerivedSchema>,
}

/// Binds the columns at `paths`. It calls `new_value` with each one's index, and with its column if it exists.
pub fn bind_targets(
    binder: &mut Binder,
    paths: &[&[String]],
    is_prefixed: bool,
    mut new_value: impl FnMut(&mut Binder, usize, Option<&BoundColumn>) -> Result<NewValue, PlanError>,
) -> Result<BoundTargets, PlanError> {
    let writer = binder.writer()?;
    let in_value = Vec::from_iter(paths.iter().map(|path| binder.scope.own(path)));
    let mut columns = Vec::new();
    let mut added = Vec::new();
    for (index, path) in in_value.iter().enumerate() {
        let column = binder.target(path)?;
        let value = new_value(binder, index, column.as_ref())?;
        match column {
            Some(column) => {
                check_cast(&column.name, value.data_type.as_ref(), column.written_type())?;
                columns.push((index, column));
            }
            None => added.push((index, value)),
        }
    }
    if added.is_empty() {
        // The writer's schema would refuse a new key there. A derived one takes any free-form value.
        let holder = |path: &[String]| writer.resolve(path).last().map_or(writer.root, |level| level[0].ty);
        let is_closed = in_value.iter().any(|path| json::is_closed(writer, holder(path)));
        let derived = is_closed.then(|| DerivedSchema::of_step(writer.clone(), is_prefixed)).transpose()?;
        return Ok(BoundTargets { columns, derived });
    }

    // Where a record ends with a record, the inner one's new fields must be written first.
    added.sort_by_key(|(index, _)| std::cmp::Reverse(paths[*index].len()));
    let mut typed = Vec::new();
    for (index, value) in &added {
        let path = paths[*index];
        let mut lacking = binder.scope.each(path);
        lacking.retain(|own| *own == in_value[*index] || writer.resolve(own).len() < own.len());
        let new_type = match (writer.format, &value.fixed_type) {
            _ if let Some(ty) = value.logical_type => NewType::Declared(ty),
            (Format::Json, _) if Embedded::of(writer).is_none() => {
                value.data_type.clone().map_or(NewType::FreeForm, NewType::Arrow)
            }
            (_, Some(fixed)) => NewType::Arrow(fixed.clone()),
            (_, None) => {
                return Err(format!("the type of the new column `{}` is not known; use CAST", path.join(".")).into());
            }
        };
        typed.push((lacking, new_type));
    }
    let derived = DerivedSchema::of_step(derive::with(writer, &typed)?, is_prefixed)?;
    let output = &derived.schema;
    for (index, _) in added {
        let path = &in_value[index];
        let name = path.join(".");
        let levels = output.resolve(path);
        let level = levels.get(path.len() - 1).ok_or_else(|| format!("`{name}` is not a valid name in this format"))?;
        let data_type = (!output.is_free_form(level[0].ty)).then(|| arrow_type(output, level[0].ty)).transpose()?;
        let selector = binder.select(Selector::Added { path: Pattern::literal(path), output: output.clone() });
        let column = BoundColumn::new(name, selector, data_type).of_type(output, level[0].ty);
        // A copy's times are written as they were read.
        let is_converted = column.connect.as_ref().is_some_and(|connect| connect.sql_type != connect.stored);
        columns.push((index, BoundColumn { connect: column.connect.filter(|_| is_converted), ..column }));
    }
    Ok(BoundTargets { columns, derived: Some(derived) })
}

/// Refuses values of a type that no cast turns into the `target`.
pub fn check_cast(name: &str, given: Option<&DataType>, target: Option<&DataType>) -> Result<(), PlanError> {
    match given.zip(target) {
        Some((given, target)) if given != target && !can_cast_types(given, target) => {
            Err(format!("`{name}` holds {target}, but its expression gives {given}").into())
        }
        _ => Ok(()),
    }
}

/// Writes values of the column's [`BoundColumn::written_type`], one for each of `rows`.
pub fn write_column(
    context: &mut StepContext,
    column: &BoundColumn,
    rows: &[u32],
    values: &ArrayRef,
) -> Result<(), OutOfMemory> {
    let step = context.step;
    let (scan, exec) = context.scan();
    let unfit = || format!("the new value of {} does not fit", column.name);
    let mut errors = RowErrors::new();
    let Some(connect) = &column.connect else {
        scan.write(column.selector, rows, values, &mut errors);
        return exec.reject_errors(step, errors, unfit);
    };
    let (stored, mut failed) = convert_each(values, |values| connect.write(values));
    match stored {
        Some(stored) => scan.write(column.selector, rows, &stored, &mut errors),
        None => failed = (0..rows.len()).collect(),
    }
    let failed =
        failed.into_iter().map(|index| (rows[index], CodecError::Encode("it is no value of that logical type")));
    exec.reject_errors(step, failed.chain(errors).collect(), unfit)
}
