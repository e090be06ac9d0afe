//! From a schema as the registry sends it to one that is parsed with its references.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Shared;
use super::cache::Answer;
use super::context::{Context, Subject};
use super::http::{Unavailable, quoted};
use super::rules::RuleSet;
use crate::schema::{Annotations, Encryption, Format, Parsed, Reference, Referenced, Registered, Source};

const DELETED_TOO: &[(&str, &str)] = &[("deleted", "true")];

const MAX_REFERENCES: usize = 1000;

/// Of a schema with its references. One that the cache could not hold would be fetched for ever.
const MAX_TEXT: usize = 32 << 20;

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    schema: String,
    pub id: Option<u32>,
    pub subject: Option<String>,
    pub version: Option<i32>,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
    pub metadata: Option<Metadata>,
    pub rule_set: Option<RuleSet>,
}

#[derive(Clone, Deserialize)]
pub struct Metadata {
    pub tags: Option<BTreeMap<String, Vec<String>>>,
}

impl Stored {
    pub fn of(Source { format, text, references, .. }: &Source) -> Self {
        let (schema_type, references) = (Some(format.name().to_owned()), Some(references.clone()));
        Self { schema: text.clone(), schema_type, references, ..Self::default() }
    }

    pub fn with_id(self, id: Option<u32>) -> Self {
        Self { id, ..self }
    }

    pub fn references(&self) -> &[Reference] {
        self.references.as_deref().unwrap_or_default()
    }

    /// Confluent answers for a subject that the default context lacks with its namesake in another.
    pub fn may_be_in(&self, context: &Context) -> bool {
        self.subject.as_deref().is_none_or(|subject| Subject::answered(subject).context == *context)
    }

    fn tags(&self) -> impl Iterator<Item = (&String, &Vec<String>)> {
        self.metadata.iter().flat_map(|metadata| &metadata.tags).flatten()
    }

    fn encryption(&self) -> Encryption {
        self.rule_set.as_ref().map(RuleSet::encryption).unwrap_or_default()
    }

    /// Covers all that weir makes of the schema.
    fn digest(&self, context: &Context) -> [u8; 32] {
        let Encryption { of_payload, of_tags } = self.encryption();
        let tags: Vec<_> = self.tags().collect();
        let format = self.schema_type.as_deref().unwrap_or("AVRO");
        let rest = json!([context.prefix(), self.id, format, self.references(), tags, of_payload, of_tags]);
        Sha256::new().chain_update(rest.to_string()).chain_update(&self.schema).finalize().into()
    }

    pub fn weight(&self) -> usize {
        let tags = self.tags().flat_map(|(pattern, tags)| tags.iter().chain([pattern]));
        let references = self.references().iter().flat_map(|reference| [&reference.name, &reference.subject]);
        self.schema.len() + tags.chain(references).map(|text| size_of::<String>() + text.len()).sum::<usize>()
    }

    fn readable_format(&self) -> Result<Format, String> {
        let name = self.schema_type.as_deref().unwrap_or("AVRO");
        Format::named(name).ok_or_else(|| format!("its type is {}, which weir does not read", quoted(name)))
    }
}

/// A schema whose references are being fetched.
struct Pending {
    referenced: Option<Referenced>,
    context: Context,
    references: std::vec::IntoIter<Reference>,
}

impl Shared {
    /// `context` is the one that holds the schema.
    pub(super) async fn load(&self, stored: Stored, context: &Context) -> Result<Answer, Unavailable> {
        let digest = stored.digest(context);
        if let Some(known) = self.cache.parsed(&digest) {
            return Ok(known);
        }
        let id = stored.id;
        let encryption = stored.encryption();
        let (parsed, text_size) = self.parse(stored, context).await?;
        let weight = parsed.as_ref().map_or(0, |parsed| parsed.weight(text_size));
        let linked = (*context != self.context).then(|| context.prefix());
        let registered = Registered::held(id, parsed, linked, encryption);
        self.cache.insert_parsed(digest, &registered, weight);
        Ok(Answer::found(registered, weight))
    }

    /// The schema or why it is unreadable, and the size of its text with its references.
    pub(super) async fn parse(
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
        let _slot = self.parsers.acquire().await;
        let parsing = tokio::task::spawn_blocking(move || format.parse(&stored.schema, &annotations));
        match parsing.await {
            Ok(parsed) => Ok((parsed, weight)),
            Err(error) if error.is_panic() => Ok((Err("weir's parser failed on it".to_owned()), 0)),
            Err(_) => Err(Unavailable::because("weir is stopping".to_owned())),
        }
    }

    /// Fetches the references depth first, so that each comes after those it needs. As for Confluent's
    /// serializers, the first reference with a name is the one that counts. `None` if they are too much.
    async fn annotations(&self, root: &Stored, home: &Context) -> Result<Option<(Annotations, usize)>, Unavailable> {
        let (mut annotations, mut weight, mut seen) = (Annotations::default(), root.weight(), HashSet::new());
        let owned = |(pattern, tags): (&String, &Vec<String>)| (pattern.clone(), tags.clone());
        annotations.tags.extend(root.tags().map(owned));
        let references = root.references().to_vec().into_iter();
        let mut stack = vec![Pending { referenced: None, context: home.clone(), references }];
        while let Some(parent) = stack.last_mut() {
            if seen.len() > MAX_REFERENCES || weight > MAX_TEXT {
                return Ok(None);
            }
            let Some(mut reference) = parent.references.find(|reference| seen.insert(reference.name.clone())) else {
                annotations.references.extend(parent.referenced.take());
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

    /// A version of a subject, cached: many schemas share their references, and a lookup that fails starts again.
    pub(super) async fn numbered_version(
        &self,
        subject: &Subject,
        version: i32,
    ) -> Result<Option<Stored>, Unavailable> {
        let fetch = async { self.version(subject, &version.to_string(), DELETED_TOO).await.map_err(Some)?.ok_or(None) };
        match self.cache.versions.try_get_with((subject.qualified(), version), fetch).await {
            Ok(stored) => Ok(Some(stored)),
            Err(failure) => Option::<Unavailable>::clone(&failure).map_or(Ok(None), Err),
        }
    }

    /// A missing reference may yet be restored, so its absence is not held against the records.
    async fn referenced(&self, subject: &Subject, version: i32) -> Result<Stored, Unavailable> {
        let stored = match version {
            -1 => self.version(subject, "latest", DELETED_TOO).await?,
            _ => self.numbered_version(subject, version).await?,
        };
        stored.ok_or_else(|| {
            let version = if version == -1 { "latest".to_owned() } else { version.to_string() };
            let subject = quoted(&subject.spelled());
            Unavailable::because(format!("a schema refers to version {version} of {subject}, which the registry lacks"))
        })
    }
}
