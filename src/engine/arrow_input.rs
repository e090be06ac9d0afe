//! Arrow input: each row of a record's stream passes the steps as if it were a record.
//!
//! The rows are encoded as Avro for that, so that every step works on them as on any other value.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray, new_empty_array};
use arrow::datatypes::{DataType, Fields};

use super::adapt::checked_cast;
use super::config::InputFormat;
use super::context::{Arena, Cache, ExecContext, PipelineInfo, Scope};
use super::effects::{Effects, Metadata};
use super::errors::{ErrorClass, OutOfMemory, Reason, Rejection};
use super::hiding::leaks;
use super::input::{Writer, lookup};
use super::output::{self, Output};
use super::plan::{Plan, Plans};
use super::record::Row;
use crate::codec::{self, CodecError, ipc};
use crate::schema::arrow_type::whole_arrow_type;
use crate::schema::model::Schema;
use crate::schema::{Format, Parsed, Registered};
use crate::wire::record::Record;

/// The bytes that a row takes in addition to its datum while the steps run.
const ROW_COST: usize = size_of::<Row>() + size_of::<Rejection>();

/// The schemas of the streams that one pipeline has seen.
pub struct ArrowInput(Cache<Fields, Arc<Registered>>);

/// Why the record that holds a stream does not pass.
enum StreamError {
    /// The record is rejected at this step.
    Rejected(usize, Reason),
    OutOfMemory,
}

impl From<OutOfMemory> for StreamError {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

/// The replacement for a record that holds a stream.
enum Replacement {
    Unchanged,
    /// One encoded record, with a new stream.
    Stream(Vec<u8>),
    /// An encoded record for each row.
    Records(Vec<u8>),
}

impl ArrowInput {
    pub fn new() -> Self {
        Self(Cache::new())
    }

    /// Runs the selected records from `step` on. A record is dropped if all its rows are, and bad if any is.
    pub fn run(
        &self,
        plans: &Plans,
        without_value: &Plan,
        context: &mut ExecContext,
        step: usize,
        selection: &[u32],
    ) -> Result<(), OutOfMemory> {
        for row in selection {
            match self.run_one(plans, without_value, context, step, *row) {
                Ok(()) => {}
                Err(StreamError::Rejected(step, reason)) => context.reject(*row, step, reason),
                Err(StreamError::OutOfMemory) => return Err(OutOfMemory),
            }
        }
        Ok(())
    }

    fn run_one(
        &self,
        plans: &Plans,
        without_value: &Plan,
        context: &mut ExecContext,
        step: usize,
        index: u32,
    ) -> Result<(), StreamError> {
        let pipeline = context.pipeline();
        let budget = context.scope.budget;
        let rejected = |reason| StreamError::Rejected(step, reason);
        let unreadable = |error: CodecError| match error {
            CodecError::OutOfMemory => StreamError::OutOfMemory,
            _ => {
                rejected(Reason::error(ErrorClass::Decode, format!("the value is not a usable Arrow stream: {error}")))
            }
        };
        let table = ipc::read(context.row(index).value(), budget).map_err(unreadable)?;
        // Steps reach the key and headers through the rows, and this stream has none.
        if table.num_rows() == 0 && pipeline.steps.iter().any(|step| step.effects.edits_metadata()) {
            without_value.run(context, None, &mut vec![index])?;
        }
        let outer = *context.row(index);
        let registered = self.writer(&table.schema().fields);
        let schema = lookup::schema_at(&registered, &[]).map_err(rejected)?;
        let row_cost = ROW_COST + copied_per_row(pipeline, &outer.record);
        let (datums, ends) = encode(&table, &schema, row_cost, budget).map_err(unreadable)?;
        let writer = Writer { indexes: &[], ..Writer::unprefixed(InputFormat::Arrow, &registered) };
        let plan = plans.get(writer, &context.chain.topic, context.catalog()).map_err(rejected)?;

        let row = |(start, end): (&usize, &usize)| Row {
            record: Record { value: Some(&datums[*start..*end]), ..outer.record },
            prefix_len: 0,
            is_changed: false,
            ..outer
        };
        let arena = Arena::new();
        let mut rows: Vec<_> = [0].iter().chain(&ends).zip(&ends).map(row).collect();
        let mut rejections = Vec::new();
        let mut counts = context.chain.hidden_counts([rows.len()]);
        let scope = Scope { request: context.scope.request, arena: &arena, budget };
        let mut inner = ExecContext::new(context.chain, context.index, scope, &mut rows, &mut rejections);
        inner.hidden_counts = Some(&mut counts);
        let replacement = run_rows(&plan, &mut inner, &table, outer.record);
        // Rows that became records have been judged, each with its own key and headers.
        if !matches!(replacement, Ok(Replacement::Records(_))) {
            context.hidden.add_to_row(index, &inner.hidden);
        }
        if let Some(own) = &mut context.hidden_counts {
            own.add(&[index], |_, sums| {
                for (sum, count) in sums.iter_mut().zip(counts.of_batch(0)) {
                    *sum += count;
                }
            });
        }
        Ok(replace(context, index, replacement?)?)
    }

    fn writer(&self, fields: &Fields) -> Arc<Registered> {
        self.0.get_with(fields, || {
            let model = Schema::of_arrow("Row", fields);
            let weight = model.as_ref().map_or(0, Schema::weight) + fields.size();
            (Registered::new(None, model.map(|model| Parsed::One(model.with_format(Format::Avro)))), weight)
        })
    }
}

fn replace(context: &mut ExecContext, index: u32, replacement: Replacement) -> Result<(), OutOfMemory> {
    let is_several = matches!(replacement, Replacement::Records(_));
    let (Replacement::Stream(encoded) | Replacement::Records(encoded)) = replacement else { return Ok(()) };
    context.scope.budget = context.scope.budget.checked_sub(encoded.len()).ok_or(OutOfMemory)?;
    let encoded = &*context.scope.arena.alloc(encoded);
    let row = &mut context.rows[index as usize];
    row.record = match Record::read(encoded, &mut 0) {
        Some(record) if !is_several => record,
        first => Record { value: Some(encoded), ..first.unwrap_or(row.record) },
    };
    row.is_changed = true;
    row.is_several = is_several;
    Ok(())
}

/// Returns how much of the record's key and headers the pipeline may copy for each row.
fn copied_per_row(pipeline: &PipelineInfo, record: &Record) -> usize {
    let copies = |effects: &Effects| {
        effects.writes_metadata()
            || effects.edits_metadata()
            || effects.inputs().any(|input| Metadata::of(input).is_some())
    };
    let headers = record.headers.iter().map(|(key, value)| key.len() + value.map_or(0, <[u8]>::len));
    let size = record.key.map_or(0, <[u8]>::len) + headers.sum::<usize>();
    if pipeline.options.output.converts() || pipeline.steps.iter().any(|step| copies(&step.effects)) { size } else { 0 }
}

/// Encodes the rows as datums. Returns those, and where each ends.
fn encode(
    table: &RecordBatch,
    schema: &Arc<Schema>,
    row_cost: usize,
    budget: usize,
) -> Result<(Vec<u8>, Vec<usize>), CodecError> {
    let budget = budget.checked_sub(table.num_rows().saturating_mul(row_cost)).ok_or(CodecError::OutOfMemory)?;
    let unusable = |why: String| CodecError::Undecodable(why.into());
    let mut values: ArrayRef = Arc::new(StructArray::from(table.clone()));
    if table.num_columns() > 0 {
        let data_type = whole_arrow_type(schema, schema.root).map_err(unusable)?;
        values = arrow::compute::cast_with_options(&values, &data_type, &ipc::EXACT_CAST)
            .map_err(|_| CodecError::Encode("a value is out of range"))?;
    }
    let encoder = codec::encoder(schema).map_err(unusable)?;
    let mut datums = Vec::new();
    let mut ends = Vec::new();
    for row in 0..table.num_rows() {
        encoder.encode(&values, row, &mut datums).map_err(CodecError::Encode)?;
        if datums.len() > budget {
            return Err(CodecError::OutOfMemory);
        }
        ends.push(datums.len());
    }
    Ok((datums, ends))
}

/// Runs a stream's rows through the plan.
fn run_rows(
    plan: &Plan,
    context: &mut ExecContext,
    table: &RecordBatch,
    outer: Record,
) -> Result<Replacement, StreamError> {
    let step = context.pipeline().output_step();
    let mut selection = Vec::from_iter(0..context.rows.len() as u32);
    plan.run_steps(context, None, &mut selection)?;
    // A stream can hold values that no row shows, in a dictionary or under a null.
    let is_same = plan.passes.iter().all(|pass| pass.after_writes.is_empty())
        && selection.len() == context.rows.len()
        && context.rows.iter().all(|row| !row.is_changed);
    let stream = match &plan.output {
        Output::Arrow(_) if is_same => return Ok(Replacement::Unchanged),
        // No step has dropped an empty stream, and a pipeline that cannot drop does not renumber.
        Output::Arrow(reader) if context.rows.is_empty() => Some(new_empty_array(&reader.data_type)),
        Output::Unchanged if context.rows.is_empty() => {
            Some(new_empty_array(&DataType::Struct(table.schema_ref().fields.clone())))
        }
        Output::Arrow(reader) => reader.read(context, &mut selection)?.pop().map(|values| values.array),
        // A step rejects every row.
        Output::Unchanged => None,
        _ if !context.is_last() => {
            let why = "a pipeline that makes records of Arrow rows must be the last";
            return Err(StreamError::Rejected(step, Reason::error(ErrorClass::Unsupported, why)));
        }
        output => {
            leaks::reject_among(context, &mut selection)?;
            output.run(context, None, &mut selection)?;
            None
        }
    };
    let first = |is_wanted: fn(&Reason) -> bool| context.rejections.iter().find(|it| is_wanted(&it.reason));
    let waiting = first(|reason| matches!(reason, Reason::Waiting(_)));
    let bad = || first(|reason| matches!(reason, Reason::Error(_)));
    let last_dropped = || context.rejections.last().filter(|_| selection.is_empty());
    if let Some(rejection) = waiting.or_else(bad).or_else(last_dropped) {
        return Err(StreamError::Rejected(rejection.at.step, rejection.reason.clone()));
    }

    let mut records = selection.iter().map(|row| context.row(*row).record);
    let mut encoded = Vec::new();
    if let Some(values) = stream {
        let stream = write_stream(context, &values, table).map_err(|reason| StreamError::Rejected(step, reason))?;
        Record { value: Some(&stream), ..records.next().unwrap_or(outer) }.write(&mut encoded);
        return Ok(Replacement::Stream(encoded));
    }
    if selection.is_empty() {
        return Err(StreamError::Rejected(step, Reason::Dropped));
    }
    // Each record has its own copy of the key and headers.
    for record in records {
        record.write(&mut encoded);
        OutOfMemory::check(encoded.len(), context.scope.budget)?;
    }
    Ok(Replacement::Records(encoded))
}

/// Writes a stream whose columns have the types that they came with. Numbers must fit those; others keep a wider type
/// if they do not.
fn write_stream(context: &ExecContext, values: &ArrayRef, original: &RecordBatch) -> Result<Vec<u8>, Reason> {
    let restore = |(name, column): (String, ArrayRef)| {
        let before = original.column_by_name(&name).map(|before| before.data_type());
        let before = before.filter(|before| ipc::has_same_fields(before, column.data_type()));
        match before.and_then(|before| checked_cast(column.clone(), before)) {
            None if before.is_some_and(DataType::is_numeric) && column.data_type().is_numeric() => {
                Err(Reason::error(ErrorClass::Expression, "a number does not fit its column of the Arrow stream"))
            }
            cast => Ok((name, cast.unwrap_or(column))),
        }
    };
    let unwritable = |_| output::arrow::unwritable();
    let columns = output::arrow::columns(values).map_err(unwritable)?;
    let columns: Vec<_> = columns.into_iter().map(restore).collect::<Result<_, _>>()?;
    let table = output::arrow::table(columns.into_iter(), values.len()).map_err(unwritable)?;
    ipc::write(&table, context.pipeline().options.output.compression).map_err(unwritable)
}
