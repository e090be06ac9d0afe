//! Rows that come to a stateful node behind time, and what is written of them.

use super::dead_letters;
use super::node::NodeState;
use super::output::{Delayed, Evaluation, PathOutput};
use crate::config::LateRow;
use crate::engine::context::Scope;
use crate::engine::errors::{ErrorClass, OutOfMemory, RecordError};
use crate::engine::record::Row;
use crate::operators::api::Delay;
use crate::topology::plan::{LateWriters, Location, Plan, PlannedPath, StatefulNode};
use crate::wire::record::Record;

pub const LATE: &str = "the row is late: its window has closed";

/// Returns the rows that are late or stragglers, with their dead letters. `stream_time` is the time before the rows.
pub fn find<'a>(
    plan: &Plan,
    nodes: &[NodeState],
    scope: Scope<'_, 'a>,
    evaluation: &Evaluation<'_, 'a>,
    stream_time: i64,
) -> Result<Vec<Delayed>, OutOfMemory> {
    let times = || evaluation.rows.iter().map(|row| row.timestamp);
    let earliest = times().min().unwrap_or(i64::MAX);
    let latest = times().fold(stream_time, i64::max);
    let mut all = Vec::new();
    for (path, (planned, output)) in evaluation.start.paths().iter().zip(&evaluation.outputs).enumerate() {
        let Some(target) = planned.target.filter(|it| nodes[*it].delay(earliest, latest) != Delay::OnTime) else {
            continue;
        };
        let first = all.len();
        let mut stream_time = stream_time;
        for (row, time) in times().enumerate() {
            let delay = nodes[target].delay(time, stream_time);
            // A withdrawal for a closed window is no late row: the node ignores it.
            if delay != Delay::OnTime && !evaluation.withdraws(row) {
                let reaching = output.of_input(row).filter(|own| output.reaches_node(*own).is_some());
                all.extend(reaching.map(|output| Delayed { row, path, output, delay, dead_letter: None }));
            }
            if evaluation.has_time(row) {
                stream_time = stream_time.max(time);
            }
        }
        let Some(writers) = planned.late.as_ref().filter(|_| all.len() > first) else { continue };
        let late = LatePath { plan, node: &plan.stateful[target], planned, writers, output, scope };
        let rows: Vec<_> = all[first..].iter().map(|delayed| delayed.output).collect();
        let error = late.error();
        for (delayed, record) in all[first..].iter_mut().zip(late.records(&evaluation.rows, &rows)?) {
            let row = Row { record, ..evaluation.rows[delayed.row] };
            let location = Location::node(planned.path.end);
            delayed.dead_letter = Some(dead_letters::encode(plan, evaluation.start, location, &error, &row));
        }
    }
    all.sort_by_key(|delayed| delayed.row);
    Ok(all)
}

/// A path whose late rows are written.
struct LatePath<'p, 'a> {
    plan: &'p Plan,
    node: &'p StatefulNode,
    planned: &'p PlannedPath,
    writers: &'p LateWriters,
    output: &'p PathOutput<'a>,
    scope: Scope<'p, 'a>,
}

impl<'a> LatePath<'_, 'a> {
    fn side(&self) -> usize {
        self.planned.path.side.into()
    }

    fn error(&self) -> RecordError {
        match self.node.config.effects.inputs[self.side()].name {
            Some(side) => RecordError::new(ErrorClass::Late, format!("on the {side} side, {LATE}")),
            None => RecordError::new(ErrorClass::Late, LATE),
        }
    }

    /// Returns a record for each of the output's `late` rows. One that cannot be written whole has what the state would.
    fn records(&self, originals: &[Row<'a>], late: &[usize]) -> Result<Vec<Record<'a>>, OutOfMemory> {
        let keeps_key = self.node.config.effects.inputs[self.side()].keeps_key;
        let with_value = |row: usize, value| {
            let key = self.output.rows[row].record.key.filter(|_| keeps_key);
            Record { key, value, ..Record::default() }
        };
        let mut records = vec![None; late.len()];
        if let Some(chain) = &self.writers.whole {
            let rows: Vec<_> = late.iter().map(|row| originals[*row]).collect();
            let whole = PathOutput::run(chain, self.scope, &rows, (0..late.len() as u32).collect())?;
            let keeps_all = self.plan.config.nodes[self.node.node].late_row == LateRow::Record;
            for (index, row) in late.iter().enumerate().filter(|(index, _)| whole.rejections[*index].is_none()) {
                let record = whole.rows[index].record;
                records[index] = Some(if keeps_all { record } else { with_value(*row, record.value) });
            }
        }
        let missing: Vec<_> = (0..late.len()).filter(|index| records[*index].is_none()).collect();
        let kept = missing.iter().map(|index| self.kept_by_node(late[*index]));
        for (index, json) in missing.iter().zip(self.node.inputs[self.side()].writer.write(self.scope, kept)?) {
            records[*index] = Some(with_value(late[*index], json.ok()));
        }
        Ok(records.into_iter().flatten().collect())
    }

    /// Encodes what the node would have kept of a row.
    fn kept_by_node(&self, row: usize) -> &'a [u8] {
        let input = &self.node.config.effects.inputs[self.side()];
        let Some(index) = self.output.indexes[row].filter(|_| !input.keeps_columns()) else {
            return self.output.rows[row].value();
        };
        let batch = self.output.batch(self.planned.path.side, input.keys.len());
        let mut encoded = batch.keys.get(index as usize).to_vec();
        // What cannot be encoded leaves a row that does not decode, and so a dead letter with no value.
        _ = self.node.inputs[self.side()].value_encoder.over(batch.values)(index as usize, &mut encoded);
        self.scope.arena.alloc(encoded)
    }
}
