//! Finds a schema by its text, and registers it.

use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::cache::Entry;
use super::client::{Client, Outcome, Request, Unavailable};
use super::context::Subject;
use super::loader::Loader;
use super::reader::Reader;
use super::settings::inherit;
use super::stored::Stored;
use crate::schema::{Format, Source};

pub const WRITE_REFUSALS: &[u16] = &[401, 403, 409, 422];

/// A lookup only reads, so a failed authentication is an outage there, as on every other read.
const LOOKUP_REFUSALS: &[u16] = &[422];

async fn find_by_text(loader: &Loader, source: &Source, subject: &Subject) -> Result<Entry, Unavailable> {
    if !subject.is_addressable() {
        return Ok(Entry::refused(format!("{:?} cannot be the name of a subject", subject.name)));
    }
    let path = ["subjects", &subject.request_name()];
    let body = body(source);
    let request =
        Request { method: Method::POST, path: &path, query: &[], body: Some(&body), refusals: LOOKUP_REFUSALS };
    match loader.client.send::<Stored>(&request).await? {
        Outcome::Done(stored) if stored.may_be_in(&subject.context) => {
            loader.load_version(stored, &subject.context).await
        }
        Outcome::Done(_) | Outcome::Absent => Ok(Entry::UNKNOWN),
        Outcome::Refused(reason) => Ok(Entry::refused(reason)),
    }
}

/// Finds a schema by its text, with or without a final line break.
///
/// Some registries compare bytes, and a text that was registered from a file ends in a line break.
pub async fn find_by_file_text(loader: &Loader, source: &Source, subject: &Subject) -> Result<Entry, Unavailable> {
    let entry = find_by_text(loader, source, subject).await?;
    if entry.is_unknown() { find_by_text(loader, &source.with_line_break(), subject).await } else { Ok(entry) }
}

/// Returns the schema that [`register`] would give, with `id` if it is new. It only reads.
pub async fn preview(loader: &Loader, source: &Source, subject: &Subject, id: u32) -> Result<Entry, Unavailable> {
    let known = find_by_text(loader, source, subject).await?;
    if !known.is_unknown() {
        return Ok(known);
    }
    let stored = inherit(loader, Stored::of(source), subject).await?;
    loader.load(stored.with_id(Some(id)), &subject.context).await
}

/// Registers a schema. It looks the schema up first, so that read-only credentials work once it is there.
///
/// With `is_own`, the subject is weir's, and its compatibility is set to NONE.
pub async fn register(reader: &Reader, source: &Source, subject: &Subject, is_own: bool) -> Result<Entry, Unavailable> {
    #[derive(Deserialize)]
    struct RegisterResponse {
        id: u32,
    }
    let loader = &reader.loader;
    let known = find_by_text(loader, source, subject).await?;
    if !known.is_unknown() {
        return Ok(known);
    }
    let name = subject.request_name();
    let body = body(source);
    // A user may be allowed to register but not to configure, so a refusal here is not the last word.
    let relaxed =
        if is_own { disable_compatibility_check(&loader.client, &name).await? } else { Outcome::Done(IgnoredAny) };
    let path = ["subjects", &name, "versions"];
    let request =
        Request { method: Method::POST, path: &path, query: &[], body: Some(&body), refusals: WRITE_REFUSALS };
    let id = match (loader.client.send(&request).await?, &relaxed) {
        (Outcome::Done(RegisterResponse { id }), _) => id,
        (Outcome::Refused(reason), Outcome::Refused(_)) => {
            return Ok(Entry::refused(format!("{reason}; nor may weir set the subject's compatibility to NONE")));
        }
        (Outcome::Refused(reason), _) => return Ok(Entry::refused(reason)),
        // Karapace responds so to a user that may not write the subject.
        (Outcome::Absent, _) => {
            let why = "the registry answers 404; weir's login may lack the right to write the subject";
            let references = if source.references.is_empty() { "" } else { ", or a reference may be gone" };
            return Ok(Entry::refused(format!("{why}{references}")));
        }
    };
    info!(subject = name, id, "registered a schema");
    match relaxed {
        Outcome::Done(_) => {}
        // Apicurio configures only subjects that exist. If this fails, the next new schema tries again.
        Outcome::Absent => drop(disable_compatibility_check(&loader.client, &name).await),
        Outcome::Refused(reason) => {
            warn!(subject = name, reason, "the subject's compatibility cannot be set to NONE")
        }
    }
    // Read back, as the registry may have added tags and rules from the subject's last version.
    let entry = match loader.global_ids {
        Some(_) => find_by_text(loader, source, subject).await?,
        None => reader.by_id(id, &subject.context).await?,
    };
    if entry.is_unknown() {
        return Err(Unavailable::because(format!(
            "the registry does not serve the schema {id} that it has just taken"
        )));
    }
    Ok(entry)
}

pub async fn disable_compatibility_check(client: &Client, subject: &str) -> Result<Outcome<IgnoredAny>, Unavailable> {
    let path = ["config", subject];
    let body = json!({ "compatibility": "NONE" });
    let request = Request { method: Method::PUT, path: &path, query: &[], body: Some(&body), refusals: WRITE_REFUSALS };
    match client.send(&request).await {
        // To Apicurio 2, NONE means deleting the subject's rule, and it responds with a bare 404 if there is none.
        Err(error) if error.is_not_found() => Ok(Outcome::Absent),
        other => other,
    }
}

/// Returns the request body for a schema. Defaults are left out, as old registries refuse members they do not know.
pub fn body(source: &Source) -> Value {
    let mut body = json!({ "schema": source.text });
    if source.format != Format::Avro {
        body["schemaType"] = source.format.name().into();
    }
    if !source.references.is_empty() {
        body["references"] = json!(source.references);
    }
    if let Some(rule_set) = &source.rule_set {
        body["ruleSet"] = rule_set.clone();
    }
    body
}
