//! The registry calls behind each question that only reads.

use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tracing::warn;

use super::Shared;
use super::cache::Answer;
use super::context::{Context, Subject};
use super::http::{Call, Outcome, Scope, Unavailable};
use super::stored::Stored;
use crate::schema::{Lookup, LookupResult, SchemaRef};

/// Registries take ids as signed, and answer a larger one with a bare 404.
const MAX_ID: u32 = i32::MAX as u32;

/// Listing an id's subjects takes a right of its own in some registries, and others cannot.
const LISTING_REFUSALS: &[u16] = &[403, 404, 405, 501];

/// A version of a subject that has some id.
#[derive(Deserialize)]
struct Use {
    subject: String,
}

impl Shared {
    pub(super) async fn answer(&self, question: &Lookup) -> Result<Answer, Unavailable> {
        match question {
            Lookup::Schema(schema, subject) => {
                let subject = subject.as_deref().map(|subject| self.context.subject(subject));
                self.by_ref(*schema, subject.as_ref()).await
            }
            Lookup::DataKey { .. } => Err(Unavailable::because("a registry has no keys".to_owned())),
            Lookup::Latest(subject) | Lookup::Tags(subject) => self.latest(&self.context.subject(subject)).await,
            Lookup::Under(schema, subject) => self.under_or_alias(*schema, &self.context.subject(subject)).await,
            Lookup::Version(source, subject) => self.as_a_user_saved_it(source, &self.context.subject(subject)).await,
            Lookup::Register { source, subject, is_own } => {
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

    async fn latest(&self, subject: &Subject) -> Result<Answer, Unavailable> {
        match self.version(subject, "latest", &[]).await? {
            Some(stored) => self.load_version(stored, &subject.context).await,
            None => Ok(Answer::UNKNOWN),
        }
    }

    pub(super) async fn load_version(&self, stored: Stored, context: &Context) -> Result<Answer, Unavailable> {
        if stored.id.is_none() {
            return Err(Unavailable::because("the registry gives a subject's version no id".to_owned()));
        }
        self.load(stored, context).await
    }

    async fn by_ref(&self, schema: SchemaRef, subject: Option<&Subject>) -> Result<Answer, Unavailable> {
        // A subject leads to another context only from the default one.
        let subject = subject.filter(|subject| subject.context.is_default());
        match (schema, subject) {
            (SchemaRef::Id(id), Some(subject)) => self.by_id_and_subject(id, &subject.name).await,
            (SchemaRef::Id(id), None) => self.by_id(id, &self.context).await,
            (SchemaRef::Guid(_), _) => self.by_guid(&schema.to_string(), subject).await,
        }
    }

    /// A schema by its id or GUID. `kind` is "ids" or "guids".
    async fn stored(&self, kind: &str, key: &str, query: &[(&str, &str)]) -> Result<Option<Stored>, Unavailable> {
        self.http.get(&["schemas", kind, key], query).await.map_err(|mut error| {
            if error.scope == Scope::Forbidden {
                error.scope = Scope::ForbiddenId;
            }
            error
        })
    }

    /// Confluent takes the id from the context in which a subject of that name has it, or else from the default one.
    async fn by_id_and_subject(&self, id: u32, name: &str) -> Result<Answer, Unavailable> {
        if id > MAX_ID {
            return Ok(Answer::UNKNOWN);
        }
        let Some(stored) = self.stored("ids", &id.to_string(), &[("subject", name)]).await? else {
            // Some registries know an id only under its own subjects, and that may be an output's.
            return Ok(Answer { is_provisional: true, ..self.by_id(id, &Context::default()).await? });
        };
        let holders = match &stored.subject {
            Some(subject) => vec![Subject::answered(subject)],
            None => self.holders(id, name).await?.unwrap_or_default(),
        };
        let holder = holders.into_iter().find(|holder| holder.name == name);
        let is_provisional = holder.is_none();
        let context = holder.map(|holder| holder.context).unwrap_or_default();
        Ok(Answer { is_provisional, ..self.load(stored.with_id(Some(id)), &context).await? })
    }

    /// The subjects that have the schema which `subject` finds for an id. `None` if the registry does not list them.
    async fn holders(&self, id: u32, subject: &str) -> Result<Option<Vec<Subject>>, Unavailable> {
        let path = ["schemas", "ids", &id.to_string(), "versions"];
        let query = [("subject", subject), ("deleted", "true")];
        let call = Call { method: Method::GET, path: &path, query: &query, body: None, refusals: LISTING_REFUSALS };
        let Outcome::Done(uses) = self.http.call::<Vec<Use>>(&call).await? else { return Ok(None) };
        Ok(Some(uses.iter().map(|used| Subject::answered(&used.subject)).collect()))
    }

    pub(super) async fn by_id(&self, id: u32, context: &Context) -> Result<Answer, Unavailable> {
        if id > MAX_ID {
            return Ok(Answer::UNKNOWN);
        }
        let prefix = context.prefix();
        let query = if context.is_default() { &[][..] } else { &[("subject", prefix.as_str())] };
        let Some(stored) = self.stored("ids", &id.to_string(), query).await? else {
            return Ok(Answer::UNKNOWN);
        };
        // A registry that has no contexts ignores the query, and answers with the only schema of that id.
        let is_proven = context.is_default() || (stored.subject.is_some() && stored.may_be_in(context));
        if !is_proven && self.subjects_of(id, context).await?.is_empty() {
            return Err(outside(context));
        }
        self.load(stored.with_id(Some(id)), context).await
    }

    async fn by_guid(&self, guid: &str, subject: Option<&Subject>) -> Result<Answer, Unavailable> {
        let stored = match self.stored("guids", guid, &[]).await {
            Ok(Some(stored)) => stored,
            Ok(None) => return Ok(Answer::UNKNOWN),
            Err(error) if error.is_unserved() => return self.without_guids().await,
            Err(error) => return Err(error),
        };
        // A GUID is a hash of the schema. Its context says only what its references and its subject mean.
        let stands_alone = self.context.is_default() && stored.references().is_empty();
        let holders = if stands_alone && subject.is_none() { Vec::new() } else { self.ids_of(guid).await? };
        let mut context = holders.iter().map(|(context, _)| context).find(|context| **context == self.context);
        if self.context.is_default() {
            context = context.or(holders.first().map(|(context, _)| context)).or(stands_alone.then_some(&self.context));
        }
        if let Some(subject) = subject.filter(|_| holders.len() > 1) {
            context = self.context_with(&subject.name, &holders).await?.or(context);
        }
        match context {
            Some(context) => self.load(stored.with_id(None), context).await,
            None => Ok(Answer::UNKNOWN),
        }
    }

    /// The first of the contexts in which a subject of that name has the id.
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

    /// A registry that has no GUIDs holds no schema by one, and waiting will not change that. But a wrong
    /// URL gives the same 404, so the server must first show that it is a registry.
    async fn without_guids(&self) -> Result<Answer, Unavailable> {
        self.http.get::<IgnoredAny>(&["schemas", "ids", &MAX_ID.to_string()], &[]).await?;
        self.lacks_guids.call_once(|| {
            warn!("the schema registry has no lookup by GUID, so records that name their schema by one are bad");
        });
        Ok(Answer::UNKNOWN)
    }

    /// An id's versions name no alias. The latest version of an alias names the subject that it stands for.
    async fn under_or_alias(&self, schema: SchemaRef, subject: &Subject) -> Result<Answer, Unavailable> {
        let answer = self.under(schema, subject).await?;
        if !matches!(answer.reply, LookupResult::Unknown) {
            return Ok(answer);
        }
        let path = ["subjects", &subject.spelled(), "versions", "latest"];
        let call = Call { method: Method::GET, path: &path, query: &[], body: None, refusals: &[403] };
        let Outcome::Done(Stored { subject: Some(named), .. }) = self.http.call(&call).await? else {
            return Ok(answer);
        };
        match Subject::answered(&named) {
            aliased if aliased.name != subject.name => self.under(schema, &aliased).await,
            _ => Ok(answer),
        }
    }

    /// A subject of the default context also stands for its namesakes in linked ones.
    async fn under(&self, schema: SchemaRef, subject: &Subject) -> Result<Answer, Unavailable> {
        let is_linkable = self.context.is_default() && subject.context.is_default();
        let id = match schema {
            SchemaRef::Id(id) if id <= MAX_ID && subject.context == self.context => id,
            SchemaRef::Id(_) => return Ok(Answer::UNKNOWN),
            SchemaRef::Guid(_) => {
                let found = self.by_ref(schema, Some(subject)).await?;
                if !matches!(found.reply, LookupResult::Found(_)) {
                    return Ok(found);
                }
                let mut ids = self.ids_of(&schema.to_string()).await?;
                ids.retain(|(context, _)| is_linkable || *context == subject.context);
                let is_under = self.context_with(&subject.name, &ids).await?.is_some();
                return Ok(if is_under { found } else { Answer::UNKNOWN });
            }
        };
        let holders = if is_linkable { self.holders(id, &subject.name).await? } else { None };
        let is_under = match holders {
            Some(holders) => holders.iter().any(|holder| holder.name == subject.name),
            None => self.subjects_of(id, &self.context).await?.contains(subject),
        };
        if !is_under {
            return Ok(Answer::UNKNOWN);
        }
        let question = Lookup::Schema(schema, Some(subject.name.as_str().into()));
        match self.cache.get(&question) {
            Some((known @ Answer { reply: LookupResult::Found(_), .. }, _)) => Ok(known),
            _ => self.by_ref(schema, Some(subject)).await,
        }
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
    /// Records outlast a soft delete of their version, so those versions count.
    async fn subjects_of(&self, id: u32, context: &Context) -> Result<Vec<Subject>, Unavailable> {
        let prefix = context.prefix();
        let query = [(!context.is_default()).then_some(("subject", &*prefix)), Some(("deleted", "true"))];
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
