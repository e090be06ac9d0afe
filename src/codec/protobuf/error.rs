//! The errors of the Protobuf codec.

use crate::codec::{CipherError, CodecError};

/// The reason why work on a datum stops. It never holds any of the datum's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ProtobufError {
    #[error("a field ends too early, or a number is too long")]
    Truncated,
    #[error("a field's tag is malformed")]
    Tag,
    #[error("a group's start and end do not match")]
    Group,
    #[error("a string is not UTF-8")]
    NotUtf8,
    #[error("a required field is missing")]
    Required,
    #[error("a timestamp is malformed, or beyond the years that its column holds")]
    Timestamp,
    #[error("a google.protobuf.Any in it is of a type that the schema and its references do not declare")]
    UnknownPayload,
    #[error("it nests deeper than limits.max_nesting")]
    TooDeep,
    #[error("working on it takes more memory than there is room for")]
    OutOfMemory,
    #[error(transparent)]
    Refused(#[from] CipherError),
}

pub type Decoded<T> = Result<T, ProtobufError>;

impl From<ProtobufError> for CodecError {
    #[cold]
    fn from(error: ProtobufError) -> Self {
        match error {
            ProtobufError::OutOfMemory => Self::OutOfMemory,
            ProtobufError::Refused(cause) => Self::Cipher(cause),
            _ => Self::Undecodable(error.to_string().into()),
        }
    }
}
