//! Vault's transit engine as a key service.
//!
//! Vault writes a wrapped key as `vault:vN:BASE64`. Since each value carries it, weir stores it as four bytes of N and
//! the decoded rest.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::CONTENT_TYPE;
use reqwest::{StatusCode, Url};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::key_bytes::KeyBytes;
use super::service::{DataKey, KeyService, ResponseFuture, ServiceConfig, UnwrapResult, WrappedKey};
use crate::document::declare::{Keys, Kind, declare_table};
use crate::document::values::{Secret, duration, file_text, url};
use crate::document::{Item, Table};
use crate::http::transport::{self, Failure, Response, Trust};
use crate::tls::TlsConfig;

declare_table! {
    pub mod vault_keys {
        /// The Vault server.
        url: Text => Required("https://vault.example.com:8200"),
        /// The name of the transit key.
        key: Text => Required("cards"),
        /// Where the transit engine is mounted.
        mount: Text => Default("transit"),
        /// The Vault namespace.
        namespace: Text,
        /// How long one request may take.
        timeout: Scalar => Default("5s"),
        /// The longest that a data key is used without asking Vault again.
        cache_time: Scalar => Default("1h"),
        /// The Vault token.
        token: Text,
        /// A file that holds the token, in place of `token`. weir reloads when it changes.
        token_file: Text,
        /// Certificates for an https URL.
        tls: crate::tls::tls_keys::TABLE,
    }
}

const SERVER_KEYS: Keys = {
    use vault_keys::{namespace, timeout, tls, token, token_file, url};
    Keys { own: &[url, namespace, timeout, token, token_file, tls], included: &[] }
};

/// A table that names a server, and no key.
pub const SERVER_TABLE: Kind = Kind::Table(&SERVER_KEYS);

#[derive(Debug, Clone, PartialEq)]
pub struct VaultConfig {
    pub url: Url,
    pub mount: String,
    pub key: String,
    pub namespace: Option<String>,
    pub token: Secret,
    pub tls: TlsConfig,
    /// The timeout of one request.
    pub timeout: Duration,
    /// How long a data key is used without another request.
    pub cache_time: Duration,
}

impl ServiceConfig for VaultConfig {
    fn client(&self) -> Box<dyn KeyService> {
        Box::new(Vault { config: self.clone(), client: OnceCell::new() })
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn may_share_key(&self, other: &dyn Any) -> bool {
        other.downcast_ref::<Self>().is_some_and(|other| other.key.eq_ignore_ascii_case(&self.key))
    }
}

pub fn read_config(table: &Table) -> Option<Arc<dyn ServiceConfig>> {
    let server = read_server(table);
    let key = table.require(vault_keys::key).and_then(Item::name);
    let mount = table.value(vault_keys::mount, Item::text);
    let cache_time = table.value(vault_keys::cache_time, duration);
    Some(Arc::new(VaultConfig { mount, key: key?, cache_time, ..server? }))
}

/// Reads the keys of [`SERVER_TABLE`].
pub fn read_server(table: &Table) -> Option<VaultConfig> {
    let url = table.require(vault_keys::url).and_then(read_url);
    let namespace = table.get(vault_keys::namespace).and_then(Item::text);
    let timeout = table.value(vault_keys::timeout, duration);
    let token = read_token(table);
    let tls = TlsConfig::read(&table.section(vault_keys::tls));
    if table.has(vault_keys::tls) && url.as_ref()?.scheme() != "https" {
        return table.problem("`tls` is set, but the URL does not use it".to_owned(), "start the URL with https://");
    }
    Some(VaultConfig {
        url: url?,
        mount: String::new(),
        key: String::new(),
        namespace,
        token: token?,
        tls,
        timeout,
        cache_time: Duration::ZERO,
    })
}

fn read_url(item: Item) -> Option<Url> {
    match url(&item.text()?) {
        Ok(url) if url.authority().contains('@') => item.problem("the URL holds a login".to_owned(), "use token"),
        Ok(url) => Some(url),
        Err(message) => item.problem(message, "write it as in \"https://vault.example.com:8200\""),
    }
}

fn read_token(table: &Table) -> Option<Secret> {
    let (item, text) = match (table.get(vault_keys::token), table.get(vault_keys::token_file)) {
        (Some(item), None) => (item, item.text()?),
        (None, Some(item)) if item.text()?.starts_with("hvs.") => {
            return item.problem("this is a token, and not the path of a file".to_owned(), "give it as token");
        }
        (None, Some(item)) => (item, file_text(table, item)?),
        _ => return table.problem("Vault needs one token".to_owned(), "give either token or token_file"),
    };
    match text.trim() {
        token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => Some(Secret(token.into())),
        _ => item.problem("this is not a Vault token".to_owned(), "give the token alone, on one line"),
    }
}

struct Vault {
    config: VaultConfig,
    /// It is built for the first request, so that a failure to build it is an outage like any other.
    client: OnceCell<reqwest::Client>,
}

impl KeyService for Vault {
    fn generate_data_key(&self) -> ResponseFuture<'_, DataKey> {
        Box::pin(async move {
            let (response, body) = self.post(&["datakey", "plaintext"], json!({ "bits": 256 })).await?;
            if !response.status.is_success() {
                return Err(failure(&response));
            }
            let wrapped = body["data"]["ciphertext"].as_str().and_then(parse_wrapped_key);
            match (plaintext(&body["data"]), wrapped) {
                (Some(key), Some(wrapped)) => Ok(DataKey { key, wrapped }),
                _ => Err(Failure::fatal("its answer holds no data key of an AES-GCM or ChaCha20 transit key")),
            }
        })
    }

    /// Even one key is sent as a batch. Only there does Vault tell a refusal apart from a mistake of weir's, such as
    /// the name of a transit key that does not exist, which must make no record bad.
    fn unwrap_keys<'a>(&'a self, keys: &'a [WrappedKey]) -> ResponseFuture<'a, Vec<UnwrapResult>> {
        Box::pin(async move {
            let inputs: Vec<_> = keys.iter().map(|key| json!({ "ciphertext": format_wrapped_key(key) })).collect();
            let (response, body) = self.post(&["decrypt"], json!({ "batch_input": inputs })).await?;
            match (response.status, body["data"]["batch_results"].as_array()) {
                (StatusCode::OK | StatusCode::BAD_REQUEST, Some(results)) if results.len() == keys.len() => {
                    Ok(results.iter().map(unwrap_result).collect())
                }
                (StatusCode::OK, _) => Err(Failure::fatal("its answer is not Vault's")),
                _ => Err(failure(&response)),
            }
        })
    }

    fn max_keys_per_request(&self) -> usize {
        256
    }

    fn may_be_wrapped_key(&self, bytes: &[u8]) -> bool {
        has_wrapped_key_length(bytes)
    }

    fn master_key_version(&self, wrapped: &[u8]) -> u32 {
        wrapped.first_chunk().map_or(0, |version| u32::from_be_bytes(*version))
    }

    fn cache_time(&self) -> Duration {
        self.config.cache_time
    }

    fn redacted_url(&self) -> String {
        transport::redacted(&self.config.url)
    }
}

impl Vault {
    async fn client(&self) -> Result<&reqwest::Client, Failure> {
        let VaultConfig { url, tls, timeout, .. } = &self.config;
        let build = async || transport::client(tls, *timeout, std::slice::from_ref(url), Trust::OnlyConfigured);
        self.client.get_or_try_init(build).await.map_err(|error| Failure::fatal(&format!("{error:#}")))
    }

    /// Sends a request for an operation on the transit key. Returns the response, and its body as JSON or else null.
    async fn post(&self, operation: &[&str], body: Value) -> Result<(Response, Value), Failure> {
        let VaultConfig { url, mount, key, namespace, token, .. } = &self.config;
        let mut url = url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            let mount = mount.split('/').filter(|segment| !segment.is_empty());
            segments.pop_if_empty().push("v1").extend(mount).extend(operation).push(key);
        }
        let client = self.client().await?;
        let mut request = (client.post(url).bearer_auth(&token.0))
            .header(CONTENT_TYPE, "application/json")
            // An agent or proxy may be set to require this header.
            .header("X-Vault-Request", "true");
        if let Some(namespace) = namespace {
            request = request.header("X-Vault-Namespace", namespace);
        }
        let response = transport::exchange(request.body(body.to_string())).await?;
        let json = serde_json::from_slice(&response.body).unwrap_or_default();
        Ok((response, json))
    }
}

/// Sends one request for an operation on the transit key, and returns a member of the response's data.
pub async fn transit(config: &VaultConfig, operation: &str, body: Value, member: &str) -> Result<String, Failure> {
    let (response, body) = Vault { config: config.clone(), client: OnceCell::new() }.post(&[operation], body).await?;
    if !response.status.is_success() {
        return Err(failure(&response));
    }
    body["data"][member].as_str().map(str::to_owned).ok_or_else(|| Failure::fatal("its answer is not Vault's"))
}

/// A wrapped key consists of the version, a nonce of 12 to 24 bytes, the key and a tag.
fn has_wrapped_key_length(bytes: &[u8]) -> bool {
    (4 + 12 + 32 + 16..=4 + 24 + 32 + 16).contains(&bytes.len())
}

fn parse_wrapped_key(text: &str) -> Option<WrappedKey> {
    let (version, rest) = text.strip_prefix("vault:v")?.split_once(':')?;
    let mut wrapped = version.parse::<u32>().ok()?.to_be_bytes().to_vec();
    wrapped.extend(BASE64_STANDARD.decode(rest).ok()?);
    has_wrapped_key_length(&wrapped).then(|| wrapped.into())
}

fn format_wrapped_key(wrapped: &[u8]) -> Option<String> {
    let (version, rest) = wrapped.split_first_chunk()?;
    Some(format!("vault:v{}:{}", u32::from_be_bytes(*version), BASE64_STANDARD.encode(rest)))
}

fn plaintext(data: &Value) -> Option<KeyBytes> {
    KeyBytes::parse(data["plaintext"].as_str()?)
}

/// Reads one item of `batch_results`. Vault gives an item's error as text alone, with no code.
fn unwrap_result(item: &Value) -> UnwrapResult {
    const REFUSALS: [&str; 3] = ["message authentication failed", "invalid ciphertext", "too old"];
    match item["error"].as_str().filter(|error| !error.is_empty()) {
        None => plaintext(item).map_or(UnwrapResult::Refused, UnwrapResult::Key),
        Some(error) if error.contains("too new") => UnwrapResult::TooNew,
        Some(error) if REFUSALS.iter().any(|refusal| error.contains(refusal)) => UnwrapResult::Refused,
        // OpenBao has such an error for a transit key that is soft-deleted.
        Some(_) => UnwrapResult::Failed(Failure::fatal("it cannot use the transit key, which may be soft-deleted")),
    }
}

fn failure(response: &Response) -> Failure {
    let mut failure = Failure::from_status(response);
    failure.cause.push_str(match response.status.as_u16() {
        400 => "; the transit key may be missing, or not made for encryption",
        403 => "; the token has expired, or its policy does not allow this",
        404 => "; no transit engine is mounted there",
        503 => "; it may be sealed",
        _ => "",
    });
    failure
}
