//! The rows that a stateful node gives.

use std::collections::HashMap;
use std::ops::Range;

use crate::engine::errors::RecordError;

/// A node stops emitting at this many rows, and goes on once they have been passed on.
pub const EMITTED_AT_ONCE: usize = 1024;
const BYTES_AT_ONCE: usize = 4 << 20;

/// Rows that a node gives, in the encoding that its state has.
#[derive(Default)]
pub struct Emitted {
    pub bytes: Vec<u8>,
    pub rows: Vec<EmittedRow>,
    /// How many of the rows that it has merged give no row.
    pub dropped: u64,
}

pub struct EmittedRow {
    pub key: Option<Range<usize>>,
    pub value: Range<usize>,
    pub time: i64,
    pub status: RowStatus,
    /// Whether it takes back an earlier row, which had the same key, value and time.
    pub withdraws: bool,
    /// The rest of a record that the node passes on.
    pub origin: Option<Origin>,
}

pub struct Origin {
    pub partition: i32,
    pub offset: Option<i64>,
    pub headers: Range<usize>,
}

#[derive(Clone)]
pub enum RowStatus {
    Good,
    /// The row is a bad record, as when a sum overflows.
    BadResult(RecordError),
    /// The row is an input on which the operator has failed. Its value has the input's keys and values.
    BadInput(RecordError),
}

impl EmittedRow {
    pub fn new(key: Option<Range<usize>>, value: Range<usize>, time: i64) -> Self {
        Self { key, value, time, status: RowStatus::Good, withdraws: false, origin: None }
    }
}

impl Emitted {
    /// Returns whether the rows are to be passed on. A withdrawal waits for the row that may replace it.
    pub fn is_full(&self) -> bool {
        let room = if self.rows.last().is_some_and(|row| row.withdraws) { 2 } else { 1 };
        self.rows.len() >= EMITTED_AT_ONCE * room || self.bytes.len() >= BYTES_AT_ONCE * room
    }

    /// Appends bytes, and returns their span.
    pub fn append(&mut self, parts: &[&[u8]]) -> Range<usize> {
        let start = self.bytes.len();
        for part in parts {
            self.bytes.extend_from_slice(part);
        }
        start..self.bytes.len()
    }

    /// Removes each row that a later one withdraws, and that withdrawal.
    pub fn consolidate(&mut self) {
        let Some(last) = self.rows.iter().rposition(|row| row.withdraws) else { return };
        let mut standing: HashMap<_, Vec<usize>, ahash::RandomState> = HashMap::default();
        let mut is_kept = vec![true; self.rows.len()];
        for (index, row) in self.rows[..=last].iter().enumerate() {
            let key = row.key.clone().map(|key| &self.bytes[key]);
            let equals = standing.entry((key, &self.bytes[row.value.clone()], row.time)).or_default();
            if !row.withdraws {
                equals.push(index);
            } else if let Some(earlier) = equals.pop() {
                is_kept[earlier] = false;
                is_kept[index] = false;
            }
        }
        let mut is_kept = is_kept.into_iter();
        self.rows.retain(|_| is_kept.next() == Some(true));
    }
}
