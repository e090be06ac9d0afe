//! Builds the Arrow arrays that an expression reads, for the rows that are still alive.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Int32Array, Int64Array, ListArray, StringArray, StructArray, TimestampMicrosecondArray,
    TimestampMillisecondArray, UInt32Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{filter, take};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};

use super::bind::Source;
use super::outcome::{ErrorClass, Exit};
use super::run::Run;
use crate::codec::{DynamicColumn, RowErrors, Scan};
use crate::config::Metadata;
use crate::schema::arrow_type::UTC;

/// A row whose value cannot be read leaves at `step`, and has a stand-in. `None` if all have left.
pub fn build(
    source: &Source,
    run: &mut Run,
    step: usize,
    scan: Option<&dyn Scan>,
    alive: &[u32],
) -> Option<DynamicColumn> {
    let uniform = |array| DynamicColumn { arrays: [array].into(), picks: Vec::new() };
    let mut errors = RowErrors::new();
    let (name, built) = match source {
        Source::Metadata(metadata) => return Some(uniform(metadata_column(metadata, run, alive))),
        Source::KeyText => return Some(uniform(key_text(run, step, alive))),
        Source::Key(key) => ("__key", key.read(run, step, alive)),
        Source::Column(column) => (
            column.name.as_str(),
            match &column.data_type {
                Some(data_type @ DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
                    times(scan?, column.probe, data_type, alive, &mut errors)
                }
                Some(data_type) => scan?.column(column.probe, data_type, alive, &mut errors).map(uniform),
                None => scan?.free_form(column.probe, alive, &mut errors),
            },
        ),
        Source::Digits(column) => (column.name.as_str(), scan?.digits(column.probe, alive, &mut errors).map(uniform)),
        Source::Default { value, parent } => {
            run.is_cramped |= value.to_data().get_slice_memory_size().unwrap_or(0) * alive.len() > run.room;
            let is_there = |row: &u32| parent.zip(scan).is_none_or(|(parent, scan)| scan.is_present(parent, *row));
            let picks: UInt32Array = alive.iter().map(|row| is_there(row).then_some(0)).collect();
            ("a default", (!run.is_cramped).then(|| take(value, &picks, None).ok()).flatten().map(uniform))
        }
    };
    run.flawed(step, errors, || format!("`{name}` cannot be read"));
    if built.is_none() {
        run.leave_all(alive, step, &Exit::bad(ErrorClass::Unsupported, format!("`{name}` cannot be made a column")));
    }
    built
}

/// A Protobuf timestamp can lie beyond the range of nanoseconds, and is then read in microseconds.
fn times(
    scan: &dyn Scan,
    probe: usize,
    fine: &DataType,
    alive: &[u32],
    errors: &mut RowErrors,
) -> Option<DynamicColumn> {
    let all = scan.column(probe, fine, alive, errors)?;
    if errors.is_empty() || !scan.has_times_in_any_unit() {
        return Some(DynamicColumn { arrays: [all].into(), picks: Vec::new() });
    }
    let far = Vec::from_iter(std::mem::take(errors).into_iter().map(|(row, _)| row));
    let picks = Vec::from_iter(alive.iter().map(|row| u32::from(far.binary_search(row).is_ok())));
    let near = filter(&all, &picks.iter().map(|pick| Some(*pick == 0)).collect()).ok()?;
    let coarse = DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()));
    Some(DynamicColumn { arrays: [near, scan.column(probe, &coarse, &far, errors)?].into_iter().collect(), picks })
}

fn key_text(run: &mut Run, step: usize, alive: &[u32]) -> ArrayRef {
    let text = |row: &u32| {
        let text = str::from_utf8(run.rows[*row as usize].record.key?);
        text.inspect_err(|_| run.leave(*row, step, Exit::bad(ErrorClass::Decode, "the key is not UTF-8"))).ok()
    };
    Arc::new(alive.iter().map(text).collect::<StringArray>())
}

fn header_fields() -> Fields {
    vec![Field::new("key", DataType::Utf8, true), Field::new("value", DataType::Binary, true)].into()
}

pub fn metadata_type(metadata: &Metadata) -> DataType {
    match metadata {
        Metadata::Key | Metadata::KeyField(_) => DataType::Binary,
        Metadata::Timestamp => DataType::Timestamp(TimeUnit::Millisecond, Some(UTC.into())),
        Metadata::Now => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        Metadata::Partition => DataType::Int32,
        Metadata::Offset => DataType::Int64,
        Metadata::Headers => DataType::new_list(DataType::Struct(header_fields()), true),
        Metadata::Topic | Metadata::Principal | Metadata::ClientId | Metadata::Header(_) => DataType::Utf8,
    }
}

pub fn metadata_column(metadata: &Metadata, run: &Run, alive: &[u32]) -> ArrayRef {
    let rows = || alive.iter().map(|row| &run.rows[*row as usize]);
    let same_text = |text: Option<&str>| Arc::new(StringArray::from_iter(std::iter::repeat_n(text, alive.len())));
    match metadata {
        Metadata::Key | Metadata::KeyField(_) => Arc::new(BinaryArray::from_iter(rows().map(|row| row.record.key))),
        Metadata::Timestamp => {
            Arc::new(TimestampMillisecondArray::from_iter_values(rows().map(|row| row.timestamp)).with_timezone(UTC))
        }
        Metadata::Now => {
            Arc::new(TimestampMicrosecondArray::from_value(run.origin.now / 1000, alive.len()).with_timezone(UTC))
        }
        Metadata::Partition => Arc::new(Int32Array::from_iter_values(rows().map(|row| row.partition))),
        Metadata::Offset => Arc::new(Int64Array::from_iter(rows().map(|row| row.offset))),
        Metadata::Topic => same_text(Some(&run.chain.topic)),
        Metadata::Principal => same_text(run.chain.principal.as_deref()),
        Metadata::ClientId => same_text(Some(&String::from_utf8_lossy(run.origin.client_id))),
        Metadata::Header(name) => Arc::new(StringArray::from_iter(
            rows().map(|row| row.record.headers.last(name.as_bytes()).map(String::from_utf8_lossy)),
        )),
        Metadata::Headers => {
            let headers = || rows().flat_map(|row| row.record.headers.iter());
            let keys = StringArray::from_iter(headers().map(|(key, _)| Some(String::from_utf8_lossy(key))));
            let values = BinaryArray::from_iter(headers().map(|(_, value)| value));
            let entries = StructArray::new(header_fields(), vec![Arc::new(keys), Arc::new(values)], None);
            let ends = OffsetBuffer::from_lengths(rows().map(|row| row.record.headers.iter().count()));
            Arc::new(ListArray::new(
                Arc::new(Field::new_list_field(DataType::Struct(header_fields()), true)),
                ends,
                Arc::new(entries),
                None,
            ))
        }
    }
}
