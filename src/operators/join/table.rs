//! The joins of a stream with a table, and of two tables.
//!
//! The current rows of a table's side are in a bag under the side and their key. A stream's rows are not stored.

use std::ops::ControlFlow;

use super::sides::{Arrival, LEFT, RIGHT, Sides};
use crate::operators::api::{Emitted, Entry, InputBatch, MergeOutcome, OperatorTask, Outbox, Selected};
use crate::operators::state::{Bag, Cursor, KeptRow};
use crate::store::encoding::CorruptState;
use crate::store::{self, Store};

/// The kind of a bag's key in the store.
const ROWS: u8 = b'r';

pub struct TableJoin {
    prefix: [u8; 3],
    sides: Sides,
    is_left_table: bool,
    /// The next partner of the row that is being merged. One row can have more pairs than fit in memory.
    next_partner: Cursor,
    /// The keys of the bags of the row that is being merged, by side.
    keys: [Vec<u8>; 2],
}

impl TableJoin {
    pub fn new(number: u16, sides: Sides, is_left_table: bool) -> Self {
        Self { prefix: store::prefix(ROWS, number), sides, is_left_table, next_partner: None, keys: Default::default() }
    }

    /// Emits or withdraws the pairs of a row, until the output is full.
    fn pair(&mut self, arrival: &Arrival, store: &Store, out: &mut Emitted) -> Result<(), CorruptState> {
        let Arrival { side, withdraws, row: own, .. } = *arrival;
        let mut cursor = self.next_partner.take();
        let Self { sides, keys, .. } = &*self;
        // The partners stand alone before the first row of this side, and after the last.
        let is_only_row = sides.is_outer(1 - side) && Bag(&keys[usize::from(side)]).len(store)? == i64::from(withdraws);
        let is_stream = !self.is_left_table;
        let has_partners = Bag(&keys[usize::from(1 - side)]).visit(store, &mut cursor, |partner, copies| {
            let stored = KeptRow::read(partner)?;
            let partner = if is_stream { KeptRow { time: own.time, ..stored } } else { stored };
            for _ in 0..copies {
                if is_only_row && !withdraws {
                    sides.emit(1 - side, partner, None, true, out);
                }
                sides.emit(side, own, Some(partner), withdraws, out);
                if is_only_row && withdraws {
                    sides.emit(1 - side, partner, None, false, out);
                }
            }
            Ok(if out.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        if !has_partners && sides.is_outer(side) {
            sides.emit(side, own, None, withdraws, out);
        } else if !has_partners && is_stream {
            out.dropped += 1;
        }
        self.next_partner = cursor;
        Ok(())
    }
}

impl OperatorTask for TableJoin {
    fn partial(
        &mut self,
        batch: &InputBatch,
        selection: &[Selected],
        outbox: &mut Outbox,
    ) -> Result<u64, CorruptState> {
        Ok(self.sides.send(batch, selection, batch.side == RIGHT || self.is_left_table, outbox))
    }

    fn merge<'e>(
        &mut self,
        (key, body): Entry<'e>,
        _: i64,
        store: &mut Store,
        out: &mut Emitted,
    ) -> Result<MergeOutcome<'e>, CorruptState> {
        let arrival = Arrival::read(body)?;
        if arrival.has_null_key {
            self.sides.emit(arrival.side, arrival.row, None, arrival.withdraws, out);
            return Ok(MergeOutcome::Done);
        }
        for (side, own) in [LEFT, RIGHT].into_iter().zip(&mut self.keys) {
            own.clear();
            own.extend(self.prefix);
            own.push(side);
            own.extend_from_slice(key);
        }
        if arrival.side == LEFT || self.is_left_table {
            self.pair(&arrival, store, out)?;
        }
        if self.next_partner.is_some() {
            return Ok(MergeOutcome::Unfinished);
        }
        if arrival.side == RIGHT || self.is_left_table {
            let bag = Bag(&self.keys[usize::from(arrival.side)]);
            if arrival.withdraws { bag.remove(store, arrival.encoded)? } else { bag.add(store, arrival.encoded)? }
        }
        Ok(MergeOutcome::Done)
    }
}
