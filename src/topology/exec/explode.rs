//! Runs a path that explodes rows: each stretch of steps on the rows that the one before has made.

use super::output::PathOutput;
use crate::engine::Chain;
use crate::engine::context::Scope;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason, Rejection, StepId};
use crate::engine::record::Row;
use crate::topology::plan::{Explosion, PlannedPath};

/// The rows between two stretches of a path.
#[derive(Default)]
struct Between<'a> {
    rows: Vec<Row<'a>>,
    /// For each row, the index of the row of the path's input that it comes from.
    origins: Vec<usize>,
    rejections: Vec<Option<Rejection>>,
    selection: Vec<u32>,
    /// About how many bytes the rows of the last explosion take.
    bytes: usize,
}

/// Runs a path on copies of the selected rows.
pub fn run_path<'a>(
    planned: &PlannedPath,
    scope: Scope<'_, 'a>,
    rows: &[Row<'a>],
    selection: Vec<u32>,
) -> Result<PathOutput<'a>, OutOfMemory> {
    if planned.explosions.is_empty() {
        return PathOutput::run(&planned.chain, scope, rows, selection);
    }
    let rejections = rows.iter().map(|_| None).collect();
    let mut between =
        Between { rows: rows.to_vec(), origins: (0..rows.len()).collect(), rejections, selection, bytes: 0 };
    let mut hidden = Vec::new();
    for explosion in &planned.explosions {
        let mut output = between.run(&explosion.chain, explosion.first_step, scope)?;
        if explosion.unwraps_events {
            output.unwrap_events();
        }
        hidden.append(&mut output.hidden);
        hidden.push(Vec::new());
        between = between.explode(explosion, output, scope, rows.len() == 1)?;
    }
    let mut output = between.run(&planned.chain, planned.first_step(), scope)?;
    output.hidden.splice(..0, hidden);
    output.firsts = (0..=rows.len()).map(|row| between.origins.partition_point(|origin| *origin < row)).collect();
    Ok(output)
}

impl<'a> Between<'a> {
    /// Runs a chain whose first step has this index in the path. The output has the earlier rejections too.
    fn run(&mut self, chain: &Chain, first_step: usize, scope: Scope<'_, 'a>) -> Result<PathOutput<'a>, OutOfMemory> {
        let mut output = PathOutput::run(chain, scope, &self.rows, self.selection.clone())?;
        for (own, earlier) in output.rejections.iter_mut().zip(&mut self.rejections) {
            match own {
                Some(rejection) => rejection.at.step += first_step,
                None => *own = earlier.take(),
            }
        }
        Ok(output)
    }

    /// Returns the rows that the selected ones become. If the input `is_one_record`, no retry can have fewer rows.
    fn explode(
        &self,
        explosion: &Explosion,
        output: PathOutput<'a>,
        scope: Scope<'_, 'a>,
        is_one_record: bool,
    ) -> Result<Self, OutOfMemory> {
        let mut next = Self::default();
        let mut selection = self.selection.iter().peekable();
        for (index, (row, rejection)) in (0..).zip(output.rows.into_iter().zip(output.rejections)) {
            let origin = self.origins[index as usize];
            let is_selected = selection.next_if_eq(&&index).is_some() && rejection.is_none();
            let Some(value) = row.record.value.filter(|_| is_selected) else {
                next.push(row, origin, is_selected, rejection);
                continue;
            };
            let reason = match explosion.list.find(value) {
                Ok(list) if list.items.is_empty() => Reason::Dropped,
                Ok(list) => {
                    let (before, after) = (&value[..list.span.start], &value[list.span.end..]);
                    next.bytes += list.span.len() + list.items.len() * (before.len() + after.len() + size_of::<Row>());
                    if next.bytes <= scope.budget {
                        for item in list.items {
                            let mut row = row;
                            row.record.value = Some(scope.arena.alloc([before, &value[item], after].concat()));
                            next.push(row, origin, true, None);
                        }
                        continue;
                    }
                    if !is_one_record {
                        return Err(OutOfMemory);
                    }
                    Reason::error(ErrorClass::Expression, "its rows would take more than limits.max_decompressed")
                }
                Err(reason) => reason,
            };
            let at = StepId { pipeline: 0, step: explosion.step };
            next.push(row, origin, false, Some(Rejection { row: index, at, reason }));
        }
        Ok(next)
    }

    fn push(&mut self, row: Row<'a>, origin: usize, is_selected: bool, rejection: Option<Rejection>) {
        self.selection.extend(is_selected.then_some(self.rows.len() as u32));
        self.rows.push(row);
        self.origins.push(origin);
        self.rejections.push(rejection);
    }
}
