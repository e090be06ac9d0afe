//! The `[limits]` table of the config.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::document::Table;
use crate::document::declare::declare_table;
use crate::document::values::{bytes, duration, within};

const MIB: usize = 1 << 20;

/// The highest limit on a frame or a batch. Frames and Arrow arrays have 32-bit lengths.
const MAX_BUFFER: usize = 1024 * MIB;

/// The highest `max_nesting`, which is what the scanner's recursion can reach on a thread's stack.
pub const MAX_NESTING: usize = 500;

declare_table! {
    pub mod limits_keys {
        /// The largest request. A larger one closes its connection.
        max_request: Scalar => Default("100MiB"),
        /// The largest response that weir holds whole. Fetches through a pipeline ask for at most an eighth of it.
        max_response: Scalar => Default("128MiB"),
        /// The largest batch: decompressed, rewritten, or as the columns that a step works on.
        max_decompressed: Scalar => Default("64MiB"),
        /// The most levels of records, arrays, maps and unions in one value; at most 500.
        max_nesting: Count => Default(100),
        /// The most client connections, over all listeners.
        max_connections: Count => Default(4096),
        /// The most pairs of a renumbered producer and a partition that weir remembers.
        max_producers: Count => Default(100_000),
        /// The memory budget for requests that weir holds, and their rewritten batches.
        request_memory: Scalar => Default("256MiB"),
        /// The memory budget for responses that weir holds, and their rewritten batches.
        response_memory: Scalar => Default("256MiB"),
        /// The memory budget for decompressed batches.
        decompression_memory: Scalar => Default("256MiB"),
        /// The most memory for the data keys of people, under each `[keys.NAME]`. A key takes less than 100 bytes.
        key_memory: Scalar => Default("1GiB"),
        /// The most memory for each `[[table]]` that a step looks up. A row takes its key, its value and about 100 bytes.
        table_memory: Scalar => Default("1GiB"),
        /// How long a peer may stop reading or pause within a frame, and how long weir waits for memory.
        stall_timeout: Scalar => Default("60s"),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub max_request: usize,
    pub max_response: usize,
    pub max_decompressed: usize,
    pub max_nesting: usize,
    pub max_connections: usize,
    pub max_producers: usize,
    pub request_memory: usize,
    pub response_memory: usize,
    pub decompression_memory: usize,
    pub key_memory: usize,
    pub table_memory: usize,
    pub stall_timeout: Duration,
}

/// The bytes that each of the process's two caches may take: that of schemas, and that of plans.
static CACHE_SIZE: AtomicUsize = AtomicUsize::new(128 << 20);

impl Limits {
    /// Sizes the caches that are made from now on. They count as part of the work on batches.
    pub fn size_caches(&self) {
        CACHE_SIZE.store((self.decompression_memory / 2).max(8 << 20), Ordering::Relaxed);
    }

    pub fn cache_size() -> usize {
        CACHE_SIZE.load(Ordering::Relaxed)
    }

    pub fn read(table: &Table) -> Self {
        let size = |key, most| table.value(key, |item| within(item, bytes(item)?, 1024, most));
        let count = |key, most| table.value(key, |item| within(item, item.count()?, 1, most));
        Self {
            max_request: size(limits_keys::max_request, MAX_BUFFER),
            max_response: size(limits_keys::max_response, MAX_BUFFER),
            max_decompressed: size(limits_keys::max_decompressed, MAX_BUFFER),
            max_nesting: count(limits_keys::max_nesting, MAX_NESTING),
            max_connections: count(limits_keys::max_connections, 1 << 20),
            max_producers: count(limits_keys::max_producers, 1 << 24),
            request_memory: size(limits_keys::request_memory, usize::MAX / 4),
            response_memory: size(limits_keys::response_memory, usize::MAX / 4),
            decompression_memory: size(limits_keys::decompression_memory, usize::MAX / 4),
            key_memory: size(limits_keys::key_memory, usize::MAX / 4),
            table_memory: size(limits_keys::table_memory, usize::MAX / 4),
            stall_timeout: table.value(limits_keys::stall_timeout, duration),
        }
    }
}
