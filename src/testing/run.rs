//! The input and the output of a driver's run, for pipelines and topologies alike.

use crate::engine::record::OwnedRecord;

/// A record that a test has sent.
pub struct SentRecord {
    /// The number of its row, counted from 1.
    pub number: usize,
    pub topic: String,
    pub partition: i32,
    pub principal: Option<String>,
    pub client_id: String,
    pub record: OwnedRecord,
}

/// All that has come out of a run.
#[derive(Default)]
pub struct Outcome {
    /// Each record that was written, with its topic.
    pub records: Vec<(String, OwnedRecord)>,
    pub errors: Vec<String>,
    /// Remarks that may explain a difference from the expected rows.
    pub notes: Vec<String>,
}

impl Outcome {
    pub fn extend(&mut self, Self { records, errors, mut notes }: Self) {
        notes.retain(|note| self.notes.last() != Some(note));
        self.records.extend(records);
        self.errors.extend(errors);
        self.notes.extend(notes);
    }
}
