//! Calls to the registry: the login, the next URL when one fails, and retries when all do.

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

use crate::config::{RegistryAuth, RegistryConfig};
use crate::http::backoff::Backoff;
use crate::http::tokens::Tokens;
use crate::http::transport::{self, Failure, FailureKind, Response, Trust};
use crate::metrics::Metrics;

const MAX_REQUESTS: usize = 16;

/// A call waits out a pause of up to this. During a longer one it fails at once.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// In characters. Confluent's refusals quote the whole of the older schema.
const MAX_QUOTED: usize = 400;

/// Why there is no answer. It says nothing about the schema, so it never makes a record bad.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct Unavailable {
    cause: String,
    pub(super) scope: Scope,
}

/// What a failure says something about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Registry,
    /// Every URL said that it has no such path.
    Unserved,
    /// Every URL answered 403.
    Forbidden,
    /// The same, for a schema's own id or GUID.
    ForbiddenId,
    /// This question alone.
    Lookup,
}

impl Unavailable {
    pub(super) fn because(cause: String) -> Self {
        Self { cause, scope: Scope::Lookup }
    }

    pub(super) fn is_unserved(&self) -> bool {
        self.scope == Scope::Unserved
    }
}

pub struct Call<'a> {
    pub method: Method,
    pub path: &'a [&'a str],
    pub query: &'a [(&'a str, &'a str)],
    pub body: Option<&'a Value>,
    /// The statuses that are the registry's verdict on this call. Other errors are an outage.
    pub refusals: &'a [u16],
}

pub enum Outcome<T> {
    Done(T),
    /// The registry says that there is no such subject, version or schema.
    Absent,
    Refused(String),
}

pub struct Client {
    client: reqwest::Client,
    config: RegistryConfig,
    tokens: Option<Tokens>,
    /// The URL that answered last.
    preferred: AtomicUsize,
    /// For each URL, shared by all calls: its backoff, and why it last failed.
    pauses: Mutex<Vec<(Backoff, String)>>,
    slots: Semaphore,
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
            client: transport::client(&config.tls, config.timeout, &config.urls, Trust::OnlyConfigured)?,
            config: config.clone(),
            tokens: match &config.auth {
                RegistryAuth::OAuth(oauth) => Some(Tokens::new(oauth, &config.tls, config.timeout)?),
                _ => None,
            },
            preferred: AtomicUsize::new(0),
            pauses: Mutex::new(vec![Default::default(); config.urls.len()]),
            slots: Semaphore::new(MAX_REQUESTS),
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

    /// `None` if the registry says that there is no such subject, version or schema.
    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Option<T>, Unavailable> {
        let outcome = self.call(&Call { method: Method::GET, path, query, body: None, refusals: &[] }).await?;
        Ok(if let Outcome::Done(answer) = outcome { Some(answer) } else { None })
    }

    /// Writes are retried too: each that weir makes has the same effect when it is repeated.
    pub async fn call<T: DeserializeOwned>(&self, call: &Call<'_>) -> Result<Outcome<T>, Unavailable> {
        let mut retries = 0;
        loop {
            let failures = match self.try_each_url(call).await {
                Ok(outcome) => return Ok(outcome),
                Err(failures) => failures,
            };
            let all_are = |kind| failures.iter().all(|failure| failure.kind == kind);
            if retries == self.config.retries || failures.iter().all(|failure| failure.kind != FailureKind::Passing) {
                let scope = match () {
                    () if all_are(FailureKind::Unserved) => Scope::Unserved,
                    () if all_are(FailureKind::Forbidden) => Scope::Forbidden,
                    () => Scope::Registry,
                };
                let causes: Vec<_> = failures.into_iter().map(|failure| failure.cause).collect();
                return Err(Unavailable { cause: causes.join("; "), scope });
            }
            retries += 1;
        }
    }

    async fn try_each_url<T: DeserializeOwned>(&self, call: &Call<'_>) -> Result<Outcome<T>, Vec<Failure>> {
        let _slot = self.slots.acquire().await;
        let shortest_pause = || self.pauses.lock().iter().map(|(backoff, _)| backoff.remaining()).min();
        while let Some(pause) = shortest_pause().filter(|pause| !pause.is_zero() && *pause <= LONGEST_WAIT) {
            tokio::time::sleep(pause).await;
        }
        let (urls, first) = (&self.config.urls, self.preferred.load(Ordering::Relaxed));
        let mut failures = Vec::new();
        for index in (0..urls.len()).map(|tried| (first + tried) % urls.len()) {
            match self.try_url(index, call).await {
                Ok(outcome) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(outcome);
                }
                Err(failure) => {
                    let cause = format!("{}: {}", transport::shown(&urls[index]), failure.cause);
                    failures.push(Failure { cause, ..failure });
                }
            }
        }
        Err(failures)
    }

    async fn try_url<T: DeserializeOwned>(&self, index: usize, call: &Call<'_>) -> Result<Outcome<T>, Failure> {
        if let Some((_, cause)) = self.pauses.lock().get(index).filter(|(backoff, _)| !backoff.remaining().is_zero()) {
            return Err(Failure::lasting(cause));
        }
        let sent_at = Instant::now();
        let outcome = self.send(&self.config.urls[index], call).await.and_then(|response| interpret(call, &response));
        match &outcome {
            Ok(Outcome::Done(_)) => self.found.inc(),
            Ok(Outcome::Absent) => self.unknown.inc(),
            Ok(Outcome::Refused(_)) => self.refused.inc(),
            Err(_) => self.failed.inc(),
        }
        let (backoff, cause) = &mut self.pauses.lock()[index];
        match &outcome {
            Ok(_) => backoff.succeed(),
            Err(failure) if failure.kind == FailureKind::Passing || failure.retry_after.is_some() => {
                backoff.fail(sent_at, failure.retry_after);
                cause.clone_from(&failure.cause);
            }
            Err(_) => {}
        }
        outcome
    }

    async fn send(&self, base: &Url, call: &Call<'_>) -> Result<Response, Failure> {
        let exchange = async |request| {
            let _timer = self.time.start_timer();
            transport::exchange(request).await
        };
        let Some(tokens) = &self.tokens else { return exchange(self.request(base, call)).await };
        let token = tokens.current().await?;
        let response = exchange(self.request(base, call).bearer_auth(&token)).await?;
        if response.status == StatusCode::UNAUTHORIZED && tokens.reject(&token).await {
            let token = tokens.current().await?;
            return exchange(self.request(base, call).bearer_auth(token)).await;
        }
        Ok(response)
    }

    fn request(&self, base: &Url, call: &Call) -> RequestBuilder {
        let mut url = base.clone();
        // Each part is escaped: subjects often hold slashes.
        if let Ok(mut parts) = url.path_segments_mut() {
            parts.pop_if_empty().extend(call.path);
        }
        if !call.query.is_empty() {
            url.query_pairs_mut().extend_pairs(call.query);
        }
        let mut request = (self.client.request(call.method.clone(), url))
            .header(ACCEPT, "application/vnd.schemaregistry.v1+json, application/json")
            // Confluent's own clients send it, to be told of members that older ones would choke on.
            .header("Confluent-Accept-Unknown-Properties", "true");
        if let Some(cluster) = &self.config.logical_cluster {
            request = request.header("target-sr-cluster", cluster);
        }
        if let Some(pool) = &self.config.identity_pool {
            request = request.header("Confluent-Identity-Pool-Id", pool);
        }
        if let Some(body) = call.body {
            request = request.header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json").body(body.to_string());
        }
        match &self.config.auth {
            RegistryAuth::Basic { username, password } => request.basic_auth(username, Some(&password.0)),
            RegistryAuth::Bearer(token) => request.bearer_auth(&token.0),
            RegistryAuth::None | RegistryAuth::OAuth(_) => request,
        }
    }
}

fn interpret<T: DeserializeOwned>(call: &Call, response: &Response) -> Result<Outcome<T>, Failure> {
    #[derive(Deserialize, Default)]
    struct Complaint {
        error_code: Option<u32>,
        message: Option<String>,
    }
    let Response { status, body, .. } = response;
    if status.is_success() {
        let answer = serde_json::from_slice(body).map_err(|_| Failure::lasting("its answer is not a registry's"))?;
        return Ok(Outcome::Done(answer));
    }
    let Complaint { error_code, message } = serde_json::from_slice(body).unwrap_or_default();
    match (status.as_u16(), error_code) {
        // A bare 404 comes from a wrong URL or a load balancer, and says nothing of the schema.
        (404, Some(40401..=40499)) => Ok(Outcome::Absent),
        (code, _) if call.refusals.contains(&code) => {
            // What a server says of a login may quote it.
            let message = message.filter(|_| !matches!(code, 401 | 403));
            let detail = message.map(|message| format!(": {}", quoted(&message))).unwrap_or_default();
            Ok(Outcome::Refused(format!("the registry answers {status}{detail}")))
        }
        _ => Err(Failure::status(response)),
    }
}

/// The registry's own words, cut short and on one line.
pub fn quoted(text: &str) -> String {
    let mut characters = text.chars().map(|character| if character.is_control() { ' ' } else { character });
    let mut line: String = characters.by_ref().take(MAX_QUOTED).collect();
    line.extend(characters.next().map(|_| '…'));
    line
}
