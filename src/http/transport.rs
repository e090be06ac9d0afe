//! Sends one HTTP request and reads its response.

use std::time::{Duration, SystemTime};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::RETRY_AFTER;
use reqwest::{Certificate, Identity, RequestBuilder, StatusCode, Url};

use crate::tls::{TlsConfig, crypto_provider};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The largest response body. Registries keep schemas in Kafka records, which have 1 MB unless that is raised.
const MAX_BODY: usize = 16 << 20;

/// A longer `Retry-After` is taken for a mistake.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);

pub struct Response {
    pub status: StatusCode,
    pub body: Vec<u8>,
    retry_after: Option<Duration>,
}

/// The reason why a request got no usable response. The cause quotes no body, as that might echo a secret.
#[derive(Debug, Clone)]
pub struct Failure {
    pub cause: String,
    pub kind: FailureKind,
    /// The pause that the server requests.
    pub retry_after: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// A retry may succeed.
    Retriable,
    /// The server has no such path.
    NotFound,
    /// The credentials lack the right to this one resource.
    Forbidden,
    /// A retry would fail in the same way.
    Fatal,
}

impl Failure {
    pub fn fatal(cause: &str) -> Self {
        Self { cause: cause.to_owned(), kind: FailureKind::Fatal, retry_after: None }
    }

    pub fn from_status(&Response { status, retry_after, .. }: &Response) -> Self {
        let kind = match status.as_u16() {
            408 | 429 | 500 | 502 | 503 | 504 => FailureKind::Retriable,
            403 => FailureKind::Forbidden,
            404 => FailureKind::NotFound,
            _ => FailureKind::Fatal,
        };
        let hint = if status.is_redirection() { ", and weir follows no redirect" } else { "" };
        Self { cause: format!("it answers {status}{hint}"), kind, retry_after }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let kind = if error.is_builder() { FailureKind::Fatal } else { FailureKind::Retriable };
        Self { cause: format!("{:#}", anyhow::Error::from(error.without_url())), kind, retry_after: None }
    }
}

/// The certificate authorities that a client trusts when the config has a `ca_file`.
#[derive(Clone, Copy)]
pub enum Trust {
    OnlyConfigured,
    SystemToo,
}

pub fn client(tls: &TlsConfig, timeout: Duration, urls: &[Url], trust: Trust) -> anyhow::Result<reqwest::Client> {
    // reqwest takes the process's provider, which this installs.
    crypto_provider();
    let mut builder = reqwest::Client::builder()
        .timeout(timeout)
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy();
    if urls.iter().all(|url| url.scheme() == "http") {
        // A minimal image has no root certificates, and plain HTTP needs none.
        return Ok(builder.tls_certs_only([]).build()?);
    }
    let TlsConfig { roots, identity } = tls;
    if let Some(roots) = roots {
        let roots = Certificate::from_pem_bundle(roots.0.as_bytes())?;
        builder = match trust {
            Trust::OnlyConfigured => builder.tls_certs_only(roots),
            Trust::SystemToo => builder.tls_certs_merge(roots),
        };
    }
    if let Some(identity) = identity {
        builder = builder.identity(Identity::from_pem(format!("{}\n{}", identity.chain.0, identity.key.0).as_bytes())?);
    }
    Ok(builder.build()?)
}

pub async fn exchange(request: RequestBuilder) -> Result<Response, Failure> {
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_BODY {
            return Err(Failure::fatal("its answer is over 16 MiB"));
        }
        body.extend_from_slice(&chunk);
    }
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| parse_retry_after(value.to_str().ok()?));
    Ok(Response { status: response.status(), body, retry_after })
}

/// Parses `Retry-After`, for which RFC 9110 allows seconds or a date.
fn parse_retry_after(value: &str) -> Option<Duration> {
    let until = |date| httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::now()).ok();
    let pause = value.parse().ok().map(Duration::from_secs).or_else(|| until(value))?;
    Some(pause.min(LONGEST_RETRY_AFTER))
}

/// Encodes all but the unreserved characters of RFC 3986.
pub fn percent_encoded(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Encodes a query, or the body of a form.
pub fn form(fields: &[(&str, &str)]) -> String {
    Vec::from_iter(fields.iter().map(|(name, value)| format!("{name}={}", percent_encoded(value)))).join("&")
}

/// Formats a URL for a message. It leaves out the query, which may hold a key.
pub fn redacted(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
