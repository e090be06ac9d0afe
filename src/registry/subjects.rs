//! The requests by which `weir clean` lists and deletes subjects.

use reqwest::Method;
use serde::de::IgnoredAny;

use super::client::{Client, Outcome, Request, Unavailable};
use super::context::Subject;
use super::loader::Loader;
use crate::schema::SchemaRef;

/// The statuses that refuse a deletion. 422 is for a subject that others refer to, or that is read-only.
pub const REFUSALS: &[u16] = &[401, 403, 405, 409, 422];

pub async fn schema_ids(loader: &Loader, subject: &Subject) -> Result<Vec<Option<SchemaRef>>, Unavailable> {
    let versions = loader.client.get::<Vec<i32>>(&["subjects", &subject.request_name(), "versions"], &[]).await?;
    let mut ids = Vec::new();
    for version in versions.unwrap_or_default() {
        if let Some(stored) = loader.version(subject, &version.to_string(), &[]).await? {
            ids.push(loader.id_of(&stored).await?.map(SchemaRef::Id));
        }
    }
    Ok(ids)
}

pub async fn soft_delete(client: &Client, subject: &Subject) -> anyhow::Result<()> {
    let path = ["subjects", &subject.request_name()];
    let request = Request { method: Method::DELETE, path: &path, query: &[], body: None, refusals: REFUSALS };
    deleted(client.send(&request).await?)
}

/// Turns a refused deletion into an error. A subject that is absent counts as deleted.
pub fn deleted(outcome: Outcome<IgnoredAny>) -> anyhow::Result<()> {
    match outcome {
        Outcome::Done(_) | Outcome::Absent => Ok(()),
        Outcome::Refused(reason) => anyhow::bail!(reason),
    }
}
