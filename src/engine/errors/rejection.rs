//! A row that a step has taken out of its pipeline.

use std::sync::Arc;

use super::error::{ErrorClass, RecordError};
use crate::schema::Lookup;

/// A step of a chain. The index behind a pipeline's last step stands for its output, and the next for `tombstones`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepId {
    pub pipeline: usize,
    pub step: usize,
}

pub struct Rejection {
    pub row: u32,
    pub at: StepId,
    pub reason: Reason,
}

/// Why a row does not pass.
#[derive(Debug, Clone)]
pub enum Reason {
    Dropped,
    /// It has become a row of the Arrow stream in a later record.
    Packed,
    /// It belongs in this other topic.
    Diverted(Arc<str>),
    Error(RecordError),
    /// The registry or a key service must respond first.
    Waiting(Lookup),
}

impl Reason {
    pub fn error(class: ErrorClass, message: impl Into<Arc<str>>) -> Self {
        Self::Error(RecordError::new(class, message))
    }

    /// Returns the lookup that the row waits for.
    #[inline]
    pub fn lookup(&self) -> Option<&Lookup> {
        if let Self::Waiting(lookup) = self { Some(lookup) } else { None }
    }
}
