//! Plans a pipeline's steps for one schema.
//!
//! Steps share one pass (scan, execute, splice) until one needs what an earlier one wrote. That step starts a new pass
//! over the spliced records, so no column is ever stale or edited twice.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::key_rules::RunKeyRules;
use super::pass::Pass;
use super::physical::{Plan, PlanNotes};
use super::rules::{PlannedRules, RulePlanner, unsupported};
use crate::codec::Scanner;
use crate::engine::config::{InputFormat, NamedExpr, Projection};
use crate::engine::context::PipelineInfo;
use crate::engine::debezium::{self, Reach};
use crate::engine::effects::{Drops, Effects, Reads, Rename, RuleEffects, Writes};
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason, RecordError};
use crate::engine::expr::{Latest, PathScope, PlanError, PlanErrorKind};
use crate::engine::hiding::ciphertext::{self, Provenance, Write};
use crate::engine::output::{Output, OutputPlanner, Project, SetTimestamp, row_schema};
use crate::engine::step::{
    ColumnNotes, DerivedSchema, PassState, PhysicalStep, Step, StepContext, StepPlan, StepPlanner,
};
use crate::path::Pattern;
use crate::schema::debezium::{AFTER, has_images};
use crate::schema::json::other_keys;
use crate::schema::model::Schema;
use crate::schema::rules::RuleSet;
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Catalog, NoRegistry, Registered, connect, derive};

/// The conditions that a plan is made for.
#[derive(Clone, Copy)]
pub struct PlanOptions<'a> {
    pub pipeline: &'a PipelineInfo,
    pub steps: &'a [Arc<dyn Step>],
    pub input: InputFormat,
    /// Whether the input is JSON that is read under an Avro or Protobuf schema.
    pub is_transcoded: bool,
    pub latest: Latest<'a>,
    /// The tags that only the subject's latest version has.
    pub latest_tags: &'a [String],
    /// The latest schemas of the tables that the pipeline looks up.
    pub table_schemas: &'a dyn Catalog,
    /// The writer's schema with its rules. `None` where steps run without the value.
    pub registered: Option<&'a Registered>,
    /// The latest version of the writer's subject, if that is another and a step depends on it.
    pub later: Option<&'a Registered>,
    /// Whether the plan is for a client that may not decrypt.
    pub is_anonymous: bool,
    /// The latest version of the output's subject, if records are converted to that.
    pub target: Option<&'a Registered>,
}

/// A column is missing, and planning must start again with the subject's latest version.
#[derive(Debug, Clone, Copy)]
pub struct NeedsLatest;

/// A pass that can still take steps.
#[derive(Default)]
struct OpenPass {
    steps: Vec<(usize, Box<dyn PhysicalStep>)>,
    selectors: Vec<FieldSelector>,
    written: BTreeSet<usize>,
    /// The index of each physical step that is the first behind a step that writes.
    after_writes: Vec<usize>,
    adds_or_renames: bool,
    scanner: Option<Box<dyn Scanner>>,
    validates: bool,
}

struct Planner<'a> {
    options: PlanOptions<'a>,
    original: Option<&'a Schema>,
    /// The writer's schema, once steps have renamed columns.
    renamed_writer: Option<Schema>,
    /// The same for the latest version, if that is looked up.
    renamed_latest: Option<Schema>,
    /// The schema that the steps so far leave. `None` where steps run without the value.
    derived: Option<DerivedSchema>,
    passes: Vec<Pass>,
    open: OpenPass,
    writes: Vec<Write>,
    rules: Option<PlannedRules<'a>>,
    notes: PlanNotes,
}

/// Stands for a step that cannot work under the schema.
struct RejectAll(Reason);

impl PhysicalStep for RejectAll {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        context.reject_all(&self.0);
        Ok(())
    }
}

/// Plans the steps from `first` on, and the output.
pub fn plan(options: PlanOptions, writer: &Arc<Schema>, first: usize) -> Result<Plan, NeedsLatest> {
    let mut plan = plan_for_client(options, writer, first)?;
    if plan.notes.rules.as_ref().is_some_and(|rules| rules.needs_principal) {
        let options = PlanOptions { is_anonymous: true, ..options };
        plan.for_anonymous = Some(Box::new(plan_for_client(options, writer, first)?));
    }
    Ok(plan)
}

fn plan_for_client(options: PlanOptions, writer: &Arc<Schema>, first: usize) -> Result<Plan, NeedsLatest> {
    let mut planner = Planner::new(options, Some(writer));
    planner.add_all(first..options.steps.len())?;
    let rules = planner.standing_rules();
    let Planner { derived, renamed_writer, renamed_latest, passes, writes, mut notes, .. } = planner;
    notes.schema = derived.as_ref().map(|derived| derived.schema.clone());
    let Some(derived) = derived.filter(|_| notes.refusal.is_none()) else {
        return Ok(Plan::new(passes, Output::Unchanged, notes));
    };

    let PlanOptions { pipeline, input, is_transcoded, latest, target, .. } = options;
    let encryption = rules.as_ref().map(RuleSet::encryption).unwrap_or_default();
    let renamed = renamed_writer.map_or_else(|| writer.clone(), Arc::new);
    let provenance = Arc::new(Provenance {
        writer: writer.clone(),
        renamed,
        rules,
        encryption,
        writes,
        derived: derived.schema.clone(),
    });
    let row_schema = match pipeline.options.projection.as_ref().and_then(|projection| projection.row_columns.as_ref()) {
        Some(columns) => {
            let shape = other_keys::declared(&derived.schema, false);
            let (writer, latest) =
                renamed_latest.as_ref().map_or((writer, latest), |latest| (&provenance.renamed, Latest::Is(latest)));
            Some(row_schema::derive(columns, writer, &shape, latest).ok_or(NeedsLatest)?)
        }
        None => None,
    };
    let output = OutputPlanner { pipeline, input, is_transcoded, target, derived, provenance, row_schema }.plan();
    Ok(Plan::new(passes, output, notes))
}

/// Plans what every record passes: the rules of its key, and then the steps before `first_reader`.
pub fn plan_prelude(pipeline: &PipelineInfo, steps: &[Arc<dyn Step>], first_reader: usize) -> Plan {
    let mut plan = plan_without_value(pipeline, steps, 0..first_reader);
    if let Some((step, effects)) = pipeline.rules() {
        let run = Box::new(RunKeyRules::new(&pipeline.steps[step], effects));
        plan.passes.insert(0, Pass { scanner: None, steps: vec![(step, run)], after_writes: Vec::new() });
    }
    plan
}

/// Plans the steps at these indexes, as far as they work on the key, the headers and other metadata.
pub fn plan_without_value(
    pipeline: &PipelineInfo,
    steps: &[Arc<dyn Step>],
    indexes: impl Iterator<Item = usize>,
) -> Plan {
    let options = PlanOptions {
        pipeline,
        steps,
        input: InputFormat::Bytes,
        is_transcoded: false,
        latest: Latest::Unknown,
        latest_tags: &[],
        table_schemas: &NoRegistry,
        registered: None,
        later: None,
        is_anonymous: false,
        target: None,
    };
    let mut planner = Planner::new(options, None);
    planner.add_all(indexes).expect("only Latest::NotLookedUp makes a step need the latest version");
    Plan::new(planner.passes, Output::Unchanged, planner.notes)
}

impl<'a> Planner<'a> {
    fn new(options: PlanOptions<'a>, writer: Option<&'a Arc<Schema>>) -> Self {
        Self {
            options,
            original: writer.map(|writer| &**writer),
            renamed_writer: None,
            renamed_latest: None,
            derived: writer.cloned().map(DerivedSchema::unregistered),
            passes: Vec::new(),
            open: OpenPass::default(),
            writes: Vec::new(),
            rules: None,
            notes: PlanNotes::default(),
        }
    }

    /// Adds the steps, up to the first that no record can pass.
    fn add_all(&mut self, indexes: impl Iterator<Item = usize>) -> Result<(), NeedsLatest> {
        match self.add_steps(indexes) {
            Ok(()) => {}
            Err((step, PlanError(PlanErrorKind::Rejects(error)))) => {
                let reason = Reason::Error(error);
                self.open.steps.push((step, Box::new(RejectAll(reason.clone()))));
                self.notes.refusal = Some((step, reason));
            }
            Err(_) => return Err(NeedsLatest),
        }
        self.end_pass();
        Ok(())
    }

    /// Returns an error with the index of its step.
    fn add_steps(&mut self, indexes: impl Iterator<Item = usize>) -> Result<(), (usize, PlanError)> {
        let pipeline = self.options.pipeline;
        let has_value = self.derived.is_some();
        let mut indexes = indexes.peekable();
        if let Some((step, effects)) = pipeline.rules() {
            self.begin_rules(step, effects).map_err(|error| (step, error))?;
        }
        if let Some(schema) = self.original.filter(|_| pipeline.options.input.has_change_events()) {
            let first = indexes.peek().copied().unwrap_or(0);
            self.add_event_check(first, schema).map_err(|error| (first, error))?;
        }
        if let Some(time) = pipeline.options.event_time.as_ref().filter(|_| has_value) {
            self.add_event_time(time).map_err(|error| (0, error))?;
        }
        for index in indexes {
            self.add_step(index).map_err(|error| (index, error))?;
            if let Writes::Renames(renames) = &pipeline.steps[index].effects.writes {
                self.follow_renames(renames);
            }
        }
        self.end_rules().map_err(|error| (pipeline.output_step(), error))?;
        match pipeline.options.projection.as_ref().filter(|_| has_value) {
            Some(projection) => self.add_projection(projection).map_err(|error| (pipeline.output_step(), error)),
            None => Ok(()),
        }
    }

    fn add_step(&mut self, index: usize) -> Result<(), PlanError> {
        let effects = &*self.options.pipeline.steps[index].effects;
        let step = &self.options.steps[index];
        if effects.rules().is_some() {
            return self.add_rules(index, effects);
        }
        if self.must_end_pass_before(effects) {
            self.end_pass();
        }
        if let Drops::DivertedTo(_) = effects.drops {
            self.check_divert()?;
        }
        self.open.validates |= matches!(effects.reads, Reads::WholeValue);
        let reach = match Reach::of(effects) {
            // A stateful node takes each event for a row of its own.
            Reach::Filter if self.options.pipeline.options.only_projects() => Reach::CurrentRow,
            reach => reach,
        };
        match self.add_on_rows(index, effects, reach, |planner| step.plan(planner)) {
            Err(PlanError(PlanErrorKind::NeedsNewPass)) => {
                self.end_pass();
                self.add_on_rows(index, effects, reach, |planner| step.plan(planner))
            }
            outcome => outcome,
        }
    }

    /// Returns the schemas in which a step looks for a column that the record lacks: the writer's, and the latest.
    fn versions(&self) -> (Option<&Schema>, Latest<'_>) {
        match self.renamed_writer.as_ref().zip(self.renamed_latest.as_ref()) {
            Some((original, latest)) => (Some(original), Latest::Is(latest)),
            None => (self.original, self.options.latest),
        }
    }

    /// Renames columns in the earlier schemas, so that later steps and checks find them there under their new names.
    fn follow_renames(&mut self, renames: &[Rename]) {
        let has_events = self.options.pipeline.options.input.has_change_events();
        let scope = if has_events { PathScope::Image(AFTER) } else { PathScope::Value };
        let follow = |schema: &Schema| {
            renames.iter().fold(schema.clone(), |schema, Rename { from, to }| {
                let paths = scope.patterns(&[Pattern::literal(from)]);
                let mut selector = FieldSelector::new(Selector::Any { paths, tags: Vec::new(), optional: true });
                // A schema that has both names keeps them.
                derive::renamed(&schema, &mut selector, &to[to.len() - 1]).unwrap_or(schema)
            })
        };
        self.renamed_writer = self.renamed_writer.as_ref().or(self.original).map(follow);
        if let Latest::Is(latest) = self.versions().1 {
            self.renamed_latest = Some(follow(latest));
        }
        for write in &mut self.writes {
            write.schema = Arc::new(follow(&write.schema));
        }
    }

    /// Plans the pipeline's rules, and adds what must run before its steps.
    fn begin_rules(&mut self, step: usize, effects: &RuleEffects) -> Result<(), PlanError> {
        let PlanOptions { pipeline, input, registered, later, target, is_anonymous, .. } = self.options;
        let Some((registered, derived)) = registered.zip(self.derived.as_ref()) else { return Ok(()) };
        let planner = RulePlanner { pipeline, input, registered, later, target, is_anonymous };
        let rules = planner.plan(step, effects, &derived.schema)?;
        let [read, written] = rules.contract.columns();
        self.notes.columns.extend(ColumnNotes { read, written, ..ColumnNotes::default() });
        self.notes.rules = Some(rules.notes());
        self.add_pass(step, rules.before_steps());
        self.rules = Some(rules);
        Ok(())
    }

    fn add_rules(&mut self, index: usize, effects: &Effects) -> Result<(), PlanError> {
        let Some(rules) = self.rules.as_ref().filter(|rules| rules.step == index) else {
            return Err(unsupported("an earlier step has run the rules already").into());
        };
        let is_writer = |schema: &Arc<Schema>| self.original.is_some_and(|writer| std::ptr::eq(&**schema, writer));
        let Some(schema) = self.derived.as_ref().map(|derived| derived.schema.clone()).filter(is_writer) else {
            return Err(
                unsupported("an earlier step has changed the schema that the rules are for; put them first").into()
            );
        };
        let run = rules.at_step();
        let needs_new_schema = rules.needs_new_schema();
        for write in &mut self.writes {
            write.precedes_rules = rules.encrypts_all();
        }
        self.end_pass();
        if let Some(run) = run {
            self.add(index, effects, |_| Ok(StepPlan::new(run)))?;
            self.end_pass();
        }
        if needs_new_schema {
            let is_prefixed = self.options.input == InputFormat::Registry;
            self.derived = Some(DerivedSchema::of_step(Arc::unwrap_or_clone(schema), is_prefixed)?);
        }
        Ok(())
    }

    /// Adds what the rules do behind the last step.
    fn end_rules(&mut self) -> Result<(), PlanError> {
        let Some((step, seal)) = self.rules.as_ref().and_then(|rules| Some((rules.step, rules.after_steps()?))) else {
            return Ok(());
        };
        if self.options.pipeline.options.output.converts()
            || self.derived.as_ref().is_some_and(|it| it.source.is_some())
        {
            return Err(unsupported("a rule encrypts the payload, so the value must keep its schema and format").into());
        }
        self.add_pass(step, Some(seal));
        Ok(())
    }

    /// Adds a physical step that has a pass to itself, and needs no scan.
    fn add_pass(&mut self, index: usize, step: Option<Box<dyn PhysicalStep>>) {
        self.end_pass();
        self.open.steps.extend(step.map(|step| (index, step)));
        self.end_pass();
    }

    /// Returns the writer's rules, without those that a step runs in the consumer's place.
    fn standing_rules(&self) -> Option<RuleSet> {
        let applies = self.options.input == InputFormat::Registry || self.rules.is_some();
        let registered = self.options.registered?.rules.as_ref().filter(|_| applies)?;
        Some(registered.retaining(|rule| !self.rules.as_ref().is_some_and(|rules| rules.runs_for_consumer(rule))))
    }

    fn add_event_check(&mut self, index: usize, schema: &Schema) -> Result<(), PlanError> {
        if let Some(refusal) = debezium::refusal(schema) {
            return Err(refusal.into());
        }
        if has_images(schema) {
            self.add(index, &Effects::writing(Writes::Nothing), debezium::plan_check)
        } else {
            Ok(())
        }
    }

    /// Adds what `plan` makes as [`Self::add`] does, but for change events has it work on their rows.
    fn add_on_rows(
        &mut self,
        index: usize,
        effects: &Effects,
        reach: Reach,
        mut plan: impl FnMut(&mut StepPlanner) -> Result<StepPlan, PlanError>,
    ) -> Result<(), PlanError> {
        let has_events = self.options.pipeline.options.input.has_change_events();
        let needs_row =
            reach == Reach::RowsOnly || effects.reads_value() && !matches!(effects.reads, Reads::WholeValue);
        match self.original.filter(|_| has_events && needs_row) {
            None => self.add(index, effects, plan),
            Some(schema) if has_images(schema) => {
                self.add(index, effects, |it| debezium::plan_step(it, reach, &mut plan))
            }
            Some(_) if reach == Reach::RowsOnly => {
                self.add(index, effects, |_| Ok(StepPlan::new(RejectAll(Reason::Dropped))))
            }
            Some(_) if effects.metadata().is_none() => Ok(()),
            // A heartbeat's key and headers are edited as a tombstone's are.
            Some(_) => {
                let derived = self.derived.take();
                let outcome = self.add(index, effects, plan);
                self.derived = derived;
                outcome
            }
        }
    }

    fn must_end_pass_before(&self, effects: &Effects) -> bool {
        // Text that is not UTF-8 must fail at a validating step, under that step's policy.
        matches!(effects.reads, Reads::WholeValue)
            // A diverted record leaves with what the steps before did to it.
            || !self.open.written.is_empty() && effects.diverts_to().is_some()
    }

    /// Checks that a record may leave as it is now, under its writer's id.
    fn check_divert(&self) -> Result<(), RecordError> {
        if self.derived.as_ref().is_some_and(|derived| derived.source.is_some()) {
            let why = "the record's new shape has no schema id yet; move the divert to a pipeline of its own";
            return Err(RecordError::new(ErrorClass::Unsupported, why));
        }
        if self.rules.as_ref().is_some_and(|rules| rules.contract.has_payload()) {
            return Err(unsupported("a rule encrypts the payload, and a diverted record would leave in the clear"));
        }
        match self.original.zip(self.options.registered).filter(|_| self.options.input == InputFormat::Registry) {
            Some((writer, registered)) => ciphertext::check_in_place(&self.writes, writer, &registered.encryption),
            None => Ok(()),
        }
    }

    fn add_event_time(&mut self, time: &NamedExpr) -> Result<(), PlanError> {
        let mut data_type = None;
        self.add_on_rows(0, &Effects::writing(Writes::Nothing), Reach::RowsOnly, |planner| {
            let value = planner.bind(&time.expression, Some(&SetTimestamp::data_type()))?;
            data_type = value.fixed_type();
            planner.resolve()?;
            Ok(StepPlan::new(SetTimestamp(value)))
        })?;
        self.notes.event_time = data_type;
        Ok(())
    }

    fn add_projection(&mut self, projection: &Projection) -> Result<(), PlanError> {
        if !self.open.written.is_empty() {
            self.end_pass();
        }
        let mut given_types = Vec::new();
        let step = self.options.pipeline.output_step();
        self.add_on_rows(step, &Effects::writing(Writes::Nothing), Reach::RowsOnly, |planner| {
            given_types.clear();
            let mut columns = Vec::new();
            for (index, named) in projection.columns.iter().enumerate() {
                let value = planner.bind(&named.expression, None)?;
                given_types.push(value.fixed_type());
                if let Some(types) = &projection.types {
                    columns.push((named.name.clone(), value, types[index].data_type().clone()));
                }
            }
            planner.resolve()?;
            Ok(StepPlan::new(Project(columns)))
        })?;
        self.notes.projected = given_types;
        Ok(())
    }

    /// Adds what `plan` makes to the open pass. After an error the pass is as it was.
    fn add(
        &mut self,
        index: usize,
        effects: &Effects,
        plan: impl FnOnce(&mut StepPlanner) -> Result<StepPlan, PlanError>,
    ) -> Result<(), PlanError> {
        let (original, latest) = self.versions();
        let state = PassState {
            pipeline: self.options.pipeline,
            schema: self.derived.as_ref().map(|derived| &derived.schema),
            original,
            latest,
            latest_tags: self.options.latest_tags,
            table_schemas: self.options.table_schemas,
            is_prefixed: self.options.input == InputFormat::Registry,
            selectors: &self.open.selectors,
            written: &self.open.written,
            writes_in_place: !self.open.adds_or_renames,
            validates: self.open.validates,
        };
        let mut planner = StepPlanner::new(state, effects);
        let plan = plan(&mut planner)?;
        let planned = planner.finish()?;

        self.open.steps.extend(plan.steps.into_iter().map(|step| (index, step)));
        self.open.selectors = planned.selectors;
        if !planned.written.is_empty() {
            self.open.after_writes.push(self.open.steps.len());
        }
        self.open.written.extend(planned.written);
        self.open.adds_or_renames |= !planned.writes_in_place;
        if planned.scanner.is_some() {
            self.open.scanner = planned.scanner;
        }
        self.writes.extend(planned.overwritten);
        self.notes.columns.extend(planned.notes);
        self.notes.weight += planned.weight;
        if let Some(derived) = planned.derived {
            self.end_pass();
            self.notes.embedded_schemas.extend(connect::render(&derived.schema).map(|text| (index, text)));
            self.derived = Some(derived);
        }
        Ok(())
    }

    fn end_pass(&mut self) {
        let OpenPass { steps, scanner, after_writes, .. } = std::mem::take(&mut self.open);
        if !steps.is_empty() {
            self.passes.push(Pass { scanner, steps, after_writes });
        }
    }
}
