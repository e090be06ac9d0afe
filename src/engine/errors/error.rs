//! The errors of one record, and of a whole run.

use std::sync::Arc;

/// The kind of a record's error, as the header `weir.error.class` gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorClass {
    /// The value has no schema prefix, or does not decode under its schema.
    Decode,
    /// The schema is unknown, is under another subject, or lacks what a step needs.
    Schema,
    /// The condition of a `require` step is not true.
    Require,
    /// An expression failed on the record, or its result does not fit the column.
    Expression,
    /// A value is no ciphertext, was altered, or names a key that does not exist.
    Decrypt,
    /// A value that a step hides is still in the key or a header.
    Leak,
    /// The record has grown beyond what its topic takes.
    Size,
    /// The record has come after its window has closed.
    Late,
    /// A program's own step or processor has rejected the record, or has failed on it.
    Custom,
    /// weir cannot read or write such records. The records themselves are valid, so no policy may discard them.
    Unsupported,
}

impl ErrorClass {
    pub fn name(self) -> &'static str {
        match self {
            Self::Decode => "decode",
            Self::Schema => "schema",
            Self::Require => "require",
            Self::Expression => "expression",
            Self::Decrypt => "decrypt",
            Self::Leak => "leak",
            Self::Size => "size",
            Self::Late => "late",
            Self::Custom => "custom",
            Self::Unsupported => "unsupported",
        }
    }
}

/// Why a record is bad. The message names fields and rules, and never holds a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecordError {
    pub class: ErrorClass,
    pub message: Arc<str>,
}

impl RecordError {
    pub fn new(class: ErrorClass, message: impl Into<Arc<str>>) -> Self {
        Self { class, message: message.into() }
    }
}

/// A run needs more than its memory budget. Nothing of it can be used; the caller tries fewer rows or a larger budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("working on the record takes more than limits.max_decompressed")]
pub struct OutOfMemory;

impl OutOfMemory {
    /// Fails if `size` bytes are over the budget.
    #[inline]
    pub fn check(size: usize, budget: usize) -> Result<(), Self> {
        if size > budget { Err(Self) } else { Ok(()) }
    }
}
