//! The operator `dedup`.
//!
//! An entry's key is the row's partition (0 if it is shuffled) and its key. Its body is whether that key has a null, and
//! the record. The store has, under the same key, the times of the rows that have passed. A timer evicts each.

use std::sync::Arc;

use arrow::datatypes::Fields;
use serde_json::{Value, json};
use smallvec::SmallVec;

use super::api::read::{self, stateful_keys};
use super::api::{
    Bound, Delay, Emits, Emitted, Entry, InputBatch, Keeps, LateEntry, MergeOutcome, Operator, OperatorEffects,
    OperatorInput, OperatorKind, OperatorOutput, OperatorTask, Outbox, OutputColumns, ReadOperator, Selected,
    StateTypes, Surroundings, Window, all_columns, fingerprint_of, key_types,
};
use super::state::{KeptRecord, Timers};
use crate::document::Table;
use crate::document::declare::declare_table;
use crate::engine::Description;
use crate::engine::config::NamedExpr;
use crate::store::encoding::{CorruptState, Reader};
use crate::store::{self, Store};
use crate::wire::varint;

/// The kind of a key's times in the store.
const SEEN: u8 = b'd';

declare_table! {
    mod keys {
        /// Passes the first row of each key unchanged, and drops its repeats.
        dedup: dedup_keys::TABLE,
    }
}

declare_table! {
    mod dedup_keys + stateful_keys {
        /// What makes rows the same: a SQL expression, or a list of them.
        key: List(&Text) => Required("id"),
        /// A row is a repeat if its time is less than this from that of a row which has passed.
        within: Scalar => Required("1h"),
    }
}

pub const KIND: OperatorKind =
    OperatorKind { key: keys::dedup, read: |item| ReadOperator::OfNode(item.table().as_ref().and_then(read)) };

#[derive(Debug, Clone)]
struct Dedup {
    keys: Vec<NamedExpr>,
    window: Window,
    shuffles: bool,
    keeps_bytes: bool,
}

fn read(table: &Table) -> Option<Arc<dyn Operator>> {
    let keys = table.require(dedup_keys::key).and_then(|item| item.list(|item| read::named_expression("key", item)));
    let window = read::window(table, table.require(dedup_keys::within), false);
    let shuffles = table.flag(stateful_keys::shuffle);
    let mut keys = keys?;
    for (number, key) in (1..).zip(&mut keys).skip(1) {
        key.name = format!("key {number}");
    }
    Some(Arc::new(Dedup { keys, window: window?, shuffles, keeps_bytes: false }))
}

impl Operator for Dedup {
    fn effects(&self) -> OperatorEffects {
        let input = OperatorInput {
            keys: self.keys.clone(),
            keeps: if self.keeps_bytes { Keeps::Bytes } else { Keeps::Columns(String::new()) },
            keeps_key: true,
            keeps_headers: true,
            ..Default::default()
        };
        OperatorEffects {
            inputs: vec![input],
            output: OperatorOutput::Unchanged,
            window: Some(self.window),
            shuffles: self.shuffles,
            has_watermark: true,
            emits: Emits::Rows,
        }
    }

    fn bind(self: Arc<Self>, surroundings: &Surroundings) -> Bound {
        Ok(Arc::new(Self { keeps_bytes: surroundings.feeds[0].has_source_format, ..(*self).clone() }))
    }

    fn fingerprint(&self) -> Value {
        let keys = self.keys.iter().map(fingerprint_of).collect::<Value>();
        json!(["dedup", keys, [self.window.size, self.window.grace], [self.shuffles, self.keeps_bytes]])
    }

    fn infer_types(&self, sides: &[Vec<Description>]) -> Result<StateTypes, String> {
        let columns =
            if self.keeps_bytes { Fields::empty() } else { all_columns(&sides[0], "merged with other rows")? };
        Ok(StateTypes { keys: key_types(&self.keys, &sides[0])?, sides: vec![columns] })
    }

    fn output_columns(&self, types: &StateTypes) -> Result<OutputColumns, String> {
        Ok(OutputColumns { value: types.sides[0].clone(), key: None })
    }

    fn start(&self, number: u16, _: &StateTypes, _: &Store) -> Result<Box<dyn OperatorTask>, CorruptState> {
        let Self { window, shuffles, .. } = *self;
        Ok(Box::new(DedupTask { prefix: store::prefix(SEEN, number), window, shuffles, timers: Timers::new(number) }))
    }
}

struct DedupTask {
    prefix: [u8; 3],
    window: Window,
    shuffles: bool,
    timers: Timers,
}

type Times = SmallVec<[i64; 4]>;

fn stored_times(store: &Store, key: &[u8]) -> Result<Times, CorruptState> {
    let stored = store.get(key).unwrap_or_default();
    let mut reader = Reader(&stored);
    std::iter::from_fn(|| reader.appended_long().transpose()).collect()
}

fn save_times(store: &mut Store, key: &[u8], times: &[i64]) {
    let mut value = Vec::new();
    times.iter().for_each(|time| varint::write(&mut value, *time));
    store.put(key, (!times.is_empty()).then_some(&value));
}

impl OperatorTask for DedupTask {
    fn delay(&self, time: i64, now: i64) -> Delay {
        if time.saturating_add(self.window.grace) < now { Delay::Late } else { Delay::OnTime }
    }

    fn partial(
        &mut self,
        batch: &InputBatch,
        selection: &[Selected],
        outbox: &mut Outbox,
    ) -> Result<u64, CorruptState> {
        let mut key = Vec::new();
        let mut body = Vec::new();
        for selected in selection {
            let row = &batch.rows[selected.row as usize];
            key.clear();
            varint::write(&mut key, if self.shuffles { 0 } else { row.partition.into() });
            key.extend_from_slice(batch.keys.get(selected.index as usize));
            body.clear();
            body.push(batch.keys.has_null(selected.index as usize).into());
            KeptRecord::write(row, &mut body);
            outbox.push(&key, &key, &body);
        }
        Ok(0)
    }

    fn merge<'e>(
        &mut self,
        (name, body): Entry<'e>,
        watermark: i64,
        store: &mut Store,
        out: &mut Emitted,
    ) -> Result<MergeOutcome<'e>, CorruptState> {
        let (has_null_key, record) = body.split_first().ok_or(CorruptState)?;
        let record = KeptRecord::read(record)?;
        let time = record.row.time;
        if self.delay(time, watermark) == Delay::Late {
            return Ok(MergeOutcome::Late(LateEntry { rows: 1, dead_letter: &[] }));
        }
        if *has_null_key == 0 {
            let key = [&self.prefix[..], name].concat();
            let mut times = stored_times(store, &key)?;
            if times.iter().any(|passed| passed.abs_diff(time) < self.window.size as u64) {
                out.dropped += 1;
                return Ok(MergeOutcome::Done);
            }
            times.push(time);
            save_times(store, &key, &times);
            self.timers.set(store, time, name);
        }
        record.emit(false, out);
        Ok(MergeOutcome::Done)
    }

    fn emit(&mut self, watermark: i64, store: &mut Store, _: &mut Emitted) -> Result<bool, CorruptState> {
        // A time can go once the latest row that could repeat it would be late.
        let reach = self.window.size + self.window.grace;
        let due = self.timers.take_due(store, |time| time.saturating_add(reach) <= watermark)?;
        for (time, name) in &due {
            let key = [&self.prefix[..], name].concat();
            let mut times = stored_times(store, &key)?;
            times.retain(|passed| passed != time);
            save_times(store, &key, &times);
        }
        Ok(due.is_empty())
    }

    fn output_delay(&self) -> i64 {
        self.window.grace
    }
}
