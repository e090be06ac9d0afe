//! Unpacks a partition's record batches into rows.

use std::borrow::Cow;

use crate::engine::context::Arena;
use crate::engine::record::Row;
use crate::wire::batch::{Batch, BatchError};
use crate::wire::record::{Headers, Record};

/// The number of rows in one run: enough to share its fixed cost, and few enough to stay in the processor's cache.
pub const ROWS_AT_ONCE: usize = 1024;
const BYTES_AT_ONCE: usize = 4 << 20;

pub struct Unpacker<'b> {
    pub batches: std::slice::Iter<'b, Batch>,
    pub partition: i32,
    /// The first offset to return. Earlier records are skipped.
    pub from: i64,
    /// The maximum size of one decompressed batch, in bytes.
    pub limit: usize,
}

impl<'b> Unpacker<'b> {
    /// Returns the rows of the next few batches, and the offset and error of the following batch if it is unreadable.
    pub fn next_rows<'a>(&mut self, arena: &'a Arena) -> (Vec<Row<'a>>, Option<(i64, BatchError)>)
    where
        'b: 'a,
    {
        let mut rows = Vec::with_capacity(ROWS_AT_ONCE);
        let mut bytes = 0;
        while let Some(batch) = self.batches.as_slice().first() {
            let is_full =
                bytes >= BYTES_AT_ONCE || rows.len() + batch.header.records_count.max(0) as usize > ROWS_AT_ONCE;
            if is_full && bytes > 0 {
                break;
            }
            self.batches.next();
            let rows_before = rows.len();
            match self.unpack(batch, arena, &mut rows) {
                Ok(size) => bytes += size,
                Err(error) => {
                    rows.truncate(rows_before);
                    return (rows, Some((batch.header.base_offset, error)));
                }
            }
        }
        (rows, None)
    }

    /// Appends the rows of one batch, and returns the decompressed size of its records.
    fn unpack<'a>(&self, batch: &'a Batch, arena: &'a Arena, rows: &mut Vec<Row<'a>>) -> Result<usize, BatchError> {
        let records: &[u8] = match batch.records(self.limit)? {
            Cow::Borrowed(records) => prefetched(records),
            Cow::Owned(records) => arena.alloc(records),
        };
        let header = &batch.header;
        let mut at = 0;
        for _ in 0..header.records_count {
            let record = Record::read(records, &mut at).ok_or(BatchError::Records)?;
            let mut row = Row::of_batch(record, header, self.partition);
            if row.offset < Some(self.from) {
                continue;
            }
            // weir's producer cannot write a header name that is not UTF-8.
            row.has_lost_headers =
                !record.headers.is_empty() && record.headers.iter().any(|(name, _)| str::from_utf8(name).is_err());
            let headers = if row.has_lost_headers { Headers::default() } else { record.headers };
            row.record = Record { key: record.key, value: record.value, headers, ..Record::default() };
            rows.push(row);
        }
        if at == records.len() { Ok(at) } else { Err(BatchError::Records) }
    }
}

/// Brings the bytes into the cache with loads that overlap. Reading records would wait for each in turn.
fn prefetched(bytes: &[u8]) -> &[u8] {
    const CACHE_LINE: usize = 64;
    std::hint::black_box(bytes.chunks(CACHE_LINE).fold(0, |all, line| all ^ line[0]));
    bytes
}
