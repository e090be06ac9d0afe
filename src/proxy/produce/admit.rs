//! Decides the fate of one batch that the pipelines have seen.

use std::time::Instant;

use super::origins::Origins;
use super::split::Tracker;
use super::{Fate, Forwarded, Producing, Slot, Target, batch_error_code, key};
use crate::pipeline::{BatchOutput, BlockReason, Blocked};
use crate::proxy::closed::{Closed, Flow};
use crate::proxy::ledger::Claim;
use crate::proxy::requests::Requests;
use crate::proxy::sequence::{Arrival, Key, Outcome, Passage, Progress, Selection, Verdict};
use crate::proxy::side::Written;
use crate::wire::batch::{Batch, BatchError, BatchHeader};
use crate::wire::code;
use crate::wire::produce::Answer;
use crate::wire::producers::Identity;

/// One batch, and what the pipelines made of it.
pub struct Judged<'a> {
    pub target: Target<'a>,
    pub header: BatchHeader,
    /// The batch as it came, if the pipelines have made it larger.
    pub source: Option<Batch>,
    /// `None` if there was no memory to run them.
    pub result: Option<Result<BatchOutput, BatchError>>,
    /// Whether the topic is not known to take what they made.
    needs_parts: bool,
}

fn is_bad(blocked: &&Blocked) -> bool {
    !matches!(blocked.obstacle, BlockReason::Waiting(_))
}

impl<'a> Judged<'a> {
    pub fn new(target: Target<'a>, source: Batch, result: Option<Result<BatchOutput, BatchError>>) -> Self {
        let has_grown = matches!(&result, Some(Ok(rewritten)) if rewritten.has_grown);
        // Letting go of a batch that has not changed lets its header be rewritten in place.
        Self { target, header: source.header, source: has_grown.then_some(source), result, needs_parts: false }
    }

    /// The size of the rewritten batch, if it has grown. Any other is refused only if the client's own would be.
    fn grown_size(&self) -> Option<usize> {
        let rewritten = self.result.as_ref()?.as_ref().ok().filter(|rewritten| rewritten.has_grown)?;
        Some(rewritten.batch.as_ref()?.bytes.len())
    }

    pub fn arrival(&self, connection: u64) -> Arrival {
        let (content, verdict) = match &self.result {
            None => (0, Verdict::Unread),
            Some(Err(_)) => (0, Verdict::Refuse),
            Some(Ok(rewritten)) => (rewritten.digest, verdict(rewritten)),
        };
        Arrival {
            connection,
            epoch: self.header.producer.epoch,
            transactional: self.header.is_transactional(),
            first: self.header.base_sequence,
            count: self.header.count,
            content,
            verdict,
            needs_parts: self.needs_parts,
        }
    }

    pub fn turned_away(self, error: i16) -> Slot {
        Slot::error(self.target.index, error)
    }
}

fn verdict(rewritten: &BatchOutput) -> Verdict {
    if !rewritten.blocked.is_empty() {
        return if rewritten.blocked.iter().any(|blocked| is_bad(&blocked)) { Verdict::Refuse } else { Verdict::Later };
    }
    let kept = rewritten.batch.as_ref().map_or(0, |batch| batch.header.count);
    Verdict::Keep(Selection::new(kept, &rewritten.left_out))
}

impl Requests<'_> {
    pub(super) async fn admit(&mut self, producing: &mut Producing<'_>, mut judged: Judged<'_>) -> Flow<Slot> {
        let Judged { target: Target { chain, index, .. }, header, .. } = judged;
        if let Some(size) = judged.grown_size() {
            judged.needs_parts = size > self.size_limit(&chain.topic, size).await?.accepted;
        }
        if !header.is_idempotent() {
            if judged.needs_parts {
                return Box::pin(self.write_in_parts(producing, judged, Tracker::Plain(Progress::NONE))).await;
            }
            return Ok(self.deliver(producing, judged, None).await);
        }
        let (key, epoch) = (key(header.producer.id, &chain.topic, index), header.producer.epoch);
        if chain.can_drop() || self.is_still_renumbered(&key) {
            // With no answers there is no telling which sequences the broker has used.
            if producing.request.acks == 0 {
                return Ok(judged.turned_away(code::INVALID_REQUIRED_ACKS));
            }
            return self.renumber(producing, key, judged).await;
        }
        if !self.session.holdback.admits(&key, epoch, header.base_sequence, Instant::now()) {
            return Ok(judged.turned_away(code::TRY_AGAIN));
        }
        let slot = self.pass_untouched(producing, &key, judged).await?;
        let comes_again =
            slot.refusal().is_some_and(|refusal| matches!(refusal.error, code::TRY_AGAIN | code::MESSAGE_TOO_LARGE));
        if comes_again && !self.session.holdback.hold(key, epoch, header.base_sequence, Instant::now()) {
            return Err(Closed::Limit("too many of its partitions are waiting for a retry".to_owned()));
        }
        Ok(slot)
    }

    /// Writes an idempotent batch under the client's own sequence numbers.
    async fn pass_untouched(&mut self, producing: &mut Producing<'_>, key: &Key, judged: Judged<'_>) -> Flow<Slot> {
        let ledger = &self.listener.proxy.ledger;
        let arrival = judged.arrival(self.session.id);
        if !matches!(arrival.verdict, Verdict::Keep(_)) {
            return Ok(self.deliver(producing, judged, None).await);
        }
        if arrival.needs_parts {
            self.uplink.drain().await?;
        }
        Ok(match ledger.with(|table, now| table.pass(key, &arrival, now)) {
            Passage::Forward => {
                let mut slot = self.deliver(producing, judged, None).await;
                if let Fate::Forward(forwarded) = &mut slot.fate {
                    forwarded.untouched = Some((key.clone(), arrival));
                }
                slot
            }
            Passage::Written(base_offset) => {
                let mut answer = Answer::new(key.partition, code::NONE);
                answer.base_offset = base_offset;
                Slot::answered(answer)
            }
            Passage::Answer(error) => judged.turned_away(error),
            Passage::Split(ticket) => {
                let claim = Claim::new(ledger.clone(), key.clone(), ticket);
                // With no journal, the worst that a restart does is that the broker refuses a retry.
                let tracker = Tracker::Claim { claim: &claim, needs_journal: false };
                let slot = Box::pin(self.write_in_parts(producing, judged, tracker)).await?;
                let failure = |refusal: &Answer| Outcome::Broker { error: refusal.error, base_offset: -1 };
                claim.settle(slot.refusal().map_or(Outcome::Local, failure)).ok();
                ledger.commit();
                slot
            }
        })
    }

    /// Carries out the pipelines' verdict on a batch that goes upstream in one piece, if at all.
    pub(super) async fn deliver(
        &self,
        producing: &mut Producing<'_>,
        judged: Judged<'_>,
        numbering: Option<(Identity, i32)>,
    ) -> Slot {
        let Judged { target, header, result, .. } = judged;
        let mut rewritten = match result {
            Some(Ok(rewritten)) => rewritten,
            Some(Err(error)) => {
                self.log_refusal(target, &error.to_string());
                let answer = Answer::new(target.index, batch_error_code(error));
                return Slot::answered(answer.with_message(error.to_string()));
            }
            None => return Slot::later(target.index, "weir is short of memory"),
        };
        if let Err(refusal) = self.write_aside_or_refuse(producing, target, &mut rewritten).await {
            return Slot::answered(*refusal);
        }
        target.chain.count(&rewritten.tally);
        let Some(mut batch) = rewritten.batch.take() else { return Slot::error(target.index, code::NONE) };
        if let Some(numbering) = numbering {
            batch = batch.with_header(|header| (header.producer, header.base_sequence) = numbering);
        }
        let forwarded = Forwarded {
            origins: Origins::take_from(&mut rewritten, header.count),
            grown: rewritten.has_grown.then(|| (target.chain.topic.clone(), batch.bytes.len())),
            ..Forwarded::new(batch.bytes)
        };
        Slot::forwarded(target.index, forwarded)
    }

    /// Writes a batch's dead letters and diverted records, so that its success covers them too.
    /// The error is the answer for a batch that cannot go on.
    pub(super) async fn write_aside_or_refuse(
        &self,
        producing: &mut Producing<'_>,
        target: Target<'_>,
        rewritten: &mut BatchOutput,
    ) -> Result<(), Box<Answer>> {
        let later = |why: &str| Err(Box::new(Answer::new(target.index, code::TRY_AGAIN).with_message(why)));
        if rewritten.blocked.is_empty() {
            let side = std::mem::take(&mut rewritten.side);
            match producing.work.write_aside(&side.iter().collect::<Vec<_>>()).await {
                Written::All => {}
                Written::NotYet(_) => return later("a dead letter or diverted record is not written yet"),
                Written::Except(blocked) => rewritten.blocked = blocked,
            }
        }
        rewritten.blocked.sort_by_key(|blocked| blocked.position);
        if let Some(first) = rewritten.blocked.iter().find(is_bad) {
            target.chain.count_refused(&rewritten.tally);
            self.log_refusal(target, &first.obstacle.to_string());
            let budget = &mut producing.record_errors_left;
            return Err(Box::new(invalid_records(target.index, first, &rewritten.blocked, budget)));
        }
        rewritten.blocked.first().map_or(Ok(()), |waiting| later(&waiting.obstacle.to_string()))
    }

    fn log_refusal(&self, Target { chain, index, .. }: Target, cause: &str) {
        let message = format!("refused a batch for {} partition {index}: {cause}", chain.topic);
        self.listener.report_refusal(
            self.session.client,
            self.session.login.principal.as_deref(),
            "bad_batch",
            &message,
        );
    }
}

/// Names as many of the bad records as the answer still has `room` for.
fn invalid_records(index: i32, first: &Blocked, blocked: &[Blocked], room: &mut usize) -> Answer {
    let bad = || blocked.iter().filter(is_bad);
    let message = format!(
        "weir refused the batch for {} bad record(s); record {}: {}",
        bad().count(),
        first.position,
        first.obstacle
    );
    let mut answer = Answer::new(index, code::INVALID_RECORD).with_message(message);
    answer.record_errors = bad().take(*room).map(|bad| (bad.position as i32, bad.obstacle.to_string())).collect();
    *room -= answer.record_errors.len();
    answer
}
