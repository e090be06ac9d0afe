//! Writes the key that a sink gives its records, from the columns that its path has computed.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Fields};

use super::rows::{RowWriter, row_schema};
use crate::config::{KeyEncoding, SinkKey};
use crate::engine::config::{
    Environment, InputConfig, InputFormat, KeyFormat, NamedExpr, OutputConfig, PipelineOptions, Projection,
};
use crate::engine::context::Scope;
use crate::engine::effects::Metadata;
use crate::engine::errors::{OnError, OutOfMemory, Reason};
use crate::engine::{Chain, Description};
use crate::operators::api::{ColumnEncoder, key_types, nullable};
use crate::schema::Format;
use crate::schema::model::Schema;

pub struct KeyWriter {
    format: KeyWriterFormat,
    is_bare: bool,
    /// Computes the columns for a tombstone, if they need no value.
    pub for_tombstones: Option<Chain>,
}

enum KeyWriterFormat {
    Text,
    /// It has the text that goes before each column's JSON.
    Json(Vec<String>),
    Schema(ColumnEncoder, RowWriter),
}

/// A record's new key, or why it has none and cannot be written.
type WrittenKey<'a> = Result<Option<&'a [u8]>, Reason>;

/// Returns what a path must compute for a key. `types` is `None` while they are being inferred.
pub fn projection(key: &SinkKey, types: Option<Fields>) -> Projection {
    let reads_key = |input| matches!(Metadata::of(input), Some(Metadata::Key | Metadata::KeyField(_)));
    Projection {
        columns: columns(key).to_vec(),
        types,
        row_columns: None,
        // A hidden value in the old key would reach the new one.
        keeps_key: key.inputs().any(reads_key),
        keeps_headers: true,
        is_beside_output: true,
    }
}

fn columns(key: &SinkKey) -> &[NamedExpr] {
    if let KeyEncoding::Json(texts) = &key.encoding { texts } else { &key.columns }
}

/// Returns the types of a key's columns. Only a key with a schema needs the path's `description` to have one.
pub fn column_types(key: &SinkKey, description: &Description) -> Result<Fields, String> {
    let is_binary = matches!(&description.projected[..], [Some(given)] if given.is_binary());
    match key.encoding {
        KeyEncoding::Schema(_) => key_types(&key.columns, std::slice::from_ref(description)),
        KeyEncoding::Text if is_binary => Ok(vec![nullable("key", DataType::Binary)].into()),
        _ => Ok(columns(key).iter().map(|column| nullable(&column.name, DataType::Utf8)).collect()),
    }
}

impl KeyWriter {
    /// Plans the key of the sink `node`, for records of a topic whose keys are read in the `old` format.
    pub fn new(
        node: &str,
        key: &SinkKey,
        types: &Fields,
        (topic, old): (&str, KeyFormat),
        environment: &Environment,
    ) -> Result<Self, String> {
        let format = match &key.encoding {
            KeyEncoding::Text => KeyWriterFormat::Text,
            KeyEncoding::Json(_) if key.is_bare => KeyWriterFormat::Json(vec![String::new()]),
            KeyEncoding::Json(columns) => {
                let opening = |(index, column): (usize, &NamedExpr)| {
                    format!("{}{}:", if index == 0 { '{' } else { ',' }, serde_json::Value::from(column.name.as_str()))
                };
                KeyWriterFormat::Json(columns.iter().enumerate().map(opening).collect())
            }
            KeyEncoding::Schema(output) => {
                let schema = if key.is_bare {
                    bare_schema(types[0].data_type())?
                } else {
                    row_schema(&format!("{node}-key"), types)?
                };
                let environment = Environment { framing: environment.framing.without_headers(), ..environment.clone() };
                KeyWriterFormat::Schema(
                    ColumnEncoder::new(types)?,
                    RowWriter::with_output(node, schema, output.clone(), &environment)?,
                )
            }
        };
        let input = InputConfig { formats: vec![InputFormat::Bytes], key: old, ..InputConfig::default() };
        let options = PipelineOptions {
            projection: Some(projection(key, Some(types.clone()))),
            ..PipelineOptions::new(node, input, OutputConfig::own(""), OnError::Fail)
        };
        let needs_no_value = key.inputs().all(|input| Metadata::of(input).is_some());
        let for_tombstones = needs_no_value.then(|| Chain::internal(options, &[], topic, environment)).transpose()?;
        Ok(Self { format, is_bare: key.is_bare, for_tombstones })
    }

    /// Returns the chain that writes keys under a schema.
    pub fn schema_chain(&self) -> Option<&Chain> {
        if let KeyWriterFormat::Schema(_, writer) = &self.format { Some(&writer.0) } else { None }
    }

    /// Returns the key of each of so many rows. An expression that is null gives none.
    pub fn write<'a>(
        &self,
        scope: Scope<'_, 'a>,
        columns: &[ArrayRef],
        rows: usize,
    ) -> Result<Vec<WrittenKey<'a>>, OutOfMemory> {
        let mut keys = match &self.format {
            KeyWriterFormat::Text => {
                concatenated(scope, rows, |index, out| out.extend_from_slice(bytes(&columns[0], index)))
            }
            KeyWriterFormat::Json(openings) => concatenated(scope, rows, |index, out| {
                for (opening, column) in openings.iter().zip(columns) {
                    out.extend_from_slice(opening.as_bytes());
                    out.extend_from_slice(if column.is_null(index) { b"null" } else { bytes(column, index) });
                }
                out.extend((!self.is_bare).then_some(b'}'));
            }),
            KeyWriterFormat::Schema(encoder, writer) => {
                let encoded = encoder.encode_keys(columns, rows);
                // A bare value is not null, so it is no branch of a union.
                let datums = concatenated(scope, rows, |index, out| {
                    out.extend_from_slice(encoded.get(index).get(usize::from(self.is_bare)..).unwrap_or_default());
                });
                let written = writer.write(scope, datums.into_iter().flatten().flatten())?;
                let mut keys = Vec::from_iter(written.into_iter().map(|key| key.map(Some)));
                for (index, error) in encoded.errors {
                    keys[index] = Err(Reason::Error(error));
                }
                keys
            }
        };
        for index in (0..rows).filter(|index| self.is_bare && columns[0].is_null(*index)) {
            keys[index] = Ok(None);
        }
        Ok(keys)
    }
}

/// Returns the schema that serializers give a single value of this type.
fn bare_schema(data_type: &DataType) -> Result<Arc<Schema>, String> {
    let mut schema = Schema::of_column("Key", data_type)?;
    schema.root = schema.branches(&schema.root)[1];
    if !matches!(data_type, DataType::Struct(_)) {
        schema.wrap_root();
    }
    Ok(schema.with_format(Format::Avro))
}

fn bytes(column: &ArrayRef, index: usize) -> &[u8] {
    match column.as_string_opt::<i32>() {
        Some(texts) => texts.value(index).as_bytes(),
        None => column.as_binary::<i32>().value(index),
    }
}

/// Calls `write` for each row, and returns what it has appended.
fn concatenated<'a>(scope: Scope<'_, 'a>, rows: usize, write: impl Fn(usize, &mut Vec<u8>)) -> Vec<WrittenKey<'a>> {
    let mut all = Vec::new();
    let spans = Vec::from_iter((0..rows).map(|index| {
        let start = all.len();
        write(index, &mut all);
        start..all.len()
    }));
    let all: &[u8] = scope.arena.alloc(all);
    spans.into_iter().map(|span| Ok(Some(&all[span]))).collect()
}
