//! Sends requests to the registry: it authenticates, tries the next URL when one fails, and retries when all do.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::{Histogram, IntCounter};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::aws::glue::GlueConfig;
use crate::aws::{self, ErrorResponse};
use crate::config::{RegistryAuth, RegistryConfig};
use crate::http::backoff::Backoff;
use crate::http::tokens::Tokens;
use crate::http::transport::{self, Failure, FailureKind, Response, Trust};
use crate::kms::kek::KekServices;
use crate::metrics::Metrics;

const MAX_REQUESTS: usize = 16;

/// A request waits out a pause of up to this length. During a longer one it fails at once.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// The most characters that are quoted from a response. Confluent's refusals quote the whole of the older schema.
const MAX_QUOTED: usize = 400;

/// The reason why the registry gave no result. It says nothing about the schema, so it never makes a record bad.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct Unavailable {
    cause: String,
    pub(super) scope: Scope,
}

/// The extent of a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// The registry as a whole is failing.
    Registry,
    /// Every URL said that it has no such path.
    NotFound,
    /// Every URL responded 403.
    Forbidden,
    /// Every URL responded 403 for a schema's own id or GUID.
    ForbiddenId,
    /// Only this lookup has failed.
    Lookup,
}

impl Unavailable {
    pub(super) fn because(cause: String) -> Self {
        Self { cause, scope: Scope::Lookup }
    }

    pub(super) fn is_not_found(&self) -> bool {
        self.scope == Scope::NotFound
    }
}

pub struct Request<'a> {
    pub method: Method,
    /// The parts of the path, or for Glue the operation.
    pub path: &'a [&'a str],
    pub query: &'a [(&'a str, &'a str)],
    pub body: Option<&'a Value>,
    /// The statuses that are the registry's verdict on this request. Other errors are an outage.
    pub refusals: &'a [u16],
}

pub enum Outcome<T> {
    Done(T),
    /// The registry says that there is no such subject, version or schema.
    Absent,
    Refused(String),
}

/// What a successful response holds.
pub trait Body: Sized {
    fn parse(bytes: &[u8]) -> Option<Self>;
}

impl<T: DeserializeOwned> Body for T {
    fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }
}

/// A body that need not be JSON.
pub struct Text(pub String);

impl Body for Text {
    fn parse(bytes: &[u8]) -> Option<Self> {
        str::from_utf8(bytes).ok().map(|text| Self(text.to_owned()))
    }
}

/// The backoff of one URL, which all requests share.
#[derive(Clone, Default)]
struct UrlState {
    backoff: Backoff,
    /// The cause of the failure that began the backoff.
    cause: String,
}

pub struct Client {
    http: reqwest::Client,
    config: RegistryConfig,
    tokens: Option<Tokens>,
    glue: Option<aws::Service>,
    /// The index of the URL that responded last.
    preferred: AtomicUsize,
    url_states: Mutex<Vec<UrlState>>,
    permits: Semaphore,
    found: IntCounter,
    unknown: IntCounter,
    refused: IntCounter,
    failed: IntCounter,
    time: Histogram,
}

impl Client {
    pub fn new(config: &RegistryConfig, metrics: &Metrics) -> anyhow::Result<Self> {
        let counter = |outcome| metrics.registry_requests.with_label_values(&[outcome]);
        Ok(Self {
            http: transport::client(&config.tls, config.timeout, &config.urls, Trust::OnlyConfigured)?,
            config: config.clone(),
            tokens: match &config.auth {
                RegistryAuth::OAuth(oauth) => Some(Tokens::new(oauth, &config.tls, config.timeout)?),
                _ => None,
            },
            glue: config.glue.as_ref().map(|glue| aws::Service::new(&glue.aws)),
            preferred: AtomicUsize::new(0),
            url_states: Mutex::new(vec![UrlState::default(); config.urls.len()]),
            permits: Semaphore::new(MAX_REQUESTS),
            found: counter("found"),
            unknown: counter("unknown"),
            refused: counter("refused"),
            failed: counter("failed"),
            time: metrics.registry_time.with_label_values::<&str>(&[]),
        })
    }

    pub fn auth(&self) -> &RegistryAuth {
        &self.config.auth
    }

    pub fn kek_services(&self) -> &KekServices {
        &self.config.kms
    }

    pub fn glue(&self) -> Option<&GlueConfig> {
        self.config.glue.as_ref()
    }

    /// Sends a GET. Returns `None` if the registry says that there is no such subject, version or schema.
    pub async fn get<T: Body>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Option<T>, Unavailable> {
        let outcome = self.send(&Request { method: Method::GET, path, query, body: None, refusals: &[] }).await?;
        Ok(if let Outcome::Done(value) = outcome { Some(value) } else { None })
    }

    /// Sends a request, with retries. Writes are retried too, since each that weir makes is idempotent.
    pub async fn send<T: Body>(&self, request: &Request<'_>) -> Result<Outcome<T>, Unavailable> {
        let mut retries = 0;
        loop {
            let failures = match self.try_each_url(request).await {
                Ok(outcome) => return Ok(outcome),
                Err(failures) => failures,
            };
            let all_are = |kind| failures.iter().all(|failure| failure.kind == kind);
            if retries == self.config.retries || failures.iter().all(|failure| failure.kind != FailureKind::Retriable) {
                let scope = if all_are(FailureKind::NotFound) {
                    Scope::NotFound
                } else if all_are(FailureKind::Forbidden) {
                    Scope::Forbidden
                } else {
                    Scope::Registry
                };
                let causes: Vec<_> = failures.into_iter().map(|failure| failure.cause).collect();
                return Err(Unavailable { cause: causes.join("; "), scope });
            }
            retries += 1;
        }
    }

    async fn try_each_url<T: Body>(&self, request: &Request<'_>) -> Result<Outcome<T>, Vec<Failure>> {
        let _permit = self.permits.acquire().await;
        let shortest_pause = || self.url_states.lock().iter().map(|state| state.backoff.remaining()).min();
        while let Some(pause) = shortest_pause().filter(|pause| !pause.is_zero() && *pause <= LONGEST_WAIT) {
            tokio::time::sleep(pause).await;
        }
        let urls = &self.config.urls;
        let first = self.preferred.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        for index in (0..urls.len()).map(|tried| (first + tried) % urls.len()) {
            match self.try_url(index, request).await {
                Ok(outcome) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(outcome);
                }
                Err(failure) => {
                    let cause = format!("{}: {}", transport::redacted(&urls[index]), failure.cause);
                    failures.push(Failure { cause, ..failure });
                }
            }
        }
        Err(failures)
    }

    async fn try_url<T: Body>(&self, index: usize, request: &Request<'_>) -> Result<Outcome<T>, Failure> {
        if let Some(state) = self.url_states.lock().get(index)
            && !state.backoff.remaining().is_zero()
        {
            return Err(Failure::fatal(&state.cause));
        }
        let sent_at = Instant::now();
        let outcome = self.exchange(&self.config.urls[index], request).await.and_then(|response| match self.glue {
            Some(_) if !response.status.is_success() => interpret_glue_error(request, &response),
            _ => interpret(request, &response),
        });
        match &outcome {
            Ok(Outcome::Done(_)) => self.found.inc(),
            Ok(Outcome::Absent) => self.unknown.inc(),
            Ok(Outcome::Refused(_)) => self.refused.inc(),
            Err(_) => self.failed.inc(),
        }
        let UrlState { backoff, cause } = &mut self.url_states.lock()[index];
        match &outcome {
            Ok(_) => backoff.succeed(),
            Err(failure) if failure.kind == FailureKind::Retriable || failure.retry_after.is_some() => {
                backoff.fail(sent_at, failure.retry_after);
                cause.clone_from(&failure.cause);
            }
            Err(_) => {}
        }
        outcome
    }

    /// Sends the request to one URL, and once more if that rejects an OAuth token which can be renewed.
    async fn exchange(&self, base: &Url, request: &Request<'_>) -> Result<Response, Failure> {
        let exchange = async |builder| {
            let _timer = self.time.start_timer();
            transport::exchange(builder).await
        };
        if let Some(glue) = &self.glue {
            let ([operation], Some(body)) = (request.path, request.body) else {
                return Err(Failure::fatal("this needs Confluent's API, which Glue lacks"));
            };
            return exchange(glue.request(&self.http, &format!("AWSGlue.{operation}"), body).await?).await;
        }
        let Some(tokens) = &self.tokens else { return exchange(self.build(base, request)).await };
        let token = tokens.current().await?;
        let response = exchange(self.build(base, request).bearer_auth(&token)).await?;
        if response.status == StatusCode::UNAUTHORIZED && tokens.reject(&token).await {
            let token = tokens.current().await?;
            return exchange(self.build(base, request).bearer_auth(token)).await;
        }
        Ok(response)
    }

    fn build(&self, base: &Url, request: &Request) -> RequestBuilder {
        let mut url = base.clone();
        // Each part is escaped: subjects often hold slashes.
        if let Ok(mut parts) = url.path_segments_mut() {
            parts.pop_if_empty().extend(request.path);
        }
        if !request.query.is_empty() {
            url.query_pairs_mut().extend_pairs(request.query);
        }
        let mut builder = (self.http.request(request.method.clone(), url))
            .header(ACCEPT, "application/vnd.schemaregistry.v1+json, application/json")
            // Confluent's own clients send it, to be told of members that older ones would choke on.
            .header("Confluent-Accept-Unknown-Properties", "true");
        if let Some(cluster) = &self.config.logical_cluster {
            builder = builder.header("target-sr-cluster", cluster);
        }
        if let Some(pool) = &self.config.identity_pool {
            builder = builder.header("Confluent-Identity-Pool-Id", pool);
        }
        if let Some(body) = request.body {
            builder = builder.header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json").body(body.to_string());
        }
        match &self.config.auth {
            RegistryAuth::Basic { username, password } => builder.basic_auth(username, Some(&password.0)),
            RegistryAuth::Bearer(token) => builder.bearer_auth(&token.0),
            RegistryAuth::None | RegistryAuth::OAuth(_) => builder,
        }
    }
}

fn interpret<T: Body>(request: &Request, response: &Response) -> Result<Outcome<T>, Failure> {
    #[derive(Deserialize, Default)]
    struct ErrorBody {
        error_code: Option<u32>,
        message: Option<String>,
    }
    let Response { status, body, .. } = response;
    if status.is_success() {
        let value = T::parse(body).ok_or_else(|| Failure::fatal("its answer is not a registry's"))?;
        return Ok(Outcome::Done(value));
    }
    let ErrorBody { error_code, message } = serde_json::from_slice(body).unwrap_or_default();
    match (status.as_u16(), error_code) {
        // A bare 404 comes from a wrong URL or a load balancer, and says nothing of the schema.
        (404, Some(40401..=40499)) => Ok(Outcome::Absent),
        (code, _) if request.refusals.contains(&code) => {
            // What a server says about credentials may quote them.
            let message = message.filter(|_| !matches!(code, 401 | 403));
            let detail = message.map(|message| format!(": {}", quoted(&message))).unwrap_or_default();
            Ok(Outcome::Refused(format!("the registry answers {status}{detail}")))
        }
        _ => Err(Failure::from_status(response)),
    }
}

/// Glue gives every error the status 400, so its codes are mapped to the statuses of [`Request::refusals`].
fn interpret_glue_error<T>(request: &Request, response: &Response) -> Result<Outcome<T>, Failure> {
    let ErrorResponse { code, message, failure } = ErrorResponse::read(response);
    let (status, detail) = match code.as_str() {
        "EntityNotFoundException" => return Ok(Outcome::Absent),
        "AccessDeniedException" => (403, format!("weir's role lacks glue:{}", request.path.concat())),
        "AlreadyExistsException" | "ResourceNumberLimitExceededException" => (409, quoted(&message)),
        "InvalidInputException" | "ValidationException" => (422, quoted(&message)),
        _ => return Err(failure),
    };
    if request.refusals.contains(&status) {
        Ok(Outcome::Refused(format!("Glue answers {code}: {detail}")))
    } else {
        Err(failure)
    }
}

/// Shortens a text from the registry, and puts it on one line.
pub fn quoted(text: &str) -> String {
    let mut characters = text.chars().map(|character| if character.is_control() { ' ' } else { character });
    let mut line: String = characters.by_ref().take(MAX_QUOTED).collect();
    if characters.next().is_some() {
        line.push('…');
    }
    line
}
