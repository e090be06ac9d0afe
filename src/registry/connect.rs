//! Makes a derived schema known under its topic's subject, where Confluent's converters for Connect look it up.
//!
//! They fail on a record whose schema has no version there, but a soft-deleted version will do. Such a version is not
//! the subject's latest, and the producer's next schema need not be compatible with it.

use reqwest::Method;
use serde::de::IgnoredAny;
use tracing::{info, warn};

use super::client::{Client, Outcome, Request, Unavailable};
use super::context::Subject;
use super::register::{WRITE_REFUSALS, body};
use super::stored::Stored;
use crate::schema::Source;

const LOOKUP_REFUSALS: &[u16] = &[401, 403, 422];
const DELETE_REFUSALS: &[u16] = &[400, 401, 403, 404, 405, 409, 422, 501];

/// Adds a soft-deleted version to the subject, unless it has one with this schema. A refusal only gets a warning, as
/// every other reader finds the schema by its id.
pub async fn add_deleted_version(client: &Client, source: &Source, subject: &Subject) -> Result<(), Unavailable> {
    let name = subject.request_name();
    // The producers' next version could inherit rules from it.
    let source = &*source.with_rule_set(None);
    if !subject.is_addressable() || find(client, source, &name).await?.is_some() {
        return Ok(());
    }
    if let Some(reason) = add(client, source, &name).await? {
        warn!(
            subject = name,
            reason, "Confluent's converters for Connect cannot read the output, as this subject refuses its schema"
        );
        return Ok(());
    }
    let version = find(client, source, &name).await?.and_then(|stored| stored.version).unwrap_or(0).to_string();
    let path = ["subjects", &name, "versions", &version];
    let request = Request { method: Method::DELETE, path: &path, query: &[], body: None, refusals: DELETE_REFUSALS };
    let is_deleted = matches!(client.send::<IgnoredAny>(&request).await, Ok(Outcome::Done(_)));
    if is_deleted && find(client, source, &name).await?.is_some() {
        info!(subject = name, version, "added a soft-deleted version for Connect's converters");
        return Ok(());
    }
    // Some registries forget a deleted version at once.
    if is_deleted {
        add(client, source, &name).await?;
    }
    warn!(subject = name, "the output schema cannot be soft-deleted, so it stays the latest version of this subject");
    Ok(())
}

async fn find(client: &Client, source: &Source, subject: &str) -> Result<Option<Stored>, Unavailable> {
    let path = ["subjects", subject];
    let body = body(source);
    let query = [("deleted", "true")];
    let request =
        Request { method: Method::POST, path: &path, query: &query, body: Some(&body), refusals: LOOKUP_REFUSALS };
    Ok(if let Outcome::Done(stored) = client.send(&request).await? { Some(stored) } else { None })
}

/// Registers the schema. Returns the reason if the registry refuses it.
async fn add(client: &Client, source: &Source, subject: &str) -> Result<Option<String>, Unavailable> {
    let path = ["subjects", subject, "versions"];
    let body = body(source);
    let request =
        Request { method: Method::POST, path: &path, query: &[], body: Some(&body), refusals: WRITE_REFUSALS };
    Ok(match client.send::<IgnoredAny>(&request).await? {
        Outcome::Done(_) => None,
        Outcome::Refused(reason) => Some(reason),
        Outcome::Absent => Some("the registry responds with 404".to_owned()),
    })
}
