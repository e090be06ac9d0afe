//! Reads and writes one part of an Avro datum by itself.

use std::sync::Arc;

use arrow::array::{Array, BinaryArray};

use super::column;
use super::encode::encode;
use super::scan::ValueSpan;
use crate::codec::common::builder::ColumnBuilder;
use crate::codec::{Allowance, CodecError, EncodeError, PartCodec};
use crate::schema::model::{Schema, TypeId};

pub struct AvroParts(pub Arc<Schema>);

impl PartCodec for AvroParts {
    fn read(
        &self,
        record: TypeId,
        datums: &BinaryArray,
        mut allowance: Allowance,
        into: &mut ColumnBuilder,
    ) -> Result<(), CodecError> {
        for datum in datums {
            let Some(datum) = datum else {
                into.append_null();
                continue;
            };
            let span = ValueSpan { row: 0, start: 0, end: datum.len() as u32, ty: record, label: 0 };
            column::append(into, &self.0, datum, &span, &mut allowance.budget)?;
        }
        Ok(())
    }

    fn write(&self, ty: TypeId, values: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        encode(&self.0, ty, values, row, out)
    }
}
