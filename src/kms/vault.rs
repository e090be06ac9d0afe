//! Calls to Vault's transit engine.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};

use crate::http::transport::{self, Failure, Response, Trust};
use crate::kms::config::{KeyBytes, VaultConfig};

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

/// The version of the transit key that a key is wrapped under.
pub fn version(wrapped: &[u8]) -> u32 {
    wrapped.first_chunk().map_or(0, |version| u32::from_be_bytes(*version))
}

/// What Vault makes of one wrapped key.
pub enum Unwrapped {
    Key(KeyBytes),
    /// It is forged, or its version is retired.
    Refused,
    /// The node that answers has no such version. A standby may not have seen a rotation yet.
    TooNew,
    /// Any other error says nothing about the key, as OpenBao's for a transit key that is soft-deleted.
    Failed,
}

impl Unwrapped {
    /// Vault gives an item's error as text alone.
    fn of(item: &Value) -> Self {
        const REFUSALS: [&str; 3] = ["message authentication failed", "invalid ciphertext", "too old"];
        match item["error"].as_str().filter(|error| !error.is_empty()) {
            None => plaintext(item).map_or(Self::Refused, Self::Key),
            Some(error) if error.contains("too new") => Self::TooNew,
            Some(error) if REFUSALS.iter().any(|refusal| error.contains(refusal)) => Self::Refused,
            Some(_) => Self::Failed,
        }
    }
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
        let (response, answer) = self.post(&["datakey", "plaintext"], json!({ "bits": 256 })).await?;
        if !response.status.is_success() {
            return Err(failure(&response));
        }
        let made = answer["data"]["ciphertext"].as_str().and_then(packed).zip(plaintext(&answer["data"]));
        made.ok_or_else(|| Failure::lasting("its answer holds no data key of an AES-GCM or ChaCha20 transit key"))
    }

    /// Unwraps each key. Only in a batch does Vault tell a refusal apart from a mistake of weir's, such as
    /// the name of a transit key that is not there, which must make no record bad.
    pub async fn unwrap(&self, keys: &[Wrapped]) -> Result<Vec<Unwrapped>, Failure> {
        let inputs: Vec<_> = keys.iter().map(|wrapped| json!({ "ciphertext": spelt(wrapped) })).collect();
        let (response, answer) = self.post(&["decrypt"], json!({ "batch_input": inputs })).await?;
        match (response.status, answer["data"]["batch_results"].as_array()) {
            (StatusCode::OK | StatusCode::BAD_REQUEST, Some(results)) if results.len() == keys.len() => {
                Ok(results.iter().map(Unwrapped::of).collect())
            }
            (StatusCode::OK, _) => Err(Failure::lasting("its answer is not Vault's")),
            _ => Err(failure(&response)),
        }
    }

    async fn post(&self, operation: &[&str], body: Value) -> Result<(Response, Value), Failure> {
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
        let response = transport::exchange(request.body(body.to_string())).await?;
        let answer = serde_json::from_slice(&response.body).unwrap_or_default();
        Ok((response, answer))
    }
}

fn failure(response: &Response) -> Failure {
    let mut failure = Failure::status(response);
    failure.cause.push_str(match response.status.as_u16() {
        400 => "; the transit key may be missing, or not made for encryption",
        403 => "; the token has expired, or its policy does not allow this",
        404 => "; no transit engine is mounted there",
        503 => "; it may be sealed",
        _ => "",
    });
    failure
}
