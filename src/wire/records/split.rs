//! Cuts a produced batch into smaller batches.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;

use super::batch::{Batch, BatchError, BatchHeader, HEADER_SIZE};
use super::compression::Codec;
use super::record::Record;

/// A part that is compressed again may come out larger than its share of the whole.
const COMPRESSED_FILL: f64 = 0.9;

/// A decompressed batch whose records can be reached by index.
pub struct IndexedBatch {
    header: BatchHeader,
    codec: Codec,
    payload: Bytes,
    /// Where each record starts in the payload, and where the last one ends.
    bounds: Vec<usize>,
    /// The compressed size over the decompressed size.
    ratio: f64,
}

impl IndexedBatch {
    /// Decompresses `batch` into at most `limit` bytes.
    pub fn new(batch: &Batch, limit: usize) -> Result<Self, BatchError> {
        let payload = match batch.records(limit)? {
            Cow::Borrowed(payload) => batch.bytes.slice_ref(payload),
            Cow::Owned(payload) => payload.into(),
        };
        let mut bounds = vec![0];
        let mut at = 0;
        for _ in 0..batch.header.records_count {
            Record::read(&payload, &mut at).ok_or(BatchError::Records)?;
            bounds.push(at);
        }
        let ratio = (batch.bytes.len() - HEADER_SIZE) as f64 / payload.len().max(1) as f64;
        Ok(Self { header: batch.header, codec: batch.codec()?, payload, bounds, ratio })
    }

    /// Returns a batch of these records, with their timestamps and sequence numbers, in the same codec.
    pub fn slice(&self, records: Range<i32>) -> Result<Batch, BatchError> {
        let mut header = BatchHeader { max_timestamp: i64::MIN, ..self.header };
        let mut draft = Vec::with_capacity(HEADER_SIZE + self.size(&records));
        draft.resize(HEADER_SIZE, 0);
        let mut at = self.bounds[records.start as usize];
        header.records_count = records.end - records.start;
        header.last_offset_delta = header.records_count - 1;
        for offset_delta in 0..header.records_count {
            let record = Record::read(&self.payload, &mut at).ok_or(BatchError::Records)?;
            header.max_timestamp = header.max_timestamp.max(self.header.timestamp_of(&record));
            Record { offset_delta, ..record }.write(&mut draft);
        }
        if header.is_idempotent() {
            header.base_sequence = header.base_sequence.wrapping_add(records.start) & i32::MAX;
        }
        header.compress(self.codec, draft)
    }

    /// Estimates how many of the first of `records` make a batch of at most `target` bytes. Returns at least one.
    pub fn count_within(&self, records: Range<i32>, target: usize) -> i32 {
        let fill = if self.codec == Codec::None { 1.0 } else { COMPRESSED_FILL / self.ratio };
        let budget = (target.saturating_sub(HEADER_SIZE) as f64 * fill) as usize;
        let start = self.bounds[records.start as usize];
        let ends = &self.bounds[records.start as usize + 1..=records.end as usize];
        ends.partition_point(|end| end - start <= budget).max(1) as i32
    }

    /// Returns the indexes of the records that make a batch of over `limit` bytes by themselves.
    pub fn oversized(&self, limit: usize) -> Result<Vec<i32>, BatchError> {
        let mut oversized = Vec::new();
        // No codec adds more than this to data that it cannot compress.
        let worst_case = |size: usize| HEADER_SIZE + size + size / 5 + 64;
        for index in 0..self.header.records_count {
            let alone = index..index + 1;
            if worst_case(self.size(&alone)) > limit && self.slice(alone)?.bytes.len() > limit {
                oversized.push(index);
            }
        }
        Ok(oversized)
    }

    /// Returns the decompressed size of these records.
    pub fn size(&self, records: &Range<i32>) -> usize {
        self.bounds[records.end as usize] - self.bounds[records.start as usize]
    }
}
