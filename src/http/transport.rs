//! One HTTP exchange.

use std::time::{Duration, SystemTime};

use reqwest::header::RETRY_AFTER;
use reqwest::{Certificate, Identity, RequestBuilder, StatusCode, Url};

use crate::tls::{TlsConfig, crypto_provider};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Registries keep schemas in Kafka records, of 1 MB unless raised.
const MAX_BODY: usize = 16 << 20;

/// A longer `Retry-After` is taken for a mistake.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);

pub struct Response {
    pub status: StatusCode,
    pub body: Vec<u8>,
    retry_after: Option<Duration>,
}

/// Why one exchange gave no answer. The cause quotes no body, as that might echo a secret.
#[derive(Debug, Clone)]
pub struct Failure {
    pub cause: String,
    pub kind: FailureKind,
    /// The pause that the server asks for.
    pub retry_after: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// Another try may go better.
    Passing,
    /// The server has no such path.
    Unserved,
    /// The login lacks the right to this one resource.
    Forbidden,
    Lasting,
}

impl Failure {
    pub fn lasting(cause: &str) -> Self {
        Self { cause: cause.to_owned(), kind: FailureKind::Lasting, retry_after: None }
    }

    pub fn status(&Response { status, retry_after, .. }: &Response) -> Self {
        let kind = match status.as_u16() {
            408 | 429 | 500 | 502 | 503 | 504 => FailureKind::Passing,
            403 => FailureKind::Forbidden,
            404 => FailureKind::Unserved,
            _ => FailureKind::Lasting,
        };
        let hint = if status.is_redirection() { ", and weir follows no redirect" } else { "" };
        Self { cause: format!("it answers {status}{hint}"), kind, retry_after }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let kind = if error.is_builder() { FailureKind::Lasting } else { FailureKind::Passing };
        Self { cause: format!("{:#}", anyhow::Error::from(error.without_url())), kind, retry_after: None }
    }
}

/// Whom a client trusts when the config has a `ca_file`.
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
    let (mut response, mut body) = (request.send().await?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_BODY {
            return Err(Failure::lasting("its answer is over 16 MiB"));
        }
        body.extend_from_slice(&chunk);
    }
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
    Ok(Response { status: response.status(), body, retry_after })
}

/// RFC 9110 allows seconds or a date.
fn retry_after(value: &str) -> Option<Duration> {
    let until = |date| httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::now()).ok();
    let pause = value.parse().ok().map(Duration::from_secs).or_else(|| until(value))?;
    Some(pause.min(LONGEST_RETRY_AFTER))
}

/// Without the query, which may hold a key.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
