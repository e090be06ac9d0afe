//! Merges the broker's response to a Produce request with weir's own.

use std::collections::HashMap;

use super::split::is_too_large;
use crate::proxy::close::{CloseReason, MalformedBy, Peer, Result};
use crate::proxy::inflight::{Forwarded, InFlightProduce, PartitionAction, PartitionResult, has_guards};
use crate::proxy::listener::Listener;
use crate::proxy::quirks::ProducerQuirks;
use crate::proxy::sequence::Outcome;
use crate::proxy::state::Producers;
use crate::wire::endpoints::rewritten_hints;
use crate::wire::produce::{PartitionResponse, Response};
use crate::wire::writer::Frame;
use crate::wire::{Malformed, code};
use bytes::Bytes;

/// Builds the client's response. `from_broker` is the broker's, if some partition was forwarded.
pub fn merge_response(listener: &Listener, in_flight: InFlightProduce, from_broker: Option<Bytes>) -> Result<Frame> {
    let InFlightProduce { header, topics, quirks, throttle_time, .. } = in_flight;
    let producers = &listener.proxy.producers;
    let mut upstream = Response::default();
    let mut hints = Vec::new();
    if let Some(frame) = from_broker {
        upstream = Response::parse(header, &frame).malformed_by(Peer::Broker)?;
        if header.is_flexible() {
            hints = rewritten_hints(&frame[upstream.tags_at..], listener).malformed_by(Peer::Broker)?;
        }
    }
    let mut responses = HashMap::new();
    for (topic, partitions) in upstream.topics {
        responses.extend(partitions.into_iter().map(|response| ((topic.clone(), response.index), response)));
    }
    let needs_commit = has_guards(&topics);
    let mut merged = Response { throttle_time_ms: upstream.throttle_time_ms.max(throttle_time), ..Response::default() };
    for (topic, results) in topics {
        let settled = results.into_iter().map(|result| {
            let response = responses.remove(&(topic.clone(), result.index));
            settle(producers, result, response, quirks).ok_or(Malformed::Invalid(super::LACKS_PARTITION))
        });
        let settled = settled.collect::<Result<_, _>>().malformed_by(Peer::Broker)?;
        merged.topics.push((topic, settled));
    }
    // After a restart, a success that is not in the journal would hold back its successors.
    if needs_commit && !producers.sequences.commit() {
        return Err(CloseReason::Internal("the journal cannot be written"));
    }
    Ok(merged.into_frame(header, &hints))
}

/// Returns one partition's response for the client, or `None` if it needs one from the broker and has none.
fn settle(
    producers: &Producers,
    result: PartitionResult,
    from_broker: Option<PartitionResponse>,
    quirks: ProducerQuirks,
) -> Option<PartitionResponse> {
    let (mut response, outcome) = match result.action {
        PartitionAction::Respond(response) => (*response, Outcome::Local),
        PartitionAction::Forward(forwarded) => {
            let response = for_client(producers, &forwarded, from_broker?);
            let outcome = Outcome::Broker { error: response.error_code, base_offset: response.base_offset };
            (response, outcome)
        }
    };
    let epoch = result.transactional.map_or(-1, |producer| producer.epoch);
    match result.guard.map(|guard| producers.settle(guard, outcome, epoch, quirks)) {
        Some(Ok(base_offset)) => {
            response.error_code = code::NONE;
            response.base_offset = base_offset;
        }
        Some(Err(error)) if error != response.error_code => response = PartitionResponse::new(result.index, error),
        _ => {}
    }
    if response.error_code == code::NONE && response.base_offset < 0 {
        response.base_offset = quirks.unknown_offset;
    }
    let retrying = result.transactional.filter(|_| response.error_code == code::TRY_AGAIN);
    let abort = retrying.and_then(|producer| producers.forced_aborts.get(&producer));
    Some(abort.map_or(response, |error| PartitionResponse::new(result.index, error)))
}

/// Restates the broker's response in terms of the batch that the client sent.
fn for_client(producers: &Producers, forwarded: &Forwarded, mut response: PartitionResponse) -> PartitionResponse {
    if let Some((topic, size)) = forwarded.grown.as_ref().filter(|_| is_too_large(response.error_code)) {
        // The topic's limit has been lowered. The retry is split.
        producers.size_limits.update(topic, |limit| limit.note_refused(*size));
        return PartitionResponse::new(response.index, code::TRY_AGAIN);
    }
    forwarded.origins.translate(&mut response.record_errors, 0);
    if !forwarded.origins.are_unchanged() {
        response.base_offset = -1;
    }
    if let Some((key, incoming)) = forwarded.untouched.as_ref().filter(|_| response.error_code == code::NONE) {
        producers.sequences.with(|table, now| table.note_written(key, incoming, response.base_offset, now));
    }
    response
}
