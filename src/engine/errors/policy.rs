//! `on_error`: what a caller of the engine must do with a rejected row.

use std::sync::Arc;

use super::error::{ErrorClass, RecordError};
use super::rejection::Reason;
use crate::document::Item;
use crate::schema::Lookup;

pub const ON_ERROR: [(&str, OnError); 3] =
    [("fail", OnError::Fail), ("skip", OnError::Skip), ("dead-letter", OnError::DeadLetter)];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Fail,
    Skip,
    DeadLetter,
}

/// The action to take for a rejected row.
#[derive(Debug, Clone, Copy)]
pub enum Disposition<'a> {
    Drop,
    /// Nothing: a later record holds it.
    Packed,
    Divert(&'a Arc<str>),
    Skip(&'a RecordError),
    DeadLetter(&'a RecordError),
    /// The row can neither pass nor be left out, so it stops the rows behind it.
    Fail(&'a RecordError),
    /// The row must run again once the lookup has its result.
    Wait(&'a Lookup),
}

/// The `outcome` label under which a row that did not pass is counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Dropped,
    Diverted,
    Skipped,
    DeadLettered,
    Failed,
    Late,
}

impl OnError {
    pub fn read(item: Item) -> Option<Self> {
        item.choice(&ON_ERROR)
    }

    /// Decides what becomes of a row that is rejected under this policy.
    #[inline]
    pub fn apply(self, reason: &Reason) -> Disposition<'_> {
        match (reason, self) {
            (Reason::Dropped, _) => Disposition::Drop,
            (Reason::Packed, _) => Disposition::Packed,
            (Reason::Diverted(topic), _) => Disposition::Divert(topic),
            (Reason::Waiting(lookup), _) => Disposition::Wait(lookup),
            (Reason::Error(error), _) if error.class == ErrorClass::Unsupported => Disposition::Fail(error),
            (Reason::Error(error), Self::Fail) => Disposition::Fail(error),
            (Reason::Error(error), Self::Skip) => Disposition::Skip(error),
            (Reason::Error(error), Self::DeadLetter) => Disposition::DeadLetter(error),
        }
    }
}

impl Disposition<'_> {
    /// Returns how the row is counted. A packed row counts as kept, and one that waits is counted when it runs again.
    #[inline]
    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Self::Drop => Some(Outcome::Dropped),
            Self::Divert(_) => Some(Outcome::Diverted),
            Self::Skip(_) => Some(Outcome::Skipped),
            Self::DeadLetter(_) => Some(Outcome::DeadLettered),
            Self::Fail(_) => Some(Outcome::Failed),
            Self::Packed | Self::Wait(_) => None,
        }
    }
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dropped => "dropped",
            Self::Diverted => "diverted",
            Self::Skipped => "skipped",
            Self::DeadLettered => "dead_lettered",
            Self::Failed => "failed",
            Self::Late => "late",
        }
    }
}
