//! Builds one batch's output as its rows come out of the engine.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::input::{BatchInput, Mode};
use super::output::{BatchOutput, BlockReason, BlockedRecord, SideRecord, StepName};
use super::pipeline::Pipeline;
use crate::engine::errors::{DeadLetter, Disposition, OnError, Outcome, RecordError, Rejection, StepId};
use crate::engine::record::Row;
use crate::wire::batch::{BatchError, HEADER_SIZE};
use crate::wire::record::Record;

pub struct BatchBuilder<'p> {
    pipelines: &'p [Arc<Pipeline>],
    topic: &'p Arc<str>,
    input: &'p BatchInput,
    /// The records that came, or why the batch has no output.
    payload: Result<&'p [u8], BatchError>,
    /// The most bytes that the new records and the side records may take together.
    limit: usize,
    wants_digest: bool,
    /// Nothing is copied until a record differs: up to here, the payload is as it came.
    same_until: usize,
    /// Space for the batch's header, and then the new records.
    buffer: Option<Vec<u8>>,
    kept: i32,
    max_timestamp: i64,
    side_size: usize,
    output: BatchOutput,
}

impl<'p> BatchBuilder<'p> {
    pub fn new(
        pipelines: &'p [Arc<Pipeline>],
        topic: &'p Arc<str>,
        input: &'p BatchInput,
        payload: &'p Result<Cow<[u8]>, BatchError>,
        limit: usize,
    ) -> Self {
        let payload = payload.as_deref().map_err(|error| *error);
        Self {
            pipelines,
            topic,
            input,
            limit: limit.max(payload.map_or(0, <[u8]>::len)),
            payload,
            wants_digest: input.mode.is_produce() && input.batch.header.is_idempotent(),
            same_until: 0,
            buffer: None,
            kept: 0,
            max_timestamp: i64::MIN,
            side_size: 0,
            output: BatchOutput::default(),
        }
    }

    pub fn payload(&self) -> Option<&'p [u8]> {
        self.payload.ok()
    }

    pub fn fail(&mut self, error: BatchError) {
        self.payload = self.payload.and(Err(error));
    }

    /// Takes rows as they came, before any step has run.
    pub fn add_to_digest(&mut self, rows: &[Row]) {
        if self.wants_digest {
            self.output.digest = rows.iter().fold(self.output.digest, |digest, row| row.record.digest(digest));
        }
    }

    pub fn count_hidden(&mut self, counts: &[u64]) {
        self.output.counts.add_hidden(0, counts);
    }

    /// Takes a row with its rejections. `span` is where its record lies in the payload.
    pub fn add(&mut self, row: &Row, mut rejections: &[Rejection], position: i64, span: Range<usize>) {
        if self.is_finished() {
            return;
        }
        if !self.input.mode.wants(position) {
            return self.leave_out(position);
        }
        let is_enforced = |rejection: &Rejection| !self.pipelines[rejection.at.pipeline].config.observe;
        let enforced = rejections.split_last().filter(|(last, _)| is_enforced(last));
        // A row that must wait comes again, and counts then.
        if enforced.is_some_and(|(last, _)| last.reason.lookup().is_some()) {
            rejections = &rejections[rejections.len() - 1..];
        } else {
            self.output.counts.entered += 1;
        }
        for rejection in rejections {
            self.reject(row, rejection, position, span.start);
        }
        if enforced.is_none() {
            self.keep(row, position, span);
        }
        self.check_size();
    }

    /// Takes consecutive rows that were all either kept or dropped. `indexes` has those of the dropped.
    #[inline(always)]
    pub fn add_filtered<'r>(
        &mut self,
        kept: impl Iterator<Item = (&'r Row<'r>, i64, Range<usize>)>,
        dropped: &[Rejection],
        indexes: impl Iterator<Item = u32>,
        ends_in_gap: bool,
    ) {
        if self.is_finished() {
            return;
        }
        let mut entered = dropped.len() as u64;
        for (row, position, span) in kept {
            self.keep(row, position, span);
            entered += 1;
        }
        self.output.counts.entered += entered;
        for alike in dropped.chunk_by(|one, next| one.at == next.at) {
            self.output.counts.add(alike[0].at, Outcome::Dropped, alike.len() as u64);
        }
        if self.input.mode.is_produce() {
            self.output.left_out.extend(indexes);
        }
        self.output.ends_in_gap = ends_in_gap;
        self.check_size();
    }

    #[inline]
    fn is_finished(&self) -> bool {
        self.payload.is_err() || matches!(self.input.mode, Mode::Fetch { .. }) && !self.output.blocked.is_empty()
    }

    #[inline]
    fn buffer(&mut self) -> &mut Vec<u8> {
        self.buffer.get_or_insert_with(|| {
            let payload = self.payload.unwrap_or_default();
            let mut buffer = Vec::with_capacity(HEADER_SIZE + payload.len() + 64);
            buffer.resize(HEADER_SIZE, 0);
            buffer.extend_from_slice(&payload[..self.same_until]);
            buffer
        })
    }

    #[inline]
    fn check_size(&mut self) {
        if self.side_size + self.buffer.as_ref().map_or(0, |buffer| buffer.len() - HEADER_SIZE) > self.limit {
            self.fail(BatchError::TooLarge);
        }
    }

    #[inline(always)]
    fn keep(&mut self, row: &Row, position: i64, span: Range<usize>) {
        let offset_delta = if self.input.mode.is_produce() { self.kept } else { row.record.offset_delta };
        if row.stands_alone {
            self.output.kept_offsets.push(position);
        }
        let mut records = 1;
        if row.is_several {
            records = self.keep_several(row, position);
        } else if row.is_changed || offset_delta != row.record.offset_delta {
            Record { offset_delta, ..row.record }.write(self.buffer());
        } else if self.buffer.is_none() && span.start == self.same_until {
            self.same_until = span.end;
        } else {
            let as_it_came = &self.payload.unwrap_or_default()[span];
            self.buffer().extend_from_slice(as_it_came);
        }
        self.kept += records;
        self.max_timestamp = self.max_timestamp.max(row.timestamp);
        self.output.is_carried_on = Some(false);
        self.output.last_kept = Some(position);
        self.output.ends_in_gap = false;
    }

    /// Writes the records that a row has become, and returns how many they are.
    #[cold]
    fn keep_several(&mut self, row: &Row, position: i64) -> i32 {
        let mut count = 0;
        for record in row.records() {
            Record { offset_delta: self.kept + count, ..record }.write(self.buffer());
            count += 1;
        }
        self.output.expanded.push((position as u32, count as u32));
        count
    }

    #[inline]
    fn leave_out(&mut self, position: i64) {
        self.output.ends_in_gap = true;
        if self.input.mode.is_produce() {
            self.output.left_out.push(position as u32);
        }
    }

    /// Counts a rejection and, unless its pipeline only observes, does what `on_error` says.
    /// `start` is where the row's record starts in the payload.
    fn reject(&mut self, row: &Row, rejection: &Rejection, position: i64, start: usize) {
        let at = rejection.at;
        let pipeline = &self.pipelines[at.pipeline];
        let disposition = self.on_error(at).apply(&rejection.reason);
        let side_topic = match disposition {
            Disposition::Divert(topic) => Some(topic),
            Disposition::DeadLetter(_) => pipeline.engine.info.options.dead_letter_topic.as_ref(),
            _ => None,
        };
        let name = || pipeline.step_names[at.step].clone();
        let blocked = match (disposition, side_topic) {
            (Disposition::Wait(lookup), _) => Some(BlockReason::Waiting(lookup.clone())),
            (Disposition::Fail(error), _) | (Disposition::DeadLetter(error), None) => {
                Some(BlockReason::Bad(name(), error.clone()))
            }
            (_, Some(topic)) if self.input.unwritable.contains(&position) => {
                Some(BlockReason::Unwritable(name(), topic.clone()))
            }
            _ => None,
        };
        if let Some(outcome) = disposition.outcome() {
            self.output.counts.add(at, if blocked.is_some() { Outcome::Failed } else { outcome }, 1);
        }
        if pipeline.config.observe {
            return;
        }
        if let Some(reason) = blocked {
            return self.output.blocked.push(BlockedRecord { position, reason });
        }
        let mut dead_letter = None;
        match disposition {
            Disposition::Packed => self.output.is_carried_on = Some(true),
            Disposition::Skip(error) => self.output.last_error = Some(error.clone()),
            Disposition::DeadLetter(error) => {
                self.output.last_error = Some(error.clone());
                dead_letter = Some(self.dead_letter(&name(), error, row, position, start));
            }
            _ => {}
        }
        if let Some(topic) = side_topic {
            let mut encoded = Vec::new();
            row.record.write(&mut encoded);
            let encoded = encoded.into();
            let side = SideRecord {
                topic: topic.clone(),
                position,
                timestamp: row.timestamp,
                step: name(),
                encoded,
                dead_letter,
            };
            self.side_size += side.size();
            self.output.side.push(side);
        }
        self.leave_out(position);
    }

    /// Returns the policy at a step. A producer's transaction loses no record unless the pipeline allows that.
    fn on_error(&self, at: StepId) -> OnError {
        let pipeline = &self.pipelines[at.pipeline];
        let in_transaction = self.input.mode.is_produce() && self.input.batch.header.is_transactional();
        if in_transaction && !pipeline.config.partial_transactions {
            return OnError::Fail;
        }
        pipeline.engine.info.on_error_at(at.step)
    }

    #[cold]
    fn dead_letter(
        &self,
        name: &StepName,
        error: &RecordError,
        row: &Row,
        position: i64,
        mut start: usize,
    ) -> DeadLetter {
        // An earlier pipeline may have written what a retry does not repeat, so the id is of the record as it came.
        let original = self.payload().and_then(|payload| Record::read(payload, &mut start)).unwrap_or_default();
        let header = &self.input.batch.header;
        let number = row.offset.unwrap_or(i64::from(header.base_sequence) + position);
        let source = format!("{} {} {} {} {number} ", name.pipeline, self.topic, row.partition, header.producer.id);
        DeadLetter {
            id: DeadLetter::id(&[source.as_bytes(), &original.digest(0).to_be_bytes()].concat()),
            error: error.clone(),
            owner: name.pipeline.clone(),
            location: format!("step {}", name.step),
            source_topic: self.topic.clone(),
            partition: row.partition,
            offset: row.offset,
            event_time: None,
        }
    }

    pub fn finish(mut self) -> Result<BatchOutput, BatchError> {
        let source_size = self.payload?.len();
        // What is left out at the end makes a batch differ too.
        if self.same_until < source_size && self.kept > 0 {
            self.buffer();
        }
        let source = &self.input.batch;
        let mut output = self.output;
        let mut header = source.header;
        header.records_count = self.kept;
        match (&self.input.mode, output.blocked.first()) {
            (Mode::Produce, Some(_)) => return Ok(output),
            (Mode::Produce, None) => {
                header.last_offset_delta = self.kept - 1;
                header.max_timestamp = self.max_timestamp;
            }
            // Consumers go on from a batch's last offset, and must come back to the blocked record.
            (Mode::Fetch { .. }, Some(blocked)) => {
                header.last_offset_delta = blocked.position.wrapping_sub(header.base_offset).wrapping_sub(1) as i32
            }
            _ => {}
        }
        output.source_size = source_size;
        output.payload_size = self.buffer.as_ref().map_or(source_size, |buffer| buffer.len() - HEADER_SIZE);
        output.batch = match self.buffer {
            _ if self.kept == 0 => None,
            None => Some(source.clone()),
            Some(buffer) => Some(header.compress(source.codec()?, buffer)?),
        };
        if let Some(batch) = &output.batch {
            output.has_grown = output.payload_size > source_size || batch.bytes.len() > source.bytes.len();
        }
        Ok(output)
    }
}
