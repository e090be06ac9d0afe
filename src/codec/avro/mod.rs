//! Avro's binary encoding, with no tree of values.
//!
//! A program compiled from the schema walks each datum and notes where the wanted columns lie.
//! `column` reads those places into Arrow arrays, `encode` and `redact` make new values for them,
//! and `splice` copies the datum with the new values in place. Where a path goes on into a map's keys
//! or into JSON text, `search` makes the new value.

mod abreast;
mod column;
mod compile;
mod cursor;
mod default;
mod encode;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod leaves;
mod redact;
mod scan;
mod scanned;
mod search;
mod splice;
mod stride;

#[cfg(test)]
pub mod arbitrary;
#[cfg(test)]
mod search_tests;
#[cfg(test)]
mod tests;

pub use default::default_column;
pub use scanned::{encoder, scanner};

use super::CipherError;

/// Why a datum does not decode. It never holds any of the datum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    #[error("it ends too early")]
    Truncated,
    #[error("bytes follow its last field")]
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
    /// Not the datum's fault: a few bytes can stand for much more once read or masked.
    #[error("working on it takes more memory than there is room for")]
    OutOfMemory,
    #[error(transparent)]
    Refused(#[from] CipherError),
}

type Decoded<T> = Result<T, Undecodable>;

#[inline(always)]
fn spend(room: &mut usize, bytes: usize) -> Decoded<()> {
    *room = room.checked_sub(bytes).ok_or(Undecodable::OutOfMemory)?;
    Ok(())
}
