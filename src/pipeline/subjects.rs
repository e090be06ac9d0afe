//! The subjects under which a chain's schema ids are looked up.

use std::sync::Arc;

use super::chain::Chain;
use crate::config::SubjectNameStrategy;

/// Spelt once for a chain, so that no batch allocates them.
pub struct Subjects {
    key: Arc<str>,
    /// For each pipeline. `None` where the subject is named after the record.
    values: Vec<Option<Arc<str>>>,
}

impl Chain {
    fn subjects(&self) -> &Subjects {
        self.subjects.get_or_init(|| Subjects {
            key: format!("{}-key", self.topic).into(),
            values: self.pipelines.iter().map(|pipeline| fixed(&pipeline.config.input.naming, &self.topic)).collect(),
        })
    }

    pub(super) fn key_subject(&self) -> &Arc<str> {
        &self.subjects().key
    }

    /// The subject of the values that enter a pipeline, unless it is named after the record.
    pub(super) fn value_subject(&self, pipeline: usize) -> Option<&Arc<str>> {
        self.subjects().values[pipeline].as_ref()
    }
}

fn fixed(naming: &SubjectNameStrategy, topic: &str) -> Option<Arc<str>> {
    (!naming.needs_record()).then(|| naming.subject(topic, "").into())
}
