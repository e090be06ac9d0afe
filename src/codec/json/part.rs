//! Reads and writes one part of a JSON datum by itself.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, BinaryArray};

use super::text::error::JsonError;
use super::value::column::Reader;
use super::value::encode::encode;
use super::value::typed::Defaults;
use crate::codec::common::builder::ColumnBuilder;
use crate::codec::{Allowance, CodecError, EncodeError, PartCodec};
use crate::schema::model::{Schema, TypeId};

pub struct JsonParts {
    schema: Arc<Schema>,
    /// The defaults are made on first use, as most schemas have no part that is read by itself.
    defaults: OnceLock<Defaults>,
}

impl JsonParts {
    pub fn new(schema: Arc<Schema>) -> Self {
        Self { schema, defaults: OnceLock::new() }
    }
}

impl PartCodec for JsonParts {
    fn read(
        &self,
        record: TypeId,
        datums: &BinaryArray,
        allowance: Allowance,
        into: &mut ColumnBuilder,
    ) -> Result<(), CodecError> {
        let mut reader = Reader::new(self.defaults.get_or_init(|| Defaults::new(&self.schema)), allowance.budget);
        for datum in datums {
            let text = datum.map_or(Ok("null"), str::from_utf8).map_err(|_| JsonError::NotUtf8)?;
            reader.append(&self.schema, Some(record), text, into)?;
        }
        Ok(())
    }

    fn write(&self, ty: TypeId, values: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        encode(&self.schema, ty, values, row, out)
    }
}
