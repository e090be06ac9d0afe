//! Reads the operation and the row images of change events.

use arrow::array::{ArrayRef, AsArray};

use crate::codec::RowErrors;
use crate::codec::json::members;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::expr::{BoundColumn, PlanError};
use crate::engine::step::{PhysicalStep, StepContext, StepPlanner};
use crate::schema::Format;
use crate::schema::debezium::{AFTER, BEFORE, OP, is_own_shape};

pub const NOT_AN_EVENT: &str =
    "the value is not one of Debezium's change events; if the connector flattens its rows, remove input.envelope";

/// Sets of rows, each with an array that has a value for every row.
pub type Parts = Vec<(Vec<u32>, ArrayRef)>;

/// The columns of an event.
pub struct Events {
    pub op: BoundColumn,
    pub before: BoundColumn,
    pub after: BoundColumn,
}

/// The images that an event has.
#[derive(Clone, Copy)]
pub struct Images {
    pub has_before: bool,
    pub has_after: bool,
}

impl Events {
    pub fn bind(planner: &mut StepPlanner) -> Result<Self, PlanError> {
        let binder = &mut planner.binder;
        Ok(Self { op: binder.field(OP)?, before: binder.field(BEFORE)?, after: binder.field(AFTER)? })
    }

    pub fn images(&self, context: &mut StepContext, row: u32) -> Images {
        let (scan, _) = context.scan();
        Images {
            has_before: scan.is_present(self.before.selector, row),
            has_after: scan.is_present(self.after.selector, row),
        }
    }

    /// Returns the selected rows whose images are wanted.
    pub fn rows(&self, context: &mut StepContext, is_wanted: impl Fn(Images) -> bool) -> Vec<u32> {
        let selection = context.selection;
        selection.iter().copied().filter(|row| is_wanted(self.images(context, *row))).collect()
    }

    /// Returns the letter of each selected row's operation, at the row's index.
    pub fn operations(&self, context: &mut StepContext) -> Result<Vec<Option<u8>>, OutOfMemory> {
        let mut operations = vec![None; context.exec.rows.len()];
        for (rows, values) in read(context, &self.op, context.selection)? {
            for (row, text) in rows.iter().zip(values.as_string_opt::<i32>().into_iter().flatten()) {
                operations[*row as usize] = text.filter(|text| text.len() == 1).map(|text| text.as_bytes()[0]);
            }
        }
        Ok(operations)
    }
}

/// Reads a column as the codec has it. Rows in which it cannot be read are rejected.
pub fn read(context: &mut StepContext, column: &BoundColumn, rows: &[u32]) -> Result<Parts, OutOfMemory> {
    let step = context.step;
    let (scan, exec) = context.scan();
    let mut errors = RowErrors::new();
    let values = column.read_stored(scan, rows, &mut errors);
    exec.reject_errors(step, errors, || format!("`{}` cannot be read", column.name))?;
    let Some(values) = values else {
        exec.reject_all(
            rows,
            step,
            &Reason::error(ErrorClass::Unsupported, format!("`{}` cannot be read", column.name)),
        );
        return Ok(Parts::new());
    };
    let mut parts = Parts::from_iter(values.arrays.into_iter().map(|array| (Vec::new(), array)));
    for (index, row) in rows.iter().enumerate() {
        parts[values.array_indexes.get(index).map_or(0, |part| *part as usize)].0.push(*row);
    }
    Ok(parts)
}

/// Rejects the values that would pass the steps only because they have no row for them.
pub struct CheckEvents {
    pub events: Events,
    pub format: Format,
}

impl PhysicalStep for CheckEvents {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let operations = self.events.operations(context)?;
        for row in context.selection {
            let Images { has_before, has_after } = self.events.images(context, *row);
            let why = match operations[*row as usize] {
                Some(b'c' | b'r' | b'u') if !has_after => "the event creates or updates a row, but has no `after`",
                None if has_before || has_after => NOT_AN_EVENT,
                _ if has_before || has_after || self.format != Format::Json => continue,
                _ if has_own_keys(context.exec.row(*row).datum()) => continue,
                _ => NOT_AN_EVENT,
            };
            context.reject(*row, Reason::error(ErrorClass::Schema, why));
        }
        Ok(())
    }
}

fn has_own_keys(json: &[u8]) -> bool {
    let text = String::from_utf8_lossy(json);
    let object = text.trim_start_matches('\u{feff}').trim_start();
    object.starts_with('{') && is_own_shape(&Vec::from_iter(members(object).map(|(key, _)| key)))
}
