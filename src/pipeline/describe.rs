//! A pipeline's plans in words, for `weir check`.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;

use super::bind::Source;
use super::cipher::Cipher;
use super::ciphertext::Provenance;
use super::group::{self, ask};
use super::guards::Verdict;
use super::outcome::Exit;
use super::output::{Frame, Output, registration};
use super::pass::Operation;
use super::plan::Plan;
use super::route::{Pipeline, Writer};
use crate::config::InputFormat;
use crate::schema::model::Schema;
use crate::schema::{self, Catalog, Lookup, Registered};

#[derive(Debug, Default)]
pub struct Description {
    pub read: BTreeSet<String>,
    pub written: BTreeSet<String>,
    pub removed: BTreeSet<String>,
    pub derived: Vec<Derived>,
    /// For the first input format that could be planned: the schema that the steps leave, and the types of
    /// a projection's columns. Those are `None` where each record has its own.
    pub schema: Option<Arc<Schema>>,
    pub projected: Vec<Option<DataType>>,
    /// The type of the expression that gives rows their timestamps, where that is fixed.
    pub event_time: Option<DataType>,
    /// What would make every record bad, and at which step.
    pub problems: Vec<(usize, Arc<str>)>,
    /// What could not be checked.
    pub warnings: Vec<String>,
    /// What the registry must answer for the description to be whole.
    pub questions: Vec<Lookup>,
}

/// An output schema.
#[derive(Debug)]
pub struct Derived {
    pub subject: String,
    pub schema: Arc<Schema>,
    pub source: Arc<schema::Source>,
    /// What gives its id, and may register it.
    pub question: Lookup,
    provenance: Arc<Provenance>,
}

impl Derived {
    /// Why no record could be written under the id that the registry gives this schema.
    pub fn refusal(&self, registered: &Registered) -> Option<Arc<str>> {
        match self.provenance.check(registered, &self.schema.record_name()) {
            Err(Exit::Bad(fault)) => Some(fault.message),
            _ => None,
        }
    }
}

impl Pipeline {
    pub fn problem(&self, (step, message): &(usize, Arc<str>)) -> String {
        format!("step {}: {message}", self.places[*step].step)
    }

    /// What it would do to records of a topic that are written with their subject's latest schema.
    pub fn describe(&self, topic: &str, catalog: &dyn Catalog) -> Description {
        let mut description = Description::default();
        description.add(self, topic, &self.prelude);
        description.add(self, topic, &self.for_tombstones);
        let has_guards = !self.config.input.guards.is_empty();
        let is_read = |input: &InputFormat| {
            self.reads_value || has_guards && (*input != InputFormat::Registry || catalog.is_configured())
        };
        for input in self.config.input.formats.iter().copied().filter(is_read) {
            let registered = match self.latest_writer(input, topic, catalog) {
                Ok(Ok(registered)) => registered,
                Ok(Err(why)) => {
                    description.warnings.push(format!("{why}, so no column is checked"));
                    continue;
                }
                Err(exit) => {
                    description.note(self.first_reader, &exit);
                    continue;
                }
            };
            let writer = Writer { input, registered: &registered, indexes: &[0], subject: None };
            if has_guards
                && matches!(input, InputFormat::Registry | InputFormat::Json)
                && let Err(exit) | Ok(Verdict::Refuse(exit)) = self.verdict(writer, topic, catalog).as_deref()
            {
                description.note(0, exit);
            }
            if self.reads_value {
                match self.plan_for(writer, topic, catalog) {
                    Ok(plan) => description.add(self, topic, &plan),
                    Err(exit) => description.note(self.first_reader, &exit),
                }
            }
        }
        description
    }

    /// The latest schema of a topic's records, in the first input format that has one.
    pub fn input_schema(&self, topic: &str, catalog: &dyn Catalog) -> Result<Option<Arc<Schema>>, Lookup> {
        for input in self.config.input.formats.iter().filter(|input| **input != InputFormat::Bytes) {
            match self.latest_writer(*input, topic, catalog) {
                Ok(Ok(registered)) => return Ok(group::schema_at(&registered, &[0]).ok()),
                Err(Exit::Waiting(question)) => return Err(question),
                _ => {}
            }
        }
        Ok(None)
    }

    /// What new records in a format are read under, or why there is no telling.
    fn latest_writer(
        &self,
        input: InputFormat,
        topic: &str,
        catalog: &dyn Catalog,
    ) -> Result<Result<Arc<Registered>, String>, Exit> {
        let naming = &self.config.input.naming;
        match input {
            InputFormat::Arrow => Ok(Err("each Arrow stream brings its own schema".to_owned())),
            InputFormat::Registry if naming.needs_record() => Ok(Err("each record names its own subject".to_owned())),
            InputFormat::Registry => {
                let subject = naming.subject(topic, "");
                let latest = ask(catalog, Lookup::Latest(subject.as_str().into()))?;
                Ok(latest.ok_or_else(|| format!("the subject {subject} has no schema yet")))
            }
            _ => self.unframed_writer(input, catalog).map(Ok),
        }
    }
}

impl Description {
    fn note(&mut self, step: usize, exit: &Exit) {
        if let Exit::Bad(fault) = exit {
            let problem = (step, fault.message.clone());
            self.problems.extend(Some(problem).filter(|problem| !self.problems.contains(problem)));
        }
        self.questions.extend(exit.question().cloned());
    }

    fn add(&mut self, pipeline: &Pipeline, topic: &str, plan: &Plan) {
        for (step, operation) in plan.passes.iter().flat_map(|pass| &pass.operations) {
            let values = operation.expressions();
            match operation {
                Operation::CheckSubject(_)
                | Operation::Track { .. }
                | Operation::Leave { .. }
                | Operation::SetHeaders(_) => {}
                Operation::SelectHeaders(_) => self.removed.extend(["(all but the selected headers)".to_owned()]),
                Operation::EditMetadata(edit) if edit.removes() => self.removed.extend(edit.paths.texts()),
                Operation::EditMetadata(edit) => self.written.extend(edit.paths.texts()),
                Operation::SetTimestamp(time) => {
                    if self.schema.is_none() {
                        self.event_time = time.fixed_type();
                    }
                }
                Operation::Refuse(exit) => self.note(*step, exit),
                Operation::Mask { label, .. } | Operation::Cipher(Cipher { label, .. }) => {
                    self.written.extend([label.clone()])
                }
                Operation::Remove { label, .. } => self.removed.extend([label.clone()]),
                Operation::Project(_) => {
                    if self.schema.is_none() {
                        self.projected = values.iter().map(|value| value.fixed_type()).collect();
                    }
                }
                Operation::Write(columns) => {
                    self.written.extend(columns.iter().map(|(column, _)| column.name.clone()));
                }
            }
            let columns = values.iter().flat_map(|value| &value.sources).filter_map(Source::column);
            self.read.extend(columns.map(|column| column.name.clone()));
        }
        self.schema = self.schema.take().or(plan.schema.clone());
        match &plan.output {
            Output::Refuse(exit) => self.note(pipeline.output_step(), exit),
            Output::Values { frame: Frame::Derived { schema, source, provenance, .. }, .. } => {
                let subject = pipeline.config.output.naming.subject(topic, &schema.record_name());
                let question = registration(&pipeline.config.output, source.clone(), subject.as_str().into());
                self.derived.push(Derived {
                    subject,
                    schema: schema.clone(),
                    source: source.clone(),
                    question,
                    provenance: provenance.clone(),
                });
            }
            _ => {}
        }
    }
}
