//! Calls to Vault's transit engine.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};

use crate::config::keys::{KeyBytes, VaultConfig};
use crate::http::transport::{self, Failure, Trust};

/// Vault's `vault:vN:BASE64` as four bytes of N and the decoded rest, since each value carries it.
pub type Wrapped = Arc<[u8]>;

/// The version, a nonce of 12 to 24 bytes, the key and a tag. Nothing else is worth a request.
pub fn may_be_wrapped_key(bytes: &[u8]) -> bool {
    (4 + 12 + 32 + 16..=4 + 24 + 32 + 16).contains(&bytes.len())
}

fn packed(text: &str) -> Option<Wrapped> {
    let (version, rest) = text.strip_prefix("vault:v")?.split_once(':')?;
    let packed = [&version.parse::<u32>().ok()?.to_be_bytes()[..], &BASE64_STANDARD.decode(rest).ok()?].concat();
    may_be_wrapped_key(&packed).then(|| packed.into())
}

fn spelt(wrapped: &[u8]) -> Option<String> {
    let (version, rest) = wrapped.split_first_chunk()?;
    Some(format!("vault:v{}:{}", u32::from_be_bytes(*version), BASE64_STANDARD.encode(rest)))
}

fn plaintext(answer: &Value) -> Option<KeyBytes> {
    KeyBytes::parse(answer["plaintext"].as_str()?)
}

pub struct Vault {
    client: reqwest::Client,
    config: VaultConfig,
}

impl Vault {
    pub fn new(config: &VaultConfig) -> Result<Self, Failure> {
        let urls = std::slice::from_ref(&config.url);
        let client = transport::client(&config.tls, config.timeout, urls, Trust::OnlyConfigured);
        Ok(Self { client: client.map_err(|error| Failure::lasting(&format!("{error:#}")))?, config: config.clone() })
    }

    pub async fn new_data_key(&self) -> Result<(Wrapped, KeyBytes), Failure> {
        let (status, answer) = self.post(&["datakey", "plaintext"], json!({ "bits": 256 })).await?;
        if !status.is_success() {
            return Err(failure(status));
        }
        let made = answer["data"]["ciphertext"].as_str().and_then(packed).zip(plaintext(&answer["data"]));
        made.ok_or_else(|| Failure::lasting("its answer holds no data key of an AES-GCM or ChaCha20 transit key"))
    }

    /// `None` for each that Vault has tried and refuses. Only in a batch does it tell that apart from a
    /// mistake of weir's, such as the name of a key that is not there, which must make no record bad.
    pub async fn unwrap(&self, keys: &[Wrapped]) -> Result<Vec<Option<KeyBytes>>, Failure> {
        let inputs: Vec<_> = keys.iter().map(|wrapped| json!({ "ciphertext": spelt(wrapped) })).collect();
        let (status, answer) = self.post(&["decrypt"], json!({ "batch_input": inputs })).await?;
        match (status, answer["data"]["batch_results"].as_array()) {
            (StatusCode::OK | StatusCode::BAD_REQUEST, Some(results)) if results.len() == keys.len() => {
                Ok(results.iter().map(plaintext).collect())
            }
            (StatusCode::OK, _) => Err(Failure::lasting("its answer is not Vault's")),
            _ => Err(failure(status)),
        }
    }

    async fn post(&self, operation: &[&str], body: Value) -> Result<(StatusCode, Value), Failure> {
        let VaultConfig { url, mount, key, namespace, token, .. } = &self.config;
        let mut url = url.clone();
        if let Ok(mut parts) = url.path_segments_mut() {
            let mount = mount.split('/').filter(|part| !part.is_empty());
            parts.pop_if_empty().push("v1").extend(mount).extend(operation).push(key);
        }
        let mut request = (self.client.post(url).bearer_auth(&token.0))
            .header(CONTENT_TYPE, "application/json")
            // An agent or proxy may be set to insist on it.
            .header("X-Vault-Request", "true");
        if let Some(namespace) = namespace {
            request = request.header("X-Vault-Namespace", namespace);
        }
        let (status, body) = transport::exchange(request.body(body.to_string())).await?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }
}

fn failure(status: StatusCode) -> Failure {
    let mut failure = Failure::status(status);
    failure.cause.push_str(match status.as_u16() {
        400 => "; the transit key may be missing, or not made for encryption",
        403 => "; the token has expired, or its policy does not allow this",
        404 => "; no transit engine is mounted there",
        503 => "; it may be sealed",
        _ => "",
    });
    failure
}
