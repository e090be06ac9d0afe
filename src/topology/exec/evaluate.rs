//! Works out what would become of some rows on every path that starts at their node.

use super::node::NodeState;
use super::output::{Evaluation, PathOutput, Start};
use super::{explode, late, sink};
use crate::engine::context::Scope;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::record::Row;
use crate::operators::api::{EmittedRow, RowStatus};
use crate::topology::plan::{ComputedColumns, Plan, PlannedPath, Source, StatefulNode};

pub struct Evaluator<'e, 'a> {
    pub plan: &'e Plan,
    pub nodes: &'e [NodeState],
    pub scope: Scope<'e, 'a>,
    /// The time in Unix milliseconds.
    pub now: i64,
}

impl<'a> Evaluator<'_, 'a> {
    /// Evaluates rows that follow others which have brought their partition to `stream_time`.
    pub fn evaluate<'s>(
        &self,
        start: Start<'s>,
        rows: &[Row<'a>],
        stream_time: i64,
    ) -> Result<Evaluation<'s, 'a>, OutOfMemory> {
        let mut evaluation = Evaluation {
            start,
            rows: rows.to_vec(),
            refusals: vec![None; rows.len()],
            outputs: Vec::new(),
            delayed: Vec::new(),
        };
        match start {
            Start::Source(source) => self.set_times(source, &mut evaluation)?,
            Start::Stateful(node, emitted) => {
                self.set_keys(node, emitted, &mut evaluation)?;
                node.computed.iter().try_for_each(|computed| self.compute_columns(computed, &mut evaluation))?;
            }
        }
        let selection = entering(&evaluation);
        for planned in &start.paths()[evaluation.outputs.len()..] {
            evaluation.outputs.push(explode::run_path(planned, self.scope, &evaluation.rows, selection.clone())?);
        }
        for (planned, output) in start.paths().iter().zip(&mut evaluation.outputs) {
            if planned.unwraps_events {
                output.unwrap_events();
            }
            self.encode_keys(planned, output);
            planned.key.iter().try_for_each(|writer| sink::set_keys(planned, writer, self.scope, output))?;
            if let (None, Start::Stateful(_, emitted)) = (planned.target, start) {
                sink::find_replaced(&emitted[..rows.len()], output);
            }
        }
        evaluation.delayed = late::find(self.plan, self.nodes, self.scope, &evaluation, stream_time)?;
        Ok(evaluation)
    }

    /// Gives a source's rows their event times. Where one scan does that and the first path, it adds that path's output.
    fn set_times(&self, source: &Source, evaluation: &mut Evaluation<'_, 'a>) -> Result<(), OutOfMemory> {
        let max_future = self.plan.config.nodes[source.node].source().map_or(0, |it| it.max_future.as_millis() as i64);
        let latest = self.now.saturating_add(max_future);
        let Evaluation { rows, refusals, outputs, .. } = evaluation;
        let all = || Vec::from_iter(0..refusals.len() as u32);
        if let Some(chain) = &source.clocked_path {
            let output = PathOutput::run(chain, self.scope, rows, all())?;
            // That scan cannot tell the source's refusals from the path's, so it serves only if there are none.
            let is_clean = output.rejections.iter().flatten().all(|it| matches!(it.reason, Reason::Dropped))
                && output.rows.iter().all(|row| row.timestamp <= latest && !row.has_lost_headers);
            if is_clean {
                copy_times(&output, rows);
                outputs.push(output);
                return Ok(());
            }
        }
        if let Some(clock) = &source.clock {
            let output = PathOutput::run(clock, self.scope, rows, all())?;
            copy_times(&output, rows);
            *refusals = output.rejections.into_iter().map(|rejection| Some(rejection?.reason)).collect();
        }
        for (row, refusal) in rows.iter().zip(refusals) {
            if row.has_lost_headers {
                *refusal = Some(Reason::error(ErrorClass::Decode, "the name of a header is not UTF-8"));
            } else if row.timestamp > latest && refusal.is_none() {
                let why = "the timestamp is further ahead of the clock than max_future";
                *refusal = Some(Reason::error(ErrorClass::Expression, why));
            }
        }
        Ok(())
    }

    /// Gives a stateful node's rows their keys as JSON, and refuses those that the node has found bad.
    fn set_keys(
        &self,
        node: &StatefulNode,
        emitted: &[EmittedRow],
        evaluation: &mut Evaluation<'_, 'a>,
    ) -> Result<(), OutOfMemory> {
        let Evaluation { rows, refusals, .. } = evaluation;
        for (refusal, emitted) in refusals.iter_mut().zip(emitted) {
            if let RowStatus::BadResult(error) | RowStatus::BadInput(error) = &emitted.status {
                *refusal = Some(Reason::Error(error.clone()));
            }
        }
        let Some(writer) = &node.key_writer else { return Ok(()) };
        let keys = writer.write(self.scope, rows.iter().map(|row| row.record.key.unwrap_or_default()))?;
        for ((row, refusal), key) in rows.iter_mut().zip(refusals).zip(keys) {
            row.record.key = key.as_ref().ok().copied();
            if let Err(reason) = key {
                *refusal = Some(reason);
            }
        }
        Ok(())
    }

    /// Replaces a stateful node's rows with the columns that its expressions compute from them.
    fn compute_columns(
        &self,
        computed: &ComputedColumns,
        evaluation: &mut Evaluation<'_, 'a>,
    ) -> Result<(), OutOfMemory> {
        let PathOutput { rejections, projected, .. } =
            PathOutput::run(&computed.chain, self.scope, &evaluation.rows, entering(evaluation))?;
        let encoded = computed.encoder.encode_rows(projected.columns, projected.rows.len());
        for (index, row) in projected.rows.iter().enumerate() {
            evaluation.rows[*row as usize].record.value = Some(self.scope.arena.alloc(encoded.get(index).to_vec()));
        }
        let unfit = encoded.errors.into_iter().map(|(index, error)| (projected.rows[index], Reason::Error(error)));
        for (row, reason) in rejections.into_iter().flatten().map(|it| (it.row, it.reason)).chain(unfit) {
            evaluation.refusals[row as usize] = Some(reason);
        }
        Ok(())
    }

    /// Encodes the keys of a path into a stateful node, by which its rows are sent and stored.
    fn encode_keys(&self, planned: &PlannedPath, output: &mut PathOutput) {
        let Some(node) = planned.target.map(|target| &self.plan.stateful[target]) else { return };
        let projected = &output.projected;
        let key_count = node.config.effects.inputs[0].keys.len().min(projected.columns.len());
        output.keys = node.key_encoder.encode_keys(&projected.columns[..key_count], projected.rows.len());
        for (index, error) in std::mem::take(&mut output.keys.errors) {
            output.reject_at_end(planned, output.projected.rows[index], Reason::Error(error));
        }
    }
}

/// Returns the rows that their node has not refused.
fn entering(evaluation: &Evaluation) -> Vec<u32> {
    (0..).zip(&evaluation.refusals).filter(|(_, refusal)| refusal.is_none()).map(|(row, _)| row).collect()
}

fn copy_times(from: &PathOutput, rows: &mut [Row]) {
    for (row, timed) in rows.iter_mut().zip(&from.rows) {
        row.timestamp = timed.timestamp;
    }
}
