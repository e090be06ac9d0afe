//! Opens and closes the layers of values whose types contain themselves.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, BooleanArray};
use arrow::compute::{filter, is_not_null};
use arrow::datatypes::DataType;

use crate::codec::{self, Allowance, CodecError, ColumnBuilder, PartCodec};
use crate::schema::model::{Layers, Schema, TypeId};

/// The stack that the work on one layer may need, and the size of a new stack once less than that is left.
const LAYER_STACK: usize = 512 << 10;
const NEW_STACK: usize = 4 << 20;

/// The reason why values cannot be converted.
#[derive(Debug, thiserror::Error)]
pub enum AdaptError {
    /// Some value does not fit. The message names its column.
    #[error("{0}")]
    Unfit(String),
    #[error("{}", CodecError::OutOfMemory)]
    OutOfMemory,
}

/// The schema on one side of a conversion, with the codec for its parts.
pub struct Side {
    pub layers: Layers,
    codec: Box<dyn PartCodec>,
}

impl Side {
    pub fn new(schema: &Schema) -> Result<Arc<Self>, String> {
        let layers = Layers::new(schema);
        Ok(Arc::new(Self { codec: codec::part_codec(&layers.schema)?, layers }))
    }
}

/// One type of a side, whose values are datums by themselves.
#[derive(Clone)]
pub struct Datums {
    pub side: Arc<Side>,
    pub ty: TypeId,
    /// The path of a column of this type, for messages.
    pub name: String,
}

impl Datums {
    pub fn new(side: &Arc<Side>, ty: TypeId, name: &str) -> Self {
        Self { side: side.clone(), ty, name: name.to_owned() }
    }

    /// Reads datums as structs of `data_type`, and converts those, which lie one level deeper.
    pub fn open(
        &self,
        datums: &ArrayRef,
        data_type: &DataType,
        left: &mut Allowance,
        convert: impl FnOnce(&ArrayRef, &mut Allowance) -> Result<ArrayRef, AdaptError>,
    ) -> Result<ArrayRef, AdaptError> {
        left.depth = left.depth.checked_sub(1).ok_or_else(|| self.unfit("it nests deeper than limits.max_nesting"))?;
        let converted =
            stacker::maybe_grow(LAYER_STACK, NEW_STACK, || convert(&self.read(datums, data_type, left)?, left));
        left.depth += 1;
        converted
    }

    fn read(&self, datums: &ArrayRef, data_type: &DataType, left: &mut Allowance) -> Result<ArrayRef, AdaptError> {
        let mut builder = ColumnBuilder::new(data_type, datums.len());
        spend(left, builder.row_cost.saturating_mul(datums.null_count()))?;
        self.side.codec.read(self.ty, datums.as_binary(), *left, &mut builder).map_err(|error| match error {
            CodecError::OutOfMemory => AdaptError::OutOfMemory,
            _ => self.unfit(error),
        })?;
        let opened = builder.finish().map_err(|_| self.unfit("it cannot be read whole"))?;
        spend(left, opened.get_array_memory_size())?;
        Ok(opened)
    }

    /// Converts the values that are not null, and writes each as a datum. Where there are none, a value's layers end.
    pub fn close(
        &self,
        values: &ArrayRef,
        left: &mut Allowance,
        convert: impl FnOnce(&ArrayRef, &mut Allowance) -> Result<ArrayRef, AdaptError>,
    ) -> Result<ArrayRef, AdaptError> {
        let mut datums = BinaryBuilder::with_capacity(values.len(), 0);
        if values.logical_null_count() == values.len() {
            datums.append_nulls(values.len());
            return Ok(Arc::new(datums.finish()));
        }
        let (is_present, present) = without_nulls(values).ok_or_else(|| self.unfit("it cannot be taken apart"))?;
        let converted = convert(&present, left)?;
        let mut datum = Vec::new();
        let mut row = 0;
        for is_present in is_present.values() {
            if !is_present {
                datums.append_null();
                continue;
            }
            datum.clear();
            self.side.codec.write(self.ty, &converted, row, &mut datum).map_err(|why| self.unfit(why))?;
            spend(left, datum.len())?;
            datums.append_value(&datum);
            row += 1;
        }
        Ok(Arc::new(datums.finish()))
    }

    fn unfit(&self, cause: impl std::fmt::Display) -> AdaptError {
        let name = if self.name.is_empty() { &self.side.layers.schema[self.ty].name } else { &self.name };
        AdaptError::Unfit(format!("in `{name}`, {cause}"))
    }
}

/// Returns which values are not null, and those values.
fn without_nulls(values: &ArrayRef) -> Option<(BooleanArray, ArrayRef)> {
    let is_present = is_not_null(values).ok()?;
    let present = filter(values, &is_present).ok()?;
    Some((is_present, present))
}

fn spend(left: &mut Allowance, bytes: usize) -> Result<(), AdaptError> {
    left.budget = left.budget.checked_sub(bytes).ok_or(AdaptError::OutOfMemory)?;
    Ok(())
}
