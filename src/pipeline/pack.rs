//! Arrow output: each run of records of one schema becomes one stream, in the run's last record.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;

use super::inputs::metadata_column;
use super::outcome::{ErrorClass, Exit};
use super::run::Run;
use crate::codec::ipc;
use crate::config::Metadata;
use crate::wire::record::Headers;

/// Leaves room within the 1 MB that clients and brokers take by default. One larger row goes alone.
const MAX_STREAM: usize = 900 * 1024;

const METADATA: [(&str, Metadata); 6] = [
    ("__key", Metadata::Key),
    ("__timestamp", Metadata::Timestamp),
    ("__topic", Metadata::Topic),
    ("__partition", Metadata::Partition),
    ("__offset", Metadata::Offset),
    ("__headers", Metadata::Headers),
];

/// `values` has a struct for each of the rows.
pub fn run(run: &mut Run, alive: &[u32], values: &ArrayRef) {
    if pack(run, alive, values).is_err() {
        let exit = Exit::bad(ErrorClass::Unsupported, "the value cannot be written as Arrow");
        run.leave_all(alive, run.pipeline().output_step(), &exit);
    }
}

fn pack(run: &mut Run, alive: &[u32], values: &ArrayRef) -> Result<(), ArrowError> {
    let metadata = METADATA.iter().map(|(name, column)| (name.to_string(), metadata_column(column, run, alive)));
    let own = columns(values)?.into_iter().filter(|(own, _)| METADATA.iter().all(|(name, _)| name != own));
    let table = table(own.chain(metadata), alive.len())?;
    let (mut waiting, mut streams, mut size) = (runs(run, alive), Vec::new(), 0);
    while let Some(places) = waiting.pop() {
        let stream = ipc::write(&table.slice(places.start, places.len()), run.pipeline().config.output.compression)?;
        if stream.len() > MAX_STREAM && places.len() > 1 {
            let middle = places.start + places.len() / 2;
            waiting.extend([places.start..middle, middle..places.end]);
            continue;
        }
        size += stream.len();
        if size > run.room {
            run.is_cramped = true;
            return Ok(());
        }
        streams.push((places, stream));
    }
    for (places, stream) in streams {
        let Some((last, earlier)) = alive[places].split_last() else { continue };
        run.leave_all(earlier, run.pipeline().output_step(), &Exit::Packed);
        let row = &mut run.rows[*last as usize];
        (row.record.key, row.record.headers) = (None, Headers::default());
        (row.record.value, row.changed) = (Some(&run.arena.alloc(stream)[..]), true);
    }
    Ok(())
}

/// The fields of a struct array, by name.
pub fn columns(values: &ArrayRef) -> Result<Vec<(String, ArrayRef)>, ArrowError> {
    let values = values.as_struct_opt().ok_or_else(|| ArrowError::SchemaError("the value is no record".to_owned()))?;
    let (fields, columns) = values.flatten();
    Ok(fields.iter().map(|field| field.name().clone()).zip(columns).collect())
}

pub fn table(columns: impl Iterator<Item = (String, ArrayRef)>, rows: usize) -> Result<RecordBatch, ArrowError> {
    let (fields, columns): (Vec<_>, _) =
        columns.map(|(name, column)| (Field::new(name, column.data_type().clone(), true), column)).unzip();
    let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
}

/// Ranges of places in `alive`. Only dropped records may lie within one: any other is delivered, or
/// stops the consumer, at its own offset.
fn runs(run: &Run, alive: &[u32]) -> Vec<Range<usize>> {
    let mut is_dropped = vec![false; run.rows.len()];
    for leaving in run.leavings.iter().filter(|leaving| !run.chain.pipelines[leaving.pipeline].config.observe) {
        is_dropped[leaving.row as usize] = matches!(leaving.exit, Exit::Dropped);
    }
    let joins = |one: &u32, next: &u32| {
        let (one, next) = (*one as usize, *next as usize);
        let (before, after) = (&run.rows[one], &run.rows[next]);
        let is_next = before.partition == after.partition && before.offset <= after.offset;
        is_next && !before.is_shared && run.is_last() && is_dropped[one + 1..next].iter().all(|dropped| *dropped)
    };
    let mut start = 0;
    let places = |rows: &[u32]| {
        start += rows.len();
        start - rows.len()..start
    };
    alive.chunk_by(joins).map(places).collect()
}
