//! What a pipeline would do to the records of a topic, for `weir check` and for inferring types.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::config::InputFormat;
use super::errors::Reason;
use super::hiding::ciphertext::Provenance;
use super::input::{Writer, lookup};
use super::output::{Output, Prefix, registration};
use super::pipeline::Pipeline;
use super::plan::{Plan, RuleNotes};
use super::step::ColumnNotes;
use crate::rules;
use crate::schema::model::Schema;
use crate::schema::{Catalog, Lookup, Registered, Source};

#[derive(Debug, Default)]
pub struct Description {
    pub columns: ColumnNotes,
    /// The schemas that the output needs ids for.
    pub derived: Vec<OutputSchema>,
    /// The schema that the steps leave, for the first input format that could be planned.
    pub schema: Option<Arc<Schema>>,
    /// The types of a projection's columns under that schema. They are `None` where each record has its own.
    pub projected: Vec<Option<DataType>>,
    /// The type of the expression that gives rows their timestamps, where that is fixed.
    pub event_time: Option<DataType>,
    /// What the step `rules` runs, for each input format that could be planned.
    pub rules: Vec<RuleNotes>,
    /// What would make every record bad, each with the index of its step.
    pub problems: Vec<(usize, Arc<str>)>,
    /// What could not be checked.
    pub warnings: Vec<String>,
    /// The lookups that need results for the description to be whole.
    pub lookups: Vec<Lookup>,
}

/// A schema that a pipeline derives for its output.
#[derive(Debug)]
pub struct OutputSchema {
    pub subject: String,
    pub schema: Arc<Schema>,
    pub source: Arc<Source>,
    /// The lookup that gives its id, and may register it.
    pub lookup: Lookup,
    provenance: Arc<Provenance>,
}

impl OutputSchema {
    /// Returns why no record could be written under the id that the registry gives this schema.
    pub fn refusal(&self, registered: &Registered) -> Option<Arc<str>> {
        self.provenance.check(registered, &self.schema.record_name()).err().map(|error| error.message)
    }
}

/// The schema that an earlier pipeline has given records, and the indexes of their message in it.
pub struct Reshaped {
    pub registered: Arc<Registered>,
    pub indexes: Vec<u32>,
}

/// The schema that new records in one format are read under.
enum LatestWriter {
    Known(Arc<Registered>),
    /// There is no telling, for this reason.
    Unknown(String),
}

/// Describes what a pipeline would do to records of a topic that are written with their subject's latest schema.
pub fn describe(pipeline: &Pipeline, topic: &str, catalog: &dyn Catalog) -> Description {
    describe_reshaped(pipeline, topic, None, catalog)
}

/// Does what [`describe`] does, for records that may name another schema by now.
pub fn describe_reshaped(
    pipeline: &Pipeline,
    topic: &str,
    reshaped: Option<&Reshaped>,
    catalog: &dyn Catalog,
) -> Description {
    let input = &pipeline.info.options.input;
    let mut description = Description::default();
    description.add(pipeline, topic, &pipeline.prelude);
    description.add(pipeline, topic, &pipeline.for_tombstones);
    let has_guards = !input.guards.is_empty();
    let is_read = |format: &InputFormat| {
        pipeline.reads_value || has_guards && (*format != InputFormat::Registry || catalog.is_configured())
    };
    for format in input.formats.iter().copied().filter(is_read) {
        let reshaped = reshaped.filter(|_| format == InputFormat::Registry);
        let latest = match reshaped {
            Some(reshaped) => Ok(LatestWriter::Known(reshaped.registered.clone())),
            None => latest_writer(pipeline, format, topic, catalog),
        };
        let registered = match latest {
            Ok(LatestWriter::Known(registered)) => registered,
            Ok(LatestWriter::Unknown(why)) => {
                description.warnings.push(format!("{why}, so no column is checked"));
                continue;
            }
            Err(reason) => {
                description.note(pipeline.first_reader, &reason);
                continue;
            }
        };
        let mut writer = Writer::unprefixed(format, &registered);
        writer.indexes = reshaped.map_or(writer.indexes, |reshaped| &reshaped.indexes);
        if has_guards
            && matches!(format, InputFormat::Registry | InputFormat::Json)
            && let Err(reason) = pipeline.guards.searches(&pipeline.info, writer, topic, catalog)
        {
            description.note(0, &reason);
        }
        if pipeline.reads_value {
            match pipeline.plans.get(writer, topic, catalog) {
                Ok(plan) => description.add(pipeline, topic, &plan),
                Err(reason) => description.note(pipeline.first_reader, &reason),
            }
        }
    }
    description
}

/// Returns the latest schema of a topic's records, in the pipeline's first input format that has one. Its fields
/// have the tags that stand for its rules.
pub fn input_schema(pipeline: &Pipeline, topic: &str, catalog: &dyn Catalog) -> Result<Option<Arc<Schema>>, Lookup> {
    for format in pipeline.info.options.input.formats.iter().filter(|format| **format != InputFormat::Bytes) {
        match latest_writer(pipeline, *format, topic, catalog) {
            Ok(LatestWriter::Known(registered)) => {
                let schema = lookup::schema_for(&pipeline.info, &registered, &[0]).ok();
                let sets = &pipeline.info.environment.rule_sets;
                return Ok(schema.map(|schema| rules::tags::apply(&schema, registered.rules.as_ref(), sets)));
            }
            Err(Reason::Waiting(lookup)) => return Err(lookup),
            _ => {}
        }
    }
    Ok(None)
}

fn latest_writer(
    pipeline: &Pipeline,
    format: InputFormat,
    topic: &str,
    catalog: &dyn Catalog,
) -> Result<LatestWriter, Reason> {
    let input = &pipeline.info.options.input;
    Ok(match format {
        InputFormat::Arrow => LatestWriter::Unknown("each Arrow stream brings its own schema".to_owned()),
        InputFormat::Registry if input.subject_strategy.needs_record() => {
            LatestWriter::Unknown("each record names its own subject".to_owned())
        }
        InputFormat::Registry => {
            let subject = input.subject_strategy.subject(topic, "");
            match lookup::find(catalog, Lookup::Latest(subject.as_str().into()))? {
                Some(latest) => LatestWriter::Known(latest),
                None => LatestWriter::Unknown(format!("the subject {subject} has no schema yet")),
            }
        }
        _ => LatestWriter::Known(pipeline.writers.get(format, input, catalog)?),
    })
}

impl Description {
    fn note(&mut self, step: usize, reason: &Reason) {
        if let Reason::Error(error) = reason {
            let problem = (step, error.message.clone());
            if !self.problems.contains(&problem) {
                self.problems.push(problem);
            }
        }
        self.lookups.extend(reason.lookup().cloned());
    }

    fn add(&mut self, pipeline: &Pipeline, topic: &str, plan: &Plan) {
        let notes = &plan.notes;
        self.columns.extend(notes.columns.clone());
        self.rules.extend(notes.rules.clone());
        if let Some((step, reason)) = &notes.refusal {
            self.note(*step, reason);
        }
        if self.schema.is_none() {
            self.schema.clone_from(&notes.schema);
            self.projected.clone_from(&notes.projected);
            self.event_time.clone_from(&notes.event_time);
        }
        match &plan.output {
            Output::Reject(reason) => self.note(pipeline.info.output_step(), reason),
            Output::Values { prefix: Prefix::Derived { schema, source, provenance, .. }, .. } => {
                let output = &pipeline.info.options.output;
                let subject = output.subject_strategy.subject(topic, &schema.record_name());
                self.derived.push(OutputSchema {
                    lookup: registration(output, source.clone(), subject.as_str().into(), None),
                    subject,
                    schema: schema.clone(),
                    source: source.clone(),
                    provenance: provenance.clone(),
                });
            }
            _ => {}
        }
    }
}
