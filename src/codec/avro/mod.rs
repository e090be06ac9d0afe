//! Avro's binary encoding, with no tree of values.
//!
//! A program compiled from the schema walks each datum and notes the spans of the wanted columns. `column` reads those
//! spans into Arrow arrays, `encode` and `redact` make new values for them, and `splice` copies the datum with the new
//! values in place. Where a path goes on into a map's keys or into JSON text, `search` makes the new value.

mod column;
mod compile;
pub(super) mod cursor;
mod default;
mod encode;
pub(super) mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod interleaved;
mod leaves;
mod part;
mod redact;
mod scan;
mod scanner;
mod search;
mod skip;
mod splice;
mod to_json;
pub(super) mod value;

#[cfg(test)]
pub(super) mod tests;

pub use default::default_column;
pub use part::AvroParts;
pub use scanner::{encoder, scanner};
pub use to_json::AvroToJson;
