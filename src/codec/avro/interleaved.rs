//! Scans several datums interleaved: each operation runs on all of them before the next one does.
//!
//! In one datum, every length must be read before the next can be found, and the processor mostly waits. Across datums
//! nothing depends on anything else.

use super::error::{AvroError, Decoded, spend};
use super::scan::{Op, Program, SPAN_COST, ValueSpan, ValueSpans, Walk, is_end};
use super::skip::{self, SkipRun};

/// The number of datums that are scanned together. They are few enough to stay in the L1 cache.
const LANES: usize = 32;

/// The least number of datums to interleave. Fewer are scanned faster one by one.
const MIN_LANES: usize = 4;

/// The state of one datum in an interleaved scan.
#[derive(Clone, Copy, Default)]
pub(super) struct Lane<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
    index: u32,
    /// The items that are left in the current block.
    items_left: u32,
}

/// Does what [`Program::scan`] does for each of the rows, and calls `on_error` for those that fail.
pub fn scan_all(
    program: &Program,
    datums: &[&[u8]],
    rows: &[u32],
    spans: &mut ValueSpans,
    mut on_error: impl FnMut(u32, AvroError),
) {
    for rows in rows.chunks(LANES) {
        if rows.len() < MIN_LANES || !scan_interleaved(program, datums, rows, spans) {
            for row in rows {
                if let Err(error) = program.scan(*row, datums[*row as usize], spans) {
                    on_error(*row, error);
                }
            }
        }
    }
}

/// Scans up to [`LANES`] datums together. If any fails, it returns false and leaves the spans as they were.
fn scan_interleaved(program: &Program, datums: &[&[u8]], rows: &[u32], spans: &mut ValueSpans) -> bool {
    let mut lanes = [Lane::default(); LANES];
    for ((lane, row), index) in lanes.iter_mut().zip(rows).zip(0..) {
        *lane = Lane { bytes: datums[*row as usize], index, ..Lane::default() };
    }
    let lanes = &mut lanes[..rows.len()];
    let budget_before = spans.budget;
    let blocks_before = spans.sized_blocks.len();
    let spans_before: smallvec::SmallVec<[usize; 8]> = spans.by_selector.iter().map(Vec::len).collect();
    let is_valid = walk(program, lanes, spans).is_ok() && lanes.iter().all(|lane| is_end(lane.bytes, lane.at));
    let rows = is_valid.then_some(rows);
    for (found, before) in spans.by_selector.iter_mut().zip(spans_before) {
        sort_by_row(found, before, rows, |span| &mut span.row);
    }
    sort_by_row(&mut spans.sized_blocks, blocks_before, rows, |block| &mut block.row);
    if !is_valid {
        spans.budget = budget_before;
    }
    is_valid
}

/// Runs the root routine on all lanes. The spans that it notes have a lane's index for their row.
fn walk(program: &Program, lanes: &mut [Lane], spans: &mut ValueSpans) -> Decoded<()> {
    let mut empty_items = [0; LANES];
    for op in &program.routines[0] {
        match op {
            Op::Leaves(runs) => skip::skip_interleaved(runs, lanes)?,
            Op::ValueSpan(selector_index, Some((ty, label))) => {
                spend(&mut spans.budget, SPAN_COST * lanes.len())?;
                let opened = lanes.iter().map(|lane| ValueSpan {
                    row: lane.index,
                    start: lane.at as u32,
                    end: 0,
                    ty: *ty,
                    label: *label,
                });
                spans.by_selector[*selector_index as usize].extend(opened);
            }
            // A selector never looks inside its own span, so the last ones are the open ones.
            Op::ValueSpan(selector_index, None) => {
                let open = spans.by_selector[*selector_index as usize].iter_mut().rev();
                for (span, lane) in open.zip(lanes.iter().rev()) {
                    span.end = lane.at as u32;
                }
            }
            _ => {
                let item = if let (Op::LeafBlocks(item), 1..) = (op, program.max_nesting) { Some(item) } else { None };
                if let Some(item) = item {
                    skip_first_blocks(item, lanes)?;
                }
                for (lane, empty_items) in lanes.iter_mut().zip(&mut empty_items) {
                    if item.is_some() && lane.bytes.get(lane.at) == Some(&0) {
                        lane.at += 1;
                        continue;
                    }
                    let mut walk = Walk {
                        routines: &program.routines,
                        bytes: lane.bytes,
                        row: lane.index,
                        empty_items: *empty_items,
                        spans,
                    };
                    lane.at = walk.step(op, lane.at, program.max_nesting)?;
                    *empty_items = walk.empty_items;
                }
            }
        }
    }
    Ok(())
}

/// Skips the first block of each lane's array or map, where that has the usual one-byte header.
fn skip_first_blocks(item: &[SkipRun], lanes: &mut [Lane]) -> Decoded<()> {
    let mut busy = [Lane::default(); LANES];
    let mut count = 0;
    // There is no branch on a lane's number of items, which cannot be predicted.
    for lane in lanes.iter() {
        let items_left = lane.bytes.get(lane.at).filter(|header| *header & 0x81 == 0).map_or(0, |header| header >> 1);
        busy[count % LANES] = Lane { at: lane.at.wrapping_add(1), items_left: items_left.into(), ..*lane };
        count += usize::from(items_left > 0);
    }
    while count > 0 {
        skip::skip_interleaved(item, &mut busy[..count])?;
        for position in 0..std::mem::take(&mut count) {
            let lane = busy[position % LANES];
            lanes[lane.index as usize].at = lane.at;
            busy[count % LANES] = Lane { items_left: lane.items_left - 1, ..lane };
            count += usize::from(lane.items_left > 1);
        }
    }
    Ok(())
}

/// Orders what the lanes have added to `found` by row, or discards it if `rows` is `None`.
#[inline]
fn sort_by_row<T: Copy>(found: &mut Vec<T>, before: usize, rows: Option<&[u32]>, row: impl Fn(&mut T) -> &mut u32) {
    let Some(rows) = rows else { return found.truncate(before) };
    let added = &mut found[before..];
    if !added.iter_mut().map(|one| *row(one)).is_sorted() {
        // A counting sort, as a mask of several columns gets here for every row.
        let mut starts = [0; LANES + 1];
        for one in added.iter_mut() {
            starts[*row(one) as usize + 1] += 1;
        }
        for lane in 1..LANES {
            starts[lane] += starts[lane - 1];
        }
        for mut one in Vec::from(&*added) {
            let next = &mut starts[*row(&mut one) as usize];
            added[*next] = one;
            *next += 1;
        }
    }
    for lane in added.iter_mut().map(row) {
        *lane = rows[*lane as usize];
    }
}
