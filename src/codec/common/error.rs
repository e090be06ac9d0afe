//! The errors that the codecs report.

use std::borrow::Cow;

/// The reason why a value cannot be written to its column.
pub type EncodeError = &'static str;

/// An error in one datum. It never holds any of the datum's bytes.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error("{0}")]
    Undecodable(Cow<'static, str>),
    #[error("{0}")]
    Encode(EncodeError),
    #[error("{0}")]
    Cipher(CipherError),
    /// A path into free-form JSON found nothing.
    #[error("the value has no `{0}` (optional = true allows that)")]
    Missing(String),
    /// The memory budget has run out. The datum may be valid: a few bytes can stand for much more once read or masked.
    #[error("working on it takes more memory than there is room for")]
    OutOfMemory,
}

/// The rows that a call has failed on. A call goes on with the other rows, unless its budget has run out.
pub type RowErrors = Vec<(u32, CodecError)>;

/// The reason why a cipher has no replacement for a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
pub enum CipherError {
    #[error("only plain text and bytes can hold ciphertext")]
    NotText,
    #[error("a message in it has fields that the schema does not declare")]
    Undeclared,
    #[error("it is no ciphertext of a version that this weir knows")]
    NotCiphertext,
    #[error("it names a key that is not configured, or that the key service refuses")]
    UnknownKey,
    #[error("it has been altered")]
    Altered,
    #[error("it was bytes when it was encrypted, and they are not UTF-8")]
    WasBytes,
    #[error("its key has not come yet")]
    NoKeyYet,
    #[error("`per` is null or empty, so there is no person whose key would encrypt it")]
    NoPerson,
}
