//! What the stateful nodes have in common. Each has a half that sends, in the slot that read a row,
//! and a half that receives, in the slot that owns the row's key.

use std::ops::Range;

use super::encoding::Read;
use super::shuffle::{Entry, Outbox};
use super::store::Store;
use crate::pipeline::{Projected, Row};

/// A node stops emitting here, and goes on once these rows have been passed on.
pub const EMITTED_AT_ONCE: usize = 1024;
const BYTES_AT_ONCE: usize = 4 << 20;

pub struct Input<'a> {
    /// For a join, 0 on the left and 1 on the right.
    pub side: u8,
    pub row: &'a Row<'a>,
    pub projected: Projected<'a>,
    /// For a straggler: the record to write in its place if its window turns out to have closed early.
    pub letter: Option<&'a [u8]>,
}

/// How far a row is behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delay {
    OnTime,
    /// Its window may have closed early.
    Straggler,
    Late,
}

/// An entry of the shuffle whose window has closed.
pub struct LateEntry<'a> {
    pub rows: u64,
    /// Empty unless it is a straggler that has brought its letter.
    pub letter: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub enum Offered {
    Taken,
    /// It can have no effect.
    Dropped,
}

pub trait Operator: Send {
    /// Of a row with this `time`, once event time has `passed` so far.
    fn delay(&self, time: i64, passed: i64) -> Delay;

    /// Takes a row that is not late.
    fn offer(&mut self, input: Input, outbox: &mut Outbox) -> Read<Offered>;

    /// The groups that it has made since the last flush, if it can close windows early.
    fn unflushed(&self) -> usize {
        0
    }

    /// The end of its oldest window, if it can close windows early.
    fn oldest_window(&self, _store: &Store) -> Read<Option<i64>> {
        Ok(None)
    }

    /// Puts all that it has held back into the outbox.
    fn flush(&mut self, _outbox: &mut Outbox) {}

    /// Takes an entry from the shuffle, unless the `watermark` has passed it.
    fn receive<'e>(
        &mut self,
        entry: Entry<'e>,
        watermark: i64,
        store: &mut Store,
        out: &mut Emitted,
    ) -> Read<Option<LateEntry<'e>>>;

    /// Whether `receive` has stopped at a full `out`, and must be given the same entry again.
    fn is_midway(&self) -> bool {
        false
    }

    /// Emits and evicts what is due, and says whether that was all.
    fn emit(&mut self, watermark: i64, store: &mut Store, out: &mut Emitted) -> Read<bool>;

    /// Whether it has rows to emit that the store does not remember, and that a commit must therefore hold.
    fn has_updates(&self) -> bool {
        false
    }

    /// How far behind the watermark the time of a row that it has yet to emit can be. `None` if it needs no watermark.
    fn holdback(&self) -> Option<i64>;
}

/// Rows that a node gives.
#[derive(Default)]
pub struct Emitted {
    pub bytes: Vec<u8>,
    pub rows: Vec<EmittedRow>,
}

pub struct EmittedRow {
    pub key: Option<Range<usize>>,
    pub value: Range<usize>,
    pub time: i64,
    /// The aggregate whose result does not fit its type.
    pub overflow: Option<usize>,
}

impl Emitted {
    pub fn is_full(&self) -> bool {
        self.rows.len() >= EMITTED_AT_ONCE || self.bytes.len() >= BYTES_AT_ONCE
    }

    pub fn append(&mut self, parts: &[&[u8]]) -> Range<usize> {
        let start = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        start..self.bytes.len()
    }
}
