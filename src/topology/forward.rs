//! Sends rows down every way that starts at their node.
//!
//! All ways are worked out before anything is sent, so a record that one of them must stop at has gone down none.

use std::mem::discriminant;

use smallvec::SmallVec;
use typed_arena::Arena;

use super::engine::{Destination, StageState, Stall, TaskError, World};
use super::late::{Delayed, LATE};
use super::operator::{Delay, Emitted, Input, Offered};
use super::plan::{Plan, Route, Source, Stage};
use super::tally::{Outcome, Tally};
use super::watermark::NEVER;
use super::ways::place_name;
use crate::config::{NodeKind, OnError};
use crate::pipeline::{ErrorClass, Exit, Passage, Passed, Row};
use crate::schema::Lookup;
use crate::wire::record::Record;

pub struct Forwarder<'e> {
    pub plan: &'e Plan,
    pub stages: &'e mut [StageState],
    pub tally: &'e mut Tally,
    pub room: usize,
    pub world: &'e mut dyn World,
}

#[derive(Clone, Copy)]
pub enum Start<'a> {
    Source(&'a Source),
    /// With, for each row, the aggregate that has overflowed.
    Stage(&'a Stage, &'a [Option<usize>]),
}

/// A node, and a step in it.
pub type Place = (usize, Option<usize>);

/// What would become of some rows.
pub struct Verdicts<'a> {
    /// With their event times and keys.
    pub rows: Vec<Row<'a>>,
    /// For each row, why it enters no way.
    refusals: Vec<Option<Exit>>,
    pub passed: Vec<Passed<'a>>,
    /// The rows that come to a stateful node behind time, by row and then by route.
    delayed: Vec<Delayed>,
}

impl Verdicts<'_> {
    /// Whether the row moves its partition's stream time on.
    pub fn has_time(&self, start: Start, row: usize) -> bool {
        // A tombstone has no event time where that comes from the value.
        let is_timed = |source: &Source| source.clock.is_none() || self.rows[row].record.value.is_some();
        self.refusals[row].is_none() && matches!(start, Start::Source(source) if is_timed(source))
    }

    /// Whether the row has left any way.
    fn has_left(&self, row: usize) -> bool {
        self.refusals[row].is_some() || self.passed.iter().any(|passed| passed.leavings[row].is_some())
    }
}

impl<'a> Start<'a> {
    pub fn parts(self) -> (usize, &'a [Route]) {
        match self {
            Self::Source(source) => (source.node, &source.routes),
            Self::Stage(stage, _) => (stage.node, &stage.routes),
        }
    }
}

impl Forwarder<'_> {
    pub fn source_rows(
        &mut self,
        source: &Source,
        rows: &[Row],
        stream_time: &mut i64,
    ) -> Result<Option<Stall>, TaskError> {
        let (mut done, mut most) = (0, rows.len());
        while done < rows.len() {
            match self.some_rows(Start::Source(source), &rows[done..], &mut most, stream_time)? {
                Ok(count) => done += count,
                Err(stall) => return Ok(Some(Stall { row: done, ..stall })),
            }
        }
        Ok(None)
    }

    pub fn stage_rows(&mut self, stage: &Stage, emitted: &Emitted, slot: i32) -> Result<(), TaskError> {
        let rows = emitted.rows.iter().map(|row| {
            let (key, value) =
                (row.key.clone().map(|key| &emitted.bytes[key]), Some(&emitted.bytes[row.value.clone()]));
            Row {
                record: Record { key, value, ..Record::default() },
                timestamp: row.time,
                partition: slot,
                ..Row::default()
            }
        });
        let (rows, overflows): (Vec<_>, Vec<_>) = rows.zip(emitted.rows.iter().map(|row| row.overflow)).unzip();
        let (mut done, mut most) = (0, super::operator::EMITTED_AT_ONCE);
        while done < rows.len() {
            // A stateful node's rows come in no order, so only the slot's promise makes one late.
            let passed =
                self.some_rows(Start::Stage(stage, &overflows[done..]), &rows[done..], &mut most, &mut { NEVER })?;
            done += passed.map_err(|stall| TaskError::Stuck(stall.why))?;
        }
        Ok(())
    }

    /// Passes on as many of the first rows as it can, and at most `most`, or says why not even one.
    fn some_rows(
        &mut self,
        start: Start,
        rows: &[Row],
        most: &mut usize,
        stream_time: &mut i64,
    ) -> Result<Result<usize, Stall>, TaskError> {
        let (mut count, mut has_asked) = (rows.len().min(*most), false);
        loop {
            let arena = Arena::new();
            let Some(verdicts) = self.judge(start, &rows[..count], *stream_time, &arena) else {
                if count == 1 {
                    let why = "working on the record takes more than limits.max_decompressed".to_owned();
                    return Ok(Err(Stall { row: 0, why, is_waiting: false }));
                }
                count /= 2;
                *most = count;
                continue;
            };
            let mut questions = Vec::new();
            match self.first_stall(start, &verdicts, &mut questions) {
                None => return self.apply(start, rows, &verdicts, stream_time).map(|()| Ok(count)),
                Some(stall) if stall.is_waiting && self.world.ask(&questions) => {
                    // The rows may name more schemas than the cache holds at a time.
                    if std::mem::replace(&mut has_asked, true) {
                        count = count.div_ceil(2);
                    }
                }
                Some(stall) if stall.row == 0 => return Ok(Err(stall)),
                // Judged anew, as an Arrow stream may have taken in rows from both sides of it.
                Some(stall) => count = stall.row,
            }
        }
    }

    pub fn run<'a>(
        &self,
        passage: &Passage,
        rows: Vec<Row<'a>>,
        alive: Vec<u32>,
        arena: &'a Arena<Vec<u8>>,
    ) -> Option<Passed<'a>> {
        passage.run(self.world.catalog(), rows, alive, arena, self.room)
    }

    /// `None` if there is no room for so many rows.
    fn judge<'a>(
        &self,
        start: Start,
        rows: &[Row<'a>],
        stream_time: i64,
        arena: &'a Arena<Vec<u8>>,
    ) -> Option<Verdicts<'a>> {
        let mut verdicts =
            Verdicts { rows: rows.to_vec(), refusals: vec![None; rows.len()], passed: Vec::new(), delayed: Vec::new() };
        match start {
            Start::Source(source) => self.set_times(source, &mut verdicts, arena)?,
            Start::Stage(stage, overflows) => self.set_keys(stage, overflows, &mut verdicts, arena)?,
        }
        let alive: Vec<_> =
            (0..).zip(&verdicts.refusals).filter(|(_, refusal)| refusal.is_none()).map(|(row, _)| row).collect();
        for route in &start.parts().1[verdicts.passed.len()..] {
            verdicts.passed.push(self.run(&route.passage, verdicts.rows.clone(), alive.clone(), arena)?);
        }
        verdicts.delayed = self.delayed(start, &verdicts, stream_time, arena)?;
        Some(verdicts)
    }

    fn set_times<'a>(&self, source: &Source, verdicts: &mut Verdicts<'a>, arena: &'a Arena<Vec<u8>>) -> Option<()> {
        let max_future = self.plan.config.nodes[source.node].source()?.max_future;
        let latest = self.world.now().saturating_add(max_future.as_millis() as i64);
        let Verdicts { rows, refusals, passed, .. } = verdicts;
        if let Some(both) = self.pass_clocked(source, rows, latest, arena) {
            take_times(rows, &both);
            passed.push(both);
            return Some(());
        }
        if let Some(clock) = &source.clock {
            let timed = self.run(clock, rows.clone(), (0..rows.len() as u32).collect(), arena)?;
            take_times(rows, &timed);
            *refusals = timed.leavings.into_iter().map(|leaving| Some(leaving?.exit)).collect();
        }
        for (_, refusal) in rows.iter().zip(&mut *refusals).filter(|(row, _)| row.has_lost_headers) {
            *refusal = Some(Exit::bad(ErrorClass::Decode, "the name of a header is not UTF-8"));
        }
        for (_, refusal) in
            rows.iter().zip(refusals).filter(|(row, refusal)| row.timestamp > latest && refusal.is_none())
        {
            *refusal =
                Some(Exit::bad(ErrorClass::Expression, "the timestamp is further ahead of the clock than max_future"));
        }
        Some(())
    }

    /// The first route and the event times from one scan. `None` if any row is in trouble, as that
    /// scan cannot tell the source's refusals from the route's.
    fn pass_clocked<'a>(
        &self,
        source: &Source,
        rows: &[Row<'a>],
        latest: i64,
        arena: &'a Arena<Vec<u8>>,
    ) -> Option<Passed<'a>> {
        let passed =
            self.run(source.clocked_route.as_ref()?, rows.to_vec(), (0..rows.len() as u32).collect(), arena)?;
        let is_clean = passed.leavings.iter().flatten().all(|leaving| matches!(leaving.exit, Exit::Dropped))
            && passed.rows.iter().all(|row| row.timestamp <= latest && !row.has_lost_headers);
        is_clean.then_some(passed)
    }

    fn set_keys<'a>(
        &self,
        stage: &Stage,
        overflows: &[Option<usize>],
        verdicts: &mut Verdicts<'a>,
        arena: &'a Arena<Vec<u8>>,
    ) -> Option<()> {
        let (Some(writer), NodeKind::GroupBy(group)) = (&stage.key_writer, &self.plan.config.nodes[stage.node].kind)
        else {
            return Some(());
        };
        let as_value = |row: &Row<'a>| Row { record: Record { value: row.record.key, ..row.record }, ..*row };
        let keys = self.run(
            writer,
            verdicts.rows.iter().map(as_value).collect(),
            (0..verdicts.rows.len() as u32).collect(),
            arena,
        )?;
        for (index, (key, leaving)) in keys.rows.iter().zip(keys.leavings).enumerate() {
            verdicts.rows[index].record.key = key.record.value.filter(|_| leaving.is_none());
            let overflow = |aggregate: usize| {
                Exit::bad(ErrorClass::Expression, format!("`{}` overflows", group.aggregates[aggregate].1.name))
            };
            verdicts.refusals[index] = leaving.map(|leaving| leaving.exit).or(overflows[index].map(overflow));
        }
        Some(())
    }

    /// Where a row has left, with the policy there.
    fn exits<'v>(&self, start: Start, verdicts: &'v Verdicts, row: usize) -> SmallVec<[(Place, OnError, &'v Exit); 2]> {
        let ((node, routes), mut exits) = (start.parts(), SmallVec::new());
        exits.extend(verdicts.refusals[row].iter().map(|exit| ((node, None), self.plan.config.on_error, exit)));
        let leavings = routes
            .iter()
            .zip(&verdicts.passed)
            .filter_map(|(route, passed)| Some((route, passed.leavings[row].as_ref()?)));
        for (index, (route, leaving)) in leavings.clone().enumerate() {
            // Ways that fan out share their first steps. Ways that merge bring different rows to one step.
            let is_repeat = leavings.clone().take(index).any(|(other, left)| {
                left.step == leaving.step
                    && discriminant(&left.exit) == discriminant(&leaving.exit)
                    && other.way.is_same_until(&route.way, leaving.step)
            });
            if !matches!(leaving.exit, Exit::Packed) && !is_repeat {
                let policy = route.passage.config().on_error_at(leaving.step);
                exits.push((route.way.place(leaving.step), policy, &leaving.exit));
            }
        }
        exits
    }

    fn first_stall(&self, start: Start, verdicts: &Verdicts, questions: &mut Vec<Lookup>) -> Option<Stall> {
        let mut first = None;
        for row in (0..verdicts.rows.len()).filter(|row| verdicts.has_left(*row)) {
            for (place, policy, exit) in self.exits(start, verdicts, row) {
                let why = match exit {
                    Exit::Bad(fault) if policy == OnError::Fail || fault.class == ErrorClass::Unsupported => {
                        &*fault.message
                    }
                    Exit::Waiting(question) => {
                        questions.extend(Some(question).filter(|question| !questions.contains(question)).cloned());
                        question.unanswered()
                    }
                    _ => continue,
                };
                let is_waiting = matches!(exit, Exit::Waiting(_));
                first.get_or_insert_with(|| Stall {
                    row,
                    why: format!("{}: {why}", place_name(&self.plan.config, place)),
                    is_waiting,
                });
            }
        }
        let is_failing = |delayed: &&Delayed| delayed.delay == Delay::Late && self.plan.config.on_late == OnError::Fail;
        let late = verdicts.delayed.iter().find(is_failing).map(|late| {
            let place = place_name(&self.plan.config, (start.parts().1[late.route].way.end, None));
            Stall { row: late.row, why: format!("{place}: {LATE}"), is_waiting: false }
        });
        first.into_iter().chain(late).min_by_key(|stall| stall.row)
    }

    fn apply(
        &mut self,
        start: Start,
        originals: &[Row],
        verdicts: &Verdicts,
        stream_time: &mut i64,
    ) -> Result<(), TaskError> {
        let (node, routes) = start.parts();
        self.count_hidden(routes, &verdicts.passed);
        let mut delayed = verdicts.delayed.iter().peekable();
        for (index, row) in verdicts.rows.iter().enumerate() {
            if verdicts.has_left(index) {
                self.leave(start, verdicts, index, if let Start::Source(_) = start { &originals[index] } else { row })?;
            }
            let is_source = matches!(start, Start::Source(_));
            self.tally.add(node, if is_source { Outcome::Read } else { Outcome::Written }, 1);
            if verdicts.refusals[index].is_some() {
                continue;
            }
            for (number, (route, passed)) in routes.iter().zip(&verdicts.passed).enumerate() {
                match delayed.next_if(|delayed| (delayed.row, delayed.route) == (index, number)) {
                    Some(late) if late.delay == Delay::Late => self.set_aside(route, late, row.partition)?,
                    straggler => self.deliver(route, passed, index, straggler.and_then(|it| it.letter.as_deref()))?,
                }
            }
            if verdicts.has_time(start, index) {
                *stream_time = row.timestamp.max(*stream_time);
            }
        }
        Ok(())
    }

    fn count_hidden(&mut self, routes: &[Route], passed: &[Passed]) {
        for (index, (route, passed)) in routes.iter().zip(passed).enumerate() {
            let mut counts = passed.hidden.iter();
            for (position, (node, step)) in route.way.steps.iter().enumerate() {
                // Ways that fan out share their first steps.
                let is_repeat = routes[..index].iter().any(|other| other.way.is_same_until(&route.way, position));
                for (sum, count) in self.tally.hidden(*node, *step).iter_mut().zip(&mut counts) {
                    *sum += if is_repeat { 0 } else { *count };
                }
            }
        }
    }

    /// `original` is what a dead letter holds.
    fn leave(&mut self, start: Start, verdicts: &Verdicts, index: usize, original: &Row) -> Result<(), TaskError> {
        for (place, policy, exit) in self.exits(start, verdicts, index) {
            if let Exit::Bad(fault) = exit {
                self.world.leave_out(place, fault);
            }
            let outcome = match (exit, policy) {
                (Exit::Bad(fault), OnError::DeadLetter) => {
                    self.dead_letter(start, place, fault, original).map(|()| Outcome::DeadLettered)?
                }
                (Exit::Bad(_), _) => Outcome::Skipped,
                _ => Outcome::Dropped,
            };
            self.tally.add(place.0, outcome, 1);
        }
        Ok(())
    }

    fn deliver(
        &mut self,
        route: &Route,
        passed: &Passed,
        index: usize,
        letter: Option<&[u8]>,
    ) -> Result<(), TaskError> {
        let (end, row) = (route.way.end, &passed.rows[index]);
        let stage = self.plan.stage_of(end);
        let outcome =
            match (&passed.leavings[index], self.plan.config.nodes[end].sink(), stage.zip(passed.projected[index])) {
                (Some(leaving), ..) if matches!(leaving.exit, Exit::Packed) => Outcome::Written,
                (Some(_), ..) => return Ok(()),
                (None, Some(sink), _) => {
                    let (to, mut at) = (Destination::Topic(&sink.topic, row.partition), 0);
                    let several = std::iter::from_fn(|| row.is_several.then(|| Record::read(row.value(), &mut at))?);
                    let mut records = several.chain((!row.is_several).then_some(row.record));
                    records
                        .try_for_each(|record| self.world.send(to, record, Some(row.timestamp)))
                        .map(|()| Outcome::Written)?
                }
                (None, None, Some((stage, projected))) => {
                    let StageState { operator, outbox, .. } = &mut self.stages[stage];
                    match operator.offer(Input { side: route.way.side, row, projected, letter }, outbox)? {
                        Offered::Taken => Outcome::Read,
                        Offered::Dropped => Outcome::Dropped,
                    }
                }
                // A tombstone has no row to count or to join.
                (None, None, None) => Outcome::Dropped,
            };
        self.tally.add(end, outcome, 1);
        Ok(())
    }
}

fn take_times(rows: &mut [Row], timed: &Passed) {
    rows.iter_mut().zip(&timed.rows).for_each(|(row, timed)| row.timestamp = timed.timestamp);
}
