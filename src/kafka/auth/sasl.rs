//! weir's own SASL authentication.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use tokio::time::{Instant, sleep_until, timeout};

use super::scram::Scram;
use crate::config::SaslConfig;
use crate::document::values::Secret;
use crate::http::tokens::Tokens;
use crate::identity::WorkloadIdentity;
use crate::wire::api::RequestHeader;
use crate::wire::code;
use crate::wire::sasl::{self, AuthenticateResponse};
use crate::wire::writer::Frame;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A broker refuses to reauthenticate a connection twice within a second.
const RENEWAL_GAP: Duration = Duration::from_millis(1050);

const LONGEST_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

/// A connection to a broker that returns one response for one request.
pub trait Exchange: Send {
    fn send_request(
        &mut self,
        call: RequestHeader,
        request: Frame,
    ) -> impl Future<Output = anyhow::Result<Bytes>> + Send;
}

pub struct Credentials {
    /// The mechanism as the config names it.
    pub name: &'static str,
    mechanism: &'static str,
    secrets: Secrets,
}

enum Secrets {
    Plain { username: String, password: Secret },
    Scram(Scram),
    Bearer { tokens: Box<Tokens>, extensions: String },
    Workload(Arc<WorkloadIdentity>),
}

/// A broker's refusal to let a connection go on under another principal. A new connection will be accepted.
///
/// EKS Pod Identity gives each set of credentials a new session name, which is part of the principal on MSK.
#[derive(Debug, thiserror::Error)]
#[error("weir's principal has changed, so it needs a new connection")]
pub struct PrincipalChanged;

#[derive(Debug, thiserror::Error)]
#[error("the broker refuses the credentials in kafka.sasl (error {0})")]
struct Refused(i16);

/// An authentication that the broker has accepted.
pub struct Authenticated {
    pub principal: Principal,
    pub reauthentication: Reauthentication,
}

/// The principal as which weir has authenticated.
pub enum Principal {
    User(String),
    /// The principal is one of this token's claims.
    InToken(Secret),
}

/// The time at which a connection must reauthenticate. A broker allows that even after the session has expired, so
/// it can wait for the next request.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reauthentication {
    due: Option<Instant>,
    earliest: Option<Instant>,
}

impl Reauthentication {
    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| Instant::now() >= due)
    }
}

impl Credentials {
    pub fn new(config: &SaslConfig) -> anyhow::Result<Self> {
        let secrets = match config {
            SaslConfig::Password { mechanism: "PLAIN", username, password } => {
                Secrets::Plain { username: username.clone(), password: password.clone() }
            }
            SaslConfig::Password { mechanism, username, password } => {
                Secrets::Scram(Scram::new(mechanism, username, password))
            }
            SaslConfig::OAuth { client, tls, extensions } => Secrets::Bearer {
                tokens: Box::new(Tokens::new(client, tls, TIMEOUT)?),
                extensions: extensions.iter().map(|(key, value)| format!("{key}={value}\x01")).collect(),
            },
            SaslConfig::Workload(identity) => Secrets::Workload(identity.clone()),
        };
        Ok(Self { name: config.name(), mechanism: config.mechanism(), secrets })
    }

    pub async fn authenticate(&self, broker: &mut impl Exchange) -> anyhow::Result<Authenticated> {
        let accepted = timeout(TIMEOUT, self.exchange_tokens(broker)).await.context("no answer in 10 s").flatten();
        accepted.with_context(|| format!("weir's {} login failed", self.name))
    }

    pub async fn reauthenticate(
        &self,
        last: Reauthentication,
        broker: &mut impl Exchange,
    ) -> anyhow::Result<Authenticated> {
        if let Some(earliest) = last.earliest {
            sleep_until(earliest).await;
        }
        let mut accepted = self.authenticate(broker).await?;
        accepted.reauthentication.earliest = Some(Instant::now() + RENEWAL_GAP);
        Ok(accepted)
    }

    async fn exchange_tokens(&self, broker: &mut impl Exchange) -> anyhow::Result<Authenticated> {
        self.handshake(broker).await?;
        let (name, last) = match &self.secrets {
            Secrets::Plain { username, password } => {
                let last = send(broker, &format!("\0{username}\0{}", password.0)).await?;
                (Principal::User(username.clone()), last)
            }
            Secrets::Scram(scram) => {
                let client_first = scram.client_first()?;
                let server_first = send(broker, &client_first.message).await?;
                let client_final = scram.client_final(&client_first, &server_first.challenge)?;
                let last = send(broker, &client_final.message).await?;
                ensure!(
                    last.challenge == client_final.server_final,
                    "the broker does not know the password, so it may be an impostor"
                );
                (Principal::User(scram.username.clone()), last)
            }
            Secrets::Bearer { tokens, extensions } => {
                let token = tokens.current().await.map_err(|failure| anyhow!(failure.cause))?;
                let last = send(broker, &format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01")).await?;
                // RFC 7628: a refusal comes as a challenge, with no error.
                if !last.challenge.is_empty() {
                    tokens.reject(&token).await;
                    bail!("the broker refuses the token; check its audience, issuer and scope");
                }
                (Principal::InToken(Secret(token.to_string())), last)
            }
            Secrets::Workload(identity) => {
                let token = identity.token().await.map_err(|failure| anyhow!(failure.cause))?.value;
                match send(broker, &format!("n,,\x01auth=Bearer {}\x01\x01", token.0)).await {
                    Ok(last) if last.challenge.is_empty() => (Principal::InToken(token), last),
                    Err(error) if !error.is::<Refused>() => return Err(error),
                    _ => bail!("the broker refuses the token; {}", identity.remedy()),
                }
            }
        };
        // The last third is for requests that wait at the broker behind a long fetch.
        let due = last.lifetime.map(|lifetime| Instant::now() + lifetime.min(LONGEST_LIFETIME) * 2 / 3);
        Ok(Authenticated { principal: name, reauthentication: Reauthentication { due, earliest: None } })
    }

    async fn handshake(&self, broker: &mut impl Exchange) -> anyhow::Result<()> {
        let (call, request) = sasl::handshake_request(self.mechanism);
        let response = broker.send_request(call, request).await?;
        match sasl::mechanisms(call, &response)? {
            (code::NONE, _) => Ok(()),
            (code::ILLEGAL_SASL_STATE, _) => bail!("this port of the broker takes no login; remove kafka.sasl"),
            (_, offered) => bail!("the broker offers only {offered:?}"),
        }
    }
}

struct SaslResponse {
    challenge: String,
    lifetime: Option<Duration>,
}

/// Sends a SaslAuthenticate request. An error leaves out the broker's own message, as that can quote what was sent.
async fn send(broker: &mut impl Exchange, token: &str) -> anyhow::Result<SaslResponse> {
    let (call, request) = sasl::authenticate_request(token.as_bytes());
    let response = broker.send_request(call, request).await?;
    let AuthenticateResponse { error_code: error, auth_bytes, session_lifetime } =
        AuthenticateResponse::parse(call, &response)?;
    if error != code::NONE {
        // Only the message tells this from other refusals.
        ensure!(memchr::memmem::find(&response, b"Cannot change principals").is_none(), PrincipalChanged);
        bail!(Refused(error));
    }
    Ok(SaslResponse { challenge: String::from_utf8_lossy(auth_bytes).into_owned(), lifetime: session_lifetime })
}
