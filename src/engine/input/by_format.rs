//! Sorts rows by the input format that their values seem to have.

use crate::codec::{ipc, json};
use crate::engine::config::InputFormat;
use crate::engine::context::ExecContext;
use crate::engine::errors::OutOfMemory;
use crate::engine::record::Row;
use crate::framing::{Framing, FramingError, Part};

/// Calls `each` with each format that has rows, and with those rows. The last format takes all that are left.
#[inline]
pub fn by_format(
    formats: &[InputFormat],
    context: &mut ExecContext,
    mut selection: Vec<u32>,
    each: impl Fn(&mut ExecContext, InputFormat, Vec<u32>) -> Result<(), OutOfMemory>,
) -> Result<(), OutOfMemory> {
    let Some((last, earlier)) = formats.split_last() else { return Ok(()) };
    let framing = context.framing();
    for format in earlier {
        let rows: Vec<_> = selection.extract_if(.., |row| looks_like(*format, framing, context.row(*row))).collect();
        if !rows.is_empty() {
            each(context, *format, rows)?;
        }
    }
    if selection.is_empty() { Ok(()) } else { each(context, *last, selection) }
}

fn looks_like(format: InputFormat, framing: Framing, row: &Row) -> bool {
    match format {
        InputFormat::Registry => !framing.read(Part::Value, &row.record).is_err_and(FramingError::is_unframed),
        InputFormat::Json => json::starts_as_json(row.value()),
        InputFormat::Arrow => row.value().starts_with(&ipc::CONTINUATION),
        InputFormat::Bytes | InputFormat::Rows => true,
    }
}
