//! Lookups in AWS Glue Schema Registry. A subject is what Glue calls a schema, and a GUID is the id of one's version.

use std::time::Duration;

use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracing::info;

use super::cache::Entry;
use super::client::{Outcome, Request, Unavailable, quoted};
use super::loader::Loader;
use super::register::WRITE_REFUSALS;
use super::stored::Stored;
use super::subjects;
use crate::aws::glue::GlueConfig;
use crate::schema::{Format, Lookup, SchemaRef, Source};

/// The pauses, in milliseconds, while Glue checks a new version. After them the lookup fails, and is tried again.
const PENDING_PAUSES: [u64; 6] = [50, 100, 200, 400, 800, 1600];

/// The most versions of a subject that are read, from its latest one back.
const MAX_VERSIONS: usize = 100;

pub struct Glue<'a> {
    loader: &'a Loader,
    registry: &'a str,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum Status {
    Available,
    Pending,
    /// The version is not compatible with the earlier ones.
    Failure,
    #[serde(other)]
    Deleting,
}

/// The response of `GetSchemaVersion`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Version {
    schema_version_id: String,
    schema_definition: String,
    data_format: String,
    schema_arn: String,
    version_number: i32,
    status: Status,
}

/// What the responses of the operations that take a definition have in common.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct VersionId {
    schema_version_id: String,
}

impl Version {
    fn into_stored(self) -> Result<Stored, Unavailable> {
        let malformed = |_| Unavailable::because("Glue gives a version an id that is no UUID".to_owned());
        let mut stored = Stored::new(self.data_format, self.schema_definition, Vec::new());
        stored.uuid = Some(uuid::Uuid::try_parse(&self.schema_version_id).map_err(malformed)?.into_bytes());
        stored.version = Some(self.version_number);
        Ok(stored)
    }
}

impl<'a> Glue<'a> {
    /// Returns `None` if the registry is not Glue.
    pub fn of(loader: &'a Loader) -> Option<Self> {
        Some(Self { loader, registry: &loader.client.glue()?.registry })
    }

    pub async fn fetch(&self, lookup: &Lookup) -> Result<Entry, Unavailable> {
        let version = match lookup {
            // Glue's readers go by the id alone, so a view needs no copy.
            Lookup::Schema(schema, _) | Lookup::Copy { schema, .. } => self.by_ref(*schema).await?,
            Lookup::Latest(subject) | Lookup::Tags(subject) => self.available(subject, 1).await?.pop(),
            Lookup::Under(schema, subject) => {
                let resource = format!(":schema/{}/{subject}", self.registry);
                let is_under = |it: &Version| it.schema_arn.ends_with(&resource) && it.status != Status::Failure;
                self.by_ref(*schema).await?.filter(is_under)
            }
            Lookup::Version(source, subject) => {
                let entry = self.find(source, subject).await?;
                // A text that was registered from a file ends in a line break.
                return if entry.is_unknown() {
                    self.find(&source.with_line_break(), subject).await
                } else {
                    Ok(entry)
                };
            }
            Lookup::Register { source, subject, is_own, .. } => return self.register(source, subject, *is_own).await,
            Lookup::Dek(_) => {
                return Ok(Entry::refused("Glue has no DEK registry, which encrypting rules need".into()));
            }
            _ => return Err(Unavailable::because("Glue holds nothing but schemas".to_owned())),
        };
        match version {
            Some(version) => self.load(version).await,
            None => Ok(Entry::UNKNOWN),
        }
    }

    /// Returns the schema that registering would give, with `id` if it is new. It only reads.
    pub async fn preview(&self, source: &Source, subject: &str, id: u32) -> Result<Entry, Unavailable> {
        let known = self.find(source, subject).await?;
        if !known.is_unknown() {
            return Ok(known);
        }
        self.loader.load(Stored::of(source).with_id(Some(id)), &self.loader.context).await
    }

    /// Returns a subject's compatibility level in Confluent's words, and the versions that it compares a new one with.
    pub async fn versions_to_match(&self, subject: &str) -> Result<Option<(String, Vec<Stored>)>, Unavailable> {
        let Some(settings) = self.read::<Value>("GetSchema", subject, json!({})).await? else { return Ok(None) };
        let level = quoted(settings["Compatibility"].as_str().unwrap_or_default()).replace("_ALL", "_TRANSITIVE");
        let versions = self.available(subject, if level.ends_with("_TRANSITIVE") { MAX_VERSIONS } else { 1 }).await?;
        let versions = versions.into_iter().rev().map(Version::into_stored).collect::<Result<_, _>>()?;
        Ok(Some((level, versions)))
    }

    pub async fn schema_ids(&self, subject: &str) -> Result<Vec<Option<SchemaRef>>, Unavailable> {
        let versions = self.available(subject, MAX_VERSIONS).await?;
        versions.into_iter().map(|version| Ok(version.into_stored()?.uuid.map(SchemaRef::Guid))).collect()
    }

    pub async fn delete(&self, subject: &str) -> anyhow::Result<()> {
        let body = json!({ "SchemaId": self.schema_id(subject) });
        subjects::deleted(self.call("DeleteSchema", body, subjects::REFUSALS).await?)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        operation: &str,
        body: Value,
        refusals: &[u16],
    ) -> Result<Outcome<T>, Unavailable> {
        let request = Request { method: Method::POST, path: &[operation], query: &[], body: Some(&body), refusals };
        self.loader.client.send(&request).await
    }

    fn schema_id(&self, subject: &str) -> Value {
        json!({ "RegistryName": self.registry, "SchemaName": subject })
    }

    /// Sends a request that reads something of a subject. Returns `None` if there is no such thing.
    async fn read<T: DeserializeOwned>(
        &self,
        operation: &str,
        subject: &str,
        mut body: Value,
    ) -> Result<Option<T>, Unavailable> {
        if !GlueConfig::is_name(subject) {
            return Ok(None);
        }
        body["SchemaId"] = self.schema_id(subject);
        Ok(if let Outcome::Done(found) = self.call(operation, body, &[]).await? { Some(found) } else { None })
    }

    async fn by_ref(&self, schema: SchemaRef) -> Result<Option<Version>, Unavailable> {
        match schema {
            SchemaRef::Guid(_) => self.by_id(&schema.to_string()).await,
            SchemaRef::Id(_) => Ok(None),
        }
    }

    async fn by_id(&self, id: &str) -> Result<Option<Version>, Unavailable> {
        let outcome = self.call("GetSchemaVersion", json!({ "SchemaVersionId": id }), &[]).await?;
        Ok(if let Outcome::Done(version) = outcome { Some(version) } else { None })
    }

    async fn by_number(&self, subject: &str, number: Value) -> Result<Option<Version>, Unavailable> {
        self.read("GetSchemaVersion", subject, json!({ "SchemaVersionNumber": number })).await
    }

    /// Returns up to `count` versions of a subject, the latest first. A version that Glue has refused has a number too.
    async fn available(&self, subject: &str, count: usize) -> Result<Vec<Version>, Unavailable> {
        let mut next = self.by_number(subject, json!({ "LatestVersion": true })).await?;
        let mut earlier = (1..next.as_ref().map_or(0, |latest| latest.version_number)).rev().take(MAX_VERSIONS);
        let mut versions = Vec::new();
        loop {
            versions.extend(next.filter(|version| version.status == Status::Available));
            let Some(number) = earlier.next().filter(|_| versions.len() < count) else { return Ok(versions) };
            next = self.by_number(subject, json!({ "VersionNumber": number })).await?;
        }
    }

    async fn load(&self, version: Version) -> Result<Entry, Unavailable> {
        self.loader.load(version.into_stored()?, &self.loader.context).await
    }

    /// Finds the version of a subject that has this text.
    async fn find(&self, source: &Source, subject: &str) -> Result<Entry, Unavailable> {
        if !GlueConfig::is_name(subject) {
            return Ok(Entry::refused(format!("{:?} cannot be the name of a schema in Glue", quoted(subject))));
        }
        if source.format == Format::Protobuf && source.text.contains("import \"confluent/") {
            let why = "it needs Confluent's imports, as for tags, and Glue's deserializers lack those";
            return Ok(Entry::refused(why.to_owned()));
        }
        let body = json!({ "SchemaId": self.schema_id(subject), "SchemaDefinition": source.text });
        match self.call("GetSchemaByDefinition", body, &[422]).await? {
            Outcome::Done(id) => self.checked(id).await,
            Outcome::Absent => Ok(Entry::UNKNOWN),
            Outcome::Refused(reason) => Ok(Entry::refused(reason)),
        }
    }

    /// Registers a schema. It looks the schema up first, so that read-only credentials work once it is there.
    async fn register(&self, source: &Source, subject: &str, is_own: bool) -> Result<Entry, Unavailable> {
        let known = self.find(source, subject).await?;
        if !known.is_unknown() {
            return Ok(known);
        }
        let mut outcome = self.add_version(source, subject).await?;
        if matches!(outcome, Outcome::Absent) {
            outcome = self.create(source, subject, is_own).await?;
        }
        match outcome {
            Outcome::Done(id) => {
                info!(subject, id = quoted(&id.schema_version_id), "registered a schema");
                self.checked(id).await
            }
            Outcome::Refused(reason) => Ok(Entry::refused(reason)),
            Outcome::Absent => Ok(Entry::refused(format!("Glue has no registry named {}", self.registry))),
        }
    }

    async fn add_version(&self, source: &Source, subject: &str) -> Result<Outcome<VersionId>, Unavailable> {
        let body = json!({ "SchemaId": self.schema_id(subject), "SchemaDefinition": source.text });
        self.call("RegisterSchemaVersion", body, WRITE_REFUSALS).await
    }

    /// Creates a subject. One that is not weir's own gets the level that Glue's serializers would give it.
    async fn create(&self, source: &Source, subject: &str, is_own: bool) -> Result<Outcome<VersionId>, Unavailable> {
        let body = json!({
            "RegistryId": { "RegistryName": self.registry },
            "SchemaName": subject,
            "DataFormat": source.format.name(),
            "Compatibility": if is_own { "NONE" } else { "BACKWARD" },
            "SchemaDefinition": source.text,
        });
        let created = self.call("CreateSchema", body, WRITE_REFUSALS).await?;
        // Another weir may have been quicker.
        if matches!(created, Outcome::Refused(_))
            && let added @ Outcome::Done(_) = self.add_version(source, subject).await?
        {
            return Ok(added);
        }
        Ok(created)
    }

    /// Returns a version once Glue has checked its compatibility.
    async fn checked(&self, VersionId { schema_version_id: id }: VersionId) -> Result<Entry, Unavailable> {
        for pause in PENDING_PAUSES {
            match self.by_id(&id).await? {
                Some(version) if version.status == Status::Available => return self.load(version).await,
                Some(Version { status: Status::Failure, version_number, .. }) => {
                    return Ok(Entry::refused(format!(
                        "it is not compatible with the earlier versions, and Glue keeps it as the failed version \
                         {version_number}"
                    )));
                }
                _ => tokio::time::sleep(Duration::from_millis(pause)).await,
            }
        }
        Err(Unavailable::because(format!("Glue has not yet made the version {} available", quoted(&id))))
    }
}
