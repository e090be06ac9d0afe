//! What would become of some rows on the paths that start at one node.

use std::mem::discriminant;
use std::ops::Range;

use smallvec::SmallVec;

use crate::engine::Chain;
use crate::engine::context::Scope;
use crate::engine::errors::{Disposition, OnError, OutOfMemory, Reason, Rejection, StepId};
use crate::engine::record::{Projected, Row};
use crate::operators::api::{Delay, EmittedRow, EncodedKeys, InputBatch, PRESENT};
use crate::topology::plan::{Location, PlannedPath, Source, StatefulNode};

/// The node at which some rows start.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Source(&'a Source),
    /// A stateful node, with what it has said of each row.
    Stateful(&'a StatefulNode, &'a [EmittedRow]),
}

impl<'a> Start<'a> {
    pub fn node(self) -> usize {
        match self {
            Self::Source(source) => source.node,
            Self::Stateful(stateful, _) => stateful.node,
        }
    }

    pub fn paths(self) -> &'a [PlannedPath] {
        match self {
            Self::Source(source) => &source.paths,
            Self::Stateful(stateful, _) => &stateful.paths,
        }
    }
}

/// The output of one path for some rows.
pub struct PathOutput<'a> {
    pub rows: Vec<Row<'a>>,
    /// If the path explodes rows: the index of the first that each has become, and last the number of all. One that has
    /// become none is there as it was, with its rejection.
    pub firsts: Vec<usize>,
    /// Each row's rejection, unless it has passed.
    pub rejections: Vec<Option<Rejection>>,
    /// For a path into a stateful node: its keys, and then its values.
    pub projected: Projected,
    /// Each row's index in `projected`. A tombstone has none.
    pub indexes: Vec<Option<u32>>,
    pub keys: EncodedKeys,
    /// For a path into a sink: the withdrawals that need no tombstone. It is empty if there are no withdrawals.
    pub replaced: Vec<bool>,
    /// The counts of hidden values, for each column of each step.
    pub hidden: Vec<Vec<u64>>,
}

impl<'a> PathOutput<'a> {
    /// Runs a chain on copies of the selected rows.
    pub fn run(
        chain: &Chain,
        scope: Scope<'_, 'a>,
        rows: &[Row<'a>],
        selection: Vec<u32>,
    ) -> Result<Self, OutOfMemory> {
        let mut rows = rows.to_vec();
        let mut counts = chain.info.hidden_counts([rows.len()]);
        let output = chain.run(scope, &mut rows, selection, &mut counts)?;
        let mut rejections = Vec::from_iter(rows.iter().map(|_| None));
        for rejection in output.rejections {
            let row = rejection.row as usize;
            rejections[row] = Some(rejection);
        }
        let mut indexes = vec![None; rows.len()];
        for (index, row) in (0..).zip(&output.projected.rows) {
            indexes[*row as usize] = Some(index);
        }
        let steps = chain.info.pipelines[0].steps.iter();
        Ok(Self {
            rows,
            firsts: Vec::new(),
            rejections,
            projected: output.projected,
            indexes,
            keys: EncodedKeys::default(),
            replaced: Vec::new(),
            hidden: steps.map(|step| counts.of_batch(0)[step.hidden_columns.all()].to_vec()).collect(),
        })
    }

    /// Replaces each change event, which has only the column `after`, with that row. A delete becomes a tombstone.
    pub fn unwrap_events(&mut self) {
        for (row, index) in self.rows.iter_mut().zip(&mut self.indexes).filter(|(_, index)| index.is_some()) {
            row.record.value = row.value().strip_prefix(&[PRESENT]);
            *index = index.filter(|_| row.record.value.is_some());
        }
    }

    /// Returns the indexes of the rows that a row of the path's input has become.
    #[inline]
    pub fn of_input(&self, row: usize) -> Range<usize> {
        if self.firsts.is_empty() { row..row + 1 } else { self.firsts[row]..self.firsts[row + 1] }
    }

    /// Rejects a row behind the last step of the path.
    pub fn reject_at_end(&mut self, planned: &PlannedPath, row: u32, reason: Reason) {
        let at = StepId { pipeline: 0, step: planned.path.steps.len() };
        self.rejections[row as usize] = Some(Rejection { row, at, reason });
    }

    /// Returns the rows as the operator at the path's end takes them. It has `key_count` keys.
    pub fn batch(&self, side: u8, key_count: usize) -> InputBatch<'_> {
        let values = self.projected.columns.get(key_count..).unwrap_or_default();
        InputBatch { side, rows: &self.rows, keys: &self.keys, values }
    }

    /// Returns a row's index among the projected ones, if it reaches the stateful node at the path's end.
    #[inline]
    pub fn reaches_node(&self, row: usize) -> Option<u32> {
        self.indexes[row].filter(|_| self.rejections[row].is_none())
    }
}

/// A row that is late or a straggler on one path.
pub struct Delayed {
    pub row: usize,
    pub path: usize,
    /// Its index in the path's output.
    pub output: usize,
    pub delay: Delay,
    /// Its encoded dead letter. `None` unless late rows are written.
    pub dead_letter: Option<Vec<u8>>,
}

/// The outcome of some rows on all paths. Nothing has been sent or stored yet.
pub struct Evaluation<'s, 'a> {
    pub start: Start<'s>,
    /// The rows, with their event times and keys.
    pub rows: Vec<Row<'a>>,
    /// For each row, why it enters no path.
    pub refusals: Vec<Option<Reason>>,
    pub outputs: Vec<PathOutput<'a>>,
    /// The rows that come to a stateful node behind time, by row and then by path.
    pub delayed: Vec<Delayed>,
}

impl Evaluation<'_, '_> {
    /// Returns whether the row moves its partition's stream time on.
    #[inline]
    pub fn has_time(&self, row: usize) -> bool {
        // A tombstone has no event time where that comes from the value.
        let is_timed = |source: &Source| source.clock.is_none() || self.rows[row].record.value.is_some();
        self.refusals[row].is_none() && matches!(self.start, Start::Source(source) if is_timed(source))
    }

    /// Returns whether the row takes back an earlier one.
    #[inline]
    pub fn withdraws(&self, row: usize) -> bool {
        matches!(self.start, Start::Stateful(_, emitted) if emitted[row].withdraws)
    }

    /// Returns whether the row is rejected on any path.
    #[inline]
    pub fn is_rejected(&self, row: usize) -> bool {
        self.refusals[row].is_some()
            || self.outputs.iter().any(|it| it.rejections[it.of_input(row)].iter().any(Option::is_some))
    }

    /// Returns each location at which a row is rejected, with what must be done there. `on_error` is the topology's.
    pub fn dispositions(&self, row: usize, on_error: OnError) -> SmallVec<[(Location, Disposition<'_>); 2]> {
        let mut dispositions = SmallVec::new();
        if let Some(reason) = &self.refusals[row] {
            dispositions.push((Location::node(self.start.node()), on_error.apply(reason)));
        }
        let mut seen: SmallVec<[(&PlannedPath, &Rejection); 2]> = SmallVec::new();
        for (planned, output) in self.start.paths().iter().zip(&self.outputs) {
            for rejection @ Rejection { at, reason, .. } in output.rejections[output.of_input(row)].iter().flatten() {
                // Paths that fan out share their first steps. Paths that merge bring different rows to one step.
                let first = seen.iter().find(|(other, earlier)| {
                    earlier.at == *at
                        && discriminant(&earlier.reason) == discriminant(reason)
                        && other.path.is_same_until(&planned.path, at.step)
                });
                // Each dropped item of a list counts, but its record is bad only once.
                let counts =
                    first.is_none_or(|(other, _)| std::ptr::eq(*other, planned) && matches!(reason, Reason::Dropped));
                if first.is_none() {
                    seen.push((planned, rejection));
                }
                if counts {
                    dispositions.push((planned.path.location(at.step), planned.on_error_at(at.step).apply(reason)));
                }
            }
        }
        if self.withdraws(row) {
            // The row that it takes back has met the same, and was counted then.
            dispositions.retain(|(_, disposition)| matches!(disposition, Disposition::Wait(_)));
        }
        dispositions
    }
}
