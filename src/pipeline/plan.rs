//! Plans a pipeline's steps for one schema.
//!
//! Steps share one pass (scan, operate, splice) until one needs what an earlier one wrote. That
//! step starts a new pass over the spliced records, so no column is ever stale or edited twice.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::bind::{BindError, Binder, Latest, NeedsLatest};
use super::carried;
use super::ciphertext::{self, Provenance, Write};
use super::evaluate::Bound;
use super::hidden::{Tracker, leaks};
use super::metadata::MetadataEdit;
use super::outcome::{ErrorClass, Exit};
use super::output::{Output, Planned};
use super::pass::{Operation, Pass};
use super::project::{Projection, Projector};
use super::run::Run;
use super::steps::{self, Shape, Steps};
use crate::codec::{self, ScanOptions, Scanner};
use crate::config::{Action, InputFormat, PipelineConfig};
use crate::schema::json::other_keys;
use crate::schema::model::Schema;
use crate::schema::selection::FieldSelector;
use crate::schema::{Encryption, Format, Registered, SchemaRef};

pub struct Plan {
    pub passes: Vec<Pass>,
    pub output: Output,
    /// The schema that the steps leave.
    pub schema: Option<Arc<Schema>>,
    /// Whether no step hides a column of the writer. It is worked out only for nested Protobuf messages.
    pub hides_nothing: bool,
}

/// What a plan is made for.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub config: &'a PipelineConfig,
    pub input: InputFormat,
    /// JSON is read under an Avro or Protobuf schema.
    pub is_respelt: bool,
    pub latest: Latest<'a>,
    /// The tags that only the subject's latest version has. A step need not find them.
    pub latest_tags: &'a [String],
    /// What the producer's rules have encrypted, for values that name their schema.
    pub encryption: Option<&'a Encryption>,
    /// The latest version of the output's subject, if records are converted to that.
    pub target: Option<&'a Registered>,
    pub projection: Option<&'a Projection>,
    pub max_nesting: usize,
}

/// A pass that can still take steps.
#[derive(Default)]
struct Draft {
    operations: Vec<(usize, Operation)>,
    probes: Vec<FieldSelector>,
    written: BTreeSet<usize>,
    scanner: Option<Box<dyn Scanner>>,
    validates: bool,
}

enum Unplanned {
    NeedsLatest,
    /// Every record that gets to this step leaves there.
    Refused(usize, Exit),
}

impl Unplanned {
    fn at(step: usize, error: BindError) -> Self {
        match error {
            BindError::NeedsLatest => Self::NeedsLatest,
            BindError::Invalid(message) => Self::Refused(step, Exit::bad(ErrorClass::Schema, message)),
        }
    }
}

struct Planner<'a> {
    setting: Setting<'a>,
    original: Option<&'a Schema>,
    /// As the steps so far leave it.
    shape: Option<Shape>,
    passes: Vec<Pass>,
    draft: Draft,
    writes: Vec<Write>,
}

impl Plan {
    /// Plans the steps from `first` on, and the output.
    pub fn new(setting: Setting, writer: &Arc<Schema>, first: usize) -> Result<Self, NeedsLatest> {
        let shape = Some(Shape { schema: writer.clone(), source: None });
        let mut planner = Planner {
            setting,
            original: Some(writer),
            shape,
            passes: Vec::new(),
            draft: Draft::default(),
            writes: Vec::new(),
        };
        let planned = planner.add_all(first..setting.config.steps.len())?;
        let schema = planner.shape.as_ref().map(|shape| shape.schema.clone());
        let output = match planner.shape.filter(|_| planned) {
            Some(shape) => {
                let provenance = Arc::new(Provenance {
                    writer: writer.clone(),
                    encryption: setting.encryption.cloned().unwrap_or_default(),
                    writes: planner.writes,
                    shape: shape.schema.clone(),
                });
                let columns = setting.projection.and_then(|projection| projection.carried.as_ref());
                let stored = |columns| {
                    carried::schema(columns, (writer, &other_keys::declared(&shape.schema, false)), setting.latest)
                };
                let carried = columns.map(stored);
                Output::new(Planned { setting, writer, shape, provenance, carried: carried.transpose()? })
            }
            None => Output::AsItCame,
        };
        Ok(Self { passes: planner.passes, output, schema, hides_nothing: false })
    }

    /// About the bytes that it keeps in memory. Each scanner, and each schema that it has derived, is as large as the `writer`.
    pub fn weight(&self, writer: &Schema) -> usize {
        let operations = self.passes.iter().flat_map(|pass| &pass.operations);
        let expressions: usize = operations.flat_map(|(_, operation)| operation.expressions()).map(Bound::weight).sum();
        let for_output = if matches!(self.output, Output::AsItCame) { 0 } else { 4 };
        (1 + self.passes.len() + for_output) * writer.weight() + expressions
    }

    /// A plan that no record passes.
    pub fn refusing(exit: Exit) -> Self {
        Self { passes: Vec::new(), output: Output::Refuse(exit), schema: None, hides_nothing: false }
    }

    /// Plans steps that read only metadata.
    pub fn without_value(config: &PipelineConfig, steps: impl Iterator<Item = usize>) -> Self {
        let setting = Setting {
            config,
            input: InputFormat::Bytes,
            is_respelt: false,
            latest: Latest::Unknown,
            latest_tags: &[],
            encryption: None,
            target: None,
            projection: None,
            max_nesting: 0,
        };
        let mut planner = Planner {
            setting,
            original: None,
            shape: None,
            passes: Vec::new(),
            draft: Draft::default(),
            writes: Vec::new(),
        };
        planner.add_all(steps).expect("the latest schema is asked for only when it is Latest::NotAsked");
        Self { passes: planner.passes, output: Output::AsItCame, schema: None, hides_nothing: false }
    }

    pub fn run(&self, run: &mut Run, named: Option<SchemaRef>, alive: &mut Vec<u32>) {
        self.run_steps(run, named, alive);
        // Keys and headers become columns of the stream.
        if matches!(self.output, Output::Arrow(_)) {
            leaks::reject_among(run, alive);
        }
        if !alive.is_empty() && !run.is_cramped {
            self.output.run(run, alive);
        }
    }

    pub fn run_steps(&self, run: &mut Run, named: Option<SchemaRef>, alive: &mut Vec<u32>) {
        for pass in &self.passes {
            if !alive.is_empty() && !run.is_cramped {
                pass.run(run, named, alive);
            }
        }
    }
}

impl Planner<'_> {
    /// Says whether any record can get through.
    fn add_all(&mut self, steps: impl Iterator<Item = usize>) -> Result<bool, NeedsLatest> {
        let refusal = match self.add_operations(steps) {
            Ok(()) => None,
            Err(Unplanned::NeedsLatest) => return Err(NeedsLatest),
            Err(Unplanned::Refused(step, exit)) => Some((step, Operation::Refuse(exit))),
        };
        let is_passable = refusal.is_none();
        self.draft.operations.extend(refusal);
        self.end_pass();
        Ok(is_passable)
    }

    fn add_operations(&mut self, steps: impl Iterator<Item = usize>) -> Result<(), Unplanned> {
        let Setting { config, projection, .. } = self.setting;
        if let Some(time) = projection.and_then(|projection| projection.event_time.as_ref()) {
            self.add_reader(0, |binder| binder.bind(&time.expression, None).map(Operation::SetTimestamp))?;
        }
        for index in steps {
            let action = &config.steps[index].action;
            if self.must_end_pass_before(action) {
                self.end_pass();
            }
            if matches!(action, Action::Divert { .. })
                && self.shape.as_ref().is_some_and(|shape| shape.source.is_some())
            {
                let why = "the record's new shape has no schema id yet; move the divert to a pipeline of its own";
                return Err(Unplanned::Refused(index, Exit::bad(ErrorClass::Unsupported, why)));
            }
            if matches!(action, Action::Divert { .. }) {
                self.check_writes().map_err(|exit| Unplanned::Refused(index, exit))?;
            }
            // The key and headers go first, so that the values which they no longer hold need not be kept.
            if let Some(edit) = MetadataEdit::new(action) {
                self.draft.operations.push((index, Operation::EditMetadata(Box::new(edit))));
                if !action.reads_value() || self.shape.is_none() {
                    continue;
                }
            }
            self.add(index, action).map_err(|error| Unplanned::at(index, error))?;
        }
        projection.map_or(Ok(()), |projection| {
            self.add_reader(config.steps.len(), |binder| Projector::new(projection, binder).map(Operation::Project))
        })
    }

    /// Checks that a record may leave as it is now, under its writer's id.
    fn check_writes(&self) -> Result<(), Exit> {
        match self.original.zip(self.setting.encryption) {
            Some((writer, encryption)) => ciphertext::check_in_place(&self.writes, writer, encryption),
            None => Ok(()),
        }
    }

    /// Adds an operation of a topology's own, which writes nothing to the value.
    fn add_reader(
        &mut self,
        step: usize,
        bind: impl FnOnce(&mut Binder) -> Result<Operation, BindError>,
    ) -> Result<(), Unplanned> {
        if !self.draft.written.is_empty() {
            self.end_pass();
        }
        let (Setting { config, latest, max_nesting, .. }, draft) = (self.setting, &mut self.draft);
        let Some(Shape { schema, .. }) = &self.shape else { return Ok(()) };
        let mut binder = Binder {
            writer: Some(schema),
            original: self.original,
            latest,
            key: config.input.key,
            probes: &mut draft.probes,
        };
        let operation = bind(&mut binder).map_err(|error| Unplanned::at(step, error))?;
        let scanner =
            codec::scanner(schema, &mut draft.probes, ScanOptions { validates: draft.validates, max_nesting });
        draft.scanner = Some(scanner.map_err(|error| Unplanned::at(step, error.into()))?);
        draft.operations.push((step, operation));
        Ok(())
    }

    fn must_end_pass_before(&self, action: &Action) -> bool {
        let has_written = !self.draft.written.is_empty();
        match action {
            // Text that is not UTF-8 must fail here, under this step's policy.
            Action::Validate => true,
            // A diverted record leaves with what the steps before did to it.
            Action::Divert { .. } => has_written,
            // Only in Avro does the schema alone tell which values a write touches.
            _ => {
                has_written
                    && action.reads_value()
                    && self.shape.as_ref().is_some_and(|shape| shape.schema.format != Format::Avro)
            }
        }
    }

    fn end_pass(&mut self) {
        let Draft { operations, scanner, written, .. } = std::mem::take(&mut self.draft);
        if !operations.is_empty() {
            self.passes.push(Pass { scanner, operations, writes: !written.is_empty() });
        }
    }

    fn add(&mut self, index: usize, action: &Action) -> Result<(), BindError> {
        let Setting { config, input, latest, max_nesting, .. } = self.setting;
        let (mut probes, writer) = (self.draft.probes.clone(), self.shape.as_ref().map(|shape| shape.schema.clone()));
        let binder = Binder {
            writer: writer.as_deref(),
            original: self.original,
            latest,
            key: config.input.key,
            probes: &mut probes,
        };
        let mut steps = Steps { binder, is_framed: input == InputFormat::Registry, reshaped: None };
        let (operation, reshaped) = (steps.operation(action)?, steps.reshaped);
        let validates = self.draft.validates || matches!(action, Action::Validate);
        if let Some(writer) = writer.as_ref().filter(|_| action.reads_value()) {
            let scanner = codec::scanner(writer, &mut probes, ScanOptions { validates, max_nesting })?;
            if probes[self.draft.probes.len()..].iter().any(|probe| !probe.overlaps.is_disjoint(&self.draft.written)) {
                self.end_pass();
                return self.add(index, action);
            }
            steps::check(action, &operation, &probes, writer, self.setting.latest_tags)?;
            self.writes.extend(Write::of(&operation, &probes, writer));
            self.draft.scanner = Some(scanner);
        }
        let track = writer.zip(operation.written().pop()).and_then(|(writer, probe)| {
            let tracker = Box::new(Tracker::of_probe(action, &probes[probe], &writer)?);
            Some((index, Operation::Track { probe, tracker }))
        });
        self.draft.written.extend(operation.written());
        (self.draft.probes, self.draft.validates) = (probes, validates);
        self.draft.operations.push((index, operation));
        self.draft.operations.extend(track);
        if reshaped.is_some() {
            self.end_pass();
            self.shape = reshaped;
        }
        Ok(())
    }
}
