//! Turns an all-or-nothing computation into one result per row.

use std::ops::Range;

use arrow::array::ArrayRef;
use smallvec::SmallVec;

/// Consecutive runs of rows, each with its array or its error.
type Runs<E> = SmallVec<[(Range<usize>, Result<ArrayRef, E>); 1]>;

/// Runs `compute` on all rows, and where that fails, on halves until each failing row stands alone.
pub fn by_rows<E>(
    inputs: &[ArrayRef],
    rows: usize,
    mut compute: impl FnMut(&[ArrayRef], usize) -> Result<ArrayRef, E>,
) -> Runs<E> {
    let (mut results, mut waiting, mut next) = (SmallVec::new(), Vec::new(), (rows > 0).then_some(0..rows));
    while let Some(run) = next.take().or_else(|| waiting.pop()) {
        let sliced = || Vec::from_iter(inputs.iter().map(|input| input.slice(run.start, run.len())));
        match if run.len() == rows { compute(inputs, rows) } else { compute(&sliced(), run.len()) } {
            Err(_) if run.len() > 1 => {
                let middle = run.start + run.len() / 2;
                waiting.extend([middle..run.end, run.start..middle]);
            }
            result => results.push((run, result)),
        }
    }
    results
}
