//! Rules out lag and missing rights before a "not found" may make a record bad.

use std::time::{Duration, Instant};

use reqwest::Method;
use serde::de::IgnoredAny;

use super::Shared;
use super::cache::Answer;
use super::context::Subject;
use super::http::{Call, Outcome, Scope, Unavailable, quoted};
use crate::config::RegistryAuth;
use crate::http::lag::MAX_LAG;
use crate::schema::{Lookup, LookupResult, SchemaRef};

/// A miss that was confirmed this lately need not be again. Any id may be the next that is given out.
const ID_STAYS_MISSING: Duration = Duration::from_secs(30);
const SUBJECT_STAYS_MISSING: Duration = Duration::from_secs(600);

/// How many of a subject's last versions are searched for an id.
const MAX_VERSIONS: usize = 100;

/// Why a lookup gives no answer.
pub enum Unanswered {
    /// The registry has said "not found", and must say so again after [`MAX_LAG`].
    Unconfirmed,
    /// It has, but may be hiding the schema.
    InDoubt(Unavailable),
    Failed(Unavailable),
}

impl Shared {
    /// Asks the registry. `missed_at` is when it first said "not found" to this question.
    pub(super) async fn confirmed_answer(
        &self,
        question: &Lookup,
        missed_at: Option<Instant>,
    ) -> Result<Answer, Unanswered> {
        let id = match question {
            Lookup::Schema(SchemaRef::Id(id), _) => Some(*id),
            _ => None,
        };
        let has_waited = missed_at.is_some_and(|missed_at| missed_at.elapsed() >= MAX_LAG);
        let is_forbidden = match self.answer(question).await {
            // Most subjects that have no tags have no versions either, and that makes no record bad.
            Ok(Answer { reply: LookupResult::Unknown, .. }) if !matches!(question, Lookup::Tags(_)) => false,
            // Redpanda with ACLs says so of an id that it lacks.
            Err(error) if error.scope == Scope::ForbiddenId && matches!(question, Lookup::Schema(..)) => true,
            answered => {
                if let (Some(id), Ok(_)) = (id, &answered) {
                    self.frontier.lock().note_found(id);
                }
                return answered.map_err(Unanswered::Failed);
            }
        };
        let is_beyond = id.is_some_and(|id| self.frontier.lock().is_beyond(id));
        if !has_waited && !is_beyond && !self.was_missing(question) {
            return Err(Unanswered::Unconfirmed);
        }
        if let Lookup::Schema(schema, subject) = question {
            let subject = subject.as_deref().map(|subject| self.context.subject(subject));
            self.rule_out_rights(*schema, subject, is_forbidden).await.map_err(Unanswered::InDoubt)?;
        }
        if let Some(id) = id.filter(|_| has_waited) {
            self.frontier.lock().note_missing(id);
        }
        Ok(Answer::UNKNOWN)
    }

    fn was_missing(&self, question: &Lookup) -> bool {
        let lifetime = if matches!(question, Lookup::Schema(..)) { ID_STAYS_MISSING } else { SUBJECT_STAYS_MISSING };
        matches!(self.cache.get(question), Some((Answer { reply: LookupResult::Unknown, .. }, at)) if at.elapsed() < lifetime)
    }

    /// Karapace gives a login 404 for what it may not read, and Redpanda 403 for what is not there. So the
    /// login must be able to read the topic's subject, and that must lack the schema.
    async fn rule_out_rights(
        &self,
        schema: SchemaRef,
        subject: Option<Subject>,
        is_forbidden: bool,
    ) -> Result<(), Unavailable> {
        if !is_forbidden && !self.may_hide_schemas().await? {
            return Ok(());
        }
        let status = if is_forbidden { "403" } else { "404" };
        let doubt =
            |why: String| Unavailable::because(format!("the registry answers {status} for schema {schema}, and {why}"));
        let Some(subject) = subject else {
            let subjects: Option<Vec<IgnoredAny>> = self.http.get(&["subjects"], &[]).await?;
            let may_read_some = !is_forbidden && subjects.is_some_and(|subjects| !subjects.is_empty());
            return may_read_some.then_some(()).ok_or_else(|| doubt("weir's login may lack the right to it".into()));
        };
        let name = quoted(&subject.spelled());
        let ids = self.subject_ids.try_get_with(subject.spelled(), self.ids_under(&subject)).await;
        match (ids.map_err(|error| (*error).clone())?, schema) {
            (None, _) => Err(doubt(format!("shows weir's login no subject {name}; let it read that subject"))),
            (Some(ids), SchemaRef::Id(id)) if ids.contains(&id) => Err(doubt(format!("yet lists it under {name}"))),
            (Some(_), _) => Ok(()),
        }
    }

    /// Whether a 404 can stand for a missing right. Karapace is told from Confluent and Redpanda by its lack of contexts.
    async fn may_hide_schemas(&self) -> Result<bool, Unavailable> {
        if matches!(self.http.auth(), RegistryAuth::None) {
            return Ok(false);
        }
        let lacks_contexts = async || {
            let call = Call { method: Method::GET, path: &["contexts"], query: &[], body: None, refusals: &[403, 404] };
            Ok(!matches!(self.http.call::<IgnoredAny>(&call).await?, Outcome::Done(_)))
        };
        self.lacks_contexts.get_or_try_init(lacks_contexts).await.copied()
    }

    /// The ids of a subject's versions. `None` if the login cannot see the subject.
    async fn ids_under(&self, subject: &Subject) -> Result<Option<Vec<u32>>, Unavailable> {
        let path = ["subjects", &subject.spelled(), "versions"];
        let call = Call { method: Method::GET, path: &path, query: &[], body: None, refusals: &[403] };
        let Outcome::Done(versions) = self.http.call::<Vec<i32>>(&call).await? else { return Ok(None) };
        let mut ids = Vec::new();
        for version in versions.into_iter().rev().take(MAX_VERSIONS) {
            ids.extend(self.numbered_version(subject, version).await?.and_then(|stored| stored.id));
        }
        Ok(Some(ids))
    }
}
