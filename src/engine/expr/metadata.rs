//! The metadata columns, such as `__key` and `__timestamp`.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Int32Array, Int64Array, ListArray, StringArray, StructArray, TimestampMicrosecondArray,
    TimestampMillisecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};

use crate::engine::context::ExecContext;
use crate::engine::effects::Metadata;
use crate::schema::arrow_type::UTC;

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

/// Builds the column of some metadata for the selected rows.
pub fn metadata_column(metadata: &Metadata, context: &ExecContext, selection: &[u32]) -> ArrayRef {
    let rows = || selection.iter().map(|row| context.row(*row));
    let same_text = |text: Option<&str>| Arc::new(StringArray::from_iter(std::iter::repeat_n(text, selection.len())));
    match metadata {
        Metadata::Key | Metadata::KeyField(_) => Arc::new(BinaryArray::from_iter(rows().map(|row| row.record.key))),
        Metadata::Timestamp => {
            Arc::new(TimestampMillisecondArray::from_iter_values(rows().map(|row| row.timestamp)).with_timezone(UTC))
        }
        Metadata::Now => Arc::new(
            TimestampMicrosecondArray::from_value(context.scope.request.now / 1000, selection.len()).with_timezone(UTC),
        ),
        Metadata::Partition => Arc::new(Int32Array::from_iter_values(rows().map(|row| row.partition))),
        Metadata::Offset => Arc::new(Int64Array::from_iter(rows().map(|row| row.offset))),
        Metadata::Topic => same_text(Some(&context.chain.topic)),
        Metadata::Principal => same_text(context.chain.principal.as_deref()),
        Metadata::ClientId => same_text(Some(&String::from_utf8_lossy(context.scope.request.client_id))),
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
