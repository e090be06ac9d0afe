//! Parsed schemas, the Arrow types of their columns, and the schemas that steps derive from them.

pub mod arrow_type;
pub mod avro;
mod catalog;
pub mod derive;
mod encryption;
mod from_arrow;
pub mod json;
pub mod matcher;
pub mod model;
mod names;
pub mod protobuf;
pub mod selection;
mod source;
pub mod versions;

use std::sync::Arc;

pub use catalog::{Catalog, Lookup, LookupResult, Registered, SchemaRef};
pub use encryption::Encryption;
use model::Schema;
pub use names::{identifier, is_identifier};
pub use source::{Annotations, Reference, Referenced, Source, TagRules};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    Avro,
    Protobuf,
    Json,
}

/// What one text in a registry declares.
#[derive(Debug, Clone)]
pub enum Parsed {
    One(Arc<Schema>),
    /// A record's frame says which message of the file it is.
    Messages(Arc<protobuf::File>),
}

/// A schema that weir has made, ready to be written with and to be registered.
#[derive(Debug, Clone)]
pub struct Adopted {
    pub schema: Arc<Schema>,
    pub source: Arc<Source>,
    /// For Protobuf, where the root message is in the source.
    pub indexes: Vec<u32>,
}

impl Format {
    /// As a registry spells it in `schemaType`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Avro => "AVRO",
            Self::Protobuf => "PROTOBUF",
            Self::Json => "JSON",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Avro, Self::Protobuf, Self::Json].into_iter().find(|format| format.name() == name)
    }

    pub fn parse(self, text: &str, annotations: &Annotations) -> Result<Parsed, String> {
        Ok(match self {
            Self::Avro => Parsed::One(Arc::new(avro::parse(text, annotations)?)),
            Self::Protobuf => Parsed::Messages(Arc::new(protobuf::File::parse(text, annotations)?)),
            Self::Json => Parsed::One(Arc::new(json::parse(text, annotations)?)),
        })
    }

    /// Makes a schema of this format from one that a step has derived, or that another format parsed.
    pub fn adopt(self, mut model: Schema) -> Result<Adopted, String> {
        names::make_unique(&mut model);
        match self {
            Self::Avro => avro::adopt(&model),
            Self::Protobuf => protobuf::adopt(&model),
            Self::Json => json::adopt(&model),
        }
    }
}

impl Parsed {
    /// About the bytes that it takes, if it was parsed from so many.
    pub fn weight(&self, text_size: usize) -> usize {
        match self {
            // It keeps a tree of its text too.
            Self::One(schema) if schema.format == Format::Json => schema.weight() + 32 * text_size,
            Self::One(schema) => schema.weight() + 2 * text_size,
            // Each message gets its model only when a record names it.
            Self::Messages(_) => 64 * text_size,
        }
    }

    /// The schema of the records whose frames have these message indexes.
    pub fn at(&self, indexes: &[u32]) -> Result<Arc<Schema>, String> {
        match self {
            Self::One(schema) => Ok(schema.clone()),
            Self::Messages(file) => file.message(indexes),
        }
    }

    /// The schema that stands in this version for the record of that full name, and its message
    /// indexes. A file with no such message offers its first.
    pub fn counterpart(&self, full_name: &str) -> Result<(Arc<Schema>, Vec<u32>), String> {
        let indexes = match self {
            Self::One(_) => Vec::new(),
            Self::Messages(file) => file.indexes_of(full_name).unwrap_or_else(|| vec![0]),
        };
        Ok((self.at(&indexes)?, indexes))
    }
}
