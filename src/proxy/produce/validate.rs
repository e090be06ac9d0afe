//! Checks a partition's records as a broker would, since a batch that is wholly dropped never reaches one.

use bytes::Bytes;

use crate::wire::batch::{Batch, BatchError};
use crate::wire::code;

#[derive(Debug, thiserror::Error)]
pub enum InvalidRecords {
    #[error("the partition has no batch")]
    NoBatch,
    #[error("{0}")]
    Unreadable(BatchError),
    #[error("a partition takes exactly one batch")]
    SeveralBatches,
    #[error("clients may not write control batches")]
    ControlBatch,
    #[error("the batch's count does not match its offsets")]
    WrongCount,
    #[error("the batch has a producer id, but no sequence")]
    NoSequence,
}

impl InvalidRecords {
    pub fn code(&self) -> i16 {
        match self {
            Self::Unreadable(error) => batch_error_code(*error),
            _ => code::INVALID_RECORD,
        }
    }
}

/// Returns the one batch that a partition's records must be.
pub fn single_batch(mut records: Bytes) -> Result<Batch, InvalidRecords> {
    if records.is_empty() {
        return Err(InvalidRecords::NoBatch);
    }
    let batch = Batch::split_off(&mut records).map_err(InvalidRecords::Unreadable)?;
    let header = &batch.header;
    if !records.is_empty() {
        Err(InvalidRecords::SeveralBatches)
    } else if header.is_control() {
        Err(InvalidRecords::ControlBatch)
    } else if header.records_count < 1 || header.last_offset_delta != header.records_count - 1 {
        Err(InvalidRecords::WrongCount)
    } else if header.is_idempotent() && header.base_sequence < 0 {
        Err(InvalidRecords::NoSequence)
    } else {
        Ok(batch)
    }
}

pub fn batch_error_code(error: BatchError) -> i16 {
    match error {
        BatchError::CutOff | BatchError::Checksum => code::CORRUPT_MESSAGE,
        // Java then splits the batch and sends the parts.
        BatchError::TooLarge | BatchError::TooManyRecords => code::MESSAGE_TOO_LARGE,
        BatchError::OldFormat | BatchError::UnknownCodec | BatchError::Compression | BatchError::Records => {
            code::INVALID_RECORD
        }
    }
}
