//! What follows the steps: a value's conversion to another schema and its new prefix, or Arrow columns.

mod adapter;
pub(super) mod arrow;
mod convert;
mod layer;
mod plan;
mod prefix;
mod project;
pub(super) mod row_schema;
mod write;

pub use adapter::SchemaAdapter;
pub(super) use plan::OutputPlanner;
pub(super) use prefix::{Prefix, registration};
pub(super) use project::{Project, SetTimestamp};
pub(super) use write::Output;
