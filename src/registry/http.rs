//! Calls to the registry: the login, the next URL when one fails, and retries when all do.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use prometheus::{Histogram, IntCounter};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::config::{RegistryAuth, RegistryConfig};
use crate::http::tokens::Tokens;
use crate::http::transport::{self, Failure, FailureKind, Trust};
use crate::metrics::Metrics;

const MAX_REQUESTS: usize = 16;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

/// Short, as records wait for as long as a registry that is back goes unnoticed.
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// In characters. Confluent's refusals quote the whole of the older schema.
const MAX_QUOTED: usize = 400;

/// Why there is no answer. It says nothing about the schema, so it never makes a record bad.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Unavailable {
    cause: String,
    /// Whether every URL said that it has no such path.
    pub(super) is_unserved: bool,
}

impl Unavailable {
    pub(super) fn because(cause: String) -> Self {
        Self { cause, is_unserved: false }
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
            slots: Semaphore::new(MAX_REQUESTS),
            found: counter("found"),
            unknown: counter("unknown"),
            refused: counter("refused"),
            failed: counter("failed"),
            time: metrics.registry_time.with_label_values::<&str>(&[]),
        })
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
            if retries == self.config.retries || failures.iter().all(|failure| failure.kind != FailureKind::Passing) {
                let is_unserved = failures.iter().all(|failure| failure.kind == FailureKind::Unserved);
                let causes: Vec<_> = failures.into_iter().map(|failure| failure.cause).collect();
                return Err(Unavailable { cause: causes.join("; "), is_unserved });
            }
            tokio::time::sleep(backoff(retries)).await;
            retries += 1;
        }
    }

    async fn try_each_url<T: DeserializeOwned>(&self, call: &Call<'_>) -> Result<Outcome<T>, Vec<Failure>> {
        let _slot = self.slots.acquire().await;
        let (urls, first) = (&self.config.urls, self.preferred.load(Ordering::Relaxed));
        let mut failures = Vec::new();
        for index in (0..urls.len()).map(|tried| (first + tried) % urls.len()) {
            match self.send(&urls[index], call).await.and_then(|(status, body)| interpret(call, status, &body)) {
                Ok(outcome) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    match outcome {
                        Outcome::Done(_) => self.found.inc(),
                        Outcome::Absent => self.unknown.inc(),
                        Outcome::Refused(_) => self.refused.inc(),
                    }
                    return Ok(outcome);
                }
                Err(Failure { cause, kind }) => {
                    self.failed.inc();
                    failures.push(Failure { cause: format!("{}: {cause}", transport::shown(&urls[index])), kind });
                }
            }
        }
        Err(failures)
    }

    async fn send(&self, base: &Url, call: &Call<'_>) -> Result<(StatusCode, Vec<u8>), Failure> {
        let exchange = async |request| {
            let _timer = self.time.start_timer();
            transport::exchange(request).await
        };
        let Some(tokens) = &self.tokens else { return exchange(self.request(base, call)).await };
        let token = tokens.current().await?;
        let answer = exchange(self.request(base, call).bearer_auth(&token)).await?;
        if answer.0 == StatusCode::UNAUTHORIZED && tokens.reject(&token).await {
            let token = tokens.current().await?;
            return exchange(self.request(base, call).bearer_auth(token)).await;
        }
        Ok(answer)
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

fn interpret<T: DeserializeOwned>(call: &Call, status: StatusCode, body: &[u8]) -> Result<Outcome<T>, Failure> {
    #[derive(Deserialize, Default)]
    struct Complaint {
        error_code: Option<u32>,
        message: Option<String>,
    }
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
        _ => Err(Failure::status(status)),
    }
}

/// The registry's own words, cut short and on one line.
pub fn quoted(text: &str) -> String {
    let mut characters = text.chars().map(|character| if character.is_control() { ' ' } else { character });
    let mut line: String = characters.by_ref().take(MAX_QUOTED).collect();
    line.extend(characters.next().map(|_| '…'));
    line
}

/// Between half of the doubled pause and all of it, so that sidecars do not come back in step.
pub(super) fn backoff(retries: usize) -> Duration {
    let longest = (FIRST_BACKOFF * (1 << retries.min(16))).min(MAX_BACKOFF);
    let thousandths = 500 + RandomState::new().hash_one(retries) % 501;
    longest * thousandths as u32 / 1000
}
