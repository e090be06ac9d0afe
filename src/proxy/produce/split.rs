//! Writes a batch that has grown beyond what its topic is known to take: in parts, if it must.
//!
//! Each part is a request of its own, and the next waits for its response. So does the client's next
//! request, which would otherwise overtake a part that the broker refuses as too large.

use std::collections::HashSet;
use std::sync::Arc;

use super::admit::{ProcessedBatch, write_side_outputs_or_refuse};
use super::context::{ProduceContext, TopicPartition};
use super::validate::batch_error_code;
use crate::proxy::close::{MalformedBy, Peer, Result};
use crate::proxy::inflight::{Origins, PartitionResult};
use crate::proxy::rewriter::FrameRewriter;
use crate::proxy::sequence::{InFlightGuard, NextPart, PartEvent, Progress};
use crate::proxy::state::SizeLimit;
use crate::rewrite::{BatchInput, BatchOutput, Mode};
use crate::wire::batch::{Batch, BatchError};
use crate::wire::produce::{PartitionData, PartitionResponse, Response};
use crate::wire::split::IndexedBatch;
use crate::wire::{Malformed, code};

/// Where the progress of a batch's parts is kept.
pub enum Tracker<'a> {
    /// The progress lasts only for this request, as the producer has no id.
    Plain(Progress),
    /// The sequence table keeps the progress. With `needs_journal`, no part goes out that the journal does not know of.
    Table { guard: &'a InFlightGuard, needs_journal: bool },
}

/// Why a batch is not written to its end.
enum Stop {
    /// The client must send it again.
    Retry(&'static str),
    Failed(PartitionResponse),
}

type OrStop<T> = Result<Result<T, Stop>>;

/// Returns a [`Stop`] as `?` would.
macro_rules! or_stop {
    ($step:expr) => {
        match $step {
            Ok(value) => value,
            Err(stop) => return Ok(Err(stop)),
        }
    };
}

const SHORT_OF_MEMORY: Stop = Stop::Retry("weir is short of memory");
const SUPERSEDED: Stop = Stop::Retry("the batch must be numbered anew");

/// A batch, which is decompressed only if its records are needed.
struct LazyBatch {
    batch: Batch,
    indexed: Option<Arc<IndexedBatch>>,
    /// The bytes that its decompressed records are charged to the request's budget.
    charged: usize,
}

impl LazyBatch {
    fn new(batch: Batch) -> Self {
        Self { batch, indexed: None, charged: 0 }
    }

    /// Returns the batch with an index of its records. `size` is that of the decompressed records.
    async fn indexed(&mut self, rewriter: &mut FrameRewriter<'_>, size: usize) -> OrStop<Arc<IndexedBatch>> {
        if let Some(indexed) = &self.indexed {
            return Ok(Ok(indexed.clone()));
        }
        if self.batch.is_compressed() {
            if !rewriter.charge(size) {
                return Ok(Err(SHORT_OF_MEMORY));
            }
            self.charged = size;
        }
        let batch = self.batch.clone();
        let indexed = rewriter.compute(size, move || IndexedBatch::new(&batch, size)).await?;
        let indexed = Arc::new(or_stop!(indexed.map_err(unreadable)));
        self.indexed = Some(indexed.clone());
        Ok(Ok(indexed))
    }
}

fn unreadable(error: BatchError) -> Stop {
    Stop::Failed(PartitionResponse::new(0, batch_error_code(error)).with_message(error.to_string()))
}

/// A batch that is being written in parts.
struct Split<'a> {
    target: TopicPartition<'a>,
    /// The pipelines' result without its batch, and with the rejections of oversized records added.
    rewritten: BatchOutput,
    output: LazyBatch,
    /// The client's batch, if the pipelines have made it larger.
    source: Option<LazyBatch>,
    origins: Origins,
    /// The index of the client's record for each record of `output`. It is empty until one is too large.
    origin_of: Vec<u32>,
    /// The indexes of the client's records that are too large.
    oversized: HashSet<u32>,
    limit: SizeLimit,
}

impl Split<'_> {
    fn is_oversized(&self, index: i32) -> bool {
        self.origin_of.get(index as usize).is_some_and(|origin| self.oversized.contains(origin))
    }

    /// Applies `on_error` to the client's record that the output's record at `index` came from.
    async fn reject(&mut self, rewriter: &mut FrameRewriter<'_>, index: i32) -> OrStop<()> {
        if self.origin_of.is_empty() {
            self.origin_of = self.origins.to_vec();
        }
        let origin = self.origin_of[index as usize];
        if !self.oversized.insert(origin) {
            return Ok(Ok(()));
        }
        let Some(source) = &mut self.source else { return Ok(Err(unreadable(BatchError::TooLarge))) };
        let source = or_stop!(source.indexed(rewriter, self.rewritten.source_size).await?);
        let span = origin as i32..origin as i32 + 1;
        let alone = rewriter.compute(source.size(&span), move || source.slice(span)).await?;
        let alone = or_stop!(alone.map_err(unreadable));
        let input = BatchInput { is_oversized: true, ..BatchInput::new(alone, self.target.index, Mode::Produce) };
        let Some(result) = rewriter.rewrite(self.target.chain, &[input]).await?.pop() else {
            return Ok(Err(SHORT_OF_MEMORY));
        };
        let rejected = or_stop!(result.map_err(unreadable));
        self.rewritten.add_rejection(rejected, origin.into());
        Ok(Ok(()))
    }

    /// Finds the records that the topic's config rules out, so that under `fail` nothing is written.
    async fn reject_oversized(&mut self, rewriter: &mut FrameRewriter<'_>) -> OrStop<()> {
        let Some(limit) = self.limit.config.map(|config| config.max_message_bytes) else { return Ok(Ok(())) };
        if self.output.batch.bytes.len() <= limit {
            return Ok(Ok(()));
        }
        let size = self.rewritten.payload_size;
        let indexed = or_stop!(self.output.indexed(rewriter, size).await?);
        let oversized = rewriter.compute(size, move || indexed.oversized(limit)).await?;
        for index in or_stop!(oversized.map_err(unreadable)) {
            or_stop!(self.reject(rewriter, index).await?);
        }
        Ok(Ok(()))
    }

    /// Cuts the next part. After an attempt whose outcome is not known, that is the same records again.
    async fn cut(
        &mut self,
        rewriter: &mut FrameRewriter<'_>,
        Progress { done, attempted, .. }: Progress,
    ) -> OrStop<Batch> {
        let whole = &self.output.batch;
        let may_fit = done == 0 && self.oversized.is_empty() && whole.bytes.len() < self.limit.refused;
        if attempted == whole.header.records_count || (attempted == 0 && may_fit) {
            return Ok(Ok(whole.clone()));
        }
        let end = (done..whole.header.records_count)
            .find(|index| self.is_oversized(*index))
            .unwrap_or(whole.header.records_count);
        let indexed = or_stop!(self.output.indexed(rewriter, self.rewritten.payload_size).await?);
        let mut count = if attempted > 0 { attempted } else { indexed.count_within(done..end, self.limit.target()) };
        loop {
            let indexed = indexed.clone();
            let records = done..done + count;
            let part = rewriter.compute(indexed.size(&records), move || indexed.slice(records)).await?;
            let part = or_stop!(part.map_err(unreadable));
            if attempted > 0 || count == 1 || part.bytes.len() < self.limit.refused {
                return Ok(Ok(part));
            }
            count /= 2;
        }
    }
}

impl Tracker<'_> {
    fn advance(&mut self, event: PartEvent) -> Result<NextPart, Stop> {
        match self {
            Self::Plain(progress) => {
                progress.apply(event);
                Ok(NextPart { progress: *progress, numbering: None })
            }
            Self::Table { guard, .. } => guard.advance_part(event).ok_or(SUPERSEDED),
        }
    }
}

/// Writes a batch part by part, and returns the response for it. `processed` must have kept records.
pub async fn write_in_parts(
    context: &mut ProduceContext<'_, '_>,
    processed: ProcessedBatch<'_>,
    tracker: Tracker<'_>,
) -> Result<PartitionResult> {
    let ProcessedBatch { target, header, source, result, .. } = processed;
    let mut rewritten = result.and_then(Result::ok).unwrap_or_default();
    let Some(output) = rewritten.batch.take() else { return Ok(PartitionResult::error(target.index, code::TRY_AGAIN)) };
    let mut split = Split {
        target,
        limit: context.size_limit(target.chain.topic(), output.bytes.len()).await?,
        output: LazyBatch::new(output),
        source: source.map(LazyBatch::new),
        origins: Origins::take_from(&mut rewritten, header.records_count),
        origin_of: Vec::new(),
        oversized: HashSet::new(),
        rewritten,
    };
    let written = write_parts(context, &mut split, tracker).await?;
    context.rewriter.refund(split.output.charged + split.source.map_or(0, |source| source.charged));
    Ok(match written {
        Ok(response) => {
            target.chain.count(&split.rewritten.counts);
            PartitionResult::respond(response)
        }
        Err(Stop::Retry(why)) => PartitionResult::retry(target.index, why),
        Err(Stop::Failed(mut response)) => {
            response.index = target.index;
            PartitionResult::respond(response)
        }
    })
}

async fn write_parts(
    context: &mut ProduceContext<'_, '_>,
    split: &mut Split<'_>,
    mut tracker: Tracker<'_>,
) -> OrStop<PartitionResponse> {
    let proxy = &context.upstream.listener.proxy;
    let TopicPartition { chain, index, .. } = split.target;
    or_stop!(split.reject_oversized(&mut context.rewriter).await?);
    let mut response = PartitionResponse::new(index, code::NONE);
    let mut event = PartEvent::Begin;
    loop {
        if let Err(refusal) = write_side_outputs_or_refuse(context, split.target, &mut split.rewritten).await {
            return Ok(Err(Stop::Failed(*refusal)));
        }
        let progress = or_stop!(tracker.advance(event)).progress;
        let remaining = progress.done..split.output.batch.header.records_count;
        if remaining.is_empty() {
            response.base_offset = if split.origins.are_unchanged() { progress.base_offset } else { -1 };
            return Ok(Ok(response));
        }
        let skipped = remaining.take_while(|index| split.is_oversized(*index)).count() as i32;
        if progress.attempted == 0 && skipped > 0 {
            event = PartEvent::Skipped(skipped);
            continue;
        }
        let mut part = or_stop!(split.cut(&mut context.rewriter, progress).await?);
        let count = part.header.records_count;
        let size = part.bytes.len();
        if let Some((producer, base_sequence)) = or_stop!(tracker.advance(PartEvent::Sending(count))).numbering {
            part = part.with_header(|header| {
                header.producer = producer;
                header.base_sequence = base_sequence;
            });
        }
        if let Tracker::Table { needs_journal, .. } = tracker {
            let is_journalled = proxy.producers.sequences.commit();
            if needs_journal && !is_journalled {
                return Ok(Err(Stop::Retry(super::JOURNAL_FAILS)));
            }
        }
        response = send_part(context, split.target, part).await?;
        event = match response.error_code {
            code::NONE | code::DUPLICATE_SEQUENCE_NUMBER => {
                if size > split.limit.accepted {
                    split.limit.note_accepted(size);
                    proxy.producers.size_limits.update(chain.topic(), |limit| limit.note_accepted(size));
                }
                if progress.done == 0 && count < split.output.batch.header.records_count {
                    proxy.metrics.split_batches.with_label_values::<&str>(&[]).inc();
                }
                response.error_code = code::NONE;
                PartEvent::Written { base_offset: response.base_offset }
            }
            error if is_too_large(error) => {
                split.limit.note_refused(size);
                proxy.producers.size_limits.update(chain.topic(), |limit| limit.note_refused(size));
                if count == 1 {
                    or_stop!(split.reject(&mut context.rewriter, progress.done).await?);
                }
                response = PartitionResponse::new(index, code::NONE);
                PartEvent::TooLarge
            }
            _ => {
                split.origins.translate(&mut response.record_errors, progress.done);
                return Ok(Err(Stop::Failed(response)));
            }
        };
    }
}

async fn send_part(
    context: &mut ProduceContext<'_, '_>,
    target: TopicPartition<'_>,
    part: Batch,
) -> Result<PartitionResponse> {
    let header = context.request.header;
    let partition = PartitionData { index: target.index, records: part.bytes };
    context.upstream.authenticate_if_due().await?;
    let request = context.request.with_partition(target.topic, partition);
    let frame = context.upstream.request(header, request).await?;
    let parsed = Response::parse(header, &frame).malformed_by(Peer::Broker)?;
    context.throttle_time = context.throttle_time.max(parsed.throttle_time_ms);
    let mut partitions = parsed.topics.into_iter().flat_map(|(_, partitions)| partitions);
    let own = partitions.find(|partition| partition.index == target.index);
    own.map(PartitionResponse::without_leader)
        .ok_or(Malformed::Invalid(super::LACKS_PARTITION))
        .malformed_by(Peer::Broker)
}

pub fn is_too_large(error: i16) -> bool {
    matches!(error, code::MESSAGE_TOO_LARGE | code::RECORD_LIST_TOO_LARGE)
}
