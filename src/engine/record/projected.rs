//! Arrow columns that have been computed for some rows.

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;

use crate::engine::errors::OutOfMemory;

#[derive(Default)]
pub struct Projected {
    /// The rows that the columns describe, in ascending order.
    pub rows: Vec<u32>,
    /// The columns, each with a value for every one of `rows`.
    pub columns: Vec<ArrayRef>,
}

impl Projected {
    /// Joins parts that have the same columns for different rows, and keeps the rows that `is_kept` accepts.
    pub fn merge(mut parts: Vec<Self>, is_kept: impl Fn(u32) -> bool) -> Result<Self, OutOfMemory> {
        if parts.len() <= 1 && parts.iter().flat_map(|part| &part.rows).all(|row| is_kept(*row)) {
            return Ok(parts.pop().unwrap_or_default());
        }
        let mut located = Vec::new();
        for (number, part) in parts.iter().enumerate() {
            let kept = part.rows.iter().enumerate().filter(|(_, row)| is_kept(**row));
            located.extend(kept.map(|(index, row)| (*row, (number, index))));
        }
        located.sort_unstable();
        let (rows, indices): (Vec<_>, Vec<_>) = located.into_iter().unzip();
        let column = |column: usize| {
            let arrays: Vec<&dyn Array> = parts.iter().map(|part| &*part.columns[column]).collect();
            // The arrays have one type, so only offsets beyond 32 bits can fail.
            interleave(&arrays, &indices).map_err(|_| OutOfMemory)
        };
        let columns = (0..parts[0].columns.len()).map(column).collect::<Result<_, _>>()?;
        Ok(Self { rows, columns })
    }

    /// Returns a row's index in the columns.
    pub fn index_of(&self, row: u32) -> Option<usize> {
        self.rows.binary_search(&row).ok()
    }
}
