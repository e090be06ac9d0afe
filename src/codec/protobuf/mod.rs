//! Protobuf's binary encoding, with no tree of values.
//!
//! `scan` steps over the outermost fields of each datum, and notes for each probe a window that
//! covers those it cares about. The rest works on that window alone, along the probe's `route`.
//! `found` sorts out which occurrences of a field count, `read` builds Arrow arrays from them,
//! `edit` replaces them, and `splice` copies the datum with the edits and corrected lengths.
//! Where the schema does not tell which names a value has, `search` takes over from the route.

mod column;
mod edit;
mod encode;
mod fit;
mod found;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod leaves;
mod read;
mod route;
mod scan;
mod scanned;
mod search;
mod splice;
mod validate;
mod wire;

#[cfg(test)]
mod tests;

pub use encode::encoder;
pub use fit::{Fit, fit};
pub use scan::scanner;

use arrow::datatypes::{DataType, TimeUnit};

use super::{CipherError, CodecError};

/// Why work on a datum stops. It never holds any of the datum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
enum Fault {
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
    #[error("a timestamp is malformed, or outside the years 1678 to 2261")]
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

type Decoded<T> = Result<T, Fault>;

impl From<Fault> for CodecError {
    #[cold]
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::OutOfMemory => Self::OutOfMemory,
            Fault::Refused(refusal) => Self::Refused(refusal),
            _ => Self::Undecodable(fault.to_string().into()),
        }
    }
}

/// `None` for a type that is no timestamp.
fn nanos_per_tick(data_type: &DataType) -> Option<i64> {
    let DataType::Timestamp(unit, _) = data_type else { return None };
    Some(match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    })
}
