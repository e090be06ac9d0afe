//! The operator behind a source that reads a table. It turns each record into the change that it makes.
//!
//! A key's latest record is stored under that key, in the slot that reads it. An entry with no body deletes its key.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Fields};
use serde_json::{Value, json};

use super::api::{
    Bound, Emits, Emitted, Entry, InputBatch, Keeps, MergeOutcome, Operator, OperatorEffects, OperatorInput,
    OperatorOutput, OperatorTask, Outbox, OutputColumns, Selected, StateTypes, Surroundings, Withdrawals, all_columns,
    nullable, read,
};
use super::state::KeptRecord;
use crate::engine::Description;
use crate::store::encoding::CorruptState;
use crate::store::{self, Store};

/// The kind of a record's key in the store.
const RECORD: u8 = b'k';

/// The operation of a change event.
const OPERATION: &str = "__op";

#[derive(Debug, Default)]
pub struct TableOperator {
    keeps_bytes: bool,
    has_change_events: bool,
}

impl Operator for TableOperator {
    fn effects(&self) -> OperatorEffects {
        let input = OperatorInput {
            values: Vec::from_iter(self.has_change_events.then(|| read::column(OPERATION))),
            keeps: if self.keeps_bytes { Keeps::Bytes } else { Keeps::Columns(String::new()) },
            keeps_key: true,
            keeps_headers: true,
            withdrawals: Withdrawals::Keys,
            ..Default::default()
        };
        OperatorEffects {
            inputs: vec![input],
            output: OperatorOutput::Unchanged,
            window: None,
            shuffles: false,
            has_watermark: false,
            emits: Emits::Changes,
        }
    }

    fn bind(self: Arc<Self>, surroundings: &Surroundings) -> Bound {
        let feed = &surroundings.feeds[0];
        Ok(Arc::new(Self { keeps_bytes: feed.has_source_format, has_change_events: feed.has_change_events }))
    }

    fn fingerprint(&self) -> Value {
        json!(["table", self.keeps_bytes, self.has_change_events])
    }

    fn infer_types(&self, sides: &[Vec<Description>]) -> Result<StateTypes, String> {
        let columns = (!self.keeps_bytes).then(|| all_columns(&sides[0], "a table")).transpose()?;
        let values = Fields::from_iter(self.has_change_events.then(|| nullable(OPERATION, DataType::Utf8)));
        Ok(StateTypes { keys: Fields::empty(), sides: columns.into_iter().chain([values]).collect() })
    }

    fn output_columns(&self, types: &StateTypes) -> Result<OutputColumns, String> {
        Ok(OutputColumns { value: if self.keeps_bytes { Fields::empty() } else { types.sides[0].clone() }, key: None })
    }

    fn start(&self, number: u16, _: &StateTypes, _: &Store) -> Result<Box<dyn OperatorTask>, CorruptState> {
        Ok(Box::new(TableTask { prefix: store::prefix(RECORD, number) }))
    }
}

struct TableTask {
    prefix: [u8; 3],
}

impl OperatorTask for TableTask {
    fn partial(
        &mut self,
        batch: &InputBatch,
        selection: &[Selected],
        outbox: &mut Outbox,
    ) -> Result<u64, CorruptState> {
        let operations = batch.values.first().and_then(|column| column.as_string_opt::<i32>());
        let is_delete = |index: usize| operations.is_some_and(|all| all.is_valid(index) && all.value(index) == "d");
        let mut dropped = 0;
        let mut body = Vec::new();
        for selected in selection {
            let row = &batch.rows[selected.row as usize];
            let Some(key) = row.record.key else {
                dropped += 1;
                continue;
            };
            body.clear();
            if !selected.withdraws && !is_delete(selected.index as usize) {
                KeptRecord::write(row, &mut body);
            }
            outbox.push(&[], key, &body);
        }
        // A stream's rows that are read next must find these.
        outbox.close_all();
        Ok(dropped)
    }

    fn merge<'e>(
        &mut self,
        (key, body): Entry<'e>,
        _: i64,
        store: &mut Store,
        out: &mut Emitted,
    ) -> Result<MergeOutcome<'e>, CorruptState> {
        let key = [&self.prefix[..], key].concat();
        if let Some(old) = store.get(&key) {
            KeptRecord::read(&old)?.emit(true, out);
        }
        let new = Some(body).filter(|body| !body.is_empty());
        if let Some(new) = new {
            KeptRecord::read(new)?.emit(false, out);
        }
        store.put(&key, new);
        Ok(MergeOutcome::Done)
    }
}
