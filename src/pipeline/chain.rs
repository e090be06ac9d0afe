//! The pipelines that one client's records of one topic pass, each on the output of the last.

use std::sync::{Arc, OnceLock};

use typed_arena::Arena;

use super::hidden::{HiddenCounts, HiddenValues, leaks};
use super::outcome::Exit;
use super::oversized::Growth;
use super::route::Pipeline;
use super::run::{Leaving, Row, Run};
use super::subjects::Subjects;
use super::tally::{Outcome, Tally};
use crate::schema::Catalog;

pub struct Chain {
    pub topic: Arc<str>,
    pub(super) principal: Option<Arc<str>>,
    /// Whether it serves a client whose principal is not known. A topology is no client.
    pub(super) is_anonymous: bool,
    pub(super) pipelines: Vec<Arc<Pipeline>>,
    /// The pipelines of any client or direction whose output subjects `validate` accepts.
    pub(super) reshapers: Vec<Arc<Pipeline>>,
    pub(super) subjects: OnceLock<Subjects>,
}

/// What a request or an answer brings beside its records.
#[derive(Clone, Copy)]
pub struct RequestContext<'a> {
    pub catalog: &'a dyn Catalog,
    pub client_id: &'a [u8],
    /// Unix nanoseconds.
    pub now: i64,
}

impl Chain {
    /// A chain that keeps every record as it is.
    pub fn empty(topic: Arc<str>) -> Self {
        Self {
            topic,
            principal: None,
            is_anonymous: false,
            pipelines: Vec::new(),
            reshapers: Vec::new(),
            subjects: OnceLock::new(),
        }
    }

    /// The names of the pipelines that may keep something from a reader.
    pub fn hiding(&self) -> impl Iterator<Item = &str> {
        let configs = self.pipelines.iter().map(|pipeline| &pipeline.config);
        configs.filter(|config| !config.observe && config.may_hide()).map(|config| config.name.as_str())
    }

    pub fn can_drop(&self) -> bool {
        self.pipelines.iter().any(|pipeline| pipeline.config.can_drop())
    }

    /// Runs the `alive` rows, and says which left, in the order of the rows. A row that left holds
    /// what would be written aside: a diverted record as it then was, a bad one as it entered its pipeline.
    /// `None` if `room` is too little.
    pub(super) fn run<'a>(
        &self,
        origin: RequestContext,
        rows: &mut [Row<'a>],
        mut alive: Vec<u32>,
        arena: &'a Arena<Vec<u8>>,
        room: usize,
        counts: &mut HiddenCounts,
    ) -> Option<Vec<Leaving>> {
        let mut leavings = Vec::with_capacity(rows.len());
        let mut hidden = HiddenValues::default();
        // The rows as they entered each pipeline that writes dead letters, with its index.
        let mut for_dead_letters = Vec::new();
        let mut growth = Growth::of(rows);
        for (index, pipeline) in self.pipelines.iter().enumerate() {
            let config = &pipeline.config;
            let entered = (config.observe || config.dead_letter_topic.is_some()).then(|| rows.to_vec());
            let mut run = Run::new(self, index, origin, rows, arena, room, &mut leavings);
            run.hidden_counts = Some(counts);
            let entering = if run.is_last() { std::mem::take(&mut alive) } else { alive.clone() };
            if config.observe {
                pipeline.run(&mut run, entering);
                leaks::reject_at_end(&mut run, |leaving| leaving.pipeline == index);
            } else {
                run.hidden = hidden;
                pipeline.run(&mut run, entering);
                hidden = std::mem::take(&mut run.hidden);
                run.forget_gone(&mut alive);
            }
            if run.is_cramped {
                return None;
            }
            match entered {
                Some(entered) if config.observe => rows.copy_from_slice(&entered),
                Some(entered) => for_dead_letters.push((index, entered)),
                None => {}
            }
            if let Some(growth) = growth.as_mut().filter(|_| !config.observe) {
                growth.note(index, &rows[0]);
            }
        }
        if let Some(growth) = growth {
            // The record's first run has counted what the observing pipelines make of it.
            leavings.retain(|leaving| self.takes_out(leaving));
            if leavings.is_empty() {
                leavings.extend(growth.rejection(self));
            }
        }
        restore_bad(rows, &leavings, &for_dead_letters);
        if !hidden.is_empty() {
            let mut run = Run::new(self, 0, origin, rows, arena, room, &mut leavings);
            run.hidden = hidden;
            leaks::reject_at_end(&mut run, |leaving| self.takes_out(leaving));
            if run.is_cramped {
                return None;
            }
            // A leak is put down to the step that hid the value, so its row never got to the later pipelines.
            leavings.sort_by_key(|leaving| (leaving.row, leaving.pipeline));
            leavings.dedup_by(|later, earlier| later.row == earlier.row && self.takes_out(earlier));
            restore_bad(rows, &leavings, &for_dead_letters);
        }
        if !leavings.is_sorted_by_key(|leaving| leaving.row) {
            leavings.sort_by_key(|leaving| leaving.row);
        }
        Some(leavings)
    }

    /// Whether a row has really left, and not only in a pipeline that observes.
    pub(super) fn takes_out(&self, leaving: &Leaving) -> bool {
        !self.pipelines[leaving.pipeline].config.observe
    }

    /// How many columns the steps of the pipelines before the one at `index` count hidden values for.
    #[inline]
    pub(super) fn hidden_columns_before(&self, index: usize) -> usize {
        self.pipelines[..index].iter().map(|pipeline| pipeline.counters.hidden.len()).sum()
    }

    /// Counts at zero, for consecutive batches with so many rows.
    pub(super) fn hidden_counts(&self, batch_sizes: impl IntoIterator<Item = usize>) -> HiddenCounts {
        HiddenCounts::new(self.hidden_columns_before(self.pipelines.len()), batch_sizes)
    }

    /// Counts a batch that went on its way.
    pub fn count(&self, tally: &Tally) {
        let series = self.pipelines.iter().flat_map(|pipeline| &pipeline.counters.hidden);
        for (series, count) in series.zip(&tally.hidden).filter(|(_, count)| **count > 0) {
            series.inc_by(*count);
        }
        let mut entering = tally.entered;
        for (index, pipeline) in self.pipelines.iter().enumerate() {
            let mut kept = entering;
            for (departure, count) in tally.departures.iter().filter(|(departure, _)| departure.pipeline == index) {
                pipeline.counters.add(*departure, *count);
                kept -= count;
            }
            pipeline.counters.kept.inc_by(kept);
            if !pipeline.config.observe {
                entering = kept;
            }
        }
    }

    /// Counts the records for which a whole batch was refused.
    pub fn count_refused(&self, tally: &Tally) {
        for (departure, count) in tally.departures.iter().filter(|(departure, _)| departure.outcome == Outcome::Failed)
        {
            self.pipelines[departure.pipeline].counters.add(*departure, *count);
        }
    }
}

/// Gives bad rows back what they were on entering the pipeline that they left.
fn restore_bad<'a>(rows: &mut [Row<'a>], leavings: &[Leaving], entered: &[(usize, Vec<Row<'a>>)]) {
    for (pipeline, entered) in entered {
        for leaving in leavings.iter().filter(|it| it.pipeline == *pipeline && matches!(it.exit, Exit::Bad(_))) {
            rows[leaving.row as usize] = entered[leaving.row as usize];
        }
    }
}
