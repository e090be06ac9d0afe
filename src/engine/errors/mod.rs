//! What happens to a record that does not pass: its rejection, `on_error`, its dead letter, and the counts.

mod counts;
mod dead_letter;
mod error;
mod policy;
mod rejection;

pub use counts::{Counts, HiddenCounts};
pub use dead_letter::DeadLetter;
pub use error::{ErrorClass, OutOfMemory, RecordError};
pub use policy::{Disposition, ON_ERROR, OnError, Outcome};
pub use rejection::{Reason, Rejection, StepId};
