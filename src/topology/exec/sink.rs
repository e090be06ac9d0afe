//! What a sink does beside its steps and its format: it sets keys, and makes tombstones of withdrawals.

use std::collections::HashSet;

use super::output::PathOutput;
use crate::engine::context::Scope;
use crate::engine::errors::{OutOfMemory, Reason};
use crate::engine::record::Projected;
use crate::operators::api::EmittedRow;
use crate::topology::plan::{KeyWriter, PlannedPath};
use crate::wire::record::Headers;

/// Gives the rows their new keys. A tombstone is dropped if the key needs a value.
pub fn set_keys<'a>(
    planned: &PlannedPath,
    writer: &KeyWriter,
    scope: Scope<'_, 'a>,
    output: &mut PathOutput<'a>,
) -> Result<(), OutOfMemory> {
    let is_tombstone =
        |row: &u32| output.rows[*row as usize].record.value.is_none() && output.rejections[*row as usize].is_none();
    let tombstones = Vec::from_iter((0..output.rows.len() as u32).filter(is_tombstone));
    let mut parts = vec![std::mem::take(&mut output.projected)];
    match writer.for_tombstones.as_ref().filter(|_| !tombstones.is_empty()) {
        Some(chain) => {
            let mut rows = output.rows.clone();
            tombstones.iter().for_each(|row| rows[*row as usize].record.value = Some(&[]));
            let keyed = PathOutput::run(chain, scope, &rows, tombstones)?;
            for rejection in keyed.rejections.into_iter().flatten() {
                output.reject_at_end(planned, rejection.row, rejection.reason);
            }
            parts.push(keyed.projected);
        }
        None => tombstones.into_iter().for_each(|row| output.reject_at_end(planned, row, Reason::Dropped)),
    }
    let framing = planned.chain.info.pipelines[0].environment.framing;
    for Projected { rows, columns } in parts.into_iter().filter(|part| !part.rows.is_empty()) {
        for (row, key) in rows.iter().zip(writer.write(scope, &columns, rows.len())?) {
            let record = &mut output.rows[*row as usize].record;
            match key {
                Ok(key) if record.headers.is_empty() => record.key = key,
                Ok(key) => {
                    let mut headers = Vec::new();
                    framing.rekey(record.headers, &mut headers);
                    record.headers = Headers::parse(scope.arena.alloc(headers)).unwrap_or_default();
                    record.key = key;
                }
                Err(reason) => output.reject_at_end(planned, *row, reason),
            }
        }
    }
    Ok(())
}

/// Finds the withdrawals that need no tombstone: those with no key, and those whose key a later row has.
pub fn find_replaced(emitted: &[EmittedRow], output: &mut PathOutput) {
    if !emitted.iter().any(|row| row.withdraws) {
        return;
    }
    let mut later = HashSet::<_, ahash::RandomState>::default();
    output.replaced = vec![false; output.rows.len()];
    for (index, row) in output.rows.iter().enumerate().rev().filter(|(index, _)| output.rejections[*index].is_none()) {
        output.replaced[index] = row.record.key.is_none_or(|key| !later.insert(key));
    }
}
