//! Turns a schema as the registry sends it into one that is parsed with its references.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;

use super::cache::{ENTRY_WEIGHT, Entry};
use super::client::{Client, Unavailable, quoted};
use super::context::{Context, Subject};
use super::global_ids::GlobalIds;
use super::stored::Stored;
use crate::config::RegistryConfig;
use crate::metrics::Metrics;
use crate::schema::{Annotations, Parsed, Reference, Referenced, Registered};

const MAX_PARSERS: usize = 4;

/// A subject's versions are cached only this long, since it can be deleted for good and created again.
const VERSION_TTL: Duration = Duration::from_secs(60);

const INCLUDE_DELETED: &[(&str, &str)] = &[("deleted", "true")];

const MAX_REFERENCES: usize = 1000;

/// The most text of a schema with its references. One that the cache could not hold would be fetched for ever.
const MAX_TEXT: usize = 32 << 20;

/// Fetches the versions of subjects, and parses schemas.
pub struct Loader {
    pub client: Client,
    /// The source of ids, if records have others than `client` gives.
    pub global_ids: Option<GlobalIds>,
    /// The configured context.
    pub context: Context,
    parsers: Semaphore,
    /// Schemas and their weights by digest, so that all lookups that find one share it and its plans.
    parsed: moka::sync::Cache<[u8; 32], (Weak<Registered>, usize)>,
    /// The versions that schemas refer to, by qualified subject and number.
    versions: moka::future::Cache<(String, i32), Stored>,
}

/// A schema whose references are being fetched.
struct Pending {
    /// The schema itself, unless it is the root.
    referenced: Option<Referenced>,
    context: Context,
    references: std::vec::IntoIter<Reference>,
}

impl Loader {
    /// Creates a loader whose caches are sized for a schema cache of `capacity` bytes.
    pub fn new(config: &RegistryConfig, metrics: &Metrics, capacity: u64) -> anyhow::Result<Self> {
        let versions = moka::future::Cache::builder()
            .max_capacity(capacity / 8)
            .time_to_live(VERSION_TTL)
            .weigher(|_, stored: &Stored| (ENTRY_WEIGHT + stored.weight()) as u32)
            .build();
        Ok(Self {
            client: Client::new(config, metrics)?,
            global_ids: GlobalIds::new(config, metrics)?,
            context: config.context.as_deref().map(Context::named).unwrap_or_default(),
            parsers: Semaphore::new(MAX_PARSERS),
            parsed: moka::sync::Cache::new(capacity / ENTRY_WEIGHT as u64),
            versions,
        })
    }

    /// Fetches a version of a subject. `version` is a number or "latest".
    pub async fn version(
        &self,
        subject: &Subject,
        version: &str,
        query: &[(&str, &str)],
    ) -> Result<Option<Stored>, Unavailable> {
        let stored: Option<Stored> =
            self.client.get(&["subjects", &subject.request_name(), "versions", version], query).await?;
        Ok(stored.filter(|stored| stored.may_be_in(&subject.context)))
    }

    /// Loads a version of a subject, which must have an id.
    pub async fn load_version(&self, stored: Stored, context: &Context) -> Result<Entry, Unavailable> {
        let Some(id) = self.id_of(&stored).await? else {
            return Err(Unavailable::because("the registry gives a subject's version no id".to_owned()));
        };
        self.load(stored.with_id(Some(id)), context).await
    }

    /// Returns the id by which records name a version of a subject.
    pub async fn id_of(&self, version: &Stored) -> Result<Option<u32>, Unavailable> {
        match &self.global_ids {
            Some(global_ids) => global_ids.of_version(version).await.map(Some),
            None => Ok(version.id),
        }
    }

    /// Parses a schema, unless an equal one is still in memory. `context` is the one that holds the schema.
    pub async fn load(&self, stored: Stored, context: &Context) -> Result<Entry, Unavailable> {
        let digest = stored.digest(context);
        if let Some((registered, weight)) = self.parsed.get(&digest)
            && let Some(registered) = registered.upgrade()
        {
            return Ok(Entry::found(registered, weight));
        }
        let name = stored.name();
        let rules = stored.rules();
        let rules_size = stored.rules_weight();
        let (parsed, text_size) = self.parse(stored, context).await?;
        let weight = parsed.as_ref().map_or(0, |parsed| parsed.weight(text_size)) + rules_size;
        let linked = (*context != self.context).then(|| context.prefix());
        let registered = Registered::with_context(name, parsed, linked, rules);
        self.parsed.insert(digest, (Arc::downgrade(&registered), weight));
        Ok(Entry::found(registered, weight))
    }

    /// Returns the parsed schema or the reason why it is unreadable, and the size of its text with its references.
    pub async fn parse(
        &self,
        stored: Stored,
        context: &Context,
    ) -> Result<(Result<Parsed, String>, usize), Unavailable> {
        let format = match stored.readable_format() {
            Ok(format) => format,
            Err(why) => return Ok((Err(why), 0)),
        };
        let Some((annotations, weight)) = self.annotations(&stored, context).await? else {
            return Ok((Err(format!("it has over {MAX_REFERENCES} references, or over 32 MiB of them")), 0));
        };
        let _permit = self.parsers.acquire().await;
        let parsing = tokio::task::spawn_blocking(move || format.parse(&stored.schema, &annotations));
        match parsing.await {
            Ok(parsed) => Ok((parsed, weight)),
            Err(error) if error.is_panic() => Ok((Err("weir's parser failed on it".to_owned()), 0)),
            Err(_) => Err(Unavailable::because("weir is stopping".to_owned())),
        }
    }

    /// Fetches the references depth first, so that each comes after those it needs. As for Confluent's
    /// serializers, the first reference with a name is the one that counts.
    /// Returns them with their size, or `None` if they are over a limit.
    async fn annotations(&self, root: &Stored, home: &Context) -> Result<Option<(Annotations, usize)>, Unavailable> {
        let mut annotations = Annotations::default();
        let mut weight = root.weight();
        let mut seen = HashSet::new();
        let owned = |(pattern, tags): (&String, &Vec<String>)| (pattern.clone(), tags.clone());
        annotations.tags.extend(root.tags().map(owned));
        let references = root.references().to_vec().into_iter();
        let mut stack = vec![Pending { referenced: None, context: home.clone(), references }];
        while let Some(parent) = stack.last_mut() {
            if seen.len() > MAX_REFERENCES || weight > MAX_TEXT {
                return Ok(None);
            }
            let Some(mut reference) = parent.references.find(|reference| seen.insert(reference.name.clone())) else {
                if let Some(referenced) = parent.referenced.take() {
                    annotations.references.push(referenced);
                }
                stack.pop();
                continue;
            };
            let subject = parent.context.subject(&reference.subject);
            if subject.context != self.context {
                // A derived schema may refer to it directly, from the configured context.
                reference.subject = subject.qualified();
            }
            let stored = self.referenced(&subject, reference.version).await?;
            weight += stored.weight();
            annotations.tags.extend(stored.tags().map(owned));
            let references = stored.references.unwrap_or_default().into_iter();
            let referenced = Some(Referenced { reference, text: stored.schema });
            stack.push(Pending { referenced, context: subject.context, references });
        }
        Ok(Some((annotations, weight)))
    }

    /// Returns a version of a subject through a cache, since many schemas share their references, and a lookup that
    /// fails starts again.
    pub async fn numbered_version(&self, subject: &Subject, version: i32) -> Result<Option<Stored>, Unavailable> {
        // moka caches no error, so a missing version is passed on as `Err(None)`.
        let fetch =
            async { self.version(subject, &version.to_string(), INCLUDE_DELETED).await.map_err(Some)?.ok_or(None) };
        match self.versions.try_get_with((subject.qualified(), version), fetch).await {
            Ok(stored) => Ok(Some(stored)),
            Err(failure) => Option::<Unavailable>::clone(&failure).map_or(Ok(None), Err),
        }
    }

    /// Fetches a referenced version. A missing one may yet be restored, so its absence makes no record bad.
    async fn referenced(&self, subject: &Subject, version: i32) -> Result<Stored, Unavailable> {
        let stored = match version {
            -1 => self.version(subject, "latest", INCLUDE_DELETED).await?,
            _ => self.numbered_version(subject, version).await?,
        };
        stored.ok_or_else(|| {
            let version = if version == -1 { "latest".to_owned() } else { version.to_string() };
            let subject = quoted(&subject.request_name());
            Unavailable::because(format!("a schema refers to version {version} of {subject}, which the registry lacks"))
        })
    }
}
