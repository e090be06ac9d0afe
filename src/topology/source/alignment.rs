//! Measures how much of a partition has been read ahead of the other inputs of a join.
//!
//! Those rows wait in the state. With no bound, a join that catches up on a dense topic and a sparse
//! one would hold most of the sparse one's history.

use std::collections::VecDeque;

/// The approximate bytes that a join's state takes for a row, beside the row's own.
const ROW_OVERHEAD: usize = 200;

#[derive(Default)]
pub struct ReadAhead {
    /// The stream time after each run of records, and the bytes of state that the run takes.
    runs: VecDeque<(i64, usize)>,
    bytes: usize,
}

impl ReadAhead {
    /// Adds a run of records with these sizes, which has brought the partition to `stream_time`.
    pub fn add(&mut self, stream_time: i64, sizes: impl Iterator<Item = usize>) {
        let bytes = sizes.map(|size| size + ROW_OVERHEAD).sum();
        self.runs.push_back((stream_time, bytes));
        self.bytes += bytes;
    }

    /// Returns the bytes that are later than `watermark`, which must never go back.
    pub fn bytes_beyond(&mut self, watermark: i64) -> usize {
        while let Some((_, bytes)) = self.runs.pop_front_if(|(time, _)| *time <= watermark) {
            self.bytes -= bytes;
        }
        self.bytes
    }
}
