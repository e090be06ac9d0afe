//! The registry as a dry run sees it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;

use crate::registry::Registry;
use crate::schema::{Catalog, Lookup, LookupResult, Registered, SchemaRef};

pub const UNAVAILABLE: &str = "the schema registry is unavailable";

/// The registry's replies so far.
#[derive(Default)]
pub struct Asked {
    replies: HashMap<Lookup, LookupResult>,
    /// The schemas that would be registered, by their made-up ids.
    unregistered: HashMap<SchemaRef, LookupResult>,
}

impl Catalog for Asked {
    fn reply(&self, question: &Lookup) -> Option<LookupResult> {
        match question {
            Lookup::Schema(named, _) if let Some(reply) = self.unregistered.get(named) => Some(reply.clone()),
            _ => self.replies.get(question).cloned(),
        }
    }
}

impl Asked {
    /// Registers nothing: a schema that would be gets an id that no registry gives out.
    pub async fn learn(&mut self, question: Lookup, registry: Option<&Registry>) -> anyhow::Result<()> {
        let reply = match (&question, registry) {
            _ if self.reply(&question).is_some() => return Ok(()),
            (_, None) => LookupResult::Unknown,
            (Lookup::Register { source, subject, .. }, Some(registry)) => {
                let id = u32::MAX - self.unregistered.len() as u32;
                let reply = registry.preview(source, subject, id).await.context(UNAVAILABLE)?;
                self.unregistered.insert(SchemaRef::Id(id), reply.clone());
                reply
            }
            (_, Some(registry)) => registry.ask(&question).await.context(UNAVAILABLE)?,
        };
        self.replies.insert(question, reply);
        Ok(())
    }

    pub fn found(&self, question: &Lookup) -> Option<Arc<Registered>> {
        if let LookupResult::Found(found) = self.reply(question)? { Some(found) } else { None }
    }
}
