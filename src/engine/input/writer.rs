//! The schemas that values were written with.

use std::sync::Arc;

use super::lookup;
use crate::document::problem::ConfigError;
use crate::engine::config::{InputConfig, InputFormat, PipelineOptions, SchemaFile};
use crate::engine::errors::Reason;
use crate::schema::model::Schema;
use crate::schema::{Annotations, Catalog, Format, Lookup, Parsed, Registered};

/// The format and schema of some values.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub input: InputFormat,
    pub registered: &'a Registered,
    pub indexes: &'a [u32],
    /// The values' subject, where the caller has formatted it already.
    pub subject: Option<&'a Arc<str>>,
    /// The schema file whose tags apply, for values that bring their own schema.
    pub tagged_by: Option<&'a Arc<Registered>>,
}

impl<'a> Writer<'a> {
    /// Makes the writer of values that name no schema, and so are the first message of a Protobuf file.
    pub fn unprefixed(input: InputFormat, registered: &'a Registered) -> Self {
        Self { input, registered, indexes: &[0], subject: None, tagged_by: None }
    }

    /// Returns the values' subject, in the context of their schema.
    pub fn subject(&self, config: &InputConfig, topic: &str, schema: &Schema) -> Arc<str> {
        let formatted = || config.subject_strategy.subject(topic, &schema.record_name()).into();
        self.registered.subject(self.subject.cloned().unwrap_or_else(formatted))
    }

    /// Returns the subject's latest version, if that is another one and so may tag more.
    pub fn tagging_version(
        &self,
        config: &InputConfig,
        topic: &str,
        schema: &Schema,
        catalog: &dyn Catalog,
    ) -> Result<Option<Arc<Registered>>, Reason> {
        let has_subject =
            self.input == InputFormat::Registry || self.input == InputFormat::Json && config.json_subject().is_some();
        if !has_subject {
            return Ok(self.tagged_by.filter(|file| file.serial != self.registered.serial).cloned());
        }
        let latest = lookup::find(catalog, Lookup::Tags(self.subject(config, topic, schema)))?;
        Ok(latest.filter(|latest| latest.serial != self.registered.serial))
    }

    /// Returns whether the values are JSON that is read under an Avro or Protobuf schema.
    pub fn is_transcoded(&self, schema: &Schema) -> bool {
        self.input == InputFormat::Json && schema.format != Format::Json
    }
}

/// A pipeline's schemas for the values that name none.
pub struct Writers {
    /// The schema file's, or else that of any JSON.
    json: Arc<Registered>,
    /// The schema of the format `Bytes` or `Rows`. No pipeline has both.
    bytes: Arc<Registered>,
}

impl Writers {
    pub fn new(options: &PipelineOptions) -> Result<Self, ConfigError> {
        let json = match &options.input.schema_file {
            Some(file) => parse_file(file)?,
            None => Parsed::One(Arc::new(Schema::free_form())),
        };
        let bytes = match &options.row_schema {
            Some(schema) => Ok(Parsed::One(schema.clone())),
            None => Format::Avro.parse("\"bytes\"", &Annotations::default()),
        };
        Ok(Self { json: Registered::new(None, Ok(json)), bytes: Registered::new(None, bytes) })
    }

    /// Returns the schema that values of a format with no prefix are read under.
    pub fn get(
        &self,
        input: InputFormat,
        config: &InputConfig,
        catalog: &dyn Catalog,
    ) -> Result<Arc<Registered>, Reason> {
        match (input, config.json_subject()) {
            (InputFormat::Json, Some(subject)) => lookup::latest(catalog, subject.into()),
            (InputFormat::Json, None) => Ok(self.json.clone()),
            _ => Ok(self.bytes.clone()),
        }
    }
}

fn parse_file(SchemaFile { path, text }: &SchemaFile) -> Result<Parsed, ConfigError> {
    let format = match path.rsplit('.').next() {
        Some("avsc") => Format::Avro,
        Some("proto") => Format::Protobuf,
        _ => Format::Json,
    };
    let remedy = "give a self-contained .avsc or .proto file, or a JSON Schema under any other ending";
    format
        .parse(text, &Annotations::default())
        .map_err(|why| ConfigError::about(path, format!("the schema cannot be used: {why}"), remedy))
}
