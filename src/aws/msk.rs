//! The token of Amazon MSK's IAM login.
//!
//! It goes by OAUTHBEARER, which brokers with IAM offer beside `AWS_MSK_IAM`, and which librdkafka has too.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::credentials::{CredentialProvider, Credentials};
use super::sigv4::Signer;
use crate::document::values::Secret;
use crate::http::renewing::Expiring;
use crate::http::transport::Failure;

const LIFETIME: Duration = Duration::from_secs(900);

/// Signs a new token. It lasts no longer than its credentials.
pub async fn token(provider: &CredentialProvider, region: &str) -> Result<Expiring<Secret>, Failure> {
    let credentials = provider.current().await?;
    let now = SystemTime::now();
    Ok(Expiring {
        value: sign(&credentials.value, region, now),
        expires_at: credentials.expires_at.min(now + LIFETIME),
    })
}

pub(super) fn sign(credentials: &Credentials, region: &str, now: SystemTime) -> Secret {
    let signer = Signer::new(credentials, "kafka-cluster", region, now);
    let url = signer.presign(&format!("kafka.{region}.amazonaws.com"), "kafka-cluster:Connect", LIFETIME);
    Secret(BASE64_URL_SAFE_NO_PAD.encode(format!("{url}&User-Agent=weir%2F{}", env!("CARGO_PKG_VERSION"))))
}

/// Returns the region in a broker's `host:port`. It is read from the end, as a cluster's own name can hold another.
pub fn region_of(address: &str) -> Option<&str> {
    let host = address.rsplit_once(':')?.0.trim_end_matches('.');
    let name = host.strip_suffix(".amazonaws.com").or_else(|| host.strip_suffix(".amazonaws.com.cn"))?;
    let mut labels = name.rsplit('.');
    let region = labels.next()?;
    labels.next()?.starts_with("kafka").then_some(region)
}
