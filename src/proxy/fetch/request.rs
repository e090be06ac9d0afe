//! Forwards a Fetch request, and remembers what its response must be rewritten for.

use bytes::Bytes;

use super::session::{FetchSession, MAX_SESSION_SIZE, hold_waiting};
use crate::config::Direction;
use crate::proxy::close::{MalformedBy, Peer, Result};
use crate::proxy::inflight::{InFlightFetch, Pending, WantedTopics};
use crate::proxy::route::Route;
use crate::proxy::upstream::{Routes, Upstream};
use crate::proxy::views::{self, ViewReader};
use crate::wire::api::RequestHeader;
use crate::wire::fetch::{self, FINAL_EPOCH, Request};

pub async fn handle_request(
    upstream: &mut Upstream<'_>,
    routes: &mut Routes,
    session: &mut FetchSession,
    view_reader: &mut ViewReader,
    header: RequestHeader,
    frame: Bytes,
) -> Result {
    let mut request = Request::parse(header, frame.clone()).malformed_by(Peer::Client)?;
    let fits = |wanted: &WantedTopics| !request.is_incremental() || wanted.memory_size() <= MAX_SESSION_SIZE;
    let Some(mut wanted) = session.apply(&request).await.filter(fits) else {
        upstream.respond_locally(fetch::invalid_epoch_response(header)).await;
        return Ok(());
    };
    let memory_size = wanted.memory_size();
    if memory_size > MAX_SESSION_SIZE {
        request.session_epoch = FINAL_EPOCH;
    }

    // A reload or a new principal may have changed the routes since the session's last request.
    let names: Vec<_> = wanted.topics.keys().collect();
    let routes = routes.resolve(upstream, Direction::Fetch, &names).await?;
    for (topic, route) in wanted.topics.values_mut().zip(routes) {
        wanted.is_inspected |= !matches!(route, Route::Plain(_));
        topic.route = route;
    }
    let views = &upstream.listener.proxy.views;
    let is_view = |route: &Route| matches!(route, Route::Through(chain) if views.contains(chain.topic()));
    let has_views = !views.is_empty() && wanted.topics.values().any(|topic| is_view(&topic.route));
    if has_views && request.is_incremental() {
        upstream.respond_locally(fetch::invalid_epoch_response(header)).await;
        return Ok(());
    }
    let max_bytes = request.max_bytes;
    if wanted.is_inspected {
        request.max_bytes = max_bytes.min(upstream.max_fetch_bytes());
    }
    let added = hold_waiting(&upstream.listener.proxy.consumers, &mut request, &mut wanted);

    let in_flight = InFlightFetch {
        header,
        client_id: request.client_id.clone(),
        max_bytes,
        read_committed: request.read_committed,
        wanted,
        session: session.await_response(if has_views { FINAL_EPOCH } else { request.session_epoch }),
    };
    if has_views {
        let response = Box::pin(views::fetch(upstream, view_reader, header, &frame, &in_flight.wanted)).await?;
        upstream.queue.push(Pending::Fetched(Box::new((in_flight, response)))).await;
        // The next fetch must not wait for memory while this response holds some.
        return upstream.drain().await;
    }
    upstream.forward(&request.into_frame(&added), Pending::Fetch(Box::new(in_flight))).await?;
    upstream.drain_if_large(memory_size).await
}
