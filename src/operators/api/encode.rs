//! Encodes Arrow columns to store or send them. A row is Avro's binary encoding of each value in turn, every one as a
//! union of null and its type.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::Fields;
use weir_sql::{normalize_floats, one_nan};

use crate::codec::{self, Encoder};
use crate::engine::errors::{ErrorClass, RecordError};
use crate::schema::model::Schema;

/// The first byte of a null value.
pub const NULL: u8 = 0;
/// The first byte of any other value.
pub const PRESENT: u8 = 2;

/// Encodes rows of some named columns.
pub struct ColumnEncoder(Vec<(String, Box<dyn Encoder>)>);

/// The encoded keys of some rows.
#[derive(Default)]
pub struct EncodedKeys {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
    columns: Vec<ArrayRef>,
    /// The index of each row whose key cannot be encoded, with the error.
    pub errors: Vec<(usize, RecordError)>,
}

impl ColumnEncoder {
    pub fn new(fields: &Fields) -> Result<Self, String> {
        let mut encoders = Vec::new();
        for field in fields {
            let schema = Arc::new(Schema::of_column(field.name(), field.data_type())?);
            encoders.push((field.name().clone(), codec::encoder(&schema)?));
        }
        Ok(Self(encoders))
    }

    /// Returns a function that appends the row at an index of `columns`, which have the types of the encoder's fields.
    pub fn over<'a>(&'a self, columns: &'a [ArrayRef]) -> impl Fn(usize, &mut Vec<u8>) -> Result<(), RecordError> + 'a {
        let encoders: Vec<_> =
            self.0.iter().zip(columns).map(|((name, it), column)| (name, it.row_encoder(column))).collect();
        move |index, out| {
            for (name, encode) in &encoders {
                encode(index, out)
                    .map_err(|why| RecordError::new(ErrorClass::Expression, format!("{name} does not fit: {why}")))?;
            }
            Ok(())
        }
    }

    /// Encodes the keys of so many rows. Keys are compared by their bytes, so floats that are equal get the same.
    pub fn encode_keys(&self, columns: &[ArrayRef], rows: usize) -> EncodedKeys {
        self.encode_rows(columns.iter().map(|column| normalize_floats(&one_nan(column))).collect(), rows)
    }

    /// Encodes so many rows as they are.
    pub fn encode_rows(&self, columns: Vec<ArrayRef>, rows: usize) -> EncodedKeys {
        let mut bytes = Vec::with_capacity(rows * 16);
        let mut spans = Vec::with_capacity(rows);
        let mut errors = Vec::new();
        let encode = self.over(&columns);
        for index in 0..rows {
            let start = bytes.len();
            if let Err(error) = encode(index, &mut bytes) {
                errors.push((index, error));
            }
            spans.push(start..bytes.len());
        }
        drop(encode);
        EncodedKeys { bytes, spans, columns, errors }
    }
}

impl EncodedKeys {
    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.spans[index].clone()]
    }

    /// Returns whether any part of a row's key is null.
    pub fn has_null(&self, index: usize) -> bool {
        self.columns.iter().any(|column| column.is_null(index))
    }
}
