//! The traits for reading and editing datums.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, StringArray};
use arrow::datatypes::DataType;
use smallvec::SmallVec;

use super::error::RowErrors;
use super::leaf::Leaf;
use super::redact::Redact;

#[derive(Debug, Clone, Copy)]
pub struct ScanOptions {
    /// Whether all of a datum must be valid, and not only its structure and what is read.
    pub validates: bool,
    pub max_nesting: usize,
}

/// A schema that has been compiled for some selectors.
pub trait Scanner: Send + Sync {
    /// Checks the datums of `rows`, and finds the selectors' values. A row with an error takes no further part. The
    /// values that are found, the new values, and any one column may each take `budget` bytes.
    fn scan<'a>(
        &'a self,
        datums: &'a [&'a [u8]],
        rows: &[u32],
        budget: usize,
        errors: &mut RowErrors,
    ) -> Box<dyn Scan + 'a>;
}

/// The result of scanning some datums. Reads see them as they came, whatever has been written since.
pub trait Scan {
    /// Returns the values of a `Whole` or `Column` selector, one for each row, as the `data_type` that `arrow_type`
    /// gives. A row with an error has a placeholder. Returns `None` once the budget has run out.
    fn column(
        &self,
        selector_index: usize,
        data_type: &DataType,
        rows: &[u32],
        errors: &mut RowErrors,
    ) -> Option<ArrayRef>;

    /// Returns whether a selector may find something at or inside a value of one that it `follows`, although the schema
    /// does not show that. What it has found is then out of date once that value is edited.
    fn has_overlaps(&self) -> bool {
        false
    }

    /// Returns the values of a `FreeForm` selector, each of the type that it has in its datum.
    fn free_form(&self, _selector_index: usize, rows: &[u32], _errors: &mut RowErrors) -> Option<DynamicColumn> {
        Some(DynamicColumn::uniform(Arc::new(NullArray::new(rows.len()))))
    }

    /// Returns whether `column` can read a timestamp in any unit that `data_type` names.
    fn has_times_in_any_unit(&self) -> bool {
        false
    }

    /// Returns the values of a selector as text, with numbers as they are written. Only JSON supports this.
    fn raw_text(&self, _selector_index: usize, _rows: &[u32], _errors: &mut RowErrors) -> Option<ArrayRef> {
        None
    }

    /// Returns whether a `FreeForm` selector has found neither a value nor a null along its path.
    fn is_absent(&self, _selector_index: usize, _row: u32) -> bool {
        false
    }

    /// Returns whether a `Column` selector has found a value that is not null.
    fn is_present(&self, selector_index: usize, row: u32) -> bool;

    /// Sets a `Column`, `FreeForm` or `Added` selector to one of `values` for each row. They are of the
    /// column's type, or of any type in free-form JSON. A column inside a null record is left alone.
    fn write(&mut self, selector_index: usize, rows: &[u32], values: &dyn Array, errors: &mut RowErrors);

    /// Sets a selector of free-form JSON as [`Self::write`] does, to values that are valid JSON text. Other formats
    /// hold the text as a string.
    fn write_json(&mut self, selector_index: usize, rows: &[u32], texts: &StringArray, errors: &mut RowErrors) {
        self.write(selector_index, rows, texts, errors);
    }

    /// Masks what an `Any` or `Except` selector has found, or makes it null if there is no `redactor`.
    fn mask(&mut self, selector_index: usize, rows: &[u32], redactor: Option<&dyn Redact>, errors: &mut RowErrors);

    /// Removes the fields that an `Any` or `Unselected` selector has found.
    fn remove(&mut self, selector_index: usize, rows: &[u32], errors: &mut RowErrors);

    /// Gives a new `name` to the keys that an `Any` selector of one literal path has found. A row is an error if the
    /// selector `taken` has found another value under that name. Only JSON has keys in its datums.
    fn rename(&mut self, _selector_index: usize, _taken: usize, _rows: &[u32], _name: &str, _errors: &mut RowErrors) {}

    /// Visits every scalar that `mask` or `remove` would hide for this selector, at any depth, in the order of the
    /// rows. In a row that those would fail on, it may visit only some.
    fn leaves(&self, selector_index: usize, rows: &[u32], visit: &mut dyn FnMut(Leaf<'_>));

    /// Adds to `counts` how many values that are not null each of the selector's paths, and then each
    /// of its tags, has found. An inverse selector has one count in all.
    fn count_found(&self, selector_index: usize, rows: &[u32], counts: &mut [u64]);

    /// Appends a row's datum with its edits, or returns false if the row has no edits. It is called last, with
    /// ascending rows, and with none that has had an error.
    fn splice(&mut self, row: u32, out: &mut Vec<u8>) -> bool;
}

/// A column whose type differs from row to row.
pub struct DynamicColumn {
    /// One array for each type, with the values of that type in the order of their rows.
    pub arrays: SmallVec<[ArrayRef; 1]>,
    /// For each row, the index of the array that has its value.
    pub array_indexes: Vec<u32>,
}

impl DynamicColumn {
    pub fn uniform(array: ArrayRef) -> Self {
        Self { array_indexes: vec![0; array.len()], arrays: [array].into() }
    }
}
