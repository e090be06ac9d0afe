//! The requests that find a schema by its id, its GUID or its subject.

use std::sync::Once;

use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tracing::warn;

use super::cache::Entry;
use super::client::{Outcome, Request, Scope, Unavailable};
use super::context::{Context, Subject};
use super::global_ids::GlobalIds;
use super::loader::Loader;
use super::stored::Stored;
use crate::http::lookup_cache::{Cacheable, Results};
use crate::schema::{Lookup, Registered, SchemaRef, Source};

/// Registries take ids as signed, and respond to a larger one with a bare 404.
const MAX_ID: u32 = i32::MAX as u32;

/// Listing an id's subjects takes a right of its own in some registries, and others cannot.
const LISTING_REFUSALS: &[u16] = &[403, 404, 405, 501];

/// One item of the list of the versions that have an id.
#[derive(Deserialize)]
struct SubjectVersion {
    subject: String,
}

/// Finds schemas, and works out which context each belongs to.
pub struct Reader {
    pub loader: Loader,
    results: Results<Lookup, Entry>,
    warned_of_no_guids: Once,
}

impl Reader {
    pub fn new(loader: Loader, results: Results<Lookup, Entry>) -> Self {
        Self { loader, results, warned_of_no_guids: Once::new() }
    }

    pub async fn latest(&self, subject: &Subject) -> Result<Entry, Unavailable> {
        let mut latest = self.loader.version(subject, "latest", &[]).await?;
        if latest.as_ref().is_some_and(|latest| Source::is_marked(&latest.schema)) {
            latest = self.last_unmarked(subject).await?.or(latest);
        }
        match latest {
            Some(stored) => self.loader.load_version(stored, &subject.context).await,
            None => Ok(Entry::UNKNOWN),
        }
    }

    /// Returns the last version that weir has not added for Connect. That one lacks the tags of the fields it dropped.
    async fn last_unmarked(&self, subject: &Subject) -> Result<Option<Stored>, Unavailable> {
        let versions = self.loader.client.get(&["subjects", &subject.request_name(), "versions"], &[]).await?;
        let mut versions: Vec<i32> = versions.unwrap_or_default();
        versions.sort_unstable();
        for version in versions.iter().rev() {
            let stored = self.loader.version(subject, &version.to_string(), &[]).await?;
            if let Some(stored) = stored.filter(|stored| !Source::is_marked(&stored.schema)) {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// Finds a schema by its id or GUID, as a reader of `subject` would.
    pub async fn by_ref(&self, schema: SchemaRef, subject: Option<&Subject>) -> Result<Entry, Unavailable> {
        // A subject leads to another context only from the default one.
        let subject = subject.filter(|subject| subject.context.is_default());
        match (schema, subject) {
            (SchemaRef::Id(id), _) if let Some(global_ids) = &self.loader.global_ids => {
                self.by_global_id(global_ids, id).await
            }
            (SchemaRef::Id(id), Some(subject)) => self.by_id_and_subject(id, &subject.name).await,
            (SchemaRef::Id(id), None) => self.by_id(id, &self.loader.context).await,
            (SchemaRef::Guid(_), _) => self.by_guid(&schema.to_string(), subject).await,
        }
    }

    async fn by_global_id(&self, global_ids: &GlobalIds, id: u32) -> Result<Entry, Unavailable> {
        match global_ids.schema(id).await? {
            Some(Ok(stored)) => self.loader.load(stored, &self.loader.context).await,
            Some(Err(why)) => Ok(Entry::found(Registered::new(Some(id), Err(why)), 0)),
            None => Ok(Entry::UNKNOWN),
        }
    }

    /// Fetches a schema by its id or GUID. `kind` is "ids" or "guids".
    async fn stored(&self, kind: &str, key: &str, query: &[(&str, &str)]) -> Result<Option<Stored>, Unavailable> {
        self.loader.client.get(&["schemas", kind, key], query).await.map_err(|mut error| {
            if error.scope == Scope::Forbidden {
                error.scope = Scope::ForbiddenId;
            }
            error
        })
    }

    /// Finds an id as Confluent does: in the context where a subject of that name has it, or else in the default one.
    async fn by_id_and_subject(&self, id: u32, name: &str) -> Result<Entry, Unavailable> {
        if id > MAX_ID {
            return Ok(Entry::UNKNOWN);
        }
        let Some(stored) = self.stored("ids", &id.to_string(), &[("subject", name)]).await? else {
            // Some registries know an id only under its own subjects, and that may be an output's.
            return Ok(Entry { is_provisional: true, ..self.by_id(id, &Context::default()).await? });
        };
        let holders = match &stored.subject {
            Some(subject) => vec![Subject::from_response(subject)],
            None => self.holders(id, name).await?.unwrap_or_default(),
        };
        let holder = holders.into_iter().find(|holder| holder.name == name);
        let is_provisional = holder.is_none();
        let context = holder.map(|holder| holder.context).unwrap_or_default();
        Ok(Entry { is_provisional, ..self.loader.load(stored.with_id(Some(id)), &context).await? })
    }

    /// Returns the subjects that have the schema which `subject` finds for an id, or `None` if the registry does not
    /// list them.
    async fn holders(&self, id: u32, subject: &str) -> Result<Option<Vec<Subject>>, Unavailable> {
        let path = ["schemas", "ids", &id.to_string(), "versions"];
        let query = [("subject", subject), ("deleted", "true")];
        let request =
            Request { method: Method::GET, path: &path, query: &query, body: None, refusals: LISTING_REFUSALS };
        let Outcome::Done(versions) = self.loader.client.send::<Vec<SubjectVersion>>(&request).await? else {
            return Ok(None);
        };
        Ok(Some(versions.iter().map(|version| Subject::from_response(&version.subject)).collect()))
    }

    pub async fn by_id(&self, id: u32, context: &Context) -> Result<Entry, Unavailable> {
        if id > MAX_ID {
            return Ok(Entry::UNKNOWN);
        }
        let prefix = context.prefix();
        let query = if context.is_default() { &[][..] } else { &[("subject", prefix.as_str())] };
        let Some(stored) = self.stored("ids", &id.to_string(), query).await? else {
            return Ok(Entry::UNKNOWN);
        };
        // A registry that has no contexts ignores the query, and responds with the only schema of that id.
        let is_proven = context.is_default() || (stored.subject.is_some() && stored.may_be_in(context));
        if !is_proven && self.subjects_of(id, context).await?.is_empty() {
            return Err(outside_context_error(context));
        }
        self.loader.load(stored.with_id(Some(id)), context).await
    }

    async fn by_guid(&self, guid: &str, subject: Option<&Subject>) -> Result<Entry, Unavailable> {
        let stored = match self.stored("guids", guid, &[]).await {
            Ok(Some(stored)) => stored,
            Ok(None) => return Ok(Entry::UNKNOWN),
            Err(error) if error.is_not_found() => return self.without_guids().await,
            Err(error) => return Err(error),
        };
        // A GUID is a hash of the schema. Its context says only what its references and its subject mean.
        let stands_alone = self.loader.context.is_default() && stored.references().is_empty();
        let holders = if stands_alone && subject.is_none() { Vec::new() } else { self.ids_of(guid).await? };
        let mut context = holders.iter().map(|(context, _)| context).find(|context| **context == self.loader.context);
        if self.loader.context.is_default() {
            let first_holder = holders.first().map(|(context, _)| context);
            context = context.or(first_holder).or(stands_alone.then_some(&self.loader.context));
        }
        if let Some(subject) = subject.filter(|_| holders.len() > 1) {
            context = self.context_with(&subject.name, &holders).await?.or(context);
        }
        match context {
            Some(context) => self.loader.load(stored.with_id(None), context).await,
            None => Ok(Entry::UNKNOWN),
        }
    }

    /// Returns the first of the contexts in which a subject of that name has the id.
    async fn context_with<'a>(
        &self,
        name: &str,
        ids: &'a [(Context, u32)],
    ) -> Result<Option<&'a Context>, Unavailable> {
        for (context, id) in ids.iter().filter(|(_, id)| *id <= MAX_ID) {
            if self.subjects_of(*id, context).await?.contains(&context.subject(name)) {
                return Ok(Some(context));
            }
        }
        Ok(None)
    }

    /// Handles a bare 404 for a GUID.
    ///
    /// A registry that has no GUIDs holds no schema by one, and waiting will not change that. But a wrong
    /// URL gives the same 404, so the server must first show that it is a registry.
    async fn without_guids(&self) -> Result<Entry, Unavailable> {
        self.loader.client.get::<IgnoredAny>(&["schemas", "ids", &MAX_ID.to_string()], &[]).await?;
        self.warned_of_no_guids.call_once(|| {
            warn!("the schema registry has no lookup by GUID, so records that name their schema by one are bad");
        });
        Ok(Entry::UNKNOWN)
    }

    /// Finds a schema if it is registered under the subject, or under the one that the subject is an alias of.
    ///
    /// An id's versions name no alias. The latest version of an alias names the subject that it stands for.
    pub async fn under_subject_or_alias(&self, schema: SchemaRef, subject: &Subject) -> Result<Entry, Unavailable> {
        let entry = self.under_subject(schema, subject).await?;
        if !entry.is_unknown() {
            return Ok(entry);
        }
        let path = ["subjects", &subject.request_name(), "versions", "latest"];
        let request = Request { method: Method::GET, path: &path, query: &[], body: None, refusals: &[403] };
        let Outcome::Done(Stored { subject: Some(named), .. }) = self.loader.client.send(&request).await? else {
            return Ok(entry);
        };
        match Subject::from_response(&named) {
            aliased if aliased.name != subject.name => self.under_subject(schema, &aliased).await,
            _ => Ok(entry),
        }
    }

    /// Finds a schema if it is registered under the subject.
    ///
    /// A subject of the default context also stands for its namesakes in linked ones.
    async fn under_subject(&self, schema: SchemaRef, subject: &Subject) -> Result<Entry, Unavailable> {
        let is_linkable = self.loader.context.is_default() && subject.context.is_default();
        let id = match schema {
            SchemaRef::Id(id) if let Some(global_ids) = &self.loader.global_ids => {
                let is_under = global_ids.artifact(id).await?.is_some_and(|it| it.is_subject(&subject.name));
                return if is_under { self.by_global_id(global_ids, id).await } else { Ok(Entry::UNKNOWN) };
            }
            SchemaRef::Id(id) if id <= MAX_ID && subject.context == self.loader.context => id,
            SchemaRef::Id(_) => return Ok(Entry::UNKNOWN),
            SchemaRef::Guid(_) => {
                let found = self.by_ref(schema, Some(subject)).await?;
                if !found.is_found() {
                    return Ok(found);
                }
                let mut ids = self.ids_of(&schema.to_string()).await?;
                ids.retain(|(context, _)| is_linkable || *context == subject.context);
                let is_under = self.context_with(&subject.name, &ids).await?.is_some();
                return Ok(if is_under { found } else { Entry::UNKNOWN });
            }
        };
        let holders = if is_linkable { self.holders(id, &subject.name).await? } else { None };
        let is_under = match holders {
            Some(holders) => holders.iter().any(|holder| holder.name == subject.name),
            None => self.subjects_of(id, &self.loader.context).await?.contains(subject),
        };
        if !is_under {
            return Ok(Entry::UNKNOWN);
        }
        let lookup = Lookup::Schema(schema, Some(subject.name.as_str().into()));
        match self.results.get(&lookup) {
            Some(cached) if cached.value.is_found() => Ok(cached.value),
            _ => self.by_ref(schema, Some(subject)).await,
        }
    }

    /// Returns the id that a GUID has in each context that holds it.
    async fn ids_of(&self, guid: &str) -> Result<Vec<(Context, u32)>, Unavailable> {
        #[derive(Deserialize)]
        struct ContextId {
            id: u32,
            context: Option<String>,
        }
        let ids: Vec<ContextId> =
            self.loader.client.get(&["schemas", "guids", guid, "ids"], &[]).await?.unwrap_or_default();
        Ok(ids.into_iter().map(|held| (Context::named(&held.context.unwrap_or_default()), held.id)).collect())
    }

    /// Returns the subjects that have an id, from the list of its versions.
    ///
    /// A request for an id with `?subject=` proves nothing, and Karapace has no `/subjects` of an id.
    /// Records outlast a soft delete of their version, so those versions count.
    async fn subjects_of(&self, id: u32, context: &Context) -> Result<Vec<Subject>, Unavailable> {
        let prefix = context.prefix();
        let mut query = Vec::new();
        if !context.is_default() {
            query.push(("subject", prefix.as_str()));
        }
        query.push(("deleted", "true"));
        let versions: Option<Vec<SubjectVersion>> =
            self.loader.client.get(&["schemas", "ids", &id.to_string(), "versions"], &query).await?;
        let subjects: Vec<_> =
            versions.iter().flatten().map(|version| Subject::from_response(&version.subject)).collect();
        let is_outside = !subjects.is_empty() && subjects.iter().all(|subject| subject.context != *context);
        if is_outside && !context.is_default() { Err(outside_context_error(context)) } else { Ok(subjects) }
    }
}

fn outside_context_error(context: &Context) -> Unavailable {
    Unavailable::because(format!(
        "the registry answers for an id with a schema that it does not list in the context {}; \
         if it has no contexts, remove `context` from [registry]",
        context.prefix().trim_matches(':')
    ))
}
