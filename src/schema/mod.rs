//! Parsed schemas, the Arrow types of their columns, and the schemas that steps derive from them.
//!
//! `model` is what all formats share. `avro`, `connect`, `json` and `protobuf` build on it, and the other modules on those.

pub mod avro;
mod catalog;
pub mod connect;
pub mod debezium;
pub mod dek;
pub mod derive;
mod dispatch;
mod encryption;
pub mod json;
pub mod matcher;
pub mod model;
pub mod protobuf;
pub mod rules;
pub mod selection;
pub mod versions;

pub use catalog::{Catalog, Lookup, LookupResult, NoRegistry, Registered, SchemaRef};
pub use dispatch::Parsed;
pub use encryption::Encryption;
pub use model::{Annotations, Format, Reference, Referenced, RenderedSchema, Source, arrow_type, identifier};
