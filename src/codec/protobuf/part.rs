//! Reads and writes one message of a Protobuf datum by itself.

use std::sync::Arc;

use arrow::array::{Array, BinaryArray};

use super::encode;
use super::occurrences::Occurrences;
use super::read::Reader;
use crate::codec::common::builder::ColumnBuilder;
use crate::codec::{Allowance, CodecError, EncodeError, PartCodec};
use crate::schema::model::{Schema, TypeId};
use crate::schema::protobuf::declared::{Declarations, Message};
use crate::schema::protobuf::{DeclaredAt, Origin};

pub struct ProtobufParts {
    schema: Arc<Schema>,
    declarations: Arc<Declarations>,
}

impl ProtobufParts {
    pub fn new(schema: Arc<Schema>) -> Result<Self, String> {
        Ok(Self { declarations: Origin::of(&schema)?.declarations.clone(), schema })
    }

    fn message(&self, record: TypeId) -> Result<&Message, EncodeError> {
        let DeclaredAt(index) = self.schema[record].detail.get().ok_or("its type is no message")?;
        Ok(&self.declarations.messages[*index])
    }
}

impl PartCodec for ProtobufParts {
    fn read(
        &self,
        record: TypeId,
        datums: &BinaryArray,
        Allowance { budget, depth }: Allowance,
        into: &mut ColumnBuilder,
    ) -> Result<(), CodecError> {
        let message = self.message(record).map_err(CodecError::Encode)?;
        let mut reader = Reader::new(Occurrences::new(&self.declarations, budget), budget);
        for datum in datums {
            let Some(datum) = datum else {
                into.append_null();
                continue;
            };
            reader.occurrences.open(datum, 0, datum.len() as u32);
            reader.whole(message, depth as u32 + 1, into);
            if let Some(error) = reader.error {
                return Err(error.into());
            }
        }
        Ok(())
    }

    fn write(&self, ty: TypeId, values: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        encode::record(&self.declarations, self.message(ty)?, values, row, out)
    }
}
