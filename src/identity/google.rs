//! The token of Google's Managed Service for Apache Kafka, from the metadata server of GKE or Compute Engine.

use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::json;

use crate::document::values::Secret;
use crate::http::renewing::{Expiring, Fetching, Issuer};
use crate::http::tokens::read_grant;
use crate::http::transport::{Failure, Response};
use crate::http::workload::{Variables, request};

const HEADER: &str = r#"{"typ":"JWT","alg":"GOOG_OAUTH2_TOKEN"}"#;

pub struct MetadataServer {
    host: String,
    /// The principal of a pod that acts as no service account, and so has no address of its own.
    principal: Option<String>,
}

impl MetadataServer {
    pub fn new(variables: Variables) -> Self {
        Self {
            host: variables("GCE_METADATA_HOST").unwrap_or_else(|| "metadata.google.internal".to_owned()),
            principal: variables("GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL"),
        }
    }

    async fn get<T>(&self, name: &str, read: fn(&Response) -> Result<T, Failure>) -> Result<T, Failure> {
        let url = format!("http://{}/computeMetadata/v1/instance/service-accounts/default/{name}", self.host);
        request(&url, |client, url| client.get(url).header("Metadata-Flavor", "Google"), read).await
    }
}

impl Issuer<Secret> for MetadataServer {
    fn fetch(&self) -> Fetching<'_, Secret> {
        Box::pin(async move {
            let principal = match &self.principal {
                Some(principal) => principal.clone(),
                None => self.get("email", read_text).await?,
            };
            let sent_at = SystemTime::now();
            let (access_token, lifetime) = self.get("token", read_grant).await?;
            let now = sent_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
            let claims = json!({ "exp": now + lifetime.as_secs(), "iat": now, "scope": "kafka", "sub": principal });
            // It has the form of a JWT, with the access token in the place of a signature.
            let parts = [HEADER.to_owned(), claims.to_string(), access_token];
            let token = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
            Ok(Expiring { value: Secret(token), expires_at: sent_at + lifetime })
        })
    }
}

fn read_text(response: &Response) -> Result<String, Failure> {
    if !response.status.is_success() {
        return Err(Failure::from_status(response));
    }
    Ok(String::from_utf8_lossy(&response.body).trim().to_owned())
}
