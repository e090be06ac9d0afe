//! A topology's manifest topic: the manifest, and notes of what has been done to the state and made for it.

use std::ops::ControlFlow;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use super::Manifest;
use crate::config::Config;
use crate::kafka::{self, PartitionReader};
use crate::schema::SchemaRef;

/// A record of the manifest topic other than the manifest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// The changelog has been created, so a deleted one is not taken for an empty one.
    Begun(bool),
    Topic(CreatedTopic),
    Schema(RegisteredSchema),
    /// A restore to the cut of this epoch has begun.
    Restoring(i64),
    Restored(i64),
    Removing(bool),
    /// The state is gone, and the next manifest counts.
    Reset(bool),
}

/// A sink or dead-letter topic that weir has created.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreatedTopic {
    pub name: String,
    /// The topic's id, in hex. It tells the topic from a later one of its name.
    pub id: Option<String>,
}

/// A schema that weir has registered.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegisteredSchema {
    pub subject: String,
    pub id: SchemaId,
    /// Whether this schema was the subject's first version.
    pub is_first: bool,
}

/// A schema's id, or in Glue the UUID of its version.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SchemaId {
    Number(u32),
    Uuid(String),
}

impl From<SchemaRef> for SchemaId {
    fn from(schema: SchemaRef) -> Self {
        if let SchemaRef::Id(id) = schema { Self::Number(id) } else { Self::Uuid(schema.to_string()) }
    }
}

/// The result of applying all records of the manifest topic.
#[derive(Debug, Default)]
pub struct History {
    pub manifest: Option<Manifest>,
    pub has_begun: bool,
    /// The epoch of a restore that has not finished.
    pub restoring: Option<i64>,
    pub is_removing: bool,
    pub topics: Vec<CreatedTopic>,
    pub schemas: Vec<RegisteredSchema>,
}

impl History {
    pub fn read(log: &PartitionReader, topic: &str) -> anyhow::Result<Self> {
        let mut history = Self::default();
        if log.offsets(topic, 0)?.start > 0 {
            bail!("the first record of {topic} has been deleted; raise `version` to start new state");
        }
        log.read(topic, 0, 0, |record| history.apply(record.value().unwrap_or_default()).map(ControlFlow::Continue))?;
        Ok(history)
    }

    pub(in crate::topology) fn apply(&mut self, record: &[u8]) -> anyhow::Result<()> {
        match serde_json::from_slice(record) {
            Ok(Note::Begun(_)) => self.has_begun = self.manifest.is_some(),
            Ok(Note::Topic(topic)) => self.topics.push(topic),
            Ok(Note::Schema(schema)) => self.schemas.push(schema),
            Ok(Note::Restoring(epoch)) => self.restoring = Some(epoch),
            Ok(Note::Restored(_)) => self.restoring = None,
            Ok(Note::Removing(_)) => self.is_removing = true,
            Ok(Note::Reset(_)) => {
                self.manifest = None;
                self.has_begun = false;
                self.restoring = None;
                self.is_removing = false;
            }
            Err(_) if self.manifest.is_none() => self.manifest = Some(Manifest::parse(record)?),
            // The manifest of a member that was second.
            Err(_) => {}
        }
        Ok(())
    }

    /// Returns why the state may not be used, if a command is changing it or was interrupted.
    pub fn unfinished(&self) -> Option<String> {
        let command = match self.restoring {
            _ if self.is_removing => "`weir reset` or `weir clean`".to_owned(),
            Some(epoch) => format!("`weir restore` to epoch {epoch}"),
            None => return None,
        };
        Some(format!("{command} has not finished; if it is no longer running, run it again"))
    }
}

/// Appends a manifest or a note to the manifest topic.
pub fn append(config: &Config, topic: &str, record: &impl Serialize) -> anyhow::Result<()> {
    kafka::append(config, topic, &serde_json::to_vec(record)?).with_context(|| format!("cannot write to {topic}"))
}
