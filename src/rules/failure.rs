//! Why a record does not pass a rule.

use crate::cel;
use crate::codec::CodecError;
use crate::schema::Lookup;

#[derive(Clone)]
pub enum Failure {
    /// The message never holds a value.
    Bad(FailureKind, String),
    /// The registry must respond first.
    Waiting(Lookup),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    Condition,
    Expression,
    Decrypt,
    /// The value does not match its schema.
    Decode,
    /// The rule cannot be run, which is no fault of the record's.
    Unsupported,
}

impl Failure {
    pub(super) fn new(kind: FailureKind, message: &str) -> Self {
        Self::Bad(kind, message.to_owned())
    }

    /// Puts the name of the rule or field that has failed before the message.
    pub(super) fn within(self, what: &str, name: &str) -> Self {
        match self {
            Self::Bad(kind, message) => Self::Bad(kind, format!("{what} `{name}`: {message}")),
            waiting => waiting,
        }
    }

    /// Returns whether it is the rule's verdict on the record, to which the rule's `onFailure` applies.
    pub(super) fn is_verdict(&self) -> bool {
        matches!(self, Self::Bad(FailureKind::Condition | FailureKind::Expression | FailureKind::Decrypt, _))
    }
}

impl From<cel::Error> for Failure {
    fn from(error: cel::Error) -> Self {
        Self::Bad(FailureKind::Expression, error.to_string())
    }
}

impl From<CodecError> for Failure {
    fn from(error: CodecError) -> Self {
        match error {
            CodecError::Encode(why) => Self::Bad(FailureKind::Expression, format!("its result does not fit: {why}")),
            other => Self::Bad(FailureKind::Decode, format!("the value does not decode under its schema: {other}")),
        }
    }
}
