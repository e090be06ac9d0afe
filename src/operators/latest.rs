//! The operator that puts changes in order for a sink.
//!
//! When a row's join key changes, one slot withdraws it and another gives it anew. A sink would write the tombstone and
//! the new value in either order. This operator keeps the standing rows of each of the sink's keys in a bag, and shows
//! the newest. An entry's body is whether it withdraws, and then the row.

use std::sync::Arc;

use serde_json::{Value, json};

use super::api::{
    Bound, Emits, Emitted, Entry, InputBatch, Keeps, MergeOutcome, Operator, OperatorEffects, OperatorInput,
    OperatorOutput, OperatorTask, Outbox, OutputColumns, Selected, StateTypes, Surroundings, Withdrawals, all_columns,
    fingerprint_of, key_types,
};
use super::state::{Bag, KeptRow};
use crate::engine::Description;
use crate::engine::config::NamedExpr;
use crate::store::encoding::CorruptState;
use crate::store::{self, Store};

/// The kind of a bag's key in the store.
const ROWS: u8 = b'r';

#[derive(Debug)]
pub struct Latest {
    /// The columns that the sink makes its key of.
    pub keys: Vec<NamedExpr>,
}

impl Operator for Latest {
    fn effects(&self) -> OperatorEffects {
        let input = OperatorInput {
            keys: self.keys.clone(),
            keeps: Keeps::Columns(String::new()),
            keeps_key: true,
            withdrawals: Withdrawals::Rows,
            ..Default::default()
        };
        OperatorEffects {
            inputs: vec![input],
            output: OperatorOutput::Unchanged,
            window: None,
            shuffles: true,
            has_watermark: false,
            emits: Emits::Changes,
        }
    }

    fn bind(self: Arc<Self>, _: &Surroundings) -> Bound {
        Ok(self)
    }

    fn fingerprint(&self) -> Value {
        json!(["latest", self.keys.iter().map(fingerprint_of).collect::<Value>()])
    }

    fn infer_types(&self, sides: &[Vec<Description>]) -> Result<StateTypes, String> {
        Ok(StateTypes { keys: key_types(&self.keys, &sides[0])?, sides: vec![all_columns(&sides[0], "joined")?] })
    }

    fn output_columns(&self, types: &StateTypes) -> Result<OutputColumns, String> {
        Ok(OutputColumns { value: types.sides[0].clone(), key: None })
    }

    fn start(&self, number: u16, _: &StateTypes, _: &Store) -> Result<Box<dyn OperatorTask>, CorruptState> {
        Ok(Box::new(LatestTask { prefix: store::prefix(ROWS, number) }))
    }
}

struct LatestTask {
    prefix: [u8; 3],
}

impl OperatorTask for LatestTask {
    fn partial(
        &mut self,
        batch: &InputBatch,
        selection: &[Selected],
        outbox: &mut Outbox,
    ) -> Result<u64, CorruptState> {
        let mut body = Vec::new();
        for selected in selection {
            body.clear();
            body.push(selected.withdraws.into());
            KeptRow::of(&batch.rows[selected.row as usize], true).write(&mut body);
            let key = batch.keys.get(selected.index as usize);
            outbox.append(key, key, &body);
        }
        outbox.close_full();
        Ok(0)
    }

    fn merge<'e>(
        &mut self,
        (key, body): Entry<'e>,
        _: i64,
        store: &mut Store,
        out: &mut Emitted,
    ) -> Result<MergeOutcome<'e>, CorruptState> {
        let (withdraws, row) = body.split_first().ok_or(CorruptState)?;
        let key = [&self.prefix[..], key].concat();
        let bag = Bag(&key);
        let old = bag.newest(store)?;
        if *withdraws == 0 {
            bag.add(store, row)?
        } else {
            bag.remove(store, row)?
        }
        let new = bag.newest(store)?;
        if old != new {
            for (row, withdraws) in [(old, true), (new, false)] {
                if let Some(row) = row {
                    KeptRow::read(&row)?.emit(withdraws, out);
                }
            }
        }
        Ok(MergeOutcome::Done)
    }
}
