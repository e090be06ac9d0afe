//! Tokens for weir's own Kafka login, from the identity that a cloud gives to its pod.

mod azure;
mod google;

#[cfg(test)]
mod tests;

use std::fmt;

use crate::aws::{self, CredentialProvider, CredentialSource};
use crate::document::values::Secret;
use crate::http::renewing::{Expiring, Renewing};
use crate::http::transport::Failure;
use crate::http::workload::Variables;

pub const AWS_MSK_IAM: &str = "AWS_MSK_IAM";

/// A source of OAUTHBEARER tokens. It contacts nothing until a token is needed.
pub enum WorkloadIdentity {
    Aws { region: String, credentials: CredentialProvider },
    Azure(Renewing<Secret>),
    Google(Renewing<Secret>),
}

impl WorkloadIdentity {
    pub fn aws(region: String, credentials: CredentialSource) -> Self {
        Self::Aws { region, credentials: CredentialProvider::new(credentials) }
    }

    pub fn azure(scope: String, variables: Variables) -> Self {
        Self::Azure(Renewing::new("Azure token", azure::Entra::new(scope, variables)))
    }

    pub fn google(variables: Variables) -> Self {
        Self::Google(Renewing::new("Google token", google::MetadataServer::new(variables)))
    }

    /// Returns a token that has not expired. It needs no runtime.
    pub async fn token(&self) -> Result<Expiring<Secret>, Failure> {
        match self {
            Self::Aws { region, credentials } => aws::msk::token(credentials, region).await,
            Self::Azure(tokens) | Self::Google(tokens) => tokens.current().await,
        }
    }

    /// Returns what to check if a broker refuses a token.
    pub fn remedy(&self) -> String {
        match self {
            Self::Aws { region, .. } => {
                format!("check that the cluster is in {region}, and that weir's role has kafka-cluster:Connect on it")
            }
            Self::Azure(_) => "check the scope, and the roles of the pod's identity".to_owned(),
            Self::Google(_) => "check that the pod's account has roles/managedkafka.client".to_owned(),
        }
    }
}

impl fmt::Debug for WorkloadIdentity {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Aws { region, .. } => write!(formatter, "Aws({region})"),
            Self::Azure(_) => formatter.write_str("Azure"),
            Self::Google(_) => formatter.write_str("Google"),
        }
    }
}
