//! What follows the steps: a value's conversion to another schema and its new prefix, or Arrow columns.

pub(super) mod arrow;
mod convert;
mod plan;
mod prefix;
mod project;
pub(super) mod row_schema;
mod write;

pub(super) use plan::OutputPlanner;
pub(super) use prefix::{Prefix, registration};
pub(super) use project::{Project, SetTimestamp};
pub(super) use write::Output;
