//! Forwards a Fetch request, and remembers what its response must be rewritten for.

use std::collections::HashMap;

use bytes::Bytes;

use crate::config::Direction;
use crate::proxy::close::{MalformedBy, Peer, Result};
use crate::proxy::inflight::{InFlightFetch, Pending};
use crate::proxy::route::Route;
use crate::proxy::upstream::{Routes, Upstream};
use crate::wire::api::RequestHeader;
use crate::wire::fetch::{self, Request};

/// Forwards a request with fetch sessions forced off: an incremental request leaves out the offsets, and markers
/// need them.
pub async fn handle_request(
    upstream: &mut Upstream<'_>,
    routes: &mut Routes,
    header: RequestHeader,
    frame: Bytes,
) -> Result {
    let mut request = Request::parse(header, frame).malformed_by(Peer::Client)?;
    if request.incremental {
        upstream.respond_locally(fetch::session_not_found_response(header)).await;
        return Ok(());
    }
    let names: Vec<_> = request.topics.iter().map(|(topic, _)| topic).collect();
    let routes = routes.resolve(upstream, Direction::Fetch, &names).await?;
    if routes.iter().all(|route| matches!(route, Route::Plain(_))) {
        return upstream.forward(&request.take_sessionless_frame(), Pending::Relay(header)).await;
    }
    let max_bytes = request.max_bytes;
    request.max_bytes = max_bytes.min(upstream.max_fetch_bytes());
    let waiting = &upstream.listener.proxy.consumers.waiting_fetches;
    for ((_, partitions), route) in request.topics.iter_mut().zip(&routes) {
        let Route::Through(chain) = route else { continue };
        for partition in partitions {
            if waiting.contains_key(&(chain.topic().clone(), partition.index, partition.fetch_offset)) {
                partition.max_bytes = 0;
            }
        }
    }
    let frame = request.take_sessionless_frame();
    let mut topics = HashMap::new();
    for ((topic, partitions), route) in request.topics.into_iter().zip(routes) {
        let (_, requested): &mut (_, HashMap<_, _>) = topics.entry(topic).or_insert((route, HashMap::new()));
        requested.extend(partitions.into_iter().map(|partition| (partition.index, partition)));
    }
    let in_flight = InFlightFetch {
        header,
        client_id: request.client_id,
        max_bytes,
        read_committed: request.read_committed,
        topics,
    };
    let memory_size = in_flight.memory_size();
    upstream.forward(&frame, Pending::Fetch(Box::new(in_flight))).await?;
    upstream.drain_if_large(memory_size).await
}
