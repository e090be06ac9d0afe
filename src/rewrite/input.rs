//! A batch that is to be rewritten.

use std::sync::Arc;

use crate::wire::batch::Batch;
use crate::wire::share::AcquiredRecords;

#[derive(Debug, Clone)]
pub enum Mode {
    /// Kept records are numbered from 0 again. A batch with a blocked record is of no use.
    Produce,
    /// Offsets stay. Records below `from` are not looked at, and the first blocked record ends the batch.
    Fetch { from: i64 },
    /// Offsets stay. Records that are not acquired are not looked at, and blocked ones are left out.
    Share { acquired: Arc<[AcquiredRecords]> },
}

impl Mode {
    #[inline]
    pub(super) fn wants(&self, offset: i64) -> bool {
        match self {
            Self::Produce => true,
            Self::Fetch { from } => offset >= *from,
            Self::Share { acquired } => {
                acquired.iter().any(|range| (range.first_offset..=range.last_offset).contains(&offset))
            }
        }
    }

    #[inline]
    pub(super) fn is_produce(&self) -> bool {
        matches!(self, Self::Produce)
    }
}

#[derive(Debug, Clone)]
pub struct BatchInput {
    pub batch: Batch,
    pub partition: i32,
    pub mode: Mode,
    /// The positions of records whose dead letters can never be written.
    pub unwritable: Vec<i64>,
    /// Whether it is one record that is known to come out too large for its topic. Such a batch runs alone.
    pub is_oversized: bool,
}

impl BatchInput {
    pub fn new(batch: Batch, partition: i32, mode: Mode) -> Self {
        Self { batch, partition, mode, unwritable: Vec::new(), is_oversized: false }
    }
}

/// How much memory a call may use.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// The bytes for all decompressed batches together. Working on them may take as much again.
    pub total: usize,
    /// The bytes for any one batch, decompressed or rewritten.
    pub batch_limit: usize,
}
