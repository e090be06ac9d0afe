//! Replaces or removes the fields that a step picks, alike in values, keys and headers.
//!
//! A step implements [`Edit`] to say what replaces a field, and calls [`plan`] for the rest.

mod apply;
mod check;
mod headers;
mod key;
mod plan;
mod unavailable;
mod value;

pub use apply::{Edit, EditKind, Removal, Replace};
pub use check::first_unfit;
pub use plan::plan;
pub use value::plan_value;
