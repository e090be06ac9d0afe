//! Apicurio's global ids. Its Confluent API goes by content ids, so these come from its own API.

use reqwest::{Method, Url};
use serde::Deserialize;
use tracing::warn;

use super::client::{Client, Outcome, Request, Text, Unavailable, quoted};
use super::stored::Stored;
use crate::config::RegistryConfig;
use crate::metrics::Metrics;
use crate::schema::Reference;

const CONFLUENT_API: &str = "/apis/ccompat/";

/// Versions 2 and 3 both serve it.
const OWN_API: &str = "/apis/registry/v2";

/// The group whose artifacts are the subjects.
const DEFAULT_GROUP: &str = "default";

pub struct GlobalIds(Client);

/// The artifact that has a version with some global id.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    id: String,
    group_id: Option<String>,
    r#type: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ArtifactReference {
    name: String,
    group_id: Option<String>,
    artifact_id: String,
    version: Option<String>,
}

impl Artifact {
    pub fn is_subject(&self, name: &str) -> bool {
        is_default(self.group_id.as_deref()) && self.id == name
    }
}

impl ArtifactReference {
    fn into_reference(self) -> Result<Reference, String> {
        let version = self.version.and_then(|version| version.parse().ok());
        match version.filter(|_| is_default(self.group_id.as_deref())) {
            Some(version) => Ok(Reference { name: self.name, subject: self.artifact_id, version }),
            None => Err(format!("its reference {} is no numbered version in the default group", quoted(&self.name))),
        }
    }
}

impl GlobalIds {
    /// Returns `None` if the ids of the configured URLs are the ones that records have.
    pub fn new(config: &RegistryConfig, metrics: &Metrics) -> anyhow::Result<Option<Self>> {
        if !config.has_global_ids {
            return Ok(None);
        }
        let urls: Vec<_> = config.urls.iter().filter_map(own_api).collect();
        if urls.is_empty() {
            warn!("registry.url has no {CONFLUENT_API}, so weir takes the ids that it serves for global ids");
            return Ok(None);
        }
        Ok(Some(Self(Client::new(&RegistryConfig { urls, ..config.clone() }, metrics)?)))
    }

    /// Finds the artifact that has an id. A search tells an unknown id from a wrong URL, which a 404 would not.
    pub async fn artifact(&self, id: u32) -> Result<Option<Artifact>, Unavailable> {
        #[derive(Deserialize)]
        struct Found {
            artifacts: Vec<Artifact>,
        }
        let found: Option<Found> = self.0.get(&["search", "artifacts"], &[("globalId", &id.to_string())]).await?;
        let mut artifacts = found.map(|found| found.artifacts).unwrap_or_default();
        if artifacts.len() > 1 {
            return Err(Unavailable::because("the registry cannot search by global id".to_owned()));
        }
        Ok(artifacts.pop())
    }

    /// Fetches the schema that has an id, or the reason why weir cannot use it.
    pub async fn schema(&self, id: u32) -> Result<Option<Result<Stored, String>>, Unavailable> {
        let Some(artifact) = self.artifact(id).await? else { return Ok(None) };
        let key = id.to_string();
        // A disabled version is found by the search, but not served.
        let path = ["ids", "globalIds", &key];
        let request = Request { method: Method::GET, path: &path, query: &[], body: None, refusals: &[404] };
        let Outcome::Done(Text(text)) = self.0.send(&request).await? else { return Ok(None) };
        let references: Option<Vec<ArtifactReference>> =
            self.0.get(&["ids", "globalIds", &key, "references"], &[]).await?;
        let references: Result<_, _> =
            references.into_iter().flatten().map(ArtifactReference::into_reference).collect();
        Ok(Some(references.map(|references| Stored::new(artifact.r#type, text, references).with_id(Some(id)))))
    }

    /// Returns the global id of a subject's version, as the Confluent API has sent it.
    pub async fn of_version(&self, stored: &Stored) -> Result<u32, Unavailable> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Ids {
            global_id: u32,
            content_id: u32,
        }
        let unknown = || Unavailable::because("the registry gives a subject's version no global id".to_owned());
        let (subject, version) = stored.subject.as_deref().zip(stored.version).ok_or_else(unknown)?;
        let path = ["groups", DEFAULT_GROUP, "artifacts", subject, "versions", &version.to_string(), "meta"];
        let ids: Option<Ids> = self.0.get(&path, &[]).await?;
        // A version that was named by hand can have the number of another.
        let is_same = |ids: &Ids| stored.id == Some(ids.content_id) || stored.id == Some(ids.global_id);
        ids.filter(is_same).map(|ids| ids.global_id).ok_or_else(unknown)
    }
}

fn is_default(group: Option<&str>) -> bool {
    group.is_none_or(|group| group == DEFAULT_GROUP)
}

fn own_api(confluent_api: &Url) -> Option<Url> {
    let (root, _) = confluent_api.path().split_once(CONFLUENT_API)?;
    let mut url = confluent_api.clone();
    url.set_path(&format!("{root}{OWN_API}"));
    Some(url)
}
