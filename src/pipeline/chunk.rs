//! Records of one or more batches that pass a chain together.

use smallvec::SmallVec;
use typed_arena::Arena;

use super::batches::{BatchInput, Budget, Mode};
use super::chain::{Chain, RequestContext};
use super::outcome::Exit;
use super::rewritten::Rewriter;
use super::run::{Leaving, Row, set_bits};
use crate::schema::Lookup;
use crate::wire::record::Record;

/// Enough rows to spread an expression's fixed cost, and few enough to stay in the cache.
pub const CHUNK_ROWS: usize = 1024;

/// Working memory beyond the allowance, so that a chunk of small records never needs a second try.
const SCRATCH: usize = 256 * 1024;

/// The most questions that one call raises. Records beyond them raise theirs on the next try.
const MAX_QUESTIONS: usize = 256;

#[derive(Default)]
pub struct Chunk<'p> {
    rows: Vec<Row<'p>>,
    /// Where each row's record ends in its batch's payload.
    ends: SmallVec<[usize; 4]>,
    /// The rows that their job wants.
    wanted: Vec<u32>,
    parts: SmallVec<[Part; 2]>,
    pub questions: Vec<Lookup>,
}

/// How far a batch has been read.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub records: i32,
    pub bytes: usize,
}

/// Consecutive records of one batch.
struct Part {
    job: usize,
    from: Reading,
    rows: usize,
    is_all_wanted: bool,
}

impl<'p> Chunk<'p> {
    pub fn room(&self) -> usize {
        CHUNK_ROWS - self.rows.len()
    }

    /// Reads records until it is full. `None` at a malformed one.
    pub fn fill(
        &mut self,
        (index, job): (usize, &BatchInput),
        rewriter: &mut Rewriter<'p>,
        reading: &mut Reading,
    ) -> Option<()> {
        let (payload, header, from) = (rewriter.payload()?, &job.batch.header, *reading);
        let (first, count) = (self.rows.len(), self.room().min((header.count - from.records) as usize));
        let (has_offsets, is_shared) = (!matches!(job.mode, Mode::Produce), matches!(job.mode, Mode::Share { .. }));
        self.rows.reserve(count);
        self.ends.resize(first + count, 0);
        let mut at = from.bytes;
        let blank = Row { partition: job.partition, is_shared, is_oversized: job.is_oversized, ..Row::default() };
        for end in &mut self.ends[first..] {
            let Some(record) = Record::read(payload, &mut at) else { break };
            let offset = has_offsets.then(|| header.offset_at(record.offset_delta));
            self.rows.push(Row { record, timestamp: header.timestamp_of(&record), offset, ..blank });
            *end = at;
        }
        self.ends.truncate(self.rows.len());
        let (new, wanted_before) = (&self.rows[first..], self.wanted.len());
        rewriter.saw(new);
        self.wanted.reserve(new.len());
        if has_offsets {
            let wanted = (first as u32..).zip(new).filter(|(_, row)| row.offset.is_some_and(|at| job.mode.wants(at)));
            self.wanted.extend(wanted.map(|(row, _)| row));
        } else {
            self.wanted.extend(first as u32..self.rows.len() as u32);
        }
        let is_all_wanted = self.wanted.len() - wanted_before == new.len();
        self.parts.extend((!new.is_empty()).then_some(Part { job: index, from, rows: new.len(), is_all_wanted }));
        *reading = Reading { records: from.records + new.len() as i32, bytes: at };
        (new.len() == count).then_some(())
    }

    /// Runs the rows, and hands them to their batches' rewriters. `None` if `room` is too little.
    pub fn flush(
        &mut self,
        chain: &Chain,
        origin: RequestContext,
        room: Budget,
        rewriters: &mut [Rewriter],
    ) -> Option<()> {
        if self.rows.is_empty() {
            return Some(());
        }
        let arena = Arena::with_capacity(2);
        let (mut rows, alive): (Vec<Row>, _) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.wanted));
        let mut counts = chain.hidden_counts(self.parts.iter().map(|part| part.rows));
        let leavings = chain.run(origin, &mut rows, alive, &arena, room.allowance + SCRATCH, &mut counts)?;
        // With no pipeline that only observes, a row leaves at most once.
        let is_plain = chain.pipelines.iter().all(|pipeline| !pipeline.config.observe);
        let (mut rest, mut first) = (&leavings[..], 0);
        for (index, part) in self.parts.iter().enumerate() {
            rewriters[part.job].count_hidden(counts.of_batch(index));
            let end = first + part.rows;
            let own =
                rest.split_off(..rest.partition_point(|leaving| (leaving.row as usize) < end)).unwrap_or_default();
            let judged = Judged { from: part.from, first, rows: &rows[first..end], ends: &self.ends[first..end] };
            if is_plain && part.is_all_wanted && own.iter().all(|leaving| matches!(leaving.exit, Exit::Dropped)) {
                judged.hand_over_filtered(own, &mut rewriters[part.job]);
            } else {
                judged.hand_over(own, &mut rewriters[part.job]);
                for question in own.iter().filter_map(|leaving| leaving.exit.question()) {
                    if self.questions.len() < MAX_QUESTIONS && !self.questions.contains(question) {
                        self.questions.push(question.clone());
                    }
                }
            }
            first = end;
        }
        self.parts.clear();
        self.ends.clear();
        Some(())
    }
}

/// A part, once it has passed the chain.
struct Judged<'j, 'a> {
    from: Reading,
    /// The number of its first row in the chunk.
    first: usize,
    rows: &'j [Row<'a>],
    ends: &'j [usize],
}

impl Judged<'_, '_> {
    /// A record's offset, or on produce its index in the batch.
    #[inline(always)]
    fn position(&self, place: usize) -> i64 {
        self.rows[place].offset.unwrap_or(i64::from(self.from.records) + place as i64)
    }

    #[inline(always)]
    fn span(&self, place: usize) -> std::ops::Range<usize> {
        self.ends.get(place.wrapping_sub(1)).map_or(self.from.bytes, |end| *end)..self.ends[place]
    }

    fn hand_over(&self, mut leavings: &[Leaving], rewriter: &mut Rewriter) {
        for (place, row) in self.rows.iter().enumerate() {
            let own = leavings.iter().take_while(|leaving| leaving.row as usize == self.first + place).count();
            rewriter.take(row, leavings.split_off(..own).unwrap_or_default(), self.position(place), self.span(place));
        }
    }

    /// The same where every row is either kept or dropped, with no branch on which: that cannot be predicted.
    fn hand_over_filtered(&self, dropped: &[Leaving], rewriter: &mut Rewriter) {
        let mut kept = [u64::MAX; CHUNK_ROWS / 64];
        let places = dropped.iter().map(|leaving| leaving.row as usize - self.first);
        places.clone().for_each(|place| kept[place / 64] &= !(1 << (place % 64)));
        let kept =
            set_bits(kept, self.rows.len()).map(|place| (&self.rows[place], self.position(place), self.span(place)));
        let ends_in_gap = places.clone().next_back() == Some(self.rows.len() - 1);
        rewriter.take_filtered(kept, dropped, places.map(|place| self.from.records as u32 + place as u32), ends_in_gap);
    }
}
