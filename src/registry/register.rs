//! Finding a schema by its text, and registering it.

use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::Shared;
use super::cache::Answer;
use super::context::Subject;
use super::http::{Call, Outcome, Unavailable};
use super::stored::Stored;
use crate::schema::{Format, LookupResult, Source};

const WRITE_REFUSALS: &[u16] = &[401, 403, 409, 422];

/// A lookup only reads, so a login that fails on it is an outage, as on every other read.
const LOOKUP_REFUSALS: &[u16] = &[422];

impl Shared {
    pub(super) async fn by_text(&self, source: &Source, subject: &Subject) -> Result<Answer, Unavailable> {
        if !subject.is_addressable() {
            return Ok(Answer::refused(format!("{:?} cannot be the name of a subject", subject.name)));
        }
        let (path, body) = (["subjects", &subject.spelled()], body(source));
        let call = Call { method: Method::POST, path: &path, query: &[], body: Some(&body), refusals: LOOKUP_REFUSALS };
        match self.http.call::<Stored>(&call).await? {
            Outcome::Done(stored) if stored.may_be_in(&subject.context) => {
                self.load_version(stored, &subject.context).await
            }
            Outcome::Done(_) | Outcome::Absent => Ok(Answer::UNKNOWN),
            Outcome::Refused(reason) => Ok(Answer::refused(reason)),
        }
    }

    /// Some registries compare bytes, and a text that was registered from a file ends in a line break.
    pub(super) async fn as_a_user_saved_it(&self, source: &Source, subject: &Subject) -> Result<Answer, Unavailable> {
        match self.by_text(source, subject).await? {
            Answer { reply: LookupResult::Unknown, .. } => self.by_text(&source.with_line_break(), subject).await,
            answer => Ok(answer),
        }
    }

    /// Looks first, so that a login that may only read works once the schema is there.
    pub(super) async fn register(
        &self,
        source: &Source,
        subject: &Subject,
        is_own: bool,
    ) -> Result<Answer, Unavailable> {
        #[derive(Deserialize)]
        struct Given {
            id: u32,
        }
        let known = self.by_text(source, subject).await?;
        if !matches!(known.reply, LookupResult::Unknown) {
            return Ok(known);
        }
        let (name, body) = (subject.spelled(), body(source));
        // A login may be allowed to register but not to configure, so a refusal here is not the last word.
        let relaxed = if is_own { self.allow_any_change(&name).await? } else { Outcome::Done(IgnoredAny) };
        let path = ["subjects", &name, "versions"];
        let call = Call { method: Method::POST, path: &path, query: &[], body: Some(&body), refusals: WRITE_REFUSALS };
        let id = match (self.http.call(&call).await?, &relaxed) {
            (Outcome::Done(Given { id }), _) => id,
            (Outcome::Refused(reason), Outcome::Refused(_)) => {
                return Ok(Answer::refused(format!("{reason}; nor may weir set the subject's compatibility to NONE")));
            }
            (Outcome::Refused(reason), _) => return Ok(Answer::refused(reason)),
            // Karapace says so to a login that may not write the subject.
            (Outcome::Absent, _) => {
                let why = "the registry answers 404; weir's login may lack the right to write the subject";
                let references = if source.references.is_empty() { "" } else { ", or a reference may be gone" };
                return Ok(Answer::refused(format!("{why}{references}")));
            }
        };
        info!(subject = name, id, "registered a schema");
        match relaxed {
            Outcome::Done(_) => {}
            // Apicurio configures only subjects that exist. If this fails, the next new schema tries again.
            Outcome::Absent => drop(self.allow_any_change(&name).await),
            Outcome::Refused(reason) => {
                warn!(subject = name, reason, "the subject's compatibility cannot be set to NONE")
            }
        }
        // Read back, as the registry may have added tags and rules from the subject's last version.
        match self.by_id(id, &subject.context).await? {
            Answer { reply: LookupResult::Unknown, .. } => {
                Err(Unavailable::because(format!("the registry does not serve the schema {id} that it has just taken")))
            }
            found => Ok(found),
        }
    }

    async fn allow_any_change(&self, subject: &str) -> Result<Outcome<IgnoredAny>, Unavailable> {
        let (path, body) = (["config", subject], json!({ "compatibility": "NONE" }));
        let call = Call { method: Method::PUT, path: &path, query: &[], body: Some(&body), refusals: WRITE_REFUSALS };
        match self.http.call(&call).await {
            // To Apicurio 2, NONE means deleting the subject's rule, and it answers a bare 404 if there is none.
            Err(error) if error.is_unserved() => Ok(Outcome::Absent),
            other => other,
        }
    }
}

/// Members that have their default are left out, as old registries refuse those they do not know.
fn body(source: &Source) -> Value {
    let mut body = json!({ "schema": source.text });
    if source.format != Format::Avro {
        body["schemaType"] = source.format.name().into();
    }
    if !source.references.is_empty() {
        body["references"] = json!(source.references);
    }
    body
}
