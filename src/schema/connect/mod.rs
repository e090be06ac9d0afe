//! The schema that Kafka Connect's `JsonConverter` embeds in each value, as `{"schema": …, "payload": …}`.

mod parse;
mod render;

use std::sync::Arc;

pub use render::render;

use super::model::{Detail, Field, Format, Kind, Logical, Schema, Spelling, Type, TypeId, Unit};

pub const SCHEMA: &str = "schema";
pub const PAYLOAD: &str = "payload";

/// The detail of an embedded schema, and of those that steps derive from it.
pub struct Embedded {
    /// The text that it was parsed from.
    pub text: Arc<str>,
    /// Whether the root is the wrapper. Otherwise it is the payload.
    pub has_wrapper: bool,
}

impl Embedded {
    pub fn of(schema: &Schema) -> Option<&Self> {
        schema.detail.get()
    }
}

/// Returns whether the root of a schema is Connect's wrapper.
pub fn has_wrapper(schema: &Schema) -> bool {
    Embedded::of(schema).is_some_and(|embedded| embedded.has_wrapper)
}

/// Parses an embedded schema. With `has_wrapper`, the root is a record of `schema` and `payload`.
///
/// That `schema` is of type null, so that no wildcard finds anything in it.
pub fn parse(text: &[u8], has_wrapper: bool) -> Result<Schema, String> {
    let text = str::from_utf8(text).map_err(|_| "it is not UTF-8")?;
    let (mut types, mut root) = parse::types(text)?;
    if has_wrapper {
        let null = types.len() as TypeId;
        let fields = vec![Field::new(SCHEMA, null), Field::new(PAYLOAD, root)];
        types.push(Type::new("null", Kind::Null, Logical::None));
        types.push(Type::new("Wrapper", Kind::Record(fields), Logical::None));
        root = null + 1;
    }
    let detail = Detail::new(Embedded { text: text.into(), has_wrapper });
    Ok(Schema { detail, is_from_connect: true, ..Schema::new(Format::Json, types, root) })
}

/// Makes the types that a step has added into Connect's, whose times count milliseconds.
pub fn adopt(added: &mut [Type]) {
    for ty in added.iter_mut().filter(|ty| ty.logical != Logical::None) {
        ty.spelling = Spelling::Connect;
        match ty.logical {
            Logical::Time(_) => (ty.kind, ty.logical) = (Kind::Int, Logical::Time(Unit::Millis)),
            Logical::Timestamp(_) | Logical::LocalTimestamp(_) => ty.logical = Logical::Timestamp(Unit::Millis),
            // Connect has no integer without a sign.
            Logical::Unsigned => ty.logical = Logical::None,
            _ => {}
        }
    }
}
