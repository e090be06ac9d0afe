//! A check that the config leaves for each record's schema to decide.

use super::columns::{Column, Columns};
use crate::schema::rules::Mode;

/// A check on each record that enters a pipeline: `within` must hold none of the `secret`.
#[derive(Debug, Clone, PartialEq)]
pub struct Guard {
    pub secret: Columns,
    /// A column of the value, or else the whole key or all headers.
    pub within: Column,
    /// Why such a record cannot pass, with the remedy.
    pub message: String,
    /// Narrows `within` to the columns that rules copy.
    pub copied_by: Option<RuleCopies>,
    /// Whether a step writes `within`. It then counts even where an earlier step has removed it.
    pub is_written: bool,
}

impl Guard {
    pub fn new(secret: &Columns, within: Column, message: String) -> Self {
        Self { secret: secret.clone(), within, message, copied_by: None, is_written: false }
    }
}

/// The transforms of one step `rules`.
#[derive(Debug, Clone, PartialEq)]
pub struct RuleCopies {
    pub mode: Mode,
    /// The name of the config's rules, which run beside the registry's.
    pub set: Option<String>,
    /// The columns that may hold a copy, as they are hidden too.
    pub hidden: Vec<Columns>,
    /// The columns that may be copied, or hold a copy.
    pub allowed: Vec<Columns>,
}
