//! The error of planning a step.

use crate::engine::errors::{ErrorClass, RecordError};

/// Why a step cannot be planned for a schema. Every record of that schema is bad at the step, and `weir check`
/// reports the message.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct PlanError(pub(crate) PlanErrorKind);

#[derive(Debug, thiserror::Error)]
pub enum PlanErrorKind {
    /// A column is missing, so planning must start again with the subject's latest version.
    #[error("the subject's latest version is needed")]
    NeedsLatest,
    /// The step needs what an earlier step of the pass writes, so it must be planned in the next pass.
    #[error("another scan is needed")]
    NeedsNewPass,
    #[error("{}", .0.message)]
    Rejects(RecordError),
}

impl PlanError {
    /// Makes an error that says why the step does not fit the schema.
    pub fn new(message: impl Into<String>) -> Self {
        RecordError::new(ErrorClass::Schema, message.into()).into()
    }
}

impl From<String> for PlanError {
    fn from(message: String) -> Self {
        Self::new(message)
    }
}

impl From<RecordError> for PlanError {
    fn from(error: RecordError) -> Self {
        Self(PlanErrorKind::Rejects(error))
    }
}
