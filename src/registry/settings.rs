//! The rules and tags that a subject's next version would inherit from its settings and from its last version.

use reqwest::Method;
use serde::Deserialize;

use super::client::{Outcome, Request, Unavailable};
use super::context::Subject;
use super::loader::Loader;
use super::stored::{Metadata, Stored};
use crate::schema::rules::RuleSet;

/// Credentials that may not read settings, or a registry that has none, leave their rules unknown.
const SETTINGS_REFUSALS: &[u16] = &[401, 403, 404, 405];

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    default_rule_set: Option<RuleSet>,
    override_rule_set: Option<RuleSet>,
    default_metadata: Option<Metadata>,
    override_metadata: Option<Metadata>,
}

/// Returns `new` with the rules and tags that it would get as the subject's next version.
pub async fn inherit(loader: &Loader, mut new: Stored, subject: &Subject) -> Result<Stored, Unavailable> {
    let previous = loader.version(subject, "latest", &[]).await?.unwrap_or_default();
    let settings = fetch_settings(loader, subject).await?;
    let rule_sets = [settings.default_rule_set, new.rule_set.or(previous.rule_set), settings.override_rule_set];
    new.rule_set = rule_sets.into_iter().flatten().reduce(RuleSet::merged);
    let metadata = [settings.default_metadata, previous.metadata, settings.override_metadata];
    let tags = metadata.into_iter().flatten().filter_map(|metadata| metadata.tags).flatten();
    new.metadata = Some(Metadata { tags: Some(tags.collect()), properties: None });
    Ok(new)
}

async fn fetch_settings(loader: &Loader, subject: &Subject) -> Result<Settings, Unavailable> {
    let name = subject.request_name();
    let own = (&["config", &name][..], &[("defaultToGlobal", "true")][..]);
    for (path, query) in [own, (&["config"], &[])] {
        let request = Request { method: Method::GET, path, query, body: None, refusals: SETTINGS_REFUSALS };
        if let Outcome::Done(settings) = loader.client.send(&request).await? {
            return Ok(settings);
        }
    }
    Ok(Settings::default())
}
