//! Decides the fate of one batch that the pipelines have seen.

use std::sync::Arc;
use std::time::Instant;

use tracing::warn;

use super::{Slot, batch_error_code, key};
use crate::pipeline::{Blocked, Chain, Obstacle, Rewritten};
use crate::proxy::closed::{Blame, Closed, Flow, Peer};
use crate::proxy::ledger::{Claim, Ledger};
use crate::proxy::quirks;
use crate::proxy::requests::Requests;
use crate::proxy::sequence::{Arrival, Decision, Key, Outcome, Resumption, Selection, Verdict};
use crate::proxy::side::Written;
use crate::proxy::work::Work;
use crate::wire::batch::{BatchError, BatchHeader};
use crate::wire::code;
use crate::wire::produce::Answer;
use crate::wire::producers::{self, Coded, Identity};

/// A batch may need a wait, the broker's state and an identity, and a wait once more.
const MAX_ROUNDS: usize = 5;

/// One batch, and what the pipelines made of it.
pub struct Judged<'a> {
    chain: &'a Chain,
    index: i32,
    header: BatchHeader,
    /// `None` if there was no memory to run them.
    result: Option<Result<Rewritten, BatchError>>,
}

fn is_bad(blocked: &&Blocked) -> bool {
    !matches!(blocked.obstacle, Obstacle::Waiting(_))
}

impl<'a> Judged<'a> {
    pub fn new(
        chain: &'a Chain,
        index: i32,
        header: BatchHeader,
        result: Option<Result<Rewritten, BatchError>>,
    ) -> Self {
        Self { chain, index, header, result }
    }

    fn arrival(&self, connection: u64) -> Arrival {
        let (content, verdict) = match &self.result {
            None => (0, Verdict::Unread),
            Some(Err(_)) => (0, Verdict::Refuse),
            Some(Ok(rewritten)) => (rewritten.digest, verdict(rewritten)),
        };
        let BatchHeader { producer, base_sequence, count, .. } = self.header;
        let transactional = self.header.is_transactional();
        Arrival { connection, epoch: producer.epoch, transactional, first: base_sequence, count, content, verdict }
    }

    fn turned_away(self, error: i16) -> Slot {
        Slot::error(self.index, error)
    }
}

fn verdict(rewritten: &Rewritten) -> Verdict {
    if !rewritten.blocked.is_empty() {
        return if rewritten.blocked.iter().any(|blocked| is_bad(&blocked)) { Verdict::Refuse } else { Verdict::Later };
    }
    let left_out: Vec<u8> = rewritten.left_out.iter().flat_map(|index| index.to_be_bytes()).collect();
    let kept = rewritten.batch.as_ref().map_or(0, |batch| batch.header.count);
    Verdict::Keep(Selection { kept, digest: xxhash_rust::xxh3::xxh3_64(&left_out) })
}

impl Requests<'_> {
    pub(super) async fn admit(&mut self, work: &mut Work<'_>, judged: Judged<'_>, acks: i16) -> Flow<Slot> {
        let Judged { chain, index, header, .. } = judged;
        if !header.is_idempotent() {
            return Ok(self.deliver(work, judged, None).await);
        }
        let (key, epoch) = (key(header.producer.id, &chain.topic, index), header.producer.epoch);
        match self.listener.proxy.ledger.as_ref().filter(|_| chain.can_drop() || self.is_inherited(&key)) {
            // With no answers there is no telling which sequences the broker has used.
            Some(_) if acks == 0 => Ok(judged.turned_away(code::INVALID_REQUIRED_ACKS)),
            Some(ledger) => self.renumber(work, ledger, key, judged).await,
            None if !self.session.holdback.admits(&key, epoch, header.base_sequence, Instant::now()) => {
                Ok(judged.turned_away(code::TRY_AGAIN))
            }
            None => {
                let slot = self.deliver(work, judged, None).await;
                let comes_again = slot
                    .refusal()
                    .is_some_and(|refusal| matches!(refusal.error, code::TRY_AGAIN | code::MESSAGE_TOO_LARGE));
                if comes_again && !self.session.holdback.hold(key, epoch, header.base_sequence, Instant::now()) {
                    return Err(Closed::Limit("too many of its partitions are waiting for a retry".to_owned()));
                }
                Ok(slot)
            }
        }
    }

    /// Carries out the pipelines' verdict: records aside first, so that a success covers them too.
    async fn deliver(&self, work: &mut Work<'_>, judged: Judged<'_>, numbering: Option<(Identity, i32)>) -> Slot {
        let Judged { chain, index, result, .. } = judged;
        let later = |why: &str| Slot::answered(Answer::new(index, code::TRY_AGAIN).with_message(why));
        let mut rewritten = match result {
            Some(Ok(rewritten)) => rewritten,
            Some(Err(error)) => {
                self.log_refusal(chain, index, &error.to_string());
                return Slot::answered(Answer::new(index, batch_error_code(error)).with_message(error.to_string()));
            }
            None => return later("weir is short of memory"),
        };
        if rewritten.blocked.is_empty() {
            match work.write_aside(&rewritten.side.iter().collect::<Vec<_>>()).await {
                Written::All => {}
                Written::NotYet(_) => return later("a dead letter or diverted record is not written yet"),
                Written::Except(blocked) => rewritten.blocked = blocked,
            }
        }
        if let Some(first) = rewritten.blocked.iter().find(is_bad) {
            chain.count_refused(&rewritten.tally);
            self.log_refusal(chain, index, &first.obstacle.to_string());
            return Slot::answered(invalid_records(index, first, &rewritten.blocked, &mut work.record_errors_left));
        }
        if let Some(waiting) = rewritten.blocked.first() {
            return later(&waiting.obstacle.to_string());
        }
        chain.count(&rewritten.tally);
        let Some(mut batch) = rewritten.batch else { return Slot::error(index, code::NONE) };
        if let Some(numbering) = numbering {
            batch = batch.with_header(|header| (header.producer, header.base_sequence) = numbering);
        }
        Slot::forwarded(index, batch.bytes, rewritten.left_out)
    }

    fn log_refusal(&self, chain: &Chain, partition: i32, cause: &str) {
        let message = format!("refused a batch for {} partition {partition}: {cause}", chain.topic);
        self.listener.report_refusal(
            self.session.client,
            self.session.login.principal.as_deref(),
            "bad_batch",
            &message,
        );
    }

    async fn renumber(
        &mut self,
        work: &mut Work<'_>,
        ledger: &Arc<Ledger>,
        key: Key,
        judged: Judged<'_>,
    ) -> Flow<Slot> {
        let arrival = judged.arrival(self.session.id);
        for _ in 0..MAX_ROUNDS {
            let (ticket, numbering) = match ledger.with(|table, now| table.admit(&key, &arrival, now)) {
                Decision::Forward(ticket, identity, sequence) => (ticket, Some((identity, sequence))),
                Decision::Absorb(ticket) => (ticket, None),
                Decision::Replay(ticket) => {
                    return Ok(Slot {
                        claim: Some(Claim::new(ledger.clone(), key, ticket)),
                        ..Slot::error(judged.index, code::NONE)
                    });
                }
                Decision::GiveVerdict => return Ok(self.deliver(work, judged, None).await),
                Decision::Answer(code::TRY_AGAIN) if matches!(arrival.verdict, Verdict::Later | Verdict::Unread) => {
                    return Ok(self.deliver(work, judged, None).await);
                }
                Decision::Answer(error) => return Ok(judged.turned_away(error)),
                need => match self.provide(need, ledger, &key, arrival.epoch).await? {
                    Ok(()) => continue,
                    Err(error) => return Ok(judged.turned_away(error)),
                },
            };
            let claim = Claim::new(ledger.clone(), key, ticket);
            let slot = self.deliver(work, judged, numbering).await;
            let Some(refusal) = slot.refusal() else { return Ok(Slot { claim: Some(claim), ..slot }) };
            // Settled at once, so that no later batch goes out behind this one.
            let is_final = refusal.error != code::TRY_AGAIN;
            let outcome = if is_final && !ticket.is_behind() {
                Outcome::Broker { error: refusal.error, base_offset: -1 }
            } else {
                Outcome::Unsent
            };
            return Ok(if claim.settle(outcome) == Err(refusal.error) {
                slot
            } else {
                Slot::error(slot.index, code::TRY_AGAIN)
            });
        }
        Ok(judged.turned_away(code::TRY_AGAIN))
    }

    /// Gets what the table needs before it can decide, or the error to give the client instead.
    async fn provide(&mut self, need: Decision, ledger: &Ledger, key: &Key, epoch: i16) -> Flow<Coded<()>> {
        Ok(match need {
            Decision::NeedIdentity => {
                let (call, request) = producers::ask_identity();
                match producers::identity(call, &self.uplink.ask(call, request).await?).blame(Peer::Broker)? {
                    Ok(identity) => {
                        ledger.with(|table, _| table.assign(key, identity));
                        Ok(())
                    }
                    Err(code::CLUSTER_AUTHORIZATION_FAILED) => Err(code::CLUSTER_AUTHORIZATION_FAILED),
                    // A broker that has just started has no ids to give yet.
                    Err(_) => Err(code::TRY_AGAIN),
                }
            }
            Decision::NeedState => {
                let (call, request) = producers::ask_state(&key.topic, key.partition);
                let resumption = match producers::state(call, &self.uplink.ask(call, request).await?, key.producer_id)
                    .blame(Peer::Broker)?
                {
                    Ok(state) => ledger.with(|table, now| table.resume(key, epoch, state, now)),
                    // Asking takes READ on the topic. The new epoch after an abort needs no asking.
                    Err(code::TOPIC_AUTHORIZATION_FAILED) => Resumption::MustAbort,
                    Err(error @ (code::NOT_LEADER_OR_FOLLOWER | code::UNKNOWN_TOPIC_OR_PARTITION)) => {
                        Resumption::Answer(error)
                    }
                    Err(_) => Resumption::Answer(code::TRY_AGAIN),
                };
                match resumption {
                    Resumption::Resumed => Ok(()),
                    Resumption::Answer(error) => Err(error),
                    Resumption::MustAbort => Err(self.force_abort(key, epoch)),
                }
            }
            _ => Ok(self.uplink.drain().await?),
        })
    }

    fn force_abort(&self, key: &Key, epoch: i16) -> i16 {
        if self.listener.proxy.is_news(&format!("abort {key:?}")) {
            let Key { producer_id, topic, partition } = key;
            warn!(
                producer_id,
                topic = &**topic,
                partition,
                "a transaction must abort, as weir no longer knows how its batches were numbered"
            );
        }
        let error = quirks::abort_error(&self.session.software_name);
        self.listener.proxy.forced_aborts.insert(Identity { id: key.producer_id, epoch }, error);
        error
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
