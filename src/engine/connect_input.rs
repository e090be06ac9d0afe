//! Values in Kafka Connect's wrapper: the steps run without the embedded schema, which is then put back.

use std::sync::Arc;

use super::config::{InputFormat, OutputFormat, PipelineOptions, Register};
use super::context::ExecContext;
use super::effects::{Columns, Root};
use super::errors::{ErrorClass, OutOfMemory, Reason};
use super::input::embedded::{self, Wrapped};
use super::input::{Writer, Writers};
use super::plan::{Plan, Plans};
use super::step::StepConfig;
use crate::codec::json::{Wrapper, schema_member};
use crate::framing::Part;
use crate::path::Pattern;
use crate::schema::connect::{PAYLOAD, SCHEMA};

const NULL: &[u8] = b"null";

/// What the steps see of a value that has a wrapper.
#[derive(Clone, Copy, PartialEq, Eq)]
enum View {
    Payload,
    /// The wrapper, with null for its schema.
    Wrapper,
}

pub struct ConnectInput {
    /// `None` if the pipeline takes a wrapper for any other JSON.
    view: Option<View>,
    /// Whether the embedded schema gives the types. A node that stores whole rows needs one schema for all.
    is_typed: bool,
    keeps_wrapper: bool,
}

/// The parts of a pipeline that the values pass.
#[derive(Clone, Copy)]
pub struct Stages<'p> {
    pub plans: &'p Plans,
    pub writers: &'p Writers,
    pub for_tombstones: &'p Plan,
    /// The step at which a value is rejected if it has no plan.
    pub first_step: usize,
}

impl ConnectInput {
    pub fn new(options: &PipelineOptions, steps: &[StepConfig]) -> Self {
        let PipelineOptions { input, output, projection, .. } = options;
        let is_typed = projection.as_ref().is_none_or(|projection| projection.row_columns.is_none());
        let keeps_wrapper =
            is_typed && output.register != Register::Latest && matches!(output.format, None | Some(OutputFormat::Json));
        let mut changed = steps.iter().flat_map(|step| step.effects.changed());
        let is_recognised = keeps_wrapper && !input.has_json_schema() && !changed.any(|it| takes_wrapper_apart(&it));
        let view = if input.envelope.is_some() { Some(View::Payload) } else { is_recognised.then_some(View::Wrapper) };
        Self { view, is_typed, keeps_wrapper }
    }

    /// Runs the rows that have a wrapper, and takes them out of the selection.
    #[inline]
    pub fn run(&self, stages: Stages, context: &mut ExecContext, selection: &mut Vec<u32>) -> Result<(), OutOfMemory> {
        let Some(view) = self.view else { return Ok(()) };
        let mut wrapped = Wrapped::extract(context, Part::Value, selection);
        for (text, mut rows) in std::mem::take(&mut wrapped.groups) {
            if view == View::Payload {
                let has_null = |row: &mut u32| context.row(*row).value()[wrapped.of(*row).payload.clone()] == *NULL;
                let tombstones = rows.extract_if(.., has_null).collect();
                self.run_tombstones(stages, context, tombstones)?;
            }
            match self.plan(view, text, stages, context) {
                Ok(Some(plan)) => self.run_group(view, &plan, context, &wrapped, &rows)?,
                Ok(None) => {
                    selection.extend(rows);
                    selection.sort_unstable();
                }
                Err(reason) => context.reject_all(&rows, stages.first_step, &reason),
            }
        }
        Ok(())
    }

    /// Returns the plan for the values that have this schema, or `None` if they are not Connect's after all.
    fn plan(
        &self,
        view: View,
        text: &[u8],
        stages: Stages,
        context: &ExecContext,
    ) -> Result<Option<Arc<Plan>>, Reason> {
        let input = &context.pipeline().options.input;
        let configured = stages.writers.get(InputFormat::Json, input, context.catalog())?;
        let registered = match (view, embedded::schema(text, view == View::Wrapper)) {
            (View::Payload, _) if text == NULL || !self.is_typed => configured.clone(),
            (_, Ok(registered)) => registered,
            (View::Wrapper, Err(_)) => return Ok(None),
            (View::Payload, Err(why)) => {
                return Err(Reason::error(ErrorClass::Schema, format!("the embedded schema cannot be used: {why}")));
            }
        };
        let tagged_by = input.schema_file.is_some().then_some(&configured);
        let writer = Writer { tagged_by, ..Writer::unprefixed(InputFormat::Json, &registered) };
        stages.plans.get(writer, &context.chain.topic, context.catalog()).map(Some)
    }

    /// Runs the rows whose payload is null. Connect writes a tombstone so if it has a schema.
    fn run_tombstones(&self, stages: Stages, context: &mut ExecContext, mut rows: Vec<u32>) -> Result<(), OutOfMemory> {
        let pipeline = context.pipeline();
        if pipeline.options.drop_tombstones || pipeline.options.event_time.is_some() {
            context.reject_all(&rows, pipeline.tombstones_step(), &Reason::Dropped);
            return Ok(());
        }
        stages.for_tombstones.run(context, None, &mut rows)?;
        for row in rows.into_iter().filter(|_| !self.keeps_wrapper) {
            let row = &mut context.rows[row as usize];
            row.record.value = None;
            row.is_changed = true;
        }
        Ok(())
    }

    fn run_group(
        &self,
        view: View,
        plan: &Plan,
        context: &mut ExecContext,
        wrapped: &Wrapped,
        rows: &[u32],
    ) -> Result<(), OutOfMemory> {
        let originals = Vec::from_iter(rows.iter().map(|row| context.row(*row).value()));
        let datums = unwrap(view, context, wrapped, rows);
        let rejected_before = context.rejections.len();
        plan.run(context, None, &mut rows.to_vec())?;

        // A diverted record leaves at its step, with the shape that it had there.
        let mut left_at = vec![None; context.rows.len()];
        for rejection in
            context.rejections[rejected_before..].iter().filter(|it| matches!(it.reason, Reason::Diverted(_)))
        {
            left_at[rejection.row as usize] = Some(rejection.at.step);
        }
        let mut encoded = Vec::new();
        let mut spans = Vec::new();
        for ((row, original), datum) in rows.iter().zip(originals).zip(datums) {
            let left_at = left_at[*row as usize];
            if left_at.is_none() && !self.keeps_wrapper && !context.is_rejected(*row) {
                continue;
            }
            let schema = plan.notes.embedded_schema_before(left_at.unwrap_or(usize::MAX));
            let value = context.row(*row).value();
            if left_at.is_none() && context.is_rejected(*row) || schema.is_none() && std::ptr::eq(value, datum) {
                context.rows[*row as usize].record.value = Some(original);
                continue;
            }
            let start = encoded.len();
            wrap(view, original, wrapped.of(*row), schema, value, &mut encoded);
            OutOfMemory::check(encoded.len(), context.scope.budget)?;
            spans.push((*row, start..encoded.len()));
        }
        context.replace(Part::Value, encoded, spans);
        Ok(())
    }
}

/// Returns whether a step changes the embedded schema by name, or keeps just the payload.
fn takes_wrapper_apart(columns: &Columns) -> bool {
    let starts_at_schema = |path: &Pattern| path.leading_names().first().is_some_and(|name| name == SCHEMA);
    match columns {
        Columns::Path(Root::Value, path) => starts_at_schema(path),
        Columns::AllBut(Root::Value, kept) => {
            !kept.iter().any(|path| path.text == SCHEMA)
                && kept.iter().any(|path| starts_at_schema(path) || path.text == PAYLOAD)
        }
        _ => false,
    }
}

/// Gives the rows the values that the steps see, and returns those.
fn unwrap<'a>(view: View, context: &mut ExecContext<'_, 'a>, wrapped: &Wrapped, rows: &[u32]) -> Vec<&'a [u8]> {
    let mut without_schemas = Vec::new();
    let mut spans = Vec::new();
    for row in rows.iter().filter(|_| view == View::Wrapper) {
        let value = context.row(*row).value();
        let schema = &wrapped.of(*row).schema;
        let start = without_schemas.len();
        for part in [&value[..schema.start], NULL, &value[schema.end..]] {
            without_schemas.extend_from_slice(part);
        }
        spans.push(start..without_schemas.len());
    }
    let without_schemas = &*context.scope.arena.alloc(without_schemas);
    let unwrap_row = |(index, row): (usize, &u32)| {
        let own = &mut context.rows[*row as usize];
        let datum = match view {
            View::Payload => &own.value()[wrapped.of(*row).payload.clone()],
            View::Wrapper => &without_schemas[spans[index].clone()],
        };
        own.record.value = Some(datum);
        datum
    };
    rows.iter().enumerate().map(unwrap_row).collect()
}

/// Appends a value with the `datum` that the steps have left, and with the new `schema` if it has one.
fn wrap(view: View, original: &[u8], wrapper: &Wrapper, schema: Option<&str>, datum: &[u8], out: &mut Vec<u8>) {
    let schema = schema.map_or(&original[wrapper.schema.clone()], str::as_bytes);
    let (outer, mut parts) = match view {
        View::Payload => (original, vec![(wrapper.schema.clone(), schema), (wrapper.payload.clone(), datum)]),
        View::Wrapper => (datum, Vec::from_iter(schema_member(datum).map(|null| (null, schema)))),
    };
    parts.sort_by_key(|(range, _)| range.start);
    let mut copied = 0;
    for (range, part) in parts {
        out.extend_from_slice(&outer[copied..range.start]);
        out.extend_from_slice(part);
        copied = range.end;
    }
    out.extend_from_slice(&outer[copied..]);
}
