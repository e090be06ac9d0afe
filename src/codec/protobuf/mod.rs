//! Protobuf's binary encoding, with no tree of values.
//!
//! `scan` steps over the outermost fields of each datum, and notes for each selector a window that covers those it
//! cares about. The rest works on that window alone, along the selector's `field_table`. `occurrences` sorts out which
//! occurrences of a field count, `read` builds Arrow arrays from them, `edit` replaces them, and `splice` copies the
//! datum with the edits and corrected lengths. Where the schema does not tell which names a value has, `search` takes
//! over from the field table.

mod edit;
mod encode;
pub(super) mod error;
mod field_table;
mod fit;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod leaves;
mod occurrences;
mod part;
mod plain_json;
mod read;
mod scan;
mod scanner;
mod search;
mod splice;
mod validate;
pub(super) mod wire;

#[cfg(test)]
mod tests;

pub use encode::encoder;
pub use fit::{Fit, fit};
pub use part::ProtobufParts;
pub use scan::scanner;
