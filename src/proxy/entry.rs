//! How a client comes to be served: by its own login, which passes through, or by weir's.

use std::time::Instant;

use bytes::Bytes;
use tracing::debug;

use super::buffer::UNBUDGETED;
use super::closed::{Blame, Closed, Flow, Peer};
use super::inflight::{Pending, Uplink};
use super::requests::Requests;
use super::routes::Routes;
use super::sasl::{Login, Step, name_in_token};
use crate::kafka::login::{Exchange, Name};
use crate::wire::api::{self, Call};
use crate::wire::sasl::{self, Verdict};
use crate::wire::writer::Frame;
use crate::wire::{code, metadata, versions};

/// A broker's own limit before a login (`sasl.server.max.receive.size`).
const MAX_INTRODUCTION: usize = 512 * 1024;

impl Exchange for Uplink<'_> {
    async fn ask(&mut self, call: Call, request: Frame) -> anyhow::Result<Bytes> {
        Ok(Uplink::ask(self, call, request).await?)
    }
}

impl Requests<'_> {
    /// Logs in for the client, or does so again, if that is due before the next request.
    pub(super) async fn log_in_if_due(&mut self) -> Flow {
        if self.session.admission.logs_in && self.session.borrowed.is_none_or(|renewal| renewal.is_due()) {
            Box::pin(self.lend_login()).await?;
        }
        Ok(())
    }

    async fn lend_login(&mut self) -> Flow {
        let (listener, last) = (self.listener, self.session.borrowed);
        let Some(credentials) = &listener.proxy.connector.credentials else {
            self.session.borrowed = Some(Default::default());
            return Ok(());
        };
        // The login's timeout should not run while the broker holds a long fetch.
        self.uplink.drain().await?;
        let accepted = match last {
            Some(last) => credentials.renew(last, &mut self.uplink).await,
            None => credentials.log_in(&mut self.uplink).await,
        };
        let accepted = accepted.map_err(|cause| {
            listener.report_failed_login(self.session.client, credentials.mechanism, None);
            Closed::Unreachable(format!("{cause:#}"))
        })?;
        (self.session.borrowed, self.session.is_served) = (Some(accepted.renewal), true);
        if last.is_some() {
            debug!(client = %self.session.client, "renewed weir's login");
        } else {
            let name = match accepted.name {
                Name::User(name) => Some(name),
                Name::InToken(token) => name_in_token(&token.0, &listener.config.principal_claim),
            };
            listener.report_login(self.session.client, "proxy", name.as_deref());
            if !self.session.admission.client_certificates {
                self.session.login = Login::named(name);
            }
        }
        Ok(())
    }

    /// To a broker that wants no SASL login, weir's certificate alone would make any client weir.
    pub(super) fn check_lending(&self) -> Flow {
        let session = &self.session;
        if session.shows_certificate && !session.admission.may_lend && !session.login.has_begun {
            return Err(Closed::Refused(
                "the client has no login, so it would act under weir's certificate; bind the listener to 127.0.0.1, \
                 or set client_ca_file, or say allow_anonymous = true"
                    .to_owned(),
            ));
        }
        Ok(())
    }

    /// Whether it is known that the broker serves this connection. Until then, weir holds no frame of it.
    pub(super) fn is_served(&self) -> bool {
        self.session.is_served && self.session.expires.is_none_or(|expires| Instant::now() < expires)
    }

    /// A broker that wants a login hangs up on this, as it would on the client's own request.
    pub(super) async fn try_broker(&mut self) -> Flow {
        let version = self.uplink.required_version(api::METADATA, metadata::FOR_BROKERS).await?;
        let (call, request) = metadata::ask_brokers(version);
        self.uplink.ask(call, request).await?;
        (self.session.is_served, self.session.expires) = (true, None);
        Ok(())
    }

    /// Forwards the requests in which a client says what and who it is.
    pub(super) async fn introduce(&mut self, call: Call, length: usize) -> Flow {
        if length > MAX_INTRODUCTION {
            return Err(Closed::Limit(format!("a request of {length} bytes is too large for a login")));
        }
        // So that clients with no login cannot fill the budget for requests.
        let large_logins = &self.listener.proxy.large_logins;
        let _turn = if length > UNBUDGETED { large_logins.acquire().await.ok() } else { None };
        let request = self.inlet.hold(length, false).await?;
        let request = request.bytes.clone();
        match call.key {
            api::API_VERSIONS if call.version > api::NEWEST_API_VERSIONS => {
                self.uplink.expect(Pending::Local(versions::too_new(call, api::NEWEST_API_VERSIONS))).await
            }
            api::API_VERSIONS => {
                let name = versions::software_name(call, &request).blame(Peer::Client)?;
                // A client that falls back to an old version no longer gives its name.
                if !name.is_empty() {
                    self.session.software_name = name.chars().take(100).collect();
                }
                self.uplink.forward(&request.into(), Pending::Relay(call)).await
            }
            _ if self.session.admission.logs_in => {
                let why =
                    "weir logs in for this listener's clients (auth = \"proxy\"); remove the client's SASL settings";
                self.refuse(call, code::ILLEGAL_SASL_STATE, why).await
            }
            // Its tokens follow with no header, and nothing marks the last of them.
            api::SASL_HANDSHAKE if call.version == 0 => {
                let why = "SaslHandshake version 0 is not supported; the client must use version 1 (Kafka 1.0)";
                self.refuse(call, code::UNSUPPORTED_VERSION, why).await
            }
            api::SASL_HANDSHAKE => self.pass_handshake(call, request).await,
            _ => self.pass_token(call, request).await,
        }
    }

    async fn refuse(&mut self, call: Call, error: i16, why: &str) -> Flow {
        self.uplink.expect(Pending::Local(sasl::refusal(call, error))).await?;
        Err(Closed::Refused(why.to_owned()))
    }

    async fn pass_handshake(&mut self, call: Call, request: Bytes) -> Flow {
        let mechanism = call.request_body(&request).and_then(|(_, mut body)| body.string()).blame(Peer::Client)?;
        self.session.login.handshake(mechanism);
        self.session.is_served = false;
        let answer = self.uplink.watch(call, request.clone().into()).await?;
        if sasl::mechanisms(call, &answer).blame(Peer::Broker)?.0 != code::NONE {
            self.listener.report_failed_login(self.session.client, mechanism, None);
        }
        Ok(())
    }

    async fn pass_token(&mut self, call: Call, request: Bytes) -> Flow {
        let token = call.request_body(&request).and_then(|(_, mut body)| body.nullable_bytes()).blame(Peer::Client)?;
        // Waiting keeps a request sent behind the login from being routed as anonymous.
        let answer = self.uplink.watch(call, request.clone().into()).await?;
        let verdict = Verdict::parse(call, &answer).blame(Peer::Broker)?;
        let (listener, session) = (self.listener, &mut *self.session);
        let mechanism = session.login.mechanism.clone();
        match session.login.exchange(token.unwrap_or_default(), &verdict, &listener.config.principal_claim) {
            Step::Continues => {}
            Step::Refused(claimed) => listener.report_failed_login(session.client, &mechanism, claimed.as_deref()),
            Step::Accepted => {
                session.is_served = true;
                session.expires = verdict.lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime));
                listener.report_login(session.client, &mechanism, session.login.principal.as_deref());
            }
        }
        self.routes = Routes::default();
        Ok(())
    }
}
