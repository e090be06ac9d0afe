//! Gets bearer tokens by OAuth's client credentials grant.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde_json::Value;
use tokio::sync::Mutex;

use super::backoff::Backoff;
use super::transport::{self, Failure, FailureKind, Response, Trust, percent_encoded};
use crate::http::config::OAuthConfig;
use crate::tls::TlsConfig;

/// The lifetime of a token that comes without one. If that is too long, a 401 renews it.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// This pause keeps credentials that do not work from flooding the token endpoint.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);

/// The error codes of RFC 6749, section 5.2. Nothing else of a refusal is quoted.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

/// A source of bearer tokens, which caches one and renews it before it expires.
pub struct Tokens {
    client: reqwest::Client,
    config: OAuthConfig,
    /// The lock is held during a renewal, so that there is only one however many requests need it.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    failure: Option<(Instant, Failure)>,
    backoff: Backoff,
    rejected_at: Option<Instant>,
}

struct Token {
    text: Arc<str>,
    renew_at: Instant,
    expires_at: Instant,
}

impl Tokens {
    pub fn new(config: &OAuthConfig, tls: &TlsConfig, timeout: Duration) -> anyhow::Result<Self> {
        // A server with a private authority often takes the tokens of a public provider.
        let client = transport::client(tls, timeout, std::slice::from_ref(&config.token_url), Trust::SystemToo)?;
        Ok(Self { client, config: config.clone(), state: Mutex::default() })
    }

    /// Returns the cached token, or a new one if that is due for renewal.
    pub async fn current(&self) -> Result<Arc<str>, Failure> {
        let called_at = Instant::now();
        let mut state = self.state.lock().await;
        if let Some(token) = state.token.as_ref().filter(|token| Instant::now() < token.renew_at) {
            return Ok(token.text.clone());
        }
        // Those who waited for a renewal share its failure, or each would wait out a timeout in turn.
        let is_paused = !state.backoff.remaining().is_zero();
        let usable = state.token.as_ref().filter(|token| Instant::now() < token.expires_at);
        match (usable, &state.failure) {
            (Some(token), _) if is_paused => return Ok(token.text.clone()),
            (None, Some((failed_at, failure))) if is_paused || *failed_at > called_at => return Err(failure.clone()),
            _ => {}
        }
        let sent_at = Instant::now();
        let renewed = self.fetch().await;
        match &renewed {
            Ok(_) => state.backoff.succeed(),
            Err(failure) => state.backoff.fail(sent_at, failure.retry_after),
        }
        let now = Instant::now();
        match (renewed, &mut state.token) {
            (Ok(token), held) => Ok(held.insert(token).text.clone()),
            (Err(_), Some(token)) if now < token.expires_at => {
                token.renew_at = token.expires_at.min(now + RENEWAL_PAUSE);
                Ok(token.text.clone())
            }
            (Err(Failure { cause, kind, .. }), _) => {
                let cause = format!("no token from {}: {cause}", transport::redacted(&self.config.token_url));
                let kind = if kind == FailureKind::Retriable { kind } else { FailureKind::Fatal };
                let failure = Failure { cause, kind, retry_after: None };
                state.failure = Some((now, failure.clone()));
                Err(failure)
            }
        }
    }

    /// Notes that a server has rejected a token. Returns true if there will be another to try.
    pub async fn reject(&self, text: &str) -> bool {
        let mut state = self.state.lock().await;
        if state.token.as_ref().is_none_or(|token| *token.text != *text) {
            return true;
        }
        let may_renew = state.rejected_at.is_none_or(|last| last.elapsed() > RENEWAL_PAUSE);
        if may_renew {
            state.token = None;
            state.rejected_at = Some(Instant::now());
        }
        may_renew
    }

    async fn request(&self, id: &str, secret: &str) -> Result<Response, Failure> {
        let mut form = "grant_type=client_credentials".to_owned();
        if let Some(scope) = &self.config.scope {
            form.push_str("&scope=");
            form.push_str(&percent_encoded(scope));
        }
        let request = (self.client.post(self.config.token_url.clone()).basic_auth(id, Some(secret)))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json");
        transport::exchange(request.body(form)).await
    }

    async fn fetch(&self) -> Result<Token, Failure> {
        let id = &self.config.client_id;
        let secret = &self.config.client_secret.0;
        let encoded_id = percent_encoded(id);
        let encoded_secret = percent_encoded(secret);
        let sent_at = Instant::now();
        // RFC 6749, section 2.3.1, has both form-encoded. Keycloak decodes them, and not every provider does.
        let mut response = self.request(&encoded_id, &encoded_secret).await?;
        let is_refused = matches!(response.status, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED);
        if is_refused && (encoded_id != *id || encoded_secret != *secret) {
            response = self.request(id, secret).await?;
        }
        let (text, lifetime) = read_grant(&response)?;
        Ok(Token { text: text.into(), renew_at: sent_at + lifetime * 4 / 5, expires_at: sent_at + lifetime })
    }
}

/// Reads the response of a token endpoint, and returns the token and its lifetime.
pub fn read_grant(response: &Response) -> Result<(String, Duration), Failure> {
    let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    if !response.status.is_success() {
        let mut failure = Failure::from_status(response);
        if let Some(code) = ERROR_CODES.iter().find(|code| body["error"] == **code) {
            failure.cause = format!("{} ({code})", failure.cause);
        }
        return Err(failure);
    }
    let text = body["access_token"].as_str().ok_or_else(|| Failure::fatal("its answer holds no token"))?;
    // Some providers send the number as a string.
    let seconds = body["expires_in"].as_u64().or_else(|| body["expires_in"].as_str()?.parse().ok());
    Ok((text.to_owned(), seconds.map_or(ASSUMED_LIFETIME, Duration::from_secs).min(MAX_LIFETIME)))
}
