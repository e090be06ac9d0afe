//! The registry as a dry run sees it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;

use crate::registry::Registry;
use crate::schema::{Catalog, Question, Registered, Reply, SchemaRef};

pub const UNAVAILABLE: &str = "the schema registry is unavailable";

/// The registry's replies so far.
#[derive(Default)]
pub struct Asked(HashMap<Question, Reply>);

impl Catalog for Asked {
    fn reply(&self, question: &Question) -> Option<Reply> {
        self.0.get(question).cloned()
    }
}

impl Asked {
    /// Registers nothing: a schema that would be gets an id that no registry gives out.
    pub async fn learn(&mut self, question: Question, registry: Option<&Registry>) -> anyhow::Result<()> {
        let reply = match (&question, registry) {
            _ if self.0.contains_key(&question) => return Ok(()),
            (_, None) => Reply::Unknown,
            (Question::Register { source, .. }, Some(registry)) => {
                let id = u32::MAX - self.0.len() as u32;
                let found = Reply::Found(Registered::new(Some(id), registry.parse(source).await.context(UNAVAILABLE)?));
                self.0.insert(Question::Schema(SchemaRef::Id(id)), found.clone());
                found
            }
            (_, Some(registry)) => registry.ask(&question).await.context(UNAVAILABLE)?,
        };
        self.0.insert(question, reply);
        Ok(())
    }

    pub fn schema(&self, named: SchemaRef) -> Option<Arc<Registered>> {
        if let Reply::Found(found) = self.reply(&Question::Schema(named))? { Some(found) } else { None }
    }
}
