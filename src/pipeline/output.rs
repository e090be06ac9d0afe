//! What follows the steps: a value's conversion to another schema, and its new frame.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use parking_lot::Mutex;

use super::ciphertext::{self, Provenance};
use super::group::{self, ask};
use super::outcome::{ErrorClass, Exit};
use super::plan::Setting;
use super::run::Run;
use super::steps::Shape;
use super::{pack, pass};
use crate::codec::framing::{self, VALUE_SCHEMA_HEADER};
use crate::codec::{self, Encoder, RowErrors, ScanOptions, Scanner};
use crate::config::{Action, InputFormat, OutputConfig, OutputFormat, Register, StepConfig, SubjectNameStrategy};
use crate::operator::{SchemaAdapter, by_rows};
use crate::schema::arrow_type::whole_arrow_type;
use crate::schema::json::{self, other_keys};
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Catalog, Format, Lookup, Registered, SchemaRef, Source};
use crate::wire::record::Headers;

pub enum Output {
    AsItCame,
    Refuse(Exit),
    Values { conversion: Option<Conversion>, frame: Frame },
    Arrow(Reader),
}

pub enum Frame {
    /// Empty for unframed values.
    Known(Vec<u8>),
    /// The registry has yet to give the schema's id.
    Derived {
        schema: Arc<Schema>,
        source: Arc<Source>,
        indexes: Vec<u32>,
        provenance: Arc<Provenance>,
        /// The serial of the last registered schema whose rules the values were found to keep.
        checked: Mutex<Option<u64>>,
    },
}

/// Reads whole values.
pub struct Reader {
    scanner: Box<dyn Scanner>,
    pub data_type: DataType,
    /// By how much more than usual what it reads can grow when it is converted.
    swelling: usize,
}

pub struct Conversion {
    reader: Reader,
    conform: SchemaAdapter,
    encoder: Box<dyn Encoder>,
    /// A JSON Schema can ask for more than types.
    validator: Option<Box<dyn Scanner>>,
}

/// The steps' part of a plan.
pub struct Planned<'a> {
    pub setting: Setting<'a>,
    pub writer: &'a Arc<Schema>,
    pub shape: Shape,
    pub provenance: Arc<Provenance>,
    /// The schema in which a join stores the row.
    pub carried: Option<Result<Arc<Schema>, String>>,
}

impl Planned<'_> {
    fn output(&self) -> Result<Output, String> {
        let (Setting { config, input, target, .. }, schema) = (self.setting, &self.shape.schema);
        if self.setting.projection.is_some() {
            let Some(carried) = self.carried.clone().transpose()? else { return Ok(Output::AsItCame) };
            let conversion = self.conversion(&other_keys::declared(schema, false), &carried)?;
            return Ok(Output::Values { conversion: Some(conversion), frame: Frame::Known(Vec::new()) });
        }
        let gives_json = match target {
            Some(target) => {
                target.parsed.as_ref().is_ok_and(|parsed| parsed.at(&[0]).is_ok_and(|it| it.format == Format::Json))
            }
            None => matches!(config.output.format, Some(OutputFormat::Json | OutputFormat::JsonSchema)),
        };
        let leaves_json = target.is_none() && config.output.format.is_some() && !gives_json;
        let schema = &match (gives_json, leaves_json) {
            (true, _) => schema.with_json_restored(),
            (_, true) => other_keys::declared(schema, true),
            _ => schema.clone(),
        };
        let is_framed = input == InputFormat::Registry;
        let format = match config.output.format {
            Some(OutputFormat::Avro) => Some(Format::Avro),
            Some(OutputFormat::Protobuf) => Some(Format::Protobuf),
            Some(OutputFormat::JsonSchema) => Some(Format::Json),
            Some(OutputFormat::Json) => {
                let conversion =
                    (schema.format != Format::Json).then(|| self.conversion(schema, &schema.with_format(Format::Json)));
                return Ok(Output::Values { conversion: conversion.transpose()?, frame: Frame::Known(Vec::new()) });
            }
            Some(OutputFormat::Arrow) => return Ok(Output::Arrow(self.reader(schema)?)),
            None => (input == InputFormat::Rows && target.is_none()).then_some(Format::Avro),
        };
        if let Some(target) = target {
            return self.to_latest(schema, target, format);
        }
        let stays = is_framed && format.is_none_or(|format| format == schema.format);
        let shape = match format.filter(|_| !stays) {
            Some(Format::Json) => Shape::adopted(Format::Json, self.unconstrained(schema))?,
            Some(format) => Shape::adopted(format, (**schema).clone())?,
            None if input == InputFormat::Arrow => return Ok(Output::Arrow(self.reader(schema)?)),
            None if schema.format == Format::Json && self.shape.source.is_some() => {
                Shape::adopted(Format::Json, self.unconstrained(schema))?
            }
            None => self.shape.clone(),
        };
        let Some((source, indexes)) = shape.source else { return Ok(Output::AsItCame) };
        // Rows of Arrow input and of stateful nodes are held in an Avro of weir's own, with types that Avro lacks.
        let converts = shape.schema.format != schema.format
            || self.setting.is_respelt
            || matches!(input, InputFormat::Arrow | InputFormat::Rows);
        let conversion = converts.then(|| self.conversion(schema, &shape.schema)).transpose()?;
        let provenance = self.provenance.clone();
        let frame = Frame::Derived { schema: shape.schema, source, indexes, provenance, checked: Mutex::default() };
        Ok(Output::Values { conversion, frame })
    }

    /// A derived JSON Schema must accept what the steps have written.
    fn unconstrained(&self, schema: &Schema) -> Schema {
        let written = self.provenance.writes.iter().flat_map(|write| write.schema.reachable_from(&write.types));
        let written = written.filter(|ty| (*ty as usize) < schema.types.len()).collect();
        let replaces = |step: &StepConfig| matches!(step.action, Action::Mask(_) | Action::Cipher(_));
        json::unconstrained(schema, written, self.setting.config.steps.iter().any(replaces))
    }

    /// Checks the rules of the schema that the output names, where that is known before any record comes.
    fn check_rules(&self, output: &Output) -> Result<(), Exit> {
        let Provenance { writer, encryption, writes, .. } = &*self.provenance;
        match (output, self.setting.target) {
            // A topology's own nodes take these values, under no id.
            _ if self.setting.projection.is_some() => Ok(()),
            (Output::AsItCame, _) => ciphertext::check_in_place(writes, writer, encryption),
            (Output::Values { .. }, Some(target)) => self.provenance.check(target, &writer.record_name()),
            _ => Ok(()),
        }
    }

    fn to_latest(&self, schema: &Arc<Schema>, latest: &Registered, format: Option<Format>) -> Result<Output, String> {
        let (target, indexes) = latest.parsed.as_ref()?.counterpart(&self.writer.record_name())?;
        if format.is_some_and(|format| format != target.format) {
            return Err(format!(
                "the subject's latest schema is of type {}, and not output.format",
                target.format.name()
            ));
        }
        let frame = Frame::Known(framing::prefix(latest.id.ok_or("the registry gave no id")?, &indexes));
        // Only an Avro value cannot hold more than its schema declares.
        if Arc::ptr_eq(&target, &self.shape.schema)
            && target.format == Format::Avro
            && self.setting.input == InputFormat::Registry
        {
            return Ok(Output::AsItCame);
        }
        // JSON needs no schema of its own to be read, and the target's knows best what is wanted.
        let whole = other_keys::declared(&target, false);
        let source = if schema.format == Format::Json { whole.with_format(Format::Json) } else { schema.clone() };
        let mut conversion = self.conversion(&source, &whole)?;
        if target.format == Format::Json {
            let how = ScanOptions { validates: true, max_nesting: self.setting.max_nesting };
            conversion.validator = Some(codec::scanner(&target, &mut [], how)?);
        }
        Ok(Output::Values { conversion: Some(conversion), frame })
    }

    fn reader(&self, schema: &Arc<Schema>) -> Result<Reader, String> {
        let how = ScanOptions { validates: false, max_nesting: self.setting.max_nesting };
        let data_type = whole_arrow_type(schema, schema.root)?;
        Ok(Reader {
            scanner: codec::scanner(schema, &mut [FieldSelector::new(Selector::Whole)], how)?,
            data_type,
            swelling: 1,
        })
    }

    fn conversion(&self, from: &Arc<Schema>, to: &Arc<Schema>) -> Result<Conversion, String> {
        let (reader, conform) = (self.reader(from)?, SchemaAdapter::new(from, to)?);
        // Each item of a list gets the target's defaults, and in JSON its names.
        let names = to.reachable().into_iter().filter_map(|ty| to.fields(&ty).map(|field| field.name.len()).max());
        let swelling = (conform.defaults_per_item() / 64).max(names.max().unwrap_or(0) / 64).max(1);
        Ok(Conversion { reader: Reader { swelling, ..reader }, conform, encoder: codec::encoder(to)?, validator: None })
    }
}

impl Output {
    pub fn new(planned: Planned) -> Self {
        let refuse =
            |why| Self::Refuse(Exit::bad(ErrorClass::Unsupported, format!("the value cannot be converted: {why}")));
        let output = planned.output().unwrap_or_else(refuse);
        planned.check_rules(&output).map_or_else(Self::Refuse, |()| output)
    }

    pub fn run(&self, run: &mut Run, alive: &mut Vec<u32>) {
        let step = run.pipeline().output_step();
        match self {
            Self::AsItCame => return,
            Self::Refuse(exit) => run.leave_all(alive, step, exit),
            Self::Arrow(reader) => {
                if let Some(values) = reader.read(run, alive) {
                    pack::run(run, alive, &values);
                }
            }
            Self::Values { conversion, frame } => match (frame.prefix(run), conversion) {
                (Err(exit), _) => run.leave_all(alive, step, &exit),
                (Ok(prefix), Some(conversion)) => conversion.run(run, alive, &prefix),
                (Ok(prefix), None) => reframe(run, alive, &prefix),
            },
        }
        run.forget_gone(alive);
    }
}

impl Frame {
    fn prefix(&self, run: &Run) -> Result<Vec<u8>, Exit> {
        let config = &run.pipeline().config;
        let (schema, source, indexes, provenance, checked) = match self {
            Self::Known(prefix) => return Ok(prefix.clone()),
            // What it makes is thrown away, so it registers nothing.
            Self::Derived { .. } if config.observe => return Ok(Vec::new()),
            Self::Derived { schema, source, indexes, provenance, checked } => {
                (schema, source.clone(), indexes, provenance, checked)
            }
        };
        let subject = run.subject(&config.output.naming, &schema.record_name());
        let question = registration(&config.output, source, subject.clone());
        let absent = || format!("the output schema is not registered under {subject}; `weir check --online` prints it");
        let registered = ask(run.origin.catalog, question)?;
        let Some((registered, id)) = registered.as_ref().and_then(|registered| Some((registered, registered.id?)))
        else {
            return Err(Exit::bad(ErrorClass::Unsupported, absent()));
        };
        if !registered.encryption.is_none() && *checked.lock() != Some(registered.serial) {
            provenance.check(registered, &schema.record_name())?;
            *checked.lock() = Some(registered.serial);
        }
        check_unclaimed(run, registered, id, &subject)?;
        Ok(framing::prefix(id, indexes))
    }
}

/// Readers and later pipelines look an id up under the topic's subject, where a linked context may have it too.
fn check_unclaimed(run: &Run, registered: &Registered, id: u32, subject: &str) -> Result<(), Exit> {
    let stays_on_topic = !matches!(run.pipeline().config.output.naming, SubjectNameStrategy::For(..));
    let Some(of_topic) = run.chain.value_subject(run.index).filter(|own| stays_on_topic && ***own != *subject) else {
        return Ok(());
    };
    let found = ask(run.origin.catalog, Lookup::Schema(SchemaRef::Id(id), Some(of_topic.clone())))?;
    match found.filter(|found| found.context != registered.context) {
        Some(found) => {
            let linked = found.subject(of_topic.clone());
            let why = format!(
                "readers would take the output schema's id {id} for that of {linked}; \
                 set registry.context to the topic's context, or use output.format = \"json\""
            );
            Err(Exit::bad(ErrorClass::Unsupported, why))
        }
        None => Ok(()),
    }
}

/// The question that gives a derived schema's id.
pub fn registration(output: &OutputConfig, source: Arc<Source>, subject: Arc<str>) -> Lookup {
    match output.register {
        Register::Lookup => Lookup::Version(source, subject),
        _ => Lookup::Register { source, subject, is_own: matches!(output.naming, SubjectNameStrategy::Own(_)) },
    }
}

impl Reader {
    /// One value for each row that is still alive afterwards.
    pub fn read(&self, run: &mut Run, alive: &mut Vec<u32>) -> Option<ArrayRef> {
        let (datums, step) = (run.datums(), run.pipeline().output_step());
        let room = run.room;
        run.room /= self.swelling;
        let scan = pass::scan(&*self.scanner, &datums, run, step, alive);
        run.room = room;
        // A second reading leaves out the stand-ins of flawed rows.
        while !alive.is_empty() && !run.is_cramped {
            let mut errors = RowErrors::new();
            match scan.column(0, &self.data_type, alive, &mut errors) {
                Some(values) if errors.is_empty() => return Some(values),
                None if errors.is_empty() => {
                    run.leave_all(alive, step, &Exit::bad(ErrorClass::Unsupported, "the value cannot be read whole"));
                }
                _ => run.flawed(step, errors, || "the value cannot be converted".to_owned()),
            }
            run.forget_gone(alive);
        }
        None
    }
}

impl Conversion {
    fn run(&self, run: &mut Run, alive: &mut Vec<u32>, prefix: &[u8]) {
        let Some(values) = self.reader.read(run, alive) else { return };
        let step = run.pipeline().output_step();
        let misfit =
            |why: &str| Exit::bad(ErrorClass::Schema, format!("the value does not fit the output schema: {why}"));
        let (mut out, mut spans) = (Vec::new(), Vec::with_capacity(alive.len()));
        for (places, result) in by_rows(&[values], alive.len(), |values, _| self.conform.apply(&values[0])) {
            for (place, row) in alive[places].iter().enumerate() {
                let start = out.len();
                out.extend_from_slice(prefix);
                let encoded = result
                    .as_ref()
                    .map_err(String::as_str)
                    .and_then(|values| self.encoder.encode(values, place, &mut out));
                if let Err(why) = encoded {
                    out.truncate(start);
                    run.leave(*row, step, misfit(why));
                } else if out.len() > run.room {
                    return run.is_cramped = true;
                } else {
                    spans.push((*row, start..out.len()));
                }
            }
        }
        run.replace_values(out, spans);
        run.forget_gone(alive);
        forget_old_frames(run, alive, prefix);
        if let Some(validator) = &self.validator {
            let (datums, mut errors) = (run.datums(), RowErrors::new());
            validator.scan(&datums, alive, run.room, &mut errors);
            errors.into_iter().for_each(|(row, error)| match error {
                codec::CodecError::OutOfMemory => run.is_cramped = true,
                error => run.leave(row, step, misfit(&error.to_string())),
            });
        }
    }
}

fn reframe(run: &mut Run, alive: &[u32], prefix: &[u8]) {
    let (mut out, mut spans) = (Vec::new(), Vec::with_capacity(alive.len()));
    for row in alive {
        let (start, own) = (out.len(), &run.rows[*row as usize]);
        if own.value()[..own.datum.into()] != *prefix {
            out.extend_from_slice(prefix);
            out.extend_from_slice(own.datum());
            spans.push((*row, start..out.len()));
        }
    }
    run.replace_values(out, spans);
    forget_old_frames(run, alive, prefix);
}

/// For rows whose values now start with `prefix`. Readers would prefer a schema id in a header to it.
fn forget_old_frames(run: &mut Run, alive: &[u32], prefix: &[u8]) {
    for row in alive {
        let row = &mut run.rows[*row as usize];
        row.datum = prefix.len() as u16;
        let (headers, is_old) = (row.record.headers, |key: &[u8]| key == VALUE_SCHEMA_HEADER.as_bytes());
        if headers.iter().any(|(key, _)| is_old(key)) {
            let kept = run.arena.alloc(Vec::new());
            Headers::encode(headers.iter().filter(|(key, _)| !is_old(key)), kept);
            (row.record.headers, row.changed) = (Headers::parse(kept).unwrap_or_default(), true);
        }
    }
}

/// The latest version of a subject that must have one.
pub fn latest_of(catalog: &dyn Catalog, subject: Arc<str>) -> Result<Arc<Registered>, Exit> {
    let absent = || Exit::bad(ErrorClass::Unsupported, format!("the subject {subject} has no schema"));
    let latest = ask(catalog, Lookup::Latest(subject.clone()))?.ok_or_else(absent)?;
    group::parsed(&latest)?;
    Ok(latest)
}
