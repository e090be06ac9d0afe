//! Checks whether a subject would accept a schema, without writing to the registry.

use serde::Deserialize;

use super::client::{Unavailable, quoted};
use super::context::Subject;
use super::glue::Glue;
use super::loader::Loader;
use super::stored::Stored;
use crate::schema::model::Schema;
use crate::schema::{Format, avro, json, protobuf};

const DEFAULT_LEVEL: &str = "BACKWARD";

#[derive(Debug)]
pub struct Compatibility {
    /// The subject's level as the registry writes it, such as `FULL_TRANSITIVE`.
    pub level: String,
    /// The reasons why the schema cannot read what the subject's versions wrote.
    pub backward: Vec<String>,
    /// The reasons why the subject's versions cannot read what the schema writes.
    pub forward: Vec<String>,
}

impl Compatibility {
    /// Returns the incompatibilities that the level forbids.
    pub fn violations(&self) -> Vec<&String> {
        let forbids = |direction| self.level.starts_with(direction) || self.level.starts_with("FULL");
        let backward = self.backward.iter().filter(|_| forbids("BACKWARD"));
        backward.chain(self.forward.iter().filter(|_| forbids("FORWARD"))).collect()
    }
}

/// Compares `schema` with the subject's latest version, or with all versions if its level is transitive.
pub async fn check(loader: &Loader, subject: &Subject, schema: &Schema) -> Result<Option<Compatibility>, Unavailable> {
    if let Some(glue) = Glue::of(loader) {
        let Some((level, versions)) = glue.versions_to_match(&subject.name).await? else { return Ok(None) };
        let mut verdict = Compatibility { level, backward: Vec::new(), forward: Vec::new() };
        for stored in versions {
            compare(loader, schema, stored, subject, &mut verdict).await?;
        }
        return Ok(Some(verdict));
    }
    let Some(latest) = loader.version(subject, "latest", &[]).await? else { return Ok(None) };
    let level = level(loader, subject).await?;
    let mut earlier: Vec<i32> = Vec::new();
    if level.ends_with("_TRANSITIVE") {
        earlier = loader.client.get(&["subjects", &subject.request_name(), "versions"], &[]).await?.unwrap_or_default();
        earlier.retain(|version| Some(*version) != latest.version);
    }
    let mut verdict = Compatibility { level, backward: Vec::new(), forward: Vec::new() };
    for version in earlier {
        if let Some(stored) = loader.version(subject, &version.to_string(), &[]).await? {
            compare(loader, schema, stored, subject, &mut verdict).await?;
        }
    }
    compare(loader, schema, latest, subject, &mut verdict).await?;
    Ok(Some(verdict))
}

async fn level(loader: &Loader, subject: &Subject) -> Result<String, Unavailable> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Settings {
        compatibility_level: Option<String>,
    }
    let name = subject.request_name();
    // With `defaultToGlobal`, a registry that has contexts also heeds the level of the subject's context.
    let own = (&["config", &name][..], &[("defaultToGlobal", "true")][..]);
    for (path, query) in [own, (&["config"], &[])] {
        match loader.client.get(path, query).await {
            Ok(Some(Settings { compatibility_level: Some(level) })) => return Ok(quoted(&level).to_uppercase()),
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
    }
    Ok(DEFAULT_LEVEL.to_owned())
}

async fn compare(
    loader: &Loader,
    schema: &Schema,
    stored: Stored,
    subject: &Subject,
    verdict: &mut Compatibility,
) -> Result<(), Unavailable> {
    let version = stored.version.map_or("the latest version".to_owned(), |number| format!("version {number}"));
    let (parsed, _) = loader.parse(stored, &subject.context).await?;
    let (backward, forward) = match parsed.and_then(|parsed| parsed.counterpart(&schema[schema.root].full_name())) {
        Ok((other, _)) => (incompatibilities(schema, &other), incompatibilities(&other, schema)),
        Err(why) => (vec![why.clone()], vec![why]),
    };
    verdict.backward.extend(backward.iter().map(|why| format!("it cannot read {version}: {why}")));
    verdict.forward.extend(forward.iter().map(|why| format!("{version} cannot read it: {why}")));
    Ok(())
}

fn incompatibilities(reader: &Schema, writer: &Schema) -> Vec<String> {
    match reader.format {
        format if format != writer.format => {
            vec![format!("the reader is {}, and the writer {}", format.name(), writer.format.name())]
        }
        Format::Avro => avro::incompatibilities(reader, writer),
        Format::Protobuf => protobuf::incompatibilities(reader, writer),
        Format::Json => json::incompatibilities(reader, writer),
    }
}
