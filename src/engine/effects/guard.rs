//! A check that the config leaves for each record's schema to decide.

use super::columns::{Column, Columns};

/// A check on each record that enters a pipeline: `within` must hold none of the `secret`.
#[derive(Debug, Clone, PartialEq)]
pub struct Guard {
    pub secret: Columns,
    /// A column of the value, or else the whole key or all headers.
    pub within: Column,
    /// Why such a record cannot pass, with the remedy.
    pub message: String,
}
