//! One pipeline: sends each row to the plan for its format and schema.

use std::sync::Arc;

use super::arrow_input::ArrowInput;
use super::config::{Environment, InputFormat, PipelineOptions};
use super::connect_input::{ConnectInput, Stages};
use super::context::{ExecContext, PipelineInfo};
use super::effects::Effects;
use super::errors::{OutOfMemory, Reason};
use super::hiding::Guards;
use super::input::{Writer, Writers, by_format, by_schema, compressed};
use super::plan::{Plan, Plans, ambiguous, plan_prelude, plan_without_value};
use super::step::StepConfig;
use crate::document::problem::ConfigError;
use crate::schema::SchemaRef;
use crate::wire::record::Headers;

pub struct Pipeline {
    pub info: Arc<PipelineInfo>,
    /// The index of the first step that reads the value. Those before it work on records of any format.
    pub(super) first_reader: usize,
    /// The plan of the key's rules, and of the steps before that.
    pub(super) prelude: Plan,
    /// The plan of the later steps, or their parts, that do not read the value.
    pub(super) for_tombstones: Plan,
    /// Whether any record needs a plan for its schema.
    pub(super) reads_value: bool,
    pub(super) plans: Plans,
    pub(super) writers: Writers,
    pub(super) guards: Guards,
    arrow_input: ArrowInput,
    connect_input: ConnectInput,
}

impl Pipeline {
    pub fn new(options: PipelineOptions, steps: &[StepConfig], environment: &Environment) -> Result<Self, ConfigError> {
        let mut headers = steps.iter().flat_map(|step| step.effects.named_headers());
        if let Some(name) = headers.find(|name| environment.framing.names_schema(name.as_bytes())) {
            let message = format!("the header `{name}` says how the record is decoded");
            return Err(ConfigError::about(&options.name, message, "leave it alone"));
        }
        let writers = Writers::new(&options)?;
        for source in steps.iter().filter_map(|step| environment.table(&step.effects.lookup()?.table)) {
            // A mistake in a table's schema file shows now, and not in each record.
            Writers::new(&PipelineOptions { input: source.input.clone(), ..options.clone() })?;
        }
        let first_reader = steps.iter().take_while(|step| !step.effects.reads_value()).count();
        let reads_value = first_reader < steps.len()
            || options.output.converts()
            || options.projection.is_some()
            || options.event_time.is_some()
            || options.row_schema.is_some();
        let needs_no_value = |effects: &Effects| !effects.reads_value() || effects.metadata().is_some();
        let later = (first_reader..steps.len()).filter(|index| needs_no_value(&steps[*index].effects));

        let connect_input = ConnectInput::new(&options, steps);
        let declared = steps.iter().map(|step| (step.on_error, step.effects.clone()));
        let info = Arc::new(PipelineInfo::new(options, environment, declared));
        let steps: Vec<_> = steps.iter().map(|step| step.step.clone()).collect();
        Ok(Self {
            first_reader,
            prelude: plan_prelude(&info, &steps, first_reader),
            for_tombstones: plan_without_value(&info, &steps, later),
            reads_value,
            plans: Plans::new(info.clone(), steps, first_reader),
            writers,
            guards: Guards::new(),
            arrow_input: ArrowInput::new(),
            connect_input,
            info,
        })
    }

    pub(super) fn run(&self, context: &mut ExecContext, mut selection: Vec<u32>) -> Result<(), OutOfMemory> {
        let options = &self.info.options;
        let is_tombstone = |context: &ExecContext, row: u32| context.row(row).record.value.is_none();
        if options.drop_tombstones {
            let tombstones: Vec<_> = selection.extract_if(.., |row| is_tombstone(context, *row)).collect();
            context.reject_all(&tombstones, self.info.tombstones_step(), &Reason::Dropped);
        }
        if !options.input.guards.is_empty() {
            self.guards.run(&self.writers, context, &mut selection)?;
        }
        self.prelude.run(context, None, &mut selection)?;
        if !self.reads_value {
            return Ok(());
        }
        if selection.iter().any(|row| is_tombstone(context, *row)) {
            let mut tombstones = selection.extract_if(.., |row| is_tombstone(context, *row)).collect();
            self.for_tombstones.run(context, None, &mut tombstones)?;
        }
        by_format(&options.input.formats, context, selection, |context, input, rows| {
            self.run_as(input, context, rows)
        })?;
        // What the caller of a projection does not keep cannot leak.
        if let Some(projection) = options.projection.as_ref().filter(|_| !context.hidden.is_empty()) {
            for row in context.rows.iter_mut() {
                row.record.headers = if projection.keeps_headers { row.record.headers } else { Headers::default() };
                row.record.key = row.record.key.filter(|_| projection.keeps_key);
            }
        }
        Ok(())
    }

    fn run_as(
        &self,
        input: InputFormat,
        context: &mut ExecContext,
        mut selection: Vec<u32>,
    ) -> Result<(), OutOfMemory> {
        let topic = &context.chain.topic;
        let catalog = context.catalog();
        match input {
            InputFormat::Arrow => {
                self.arrow_input.run(&self.plans, &self.for_tombstones, context, self.first_reader, &selection)
            }
            InputFormat::Registry => {
                let subject = context.value_subject();
                let inflated = compressed::inflate_values(context, &selection)?;
                for mut group in by_schema::values(context, self.first_reader, &selection) {
                    let registered = &group.writer.clone();
                    let plan_for = |indexes: &[u32]| {
                        self.plans.get(Writer { input, registered, indexes, subject, tagged_by: None }, topic, catalog)
                    };
                    if !group.candidates.is_empty() {
                        ambiguous::keep_agreed(context, self.first_reader, &mut group, plan_for)?;
                    }
                    self.run_plan(plan_for(&group.indexes), context, Some(group.named), group.rows)?;
                }
                inflated.restore(context);
                Ok(())
            }
            InputFormat::Json | InputFormat::Bytes | InputFormat::Rows => {
                for row in &selection {
                    context.rows[*row as usize].prefix_len = 0;
                }
                if input == InputFormat::Json {
                    let Self { plans, writers, for_tombstones, first_reader: first_step, .. } = self;
                    let stages = Stages { plans, writers, for_tombstones, first_step: *first_step };
                    self.connect_input.run(stages, context, &mut selection)?;
                }
                if selection.is_empty() {
                    return Ok(());
                }
                let registered = self.writers.get(input, &self.info.options.input, catalog);
                let plan = registered.and_then(|it| self.plans.get(Writer::unprefixed(input, &it), topic, catalog));
                self.run_plan(plan, context, None, selection)
            }
        }
    }

    fn run_plan(
        &self,
        plan: Result<Arc<Plan>, Reason>,
        context: &mut ExecContext,
        named: Option<SchemaRef>,
        mut selection: Vec<u32>,
    ) -> Result<(), OutOfMemory> {
        match plan {
            Ok(plan) => plan.run(context, named, &mut selection),
            Err(reason) => {
                context.reject_all(&selection, self.first_reader, &reason);
                Ok(())
            }
        }
    }
}
