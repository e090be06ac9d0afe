//! Finds out what a topic's values are written with, from its subject and a sample of its records.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use super::json_keys;
use crate::cli::asked::Asked;
use crate::cli::sample::{FetchError, Sampled, Sampler};
use crate::codec::framing::{Framed, VALUE_SCHEMA_HEADER};
use crate::config::{Config, SubjectNameStrategy};
use crate::document::problem::ConfigError;
use crate::registry::Registry;
use crate::schema::model::Schema;
use crate::schema::{Catalog, Lookup, LookupResult, Parsed, Registered};

/// From each end of the topic, as a consumer may start at either.
const SAMPLE_SIZE: u32 = 200;

#[derive(Default)]
pub struct Survey {
    pub topic: String,
    pub records: Vec<Sampled>,
    /// `<topic>-value`, if the registry has it.
    pub subject: Option<String>,
    /// The `input.strategy` under which the registry has the records' schemas instead.
    pub strategy: Option<&'static str>,
    /// The subject's latest schema, then those of the sampled records, the newest first.
    pub schemas: Vec<Arc<Schema>>,
    /// What `weir check --online` plans with. Of a `.proto` file it is the first message, which no record may use.
    pub checked: Option<Arc<Schema>>,
    /// The keys of the sampled values that are JSON with no schema id.
    pub unframed: Option<Schema>,
}

impl Survey {
    pub async fn take(topic: &str, config: &Config, registry: Option<&Registry>, asked: &mut Asked) -> Result<Self> {
        let subject = SubjectNameStrategy::Topic.subject(topic, "");
        let sampled = sample(topic, config).await;
        let records = match sampled {
            Err(error) if error.is::<FetchError>() && latest(&subject, registry, asked).await?.is_some() => {
                eprintln!("note: {error}; only its subject is used");
                Vec::new()
            }
            other => other?,
        };
        let latest = latest(&subject, registry, asked).await?;
        let mut survey = Self { topic: topic.to_owned(), records, ..Self::default() };
        survey.add_writers(registry, asked).await?;
        survey.learn_unframed();
        match latest {
            Some(latest) => survey.add_subject(subject, &latest)?,
            None => survey.find_strategy(registry, asked).await?,
        }
        if survey.schemas.is_empty() && survey.unframed.is_none() {
            return Err(survey.why_no_columns(registry.is_some()));
        }
        Ok(survey)
    }

    fn frames(&self) -> impl Iterator<Item = Framed<'_>> {
        self.records.iter().filter_map(frame)
    }

    /// Adds the schemas that the records name. The dry run reports the records whose schema is of no use.
    async fn add_writers(&mut self, registry: Option<&Registry>, asked: &mut Asked) -> Result<()> {
        let mut seen = HashSet::new();
        let mut schemas = Vec::new();
        for framed in self.frames() {
            if registry.is_none() {
                let message = format!("the records of {} name their schemas, but no registry is set", self.topic);
                bail!(ConfigError::about("weir init", message, "pass --schema-registry-url"));
            }
            let question = Lookup::Schema(framed.schema, Some(format!("{}-value", self.topic).into()));
            asked.learn(question.clone(), registry).await?;
            let Some(registered) = asked.found(&question) else { continue };
            let Ok(parsed) = &registered.parsed else { continue };
            let indexes = match (parsed, framed.message()) {
                (Parsed::One(_), _) => Default::default(),
                (Parsed::Messages(_), Ok((indexes, _))) => indexes,
                (Parsed::Messages(_), Err(_)) => continue,
            };
            if seen.insert((framed.schema, indexes.clone())) {
                schemas.extend(parsed.at(&indexes));
            }
        }
        self.schemas = schemas;
        Ok(())
    }

    fn learn_unframed(&mut self) {
        let unframed = self.records.iter().filter(|sampled| frame(sampled).is_none());
        let values = unframed.filter_map(|sampled| sampled.record.value.as_deref());
        let values = values.map(|value| value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value));
        let mut values: Vec<Value> = values.filter_map(|value| serde_json::from_slice(value).ok()).collect();
        values.retain(|value| value.is_object() || value.is_array());
        if !values.is_empty() {
            self.unframed = Some(json_keys::learn(&values));
        }
    }

    /// Puts the subject's latest version first. Of a `.proto` file it takes the messages that records use, else all.
    pub fn add_subject(&mut self, subject: String, latest: &Registered) -> Result<()> {
        let unusable = |why: &String| anyhow!("the latest schema of the subject {subject} cannot be used: {why}");
        let parsed = latest.parsed.as_ref().map_err(unusable)?;
        let first = parsed.at(&[0]).map_err(|why| unusable(&why))?;
        let schemas: Vec<_> = match parsed {
            Parsed::One(_) => vec![first.clone()],
            Parsed::Messages(_) if self.schemas.is_empty() => {
                (0..).map_while(|index| parsed.at(&[index]).ok()).collect()
            }
            Parsed::Messages(file) => {
                let used = self.schemas.iter().filter_map(|writer| file.indexes_of(&writer.record_name()));
                used.filter_map(|indexes| parsed.at(&indexes).ok()).collect()
            }
        };
        self.schemas.splice(..0, schemas);
        self.checked = Some(first);
        self.subject = Some(subject);
        Ok(())
    }

    async fn find_strategy(&mut self, registry: Option<&Registry>, asked: &mut Asked) -> Result<()> {
        let Some(record) = self.schemas.first().map(|schema| schema.record_name()) else { return Ok(()) };
        for (strategy, naming) in
            [("topic-record", SubjectNameStrategy::TopicRecord), ("record", SubjectNameStrategy::Record)]
        {
            if latest(&naming.subject(&self.topic, &record), registry, asked).await?.is_some() {
                self.strategy = Some(strategy);
                break;
            }
        }
        Ok(())
    }

    fn why_no_columns(&self, has_registry: bool) -> anyhow::Error {
        let topic = &self.topic;
        let subject = if has_registry {
            format!("the registry has no subject {topic}-value")
        } else {
            "no --schema-registry-url is given".to_owned()
        };
        let records = if let Some(framed) = self.frames().next() {
            format!("its records name the schema {}, which the registry lacks or weir cannot use", framed.schema)
        } else if self.records.iter().all(|sampled| sampled.record.value.is_none()) {
            "it holds no values".to_owned()
        } else {
            "its values have no schema id, and are no JSON objects".to_owned()
        };
        anyhow!("cannot tell the columns of the topic {topic}: {subject}, and {records}")
    }
}

/// Records from both ends of the topic, the newest first.
async fn sample(topic: &str, config: &Config) -> Result<Vec<Sampled>> {
    let sampler = Sampler { topic, limit: SAMPLE_SIZE, from_beginning: false, partition: None };
    let mut records = sampler.sample(config).await?;
    if records.len() == SAMPLE_SIZE as usize {
        records.extend(Sampler { from_beginning: true, ..sampler }.sample(config).await?);
    }
    records.sort_by_key(|sampled| std::cmp::Reverse((sampled.record.timestamp, sampled.offset, sampled.partition)));
    records.dedup_by_key(|sampled| (sampled.offset, sampled.partition));
    Ok(records)
}

fn frame(sampled: &Sampled) -> Option<Framed<'_>> {
    let record = sampled.record.record();
    Framed::read(record.value?, record.headers, VALUE_SCHEMA_HEADER).ok()
}

async fn latest(subject: &str, registry: Option<&Registry>, asked: &mut Asked) -> Result<Option<Arc<Registered>>> {
    let question = Lookup::Latest(subject.into());
    asked.learn(question.clone(), registry).await?;
    Ok(if let Some(LookupResult::Found(found)) = asked.reply(&question) { Some(found) } else { None })
}
