//! JSON text, under a model from any format or under none, with no tree of values.
//!
//! `scan` checks each datum with `text` and notes the spans of the wanted values, led by the automaton that `matching`
//! builds as keys are met. `value` reads those spans into Arrow arrays and makes new values for them, and `splice`
//! copies the datum with its edits. `embedded` does the same for JSON text inside a string, in a record of any format.

mod connect;
mod embedded;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod hide;
mod leaves;
mod matching;
mod part;
mod rename;
mod scan;
mod scanner;
mod span;
mod splice;
mod target;
mod text;
mod validate;
mod value;
pub(super) mod write;

#[cfg(test)]
mod tests;

pub use connect::{Wrapper, schema_member};
pub use embedded::{Embedded, Scope};
pub use matching::evidence::{Evidence, Waypoint};
pub use part::JsonParts;
pub use scanner::scanner;
pub use text::sniff::{may_be_json, starts_as_json};
pub use text::syntax::{NON_FINITE, check, decode_escape, items, members, to_strict_json, unquote};
pub use value::encode::{WritesNonFinite, encoder};
pub use value::encode_untyped::quote;
pub use value::time::instant_text;
