//! Rules out lag and missing rights before a "not found" may make a record bad.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::Method;
use serde::de::IgnoredAny;
use tokio::sync::OnceCell;

use super::cache::Entry;
use super::client::{Outcome, Request, Scope, Unavailable, quoted};
use super::context::Subject;
use super::fetch::fetch;
use super::loader::Loader;
use super::reader::Reader;
use crate::config::RegistryAuth;
use crate::http::lag::{Frontier, MAX_LAG};
use crate::http::lookup_cache::Results;
use crate::schema::{Lookup, SchemaRef};

/// A miss that was confirmed this recently need not be confirmed again. The time is shorter for ids, as any id may be
/// the next to be assigned.
const ID_STAYS_MISSING: Duration = Duration::from_secs(30);
const SUBJECT_STAYS_MISSING: Duration = Duration::from_secs(600);

/// The number of a subject's last versions that are searched for an id.
const MAX_VERSIONS: usize = 100;

/// The reason why a lookup has no result.
pub enum Unresolved {
    /// The registry has said "not found", and must say so again after [`MAX_LAG`].
    Unconfirmed,
    /// The registry has confirmed the "not found", but may be hiding the schema.
    InDoubt(Unavailable),
    Failed(Unavailable),
}

impl Unresolved {
    pub fn cause(&self) -> Option<&Unavailable> {
        match self {
            Self::Unconfirmed => None,
            Self::InDoubt(cause) | Self::Failed(cause) => Some(cause),
        }
    }
}

/// The state that is needed to confirm a "not found".
pub struct MissCheck {
    results: Results<Lookup, Entry>,
    frontier: Mutex<Frontier>,
    /// The ids under each subject, cached for as long as one flood of misses takes to check.
    subject_ids: moka::future::Cache<String, Option<Vec<u32>>>,
    lacks_contexts: OnceCell<bool>,
}

impl MissCheck {
    pub fn new(results: Results<Lookup, Entry>) -> Self {
        Self {
            results,
            frontier: Mutex::default(),
            subject_ids: moka::future::Cache::builder().max_capacity(1024).time_to_live(MAX_LAG).build(),
            lacks_contexts: OnceCell::new(),
        }
    }

    /// Runs a lookup, and returns "unknown" only once that is confirmed.
    ///
    /// `missed_at` is the time at which the registry first responded "not found" to this lookup.
    pub async fn fetch_confirmed(
        &self,
        reader: &Reader,
        lookup: &Lookup,
        missed_at: Option<Instant>,
    ) -> Result<Entry, Unresolved> {
        let id = match lookup {
            Lookup::Schema(SchemaRef::Id(id), _) => Some(*id),
            _ => None,
        };
        let has_waited = missed_at.is_some_and(|missed_at| missed_at.elapsed() >= MAX_LAG);
        let is_forbidden = match fetch(reader, lookup).await {
            // Most subjects that have no tags have no versions either, and that makes no record bad.
            Ok(entry) if entry.is_unknown() && !matches!(lookup, Lookup::Tags(_)) => false,
            // Redpanda with ACLs responds 403 for an id that it lacks.
            Err(error) if error.scope == Scope::ForbiddenId && matches!(lookup, Lookup::Schema(..)) => true,
            fetched => {
                if let (Some(id), Ok(_)) = (id, &fetched) {
                    self.frontier.lock().note_found(id);
                }
                return fetched.map_err(Unresolved::Failed);
            }
        };
        let is_beyond = id.is_some_and(|id| self.frontier.lock().is_beyond(id));
        if !has_waited && !is_beyond && !self.was_missing(lookup) {
            return Err(Unresolved::Unconfirmed);
        }
        if let Lookup::Schema(schema, subject) = lookup {
            let subject = subject.as_deref().map(|subject| reader.loader.context.subject(subject));
            self.rule_out_rights(&reader.loader, *schema, subject, is_forbidden).await.map_err(Unresolved::InDoubt)?;
        }
        if let Some(id) = id.filter(|_| has_waited) {
            self.frontier.lock().note_missing(id);
        }
        Ok(Entry::UNKNOWN)
    }

    fn was_missing(&self, lookup: &Lookup) -> bool {
        let lifetime = if matches!(lookup, Lookup::Schema(..)) { ID_STAYS_MISSING } else { SUBJECT_STAYS_MISSING };
        self.results
            .get(lookup)
            .is_some_and(|cached| cached.value.is_unknown() && cached.fetched_at.elapsed() < lifetime)
    }

    /// Fails if a missing right could explain the miss.
    ///
    /// Karapace responds 404 for what a user may not read, and Redpanda 403 for what is not there. So weir's
    /// user must be able to read the topic's subject, and that must lack the schema.
    async fn rule_out_rights(
        &self,
        loader: &Loader,
        schema: SchemaRef,
        subject: Option<Subject>,
        is_forbidden: bool,
    ) -> Result<(), Unavailable> {
        if !is_forbidden && !self.may_hide_schemas(loader).await? {
            return Ok(());
        }
        let status = if is_forbidden { "403" } else { "404" };
        let doubt =
            |why: String| Unavailable::because(format!("the registry answers {status} for schema {schema}, and {why}"));
        let Some(subject) = subject else {
            let subjects: Option<Vec<IgnoredAny>> = loader.client.get(&["subjects"], &[]).await?;
            let may_read_some = !is_forbidden && subjects.is_some_and(|subjects| !subjects.is_empty());
            return if may_read_some { Ok(()) } else { Err(doubt("weir's login may lack the right to it".into())) };
        };
        let name = quoted(&subject.request_name());
        let ids = self.subject_ids.try_get_with(subject.request_name(), visible_ids(loader, &subject)).await;
        match (ids.map_err(|error| (*error).clone())?, schema) {
            (None, _) => Err(doubt(format!("shows weir's login no subject {name}; let it read that subject"))),
            (Some(ids), SchemaRef::Id(id)) if ids.contains(&id) => Err(doubt(format!("yet lists it under {name}"))),
            (Some(_), _) => Ok(()),
        }
    }

    /// Returns true if a 404 can stand for a missing right, as with Karapace. That is told from Confluent and Redpanda
    /// by its lack of contexts.
    async fn may_hide_schemas(&self, loader: &Loader) -> Result<bool, Unavailable> {
        if matches!(loader.client.auth(), RegistryAuth::None) {
            return Ok(false);
        }
        let lacks_contexts = async || {
            let request =
                Request { method: Method::GET, path: &["contexts"], query: &[], body: None, refusals: &[403, 404] };
            Ok(!matches!(loader.client.send::<IgnoredAny>(&request).await?, Outcome::Done(_)))
        };
        self.lacks_contexts.get_or_try_init(lacks_contexts).await.copied()
    }
}

/// Returns the ids of a subject's last versions, or `None` if weir's user cannot see the subject.
async fn visible_ids(loader: &Loader, subject: &Subject) -> Result<Option<Vec<u32>>, Unavailable> {
    let path = ["subjects", &subject.request_name(), "versions"];
    let request = Request { method: Method::GET, path: &path, query: &[], body: None, refusals: &[403] };
    let Outcome::Done(versions) = loader.client.send::<Vec<i32>>(&request).await? else { return Ok(None) };
    let mut ids = Vec::new();
    for version in versions.into_iter().rev().take(MAX_VERSIONS) {
        if let Some(stored) = loader.numbered_version(subject, version).await? {
            ids.extend(loader.id_of(&stored).await?);
        }
    }
    Ok(Some(ids))
}
