//! Finds out what a topic's values are written with, from its subject and a sample of its records.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use super::json_keys;
use crate::cli::common::DryRunCatalog;
use crate::cli::common::sample::{self, FetchError, SampledRecord};
use crate::config::Config;
use crate::document::problem::ConfigError;
use crate::engine::config::SubjectNameStrategy;
use crate::framing::{Framing, Part, Prefixed, glue};
use crate::registry::Registry;
use crate::schema::model::Schema;
use crate::schema::{Lookup, Parsed, Registered};

/// How many records are read from each end of the topic, as a consumer may start at either.
const SAMPLE_SIZE: u32 = 200;

/// A value that is larger once inflated stays compressed, and adds no schema.
const MAX_INFLATED: usize = 1 << 20;

/// The schemas and sampled records of one topic.
#[derive(Default)]
pub struct Survey {
    pub topic: String,
    pub framing: Framing,
    pub records: Vec<SampledRecord>,
    /// The topic's own subject, if the registry has it.
    pub subject: Option<String>,
    /// The `input.strategy` under which the registry has the records' schemas instead.
    pub strategy: Option<&'static str>,
    /// The subject's latest schema, then those of the sampled records, the newest first.
    pub schemas: Vec<Arc<Schema>>,
    /// The schema that `weir check --online` plans with. For a `.proto` file it is the first message, which no record
    /// may use.
    pub checked: Option<Arc<Schema>>,
    /// The keys of the sampled values that are JSON with no schema id.
    pub plain_json: Option<Schema>,
}

impl Survey {
    pub async fn take(
        topic: &str,
        config: &Config,
        registry: Option<&Registry>,
        catalog: &mut DryRunCatalog,
    ) -> Result<Self> {
        let subject = config.topic_subject(topic);
        let sampled = sample::both_ends(topic, SAMPLE_SIZE, config).await;
        let records = match sampled {
            Err(error) if error.is::<FetchError>() && latest(&subject, registry, catalog).await?.is_some() => {
                eprintln!("note: {error}; only its subject is used");
                Vec::new()
            }
            other => other?,
        };
        let latest = latest(&subject, registry, catalog).await?;
        let mut survey = Self { topic: topic.to_owned(), framing: config.framing, records, ..Self::default() };
        survey.inflate_values();
        survey.add_writers(&subject, registry, catalog).await?;
        survey.infer_plain_json();
        match latest {
            Some(latest) => survey.add_subject(subject.clone(), &latest)?,
            None => survey.find_strategy(registry, catalog).await?,
        }
        if survey.schemas.is_empty() && survey.plain_json.is_none() {
            return Err(survey.no_columns_error(&subject, registry.is_some()));
        }
        Ok(survey)
    }

    fn inflate_values(&mut self) {
        for value in self.records.iter_mut().filter_map(|sampled| sampled.record.value.as_mut()) {
            if self.framing.is_compressed(value)
                && let Ok(plain) = glue::inflate(value, MAX_INFLATED)
            {
                *value = plain;
            }
        }
    }

    fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.records.iter().filter_map(|sampled| sampled.record.value.as_deref())
    }

    fn prefixed_values(&self) -> impl Iterator<Item = Prefixed<'_>> {
        self.records.iter().filter_map(|sampled| prefixed_value(self.framing, sampled))
    }

    /// Adds the schemas that the records name. The dry run reports the records whose schema is of no use.
    async fn add_writers(
        &mut self,
        subject: &str,
        registry: Option<&Registry>,
        catalog: &mut DryRunCatalog,
    ) -> Result<()> {
        let mut seen = HashSet::new();
        let mut schemas = Vec::new();
        for prefixed in self.prefixed_values() {
            if registry.is_none() {
                let message = format!("the records of {} name their schemas, but no registry is set", self.topic);
                bail!(ConfigError::about("weir init", message, "pass --schema-registry-url"));
            }
            let lookup = Lookup::Schema(prefixed.schema, Some(subject.into()));
            catalog.resolve(lookup.clone(), registry).await?;
            let Some(registered) = catalog.found(&lookup) else { continue };
            let Ok(parsed) = &registered.parsed else { continue };
            let indexes = match parsed {
                Parsed::One(_) => Default::default(),
                Parsed::Messages(file) if let Ok((indexes, _)) = self.framing.message(&prefixed, file) => indexes,
                Parsed::Messages(_) => continue,
            };
            if seen.insert((prefixed.schema, indexes.clone()))
                && let Ok(schema) = parsed.at(&indexes)
            {
                schemas.push(schema);
            }
        }
        self.schemas = schemas;
        Ok(())
    }

    fn infer_plain_json(&mut self) {
        let unprefixed = self.records.iter().filter(|sampled| prefixed_value(self.framing, sampled).is_none());
        let values = unprefixed.filter_map(|sampled| sampled.record.value.as_deref());
        let values = values.map(|value| value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value));
        let mut values: Vec<Value> = values.filter_map(|value| serde_json::from_slice(value).ok()).collect();
        values.retain(|value| value.is_object() || value.is_array());
        if !values.is_empty() {
            self.plain_json = Some(json_keys::infer_schema(&values));
        }
    }

    /// Puts the subject's latest version first. From a `.proto` file it takes the messages that records use, or else
    /// all.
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

    async fn find_strategy(&mut self, registry: Option<&Registry>, catalog: &mut DryRunCatalog) -> Result<()> {
        let Some(record) = self.schemas.first().map(|schema| schema.record_name()) else { return Ok(()) };
        let strategies = [("topic-record", SubjectNameStrategy::TopicRecord), ("record", SubjectNameStrategy::Record)];
        for (strategy, naming) in strategies {
            if latest(&naming.subject(&self.topic, &record), registry, catalog).await?.is_some() {
                self.strategy = Some(strategy);
                break;
            }
        }
        Ok(())
    }

    fn no_columns_error(&self, subject: &str, has_registry: bool) -> anyhow::Error {
        let topic = &self.topic;
        let subject = if has_registry {
            format!("the registry has no subject {subject}")
        } else {
            "no --schema-registry-url is given".to_owned()
        };
        let records = if let Some(prefixed) = self.prefixed_values().next() {
            format!("its records name the schema {}, which the registry lacks or weir cannot use", prefixed.schema)
        } else if self.values().next().is_none() {
            "it holds no values".to_owned()
        } else if self.framing != Framing::Glue && self.values().any(|value| glue::schema(value).is_some()) {
            "its values have Glue's framing, which needs --glue".to_owned()
        } else {
            "its values have no schema id, and are no JSON objects".to_owned()
        };
        anyhow!("cannot tell the columns of the topic {topic}: {subject}, and {records}")
    }
}

/// Splits a record's value after its schema prefix, if the prefix or a header names a schema.
fn prefixed_value(framing: Framing, sampled: &SampledRecord) -> Option<Prefixed<'_>> {
    let record = sampled.record.record();
    record.value.and_then(|_| framing.read(Part::Value, &record).ok())
}

async fn latest(
    subject: &str,
    registry: Option<&Registry>,
    catalog: &mut DryRunCatalog,
) -> Result<Option<Arc<Registered>>> {
    let lookup = Lookup::Latest(subject.into());
    catalog.resolve(lookup.clone(), registry).await?;
    Ok(catalog.found(&lookup))
}
