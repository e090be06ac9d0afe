//! Calls a program's function on Arrow columns, and holds its output to what it has declared.

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, make_array};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;

use super::panics::{Panic, catch_panic};
use crate::engine::adapt::checked_cast;

/// The output of a kernel or a processor for a batch of rows: new columns, a selection, and errors for single rows.
#[derive(Default)]
pub struct KernelOutput {
    columns: Vec<(String, ArrayRef)>,
    selection: Option<BooleanArray>,
    errors: Vec<(usize, &'static str)>,
}

impl KernelOutput {
    /// Gives a value for every row to a column that the effects declare. Each of those must be set.
    pub fn set(&mut self, column: &str, values: impl Array) {
        self.columns.retain(|(name, _)| name != column);
        self.columns.push((column.to_owned(), make_array(values.to_data())));
    }

    /// Keeps the rows for which `selection` is true, and drops the others. A step must declare that it `filters`.
    pub fn retain(&mut self, selection: BooleanArray) {
        self.selection = Some(selection);
    }

    /// Makes the row at this index a bad record, to which `on_error` applies.
    ///
    /// The message goes to the client, the log and the dead letter. It is static, so that it cannot hold a value.
    pub fn reject(&mut self, row: usize, message: &'static str) {
        self.errors.push((row, message));
    }
}

/// A column that a kernel must set.
#[derive(Debug, Clone)]
pub struct DeclaredOutput {
    pub name: String,
    pub data_type: DataType,
    /// The type in which the column is written.
    pub target_type: DataType,
}

/// A kernel's output once it has been checked.
pub struct CheckedOutput {
    /// A column for each declared output in turn. There are none if no row passes.
    pub columns: Vec<ArrayRef>,
    pub selection: Option<BooleanArray>,
    /// For each row, the message with which the kernel has rejected it.
    pub errors: Vec<Option<&'static str>>,
}

/// Why a kernel's output for some rows cannot be used. None of these holds a value.
#[derive(Debug, thiserror::Error)]
pub enum KernelError {
    #[error(transparent)]
    Panic(#[from] Panic),
    #[error("it returned an error, whose text is not shown as it may hold a value")]
    Failed,
    #[error("its input {0} does not fit the declared type")]
    Input(usize),
    #[error("it did not set `{0}`")]
    NotSet(String),
    #[error("it set a column that its effects do not declare")]
    UndeclaredColumn,
    #[error("it gave a selection, and its effects do not declare that it filters")]
    UndeclaredFilter,
    #[error("its output has another number of rows than its input")]
    Length,
    #[error("its value for `{0}` does not fit the column's type")]
    Cast(String),
    #[error("it stored a value of over {0} KiB")]
    StoredTooMuch(usize),
}

impl CheckedOutput {
    /// Returns whether the selection keeps a row.
    pub fn is_kept(&self, index: usize) -> bool {
        self.selection.as_ref().is_none_or(|selection| selection.is_valid(index) && selection.value(index))
    }
}

/// Calls a kernel on so many rows of `columns`, which have the types of `schema`.
pub fn call_kernel(
    kernel: impl FnOnce(&RecordBatch, &mut KernelOutput) -> Result<(), ArrowError>,
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
    declared: &[DeclaredOutput],
) -> Result<CheckedOutput, KernelError> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let input =
        RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(|_| KernelError::Length)?;
    let mut output = KernelOutput::default();
    catch_panic(|| kernel(&input, &mut output))?.map_err(|_| KernelError::Failed)?;

    let KernelOutput { columns: given, selection, errors } = output;
    if given.iter().any(|(name, _)| declared.iter().all(|output| output.name != *name)) {
        return Err(KernelError::UndeclaredColumn);
    }
    let mut lengths = given.iter().map(|(_, values)| values.len()).chain(selection.as_ref().map(BooleanArray::len));
    if lengths.any(|length| length != rows) {
        return Err(KernelError::Length);
    }
    let mut checked = CheckedOutput { columns: Vec::new(), selection, errors: vec![None; rows] };
    for (row, message) in errors {
        checked.errors.get_mut(row).ok_or(KernelError::Length)?.get_or_insert(message);
    }
    if (0..rows).all(|index| checked.errors[index].is_some() || !checked.is_kept(index)) {
        return Ok(checked);
    }
    for DeclaredOutput { name, data_type, target_type } in declared {
        let found = given.iter().find(|(given, _)| given == name);
        let (_, values) = found.ok_or_else(|| KernelError::NotSet(name.clone()))?;
        let cast = checked_cast(values.clone(), data_type).and_then(|values| checked_cast(values, target_type));
        checked.columns.push(cast.ok_or_else(|| KernelError::Cast(name.clone()))?);
    }
    Ok(checked)
}
