//! Converts record values to Arrow arrays and back.
//!
//! A datum is a value without its schema prefix. Rows are indexes into the datums of one scan, and every list of rows
//! ascends. A selector is one of the `FieldSelector`s that a scanner was compiled for, and is named by its index. A
//! budget is a number of bytes of memory. To hide a value is to mask it, make it null or remove it.

pub mod avro;
mod common;
pub mod dynamic;
pub mod ipc;
pub mod json;
pub mod protobuf;
mod search;

use std::sync::Arc;

pub use self::common::builder::ColumnBuilder;
pub use self::common::decimal::unscaled;
pub use self::common::encoder::{Encoder, RowEncoder};
pub use self::common::error::{CipherError, CodecError, EncodeError, RowErrors};
pub use self::common::leaf::{Leaf, Scalar};
pub use self::common::part::{Allowance, PartCodec};
pub use self::common::redact::{Redact, RedactResult};
pub use self::common::scanner::{DynamicColumn, Scan, ScanOptions, Scanner};
use crate::schema::Format;
use crate::schema::model::Schema;
use crate::schema::selection::FieldSelector;

/// Compiles a scanner for a schema and some selectors, and notes in each selector what it matches.
pub fn scanner(
    schema: &Arc<Schema>,
    selectors: &mut [FieldSelector],
    options: ScanOptions,
) -> Result<Box<dyn Scanner>, String> {
    match schema.format {
        Format::Avro => avro::scanner(schema, selectors, options),
        Format::Protobuf => protobuf::scanner(schema, selectors, options),
        Format::Json => json::scanner(schema, selectors, options),
    }
}

pub fn part_codec(schema: &Arc<Schema>) -> Result<Box<dyn PartCodec>, String> {
    Ok(match schema.format {
        Format::Avro => Box::new(avro::AvroParts(schema.clone())),
        Format::Protobuf => Box::new(protobuf::ProtobufParts::new(schema.clone())?),
        Format::Json => Box::new(json::JsonParts::new(schema.clone())),
    })
}

pub fn encoder(schema: &Arc<Schema>) -> Result<Box<dyn Encoder>, String> {
    match schema.format {
        Format::Avro => Ok(avro::encoder(schema)),
        Format::Protobuf => protobuf::encoder(schema),
        Format::Json => json::encoder(schema),
    }
}
