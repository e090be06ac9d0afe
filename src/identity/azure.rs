//! Microsoft Entra Workload ID, which exchanges the token of a Kubernetes service account for one of its own.

use std::time::SystemTime;

use serde_json::Value;

use crate::document::values::Secret;
use crate::http::renewing::{Expiring, Fetching, Issuer};
use crate::http::tokens::read_grant;
use crate::http::transport::{Failure, Response, percent_encoded};
use crate::http::workload::{Variables, post_form, read_token_file, request};

/// The variables that AKS's webhook sets.
const VARIABLES: [&str; 4] =
    ["AZURE_AUTHORITY_HOST", "AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_FEDERATED_TOKEN_FILE"];

pub struct Entra {
    scope: String,
    /// The values of [`VARIABLES`].
    settings: [Option<String>; 4],
}

impl Entra {
    pub fn new(scope: String, variables: Variables) -> Self {
        Self { scope, settings: VARIABLES.map(variables) }
    }

    fn missing(&self) -> Failure {
        let unset = VARIABLES.iter().zip(&self.settings).filter(|(_, value)| value.is_none());
        let names = Vec::from_iter(unset.map(|(name, _)| *name)).join(", ");
        Failure::fatal(&format!("the environment lacks {names}; give the pod the label azure.workload.identity/use"))
    }
}

impl Issuer<Secret> for Entra {
    fn fetch(&self) -> Fetching<'_, Secret> {
        Box::pin(async move {
            let [Some(authority), Some(tenant), Some(client_id), Some(token_file)] = &self.settings else {
                return Err(self.missing());
            };
            let url = format!("{}/{}/oauth2/v2.0/token", authority.trim_end_matches('/'), percent_encoded(tenant));
            let assertion = read_token_file(token_file)?;
            let fields = [
                ("grant_type", "client_credentials"),
                ("client_id", client_id.as_str()),
                ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
                ("client_assertion", assertion.as_str()),
                ("scope", self.scope.as_str()),
            ];
            let sent_at = SystemTime::now();
            let read = |response: &Response| read_grant(response).map_err(|failure| with_code(failure, response));
            let (token, lifetime) = request(&url, |client, url| post_form(client, url, &fields), read).await?;
            Ok(Expiring { value: Secret(token), expires_at: sent_at + lifetime })
        })
    }
}

/// Adds the number under which Microsoft documents an error. Its description may quote the assertion.
fn with_code(mut failure: Failure, response: &Response) -> Failure {
    let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    if let Some(code) = body["error_codes"][0].as_u64() {
        failure.cause = format!("{}, AADSTS{code}", failure.cause);
    }
    failure
}
