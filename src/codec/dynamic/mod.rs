//! Single values of any format, for code that works on one record at a time.
//!
//! A record is decoded only as far as its fields are asked for. Each function takes a datum that has passed the scanner.

mod avro;
mod fields;
mod json;
mod protobuf_read;
mod protobuf_walk;
mod protobuf_write;
mod value;

pub use self::fields::{FieldSet, Site, Visitor};
pub use self::value::{Entries, Key, NANOS_PER_SECOND, Value, nanos_in};
use crate::codec::CodecError;
use crate::schema::Format;
use crate::schema::model::Schema;

/// A value without its schema prefix, and what is needed to read it.
#[derive(Clone, Copy)]
pub struct Datum<'a> {
    pub schema: &'a Schema,
    pub bytes: &'a [u8],
    pub max_nesting: usize,
}

impl<'a> Datum<'a> {
    pub fn read(self) -> Result<Value<'a>, CodecError> {
        match self.schema.format {
            Format::Avro => avro::read_datum(self),
            Format::Protobuf => protobuf_read::read_datum(self),
            Format::Json => json::read_datum(self),
        }
    }

    /// Visits the scalars of some fields, through unions, arrays and the values of maps. Returns the new datum if the
    /// visitor has replaced any.
    pub fn rewrite<E: From<CodecError>>(
        self,
        fields: &FieldSet,
        visit: Visitor<'_, 'a, E>,
    ) -> Result<Option<Vec<u8>>, E> {
        match self.schema.format {
            Format::Avro => avro::rewrite(self, fields, visit),
            Format::Protobuf => protobuf_walk::rewrite(self, fields, visit),
            Format::Json => json::rewrite(self, fields, visit),
        }
    }
}

/// Encodes a whole value as a datum of the schema.
pub fn encode(schema: &Schema, value: &Value) -> Result<Vec<u8>, CodecError> {
    let mut out = Vec::new();
    match schema.format {
        Format::Avro => avro::write(schema, schema.value_type(), value, &mut out),
        Format::Protobuf => protobuf_write::write_datum(schema, value, &mut out),
        Format::Json => json::write_as(schema, schema.value_type(), value, &mut out),
    }?;
    Ok(out)
}
