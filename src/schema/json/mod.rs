//! JSON Schema.
//!
//! `load` turns the text and its references into one `graph`, whatever their drafts. `parse` makes
//! the model from that, `render` makes text from a model, and `document` and `compiled` validate.

mod branches;
mod compatibility;
pub mod compiled;
mod default;
mod dialects;
mod document;
mod graph;
mod library;
mod load;
mod notes;
pub mod other_keys;
mod parse;
mod pattern;
mod render;
mod rule;
mod tags;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde_json::{Map, Value};

pub use branches::{Branches, branch_tags};
pub use compatibility::incompatibilities;
pub use default::{json_default, readable_default};
pub use document::Document;
use graph::Graph;
pub use graph::NodeId;
pub use library::is_exact_float;
pub use parse::parse;

use crate::schema::model::{Detail, Field, Format, RenderedSchema, Schema, Source, Type, TypeId, mark_as_derived};

type Keywords = Map<String, Value>;

const TAGS: &str = "confluent:tags";

/// The detail of a field.
struct Property {
    graph: Arc<Graph>,
    /// The subschema that says all there is to say of it, if a single one does.
    node: Option<NodeId>,
    is_required: bool,
    /// Those of its own tags that only some of its declarations have.
    branch_tags: Vec<Arc<str>>,
    /// Its title, and the keywords of other tools.
    notes: Keywords,
}

/// The detail of a record.
#[derive(Clone)]
struct Object {
    graph: Arc<Graph>,
    /// The subschemas that every value of it satisfies.
    certain: Vec<NodeId>,
    title: Option<String>,
    /// A stand-in for the keys that it does not declare, if they have tags.
    undeclared: Option<Field>,
    /// The type of the keys that it does not declare, if they have one.
    other_keys: Option<TypeId>,
    /// Whether a step has changed what is inside those, so that what the text says of them is void.
    is_loosened: bool,
    /// Whether a field has tags that the text does not show.
    has_registry_tags: bool,
    /// Whether the text has no `type`, and so allows values of the other types too.
    is_implied: bool,
}

/// The detail of a number, string, array or map.
struct Constraints {
    keywords: Keywords,
    /// Whether the text has no `type`, and so allows values of the other types too.
    is_implied: bool,
}

/// The detail of the union for a property that may be left out, but may not be null.
struct Omissible;

/// The detail of a free-form value whose schema allows only some keys.
struct Closed;

/// Returns whether a free-form value of this type may not gain a key.
pub fn is_closed(schema: &Schema, ty: TypeId) -> bool {
    schema.branches(&ty).iter().any(|branch| schema[*branch].detail.get::<Closed>().is_some())
}

/// Returns `schema` without the patterns, formats and bounds of the types whose values a step has replaced. If
/// `reaches_other_keys` is set, those of undeclared keys go too.
pub fn unconstrained(schema: &Schema, mut written: Vec<TypeId>, reaches_other_keys: bool) -> Schema {
    let mut model = schema.clone();
    for (record, ty) in (0..).zip(&schema.types) {
        if reaches_other_keys && let Some(object @ Object { other_keys: Some(values), .. }) = ty.detail.get() {
            model.types[record as usize].detail = Detail::new(Object { is_loosened: true, ..object.clone() });
            written.extend(schema.reachable_from(&[*values]).into_iter().chain([record]));
        }
    }
    for ty in &written {
        let Some(Constraints { keywords, is_implied }) = schema[*ty].detail.get() else { continue };
        // These say what the text encodes, which a mask keeps.
        let kept =
            keywords.iter().filter(|(keyword, _)| keyword.starts_with("content") || notes::is_connect_keyword(keyword));
        let keywords = kept.map(|(keyword, value)| (keyword.clone(), value.clone())).collect();
        model.types[*ty as usize].detail = Detail::new(Constraints { keywords, is_implied: *is_implied });
    }
    mark_as_derived(&mut model.types, written);
    model
}

/// Returns whether null, as a value of this type, is written by leaving its key out.
pub fn omits_null(ty: &Type) -> bool {
    ty.detail.get::<Omissible>().is_some()
}

/// Returns a stand-in for the keys that a record does not declare, if its schema gives them tags.
pub fn undeclared(record: &Type) -> Option<&Field> {
    record.detail.get::<Object>()?.undeclared.as_ref()
}

pub fn set_undeclared(record: &mut Type, stand_in: Field) {
    if let Some(object) = record.detail.get::<Object>() {
        record.detail = Detail::new(Object { undeclared: Some(stand_in), ..object.clone() });
    }
}

/// Renders `model` as a JSON Schema that holds all that it refers to. The model is kept rather than parsed again, since
/// JSON Schema has no logical types.
pub(super) fn render_and_parse(model: &Schema) -> Result<RenderedSchema, String> {
    let json = render::render(model)?;
    let document = Document::new(Arc::new(load::load(&json, &[])?));
    let schema = Arc::new(Schema { format: Format::Json, detail: Detail::new(document), ..model.clone() });
    Ok(RenderedSchema { schema, source: Source::new(Format::Json, json.to_string(), Vec::new()), indexes: Vec::new() })
}
