//! Lists a schema under a second subject, with its references, metadata and rules.

use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use tracing::{info, warn};

use super::client::{Client, Outcome, Request, Unavailable};
use super::context::Subject;
use super::register::disable_compatibility_check;
use crate::schema::SchemaRef;

/// The members of a schema that make up its identity.
const MEMBERS: [&str; 5] = ["schema", "schemaType", "references", "metadata", "ruleSet"];

/// A registry that takes no writes at all refuses too.
const REFUSALS: &[u16] = &[400, 401, 403, 404, 405, 409, 422, 501];

/// Adds a schema to a subject of weir's own, unless that has it. A refusal only gets a warning, as most readers find
/// the schema by its id.
pub async fn copy(client: &Client, schema: SchemaRef, subject: &Subject) -> Result<(), Unavailable> {
    let name = subject.request_name();
    let kind = if matches!(schema, SchemaRef::Id(_)) { "ids" } else { "guids" };
    let stored: Option<Map<String, Value>> =
        client.get(&["schemas", kind, &schema.to_string()], &[("subject", &name)]).await?;
    let Some(mut stored) = stored else { return Ok(()) };
    stored.retain(|member, value| MEMBERS.contains(&member.as_str()) && !value.is_null());
    let body = Value::Object(stored);
    let post = async |path: &[&str]| {
        let request = Request { method: Method::POST, path, query: &[], body: Some(&body), refusals: REFUSALS };
        client.send::<IgnoredAny>(&request).await
    };
    if let Outcome::Done(_) = post(&["subjects", &name]).await? {
        return Ok(());
    }
    let mut outcome = post(&["subjects", &name, "versions"]).await?;
    // Consumers meet a topic's schemas in any order, so a later one need not be compatible with the last.
    if matches!(outcome, Outcome::Refused(_))
        && matches!(disable_compatibility_check(client, &name).await, Ok(Outcome::Done(_)))
    {
        outcome = post(&["subjects", &name, "versions"]).await?;
    }
    match outcome {
        Outcome::Done(_) => info!(subject = name, %schema, "registered a schema"),
        Outcome::Refused(reason) => warn!(subject = name, reason, "the view's subject refuses its topic's schema"),
        Outcome::Absent => warn!(subject = name, "the view's subject cannot be written"),
    }
    Ok(())
}
