//! The headers that tell where a dead letter comes from, and why.

use std::sync::Arc;

use super::error::RecordError;
use crate::wire::record::{Header, Headers, Record};

#[derive(Debug, Clone)]
pub struct DeadLetter {
    /// An id that is the same each time that one record fails, so that a reader can drop repeats.
    pub id: u128,
    pub error: RecordError,
    /// The name of the pipeline or topology.
    pub owner: Arc<str>,
    /// The part of the owner in which the record failed, as in "step 2-filter".
    pub location: String,
    pub source_topic: Arc<str>,
    pub partition: i32,
    pub offset: Option<i64>,
    /// The time of a late record. As the dead letter's own timestamp, it could have the broker delete it at once.
    pub event_time: Option<i64>,
}

impl DeadLetter {
    /// Makes an id from what identifies a record. That must be only what a retry or a second read repeats.
    pub fn id(identity: &[u8]) -> u128 {
        xxhash_rust::xxh3::xxh3_128(identity)
    }

    /// Calls `visit` with the record's own headers, and then with those of the dead letter.
    pub fn visit_headers(&self, record: &Record, mut visit: impl FnMut(Header)) {
        for header in record.headers.iter() {
            visit(header);
        }
        for (name, value) in self.headers() {
            visit((name.as_bytes(), Some(value.as_bytes())));
        }
    }

    /// Encodes the record with the dead letter's headers behind its own.
    pub fn encode(&self, record: &Record) -> Vec<u8> {
        let added = self.headers();
        let added = added.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
        let mut headers = Vec::new();
        Headers::encode(record.headers.iter().chain(added), &mut headers);
        let mut encoded = Vec::new();
        Record { headers: Headers::parse(&headers).unwrap_or_default(), ..*record }.write(&mut encoded);
        encoded
    }

    fn headers(&self) -> Vec<(&'static str, String)> {
        let mut headers = vec![
            ("weir.error.id", format!("{:032x}", self.id)),
            ("weir.error.class", self.error.class.name().to_owned()),
            ("weir.error.message", format!("{}: {}", self.location, self.error.message)),
            ("weir.pipeline", self.owner.to_string()),
            ("weir.source.topic", self.source_topic.to_string()),
            ("weir.source.partition", self.partition.to_string()),
        ];
        if let Some(offset) = self.offset {
            headers.push(("weir.source.offset", offset.to_string()));
        }
        if let Some(time) = self.event_time {
            headers.push(("weir.event.time", time.to_string()));
        }
        headers
    }
}
