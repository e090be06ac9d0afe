//! Takes an idempotent or transactional batch through the sequence table, and gets what that needs from the broker.

use tracing::warn;

use super::admit::Judged;
use super::split::Tracker;
use super::{JOURNAL_FAILS, Producing, Slot};
use crate::proxy::Proxy;
use crate::proxy::closed::{Blame, Flow, Peer};
use crate::proxy::ledger::Claim;
use crate::proxy::quirks::ProducerQuirks;
use crate::proxy::requests::Requests;
use crate::proxy::sequence::{Arrival, Decision, Key, Outcome, Resumption, Settled, Verdict};
use crate::wire::producers::{self, Coded, Identity};
use crate::wire::{api, code};

/// A batch may need a wait, the broker's state and an identity, and a wait once more.
const MAX_ROUNDS: usize = 5;

impl Requests<'_> {
    pub(super) async fn renumber(&mut self, producing: &mut Producing<'_>, key: Key, judged: Judged<'_>) -> Flow<Slot> {
        let proxy = &self.listener.proxy;
        let arrival = judged.arrival(self.session.id);
        // Checked first, or every retry would write its dead letters again.
        if proxy.ledger.problem().is_some() {
            proxy.ledger.with(|table, now| table.admit(&key, &Arrival { verdict: Verdict::Later, ..arrival }, now));
            return Ok(Slot::later(key.partition, JOURNAL_FAILS));
        }
        let claim = |ticket| Claim::new(proxy.ledger.clone(), key.clone(), ticket);
        for _ in 0..MAX_ROUNDS {
            let (claim, slot) = match proxy.ledger.with(|table, now| table.admit(&key, &arrival, now)) {
                Decision::Forward(ticket, identity, sequence) => {
                    (claim(ticket), self.deliver(producing, judged, Some((identity, sequence))).await)
                }
                Decision::Absorb(ticket) => (claim(ticket), self.deliver(producing, judged, None).await),
                Decision::Replay(ticket) => (claim(ticket), Slot::error(key.partition, code::NONE)),
                Decision::Split(ticket) => {
                    let claim = claim(ticket);
                    let tracker = Tracker::Claim { claim: &claim, needs_journal: true };
                    let slot = Box::pin(self.write_in_parts(producing, judged, tracker)).await?;
                    (claim, slot)
                }
                Decision::GiveVerdict => return Ok(self.deliver(producing, judged, None).await),
                Decision::Answer(code::TRY_AGAIN) if matches!(arrival.verdict, Verdict::Later | Verdict::Unread) => {
                    return Ok(self.deliver(producing, judged, None).await);
                }
                Decision::Answer(error) => return Ok(judged.turned_away(error)),
                need => match self.provide(need, &key, arrival.epoch, producing.quirks).await? {
                    Ok(()) => continue,
                    Err(error) => return Ok(judged.turned_away(error)),
                },
            };
            let Some(refusal) = slot.refusal() else { return Ok(Slot { claim: Some(claim), ..slot }) };
            // Settled at once, so that no later batch goes out behind this one.
            let outcome = if refusal.error != code::TRY_AGAIN && !claim.is_behind() {
                Outcome::Broker { error: refusal.error, base_offset: -1 }
            } else {
                Outcome::Unsent
            };
            return Ok(match proxy.settle(claim, outcome, arrival.epoch, producing.quirks) {
                Err(error) if error == refusal.error => slot,
                settled => Slot::error(slot.index, settled.err().unwrap_or(code::TRY_AGAIN)),
            });
        }
        Ok(judged.turned_away(code::TRY_AGAIN))
    }

    /// Gets what the table needs before it can decide, or the error to give the client instead.
    async fn provide(&mut self, need: Decision, key: &Key, epoch: i16, quirks: ProducerQuirks) -> Flow<Coded<()>> {
        let proxy = &self.listener.proxy;
        Ok(match need {
            Decision::NeedIdentity => {
                let version = self.uplink.required_version(api::INIT_PRODUCER_ID, producers::IDENTITY_VERSIONS).await?;
                let (call, request) = producers::ask_identity(version);
                match producers::identity(call, &self.uplink.ask(call, request).await?).blame(Peer::Broker)? {
                    Ok(identity) => {
                        proxy.ledger.with(|table, _| table.assign(key, identity));
                        Ok(())
                    }
                    Err(code::CLUSTER_AUTHORIZATION_FAILED) => Err(code::CLUSTER_AUTHORIZATION_FAILED),
                    // A broker that has just started has no ids to give yet.
                    Err(_) => Err(code::TRY_AGAIN),
                }
            }
            Decision::NeedState => match self.resume(key, epoch).await? {
                Resumption::Resumed => Ok(()),
                Resumption::Answer(error) => Err(error),
                Resumption::MustAbort => {
                    Err(proxy.force_abort(key, epoch, quirks, "weir no longer knows how its batches were numbered"))
                }
            },
            Decision::MustAbort => {
                Err(proxy.force_abort(key, epoch, quirks, "some of its batches are lost or in doubt"))
            }
            _ => Ok(self.uplink.drain().await?),
        })
    }

    /// Asks the broker where a transactional producer stands. The new epoch after an abort needs no asking.
    async fn resume(&mut self, key: &Key, epoch: i16) -> Flow<Resumption> {
        if self.uplink.version(api::DESCRIBE_PRODUCERS, 0..=0).await?.is_none() {
            return Ok(Resumption::MustAbort);
        }
        let (call, request) = producers::ask_state(&key.topic, key.partition);
        let response = self.uplink.ask(call, request).await?;
        Ok(match producers::state(call, &response, key.producer_id).blame(Peer::Broker)? {
            Ok(state) => self.listener.proxy.ledger.with(|table, now| table.resume(key, epoch, state, now)),
            // Asking takes READ on the topic.
            Err(code::TOPIC_AUTHORIZATION_FAILED) => Resumption::MustAbort,
            Err(error @ (code::NOT_LEADER_OR_FOLLOWER | code::UNKNOWN_TOPIC_OR_PARTITION)) => Resumption::Answer(error),
            Err(_) => Resumption::Answer(code::TRY_AGAIN),
        })
    }
}

impl Proxy {
    /// Gives a claim its outcome. `epoch` is the client's.
    pub(super) fn settle(&self, claim: Claim, outcome: Outcome, epoch: i16, quirks: ProducerQuirks) -> Settled {
        let is_out_of_order = matches!(outcome, Outcome::Broker { error: code::OUT_OF_ORDER_SEQUENCE_NUMBER, .. });
        let key = is_out_of_order.then(|| claim.key().clone());
        match (claim.settle(outcome), key) {
            // That error is fatal to librdkafka and franz-go.
            (Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER), Some(key)) => {
                self.ledger.commit();
                Err(self.force_abort(&key, epoch, quirks, "the broker has lost some of its batches"))
            }
            (settled, _) => settled,
        }
    }

    /// Gives the error that makes the producer abort.
    fn force_abort(&self, key: &Key, epoch: i16, quirks: ProducerQuirks, cause: &str) -> i16 {
        if self.is_news(&format!("abort {key:?}")) {
            let Key { producer_id, topic, partition } = key;
            warn!(producer_id, topic = &**topic, partition, "a transaction must abort, as {cause}");
        }
        self.forced_aborts.insert(Identity { id: key.producer_id, epoch }, quirks.abort_error);
        quirks.abort_error
    }
}
