//! What a batch has become.

use std::fmt;
use std::sync::Arc;

use crate::engine::errors::{Counts, DeadLetter, RecordError};
use crate::schema::Lookup;
use crate::wire::batch::Batch;
use crate::wire::record::{Header, Record};

/// A record's position is its offset, or on produce its index in the batch.
#[derive(Debug, Default)]
pub struct BatchOutput {
    /// The batch of the kept records, if there are any. It is the input batch itself if nothing changed.
    pub batch: Option<Batch>,
    pub blocked: Vec<BlockedRecord>,
    pub side: Vec<SideRecord>,
    /// On produce, the indexes of the records that are not in `batch`.
    pub left_out: Vec<u32>,
    /// On produce, the index of each record that became several, and how many.
    pub expanded: Vec<(u32, u32)>,
    /// In a share group, the offsets of the records in `batch`.
    pub kept_offsets: Vec<i64>,
    /// The size of the records in `batch` before compression.
    pub payload_size: usize,
    /// The size of the records that came, before compression.
    pub source_size: usize,
    /// Whether `batch` is larger than the one that came, with or without its compression.
    pub has_grown: bool,
    /// For an idempotent producer, a digest of the records as they came.
    pub digest: u64,
    /// The position of the last record in `batch`.
    pub last_kept: Option<i64>,
    /// Whether a record after the last kept one was left out.
    pub ends_in_gap: bool,
    /// Whether its last rows are in an Arrow stream that a later batch holds. `None` if it has no rows at all.
    pub is_carried_on: Option<bool>,
    pub counts: Counts,
    /// The error of the last record that was skipped or became a dead letter.
    pub last_error: Option<RecordError>,
}

/// The names of a pipeline and of a step in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepName {
    pub pipeline: Arc<str>,
    pub step: Arc<str>,
}

/// A record that can neither pass nor be left out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BlockedRecord {
    pub position: i64,
    pub reason: BlockReason,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BlockReason {
    Bad(StepName, RecordError),
    /// Its dead letter or diverted copy can never be written to this topic.
    Unwritable(StepName, Arc<str>),
    /// Only a response of the registry or a key service is missing.
    Waiting(Lookup),
}

/// A dead letter or a diverted record: one that weir itself writes to another topic.
#[derive(Debug, Clone)]
pub struct SideRecord {
    pub topic: Arc<str>,
    pub position: i64,
    pub timestamp: i64,
    /// The step that has sent it there.
    pub step: StepName,
    pub(super) encoded: Box<[u8]>,
    pub(super) dead_letter: Option<DeadLetter>,
}

impl BatchOutput {
    /// Takes in the output of an oversized batch, for the record at `position` that this one has kept.
    pub fn add_rejection(&mut self, rejected: Self, position: i64) {
        self.blocked.extend(rejected.blocked.into_iter().map(|blocked| BlockedRecord { position, ..blocked }));
        self.side.extend(rejected.side.into_iter().map(|side| SideRecord { position, ..side }));
        for (at, outcome, count) in rejected.counts.rejected {
            self.counts.add(at, outcome, count);
        }
    }

    /// Returns roughly how many bytes it holds.
    pub fn size(&self) -> usize {
        self.batch.as_ref().map_or(0, |batch| batch.bytes.len())
            + self.side.iter().map(SideRecord::size).sum::<usize>()
            + size_of_val(&self.blocked[..])
            + size_of_val(&self.left_out[..])
            + size_of_val(&self.kept_offsets[..])
    }
}

impl fmt::Display for BlockReason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bad(StepName { pipeline, step }, error) => {
                write!(formatter, "pipeline {pipeline}, step {step}: {}", error.message)
            }
            Self::Unwritable(StepName { pipeline, step }, topic) => {
                write!(formatter, "pipeline {pipeline}, step {step}: the record cannot be written to {topic}")
            }
            Self::Waiting(lookup) => formatter.write_str(lookup.wait_reason()),
        }
    }
}

impl SideRecord {
    pub fn record(&self) -> Record<'_> {
        Record::read(&self.encoded, &mut 0).unwrap_or_default()
    }

    pub fn is_dead_letter(&self) -> bool {
        self.dead_letter.is_some()
    }

    /// Calls `visit` with the record's own headers, and then with those of a dead letter.
    pub fn headers(&self, visit: impl FnMut(Header)) {
        match &self.dead_letter {
            Some(dead_letter) => dead_letter.visit_headers(&self.record(), visit),
            None => self.record().headers.iter().for_each(visit),
        }
    }

    /// Returns what stops the record if this copy of it can never be written.
    pub fn blocked(&self) -> BlockedRecord {
        BlockedRecord {
            position: self.position,
            reason: BlockReason::Unwritable(self.step.clone(), self.topic.clone()),
        }
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.encoded.len()
    }
}
