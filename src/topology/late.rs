//! Rows that come to a stateful node behind time, and what is written of them.

use typed_arena::Arena;

use super::engine::TaskError;
use super::forward::{Forwarder, Start, Verdicts};
use super::operator::Delay;
use super::plan::Route;
use super::tally::Outcome;
use crate::config::{LateRow, NodeKind};
use crate::pipeline::{ErrorClass, Fault, Passage, Passed, Row};
use crate::wire::record::Record;

pub const LATE: &str = "the row is late: its window has closed";

/// Makes readable values of the late rows of one route.
pub struct LateWriters {
    /// Runs the route's steps, and gives the record as it reaches the node. `None` if it would hold a hidden column.
    pub whole: Option<Passage>,
    /// Writes what the node would have kept as JSON.
    pub state: Passage,
}

/// A row that is late or a straggler on one route.
pub struct Delayed {
    pub row: usize,
    pub route: usize,
    pub delay: Delay,
    /// An encoded record. `None` unless late rows are written.
    pub letter: Option<Vec<u8>>,
}

impl Forwarder<'_> {
    /// `stream_time` is that before the rows. `None` if there is no room for their letters.
    pub fn delayed<'a>(
        &self,
        start: Start,
        verdicts: &Verdicts<'a>,
        stream_time: i64,
        arena: &'a Arena<Vec<u8>>,
    ) -> Option<Vec<Delayed>> {
        let times = || verdicts.rows.iter().map(|row| row.timestamp);
        let (earliest, latest) = (times().min().unwrap_or(i64::MAX), times().fold(stream_time, i64::max));
        let mut all = Vec::new();
        for (number, (route, passed)) in start.parts().1.iter().zip(&verdicts.passed).enumerate() {
            let Some(stage) = self.plan.stage_of(route.way.end).map(|stage| &self.stages[stage]) else { continue };
            if stage.delay(earliest, latest) == Delay::OnTime {
                continue;
            }
            let (first, mut stream_time) = (all.len(), stream_time);
            for (row, time) in times().enumerate() {
                let delay = stage.delay(time, stream_time);
                if delay != Delay::OnTime && passed.leavings[row].is_none() && passed.projected[row].is_some() {
                    all.push(Delayed { row, route: number, delay, letter: None });
                }
                if verdicts.has_time(start, row) {
                    stream_time = stream_time.max(time);
                }
            }
            if let Some(writers) = route.late.as_ref().filter(|_| all.len() > first) {
                let rows: Vec<_> = all[first..].iter().map(|delayed| delayed.row).collect();
                let records = self.late_records(route, writers, (&verdicts.rows, passed), &rows, arena)?;
                let fault = self.late_fault(route);
                for (delayed, record) in all[first..].iter_mut().zip(records) {
                    let row = Row { record, ..verdicts.rows[delayed.row] };
                    delayed.letter = Some(self.letter(start, (route.way.end, None), &fault, &row));
                }
            }
        }
        all.sort_by_key(|delayed| delayed.row);
        Some(all)
    }

    /// A record for each of the `late` rows. One that cannot be written whole has what the state would.
    fn late_records<'a>(
        &self,
        route: &Route,
        writers: &LateWriters,
        (originals, passed): (&[Row<'a>], &Passed<'a>),
        late: &[usize],
        arena: &'a Arena<Vec<u8>>,
    ) -> Option<Vec<Record<'a>>> {
        let node = &self.plan.config.nodes[route.way.end];
        let is_join = matches!(node.kind, NodeKind::Join(_));
        let kept_key = |row: usize| passed.rows[row].record.key.filter(|_| is_join && route.way.side == 0);
        let mut records = vec![None; late.len()];
        if let Some(writer) = &writers.whole {
            let rows = late.iter().map(|row| originals[*row]).collect();
            let whole = self.run(writer, rows, (0..late.len() as u32).collect(), arena)?;
            for (index, row) in late.iter().enumerate().filter(|(index, _)| whole.leavings[*index].is_none()) {
                let record = whole.rows[index].record;
                let value_alone = Record { key: kept_key(*row), value: record.value, ..Record::default() };
                records[index] = Some(if node.late_row == LateRow::Record { record } else { value_alone });
            }
        }
        let as_state = |row: &usize| {
            let value = match passed.projected[*row].filter(|_| !is_join) {
                Some(projected) => arena.alloc([projected.key, projected.values].concat()),
                None => passed.rows[*row].value(),
            };
            Row { record: Record { value: Some(value), ..Record::default() }, ..Row::default() }
        };
        let missing = (0..).zip(&records).filter(|(_, record)| record.is_none()).map(|(index, _)| index).collect();
        let state = self.run(&writers.state, late.iter().map(as_state).collect(), missing, arena)?;
        let of_state = |index: usize| {
            let value = state.rows[index].record.value.filter(|_| state.leavings[index].is_none());
            Record { key: kept_key(late[index]), value, ..Record::default() }
        };
        Some(records.into_iter().enumerate().map(|(index, record)| record.unwrap_or_else(|| of_state(index))).collect())
    }

    fn late_fault(&self, route: &Route) -> Fault {
        match self.plan.config.nodes[route.way.end].kind {
            NodeKind::Join(_) if route.way.side == 0 => {
                Fault::new(ErrorClass::Late, format!("on the left side, {LATE}"))
            }
            NodeKind::Join(_) => Fault::new(ErrorClass::Late, format!("on the right side, {LATE}")),
            _ => Fault::new(ErrorClass::Late, LATE),
        }
    }

    pub fn set_aside(&mut self, route: &Route, late: &Delayed, partition: i32) -> Result<(), TaskError> {
        self.tally.add(route.way.end, Outcome::Late, 1);
        let letter = late.letter.as_deref().unwrap_or_default();
        self.send_letter(self.plan.config.late_topic.as_deref(), letter, partition)
    }
}
