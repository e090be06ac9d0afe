//! A record that librdkafka has consumed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers as _};
use typed_arena::Arena;

use crate::wire::record::Headers;

/// A consumed record, which borrows librdkafka's memory.
pub struct ConsumedRecord<'a>(pub(super) BorrowedMessage<'a>);

impl ConsumedRecord<'_> {
    #[inline]
    pub fn topic(&self) -> &str {
        self.0.topic()
    }

    #[inline]
    pub fn partition(&self) -> i32 {
        self.0.partition()
    }

    #[inline]
    pub fn offset(&self) -> i64 {
        self.0.offset()
    }

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.0.key()
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.0.payload()
    }

    /// Returns the timestamp in Unix milliseconds, or -1 if the record has none.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        self.0.timestamp().to_millis().unwrap_or(-1)
    }

    /// Returns whether two records of one consumer are of the same topic and partition. It compares no names.
    #[inline]
    pub fn has_same_partition(&self, other: &Self) -> bool {
        self.partition() == other.partition() && self.0.topic_ptr() == other.0.topic_ptr()
    }

    /// Encodes the headers in `arena`. Returns `None` if a name is not UTF-8, as rdkafka cannot give such headers.
    pub fn headers<'h>(&self, arena: &'h Arena<Vec<u8>>) -> Option<Headers<'h>> {
        let Some(headers) = self.0.headers() else { return Some(Headers::default()) };
        // rdkafka panics at a name that is not UTF-8.
        let all = catch_unwind(AssertUnwindSafe(|| {
            Vec::from_iter(headers.iter().map(|header| (header.key.as_bytes(), header.value)))
        }));
        let encoded = arena.alloc(Vec::new());
        Headers::encode(all.ok()?.into_iter(), encoded);
        Headers::parse(encoded)
    }
}
