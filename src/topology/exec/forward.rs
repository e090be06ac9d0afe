//! Sends rows down every path that starts at their node.
//!
//! All paths are evaluated before anything is sent, so a record that one of them must stop at has gone down none.

use super::context::{Destination, Stall, TaskContext, TaskError};
use super::counts::TopologyCounts;
use super::dead_letters;
use super::evaluate::Evaluator;
use super::late::LATE;
use super::node::NodeState;
use super::output::{Delayed, Evaluation, PathOutput, Start};
use crate::engine::context::{Arena, RequestContext, Scope};
use crate::engine::errors::{Disposition, OnError, OutOfMemory, Outcome, Reason, RecordError};
use crate::engine::record::Row;
use crate::operators::api::{Delay, Emitted, RowStatus, Selected, Withdrawals};
use crate::schema::Lookup;
use crate::store::encoding::CorruptState;
use crate::topology::plan::{Location, Plan, PlannedPath, Source, StatefulNode};
use crate::topology::state::watermark::NEVER;
use crate::wire::record::{Headers, Record};

pub struct Forwarder<'f> {
    pub plan: &'f Plan,
    pub nodes: &'f mut [NodeState],
    pub counts: &'f mut TopologyCounts,
    pub budget: usize,
    pub context: &'f mut dyn TaskContext,
}

/// How far a call has come with some rows.
enum Forwarded {
    /// So many of the first rows have been passed on, at least one.
    Rows(usize),
    /// Not even the first row can be.
    Stalled(Stall),
}

impl Forwarder<'_> {
    /// Forwards records of one partition, up to the first that stalls.
    pub fn source_rows(
        &mut self,
        source: &Source,
        rows: &[Row],
        stream_time: &mut i64,
    ) -> Result<Option<Stall>, TaskError> {
        let mut done = 0;
        let mut most = rows.len();
        while done < rows.len() {
            match self.forward_some(Start::Source(source), &rows[done..], &mut most, stream_time)? {
                Forwarded::Rows(count) => done += count,
                Forwarded::Stalled(stall) => return Ok(Some(Stall { row: done, ..stall })),
            }
        }
        Ok(None)
    }

    /// Forwards the rows that a stateful node has emitted in a slot.
    pub fn emitted_rows(&mut self, node: &StatefulNode, emitted: &Emitted, slot: i32) -> Result<(), TaskError> {
        let mut rows = Vec::with_capacity(emitted.rows.len());
        for row in &emitted.rows {
            let key = row.key.clone().map(|key| &emitted.bytes[key]);
            let record = Record { key, value: Some(&emitted.bytes[row.value.clone()]), ..Record::default() };
            let mut own = Row { record, timestamp: row.time, partition: slot, ..Row::default() };
            if let Some(origin) = &row.origin {
                own.record.headers = Headers::parse(&emitted.bytes[origin.headers.clone()]).ok_or(CorruptState)?;
                (own.partition, own.offset) = (origin.partition, origin.offset);
            }
            rows.push(own);
        }
        let mut done = 0;
        let mut most = rows.len();
        while done < rows.len() {
            // A stateful node's rows come in no order, so only the slot's promise makes one late.
            let mut stream_time = NEVER;
            let start = Start::Stateful(node, &emitted.rows[done..]);
            match self.forward_some(start, &rows[done..], &mut most, &mut stream_time)? {
                Forwarded::Rows(count) => done += count,
                Forwarded::Stalled(stall) => return Err(TaskError::Stuck(stall.why)),
            }
        }
        Ok(())
    }

    /// Passes on as many of the first rows as it can, and at most `most`, which it lowers if memory runs out.
    fn forward_some(
        &mut self,
        start: Start,
        rows: &[Row],
        most: &mut usize,
        stream_time: &mut i64,
    ) -> Result<Forwarded, TaskError> {
        let mut count = rows.len().min(*most);
        let mut has_resolved = false;
        loop {
            let arena = Arena::new();
            let evaluator =
                Evaluator { plan: self.plan, nodes: self.nodes, scope: self.scope(&arena), now: self.context.now() };
            let evaluation = match evaluator.evaluate(start, &rows[..count], *stream_time) {
                Ok(evaluation) => evaluation,
                Err(error) if count == 1 => {
                    return Ok(Forwarded::Stalled(Stall { row: 0, why: error.to_string(), is_waiting: false }));
                }
                Err(OutOfMemory) => {
                    count /= 2;
                    *most = count;
                    continue;
                }
            };
            let mut lookups = Vec::new();
            match self.first_stall(&evaluation, &mut lookups) {
                None => return self.apply(&evaluation, rows, stream_time).map(|()| Forwarded::Rows(count)),
                Some(stall) if stall.is_waiting && self.context.resolve(&lookups) => {
                    // The rows may name more schemas than the cache holds at a time.
                    if std::mem::replace(&mut has_resolved, true) {
                        count = count.div_ceil(2);
                    }
                }
                Some(stall) if stall.row == 0 => return Ok(Forwarded::Stalled(stall)),
                // The rows before it are evaluated anew, as an Arrow stream may have taken in rows from both sides.
                Some(stall) => count = stall.row,
            }
        }
    }

    fn scope<'a>(&self, arena: &'a Arena) -> Scope<'_, 'a> {
        Scope {
            request: RequestContext { catalog: self.context.catalog(), client_id: b"", now: 0 },
            arena,
            budget: self.budget,
        }
    }

    /// Returns the first row that can neither pass nor be left out, and adds all that rows wait for to `lookups`.
    fn first_stall(&self, evaluation: &Evaluation, lookups: &mut Vec<Lookup>) -> Option<Stall> {
        let config = &self.plan.config;
        let stall = |row, location: Location, why: &str, is_waiting| Stall {
            row,
            why: format!("{}: {why}", location.name(config)),
            is_waiting,
        };
        let mut first = None;
        for row in (0..evaluation.rows.len()).filter(|row| evaluation.is_rejected(*row)) {
            for (location, disposition) in evaluation.dispositions(row, config.on_error) {
                match disposition {
                    Disposition::Fail(error) => {
                        _ = first.get_or_insert_with(|| stall(row, location, &error.message, false))
                    }
                    Disposition::Wait(lookup) => {
                        if !lookups.contains(lookup) {
                            lookups.push(lookup.clone());
                        }
                        first.get_or_insert_with(|| stall(row, location, lookup.wait_reason(), true));
                    }
                    _ => {}
                }
            }
        }
        let late = evaluation.delayed.iter().find(|it| it.delay == Delay::Late && config.on_late == OnError::Fail);
        let late = late.map(|late| {
            let end = evaluation.start.paths()[late.path].path.end;
            stall(late.row, Location::node(end), LATE, false)
        });
        first.into_iter().chain(late).min_by_key(|stall| stall.row)
    }

    /// Sends and stores what an evaluation with no stall has found. `originals` are the rows as they came.
    fn apply(&mut self, evaluation: &Evaluation, originals: &[Row], stream_time: &mut i64) -> Result<(), TaskError> {
        let paths = evaluation.start.paths();
        self.count_start(evaluation);
        self.count_hidden(paths, &evaluation.outputs);
        // For each stateful node, rows that have yet to be given to it, and the one path that they have come down.
        let mut pending: Vec<(usize, Vec<Selected>)> = self.nodes.iter().map(|_| (0, Vec::new())).collect();
        let mut delayed = evaluation.delayed.iter().peekable();
        for (row, own) in evaluation.rows.iter().enumerate() {
            if evaluation.is_rejected(row) {
                self.reject(evaluation, row, &originals[row])?;
            }
            if evaluation.refusals[row].is_some() {
                continue;
            }
            let withdraws = evaluation.withdraws(row);
            for (path, (planned, output)) in paths.iter().zip(&evaluation.outputs).enumerate() {
                for index in output.of_input(row) {
                    let Some(target) = planned.target else {
                        self.write_to_sink(planned, output, index, withdraws)?;
                        continue;
                    };
                    let delayed = delayed.next_if(|delayed| delayed.output == index && delayed.path == path);
                    let now = self.nodes[target].watermarks.promise.max(*stream_time);
                    let Some(selected) = self.select(planned, output, index, (withdraws, now), delayed)? else {
                        continue;
                    };
                    // A node gets its rows in their order, also where several paths lead to it.
                    let (last_path, selection) = &mut pending[target];
                    if *last_path != path {
                        self.give_to_node(evaluation, *last_path, selection)?;
                        *last_path = path;
                    }
                    selection.push(selected);
                }
            }
            if evaluation.has_time(row) {
                *stream_time = own.timestamp.max(*stream_time);
            }
        }
        pending.iter_mut().try_for_each(|(path, selection)| self.give_to_node(evaluation, *path, selection))
    }

    /// Returns what the stateful node at a path's end gets of a row of its output, if anything. A late row is sent away.
    #[inline]
    fn select<'d>(
        &mut self,
        planned: &PlannedPath,
        output: &PathOutput,
        row: usize,
        (withdraws, now): (bool, i64),
        delayed: Option<&'d Delayed>,
    ) -> Result<Option<Selected<'d>>, TaskError> {
        let end = Location::node(planned.path.end);
        let dead_letter = delayed.and_then(|delayed| delayed.dead_letter.as_deref());
        if delayed.is_some_and(|delayed| delayed.delay == Delay::Late) {
            self.counts.add(end, Outcome::Late, 1);
            let topic = self.plan.config.late_topic.as_deref();
            dead_letters::send(self.context, topic, dead_letter.unwrap_or_default(), output.rows[row].partition)?;
            return Ok(None);
        }
        let takes = || self.plan.config.nodes[end.node].input(planned.path.side).map(|input| input.withdrawals);
        let selected = |index, withdraws| Some(Selected { row: row as u32, index, withdraws, now, dead_letter });
        Ok(match (output.reaches_node(row), output.rejections[row].as_ref().map(|rejection| &rejection.reason)) {
            (Some(index), _) if !withdraws || takes() == Some(Withdrawals::Rows) => selected(index, withdraws),
            (None, None | Some(Reason::Dropped)) if takes() == Some(Withdrawals::Keys) => selected(0, true),
            // A tombstone has no columns.
            (None, None) => {
                self.counts.add(end, Outcome::Dropped, 1);
                None
            }
            _ => None,
        })
    }

    fn count_start(&mut self, evaluation: &Evaluation) {
        let count = evaluation.rows.len();
        match evaluation.start {
            Start::Source(source) => self.counts.add_read(source.node, count as u64),
            Start::Stateful(stateful, emitted) => {
                let results = emitted[..count]
                    .iter()
                    .filter(|row| !row.withdraws && !matches!(row.status, RowStatus::BadInput(_)));
                self.counts.add_written(stateful.node, results.count() as u64);
            }
        }
    }

    fn count_hidden(&mut self, paths: &[PlannedPath], outputs: &[PathOutput]) {
        for (index, (planned, output)) in paths.iter().zip(outputs).enumerate() {
            for (position, ((node, step), counts)) in planned.path.steps.iter().zip(&output.hidden).enumerate() {
                // Paths that fan out share their first steps.
                if !paths[..index].iter().any(|other| other.path.is_same_until(&planned.path, position)) {
                    self.counts.add_hidden(*node, *step, counts);
                }
            }
        }
    }

    /// Does what `on_error` says wherever a row is rejected.
    fn reject(&mut self, evaluation: &Evaluation, row: usize, original: &Row) -> Result<(), TaskError> {
        for (location, disposition) in evaluation.dispositions(row, self.plan.config.on_error) {
            if let Disposition::Skip(error) | Disposition::DeadLetter(error) = disposition {
                self.context.note_bad_record(location, error);
            }
            if let Disposition::DeadLetter(error) = disposition {
                self.send_dead_letter(evaluation, row, original, location, error)?;
            }
            if let Some(outcome) = disposition.outcome() {
                self.counts.add(location, outcome, 1);
            }
        }
        Ok(())
    }

    /// Sends a record as it came. A row that a stateful node has made has no original, and goes as JSON.
    #[cold]
    fn send_dead_letter(
        &mut self,
        evaluation: &Evaluation,
        row: usize,
        original: &Row,
        location: Location,
        error: &RecordError,
    ) -> Result<(), TaskError> {
        let arena = Arena::new();
        let mut bad = *original;
        if let Start::Stateful(node, emitted) = evaluation.start {
            let is_input = matches!(emitted[row].status, RowStatus::BadInput(_));
            if let Some(writer) = if is_input { Some(&node.inputs[0].writer) } else { node.row_writer.as_ref() } {
                let json = writer.write(self.scope(&arena), [original.value()].into_iter());
                bad = evaluation.rows[row];
                bad.record.value = json.ok().and_then(|mut rows| rows.pop()?.ok());
            }
        }
        let encoded = dead_letters::encode(self.plan, evaluation.start, location, error, &bad);
        dead_letters::send(self.context, self.plan.config.dead_letter_topic.as_deref(), &encoded, bad.partition)
    }

    fn write_to_sink(
        &mut self,
        planned: &PlannedPath,
        output: &PathOutput,
        index: usize,
        withdraws: bool,
    ) -> Result<(), TaskError> {
        let end = planned.path.end;
        match (&output.rejections[index], self.plan.config.nodes[end].sink()) {
            (None, _) if withdraws && output.replaced[index] => return Ok(()),
            (None, Some(sink)) if withdraws => {
                let Row { record, partition, timestamp, .. } = output.rows[index];
                let tombstone = Record { value: None, ..record };
                self.context.send(Destination::Topic(&sink.topic, partition), tombstone, Some(timestamp))?;
            }
            (None, Some(sink)) => {
                let row = &output.rows[index];
                for record in row.records() {
                    self.context.send(Destination::Topic(&sink.topic, row.partition), record, Some(row.timestamp))?;
                }
            }
            (Some(rejection), _) if matches!(rejection.reason, Reason::Packed) && !withdraws => {}
            _ => return Ok(()),
        }
        self.counts.add_written(end, 1);
        Ok(())
    }

    /// Gives the selected rows of a path to the stateful node at its end, and empties the selection.
    fn give_to_node(
        &mut self,
        evaluation: &Evaluation,
        path: usize,
        selection: &mut Vec<Selected>,
    ) -> Result<(), TaskError> {
        let Some(planned) = evaluation.start.paths().get(path).filter(|_| !selection.is_empty()) else { return Ok(()) };
        let Some(target) = planned.target else { return Ok(()) };
        let key_count = self.plan.stateful[target].config.effects.inputs[0].keys.len();
        let NodeState { task, outbox, .. } = &mut self.nodes[target];
        let dropped = task.partial(&evaluation.outputs[path].batch(planned.path.side, key_count), selection, outbox)?;
        self.counts.add(Location::node(planned.path.end), Outcome::Dropped, dropped);
        self.counts.add_read(planned.path.end, selection.len() as u64 - dropped);
        selection.clear();
        Ok(())
    }
}
