//! The registry calls behind each question that only reads.

use serde::Deserialize;
use serde::de::IgnoredAny;
use tracing::warn;

use super::Shared;
use super::cache::Answer;
use super::context::{Context, Subject};
use super::http::Unavailable;
use super::stored::Stored;
use crate::schema::{Question, Reply, SchemaRef};

/// Registries take ids as signed, and answer a larger one with a bare 404.
const MAX_ID: u32 = i32::MAX as u32;

impl Shared {
    pub(super) async fn answer(&self, question: &Question) -> Result<Answer, Unavailable> {
        match question {
            Question::Schema(schema) => self.by_ref(*schema).await,
            Question::DataKey { .. } => Err(Unavailable::because("a registry has no keys".to_owned())),
            Question::Latest(subject) => self.latest(question, &self.context.subject(subject)).await,
            Question::Under(schema, subject) => self.under(*schema, &self.context.subject(subject)).await,
            Question::Lookup(source, subject) => self.as_a_user_saved_it(source, &self.context.subject(subject)).await,
            Question::Register { source, subject, is_own } => {
                self.register(source, &self.context.subject(subject), *is_own).await
            }
        }
    }

    pub(super) async fn version(
        &self,
        subject: &Subject,
        version: &str,
        query: &[(&str, &str)],
    ) -> Result<Option<Stored>, Unavailable> {
        let stored: Option<Stored> =
            self.http.get(&["subjects", &subject.spelled(), "versions", version], query).await?;
        Ok(stored.filter(|stored| stored.may_be_in(&subject.context)))
    }

    async fn latest(&self, question: &Question, subject: &Subject) -> Result<Answer, Unavailable> {
        let Some(stored) = self.version(subject, "latest", &[]).await? else { return Ok(Answer::UNKNOWN) };
        // Parsing it anew would throw away every plan that was made with it.
        let is_same = |earlier: &Answer| matches!(&earlier.reply, Reply::Found(found) if found.id == stored.id);
        match self.cache.found(question).filter(|earlier| stored.id.is_some() && is_same(earlier)) {
            Some(earlier) => Ok(earlier),
            None => self.load_version(stored, &subject.context).await,
        }
    }

    pub(super) async fn load_version(&self, stored: Stored, context: &Context) -> Result<Answer, Unavailable> {
        let Some(id) = stored.id else {
            return Err(Unavailable::because("the registry gives a subject's version no id".to_owned()));
        };
        match self.cached(id, context) {
            Some(answer) => Ok(answer),
            None => self.load(stored.with_id(Some(id)), context).await,
        }
    }

    /// Ids are unique only within a context, and the cache's are those of the configured one.
    fn cached(&self, id: u32, context: &Context) -> Option<Answer> {
        self.cache.found(&Question::Schema(SchemaRef::Id(id))).filter(|_| *context == self.context)
    }

    async fn by_ref(&self, schema: SchemaRef) -> Result<Answer, Unavailable> {
        match (self.cache.found(&Question::Schema(schema)), schema) {
            (Some(answer), _) => Ok(answer),
            (None, SchemaRef::Id(id)) => self.by_id(id, &self.context).await,
            (None, SchemaRef::Guid(_)) => self.by_guid(&schema.to_string()).await,
        }
    }

    pub(super) async fn by_id(&self, id: u32, context: &Context) -> Result<Answer, Unavailable> {
        if let Some(answer) = self.cached(id, context) {
            return Ok(answer);
        }
        if id > MAX_ID {
            return Ok(Answer::UNKNOWN);
        }
        let prefix = context.prefix();
        let query = if context.is_default() { &[][..] } else { &[("subject", prefix.as_str())] };
        let Some(stored) = self.http.get::<Stored>(&["schemas", "ids", &id.to_string()], query).await? else {
            return Ok(Answer::UNKNOWN);
        };
        // A registry that has no contexts ignores the query, and answers with the only schema of that id.
        let is_proven = context.is_default() || (stored.subject.is_some() && stored.may_be_in(context));
        if !is_proven && self.subjects_of(id, context, true).await?.is_empty() {
            return Err(outside(context));
        }
        self.load(stored.with_id(Some(id)), context).await
    }

    async fn by_guid(&self, guid: &str) -> Result<Answer, Unavailable> {
        let stored: Stored = match self.http.get(&["schemas", "guids", guid], &[]).await {
            Ok(Some(stored)) => stored,
            Ok(None) => return Ok(Answer::UNKNOWN),
            Err(error) if error.is_unserved => return self.without_guids().await,
            Err(error) => return Err(error),
        };
        // A GUID is a hash of the schema, so only the meaning of its references depends on the context.
        if self.context.is_default() && stored.references().is_empty() {
            return self.load(stored.with_id(None), &self.context).await;
        }
        let holders = self.ids_of(guid).await?;
        let own = holders.iter().find(|(context, _)| *context == self.context);
        match own.or(holders.first().filter(|_| self.context.is_default())) {
            Some((context, _)) => self.load(stored.with_id(None), context).await,
            None => Ok(Answer::UNKNOWN),
        }
    }

    /// A registry that has no GUIDs holds no schema by one, and waiting will not change that. But a wrong
    /// URL gives the same 404, so the server must first show that it is a registry.
    async fn without_guids(&self) -> Result<Answer, Unavailable> {
        self.http.get::<IgnoredAny>(&["schemas", "ids", &MAX_ID.to_string()], &[]).await?;
        self.lacks_guids.call_once(|| {
            warn!("the schema registry has no lookup by GUID, so records that name their schema by one are bad");
        });
        Ok(Answer::UNKNOWN)
    }

    async fn under(&self, schema: SchemaRef, subject: &Subject) -> Result<Answer, Unavailable> {
        let (ids, known) = match schema {
            SchemaRef::Id(id) => (vec![(self.context.clone(), id)], None),
            SchemaRef::Guid(_) => match self.by_ref(schema).await? {
                found @ Answer { reply: Reply::Found(_), .. } => (self.ids_of(&schema.to_string()).await?, Some(found)),
                missed => return Ok(missed),
            },
        };
        for (context, id) in ids.iter().filter(|(context, id)| *context == subject.context && *id <= MAX_ID) {
            if self.subjects_of(*id, context, false).await?.contains(subject) {
                return match known {
                    Some(found) => Ok(found),
                    None => self.by_id(*id, context).await,
                };
            }
        }
        Ok(Answer::UNKNOWN)
    }

    async fn ids_of(&self, guid: &str) -> Result<Vec<(Context, u32)>, Unavailable> {
        #[derive(Deserialize)]
        struct Held {
            id: u32,
            context: Option<String>,
        }
        let ids: Vec<Held> = self.http.get(&["schemas", "guids", guid, "ids"], &[]).await?.unwrap_or_default();
        Ok(ids.into_iter().map(|held| (Context::named(&held.context.unwrap_or_default()), held.id)).collect())
    }

    /// Asking for an id with `?subject=` proves nothing, and Karapace has no `/subjects` of an id.
    async fn subjects_of(&self, id: u32, context: &Context, deleted: bool) -> Result<Vec<Subject>, Unavailable> {
        #[derive(Deserialize)]
        struct Use {
            subject: String,
        }
        let prefix = context.prefix();
        let query = [(!context.is_default()).then_some(("subject", &*prefix)), deleted.then_some(("deleted", "true"))];
        let query: Vec<_> = query.into_iter().flatten().collect();
        let uses: Option<Vec<Use>> = self.http.get(&["schemas", "ids", &id.to_string(), "versions"], &query).await?;
        let subjects: Vec<_> = uses.iter().flatten().map(|used| Subject::answered(&used.subject)).collect();
        let is_outside = !subjects.is_empty() && subjects.iter().all(|subject| subject.context != *context);
        if is_outside && !context.is_default() { Err(outside(context)) } else { Ok(subjects) }
    }
}

fn outside(context: &Context) -> Unavailable {
    Unavailable::because(format!(
        "the registry answers for an id with a schema that it does not list in the context {}; \
         if it has no contexts, remove `context` from [registry]",
        context.prefix().trim_matches(':')
    ))
}
