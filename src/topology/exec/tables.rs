//! Holds a stream back while a table that it is joined with is not current.
//!
//! A table's rows reach the join through the shuffle, perhaps several times. So each slot tells all slots, behind its
//! rows, as of what time it has passed on all of its tables: for its own partitions, and for each further crossing of the
//! shuffle the earliest time that it has heard for the crossing before.

use crate::store::encoding::{CorruptState, Reader};
use crate::topology::plan::Plan;
use crate::topology::state::watermark::NEVER;
use crate::wire::varint;

/// The time between a slot's reports, in milliseconds.
pub const REPORT_INTERVAL: i64 = 1000;

/// How far a table may be behind, beside the time that reports take, in milliseconds.
const MAX_AGE: i64 = 30_000;

pub struct TableTimes {
    /// Whether each of the plan's sources is a stream that is joined with a table.
    is_joined: Vec<bool>,
    max_age: i64,
    /// The time of the slot's first commit. The tables must have been read to their ends since.
    started_at: Option<i64>,
    /// The time as of which the slot has read its own partitions of tables to their ends.
    pub own: i64,
    /// For each crossing of the shuffle, the last time from each slot.
    heard: Vec<Vec<i64>>,
    reported_at: i64,
}

impl TableTimes {
    pub fn new(plan: &Plan, slots: usize) -> Self {
        let config = &plan.config;
        // For each node, the most crossings of the shuffle since a table.
        let mut crossings: Vec<Option<usize>> = Vec::new();
        let mut streams = Vec::new();
        let mut most = 0;
        for node in &config.nodes {
            let own = usize::from(node.stateful().is_some_and(|stateful| stateful.effects.shuffles));
            let before = node.parents.iter().filter_map(|parent| crossings[*parent]).max();
            let is_table = node.source().is_some_and(|source| source.is_table);
            crossings.push(if is_table { Some(0) } else { before.map(|before| before + own) });
            if node.input(1).is_some_and(|input| input.is_looked_up)
                && let Some(before) = crossings[node.parents[1]]
            {
                streams.push(node.parents[0]);
                most = most.max(before + own);
            }
        }
        let is_joined =
            |source: usize| crossings[source].is_none() && streams.iter().any(|it| config.reaches(source, *it));
        let report_time = config.commit_interval.as_millis() as i64 + REPORT_INTERVAL;
        Self {
            is_joined: plan.sources.iter().map(|source| is_joined(source.node)).collect(),
            max_age: report_time.saturating_mul(2 * (most as i64 + 1)).saturating_add(MAX_AGE),
            started_at: None,
            own: NEVER,
            heard: vec![vec![NEVER; slots]; most],
            reported_at: NEVER,
        }
    }

    /// Returns the slot's own time, and then the earliest that it has heard for each crossing.
    fn times(&self) -> impl Iterator<Item = i64> {
        [self.own].into_iter().chain(self.heard.iter().map(|slots| slots.iter().copied().min().unwrap_or(NEVER)))
    }

    /// Returns whether the plan's source at an index must wait for the tables.
    pub fn holds(&self, source: usize, now: i64) -> bool {
        let is_current =
            |started_at: i64| self.times().last() >= Some(started_at.max(now.saturating_sub(self.max_age)));
        self.is_joined[source] && !self.started_at.is_some_and(is_current)
    }

    /// Returns the report that must follow the rows of the next commit, if one is due.
    pub fn report(&mut self, now: i64) -> Option<Vec<u8>> {
        self.started_at.get_or_insert(now);
        // A commit that comes a little early still reports.
        if self.heard.is_empty() || self.reported_at.abs_diff(now) < REPORT_INTERVAL as u64 * 3 / 4 {
            return None;
        }
        self.reported_at = now;
        let mut report = Vec::new();
        self.times().take(self.heard.len()).for_each(|time| varint::write(&mut report, time));
        Some(report)
    }

    pub fn receive(&mut self, sender: usize, report: &[u8]) -> Result<(), CorruptState> {
        let mut reader = Reader(report);
        for slots in &mut self.heard {
            let heard = slots.get_mut(sender).ok_or(CorruptState)?;
            *heard = reader.long()?.max(*heard);
        }
        Ok(())
    }
}
