//! The errors of the JSON codec.

use crate::codec::{CipherError, CodecError};

/// The reason why a datum, or a value in it, cannot be used. It never holds any of the datum's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
pub enum JsonError {
    #[error("it is not JSON")]
    Syntax,
    #[error("a string in it has half a surrogate pair")]
    HalfSurrogate,
    #[error("a string that the schema declares as JSON is not JSON")]
    BrokenText,
    #[error("it is not UTF-8")]
    NotUtf8,
    #[error("something follows its JSON value")]
    TrailingBytes,
    #[error("it nests deeper than limits.max_nesting")]
    TooDeep,
    #[error("a value is not of the type that the schema declares")]
    WrongType,
    #[error("a number does not fit its type exactly")]
    OutOfRange,
    #[error("a time is beyond the years that its type holds")]
    TimeOutOfRange,
    #[error("a google.protobuf.Any has its payload as JSON, which weir cannot encode")]
    JsonPayload,
    #[error("a value that the schema requires is null or absent")]
    Absent,
    #[error("it has too many levels or different keys to be worked on")]
    TooIntricate,
    #[error("working on it takes more memory than there is room for")]
    OutOfMemory,
    #[error(transparent)]
    Refused(#[from] CipherError),
}

pub type Checked<T> = Result<T, JsonError>;

impl JsonError {
    /// Converts the error, with the name of the field that has it if that is known.
    #[cold]
    pub fn in_field(self, field: Option<String>) -> CodecError {
        match (self.into(), field) {
            (CodecError::Undecodable(cause), Some(field)) => {
                CodecError::Undecodable(format!("in `{field}`, {cause}").into())
            }
            (error, _) => error,
        }
    }
}

impl From<JsonError> for CodecError {
    #[cold]
    fn from(error: JsonError) -> Self {
        match error {
            JsonError::OutOfMemory => Self::OutOfMemory,
            JsonError::Refused(cause) => Self::Cipher(cause),
            _ => Self::Undecodable(error.to_string().into()),
        }
    }
}

/// Takes `bytes` from a budget.
#[inline(always)]
pub fn spend(budget: &mut usize, bytes: usize) -> Checked<()> {
    *budget = budget.checked_sub(bytes).ok_or(JsonError::OutOfMemory)?;
    Ok(())
}
