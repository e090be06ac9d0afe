//! Takes a Produce request apart by partition, and forwards what is left of it.

use std::sync::Arc;

use super::acl::Permissions;
use super::admit::{ProcessedBatch, admit};
use super::context::{ProduceContext, TopicPartition};
use super::validate::single_batch;
use super::{JOURNAL_FAILS, first_attempt};
use crate::config::Direction;
use crate::proxy::close::{CloseReason, MalformedBy, Peer, Result};
use crate::proxy::inflight::{Forwarded, InFlightProduce, PartitionAction, PartitionResult, Pending, has_guards};
use crate::proxy::io::BufferedFrame;
use crate::proxy::quirks::ProducerQuirks;
use crate::proxy::rewriter::FrameRewriter;
use crate::proxy::route::Route;
use crate::proxy::sequence::{Key, Outcome, PartitionSequence, RetryGate};
use crate::proxy::state::Producers;
use crate::proxy::upstream::{Routes, Upstream};
use crate::proxy::versions::NEWEST_PRODUCE_FOR_DROPPING;
use crate::rewrite::{BatchInput, Chain, Mode};
use crate::wire::api::RequestHeader;
use crate::wire::batch::Batch;
use crate::wire::produce::{ByTopic, PartitionData, PartitionResponse, Request};
use crate::wire::{TopicRef, code};

/// How many bad records one response names.
const MAX_RECORD_ERRORS: usize = 10_000;

/// Forwards a request as it came if no pipeline or renumbering concerns it, and rewrites it otherwise.
pub async fn handle_request(
    upstream: &mut Upstream<'_>,
    routes: &mut Routes,
    permissions: &mut Permissions,
    retry_gate: &mut RetryGate,
    header: RequestHeader,
    frame: BufferedFrame,
) -> Result {
    let proxy = &upstream.listener.proxy;
    let request = Request::parse(header, frame.bytes.clone()).malformed_by(Peer::Client)?;
    let names: Vec<_> = request.topics.iter().map(|(topic, _)| topic).collect();
    let routes = routes.resolve(upstream, Direction::Produce, &names).await?;
    let is_untouched = request.topics.iter().zip(&routes).all(|((_, partitions), route)| {
        matches!(route, Route::Plain(name) if !has_inherited(&proxy.producers, name, partitions))
    });
    if is_untouched && request.acks == 0 {
        return upstream.writer.send(&request.unchanged()).await;
    }
    if is_untouched {
        return upstream.forward(&request.unchanged(), Pending::Relay(header)).await;
    }
    let mut rewriter = FrameRewriter::new(proxy, frame, request.client_id.clone());
    rewriter.persistent = request.acks == 0;
    let context = ProduceContext {
        quirks: ProducerQuirks::of(&upstream.client.software_name),
        upstream,
        permissions,
        retry_gate,
        producers: &proxy.producers,
        request,
        rewriter,
        throttle_time: 0,
        record_errors_left: MAX_RECORD_ERRORS,
    };
    Box::pin(rewrite(context, routes)).await
}

async fn rewrite(mut context: ProduceContext<'_, '_>, routes: Vec<Route>) -> Result {
    let requested = std::mem::take(&mut context.request.topics);
    let uses_transactions_v2 =
        context.request.is_transactional && context.request.header.api_version > NEWEST_PRODUCE_FOR_DROPPING;
    let mut topics = Vec::new();
    for ((topic, partitions), route) in requested.into_iter().zip(routes) {
        let results = match route {
            Route::Through(chain) if uses_transactions_v2 && chain.can_drop() => {
                let message =
                    "a pipeline can now drop this producer's records, which transactions v2 do not allow; restart it";
                return Err(CloseReason::Refused(message.to_owned()));
            }
            Route::Through(chain) => rewrite_topic(&mut context, &topic, &chain, partitions).await?,
            Route::Plain(name) if has_inherited(context.producers, &name, &partitions) => {
                rewrite_topic(&mut context, &topic, &Arc::new(Chain::empty(name)), partitions).await?
            }
            Route::Plain(_) => {
                let unchanged =
                    |data: PartitionData| PartitionResult::forward(data.index, Forwarded::new(data.records));
                partitions.into_iter().map(unchanged).collect()
            }
            Route::ReadOnly(view) => refuse_view(context.upstream, &view, &partitions),
            Route::Unknown(error) => refuse_all(&partitions, error),
        };
        topics.push((topic, results));
    }
    // The SASL session may have expired while diverted records were written.
    context.upstream.authenticate_if_due().await?;
    forward(context, topics).await
}

/// Runs one topic's batches through its pipelines, and decides what becomes of each.
async fn rewrite_topic(
    context: &mut ProduceContext<'_, '_>,
    topic: &TopicRef,
    chain: &Arc<Chain>,
    partitions: Vec<PartitionData>,
) -> Result<Vec<PartitionResult>> {
    let highest = partitions.iter().map(|data| data.index).max().unwrap_or(0);
    let is_renumbered = chain.can_drop() || has_inherited(context.producers, chain.topic(), &partitions);
    // Producer ids are not authenticated, and weir has rights in Kafka and the registry that the client may lack.
    let writable =
        context.permissions.writable_partitions(context.upstream, chain.topic(), highest, is_renumbered).await?;
    let existing = match writable {
        Ok(count) if is_renumbered => 0..count,
        Err(error) if is_renumbered || error == code::TOPIC_AUTHORIZATION_FAILED => {
            return Ok(refuse_all(&partitions, error));
        }
        // Every batch that passes then reaches the broker, which says what else is wrong.
        _ => 0..i32::MAX,
    };
    let mut results = Vec::new();
    let mut inputs = Vec::new();
    for PartitionData { index, records } in partitions {
        if !existing.contains(&index) {
            results.push(PartitionResult::error(index, code::UNKNOWN_TOPIC_OR_PARTITION));
            continue;
        }
        match single_batch(records) {
            Ok(batch) => inputs.push(BatchInput::new(batch, index, Mode::Produce)),
            Err(error) => {
                let response = PartitionResponse::new(index, error.code()).with_message(error.to_string());
                results.push(PartitionResult::respond(response));
            }
        }
    }
    let mut outputs = context.rewriter.rewrite(chain, &inputs).await?.into_iter();
    for input in inputs {
        let for_retry = (input.batch.header.is_idempotent() && chain.looks_up()).then(|| input.clone());
        let BatchInput { batch, partition: index, .. } = input;
        let transactional = batch.header.is_transactional().then_some(batch.header.producer);
        let mut processed = ProcessedBatch::new(TopicPartition { topic, chain, index }, batch, outputs.next());
        if let Some(input) = for_retry {
            processed = Box::pin(first_attempt::restore(context, input, processed)).await?;
        }
        let result = admit(context, processed).await?;
        results.push(PartitionResult { transactional, ..result });
    }
    Ok(results)
}

/// Sends the broker the batches that are to be forwarded, and queues the response.
async fn forward(context: ProduceContext<'_, '_>, mut topics: ByTopic<PartitionResult>) -> Result {
    // `_rewriter` holds the memory of the batches until they are sent.
    let ProduceContext { upstream, producers, request, rewriter: _rewriter, quirks, throttle_time, .. } = context;
    if has_guards(&topics) && !producers.sequences.commit() {
        for result in topics.iter_mut().flat_map(|(_, results)| results) {
            if let Some(guard) = result.guard.take() {
                *result = PartitionResult::retry(result.index, JOURNAL_FAILS);
                guard.settle(Outcome::Unsent).ok();
            }
        }
    }
    let mut forwarded: ByTopic<_> = topics
        .iter_mut()
        .map(|(topic, results)| (topic.clone(), results.iter_mut().filter_map(take_records).collect()))
        .collect();
    forwarded.retain(|(_, partitions)| !partitions.is_empty());
    let is_forwarded = !forwarded.is_empty();
    let results = || topics.iter().flat_map(|(_, results)| results);
    let memory_size = results().map(PartitionResult::memory_size).sum();
    let mut unreported_refusal = None;
    if request.acks == 0 {
        unreported_refusal = results().find_map(PartitionResult::refusal).cloned();
    } else {
        let in_flight = InFlightProduce { header: request.header, topics, is_forwarded, quirks, throttle_time };
        upstream.queue.push(Pending::Produce(Box::new(in_flight))).await;
    }
    if is_forwarded {
        upstream.writer.send(&request.with_topics(&forwarded)).await?;
    }
    upstream.drain_if_large(memory_size).await?;
    let Some(PartitionResponse { error_code: error, error_message: message, .. }) = unreported_refusal else {
        return Ok(());
    };
    // Closing is the only way to tell a client that sent acks=0, and is what a broker does.
    let message = message.unwrap_or_default();
    Err(CloseReason::Refused(format!("a batch sent with acks=0 was refused with error {error}: {message}")))
}

fn take_records(result: &mut PartitionResult) -> Option<PartitionData> {
    let PartitionAction::Forward(forwarded) = &mut result.action else { return None };
    Some(PartitionData { index: result.index, records: std::mem::take(&mut forwarded.records) })
}

fn refuse_all(partitions: &[PartitionData], error: i16) -> Vec<PartitionResult> {
    partitions.iter().map(|data| PartitionResult::error(data.index, error)).collect()
}

/// Refuses batches for a view with an error that no client retries. They have come to the leader of the view's topic,
/// which would itself only tell the client to look for another.
fn refuse_view(upstream: &Upstream, view: &str, partitions: &[PartitionData]) -> Vec<PartitionResult> {
    let message = format!("{view} is a view, which is read-only");
    upstream.listener.audit.report_refusal(upstream.client, "view", &message);
    let refusal = |data: &PartitionData| PartitionResponse::new(data.index, code::INVALID_TOPIC).with_message(&message);
    partitions.iter().map(refusal).map(PartitionResult::respond).collect()
}

/// Returns whether a producer in these batches was renumbered or split under a config that had a pipeline for it.
fn has_inherited(producers: &Producers, topic: &Arc<str>, partitions: &[PartitionData]) -> bool {
    let key_of = |data: &PartitionData| Some(Key::new(Batch::producer_id(&data.records)?, topic, data.index));
    let is_journalled =
        |key: Key| producers.sequences.with(|table, _| table.get(&key).is_some_and(PartitionSequence::is_journalled));
    producers.has_inherited && partitions.iter().filter_map(key_of).any(is_journalled)
}
