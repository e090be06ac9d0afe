//! ApiVersions, SaslHandshake and SaslAuthenticate: the requests in which a client says what and who it is.

use std::time::Instant;

use bytes::Bytes;
use tokio::sync::SemaphorePermit;

use crate::proxy::auth::{BareExchange, SaslStep};
use crate::proxy::close::{CloseReason, MalformedBy, Peer, Result};
use crate::proxy::inflight::Pending;
use crate::proxy::io::{BufferedFrame, FrameReader, Purpose, UNBUDGETED};
use crate::proxy::listener::Listener;
use crate::proxy::upstream::{Routes, Upstream};
use crate::wire::api::{self, RequestHeader};
use crate::wire::sasl::{self, AuthenticateResponse};
use crate::wire::writer::Frame;
use crate::wire::{api_versions, code};

/// A broker's own limit on a request before authentication (`sasl.server.max.receive.size`).
const MAX_REQUEST: usize = 512 * 1024;

/// How many characters of a client's software name are kept.
const MAX_SOFTWARE_NAME: usize = 100;

/// Reads and forwards a request of `length` bytes, and notes what it says of the client.
pub async fn handle_request(
    reader: &mut FrameReader,
    upstream: &mut Upstream<'_>,
    routes: &mut Routes,
    header: RequestHeader,
    length: usize,
) -> Result {
    let frame = read_login_frame(reader, upstream.listener, length).await?;
    let request = frame.buffered.bytes.clone();
    match header.api_key {
        api::API_VERSIONS => api_versions(upstream, header, request).await,
        _ if upstream.client.admission.is_proxy_auth => {
            let message =
                "weir logs in for this listener's clients (auth = \"proxy\"); remove the client's SASL settings";
            refuse(upstream, header, code::ILLEGAL_SASL_STATE, message).await
        }
        api::SASL_HANDSHAKE if header.api_version == 0 => {
            let exchange = sasl_handshake_v0(upstream, header, request).await?;
            // A token may need the permit that the request holds.
            drop(frame);
            let Some(exchange) = exchange else { return Ok(()) };
            *routes = Routes::default();
            relay_bare_tokens(reader, upstream, exchange).await
        }
        api::SASL_HANDSHAKE => {
            sasl_handshake(upstream, header, mechanism(header, &request)?, request.clone().into()).await?;
            Ok(())
        }
        _ => {
            sasl_authenticate(upstream, header, request).await?;
            // Routes depend on the principal.
            *routes = Routes::default();
            Ok(())
        }
    }
}

/// A frame of a client that may not have authenticated yet.
struct LoginFrame<'a> {
    buffered: BufferedFrame,
    /// Keeps such clients from filling the budget for requests.
    _permit: Option<SemaphorePermit<'a>>,
}

async fn read_login_frame<'a>(
    reader: &mut FrameReader,
    listener: &'a Listener,
    length: usize,
) -> Result<LoginFrame<'a>> {
    if length > MAX_REQUEST {
        return Err(CloseReason::Limit(format!("a request of {length} bytes is too large for a login")));
    }
    let permits = &listener.proxy.resources.large_handshakes;
    let _permit = if length > UNBUDGETED { permits.acquire().await.ok() } else { None };
    Ok(LoginFrame { buffered: reader.read_frame(length, Purpose::Read).await?, _permit })
}

async fn api_versions(upstream: &mut Upstream<'_>, header: RequestHeader, request: Bytes) -> Result {
    if header.api_version > api::NEWEST_API_VERSIONS {
        upstream.respond_locally(api_versions::unsupported_version_response(header, api::NEWEST_API_VERSIONS)).await;
        return Ok(());
    }
    let name = api_versions::client_software_name(header, &request).malformed_by(Peer::Client)?;
    // A client that falls back to an old version no longer gives its name.
    if !name.is_empty() {
        upstream.client.software_name = name.chars().take(MAX_SOFTWARE_NAME).collect();
    }
    upstream.forward(&request.into(), Pending::Relay(header)).await
}

/// Responds to a SASL request with an error, and closes the connection.
async fn refuse<T>(upstream: &mut Upstream<'_>, header: RequestHeader, error: i16, message: &str) -> Result<T> {
    upstream.respond_locally(sasl::error_response(header, error)).await;
    Err(CloseReason::Refused(message.to_owned()))
}

fn mechanism(header: RequestHeader, request: &[u8]) -> Result<&str> {
    header.request_body(request).and_then(|(_, mut body)| body.string()).malformed_by(Peer::Client)
}

/// Forwards a handshake, and returns whether the broker has accepted its mechanism.
async fn sasl_handshake(
    upstream: &mut Upstream<'_>,
    header: RequestHeader,
    mechanism: &str,
    request: Frame,
) -> Result<bool> {
    upstream.client.sasl.handshake(mechanism);
    upstream.client.is_accepted = false;
    let response = upstream.observe(header, request).await?;
    let (error, _) = sasl::mechanisms(header, &response).malformed_by(Peer::Broker)?;
    if error != code::NONE {
        upstream.listener.audit.report_failed_authentication(upstream.client.address, mechanism, None);
        upstream.listener.audit.explain_failed_passthrough(upstream.client.address, mechanism);
    }
    Ok(error == code::NONE)
}

/// Forwards a handshake of version 0 as one of version 1, and returns the exchange that follows if one does.
///
/// The broker thus never reads a bare token. It could take one for a request that no pipeline has seen.
async fn sasl_handshake_v0(
    upstream: &mut Upstream<'_>,
    header: RequestHeader,
    request: Bytes,
) -> Result<Option<BareExchange>> {
    let mechanism = mechanism(header, &request)?;
    let Some(exchange) = BareExchange::of(mechanism) else {
        let message = "weir cannot tell where this SASL mechanism's tokens end; the client must use SaslHandshake v1";
        return refuse(upstream, header, code::UNSUPPORTED_VERSION, message).await;
    };
    let is_accepted = sasl_handshake(upstream, header, mechanism, sasl::handshake_in_v1(&request)).await?;
    Ok(is_accepted.then_some(exchange))
}

/// Sends each token on in a SaslAuthenticate request, and gives the client the bare challenge, until the login ends.
async fn relay_bare_tokens(reader: &mut FrameReader, upstream: &mut Upstream<'_>, exchange: BareExchange) -> Result {
    loop {
        let (length, _) = reader.peek(0).await?;
        let frame = read_login_frame(reader, upstream.listener, length).await?;
        let token = &frame.buffered.bytes;
        let (header, request) = sasl::bare_token_request(token);
        let response = upstream.request(header, request).await?;
        let verdict = AuthenticateResponse::parse(header, &response).malformed_by(Peer::Broker)?;
        let step = follow(upstream, token, &verdict);
        if let SaslStep::Refused(_) = step {
            // A bare frame has no place for an error, so a broker just hangs up.
            return Err(CloseReason::PeerClosed(Peer::Broker));
        }
        if exchange.sends(verdict.auth_bytes) {
            upstream.respond_locally(Bytes::copy_from_slice(verdict.auth_bytes).into()).await;
        }
        if exchange.ends_with(&step, verdict.auth_bytes) {
            return Ok(());
        }
    }
}

async fn sasl_authenticate(upstream: &mut Upstream<'_>, header: RequestHeader, request: Bytes) -> Result {
    let token =
        header.request_body(&request).and_then(|(_, mut body)| body.nullable_bytes()).malformed_by(Peer::Client)?;
    // Waiting keeps a request that was sent behind this one from being routed as anonymous.
    let response = upstream.observe(header, request.clone().into()).await?;
    let verdict = AuthenticateResponse::parse(header, &response).malformed_by(Peer::Broker)?;
    follow(upstream, token.unwrap_or_default(), &verdict);
    Ok(())
}

/// Notes what a token and the broker's verdict on it say of the client.
fn follow(upstream: &mut Upstream<'_>, token: &[u8], verdict: &AuthenticateResponse) -> SaslStep {
    let listener = upstream.listener;
    let client = &mut *upstream.client;
    let mechanism = client.sasl.mechanism.clone();
    let step = client.sasl.exchange(token, verdict, &listener.config.principal_claim);
    match &step {
        SaslStep::Continues => {}
        SaslStep::Refused(claimed) => {
            listener.audit.report_failed_authentication(client.address, &mechanism, claimed.as_deref());
            listener.audit.explain_failed_passthrough(client.address, &mechanism);
        }
        SaslStep::Accepted => {
            client.is_accepted = true;
            client.expires = verdict.session_lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime));
            listener.audit.report_authentication(client.address, &mechanism, client.principal());
        }
    }
    step
}
