//! Arrow input: each row of a record's stream passes the steps as if it were a record.
//!
//! The rows are encoded as Avro for that, so that every step works on them as on any other value.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray, new_empty_array};
use arrow::datatypes::{DataType, Fields};
use typed_arena::Arena;

use super::cache::Cache;
use super::group;
use super::hidden::leaks;
use super::outcome::{ErrorClass, Exit};
use super::output::Output;
use super::pack;
use super::plan::Plan;
use super::route::Writer;
use super::run::{Leaving, Row, Run};
use crate::codec::{self, CodecError, ipc};
use crate::config::{Action, InputFormat, Metadata, PipelineConfig};
use crate::operator::fit;
use crate::schema::arrow_type::whole_arrow_type;
use crate::schema::model::Schema;
use crate::schema::{Format, Parsed, Registered};
use crate::wire::record::Record;

/// What a row takes beside its datum, on its way through the steps.
const ROW_COST: usize = size_of::<Row>() + size_of::<Leaving>();

/// The schemas of the streams that one pipeline has seen.
pub struct Streams(Cache<Fields, Arc<Registered>>);

/// The step at which a record leaves, and how.
type Left = (usize, Exit);

impl Streams {
    pub fn new() -> Self {
        Self(Cache::new())
    }

    /// A record is dropped if all its rows are, and bad if any is.
    pub fn run(&self, run: &mut Run, alive: &[u32]) {
        for row in alive {
            if run.is_cramped {
                return;
            }
            if let Err((step, exit)) = self.run_one(run, *row) {
                run.leave(*row, step, exit);
            }
        }
    }

    fn run_one(&self, run: &mut Run, index: u32) -> Result<(), Left> {
        let (pipeline, outer) = (run.pipeline(), run.rows[index as usize]);
        let step = pipeline.first_reader;
        let unreadable = |run: &mut Run, error: CodecError| {
            run.is_cramped |= error == CodecError::OutOfMemory;
            (step, Exit::bad(ErrorClass::Decode, format!("the value is not a usable Arrow stream: {error}")))
        };
        let room = run.room;
        let table = ipc::read(outer.value(), room).map_err(|error| unreadable(run, error))?;
        // Steps reach the key and headers through the rows, and this stream has none.
        if table.num_rows() == 0 && pipeline.config.steps.iter().any(|step| edits_metadata(&step.action)) {
            pipeline.for_tombstones.run(run, None, &mut vec![index]);
        }
        let outer = run.rows[index as usize];
        let fields = table.schema().fields.clone();
        let registered = self.0.get_with(&fields, || {
            let model = Schema::of_arrow("Row", &fields);
            let weight = model.as_ref().map_or(0, Schema::weight) + fields.size();
            (Registered::new(None, model.map(|model| Parsed::One(model.with_format(Format::Avro)))), weight)
        });
        let schema = group::schema_at(&registered, &[]).map_err(|exit| (step, exit))?;
        let (datums, ends) = encode(&table, &schema, ROW_COST + copied_per_row(&pipeline.config, &outer.record), room)
            .map_err(|error| unreadable(run, error))?;
        let writer = Writer { input: InputFormat::Arrow, registered: &registered, indexes: &[], subject: None };
        let plan = pipeline.plan_for(writer, &run.chain.topic, run.origin.catalog).map_err(|exit| (step, exit))?;

        let starts = [0].iter().chain(&ends);
        let row = |(start, end): (&usize, &usize)| Row {
            record: Record { value: Some(&datums[*start..*end]), ..outer.record },
            datum: 0,
            changed: false,
            ..outer
        };
        let (arena, mut leavings) = (Arena::new(), Vec::new());
        let mut rows: Vec<_> = starts.zip(&ends).map(row).collect();
        let mut counts = run.chain.hidden_counts([rows.len()]);
        let mut inner = Run::new(run.chain, run.index, run.origin, &mut rows, &arena, room, &mut leavings);
        inner.hidden_counts = Some(&mut counts);
        let replacement = through(&plan, &mut inner, &table, outer.record);
        run.is_cramped |= inner.is_cramped;
        // Rows that became records have been judged, each with its own key and headers.
        if !matches!(replacement, Ok(Some((_, true)))) {
            run.hidden.add_to_row(index, &inner.hidden);
        }
        if let Some(own) = &mut run.hidden_counts {
            own.add(&[index], |_, own| own.iter_mut().zip(counts.of_batch(0)).for_each(|(sum, count)| *sum += count));
        }
        let Some((encoded, is_several)) = replacement? else { return Ok(()) };
        run.is_cramped |= encoded.len() > run.room;
        run.room = run.room.saturating_sub(encoded.len());
        let (encoded, row) = (&*run.arena.alloc(encoded), &mut run.rows[index as usize]);
        row.record = match Record::read(encoded, &mut 0) {
            Some(record) if !is_several => record,
            first => Record { value: Some(encoded), ..first.unwrap_or(row.record) },
        };
        (row.changed, row.is_several) = (true, is_several);
        Ok(())
    }
}

fn edits_metadata(action: &Action) -> bool {
    action.metadata().is_some() || matches!(action, Action::SelectHeaders(_))
}

/// How much of the record's key and headers the pipeline may copy for each row.
fn copied_per_row(config: &PipelineConfig, record: &Record) -> usize {
    let copies = |action: &Action| {
        matches!(action, Action::SetHeaders(_))
            || edits_metadata(action)
            || action.inputs().any(|input| Metadata::of(input).is_some())
    };
    let headers = record.headers.iter().map(|(key, value)| key.len() + value.map_or(0, <[u8]>::len));
    let size = record.key.map_or(0, <[u8]>::len) + headers.sum::<usize>();
    if config.output.converts() || config.steps.iter().any(|step| copies(&step.action)) { size } else { 0 }
}

/// The rows as datums, and where each ends.
fn encode(
    table: &RecordBatch,
    schema: &Arc<Schema>,
    row_cost: usize,
    room: usize,
) -> Result<(Vec<u8>, Vec<usize>), CodecError> {
    let room = room.checked_sub(table.num_rows().saturating_mul(row_cost)).ok_or(CodecError::OutOfMemory)?;
    let unusable = |why: String| CodecError::Undecodable(why.into());
    let values: ArrayRef = Arc::new(StructArray::from(table.clone()));
    let values = match table.num_columns() {
        0 => values,
        _ => arrow::compute::cast_with_options(
            &values,
            &whole_arrow_type(schema, schema.root).map_err(unusable)?,
            &ipc::EXACT,
        )
        .map_err(|_| CodecError::EncodeError("a value is out of range"))?,
    };
    let (encoder, mut datums, mut ends) = (codec::encoder(schema).map_err(unusable)?, Vec::new(), Vec::new());
    for row in 0..table.num_rows() {
        encoder.encode(&values, row, &mut datums).map_err(CodecError::EncodeError)?;
        ends.push(Some(datums.len()).filter(|end| *end <= room).ok_or(CodecError::OutOfMemory)?);
    }
    Ok((datums, ends))
}

/// The encoded records that take the stream's place, and whether they are its rows. `None` if it stays.
fn through(plan: &Plan, run: &mut Run, table: &RecordBatch, outer: Record) -> Result<Option<(Vec<u8>, bool)>, Left> {
    let (mut alive, step) = (Vec::from_iter(0..run.rows.len() as u32), run.pipeline().output_step());
    plan.run_steps(run, None, &mut alive);
    // A stream can hold values that no row shows, in a dictionary or under a null.
    let is_same = plan.passes.iter().all(|pass| !pass.writes)
        && alive.len() == run.rows.len()
        && run.rows.iter().all(|row| !row.changed);
    let mut stream = None;
    match &plan.output {
        Output::Arrow(_) if is_same => return Ok(None),
        // No step has dropped an empty stream, and a pipeline that cannot drop does not renumber.
        Output::Arrow(reader) if run.rows.is_empty() => stream = Some(new_empty_array(&reader.data_type)),
        Output::AsItCame if run.rows.is_empty() => {
            stream = Some(new_empty_array(&DataType::Struct(table.schema_ref().fields.clone())))
        }
        Output::Arrow(reader) => stream = reader.read(run, &mut alive),
        // A step refuses every row.
        Output::AsItCame => {}
        _ if !run.is_last() => {
            return Err((
                step,
                Exit::bad(ErrorClass::Unsupported, "a pipeline that makes records of Arrow rows must be the last"),
            ));
        }
        output => {
            leaks::reject_among(run, &mut alive);
            output.run(run, &mut alive);
        }
    }
    let first = |is_wanted: fn(&Exit) -> bool| run.leavings.iter().find(|leaving| is_wanted(&leaving.exit));
    let waiting = first(|exit| matches!(exit, Exit::Waiting(_)));
    let dropped = || run.leavings.last().filter(|_| alive.is_empty());
    if let Some(leaving) = waiting.or_else(|| first(|exit| matches!(exit, Exit::Bad(_)))).or_else(dropped) {
        return Err((leaving.step, leaving.exit.clone()));
    }
    let (mut records, mut encoded) = (alive.iter().map(|row| run.rows[*row as usize].record), Vec::new());
    match &stream {
        Some(values) => {
            let stream = rewrite(run, values, table).map_err(|exit| (step, exit))?;
            Record { value: Some(&stream), ..records.next().unwrap_or(outer) }.write(&mut encoded)
        }
        None if alive.is_empty() => return Err((step, Exit::Dropped)),
        // Each has its own copy of the key and headers.
        None => {
            for record in records {
                record.write(&mut encoded);
                if encoded.len() > run.room {
                    break;
                }
            }
        }
    }
    Ok(Some((encoded, stream.is_none())))
}

/// Columns get back the types that they came with. Numbers must fit those; others keep a wider type if they do not.
fn rewrite(run: &Run, values: &ArrayRef, original: &RecordBatch) -> Result<Vec<u8>, Exit> {
    let restore = |(name, column): (String, ArrayRef)| {
        let before = original.column_by_name(&name).map(|before| before.data_type());
        let before = before.filter(|before| ipc::has_same_fields(before, column.data_type()));
        match before.and_then(|before| fit(column.clone(), before)) {
            None if before.is_some_and(DataType::is_numeric) && column.data_type().is_numeric() => {
                Err(Exit::bad(ErrorClass::Expression, "a number does not fit its column of the Arrow stream"))
            }
            fitted => Ok((name, fitted.unwrap_or(column))),
        }
    };
    let unwritable = |_| Exit::bad(ErrorClass::Unsupported, "the value cannot be written as Arrow");
    let columns: Vec<_> =
        pack::columns(values).map_err(unwritable)?.into_iter().map(restore).collect::<Result<_, _>>()?;
    let table = pack::table(columns.into_iter(), values.len()).map_err(unwritable)?;
    ipc::write(&table, run.pipeline().config.output.compression).map_err(unwritable)
}
