//! SQL expressions: bound to the columns of one schema, and evaluated on Arrow arrays.

mod bind;
mod bisect;
mod bound;
mod connect;
mod decimals;
mod error;
mod evaluate;
mod inputs;
mod json_view;
mod metadata;
mod record_key;
mod scope;
mod source;

pub use bind::{Binder, Latest, missing};
pub use bisect::bisect_errors;
pub use bound::BoundExpr;
pub use connect::convert_each;
pub use error::PlanError;
pub(crate) use error::PlanErrorKind;
pub use evaluate::{Evaluated, Evaluator, Target};
pub use metadata::metadata_column;
pub use record_key::read as read_key;
pub use scope::{PathScope, event_field};
pub use source::{BoundColumn, KeyColumn};
