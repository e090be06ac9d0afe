//! weir's own SASL login.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use tokio::time::{Instant, sleep_until, timeout};

use super::scram::Scram;
use crate::config::SaslConfig;
use crate::document::values::Secret;
use crate::http::tokens::Tokens;
use crate::wire::api::Call;
use crate::wire::code;
use crate::wire::sasl::{self, Verdict};
use crate::wire::writer::Frame;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A broker refuses to renew a login twice within a second.
const RENEWAL_GAP: Duration = Duration::from_millis(1050);

const LONGEST_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

/// A way to a broker that gives one answer for one request.
pub trait Exchange: Send {
    fn ask(&mut self, call: Call, request: Frame) -> impl Future<Output = anyhow::Result<Bytes>> + Send;
}

pub struct Credentials {
    pub mechanism: &'static str,
    proof: Proof,
}

enum Proof {
    Plain { username: String, password: Secret },
    Scram(Scram),
    Bearer { tokens: Box<Tokens>, extensions: String },
}

/// A login that the broker has accepted.
pub struct Accepted {
    pub name: Name,
    pub renewal: Renewal,
}

pub enum Name {
    User(String),
    /// The name is one of its claims.
    InToken(Secret),
}

/// When a connection must log in again. A broker takes that even after the login has run out, so
/// it can wait for the next request.
#[derive(Debug, Clone, Copy, Default)]
pub struct Renewal {
    due: Option<Instant>,
    earliest: Option<Instant>,
}

impl Renewal {
    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| Instant::now() >= due)
    }
}

impl Credentials {
    pub fn new(config: &SaslConfig) -> anyhow::Result<Self> {
        let proof = match config {
            SaslConfig::Password { mechanism: "PLAIN", username, password } => {
                Proof::Plain { username: username.clone(), password: password.clone() }
            }
            SaslConfig::Password { mechanism, username, password } => {
                Proof::Scram(Scram::new(mechanism, username, password))
            }
            SaslConfig::OAuth { client, tls, extensions } => Proof::Bearer {
                tokens: Box::new(Tokens::new(client, tls, TIMEOUT)?),
                extensions: extensions.iter().map(|(key, value)| format!("{key}={value}\x01")).collect(),
            },
        };
        Ok(Self { mechanism: config.mechanism(), proof })
    }

    pub async fn log_in(&self, broker: &mut impl Exchange) -> anyhow::Result<Accepted> {
        let accepted = timeout(TIMEOUT, self.converse(broker)).await.context("no answer in 10 s").flatten();
        accepted.with_context(|| format!("weir's {} login failed", self.mechanism))
    }

    pub async fn renew(&self, last: Renewal, broker: &mut impl Exchange) -> anyhow::Result<Accepted> {
        if let Some(earliest) = last.earliest {
            sleep_until(earliest).await;
        }
        let mut accepted = self.log_in(broker).await?;
        accepted.renewal.earliest = Some(Instant::now() + RENEWAL_GAP);
        Ok(accepted)
    }

    async fn converse(&self, broker: &mut impl Exchange) -> anyhow::Result<Accepted> {
        self.offer_mechanism(broker).await?;
        let (name, last) = match &self.proof {
            Proof::Plain { username, password } => {
                (Name::User(username.clone()), send(broker, &format!("\0{username}\0{}", password.0)).await?)
            }
            Proof::Scram(scram) => {
                let opening = scram.open()?;
                let proof = scram.prove(&opening, &send(broker, &opening.message).await?.challenge)?;
                let last = send(broker, &proof.message).await?;
                ensure!(
                    last.challenge == proof.expected,
                    "the broker does not know the password, so it may be an impostor"
                );
                (Name::User(scram.username.clone()), last)
            }
            Proof::Bearer { tokens, extensions } => {
                let token = tokens.current().await.map_err(|failure| anyhow!(failure.cause))?;
                let last = send(broker, &format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01")).await?;
                // RFC 7628: a refusal comes as a challenge, with no error.
                if !last.challenge.is_empty() {
                    tokens.reject(&token).await;
                    bail!("the broker refuses the token; check its audience, issuer and scope");
                }
                (Name::InToken(Secret(token.to_string())), last)
            }
        };
        // The last third is for requests that wait at the broker behind a long fetch.
        let due = last.lifetime.map(|lifetime| Instant::now() + lifetime.min(LONGEST_LIFETIME) * 2 / 3);
        Ok(Accepted { name, renewal: Renewal { due, earliest: None } })
    }

    async fn offer_mechanism(&self, broker: &mut impl Exchange) -> anyhow::Result<()> {
        let (call, request) = sasl::ask_mechanism(self.mechanism);
        let answer = broker.ask(call, request).await?;
        match sasl::mechanisms(call, &answer)? {
            (code::NONE, _) => Ok(()),
            (code::ILLEGAL_SASL_STATE, _) => bail!("this port of the broker takes no login; remove kafka.sasl"),
            (_, offered) => bail!("the broker offers only {offered:?}"),
        }
    }
}

struct Reply {
    challenge: String,
    lifetime: Option<Duration>,
}

/// The broker's own words on a refusal are left out, as they can quote what was sent.
async fn send(broker: &mut impl Exchange, token: &str) -> anyhow::Result<Reply> {
    let (call, request) = sasl::ask_to_accept(token.as_bytes());
    let answer = broker.ask(call, request).await?;
    let Verdict { error, challenge, lifetime } = Verdict::parse(call, &answer)?;
    ensure!(error == code::NONE, "the broker refuses the credentials in kafka.sasl (error {error})");
    Ok(Reply { challenge: String::from_utf8_lossy(challenge).into_owned(), lifetime })
}
