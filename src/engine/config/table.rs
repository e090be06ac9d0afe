//! A table that steps look rows up in.

use std::sync::Arc;

use super::formats::{InputConfig, InputFormat, KeyFormat};
use crate::table::Table;

pub struct TableSource {
    pub topic: Arc<str>,
    pub input: InputConfig,
    pub table: Arc<Table>,
}

impl TableSource {
    /// Returns the subject whose latest version gives the table's columns.
    pub fn subject(&self) -> Option<Arc<str>> {
        let strategy = &self.input.subject_strategy;
        let has_subject = self.input.formats.contains(&InputFormat::Registry) && !strategy.needs_record();
        (has_subject || self.input.json_subject().is_some()).then(|| strategy.subject(&self.topic, "").into())
    }

    /// Returns whether a key that has a schema or is a JSON object is matched by its fields.
    pub fn decodes_keys(&self) -> bool {
        self.input.key != KeyFormat::Text
    }
}
