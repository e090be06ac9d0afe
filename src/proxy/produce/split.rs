//! Writes a batch that has grown beyond what its topic is known to take: in parts, if it must.
//!
//! Each part is a request of its own, and the next waits for its response. So does the client's next
//! request, which would otherwise overtake a part that the broker refuses as too large.

use std::collections::HashSet;
use std::sync::Arc;

use super::admit::Judged;
use super::origins::Origins;
use super::size_limit::SizeLimit;
use super::{Producing, Slot, Target};
use crate::pipeline::{BatchInput, BatchOutput, Mode};
use crate::proxy::closed::{Blame, Flow, Peer};
use crate::proxy::ledger::Claim;
use crate::proxy::requests::Requests;
use crate::proxy::sequence::{NextPart, PartEvent, Progress};
use crate::proxy::work::Work;
use crate::wire::batch::{Batch, BatchError};
use crate::wire::produce::{Answer, PartitionData, Response};
use crate::wire::split::IndexedBatch;
use crate::wire::{Malformed, code};

/// Who keeps track of a batch's parts.
pub enum Tracker<'a> {
    /// Nobody, beyond this request: the producer has no id.
    Plain(Progress),
    /// The table. With `needs_journal`, no part goes out that the journal does not know of.
    Claim { claim: &'a Claim, needs_journal: bool },
}

/// Why a batch is not written to its end.
enum Stop {
    /// The client must send it again.
    Later(&'static str),
    Failed(Answer),
}

type Step<T> = Flow<Result<T, Stop>>;

/// Returns a [`Stop`] as `?` would.
macro_rules! or_stop {
    ($step:expr) => {
        match $step {
            Ok(value) => value,
            Err(stop) => return Ok(Err(stop)),
        }
    };
}

const SHORT_OF_MEMORY: Stop = Stop::Later("weir is short of memory");
const SUPERSEDED: Stop = Stop::Later("the batch must be numbered anew");

/// A batch, which is decompressed only if its records are needed.
struct Lazy {
    batch: Batch,
    indexed: Option<Arc<IndexedBatch>>,
    /// What its decompressed records are charged to the request's budget.
    charged: usize,
}

impl Lazy {
    fn new(batch: Batch) -> Self {
        Self { batch, indexed: None, charged: 0 }
    }

    /// `size` is that of the decompressed records.
    async fn indexed(&mut self, work: &mut Work<'_>, size: usize) -> Step<Arc<IndexedBatch>> {
        if let Some(indexed) = &self.indexed {
            return Ok(Ok(indexed.clone()));
        }
        if self.batch.is_compressed() {
            if !work.charge(size) {
                return Ok(Err(SHORT_OF_MEMORY));
            }
            self.charged = size;
        }
        let batch = self.batch.clone();
        let indexed = work.compute(size, move || IndexedBatch::new(&batch, size)).await?;
        Ok(indexed.map(|indexed| self.indexed.insert(Arc::new(indexed)).clone()).map_err(unreadable))
    }
}

fn unreadable(error: BatchError) -> Stop {
    Stop::Failed(Answer::new(0, super::batch_error_code(error)).with_message(error.to_string()))
}

/// One batch on its way upstream.
struct Split<'a> {
    target: Target<'a>,
    /// All but its batch, with what becomes of oversized records added.
    rewritten: BatchOutput,
    output: Lazy,
    /// The client's batch, if the pipelines have made it larger.
    source: Option<Lazy>,
    origins: Origins,
    /// For each record of `output`, the index of the client's. Empty until one is too large.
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
    async fn reject(&mut self, work: &mut Work<'_>, index: i32) -> Step<()> {
        if self.origin_of.is_empty() {
            self.origin_of = self.origins.to_vec();
        }
        let origin = self.origin_of[index as usize];
        if !self.oversized.insert(origin) {
            return Ok(Ok(()));
        }
        let Some(source) = &mut self.source else { return Ok(Err(unreadable(BatchError::TooLarge))) };
        let source = or_stop!(source.indexed(work, self.rewritten.source_size).await?);
        let alone = origin as i32..origin as i32 + 1;
        let alone = or_stop!(work.compute(source.size(&alone), move || source.slice(alone)).await?.map_err(unreadable));
        let job = BatchInput { is_oversized: true, ..BatchInput::new(alone, self.target.index, Mode::Produce) };
        let Some(result) = work.rewrite(self.target.chain, &[job]).await?.pop() else {
            return Ok(Err(SHORT_OF_MEMORY));
        };
        let rejected = or_stop!(result.map_err(unreadable));
        self.rewritten.add_rejection(rejected, origin.into());
        Ok(Ok(()))
    }

    /// Finds the records that the topic's config rules out, so that under `fail` nothing is written.
    async fn reject_oversized(&mut self, work: &mut Work<'_>) -> Step<()> {
        let Some(limit) = self.limit.config.map(|config| config.max_message_bytes) else { return Ok(Ok(())) };
        if self.output.batch.bytes.len() <= limit {
            return Ok(Ok(()));
        }
        let size = self.rewritten.payload_size;
        let indexed = or_stop!(self.output.indexed(work, size).await?);
        for index in or_stop!(work.compute(size, move || indexed.oversized(limit)).await?.map_err(unreadable)) {
            or_stop!(self.reject(work, index).await?);
        }
        Ok(Ok(()))
    }

    /// The next part. After an attempt whose fate is not known, that is the same records again.
    async fn cut(&mut self, work: &mut Work<'_>, Progress { done, attempted, .. }: Progress) -> Step<Batch> {
        let whole = &self.output.batch;
        let may_fit = done == 0 && self.oversized.is_empty() && whole.bytes.len() < self.limit.refused;
        if attempted == whole.header.count || attempted == 0 && may_fit {
            return Ok(Ok(whole.clone()));
        }
        let end = (done..whole.header.count).find(|index| self.is_oversized(*index)).unwrap_or(whole.header.count);
        let indexed = or_stop!(self.output.indexed(work, self.rewritten.payload_size).await?);
        let mut count = if attempted > 0 { attempted } else { indexed.count_within(done..end, self.limit.target()) };
        loop {
            let (indexed, records) = (indexed.clone(), done..done + count);
            let part = work.compute(indexed.size(&records), move || indexed.slice(records)).await?;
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
            Self::Claim { claim, .. } => claim.advance_part(event).ok_or(SUPERSEDED),
        }
    }
}

impl Requests<'_> {
    /// Gives the batch's answer. `judged` must have kept records.
    pub(super) async fn write_in_parts(
        &mut self,
        producing: &mut Producing<'_>,
        judged: Judged<'_>,
        tracker: Tracker<'_>,
    ) -> Flow<Slot> {
        let Judged { target, header, source, result, .. } = judged;
        let mut rewritten = result.and_then(Result::ok).unwrap_or_default();
        let Some(output) = rewritten.batch.take() else { return Ok(Slot::error(target.index, code::TRY_AGAIN)) };
        let mut split = Split {
            target,
            limit: self.size_limit(&target.chain.topic, output.bytes.len()).await?,
            output: Lazy::new(output),
            source: source.map(Lazy::new),
            origins: Origins::take_from(&mut rewritten, header.count),
            origin_of: Vec::new(),
            oversized: HashSet::new(),
            rewritten,
        };
        let written = self.write_parts(producing, &mut split, tracker).await?;
        producing.work.refund(split.output.charged + split.source.map_or(0, |source| source.charged));
        Ok(match written {
            Ok(answer) => {
                target.chain.count(&split.rewritten.tally);
                Slot::answered(answer)
            }
            Err(Stop::Later(why)) => Slot::later(target.index, why),
            Err(Stop::Failed(mut answer)) => {
                answer.index = target.index;
                Slot::answered(answer)
            }
        })
    }

    async fn write_parts(
        &mut self,
        producing: &mut Producing<'_>,
        split: &mut Split<'_>,
        mut tracker: Tracker<'_>,
    ) -> Step<Answer> {
        let (proxy, Target { chain, index, .. }) = (&self.listener.proxy, split.target);
        or_stop!(split.reject_oversized(&mut producing.work).await?);
        let mut answer = Answer::new(index, code::NONE);
        let mut event = PartEvent::Begin;
        loop {
            if let Err(refusal) = self.write_aside_or_refuse(producing, split.target, &mut split.rewritten).await {
                return Ok(Err(Stop::Failed(*refusal)));
            }
            let progress = or_stop!(tracker.advance(event)).progress;
            let remaining = progress.done..split.output.batch.header.count;
            if remaining.is_empty() {
                answer.base_offset = if split.origins.are_unchanged() { progress.base_offset } else { -1 };
                return Ok(Ok(answer));
            }
            let skipped = remaining.take_while(|index| split.is_oversized(*index)).count() as i32;
            if progress.attempted == 0 && skipped > 0 {
                event = PartEvent::Skipped(skipped);
                continue;
            }
            let mut part = or_stop!(split.cut(&mut producing.work, progress).await?);
            let (count, size) = (part.header.count, part.bytes.len());
            if let Some(numbering) = or_stop!(tracker.advance(PartEvent::Sending(count))).numbering {
                part = part.with_header(|header| (header.producer, header.base_sequence) = numbering);
            }
            if matches!(tracker, Tracker::Claim { needs_journal, .. } if !proxy.ledger.commit() && needs_journal) {
                return Ok(Err(Stop::Later(super::JOURNAL_FAILS)));
            }
            answer = self.send_part(producing, split.target, part).await?;
            event = match answer.error {
                code::NONE | code::DUPLICATE_SEQUENCE_NUMBER => {
                    if size > split.limit.accepted {
                        split.limit.note_accepted(size);
                        proxy.size_limits.update(&chain.topic, |limit| limit.note_accepted(size));
                    }
                    if progress.done == 0 && count < split.output.batch.header.count {
                        proxy.metrics.split_batches.with_label_values::<&str>(&[]).inc();
                    }
                    answer.error = code::NONE;
                    PartEvent::Written { base_offset: answer.base_offset }
                }
                error if is_too_large(error) => {
                    split.limit.note_refused(size);
                    proxy.size_limits.update(&chain.topic, |limit| limit.note_refused(size));
                    if count == 1 {
                        or_stop!(split.reject(&mut producing.work, progress.done).await?);
                    }
                    answer = Answer::new(index, code::NONE);
                    PartEvent::TooLarge
                }
                _ => {
                    split.origins.translate(&mut answer.record_errors, progress.done);
                    return Ok(Err(Stop::Failed(answer)));
                }
            };
        }
    }

    async fn send_part(&mut self, producing: &mut Producing<'_>, target: Target<'_>, part: Batch) -> Flow<Answer> {
        let call = producing.request.call;
        let partition = PartitionData { index: target.index, records: part.bytes };
        self.log_in_if_due().await?;
        let frame = self.uplink.ask(call, producing.request.with_partition(target.topic, partition)).await?;
        let response = Response::parse(call, &frame).blame(Peer::Broker)?;
        producing.throttle_time = producing.throttle_time.max(response.throttle_time);
        let answer = response.topics.into_iter().flat_map(|(_, answers)| answers).find(|it| it.index == target.index);
        answer.map(Answer::without_leader).ok_or(Malformed::Invalid(super::LACKS_PARTITION)).blame(Peer::Broker)
    }
}

pub fn is_too_large(error: i16) -> bool {
    matches!(error, code::MESSAGE_TOO_LARGE | code::RECORD_LIST_TOO_LARGE)
}
