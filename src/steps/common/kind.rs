//! How a kind of step is read from the config.

use std::sync::Arc;

use crate::document::declare::Key;
use crate::document::{Item, Table};
use crate::engine::step::Step;
use crate::schema::rules::NamedRules;

/// A kind of step: the key that names it in a step's table, and the reader of that key's value.
#[derive(Clone, Copy)]
pub struct StepKind {
    pub key: Key,
    /// Returns `None` only after it has noted a problem.
    pub read: fn(Item, &ReadContext) -> Option<Arc<dyn Step>>,
}

/// The parts of the surrounding config that a step's reader may use.
pub struct ReadContext<'a> {
    /// The step's own table.
    pub table: &'a Table<'a>,
    /// Whether the step's records are about to be written to a topic.
    pub is_produce: bool,
    /// The names of the `[keys.NAME]` tables.
    pub key_names: &'a [&'a str],
    /// The names of the `[[table]]` tables.
    pub table_names: &'a [&'a str],
    pub is_topology: bool,
    /// The `[[rules.NAME]]` lists.
    pub rule_sets: &'a [Arc<NamedRules>],
}
