//! Builds one batch's result as its rows come out of a chain, and applies `on_error`.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::batches::{BatchInput, Mode};
use super::chain::Chain;
use super::outcome::{BlockReason, Blocked, ErrorClass, Exit, Fault, Letter, SideRecord};
use super::run::{Leaving, Row};
use super::tally::{Departure, Outcome, Tally};
use crate::config::OnError;
use crate::wire::batch::{Batch, BatchError, HEADER_SIZE};
use crate::wire::record::Record;

#[derive(Debug, Default)]
pub struct BatchOutput {
    /// `None` if no record is kept. A batch that nothing changed is the one that came.
    pub batch: Option<Batch>,
    pub blocked: Vec<Blocked>,
    pub side: Vec<SideRecord>,
    /// On produce, the indexes of the records that are not in `batch`.
    pub left_out: Vec<u32>,
    /// On produce, the index of each record that became several, and how many.
    pub expanded: Vec<(u32, u32)>,
    /// In a share group, the offsets of the records in `batch`.
    pub kept_offsets: Vec<i64>,
    /// The size of the records in `batch` before compression, and of those that came.
    pub payload_size: usize,
    pub source_size: usize,
    /// Whether `batch` is larger than the one that came, with or without its compression.
    pub has_grown: bool,
    /// For an idempotent producer, a digest of the records as they came.
    pub digest: u64,
    pub last_kept: Option<i64>,
    /// Whether a record after the last kept one was left out.
    pub ends_in_gap: bool,
    /// Whether its last rows are in an Arrow stream that a later batch holds. `None` if it has no rows at all.
    pub is_carried_on: Option<bool>,
    pub tally: Tally,
}

impl BatchOutput {
    /// Takes in the result of an oversized job, for the record at `position` that this one has kept.
    pub fn add_rejection(&mut self, rejected: Self, position: i64) {
        self.blocked.extend(rejected.blocked.into_iter().map(|blocked| Blocked { position, ..blocked }));
        self.side.extend(rejected.side.into_iter().map(|side| SideRecord { position, ..side }));
        for (departure, count) in rejected.tally.departures {
            self.tally.add(departure, count);
        }
    }

    /// Roughly the memory that it holds.
    pub fn size(&self) -> usize {
        let batch = self.batch.as_ref().map_or(0, |batch| batch.bytes.len());
        batch
            + self.side.iter().map(SideRecord::size).sum::<usize>()
            + size_of_val(&self.blocked[..])
            + size_of_val(&self.left_out[..])
            + size_of_val(&self.kept_offsets[..])
    }
}

pub(super) struct Rewriter<'p> {
    chain: &'p Chain,
    job: &'p BatchInput,
    payload: Result<&'p [u8], BatchError>,
    limit: usize,
    wants_digest: bool,
    /// Nothing is copied until a record differs: up to here, the payload is as it came.
    same_until: usize,
    draft: Option<Vec<u8>>,
    kept: i32,
    max_timestamp: i64,
    side_size: usize,
    result: BatchOutput,
}

impl<'p> Rewriter<'p> {
    pub fn new(
        chain: &'p Chain,
        job: &'p BatchInput,
        payload: &'p Result<Cow<[u8]>, BatchError>,
        limit: usize,
    ) -> Self {
        let payload = payload.as_deref().map_err(|error| *error);
        Self {
            chain,
            job,
            limit: limit.max(payload.map_or(0, <[u8]>::len)),
            payload,
            wants_digest: matches!(job.mode, Mode::Produce) && job.batch.header.is_idempotent(),
            same_until: 0,
            draft: None,
            kept: 0,
            max_timestamp: i64::MIN,
            side_size: 0,
            result: BatchOutput::default(),
        }
    }

    pub fn payload(&self) -> Option<&'p [u8]> {
        self.payload.ok()
    }

    pub fn fail(&mut self, error: BatchError) {
        self.payload = self.payload.and(Err(error));
    }

    pub fn saw(&mut self, rows: &[Row]) {
        if self.wants_digest {
            self.result.digest = rows.iter().fold(self.result.digest, |digest, row| row.record.digest(digest));
        }
    }

    pub fn count_hidden(&mut self, counts: &[u64]) {
        self.result.tally.add_hidden(counts);
    }

    #[inline]
    fn is_over(&self) -> bool {
        self.payload.is_err() || matches!(self.job.mode, Mode::Fetch { .. }) && !self.result.blocked.is_empty()
    }

    #[inline]
    fn draft(&mut self) -> &mut Vec<u8> {
        self.draft.get_or_insert_with(|| {
            let payload = self.payload.unwrap_or_default();
            let mut draft = Vec::with_capacity(HEADER_SIZE + payload.len() + 64);
            draft.resize(HEADER_SIZE, 0);
            draft.extend_from_slice(&payload[..self.same_until]);
            draft
        })
    }

    /// Takes a row, with the exits that it took: at most one, after any in pipelines that only observe.
    /// `span` is where its record lies in the payload.
    pub fn take(&mut self, row: &Row, leavings: &[Leaving], position: i64, span: Range<usize>) {
        if self.is_over() {
            return;
        }
        if !self.job.mode.wants(position) {
            return self.leave_out(position);
        }
        // A row that must wait comes again, and counts then.
        let waits = leavings
            .last()
            .is_some_and(|last| last.exit.question().is_some() && !self.chain.pipelines[last.pipeline].config.observe);
        let mut has_left = false;
        for leaving in &leavings[if waits { leavings.len() - 1 } else { 0 }..] {
            has_left |= self.depart(row, leaving, position, span.start);
        }
        self.result.tally.entered += u64::from(!waits);
        if !has_left {
            self.keep(row, position, span);
        }
        self.check_size();
    }

    /// The same for consecutive rows that were all either kept or dropped. `indexes` has those of the dropped.
    #[inline(always)]
    pub fn take_filtered<'r>(
        &mut self,
        kept: impl Iterator<Item = (&'r Row<'r>, i64, Range<usize>)>,
        dropped: &[Leaving],
        indexes: impl Iterator<Item = u32>,
        ends_in_gap: bool,
    ) {
        if self.is_over() {
            return;
        }
        let mut entered = dropped.len() as u64;
        for (row, position, span) in kept {
            self.keep(row, position, span);
            entered += 1;
        }
        self.result.tally.entered += entered;
        for alike in dropped.chunk_by(|one, next| (one.pipeline, one.step) == (next.pipeline, next.step)) {
            let departure = Departure { pipeline: alike[0].pipeline, step: alike[0].step, outcome: Outcome::Dropped };
            self.result.tally.add(departure, alike.len() as u64);
        }
        if matches!(self.job.mode, Mode::Produce) {
            self.result.left_out.extend(indexes);
        }
        self.result.ends_in_gap = ends_in_gap;
        self.check_size();
    }

    #[inline]
    fn check_size(&mut self) {
        if self.side_size + self.draft.as_ref().map_or(0, |draft| draft.len() - HEADER_SIZE) > self.limit {
            self.fail(BatchError::TooLarge);
        }
    }

    #[inline(always)]
    fn keep(&mut self, row: &Row, position: i64, span: Range<usize>) {
        let offset_delta = if matches!(self.job.mode, Mode::Produce) { self.kept } else { row.record.offset_delta };
        if row.is_shared {
            self.result.kept_offsets.push(position);
        }
        self.result.is_carried_on = Some(false);
        if row.is_several {
            self.keep_several(row, position);
        } else if row.changed || offset_delta != row.record.offset_delta {
            Record { offset_delta, ..row.record }.write(self.draft());
        } else if self.draft.is_none() && span.start == self.same_until {
            self.same_until = span.end;
        } else {
            let as_it_came = &self.payload.unwrap_or_default()[span];
            self.draft().extend_from_slice(as_it_came);
        }
        self.kept += 1;
        self.max_timestamp = self.max_timestamp.max(row.timestamp);
        (self.result.last_kept, self.result.ends_in_gap) = (Some(position), false);
    }

    #[cold]
    fn keep_several(&mut self, row: &Row, position: i64) {
        let kept_before = self.kept;
        let mut at = 0;
        while let Some(record) = Record::read(row.value(), &mut at) {
            Record { offset_delta: self.kept, ..record }.write(self.draft());
            self.kept += 1;
        }
        self.result.expanded.push((position as u32, (self.kept - kept_before) as u32));
        // The caller counts the row itself.
        self.kept -= 1;
    }

    #[inline]
    fn leave_out(&mut self, position: i64) {
        self.result.ends_in_gap = true;
        if matches!(self.job.mode, Mode::Produce) {
            self.result.left_out.push(position as u32);
        }
    }

    /// Says whether the row has really left.
    fn depart(&mut self, row: &Row, leaving: &Leaving, position: i64, start: usize) -> bool {
        let pipeline = &self.chain.pipelines[leaving.pipeline];
        let place = || pipeline.places[leaving.step].clone();
        let aside = |topic: &Arc<str>, outcome| match self.job.unwritable.contains(&position) {
            true => (Some(Outcome::Failed), Err(BlockReason::Unwritable(place(), topic.clone()))),
            false => (Some(outcome), Ok(Some(topic.clone()))),
        };
        let (outcome, effect) = match &leaving.exit {
            Exit::Dropped => (Some(Outcome::Dropped), Ok(None)),
            Exit::Packed => {
                self.result.is_carried_on = Some(true);
                (None, Ok(None))
            }
            Exit::Diverted(topic) => aside(topic, Outcome::Diverted),
            Exit::Waiting(question) => (None, Err(BlockReason::Waiting(question.clone()))),
            Exit::Bad(fault) => match (self.policy(leaving, fault), &pipeline.dead_letter_topic) {
                (OnError::Skip, _) => (Some(Outcome::Skipped), Ok(None)),
                (OnError::DeadLetter, Some(topic)) => aside(topic, Outcome::DeadLettered),
                _ => (Some(Outcome::Failed), Err(BlockReason::Bad(place(), fault.clone()))),
            },
        };
        if let Some(outcome) = outcome {
            self.result.tally.add(Departure { pipeline: leaving.pipeline, step: leaving.step, outcome }, 1);
        }
        match effect {
            _ if pipeline.config.observe => return false,
            Ok(topic) => {
                if let Some(topic) = topic {
                    self.set_aside(row, leaving, position, start, topic);
                }
                self.leave_out(position);
            }
            Err(obstacle) => {
                self.result.blocked.push(Blocked { position, obstacle });
            }
        }
        true
    }

    fn policy(&self, leaving: &Leaving, fault: &Fault) -> OnError {
        let config = &self.chain.pipelines[leaving.pipeline].config;
        let in_transaction = matches!(self.job.mode, Mode::Produce) && self.job.batch.header.is_transactional();
        if fault.class == ErrorClass::Unsupported || in_transaction && !config.partial_transactions {
            return OnError::Fail;
        }
        config.on_error_at(leaving.step)
    }

    #[cold]
    fn set_aside(&mut self, row: &Row, leaving: &Leaving, position: i64, start: usize, topic: Arc<str>) {
        let place = self.chain.pipelines[leaving.pipeline].places[leaving.step].clone();
        let mut encoded = Vec::new();
        row.record.write(&mut encoded);
        let letter = match &leaving.exit {
            Exit::Bad(fault) => Some(Letter {
                id: self.letter_id(&place.pipeline, row, position, start),
                fault: fault.clone(),
                source_topic: self.chain.topic.clone(),
                partition: row.partition,
                has_offset: row.offset.is_some(),
            }),
            _ => None,
        };
        let side = SideRecord { topic, position, timestamp: row.timestamp, place, encoded: encoded.into(), letter };
        self.side_size += side.size();
        self.result.side.push(side);
    }

    /// Made only of what a retry or a second fetch repeats. An earlier pipeline may have written what is not.
    fn letter_id(&self, pipeline: &str, row: &Row, position: i64, mut start: usize) -> u128 {
        let original = self.payload().and_then(|payload| Record::read(payload, &mut start)).unwrap_or_default();
        let header = &self.job.batch.header;
        let number = row.offset.unwrap_or(i64::from(header.base_sequence) + position);
        let mut hasher = Xxh3Default::new();
        hasher.update(
            format!("{pipeline} {} {} {} {number} ", self.chain.topic, row.partition, header.producer.id).as_bytes(),
        );
        hasher.update(&original.digest(0).to_be_bytes());
        hasher.digest128()
    }

    pub fn finish(mut self) -> Result<BatchOutput, BatchError> {
        // What is left out at the end makes a batch differ too.
        let source_size = self.payload?.len();
        if self.same_until < source_size && self.kept > 0 {
            self.draft();
        }
        let (source, mut result) = (&self.job.batch, self.result);
        let mut header = source.header;
        header.count = self.kept;
        match (&self.job.mode, result.blocked.first()) {
            (Mode::Produce, Some(_)) => return Ok(result),
            (Mode::Produce, None) => {
                (header.last_offset_delta, header.max_timestamp) = (self.kept - 1, self.max_timestamp)
            }
            // Consumers go on from a batch's last offset, and must come back to the blocked record.
            (Mode::Fetch { .. }, Some(blocked)) => {
                header.last_offset_delta = blocked.position.wrapping_sub(header.base_offset).wrapping_sub(1) as i32
            }
            _ => {}
        }
        result.source_size = source_size;
        result.payload_size = self.draft.as_ref().map_or(source_size, |draft| draft.len() - HEADER_SIZE);
        result.batch = match self.draft {
            _ if self.kept == 0 => None,
            None => Some(source.clone()),
            Some(draft) => Some(header.compress(source.codec()?, draft)?),
        };
        result.has_grown = (result.batch.as_ref())
            .is_some_and(|batch| result.payload_size > source_size || batch.bytes.len() > source.bytes.len());
        Ok(result)
    }
}
