//! Counts of what became of some records. They reach the metrics only once the records have been delivered or committed.

use smallvec::SmallVec;

use super::policy::Outcome;
use super::rejection::StepId;

#[derive(Debug, Default)]
pub struct Counts {
    pub entered: u64,
    /// How many records each step has rejected with each outcome.
    pub rejected: SmallVec<[(StepId, Outcome, u64); 2]>,
    /// How many values were hidden, for each column of each step in turn.
    pub hidden: SmallVec<[u64; 4]>,
}

impl Counts {
    #[inline]
    pub fn add(&mut self, at: StepId, outcome: Outcome, more: u64) {
        match self.rejected.iter_mut().find(|(known, counted, _)| *known == at && *counted == outcome) {
            Some((.., count)) => *count += more,
            None => self.rejected.push((at, outcome, more)),
        }
    }

    /// Adds counts of hidden values for the columns from `first` on.
    #[inline]
    pub fn add_hidden(&mut self, first: usize, counts: &[u64]) {
        if self.hidden.len() < first + counts.len() {
            self.hidden.resize(first + counts.len(), 0);
        }
        for (sum, count) in self.hidden[first..].iter_mut().zip(counts) {
            *sum += count;
        }
    }

    /// Returns how many records had this outcome, at any step.
    pub fn total(&self, outcome: Outcome) -> u64 {
        self.rejected.iter().filter(|(_, counted, _)| *counted == outcome).map(|(.., count)| count).sum()
    }
}

/// The counts of hidden values during a run: one for each batch among the rows, and each column of the chain's steps.
pub struct HiddenCounts {
    columns: usize,
    /// The row behind each batch's last.
    ends: SmallVec<[u32; 2]>,
    counts: SmallVec<[u64; 4]>,
}

impl HiddenCounts {
    #[inline]
    pub fn new(columns: usize, batch_sizes: impl IntoIterator<Item = usize>) -> Self {
        let mut end = 0;
        let mut ends = SmallVec::new();
        for size in batch_sizes {
            end += size as u32;
            ends.push(end);
        }
        Self { columns, counts: smallvec::smallvec![0; columns * ends.len()], ends }
    }

    /// Calls `count` with each batch's part of `rows`, and with that batch's counts.
    #[inline]
    pub fn add(&mut self, mut rows: &[u32], mut count: impl FnMut(&[u32], &mut [u64])) {
        while let Some(first) = rows.first() {
            let batch = self.ends.partition_point(|end| end <= first);
            let Some(end) = self.ends.get(batch) else { return };
            let (own, later) = rows.split_at(rows.partition_point(|row| row < end));
            count(own, &mut self.counts[batch * self.columns..][..self.columns]);
            rows = later;
        }
    }

    #[inline]
    pub fn of_batch(&self, batch: usize) -> &[u64] {
        &self.counts[batch * self.columns..][..self.columns]
    }
}
