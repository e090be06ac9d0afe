//! What becomes of a letter, and the report of a replay. Neither shows a value.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::document::problem::printable;
use crate::engine::record::OwnedRecord;

/// Further reasons are counted together, as a reason may name a schema id or an offset.
const MAX_REASONS: usize = 50;

/// A letter that is bad no longer.
pub struct Settled {
    pub id: u128,
    pub topic: String,
    /// The partition, or `None` for that of each record's key.
    pub partition: Option<i32>,
    /// The records to write. There are none if a filter drops the letter.
    pub records: Vec<OwnedRecord>,
}

impl Settled {
    pub fn size(&self) -> usize {
        let length = |part: &Option<Vec<u8>>| part.as_ref().map_or(0, Vec::len);
        self.records.iter().map(|record| length(&record.key) + length(&record.value) + record.headers.len()).sum()
    }
}

/// How many records of the dead-letter topic had each outcome.
#[derive(Default, Serialize)]
pub struct Tally {
    pub applied: bool,
    pub read: u64,
    /// By topic.
    pub written: BTreeMap<String, u64>,
    pub dropped: u64,
    /// By reason.
    pub failing: BTreeMap<String, u64>,
    /// How many of the failing letters the brokers have refused.
    pub refused: u64,
    pub replayed_before: u64,
    pub repeats: u64,
    pub from_fetch: u64,
    pub foreign: u64,
}

impl Tally {
    pub fn add_settled(&mut self, letter: &Settled) {
        if letter.records.is_empty() {
            self.dropped += 1;
        } else {
            *self.written.entry(letter.topic.clone()).or_default() += 1;
        }
    }

    pub fn add_failing(&mut self, reason: String) {
        let has_room = self.failing.len() < MAX_REASONS || self.failing.contains_key(&reason);
        *self.failing.entry(if has_room { reason } else { "other reasons".to_owned() }).or_default() += 1;
    }

    pub fn add_refused(&mut self, cause: String) {
        if self.refused == 0 {
            eprintln!("warning: {}", printable(&cause));
        }
        self.refused += 1;
        self.add_failing(cause);
    }

    pub fn progress(&self, offsets: i64) -> String {
        let (passed, failing): (u64, u64) = (self.written.values().sum(), self.failing.values().sum());
        format!("read {} of about {offsets} letters: {passed} passed, {failing} still fail", self.read)
    }

    pub fn text(&self, source: &str) -> String {
        let verb = if self.applied { "" } else { "would be " };
        let written = self.written.iter().map(|(topic, count)| (*count, format!("{verb}written to {topic}")));
        let failing = self.failing.iter().map(|(reason, count)| (*count, format!("still fail, and stay: {reason}")));
        let others = [
            (self.dropped, format!("{verb}dropped by a filter")),
            (self.replayed_before, "replayed before".to_owned()),
            (self.repeats, "repeat another letter".to_owned()),
            (self.from_fetch, "refused: they are from a fetch, so their records are in the topic already".to_owned()),
            (self.foreign, "are not letters of this pipeline".to_owned()),
        ];
        let mut text = format!("{} record(s) in {source}\n", self.read);
        for (count, outcome) in written.chain(failing).chain(others).filter(|(count, _)| *count > 0) {
            text += &format!("{count:>9}  {}\n", printable(&outcome));
        }
        if !self.applied {
            text += "Nothing was written. To replay, run it again with --yes.\n";
        }
        text
    }
}
