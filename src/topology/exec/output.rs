//! What would become of some rows on the paths that start at one node.

use std::mem::discriminant;

use smallvec::SmallVec;

use crate::engine::Chain;
use crate::engine::context::Scope;
use crate::engine::errors::{Disposition, OnError, OutOfMemory, Reason, Rejection};
use crate::engine::record::{Projected, Row};
use crate::operators::api::{Delay, EmittedRow, EncodedKeys, InputBatch};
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

/// The output of one path's chain for some rows.
pub struct PathOutput<'a> {
    pub rows: Vec<Row<'a>>,
    /// Each row's rejection, unless it has passed.
    pub rejections: Vec<Option<Rejection>>,
    /// For a path into a stateful node: its keys, and then its values.
    pub projected: Projected,
    /// Each row's index in `projected`. A tombstone has none.
    pub indexes: Vec<Option<u32>>,
    pub keys: EncodedKeys,
    /// The counts of hidden values, for each column of each step in turn.
    pub hidden: Vec<u64>,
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
        let hidden = counts.of_batch(0).to_vec();
        Ok(Self { rows, rejections, projected: output.projected, indexes, keys: EncodedKeys::default(), hidden })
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

    /// Returns whether the row is rejected on any path.
    #[inline]
    pub fn is_rejected(&self, row: usize) -> bool {
        self.refusals[row].is_some() || self.outputs.iter().any(|output| output.rejections[row].is_some())
    }

    /// Returns each location at which a row is rejected, with what must be done there. `on_error` is the topology's.
    pub fn dispositions(&self, row: usize, on_error: OnError) -> SmallVec<[(Location, Disposition<'_>); 2]> {
        let mut dispositions = SmallVec::new();
        if let Some(reason) = &self.refusals[row] {
            dispositions.push((Location::node(self.start.node()), on_error.apply(reason)));
        }
        let paths = self.start.paths().iter().zip(&self.outputs);
        let rejections = paths.filter_map(|(planned, output)| Some((planned, output.rejections[row].as_ref()?)));
        for (index, (planned, Rejection { at, reason, .. })) in rejections.clone().enumerate() {
            // Paths that fan out share their first steps. Paths that merge bring different rows to one step.
            let is_repeat = rejections.clone().take(index).any(|(other, earlier)| {
                earlier.at == *at
                    && discriminant(&earlier.reason) == discriminant(reason)
                    && other.path.is_same_until(&planned.path, at.step)
            });
            if !is_repeat {
                let policy = planned.chain.info.pipelines[0].on_error_at(at.step);
                dispositions.push((planned.path.location(at.step), policy.apply(reason)));
            }
        }
        dispositions
    }
}
