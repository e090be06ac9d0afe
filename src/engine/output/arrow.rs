//! Arrow output: each run of records of one schema becomes one stream, in the run's last record.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;

use crate::codec::ipc;
use crate::engine::context::ExecContext;
use crate::engine::effects::Metadata;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::expr::metadata_column;
use crate::wire::record::Headers;

/// Stays within the 1 MB that clients and brokers take by default. One larger row goes alone.
const MAX_STREAM: usize = 900 * 1024;

const METADATA: [(&str, Metadata); 6] = [
    ("__key", Metadata::Key),
    ("__timestamp", Metadata::Timestamp),
    ("__topic", Metadata::Topic),
    ("__partition", Metadata::Partition),
    ("__offset", Metadata::Offset),
    ("__headers", Metadata::Headers),
];

/// A stream, with the range of the selection that it holds.
type Stream = (Range<usize>, Vec<u8>);

/// Packs the selected rows into streams. `values` has a struct for each of them.
pub fn pack(context: &mut ExecContext, selection: &[u32], values: &ArrayRef) -> Result<(), OutOfMemory> {
    let step = context.pipeline().output_step();
    let Ok(streams) = streams(context, selection, values) else {
        context.reject_all(selection, step, &unwritable());
        return Ok(());
    };
    OutOfMemory::check(streams.iter().map(|(_, stream)| stream.len()).sum(), context.scope.budget)?;
    for (range, stream) in streams {
        let Some((last, earlier)) = selection[range].split_last() else { continue };
        context.reject_all(earlier, step, &Reason::Packed);
        let row = &mut context.rows[*last as usize];
        row.record.key = None;
        row.record.headers = Headers::default();
        row.record.value = Some(&context.scope.arena.alloc(stream)[..]);
        row.is_changed = true;
    }
    Ok(())
}

pub fn unwritable() -> Reason {
    Reason::error(ErrorClass::Unsupported, "the value cannot be written as Arrow")
}

/// Writes the streams. It stops once they are over the budget.
fn streams(context: &ExecContext, selection: &[u32], values: &ArrayRef) -> Result<Vec<Stream>, ArrowError> {
    let metadata =
        METADATA.iter().map(|(name, column)| (name.to_string(), metadata_column(column, context, selection)));
    let own = columns(values)?.into_iter().filter(|(own, _)| METADATA.iter().all(|(name, _)| name != own));
    let table = table(own.chain(metadata), selection.len())?;
    let mut waiting = runs(context, selection);
    let mut streams = Vec::new();
    let mut size = 0;
    while let Some(range) = waiting.pop().filter(|_| size <= context.scope.budget) {
        let stream = ipc::write(&table.slice(range.start, range.len()), context.pipeline().options.output.compression)?;
        if stream.len() > MAX_STREAM && range.len() > 1 {
            let middle = range.start + range.len() / 2;
            waiting.extend([range.start..middle, middle..range.end]);
        } else {
            size += stream.len();
            streams.push((range, stream));
        }
    }
    Ok(streams)
}

/// Returns the fields of a struct array, with their names.
pub fn columns(values: &ArrayRef) -> Result<Vec<(String, ArrayRef)>, ArrowError> {
    let values = values.as_struct_opt().ok_or_else(|| ArrowError::SchemaError("the value is no record".to_owned()))?;
    let (fields, columns) = values.flatten();
    Ok(fields.iter().map(|field| field.name().clone()).zip(columns).collect())
}

pub fn table(columns: impl Iterator<Item = (String, ArrayRef)>, rows: usize) -> Result<RecordBatch, ArrowError> {
    let (fields, columns): (Vec<_>, _) =
        columns.map(|(name, column)| (Field::new(name, column.data_type().clone(), true), column)).unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
}

/// Returns the ranges of the selection that may share a stream. Only dropped records may lie within one: any other is
/// delivered, or stops the consumer, at its own offset.
fn runs(context: &ExecContext, selection: &[u32]) -> Vec<Range<usize>> {
    let mut is_dropped = vec![false; context.rows.len()];
    for rejection in context.rejections.iter().filter(|rejection| context.chain.enforces(rejection.at.pipeline)) {
        is_dropped[rejection.row as usize] = matches!(rejection.reason, Reason::Dropped);
    }
    let joins = |one: &u32, next: &u32| {
        let before = context.row(*one);
        let after = context.row(*next);
        let is_next = before.partition == after.partition && before.offset <= after.offset;
        let between = &is_dropped[*one as usize + 1..*next as usize];
        is_next && !before.stands_alone && context.is_last() && between.iter().all(|dropped| *dropped)
    };
    let mut start = 0;
    let range = |rows: &[u32]| {
        start += rows.len();
        start - rows.len()..start
    };
    selection.chunk_by(joins).map(range).collect()
}
