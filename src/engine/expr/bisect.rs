//! Turns an all-or-nothing computation into one result for each row.

use std::ops::Range;

use arrow::array::ArrayRef;
use smallvec::SmallVec;

/// Consecutive ranges of rows, each with its result.
type Results<T, E> = SmallVec<[(Range<usize>, Result<T, E>); 1]>;

/// Runs `compute` on all rows, and where that fails, on halves until each failing row stands alone.
pub fn bisect_errors<T, E>(
    inputs: &[ArrayRef],
    rows: usize,
    mut compute: impl FnMut(&[ArrayRef], usize) -> Result<T, E>,
) -> Results<T, E> {
    let mut results = Results::new();
    let mut waiting = Vec::new();
    let mut first = (rows > 0).then_some(0..rows);
    while let Some(range) = first.take().or_else(|| waiting.pop()) {
        let result = if range.len() == rows {
            compute(inputs, rows)
        } else {
            let slices: Vec<_> = inputs.iter().map(|input| input.slice(range.start, range.len())).collect();
            compute(&slices, range.len())
        };
        if result.is_err() && range.len() > 1 {
            let middle = range.start + range.len() / 2;
            waiting.extend([middle..range.end, range.start..middle]);
        } else {
            results.push((range, result));
        }
    }
    results
}
