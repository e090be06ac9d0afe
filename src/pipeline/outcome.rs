//! The ways in which a record leaves a pipeline early.

use std::sync::Arc;

use crate::schema::Lookup;
use crate::wire::record::{Header, Record};

/// The kind of a fault, as the header `weir.error.class` gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorClass {
    /// The value has no frame, or does not decode under its schema.
    Decode,
    /// The schema is unknown, under another subject, or lacks what a step needs.
    Schema,
    Require,
    /// An expression failed on the record, or its result does not fit the column.
    Expression,
    /// A value is no ciphertext, was altered, or names a key that there is not.
    Decrypt,
    /// A value that a step hides is still in the key or a header.
    Leak,
    /// The record has grown beyond what its topic takes.
    Size,
    /// The row has come after its window in a topology has closed.
    Late,
    /// weir cannot read or write such records. That is no fault of theirs, so no policy may discard them.
    Unsupported,
}

impl ErrorClass {
    fn name(self) -> &'static str {
        match self {
            Self::Decode => "decode",
            Self::Schema => "schema",
            Self::Require => "require",
            Self::Expression => "expression",
            Self::Decrypt => "decrypt",
            Self::Leak => "leak",
            Self::Size => "size",
            Self::Late => "late",
            Self::Unsupported => "unsupported",
        }
    }
}

/// Why a record is bad. It names fields and rules, and never holds a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub class: ErrorClass,
    pub message: Arc<str>,
}

impl Fault {
    pub fn new(class: ErrorClass, message: impl Into<Arc<str>>) -> Self {
        Self { class, message: message.into() }
    }
}

#[derive(Debug, Clone)]
pub enum Exit {
    Dropped,
    /// It is a row of the Arrow stream in a later record.
    Packed,
    Diverted(Arc<str>),
    Bad(Fault),
    Waiting(Lookup),
}

/// The pipeline and step at which a record left.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub pipeline: Arc<str>,
    pub step: Arc<str>,
}

/// A record that can neither pass nor be left out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blocked {
    /// Its offset, or on produce its index in the batch.
    pub position: i64,
    pub obstacle: BlockReason,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BlockReason {
    Bad(Place, Fault),
    /// Its dead letter or diverted copy can never be written.
    Unwritable(Place, Arc<str>),
    /// Only an answer of the registry or a key service is missing.
    Waiting(Lookup),
}

impl std::fmt::Display for BlockReason {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Bad(Place { pipeline, step }, fault) => {
                write!(formatter, "pipeline {pipeline}, step {step}: {}", fault.message)
            }
            Self::Unwritable(Place { pipeline, step }, topic) => {
                write!(formatter, "pipeline {pipeline}, step {step}: the record cannot be written to {topic}")
            }
            Self::Waiting(question) => formatter.write_str(question.unanswered()),
        }
    }
}

/// A dead letter or a diverted record: one that weir itself writes to another topic.
#[derive(Debug, Clone)]
pub struct SideRecord {
    pub topic: Arc<str>,
    pub position: i64,
    pub timestamp: i64,
    pub place: Place,
    pub(super) encoded: Box<[u8]>,
    pub(super) letter: Option<Letter>,
}

/// What a dead letter tells beside its record.
#[derive(Debug, Clone)]
pub struct Letter {
    pub id: u128,
    pub fault: Fault,
    pub source_topic: Arc<str>,
    pub partition: i32,
    pub has_offset: bool,
}

impl Letter {
    /// `by` is a pipeline or a topology, and `place` the step or node in it.
    pub fn headers(&self, by: &str, place: &str, offset: i64) -> Vec<(&'static str, String)> {
        let mut headers = vec![
            ("weir.error.id", format!("{:032x}", self.id)),
            ("weir.error.class", self.fault.class.name().to_owned()),
            ("weir.error.message", format!("{place}: {}", self.fault.message)),
            ("weir.pipeline", by.to_owned()),
            ("weir.source.topic", self.source_topic.to_string()),
            ("weir.source.partition", self.partition.to_string()),
        ];
        headers.extend(self.has_offset.then(|| ("weir.source.offset", offset.to_string())));
        headers
    }
}

impl SideRecord {
    pub fn record(&self) -> Record<'_> {
        Record::read(&self.encoded, &mut 0).unwrap_or_default()
    }

    pub fn is_dead_letter(&self) -> bool {
        self.letter.is_some()
    }

    /// Gives the record's own headers, then those of a dead letter.
    pub fn headers(&self, mut header: impl FnMut(Header)) {
        self.record().headers.iter().for_each(&mut header);
        if let Some(letter) = &self.letter {
            let added = letter.headers(&self.place.pipeline, &format!("step {}", self.place.step), self.position);
            added.iter().for_each(|(key, value)| header((key.as_bytes(), Some(value.as_bytes()))));
        }
    }

    /// What stops the record if this copy of it can never be written.
    pub fn blocked(&self) -> Blocked {
        Blocked { position: self.position, obstacle: BlockReason::Unwritable(self.place.clone(), self.topic.clone()) }
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.encoded.len()
    }
}

impl Exit {
    pub fn bad(class: ErrorClass, message: impl Into<Arc<str>>) -> Self {
        Self::Bad(Fault::new(class, message))
    }

    #[inline]
    pub fn question(&self) -> Option<&Lookup> {
        if let Self::Waiting(question) = self { Some(question) } else { None }
    }
}
