//! A stateful operator at work in one slot.
//!
//! It has two halves. `partial` runs in the slot that read a row, and sends entries. `merge` runs in the slot that owns
//! an entry's key, and changes the store.

use arrow::array::ArrayRef;

use super::emitted::Emitted;
use super::encode::EncodedKeys;
use super::outbox::{Entry, Outbox};
use crate::engine::record::Row;
use crate::store::Store;
use crate::store::encoding::CorruptState;

pub trait OperatorTask: Send {
    /// Returns how far behind a row of this `time` is, once event time has come to `now`.
    fn delay(&self, _time: i64, _now: i64) -> Delay {
        Delay::OnTime
    }

    /// Takes the selected rows, none of which is late. Returns how many of them can have no effect.
    fn partial(&mut self, batch: &InputBatch, selection: &[Selected], outbox: &mut Outbox)
    -> Result<u64, CorruptState>;

    /// Puts all that `partial` has held back into the outbox.
    fn flush(&mut self, _outbox: &mut Outbox) {}

    /// Takes an entry from the shuffle.
    fn merge<'e>(
        &mut self,
        entry: Entry<'e>,
        watermark: i64,
        store: &mut Store,
        out: &mut Emitted,
    ) -> Result<MergeOutcome<'e>, CorruptState>;

    /// Finishes what `merge` has put off, at the end of a shuffle record.
    fn finish_merge(&mut self, _store: &mut Store, _out: &mut Emitted) -> Result<(), CorruptState> {
        Ok(())
    }

    /// Emits and evicts what is due. Returns false if more remains.
    fn emit(&mut self, _watermark: i64, _store: &mut Store, _out: &mut Emitted) -> Result<bool, CorruptState> {
        Ok(true)
    }

    /// Returns whether it has rows to emit that the store does not remember, and that the next commit must so hold.
    fn has_updates(&self) -> bool {
        false
    }

    /// Returns how far behind the watermark the time of a row that it has yet to emit can be.
    fn output_delay(&self) -> i64 {
        0
    }

    /// Returns how many groups it has made since the last flush, if it can close windows early.
    fn unflushed(&self) -> usize {
        0
    }

    /// Returns the end of its oldest window, if it can close windows early.
    fn oldest_window(&self, _store: &Store) -> Result<Option<i64>, CorruptState> {
        Ok(None)
    }
}

/// The rows that have come down one path, with the columns that the operator's effects require.
pub struct InputBatch<'a> {
    pub side: u8,
    /// The records. Where the operator keeps all columns, each value is encoded in the columns of its side.
    pub rows: &'a [Row<'a>],
    pub keys: &'a EncodedKeys,
    pub values: &'a [ArrayRef],
}

/// One row of an [`InputBatch`].
#[derive(Clone, Copy)]
pub struct Selected<'a> {
    /// Its index in `rows`.
    pub row: u32,
    /// Its index in `keys` and `values`.
    pub index: u32,
    /// Whether it takes back an earlier row. A withdrawal can be late, and one of a key has no `index`.
    pub withdraws: bool,
    /// The event time by which the row was found to be on time.
    pub now: i64,
    /// For a straggler, the encoded record to write if its window turns out to have closed early.
    pub dead_letter: Option<&'a [u8]>,
}

/// How far a row is behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delay {
    OnTime,
    /// Its window may have closed early.
    Straggler,
    Late,
}

pub enum MergeOutcome<'a> {
    Done,
    /// The output is full. `merge` must get the same entry again once that has been passed on.
    Unfinished,
    Late(LateEntry<'a>),
}

/// An entry of the shuffle whose window has closed.
pub struct LateEntry<'a> {
    pub rows: u64,
    /// Empty unless the entry is a straggler that has brought its dead letter.
    pub dead_letter: &'a [u8],
}
