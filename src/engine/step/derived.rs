//! The schema that a step leaves behind.

use std::sync::Arc;

use crate::schema::model::Schema;
use crate::schema::{Format, Source};

#[derive(Clone)]
pub struct DerivedSchema {
    pub schema: Arc<Schema>,
    /// The schema's text and message indexes, if records need a new id for it.
    pub source: Option<(Arc<Source>, Vec<u32>)>,
}

impl DerivedSchema {
    /// Makes a schema that needs no new id: it is the writer's own, or its records name no schema.
    pub fn unregistered(schema: Arc<Schema>) -> Self {
        Self { schema, source: None }
    }

    /// Makes a schema of this format that can be registered.
    pub fn registrable(format: Format, model: Schema) -> Result<Self, String> {
        let adopted =
            format.render_and_parse(model).map_err(|why| format!("the output schema cannot be made: {why}"))?;
        Ok(Self { schema: adopted.schema, source: Some((adopted.source, adopted.indexes)) })
    }

    /// Makes the schema that a step derives, for records that name their schema or for others.
    pub fn of_step(model: Schema, is_prefixed: bool) -> Result<Self, String> {
        if is_prefixed { Self::registrable(model.format, model) } else { Ok(Self::unregistered(Arc::new(model))) }
    }
}
