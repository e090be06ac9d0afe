//! Plans the output for the schema that the steps leave.

use std::sync::Arc;

use parking_lot::Mutex;

use super::convert::{Conversion, TableReader};
use super::prefix::Prefix;
use super::write::Output;
use crate::codec::{self, ScanOptions};
use crate::engine::config::{InputConfig, InputFormat, OutputFormat, PipelineOptions, Register, SubjectNameStrategy};
use crate::engine::context::PipelineInfo;
use crate::engine::errors::{ErrorClass, Reason, RecordError};
use crate::engine::hiding::ciphertext::{self, Provenance};
use crate::engine::step::DerivedSchema;
use crate::framing::{Framing, Label};
use crate::schema::connect::Embedded;
use crate::schema::debezium::AFTER;
use crate::schema::json::{self, other_keys};
use crate::schema::model::{BARE_VALUE, Schema};
use crate::schema::{Format, Registered, Source};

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
        if options.only_projects() {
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
        if Embedded::of(schema).is_some() {
            // In Avro, Debezium's times are plain integers, and Connect's converters refuse any other type for them.
            schema.with_connect_times(self.target.is_some() || format != Some(OutputFormat::Avro))
        } else if gives_json {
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
        let has_types = !self.pipeline.options.input.has_change_events() || self.has_typed_rows(schema);
        if !has_types && format.is_some_and(|format| format != Format::Json) {
            return Err("the value has no schema that names the columns of its row".to_owned());
        }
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
            || Embedded::of(schema).is_some()
            || matches!(self.input, InputFormat::Arrow | InputFormat::Rows);
        let conversion = converts.then(|| self.conversion(schema, &derived.schema)).transpose()?;
        let provenance = self.provenance.clone();
        let source = self.is_for_connect().then(|| source.marked()).flatten().unwrap_or(source);
        let source = self.with_rules(source, &derived.schema)?;
        let is_marked = Source::is_marked(&source.text);
        let prefix = Prefix::Derived {
            schema: derived.schema,
            source,
            is_marked,
            indexes,
            provenance,
            checked: Mutex::default(),
        };
        Ok(Output::Values { conversion, prefix })
    }

    /// Adds the rules that consumers need. Any subject but weir's own has its own rules, which a new version inherits.
    fn with_rules(&self, source: Arc<Source>, schema: &Schema) -> Result<Arc<Source>, String> {
        let output = &self.pipeline.options.output;
        let is_own = output.register == Register::Auto && output.subject_strategy.is_own();
        let Some(rules) = self.provenance.rules_for(schema).filter(|_| is_own) else { return Ok(source) };
        // After a fetch, the topic still has the record with its rule.
        if self.pipeline.options.is_for_writing {
            self.provenance.check_readable(schema, &rules)?;
        }
        Ok(source.with_rule_set(Some(serde_json::json!(rules))))
    }

    fn has_typed_rows(&self, schema: &Schema) -> bool {
        !schema.fields(&schema.root).any(|field| field.name == AFTER && schema.is_free_form(field.ty))
    }

    /// Returns whether Connect's converters may read the output, and would not find its schema under weir's subject.
    fn is_for_connect(&self) -> bool {
        let PipelineOptions { input, output, .. } = &self.pipeline.options;
        (self.provenance.writer.is_from_connect || input.envelope.is_some())
            && output.register == Register::Auto
            && matches!(output.subject_strategy, SubjectNameStrategy::Own(_))
            && self.pipeline.environment.framing == Framing::Confluent
    }

    fn to_latest(&self, schema: &Arc<Schema>, latest: &Registered, format: Option<Format>) -> Result<Output, String> {
        let (target, indexes) = latest.parsed.as_ref()?.counterpart(&self.provenance.writer.record_name())?;
        if format.is_some_and(|format| format != target.format) {
            let name = target.format.name();
            return Err(format!("the subject's latest schema is of type {name}, and not output.format"));
        }
        let label = self.pipeline.environment.framing.label_of(latest, &target, &indexes);
        let label = label.ok_or("the registry gave no id")?;
        // Only an Avro value cannot hold more than its schema declares.
        if Arc::ptr_eq(&target, &self.derived.schema)
            && target.format == Format::Avro
            && self.input == InputFormat::Registry
        {
            return Ok(Output::Unchanged);
        }
        let whole = other_keys::declared(&target, false);
        let input = &self.pipeline.options.input;
        let source = if schema.format == Format::Json && Embedded::of(schema).is_none() {
            json_source(input, schema, &whole)
        } else {
            schema.clone()
        };
        let mut conversion = self.conversion(&source, &whole)?;
        if target.format == Format::Json {
            let options = ScanOptions { validates: true, ..self.pipeline.scan_options() };
            conversion.validator = Some(codec::scanner(&target, &mut [], options)?);
        }
        Ok(Output::Values { conversion: Some(conversion), prefix: Prefix::Known(label) })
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
            _ if self.pipeline.options.only_projects() => Ok(()),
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
