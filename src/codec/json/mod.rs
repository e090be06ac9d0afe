//! JSON text, under a model from any format or under none, with no tree of values.
//!
//! `scan` checks each datum and notes where the wanted values lie, led by a `machine` that is built
//! from the `rules` as keys are met. `column` and `free_form` read those places into Arrow arrays,
//! `encode` and `redact` make new values for them, and `splice` copies the datum with its edits.
//! `embedded` does the same for JSON text inside a string, in a record of any format.

mod column;
mod embedded;
mod encode;
mod evidence;
mod free_form;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod hide;
mod keys;
mod leaves;
mod machine;
mod natural;
mod passage;
mod redact;
mod rules;
mod scalar;
mod scan;
mod scanned;
mod site;
mod sniff;
mod spelling;
mod splice;
mod survey;
mod syntax;
mod target;
mod time;
mod typed;
mod unfold;
mod wrapper;

#[cfg(test)]
mod tests;

pub use embedded::{Embedded, Scope};
pub use encode::{SpellsNonFinite, encoder};
pub use evidence::{Evidence, Waypoint};
pub use scanned::scanner;
pub use sniff::{may_be_json, starts_as_json};
pub use syntax::escape;
pub use syntax::{items, members, strict};

use super::{CipherError, CodecError};

/// Why a datum, or a value in it, cannot be used. It never holds any of the datum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
enum Problem {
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
    #[error("a value that the schema requires is null or absent")]
    Absent,
    #[error("it has too many levels or different keys to be worked on")]
    TooIntricate,
    #[error("working on it takes more memory than there is room for")]
    OutOfMemory,
    #[error(transparent)]
    Refused(#[from] CipherError),
}

type Checked<T> = Result<T, Problem>;

impl From<Problem> for CodecError {
    #[cold]
    fn from(problem: Problem) -> Self {
        match problem {
            Problem::OutOfMemory => Self::OutOfMemory,
            Problem::Refused(refusal) => Self::Refused(refusal),
            _ => Self::Undecodable(problem.to_string().into()),
        }
    }
}

#[inline(always)]
fn spend(room: &mut usize, bytes: usize) -> Checked<()> {
    *room = room.checked_sub(bytes).ok_or(Problem::OutOfMemory)?;
    Ok(())
}
