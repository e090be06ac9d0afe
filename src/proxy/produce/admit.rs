//! Decides what becomes of one batch that the pipelines have seen.

use std::time::Instant;

use super::context::{ProduceContext, TopicPartition};
use super::renumber::renumber;
use super::split::{Tracker, write_in_parts};
use super::validate::batch_error_code;
use crate::proxy::close::{CloseReason, Result};
use crate::proxy::inflight::{Forwarded, Origins, PartitionAction, PartitionResult};
use crate::proxy::sequence::{
    BatchVerdict, InFlightGuard, IncomingBatch, Key, Outcome, PassDecision, Progress, Selection,
};
use crate::proxy::state::{Producers, SideOutputResult};
use crate::rewrite::{BatchOutput, BlockReason, BlockedRecord};
use crate::wire::batch::{Batch, BatchError, BatchHeader, ProducerIdAndEpoch};
use crate::wire::code;
use crate::wire::produce::PartitionResponse;

/// One batch, and what the pipelines made of it.
pub struct ProcessedBatch<'a> {
    pub target: TopicPartition<'a>,
    pub header: BatchHeader,
    /// The batch as it came, if the pipelines have made it larger.
    pub source: Option<Batch>,
    /// The pipelines' result, or `None` if there was no memory to run them.
    pub result: Option<Result<BatchOutput, BatchError>>,
    /// Whether the result is larger than the topic is known to take.
    needs_parts: bool,
}

/// Returns whether a record is bad for good, and not just waiting for a lookup.
fn is_bad(blocked: &&BlockedRecord) -> bool {
    !matches!(blocked.reason, BlockReason::Waiting(_))
}

impl<'a> ProcessedBatch<'a> {
    pub fn new(target: TopicPartition<'a>, source: Batch, result: Option<Result<BatchOutput, BatchError>>) -> Self {
        let has_grown = matches!(&result, Some(Ok(rewritten)) if rewritten.has_grown);
        // Letting go of a batch that has not changed lets its header be rewritten in place.
        Self { target, header: source.header, source: has_grown.then_some(source), result, needs_parts: false }
    }

    /// Returns the size of the rewritten batch, if it has grown. Any other is no larger than the client's own.
    fn grown_size(&self) -> Option<usize> {
        let rewritten = self.result.as_ref()?.as_ref().ok().filter(|rewritten| rewritten.has_grown)?;
        Some(rewritten.batch.as_ref()?.bytes.len())
    }

    /// Describes the batch for the sequence table.
    pub fn to_incoming(&self, connection: u64) -> IncomingBatch {
        let (content, verdict) = match &self.result {
            None => (0, BatchVerdict::Unread),
            Some(Err(_)) => (0, BatchVerdict::Refuse),
            Some(Ok(rewritten)) => (rewritten.digest, verdict(rewritten)),
        };
        IncomingBatch {
            connection,
            epoch: self.header.producer.epoch,
            transactional: self.header.is_transactional(),
            first: self.header.base_sequence,
            count: self.header.records_count,
            content,
            verdict,
            needs_parts: self.needs_parts,
        }
    }

    pub fn refuse(self, error: i16) -> PartitionResult {
        PartitionResult::error(self.target.index, error)
    }
}

fn verdict(rewritten: &BatchOutput) -> BatchVerdict {
    if !rewritten.blocked.is_empty() {
        return if rewritten.blocked.iter().any(|blocked| is_bad(&blocked)) {
            BatchVerdict::Refuse
        } else {
            BatchVerdict::Later
        };
    }
    let kept = rewritten.batch.as_ref().map_or(0, |batch| batch.header.records_count);
    BatchVerdict::Keep(Selection::new(kept, &rewritten.left_out))
}

/// Decides whether a batch is forwarded, written in parts, or given its response by weir.
pub async fn admit(context: &mut ProduceContext<'_, '_>, mut processed: ProcessedBatch<'_>) -> Result<PartitionResult> {
    let ProcessedBatch { target: TopicPartition { chain, index, .. }, header, .. } = processed;
    if let Some(size) = processed.grown_size() {
        processed.needs_parts = size > context.size_limit(chain.topic(), size).await?.accepted;
    }
    if !header.is_idempotent() {
        if processed.needs_parts {
            return Box::pin(write_in_parts(context, processed, Tracker::Plain(Progress::NONE))).await;
        }
        return Ok(deliver(context, processed, None).await);
    }
    let key = Key::new(header.producer.id, chain.topic(), index);
    let epoch = header.producer.epoch;
    if chain.can_drop() || is_still_renumbered(context.producers, &key) {
        // Without responses there is no telling which sequences the broker has used.
        if context.request.acks == 0 {
            return Ok(processed.refuse(code::INVALID_REQUIRED_ACKS));
        }
        return renumber(context, key, processed).await;
    }
    if !context.retry_gate.admits(&key, epoch, header.base_sequence, Instant::now()) {
        return Ok(processed.refuse(code::TRY_AGAIN));
    }
    let result = pass_untouched(context, &key, processed).await?;
    let comes_again =
        result.refusal().is_some_and(|refusal| matches!(refusal.error_code, code::TRY_AGAIN | code::MESSAGE_TOO_LARGE));
    if comes_again && !context.retry_gate.hold(key, epoch, header.base_sequence, Instant::now()) {
        return Err(CloseReason::Limit("too many of its partitions are waiting for a retry".to_owned()));
    }
    Ok(result)
}

/// Returns whether an earlier run or config has renumbered this producer, which must then go on.
fn is_still_renumbered(producers: &Producers, key: &Key) -> bool {
    producers.has_inherited && producers.sequences.with(|table, _| table.renumbered(key).is_some())
}

/// Writes an idempotent batch under the client's own sequence numbers.
async fn pass_untouched(
    context: &mut ProduceContext<'_, '_>,
    key: &Key,
    processed: ProcessedBatch<'_>,
) -> Result<PartitionResult> {
    let sequences = &context.producers.sequences;
    let incoming = processed.to_incoming(context.upstream.client.connection_id);
    if !matches!(incoming.verdict, BatchVerdict::Keep(_)) {
        return Ok(deliver(context, processed, None).await);
    }
    if incoming.needs_parts {
        context.upstream.drain().await?;
    }
    Ok(match sequences.with(|table, now| table.pass(key, &incoming, now)) {
        PassDecision::Forward => {
            let mut result = deliver(context, processed, None).await;
            if let PartitionAction::Forward(forwarded) = &mut result.action {
                forwarded.untouched = Some((key.clone(), incoming));
            }
            result
        }
        PassDecision::AlreadyWritten(base_offset) => {
            let mut response = PartitionResponse::new(key.partition, code::NONE);
            response.base_offset = base_offset;
            PartitionResult::respond(response)
        }
        PassDecision::Error(error) => processed.refuse(error),
        PassDecision::Split(ticket) => {
            let guard = InFlightGuard::new(sequences.clone(), key.clone(), ticket);
            // If the journal fails, the worst that a restart does is that the broker refuses a retry.
            let tracker = Tracker::Table { guard: &guard, needs_journal: false };
            let result = Box::pin(write_in_parts(context, processed, tracker)).await?;
            let failure = |refusal: &PartitionResponse| Outcome::Broker { error: refusal.error_code, base_offset: -1 };
            guard.settle(result.refusal().map_or(Outcome::Local, failure)).ok();
            sequences.commit();
            result
        }
    })
}

/// Carries out the pipelines' verdict on a batch that goes upstream in one piece, if at all. `numbering` is the
/// producer and the base sequence to write it under.
pub async fn deliver(
    context: &mut ProduceContext<'_, '_>,
    processed: ProcessedBatch<'_>,
    numbering: Option<(ProducerIdAndEpoch, i32)>,
) -> PartitionResult {
    let ProcessedBatch { target, header, result, .. } = processed;
    let mut rewritten = match result {
        Some(Ok(rewritten)) => rewritten,
        Some(Err(error)) => {
            context.report_bad_batch(target, &error.to_string());
            let response = PartitionResponse::new(target.index, batch_error_code(error));
            return PartitionResult::respond(response.with_message(error.to_string()));
        }
        None => return PartitionResult::retry(target.index, "weir is short of memory"),
    };
    if let Err(refusal) = write_side_outputs_or_refuse(context, target, &mut rewritten).await {
        return PartitionResult::respond(*refusal);
    }
    target.chain.count(&rewritten.counts);
    let Some(mut batch) = rewritten.batch.take() else { return PartitionResult::error(target.index, code::NONE) };
    if let Some((producer, base_sequence)) = numbering {
        batch = batch.with_header(|header| {
            header.producer = producer;
            header.base_sequence = base_sequence;
        });
    }
    let forwarded = Forwarded {
        origins: Origins::take_from(&mut rewritten, header.records_count),
        grown: rewritten.has_grown.then(|| (target.chain.topic().clone(), batch.bytes.len())),
        ..Forwarded::new(batch.bytes)
    };
    PartitionResult::forward(target.index, forwarded)
}

/// Writes a batch's dead letters and diverted records, so that its success covers them too. The error is the response
/// for a batch that cannot go on.
pub async fn write_side_outputs_or_refuse(
    context: &mut ProduceContext<'_, '_>,
    target: TopicPartition<'_>,
    rewritten: &mut BatchOutput,
) -> Result<(), Box<PartitionResponse>> {
    let retry = |why: &str| Err(Box::new(PartitionResponse::new(target.index, code::TRY_AGAIN).with_message(why)));
    if rewritten.blocked.is_empty() {
        let side_records = std::mem::take(&mut rewritten.side);
        match context.rewriter.write_side_outputs(&side_records.iter().collect::<Vec<_>>()).await {
            SideOutputResult::All => {}
            SideOutputResult::NotYet(_) => return retry("a dead letter or diverted record is not written yet"),
            SideOutputResult::Except(blocked) => rewritten.blocked = blocked,
        }
    }
    rewritten.blocked.sort_by_key(|blocked| blocked.position);
    if let Some(first) = rewritten.blocked.iter().find(is_bad) {
        target.chain.count_refused(&rewritten.counts);
        context.report_bad_batch(target, &first.reason.to_string());
        let errors_left = &mut context.record_errors_left;
        return Err(Box::new(invalid_records(target.index, first, &rewritten.blocked, errors_left)));
    }
    rewritten.blocked.first().map_or(Ok(()), |waiting| retry(&waiting.reason.to_string()))
}

/// Builds the INVALID_RECORD response, which names at most `errors_left` of the bad records.
fn invalid_records(
    index: i32,
    first: &BlockedRecord,
    blocked: &[BlockedRecord],
    errors_left: &mut usize,
) -> PartitionResponse {
    let bad = || blocked.iter().filter(is_bad);
    let message = format!(
        "weir refused the batch for {} bad record(s); record {}: {}",
        bad().count(),
        first.position,
        first.reason
    );
    let mut response = PartitionResponse::new(index, code::INVALID_RECORD).with_message(message);
    response.record_errors =
        bad().take(*errors_left).map(|bad| (bad.position as i32, bad.reason.to_string())).collect();
    *errors_left -= response.record_errors.len();
    response
}
