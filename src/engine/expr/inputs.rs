//! Builds the Arrow arrays that an expression reads, for a selection of rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray, UInt32Array};
use arrow::compute::{filter, take};
use arrow::datatypes::{DataType, TimeUnit};

use super::connect::convert_each;
use super::metadata::metadata_column;
use super::record_key;
use super::source::{BoundColumn, Source};
use crate::codec::{Allowance, CodecError, DynamicColumn, RowErrors, Scan};
use crate::engine::context::ExecContext;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::schema::arrow_type::UTC;

const UNFIT_DECIMAL: &str = "it is or holds a decimal with more digits than SQL has for it";

/// Builds one input. A row whose value cannot be read is rejected, and has a placeholder in the column.
/// Returns `None` if all rows are rejected.
pub fn build(
    source: &Source,
    context: &mut ExecContext,
    step: usize,
    scan: Option<&dyn Scan>,
    selection: &[u32],
) -> Result<Option<DynamicColumn>, OutOfMemory> {
    let mut errors = RowErrors::new();
    let (name, built) = match source {
        Source::Metadata(metadata) => return Ok(Some(one_type(metadata_column(metadata, context, selection)))),
        Source::KeyText => return Ok(Some(one_type(key_text(context, step, selection)))),
        Source::Key(key) => ("__key", record_key::read(key, context, step, selection)?),
        Source::Column(column) => {
            let values = scan.and_then(|scan| read(scan, column, selection, &mut errors));
            if let Some(values) = values.as_ref().filter(|_| column.may_be_unavailable) {
                reject_unavailable(context, step, column, &column.unavailable_rows(values, selection));
            }
            (&*column.name, values)
        }
        Source::Digits(column) => {
            (&*column.name, scan.and_then(|scan| scan.raw_text(column.selector, selection, &mut errors)).map(one_type))
        }
        Source::Json(column, view) => {
            let allowance =
                Allowance { budget: context.scope.budget, depth: context.pipeline().environment.max_nesting };
            (&*column.name, scan.and_then(|scan| view.read(scan, column.selector, selection, allowance, &mut errors)))
        }
        Source::Default { value, parent, .. } => {
            let size = value.to_data().get_slice_memory_size().unwrap_or(0) * selection.len();
            OutOfMemory::check(size, context.scope.budget)?;
            let has_parent = |row: &u32| parent.zip(scan).is_none_or(|(parent, scan)| scan.is_present(parent, *row));
            let indices: UInt32Array = selection.iter().map(|row| has_parent(row).then_some(0)).collect();
            ("a default", take(value, &indices, None).ok().map(one_type))
        }
    };
    context.reject_errors(step, errors, || format!("`{name}` cannot be read"))?;
    if built.is_none() {
        let reason = Reason::error(ErrorClass::Unsupported, format!("`{name}` cannot be made a column"));
        context.reject_all(selection, step, &reason);
    }
    Ok(built)
}

/// Wraps an array for the evaluator, which needs no picks where there is one type.
fn one_type(array: ArrayRef) -> DynamicColumn {
    DynamicColumn { arrays: [array].into(), array_indexes: Vec::new() }
}

fn read(scan: &dyn Scan, column: &BoundColumn, selection: &[u32], errors: &mut RowErrors) -> Option<DynamicColumn> {
    if let Some(connect) = &column.connect {
        let stored = match connect.is_json_number() {
            true => scan.raw_text(column.selector, selection, errors)?,
            false => scan.column(column.selector, &connect.stored, selection, errors)?,
        };
        let (values, failed) = convert_each(&stored, |stored| connect.read_exactly(stored));
        errors.extend(failed.into_iter().map(|index| (selection[index], CodecError::Encode(UNFIT_DECIMAL))));
        return values;
    }
    let Some(data_type) = &column.data_type else { return scan.free_form(column.selector, selection, errors) };
    let all = scan.column(column.selector, data_type, selection, errors)?;
    let is_in_nanoseconds = matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _));
    if errors.is_empty() || !is_in_nanoseconds || !scan.has_times_in_any_unit() {
        return Some(one_type(all));
    }
    // A Protobuf timestamp can lie beyond the range of nanoseconds, and is then read in microseconds.
    let far_rows = Vec::from_iter(std::mem::take(errors).into_iter().map(|(row, _)| row));
    let picks = Vec::from_iter(selection.iter().map(|row| u32::from(far_rows.binary_search(row).is_ok())));
    let near = filter(&all, &picks.iter().map(|pick| Some(*pick == 0)).collect()).ok()?;
    let microseconds = DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()));
    let far = scan.column(column.selector, &microseconds, &far_rows, errors)?;
    Some(DynamicColumn { arrays: [near, far].into_iter().collect(), array_indexes: picks })
}

fn reject_unavailable(context: &mut ExecContext, step: usize, column: &BoundColumn, rows: &[u32]) {
    if !rows.is_empty() {
        let why =
            format!("Debezium has left out the value of `{}`; set REPLICA IDENTITY FULL on the table", column.name);
        context.reject_all(rows, step, &Reason::error(ErrorClass::Schema, why));
    }
}

fn key_text(context: &mut ExecContext, step: usize, selection: &[u32]) -> ArrayRef {
    let text = |row: &u32| {
        let text = str::from_utf8(context.row(*row).record.key?);
        if text.is_err() {
            context.reject(*row, step, Reason::error(ErrorClass::Decode, "the key is not UTF-8"));
        }
        text.ok()
    };
    Arc::new(selection.iter().map(text).collect::<StringArray>())
}
