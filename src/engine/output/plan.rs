//! Plans the output for the schema that the steps leave.

use std::sync::Arc;

use parking_lot::Mutex;

use super::convert::{Conversion, TableReader};
use super::prefix::Prefix;
use super::write::Output;
use crate::codec::{self, ScanOptions};
use crate::engine::config::{InputConfig, InputFormat, OutputFormat};
use crate::engine::context::PipelineInfo;
use crate::engine::errors::{ErrorClass, Reason, RecordError};
use crate::engine::hiding::ciphertext::{self, Provenance};
use crate::engine::step::DerivedSchema;
use crate::framing::{Label, Part};
use crate::schema::json::{self, other_keys};
use crate::schema::model::{BARE_VALUE, Schema};
use crate::schema::{Format, Registered};

pub struct OutputPlanner<'a> {
    pub pipeline: &'a PipelineInfo,
    pub input: InputFormat,
    /// Whether the input is JSON that is read under an Avro or Protobuf schema.
    pub is_transcoded: bool,
    /// The latest version of the output's subject, if records are converted to that.
    pub target: Option<&'a Registered>,
    /// The schema that the steps leave.
    pub derived: DerivedSchema,
    pub provenance: Arc<Provenance>,
    /// The schema in which a projection encodes whole values, or why there is none.
    pub row_schema: Option<Result<Arc<Schema>, String>>,
}

impl OutputPlanner<'_> {
    pub fn plan(self) -> Output {
        let output = self.output().unwrap_or_else(|why| {
            Output::Reject(Reason::error(ErrorClass::Unsupported, format!("the value cannot be converted: {why}")))
        });
        match self.check_rules(&output) {
            Ok(()) => output,
            Err(error) => Output::Reject(Reason::Error(error)),
        }
    }

    fn output(&self) -> Result<Output, String> {
        let options = &self.pipeline.options;
        if options.projection.is_some() {
            let Some(row_schema) = self.row_schema.clone().transpose()? else { return Ok(Output::Unchanged) };
            let conversion = self.conversion(&other_keys::declared(&self.derived.schema, false), &row_schema)?;
            return Ok(Output::Values { conversion: Some(conversion), prefix: Prefix::Known(Label::default()) });
        }
        let schema = &self.source_schema();
        let format = match options.output.format {
            Some(OutputFormat::Avro) => Some(Format::Avro),
            Some(OutputFormat::Protobuf) => Some(Format::Protobuf),
            Some(OutputFormat::JsonSchema) => Some(Format::Json),
            Some(OutputFormat::Json) => return self.to_plain_json(schema),
            Some(OutputFormat::Arrow) => return self.to_arrow(schema),
            None => (self.input == InputFormat::Rows && self.target.is_none()).then_some(Format::Avro),
        };
        match self.target {
            Some(target) => self.to_latest(schema, target, format),
            None if format.is_none() && self.input == InputFormat::Arrow => self.to_arrow(schema),
            None => self.to_derived(schema, format),
        }
    }

    /// Returns the schema under which whole values are read. It has free-form JSON as the output can hold it.
    fn source_schema(&self) -> Arc<Schema> {
        let schema = &self.derived.schema;
        let format = self.pipeline.options.output.format;
        let gives_json = match self.target {
            Some(target) => {
                target.parsed.as_ref().is_ok_and(|parsed| parsed.at(&[0]).is_ok_and(|it| it.format == Format::Json))
            }
            None => matches!(format, Some(OutputFormat::Json | OutputFormat::JsonSchema)),
        };
        if gives_json {
            schema.with_json_restored()
        } else if self.target.is_none() && format.is_some() {
            other_keys::declared(schema, true)
        } else {
            schema.clone()
        }
    }

    fn to_plain_json(&self, schema: &Arc<Schema>) -> Result<Output, String> {
        let converts = schema.format != Format::Json;
        let conversion = converts.then(|| self.conversion(schema, &schema.with_format(Format::Json))).transpose()?;
        Ok(Output::Values { conversion, prefix: Prefix::Known(Label::default()) })
    }

    fn to_arrow(&self, schema: &Arc<Schema>) -> Result<Output, String> {
        TableReader::new(schema, self.pipeline.scan_options()).map(Output::Arrow)
    }

    fn to_derived(&self, schema: &Arc<Schema>, format: Option<Format>) -> Result<Output, String> {
        let keeps_format = self.input == InputFormat::Registry && format.is_none_or(|format| format == schema.format);
        let derived = match format.filter(|_| !keeps_format) {
            Some(Format::Json) => DerivedSchema::registrable(Format::Json, self.unconstrained(schema))?,
            Some(format) => DerivedSchema::registrable(format, (**schema).clone())?,
            None if schema.format == Format::Json && self.derived.source.is_some() => {
                DerivedSchema::registrable(Format::Json, self.unconstrained(schema))?
            }
            None => self.derived.clone(),
        };
        let Some((source, indexes)) = derived.source else { return Ok(Output::Unchanged) };
        // The formats `Arrow` and `Rows` are held in an Avro of weir's own, with types that Avro lacks.
        let converts = derived.schema.format != schema.format
            || self.is_transcoded
            || matches!(self.input, InputFormat::Arrow | InputFormat::Rows);
        let conversion = converts.then(|| self.conversion(schema, &derived.schema)).transpose()?;
        let provenance = self.provenance.clone();
        let prefix = Prefix::Derived { schema: derived.schema, source, indexes, provenance, checked: Mutex::default() };
        Ok(Output::Values { conversion, prefix })
    }

    fn to_latest(&self, schema: &Arc<Schema>, latest: &Registered, format: Option<Format>) -> Result<Output, String> {
        let (target, indexes) = latest.parsed.as_ref()?.counterpart(&self.provenance.writer.record_name())?;
        if format.is_some_and(|format| format != target.format) {
            let name = target.format.name();
            return Err(format!("the subject's latest schema is of type {name}, and not output.format"));
        }
        let id = latest.id.ok_or("the registry gave no id")?;
        // Only an Avro value cannot hold more than its schema declares.
        if Arc::ptr_eq(&target, &self.derived.schema)
            && target.format == Format::Avro
            && self.input == InputFormat::Registry
        {
            return Ok(Output::Unchanged);
        }
        let whole = other_keys::declared(&target, false);
        let input = &self.pipeline.options.input;
        let source = if schema.format == Format::Json { json_source(input, schema, &whole) } else { schema.clone() };
        let mut conversion = self.conversion(&source, &whole)?;
        if target.format == Format::Json {
            let options = ScanOptions { validates: true, ..self.pipeline.scan_options() };
            conversion.validator = Some(codec::scanner(&target, &mut [], options)?);
        }
        let prefix = Prefix::Known(self.pipeline.environment.framing.label(Part::Value, id, &target, &indexes));
        Ok(Output::Values { conversion: Some(conversion), prefix })
    }

    fn conversion(&self, from: &Arc<Schema>, to: &Arc<Schema>) -> Result<Conversion, String> {
        Conversion::new(from, to, self.pipeline.scan_options())
    }

    /// Loosens a derived JSON Schema, which must accept what the steps have written.
    fn unconstrained(&self, schema: &Schema) -> Schema {
        let written = self.provenance.writes.iter().flat_map(|write| write.schema.reachable_from(&write.types));
        let written = written.filter(|ty| (*ty as usize) < schema.types.len()).collect();
        json::unconstrained(schema, written, self.pipeline.steps.iter().any(|step| step.effects.replaces_values()))
    }

    /// Checks the rules of the schema that the output names, where that is known before any record comes.
    fn check_rules(&self, output: &Output) -> Result<(), RecordError> {
        let Provenance { writer, encryption, writes, .. } = &*self.provenance;
        match (output, self.target) {
            // The caller takes these values under no id.
            _ if self.pipeline.options.projection.is_some() => Ok(()),
            (Output::Unchanged, _) => ciphertext::check_in_place(writes, writer, encryption),
            (Output::Values { .. }, Some(target)) => self.provenance.check(target, &writer.record_name()),
            _ => Ok(()),
        }
    }
}

/// Returns the schema under which JSON is read for a conversion to `target`. JSON needs none of its own to be read, and
/// the target's knows best what is wanted.
fn json_source(input: &InputConfig, own: &Arc<Schema>, target: &Schema) -> Arc<Schema> {
    let mut source = Arc::unwrap_or_clone(input.json_schema(target));
    if target.format != Format::Json {
        source.alias_illegal_names(own, target.format);
    }
    // Protobuf has a message around a value that is no record.
    if own.is_bare && !target.is_bare && target.format == Format::Protobuf {
        source.is_bare = target.fields(&target.root).map(|field| &field.name).eq([BARE_VALUE]);
    }
    Arc::new(source)
}
