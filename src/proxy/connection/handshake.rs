//! ApiVersions, SaslHandshake and SaslAuthenticate: the requests in which a client says what and who it is.

use std::time::Instant;

use bytes::Bytes;

use crate::proxy::auth::SaslStep;
use crate::proxy::close::{CloseReason, MalformedBy, Peer, Result};
use crate::proxy::inflight::Pending;
use crate::proxy::io::{FrameReader, Purpose, UNBUDGETED};
use crate::proxy::upstream::{Routes, Upstream};
use crate::wire::api::{self, RequestHeader};
use crate::wire::sasl::{self, AuthenticateResponse};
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
    if length > MAX_REQUEST {
        return Err(CloseReason::Limit(format!("a request of {length} bytes is too large for a login")));
    }
    // The permit keeps clients that have not authenticated from filling the budget for requests.
    let permits = &upstream.listener.proxy.resources.large_handshakes;
    let _permit = if length > UNBUDGETED { permits.acquire().await.ok() } else { None };
    let frame = reader.read_frame(length, Purpose::Read).await?;
    let request = frame.bytes.clone();
    match header.api_key {
        api::API_VERSIONS => api_versions(upstream, header, request).await,
        _ if upstream.client.admission.is_proxy_auth => {
            let message =
                "weir logs in for this listener's clients (auth = \"proxy\"); remove the client's SASL settings";
            refuse(upstream, header, code::ILLEGAL_SASL_STATE, message).await
        }
        // In version 0 the tokens follow with no header, and nothing marks the last of them.
        api::SASL_HANDSHAKE if header.api_version == 0 => {
            let message = "SaslHandshake version 0 is not supported; the client must use version 1 (Kafka 1.0)";
            refuse(upstream, header, code::UNSUPPORTED_VERSION, message).await
        }
        api::SASL_HANDSHAKE => sasl_handshake(upstream, header, request).await,
        _ => {
            sasl_authenticate(upstream, header, request).await?;
            // Routes depend on the principal.
            *routes = Routes::default();
            Ok(())
        }
    }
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
async fn refuse(upstream: &mut Upstream<'_>, header: RequestHeader, error: i16, message: &str) -> Result {
    upstream.respond_locally(sasl::error_response(header, error)).await;
    Err(CloseReason::Refused(message.to_owned()))
}

async fn sasl_handshake(upstream: &mut Upstream<'_>, header: RequestHeader, request: Bytes) -> Result {
    let mechanism = header.request_body(&request).and_then(|(_, mut body)| body.string()).malformed_by(Peer::Client)?;
    upstream.client.sasl.handshake(mechanism);
    upstream.client.is_accepted = false;
    let response = upstream.observe(header, request.clone().into()).await?;
    let (error, _) = sasl::mechanisms(header, &response).malformed_by(Peer::Broker)?;
    if error != code::NONE {
        upstream.listener.audit.report_failed_authentication(upstream.client.address, mechanism, None);
    }
    Ok(())
}

async fn sasl_authenticate(upstream: &mut Upstream<'_>, header: RequestHeader, request: Bytes) -> Result {
    let token =
        header.request_body(&request).and_then(|(_, mut body)| body.nullable_bytes()).malformed_by(Peer::Client)?;
    // Waiting keeps a request that was sent behind this one from being routed as anonymous.
    let response = upstream.observe(header, request.clone().into()).await?;
    let verdict = AuthenticateResponse::parse(header, &response).malformed_by(Peer::Broker)?;
    let listener = upstream.listener;
    let client = &mut *upstream.client;
    let mechanism = client.sasl.mechanism.clone();
    match client.sasl.exchange(token.unwrap_or_default(), &verdict, &listener.config.principal_claim) {
        SaslStep::Continues => {}
        SaslStep::Refused(claimed) => {
            listener.audit.report_failed_authentication(client.address, &mechanism, claimed.as_deref());
        }
        SaslStep::Accepted => {
            client.is_accepted = true;
            client.expires = verdict.session_lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime));
            listener.audit.report_authentication(client.address, &mechanism, client.principal());
        }
    }
    Ok(())
}
