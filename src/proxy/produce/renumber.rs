//! Takes an idempotent or transactional batch through the sequence table, and gets what that needs from the broker.

use super::JOURNAL_FAILS;
use super::admit::{ProcessedBatch, deliver};
use super::context::ProduceContext;
use super::split::{Tracker, write_in_parts};
use crate::proxy::close::{MalformedBy, Peer, Result};
use crate::proxy::inflight::PartitionResult;
use crate::proxy::sequence::{BatchVerdict, Decision, InFlightGuard, IncomingBatch, Key, Outcome, Resumption};
use crate::wire::code::OrErrorCode;
use crate::wire::{api, code};
use crate::wire::{describe_producers, init_producer_id};

/// How often the table is consulted for one batch. It may need a wait, the broker's state and a producer id, and a wait
/// once more.
const MAX_ROUNDS: usize = 5;

/// Does what the sequence table decides for a batch of a renumbered producer.
pub async fn renumber(
    context: &mut ProduceContext<'_, '_>,
    key: Key,
    processed: ProcessedBatch<'_>,
) -> Result<PartitionResult> {
    let sequences = &context.producers.sequences;
    let incoming = processed.to_incoming(context.upstream.client.connection_id);
    // The journal is checked first, or every retry would write its dead letters again.
    if sequences.problem().is_some() {
        sequences
            .with(|table, now| table.admit(&key, &IncomingBatch { verdict: BatchVerdict::Later, ..incoming }, now));
        return Ok(PartitionResult::retry(key.partition, JOURNAL_FAILS));
    }
    let guard_for = |ticket| InFlightGuard::new(sequences.clone(), key.clone(), ticket);
    for _ in 0..MAX_ROUNDS {
        let (guard, result) = match sequences.with(|table, now| table.admit(&key, &incoming, now)) {
            Decision::Forward(ticket, identity, sequence) => {
                (guard_for(ticket), deliver(context, processed, Some((identity, sequence))).await)
            }
            Decision::Absorb(ticket) => (guard_for(ticket), deliver(context, processed, None).await),
            Decision::Replay(ticket) => (guard_for(ticket), PartitionResult::error(key.partition, code::NONE)),
            Decision::Split(ticket) => {
                let guard = guard_for(ticket);
                let tracker = Tracker::Table { guard: &guard, needs_journal: true };
                let result = Box::pin(write_in_parts(context, processed, tracker)).await?;
                (guard, result)
            }
            Decision::GiveVerdict => return Ok(deliver(context, processed, None).await),
            Decision::Error(code::TRY_AGAIN)
                if matches!(incoming.verdict, BatchVerdict::Later | BatchVerdict::Unread) =>
            {
                return Ok(deliver(context, processed, None).await);
            }
            Decision::Error(error) => return Ok(processed.refuse(error)),
            need => match provide(context, need, &key, incoming.epoch).await? {
                Ok(()) => continue,
                Err(error) => return Ok(processed.refuse(error)),
            },
        };
        let Some(refusal) = result.refusal() else { return Ok(PartitionResult { guard: Some(guard), ..result }) };
        // A refused batch is settled at once, so that no later batch goes out behind it.
        let outcome = if refusal.error_code != code::TRY_AGAIN && !guard.is_behind() {
            Outcome::Broker { error: refusal.error_code, base_offset: -1 }
        } else {
            Outcome::Unsent
        };
        return Ok(match context.producers.settle(guard, outcome, incoming.epoch, context.quirks) {
            Err(error) if error == refusal.error_code => result,
            settled => PartitionResult::error(result.index, settled.err().unwrap_or(code::TRY_AGAIN)),
        });
    }
    Ok(processed.refuse(code::TRY_AGAIN))
}

/// Gets what the table needs before it can decide, or returns the error code to give the client instead.
async fn provide(
    context: &mut ProduceContext<'_, '_>,
    need: Decision,
    key: &Key,
    epoch: i16,
) -> Result<OrErrorCode<()>> {
    Ok(match need {
        Decision::NeedIdentity => {
            let version = context.upstream.required_version(api::INIT_PRODUCER_ID, init_producer_id::VERSIONS).await?;
            let (header, request) = init_producer_id::request(version);
            let response = context.upstream.request(header, request).await?;
            match init_producer_id::parse_response(header, &response).malformed_by(Peer::Broker)? {
                Ok(identity) => {
                    context.producers.sequences.with(|table, _| table.assign(key, identity));
                    Ok(())
                }
                Err(code::CLUSTER_AUTHORIZATION_FAILED) => Err(code::CLUSTER_AUTHORIZATION_FAILED),
                // A broker that has just started has no ids to give yet.
                Err(_) => Err(code::TRY_AGAIN),
            }
        }
        Decision::NeedState => match resume(context, key, epoch).await? {
            Resumption::Resumed => Ok(()),
            Resumption::Error(error) => Err(error),
            Resumption::MustAbort => Err(context.producers.force_abort(
                key,
                epoch,
                context.quirks,
                "weir no longer knows how its batches were numbered",
            )),
        },
        Decision::MustAbort => {
            Err(context.producers.force_abort(key, epoch, context.quirks, "some of its batches are lost or in doubt"))
        }
        _ => Ok(context.upstream.drain().await?),
    })
}

/// Learns from the broker where a transactional producer stands. The new epoch after an abort needs no such request.
async fn resume(context: &mut ProduceContext<'_, '_>, key: &Key, epoch: i16) -> Result<Resumption> {
    if context.upstream.version(api::DESCRIBE_PRODUCERS, 0..=0).await?.is_none() {
        return Ok(Resumption::MustAbort);
    }
    let (header, request) = describe_producers::request(&key.topic, key.partition);
    let response = context.upstream.request(header, request).await?;
    Ok(match describe_producers::parse_response(header, &response, key.producer_id).malformed_by(Peer::Broker)? {
        Ok(state) => context.producers.sequences.with(|table, now| table.resume(key, epoch, state, now)),
        // DescribeProducers needs READ on the topic.
        Err(code::TOPIC_AUTHORIZATION_FAILED) => Resumption::MustAbort,
        Err(error @ (code::NOT_LEADER_OR_FOLLOWER | code::UNKNOWN_TOPIC_OR_PARTITION)) => Resumption::Error(error),
        Err(_) => Resumption::Error(code::TRY_AGAIN),
    })
}
