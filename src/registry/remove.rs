//! What `weir clean` asks of the registry.

use reqwest::Method;
use serde::de::IgnoredAny;

use super::Registry;
use super::http::{Call, Outcome, Unavailable};

/// 422 is for a subject that others refer to, or that is read-only.
const REFUSALS: &[u16] = &[401, 403, 405, 409, 422];

impl Registry {
    /// The ids of a subject's versions, past the cache. None if there is no such subject.
    pub async fn ids_under(&self, subject: &str) -> Result<Vec<Option<u32>>, Unavailable> {
        let (subject, mut ids) = (self.0.context.subject(subject), Vec::new());
        let versions = self.0.http.get::<Vec<i32>>(&["subjects", &subject.spelled(), "versions"], &[]).await?;
        for version in versions.unwrap_or_default() {
            ids.extend(self.0.version(&subject, &version.to_string(), &[]).await?.map(|stored| stored.id));
        }
        Ok(ids)
    }

    /// A soft delete, after which the registry still serves the schemas by their ids.
    pub async fn delete_subject(&self, subject: &str) -> anyhow::Result<()> {
        let path = ["subjects", &self.0.context.subject(subject).spelled()];
        let call = Call { method: Method::DELETE, path: &path, query: &[], body: None, refusals: REFUSALS };
        match self.0.http.call::<IgnoredAny>(&call).await? {
            Outcome::Done(_) | Outcome::Absent => Ok(()),
            Outcome::Refused(reason) => anyhow::bail!(reason),
        }
    }
}
