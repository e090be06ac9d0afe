//! Records of one or more batches that pass the engine together.

use std::ops::Range;

use smallvec::SmallVec;

use super::builder::BatchBuilder;
use super::input::{BatchInput, Budget, Mode};
use crate::engine::Chain;
use crate::engine::context::{Arena, RequestContext, Scope, set_bits};
use crate::engine::errors::{OutOfMemory, Reason, Rejection};
use crate::engine::record::Row;
use crate::schema::Lookup;
use crate::wire::batch::BatchError;
use crate::wire::record::Record;

/// Enough rows to spread an expression's fixed cost, and few enough to stay in the cache.
pub const CHUNK_ROWS: usize = 1024;

/// Working memory beyond the budget, so that a chunk of small records never needs a second try.
const SCRATCH: usize = 256 * 1024;

/// The most lookups that one call returns. Records beyond them return theirs on the next try.
const MAX_LOOKUPS: usize = 256;

#[derive(Default)]
pub struct Chunk<'p> {
    rows: Vec<Row<'p>>,
    /// Where each row's record ends in its batch's payload.
    ends: SmallVec<[usize; 4]>,
    /// The rows that their batch's mode wants.
    selection: Vec<u32>,
    parts: SmallVec<[Part; 2]>,
    pub lookups: Vec<Lookup>,
}

/// How far a batch has been read.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub records: i32,
    pub bytes: usize,
}

/// Consecutive records of one batch.
struct Part {
    /// The index of the batch.
    batch: usize,
    from: Cursor,
    rows: usize,
    is_all_selected: bool,
}

impl<'p> Chunk<'p> {
    pub fn free_rows(&self) -> usize {
        CHUNK_ROWS - self.rows.len()
    }

    /// Reads records of the batch at index `batch`, until the chunk is full or a record is malformed.
    pub fn fill(
        &mut self,
        batch: usize,
        input: &BatchInput,
        builder: &mut BatchBuilder<'p>,
        cursor: &mut Cursor,
    ) -> Result<(), BatchError> {
        let payload = builder.payload().ok_or(BatchError::Records)?;
        let header = &input.batch.header;
        let from = *cursor;
        let first = self.rows.len();
        let count = self.free_rows().min((header.records_count - from.records) as usize);
        let has_offsets = !input.mode.is_produce();
        let stands_alone = matches!(input.mode, Mode::Share { .. });
        self.rows.reserve(count);
        self.ends.resize(first + count, 0);
        let mut at = from.bytes;
        for end in &mut self.ends[first..] {
            let Some(record) = Record::read(payload, &mut at) else { break };
            let row = Row::of_batch(record, header, input.partition);
            let offset = row.offset.filter(|_| has_offsets);
            self.rows.push(Row { offset, stands_alone, is_oversized: input.is_oversized, ..row });
            *end = at;
        }
        self.ends.truncate(self.rows.len());

        let new = &self.rows[first..];
        builder.add_to_digest(new);
        let selected_before = self.selection.len();
        self.selection.reserve(new.len());
        if has_offsets {
            let is_wanted = |row: &Row| row.offset.is_some_and(|offset| input.mode.wants(offset));
            self.selection.extend((first as u32..).zip(new).filter(|(_, row)| is_wanted(row)).map(|(index, _)| index));
        } else {
            self.selection.extend(first as u32..self.rows.len() as u32);
        }
        if !new.is_empty() {
            let is_all_selected = self.selection.len() - selected_before == new.len();
            self.parts.push(Part { batch, from, rows: new.len(), is_all_selected });
        }
        *cursor = Cursor { records: from.records + new.len() as i32, bytes: at };
        if new.len() == count { Ok(()) } else { Err(BatchError::Records) }
    }

    /// Runs the rows, and hands them to their batches' builders.
    pub fn flush(
        &mut self,
        chain: &Chain,
        request: RequestContext,
        budget: Budget,
        builders: &mut [BatchBuilder],
    ) -> Result<(), OutOfMemory> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let arena = Arena::with_capacity(2);
        let mut rows: Vec<Row> = std::mem::take(&mut self.rows);
        let mut counts = chain.info.hidden_counts(self.parts.iter().map(|part| part.rows));
        let scope = Scope { request, arena: &arena, budget: budget.total + SCRATCH };
        let rejections = chain.run(scope, &mut rows, std::mem::take(&mut self.selection), &mut counts)?.rejections;

        // With no pipeline that only observes, a row is rejected at most once.
        let is_all_enforced = chain.info.pipelines.iter().all(|pipeline| !pipeline.options.observe);
        let mut rest = &rejections[..];
        let mut first = 0;
        for (index, part) in self.parts.iter().enumerate() {
            let builder = &mut builders[part.batch];
            builder.count_hidden(counts.of_batch(index));
            let end = first + part.rows;
            let own = rest.split_off(..rest.partition_point(|it| (it.row as usize) < end)).unwrap_or_default();
            let processed =
                ProcessedPart { from: part.from, first, rows: &rows[first..end], ends: &self.ends[first..end] };
            if is_all_enforced && part.is_all_selected && own.iter().all(|it| matches!(it.reason, Reason::Dropped)) {
                processed.hand_over_filtered(own, builder);
            } else {
                processed.hand_over(own, builder);
                for lookup in own.iter().filter_map(|rejection| rejection.reason.lookup()) {
                    if self.lookups.len() < MAX_LOOKUPS && !self.lookups.contains(lookup) {
                        self.lookups.push(lookup.clone());
                    }
                }
            }
            first = end;
        }
        self.parts.clear();
        self.ends.clear();
        Ok(())
    }
}

/// A part, once it has passed the chain.
struct ProcessedPart<'p, 'a> {
    from: Cursor,
    /// The index of its first row in the chunk.
    first: usize,
    rows: &'p [Row<'a>],
    ends: &'p [usize],
}

impl ProcessedPart<'_, '_> {
    /// Returns a record's offset, or on produce its index in the batch.
    #[inline(always)]
    fn position(&self, index: usize) -> i64 {
        self.rows[index].offset.unwrap_or(i64::from(self.from.records) + index as i64)
    }

    /// Returns where a record lies in its batch's payload.
    #[inline(always)]
    fn span(&self, index: usize) -> Range<usize> {
        self.ends.get(index.wrapping_sub(1)).map_or(self.from.bytes, |end| *end)..self.ends[index]
    }

    fn hand_over(&self, mut rejections: &[Rejection], builder: &mut BatchBuilder) {
        for (index, row) in self.rows.iter().enumerate() {
            let count = rejections.iter().take_while(|rejection| rejection.row as usize == self.first + index).count();
            let own = rejections.split_off(..count).unwrap_or_default();
            builder.add(row, own, self.position(index), self.span(index));
        }
    }

    /// Hands over rows that are all either kept or dropped, with no branch on which: that cannot be predicted.
    fn hand_over_filtered(&self, dropped: &[Rejection], builder: &mut BatchBuilder) {
        let indexes = dropped.iter().map(|rejection| rejection.row as usize - self.first);
        let mut is_kept = [u64::MAX; CHUNK_ROWS / 64];
        for index in indexes.clone() {
            is_kept[index / 64] &= !(1 << (index % 64));
        }
        let kept =
            set_bits(is_kept, self.rows.len()).map(|index| (&self.rows[index], self.position(index), self.span(index)));
        let ends_in_gap = indexes.clone().next_back() == Some(self.rows.len() - 1);
        builder.add_filtered(kept, dropped, indexes.map(|index| self.from.records as u32 + index as u32), ends_in_gap);
    }
}
