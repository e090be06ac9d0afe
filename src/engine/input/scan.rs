//! Scans the datums of keys or values, and splices edits into them.

use crate::codec::{CodecError, RowErrors, Scan, Scanner};
use crate::engine::context::ExecContext;
use crate::engine::errors::OutOfMemory;
use crate::framing::{self, Part};

/// Scans the selected datums. It takes those that do not decode out of the selection, and returns their errors.
#[inline]
pub fn scan<'d>(
    scanner: &'d dyn Scanner,
    datums: &'d [&'d [u8]],
    selection: &mut Vec<u32>,
    budget: usize,
) -> Result<(Box<dyn Scan + 'd>, RowErrors), OutOfMemory> {
    let mut errors = RowErrors::new();
    let scan = scanner.scan(datums, selection, budget, &mut errors);
    if errors.is_empty() {
        return Ok((scan, errors));
    }
    if errors.iter().any(|(_, error)| *error == CodecError::OutOfMemory) {
        return Err(OutOfMemory);
    }
    errors.sort_by_key(|(row, _)| *row);
    selection.retain(|row| errors.binary_search_by_key(row, |(failed, _)| *failed).is_err());
    Ok((scan, errors))
}

/// Scans the selected values, and rejects those that do not decode.
#[inline]
pub fn scan_values<'d>(
    scanner: &'d dyn Scanner,
    datums: &'d [&'d [u8]],
    context: &mut ExecContext,
    step: usize,
    selection: &mut Vec<u32>,
    budget: usize,
) -> Result<Box<dyn Scan + 'd>, OutOfMemory> {
    let (scan, errors) = scan(scanner, datums, selection, budget)?;
    context.reject_errors(step, errors, || "the value does not decode under its schema".to_owned())?;
    Ok(scan)
}

/// Gives each selected row that has edits a new key or value: its schema prefix, and its datum with the edits.
#[inline]
pub fn splice(context: &mut ExecContext, part: Part, selection: &[u32], datums: &[&[u8]], scan: &mut dyn Scan) {
    let bytes_of = |row: &u32| part.of(&context.row(*row).record).unwrap_or_default();
    let size: usize = selection.iter().map(|row| bytes_of(row).len()).sum();
    let mut encoded = Vec::with_capacity(size + size / 8);
    let mut spans = Vec::with_capacity(selection.len());
    for row in selection {
        let start = encoded.len();
        let bytes = bytes_of(row);
        framing::copy_prefix(&bytes[..bytes.len() - datums[*row as usize].len()], &mut encoded);
        if scan.splice(*row, &mut encoded) {
            spans.push((*row, start..encoded.len()));
        } else {
            encoded.truncate(start);
        }
    }
    context.replace(part, encoded, spans);
}
