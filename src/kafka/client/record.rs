//! A record that librdkafka has consumed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers as _};

use crate::wire::record::Header;

/// Stands for a header whose name is not UTF-8, as rdkafka gives neither its name nor its value.
const UNREADABLE_HEADER: Header = (b"\xff", None);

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

    /// Returns the headers. One whose name is not UTF-8 has another such name, and no value.
    pub fn headers(&self) -> Vec<Header<'_>> {
        let Some(headers) = self.0.headers() else { return Vec::new() };
        // rdkafka panics at such a name.
        let read = |index| catch_unwind(AssertUnwindSafe(|| headers.get(index)));
        let header = |index| read(index).map_or(UNREADABLE_HEADER, |header| (header.key.as_bytes(), header.value));
        (0..headers.count()).map(header).collect()
    }
}
