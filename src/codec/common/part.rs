//! The trait for reading and writing one part of a datum by itself.

use arrow::array::{Array, BinaryArray};

use super::builder::ColumnBuilder;
use super::error::{CodecError, EncodeError};
use crate::schema::model::TypeId;

/// What is left to the work on some values.
#[derive(Debug, Clone, Copy)]
pub struct Allowance {
    pub budget: usize,
    /// How many more levels the values may nest.
    pub depth: usize,
}

/// Reads and writes values of the types inside a schema, such as the records that contain themselves.
pub trait PartCodec: Send + Sync {
    /// Appends a row for each of the `datums` of a record, which this format's reader has taken from scanned values.
    fn read(
        &self,
        record: TypeId,
        datums: &BinaryArray,
        allowance: Allowance,
        into: &mut ColumnBuilder,
    ) -> Result<(), CodecError>;

    /// Appends `values[row]` as a datum of `ty`. In Protobuf that must be a record.
    fn write(&self, ty: TypeId, values: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), EncodeError>;
}
