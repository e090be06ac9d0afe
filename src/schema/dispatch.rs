//! Parsing and rendering in whichever format a schema has.

use std::sync::Arc;

use super::model::{Schema, Spelling, names};
use super::{Annotations, Format, RenderedSchema, avro, json, protobuf};

/// What Connect's converters write into an Avro schema or a JSON Schema.
const CONNECT_MARKS: [&str; 3] = ["\"connect.name\"", "\"connect.index\"", "\"ConnectDefault\""];

/// What one text in a registry declares.
#[derive(Debug, Clone)]
pub enum Parsed {
    One(Arc<Schema>),
    /// The messages of a Protobuf file. A record's schema prefix says which of them it is.
    Messages(Arc<protobuf::File>),
}

// These methods are not beside their type, since the formats import the model and it may not import them.
impl Format {
    pub fn parse(self, text: &str, annotations: &Annotations) -> Result<Parsed, String> {
        let is_from_connect = CONNECT_MARKS.iter().any(|mark| text.contains(mark));
        let references = annotations.references.iter().map(|referenced| referenced.text.as_str());
        let has_inline_rules = references.chain([text]).any(lists_rules);
        let one = |schema| Parsed::One(Arc::new(Schema { is_from_connect, has_inline_rules, ..schema }));
        Ok(match self {
            Self::Avro => one(avro::parse(text, annotations)?),
            Self::Protobuf => Parsed::Messages(Arc::new(protobuf::File::parse(text, annotations)?)),
            Self::Json => one(json::parse(text, annotations)?),
        })
    }

    /// Makes a schema of this format from one that a step has derived, or that another format parsed.
    pub fn render_and_parse(self, mut model: Schema) -> Result<RenderedSchema, String> {
        // A schema may say that any JSON will do. With none at all, its author has more likely forgotten it.
        if self != Self::Json && model.is_free_form(model.root) && model.detail.is_none() {
            return Err("the value has no schema that names any fields".to_owned());
        }
        if self == Self::Protobuf {
            model.restore_json_messages();
            if model.is_free_form(model.root) {
                model.wrap_root();
            }
        } else {
            model.make_json_plain();
        }
        for ty in model.types.iter_mut().filter(|ty| ty.spelling == Spelling::Connect) {
            ty.spelling = Spelling::Plain;
        }
        names::make_unique(&mut model);
        match self {
            Self::Avro => avro::render_and_parse(&model),
            Self::Protobuf => protobuf::render_and_parse(&model),
            Self::Json => json::render_and_parse(&model),
        }
    }
}

/// Returns whether the JSON of a schema has a `confluent:rules` that is not empty.
fn lists_rules(text: &str) -> bool {
    let is_before_rule = |it: char| it.is_whitespace() || matches!(it, ':' | '[');
    text.split("\"confluent:rules\"").skip(1).any(|rest| rest.trim_start_matches(is_before_rule).starts_with('{'))
}

impl Parsed {
    /// Returns whether the text itself has rules, apart from any rule set that a registry keeps beside it.
    pub fn has_inline_rules(&self) -> bool {
        match self {
            Self::One(schema) => schema.has_inline_rules,
            Self::Messages(file) => file.has_inline_rules(),
        }
    }

    /// Estimates the bytes that it takes, given the size of the text that it was parsed from.
    pub fn weight(&self, text_size: usize) -> usize {
        match self {
            // It keeps a tree of its text too.
            Self::One(schema) if schema.format == Format::Json => schema.weight() + 32 * text_size,
            Self::One(schema) => schema.weight() + 2 * text_size,
            // Each message gets its model only when a record names it.
            Self::Messages(_) => 64 * text_size,
        }
    }

    /// Returns the schema of the records whose schema prefix has these message indexes.
    pub fn at(&self, indexes: &[u32]) -> Result<Arc<Schema>, String> {
        match self {
            Self::One(schema) => Ok(schema.clone()),
            Self::Messages(file) => file.message(indexes),
        }
    }

    /// Returns the schema that stands in this version for the record of that full name, and its message indexes. A file
    /// with no such message offers its first.
    pub fn counterpart(&self, full_name: &str) -> Result<(Arc<Schema>, Vec<u32>), String> {
        let indexes = match self {
            Self::One(_) => Vec::new(),
            Self::Messages(file) => file.indexes_of(full_name).unwrap_or_else(|| vec![0]),
        };
        Ok((self.at(&indexes)?, indexes))
    }
}
