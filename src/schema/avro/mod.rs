//! Avro schemas.

mod compatibility;
mod parse;
mod render;

#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use compatibility::incompatibilities;
pub use parse::parse;

use crate::schema::model::{Annotations, Format, Kind, RenderedSchema, Schema, Source, Type};

/// The attributes of a type or field that do not shape the data: defaults, aliases, logical types, Connect's.
struct Attributes(serde_json::Map<String, serde_json::Value>);

/// Renders `model` as Avro schema text and parses that. The text defines every type that it uses, so it needs no
/// references.
pub(super) fn render_and_parse(model: &Schema) -> Result<RenderedSchema, String> {
    let text = render::render(model)?;
    let schema = Arc::new(parse(&text, &Annotations::default())?);
    Ok(RenderedSchema { schema, source: Source::new(Format::Avro, text, Vec::new()), indexes: Vec::new() })
}

/// Returns whether a type is a union of an Avro schema, whose values Avro's JSON encoding wraps in an object.
pub fn is_union(ty: &Type) -> bool {
    matches!(ty.kind, Kind::Union(_)) && ty.detail.get::<Attributes>().is_some()
}
