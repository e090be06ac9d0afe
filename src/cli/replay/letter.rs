//! Takes a dead letter apart.

use crate::engine::record::OwnedRecord;
use crate::wire::record::Record;

const ID: &str = "weir.error.id";

/// A record that was on its way to a topic when a pipeline called it bad.
#[derive(Debug, PartialEq, Eq)]
pub struct Letter {
    pub id: u128,
    pub topic: String,
    pub partition: i32,
    /// The record as it entered the pipeline, with the time at which it became a letter.
    pub record: OwnedRecord,
}

/// Why a record of a dead-letter topic is not replayed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NotReplayable {
    /// It is another pipeline's letter, or no letter at all.
    Foreign,
    /// Its record was being read, and so is in its topic already.
    FromFetch,
}

impl Letter {
    pub fn parse(record: Record, timestamp: i64, pipeline: &str) -> Result<Self, NotReplayable> {
        let headers = Vec::from_iter(record.headers.iter());
        // weir's headers come last. The record's own may have the same names, if it was a letter before.
        let start = headers.iter().rposition(|(name, _)| *name == ID.as_bytes()).ok_or(NotReplayable::Foreign)?;
        let (own, added) = headers.split_at(start);
        let header = |wanted: &str| {
            let value = added.iter().find(|(name, _)| *name == wanted.as_bytes()).and_then(|(_, value)| *value);
            value.and_then(|value| str::from_utf8(value).ok()).ok_or(NotReplayable::Foreign)
        };
        if header("weir.pipeline")? != pipeline {
            return Err(NotReplayable::Foreign);
        }
        if header("weir.source.offset").is_ok() {
            return Err(NotReplayable::FromFetch);
        }
        Ok(Self {
            id: u128::from_str_radix(header(ID)?, 16).map_err(|_| NotReplayable::Foreign)?,
            topic: header("weir.source.topic")?.to_owned(),
            partition: header("weir.source.partition")?.parse().map_err(|_| NotReplayable::Foreign)?,
            record: OwnedRecord::new(record, Some(timestamp)).with_headers(own),
        })
    }
}
