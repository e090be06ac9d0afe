//! ShareFetch and ShareAcknowledge (KIP-932) on a listener with pipelines.
//!
//! A consumer sees only the offsets of the records that it gets. weir acknowledges dropped ones itself:
//! Java and librdkafka forget the gaps of a response that has no record. And weir keeps records that must
//! wait, and renews their locks (KIP-1222): the broker discards a record after a few deliveries.
//!
//! So weir sends requests within the client's session, and the request half does all the work.

mod broker_copies;
mod offsets;
mod rewrite;
mod session;

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Instant;

use broker_copies::is_copied_in_the_clear;
use bytes::Bytes;
use rewrite::{Acquisition, SortedOffsets};
use session::ShareSession;
pub use session::ShareSessions;

use super::close::{MalformedBy, Peer, Result};
use super::fetch::STALL_DELAY;
use super::inflight::Pending;
use super::rewriter::FrameRewriter;
use super::route::Route;
use super::upstream::{Routes, Upstream};
use crate::config::Direction;
use crate::wire::api::{self, RequestHeader};
use crate::wire::share::{self, AcknowledgeType, Request, Response};
use crate::wire::{TopicId, TopicRef, code, endpoints};

/// The route of each topic in a share session.
type SessionRoutes = HashMap<TopicId, Route>;

/// Forwards a ShareAcknowledge request, with its epoch shifted past weir's own requests.
pub async fn handle_acknowledge(
    upstream: &mut Upstream<'_>,
    sessions: &mut ShareSessions,
    header: RequestHeader,
    frame: Bytes,
) -> Result {
    let mut request = Request::parse(header, frame).malformed_by(Peer::Client)?;
    let session = sessions.take(&request)?;
    request.session_epoch = session.upstream_epoch();
    sessions.put_back(session);
    upstream.forward(&request.to_frame(), Pending::Relay(header)).await
}

/// Forwards a ShareFetch request, and rewrites the response if a pipeline runs on one of the session's topics.
pub async fn handle_fetch(
    upstream: &mut Upstream<'_>,
    route_cache: &mut Routes,
    sessions: &mut ShareSessions,
    header: RequestHeader,
    frame: Bytes,
) -> Result {
    let mut request = Request::parse(header, frame).malformed_by(Peer::Client)?;
    // A session is followed without pipelines too, for those that a reload may bring.
    let mut session = sessions.take(&request)?;
    request.session_epoch = session.upstream_epoch();
    let routes = session_routes(upstream, route_cache, &session).await?;
    if session.waiting.is_empty() && routes.values().all(|route| matches!(route, Route::Plain(_))) {
        upstream.forward(&request.to_frame(), Pending::Relay(header)).await?;
    } else {
        rewrite_fetch(upstream, route_cache, header, request, &mut session, &routes).await?;
    }
    sessions.put_back(session);
    Ok(())
}

async fn session_routes(
    upstream: &mut Upstream<'_>,
    route_cache: &mut Routes,
    session: &ShareSession,
) -> Result<SessionRoutes> {
    if !upstream.listener.version_policy.reads_fetch && session.waiting.is_empty() {
        return Ok(SessionRoutes::new());
    }
    let topics: Vec<_> = session.topics.iter().copied().map(TopicRef::Id).collect();
    let routes = route_cache.resolve(upstream, Direction::Fetch, &topics.iter().collect::<Vec<_>>()).await?;
    Ok(session.topics.iter().copied().zip(routes).collect())
}

async fn rewrite_fetch(
    upstream: &mut Upstream<'_>,
    route_cache: &mut Routes,
    header: RequestHeader,
    mut request: Request,
    session: &mut ShareSession,
    routes: &SessionRoutes,
) -> Result {
    let proxy = &upstream.listener.proxy;
    let mut takes_records = request.limits.max_records > 0 && !session.is_closing();
    if takes_records
        && (is_copied_in_the_clear(upstream, route_cache, session, routes).await?
            || rewrite::is_any_waiting(proxy, routes).await)
    {
        tokio::time::sleep(STALL_DELAY).await;
        takes_records = false;
    }
    if !takes_records || !session.waiting.is_empty() {
        // The broker then acquires nothing, but takes the acknowledgements and keeps the session.
        request.limits.max_records = 0;
        request.limits.max_wait_ms = 0;
    }
    // A response too large to buffer would use up a delivery attempt of all its records.
    request.limits.max_bytes = request.limits.max_bytes.min(upstream.max_fetch_bytes().try_into().unwrap_or(i32::MAX));
    let renews = upstream.version(api::SHARE_ACKNOWLEDGE, share::RENEWING_VERSIONS).await?.is_some();
    let buffered = upstream.intercept(header, request.to_frame()).await?;
    let received_at = Instant::now();
    let frame = buffered.bytes.clone();
    let mut response = Response::parse(header, &frame).malformed_by(Peer::Broker)?;
    let mut acquisitions = Acquisition::take_all(&mut response);
    if response.error_code == code::NONE && !session.waiting.is_empty() {
        renew_locks(upstream, session).await?;
        if takes_records {
            acquisitions.extend(session.waiting.drain(..).map(|(acquisition, _reservation)| acquisition));
        }
    }
    let mut rewriter = FrameRewriter::new(proxy, buffered, request.client_id);
    rewriter.persistent = !renews;
    let mut dropped = Vec::new();
    for acquisition in acquisitions {
        let sorted = rewrite::sort_offsets(proxy, &mut rewriter, routes.get(&acquisition.topic), &acquisition).await?;
        let SortedOffsets { batches, delivered, waiting, .. } = sorted;
        if renews && !waiting.is_empty() {
            session.keep(&proxy.resources.memory.shared_records, &acquisition, waiting);
        }
        if !delivered.is_empty() {
            let partition = response.partition(acquisition.topic, acquisition.index);
            partition.batches = batches;
            partition.acquired = delivered;
        }
        if !sorted.dropped.is_empty() {
            dropped.push((acquisition.topic, acquisition.index, sorted.dropped));
        }
    }
    let mut patcher = response.rewritten(&frame);
    let list = header.response_body(&frame).malformed_by(Peer::Broker)?.starting_at(response.endpoints_at);
    endpoints::replace_node_endpoints(list, &mut patcher, upstream.listener).malformed_by(Peer::Broker)?;
    upstream.respond_locally(patcher.finish()).await;
    upstream.listener.metrics.observe_added_latency(header.api_key, received_at.elapsed());
    // `rewriter` holds the response's memory until that is written.
    upstream.drain().await?;
    drop(rewriter);
    if !dropped.is_empty() {
        // If this fails they come again, and are dropped again.
        acknowledge(upstream, session, AcknowledgeType::Gap, &dropped).await?;
    }
    Ok(())
}

/// Renews the locks of the records that wait, and forgets those whose locks have run out.
async fn renew_locks(upstream: &mut Upstream<'_>, session: &mut ShareSession) -> Result {
    let locked = |(waiting, _): &(Acquisition, _)| (waiting.topic, waiting.index, waiting.acquired.clone());
    let locks: Vec<_> = session.waiting.iter().map(locked).collect();
    let renewed = acknowledge(upstream, session, AcknowledgeType::Renew, &locks).await?;
    session.waiting.retain(|(waiting, _)| renewed.contains(&(waiting.topic, waiting.index)));
    Ok(())
}

/// Sends a ShareAcknowledge of weir's own, and returns the partitions for which it succeeded.
async fn acknowledge(
    upstream: &mut Upstream<'_>,
    session: &mut ShareSession,
    kind: AcknowledgeType,
    partitions: &[share::PartitionOffsets],
) -> Result<Vec<(TopicId, i32)>> {
    let version = upstream.required_version(api::SHARE_ACKNOWLEDGE, share::VERSIONS).await?;
    let epoch = session.spend_epoch();
    let (header, request) = share::acknowledge_request(version, &session.member, epoch, kind, partitions);
    let response = upstream.request(header, request).await?;
    let mut body = header.response_body(&response).malformed_by(Peer::Broker)?;
    share::acknowledged(header, &mut body).malformed_by(Peer::Broker)
}
