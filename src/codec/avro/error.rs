//! The errors of the Avro codec.

use crate::codec::{CipherError, CodecError};

/// The reason why a datum does not decode. It never holds any of the datum's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AvroError {
    #[error("it ends too early")]
    Truncated,
    #[error("bytes follow its last field, and they are not all zero")]
    TrailingBytes,
    #[error("a number, boolean, enum symbol or union branch is out of range")]
    OutOfRange,
    #[error("a string is not UTF-8")]
    NotUtf8,
    #[error("a block's size does not match its items")]
    BlockSize,
    #[error("it nests deeper than limits.max_nesting")]
    TooDeep,
    #[error("it has over 65,536 items that take no bytes")]
    TooManyEmptyItems,
    #[error("a decimal has more digits than its precision")]
    DecimalPrecision,
    /// The memory budget has run out. The datum may be valid: a few bytes can stand for much more once read or masked.
    #[error("working on it takes more memory than there is room for")]
    OutOfMemory,
    #[error(transparent)]
    Refused(#[from] CipherError),
}

pub type Decoded<T> = Result<T, AvroError>;

impl From<AvroError> for CodecError {
    #[cold]
    fn from(error: AvroError) -> Self {
        match error {
            AvroError::OutOfMemory => Self::OutOfMemory,
            AvroError::Refused(cause) => Self::Cipher(cause),
            _ => Self::Undecodable(error.to_string().into()),
        }
    }
}

/// Takes `bytes` from a budget.
#[inline(always)]
pub fn spend(budget: &mut usize, bytes: usize) -> Decoded<()> {
    *budget = budget.checked_sub(bytes).ok_or(AvroError::OutOfMemory)?;
    Ok(())
}
