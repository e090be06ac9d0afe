//! ShareFetch (KIP-932) on a listener with pipelines.
//!
//! A consumer acknowledges an acquired offset that has no record as a gap, and the broker then
//! never delivers it again. That is how a record is dropped. To withhold one instead, its offset
//! is taken out of the acquired ranges, and it comes again when its lock expires.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;

use super::assemble::Stop;
use super::{STALL_DELAY, TOPIC_WEIGHT, report_stall};
use crate::config::Direction;
use crate::pipeline::{Chain, Job, Mode, Obstacle, Rewritten, SideRecord};
use crate::proxy::Proxy;
use crate::proxy::closed::{Blame, Closed, Flow, Peer};
use crate::proxy::inflight::Pending;
use crate::proxy::requests::Requests;
use crate::proxy::responses::Responses;
use crate::proxy::routes::Route;
use crate::proxy::side::Written;
use crate::proxy::work::Work;
use crate::schema::Question;
use crate::wire::api::{Call, MAX_REQUEST_ENTRIES};
use crate::wire::batch::{Batch, BatchError};
use crate::wire::share::{self, Acquired, Response, Shared};
use crate::wire::writer::Patcher;
use crate::wire::{TopicId, TopicRef, endpoints};

/// A request whose answer is due.
pub struct ShareInFlight {
    pub call: Call,
    client_id: Bytes,
    routes: HashMap<TopicRef, Route>,
}

/// What a topic's shared records are waiting for.
#[derive(Clone)]
pub enum Hold {
    Answer(Question),
    /// A dead letter that could not be written for now.
    Letter(Arc<SideRecord>),
    /// Room for their results in the budget for answers.
    Memory,
}

impl Requests<'_> {
    pub(in crate::proxy) async fn share_fetch(&mut self, call: Call, frame: Bytes) -> Flow {
        let mut request = share::Request::parse(call, frame.clone()).blame(Peer::Client)?;
        if request.opens_session {
            self.session.shared_topics.clear();
        }
        self.session.shared_topics.extend(request.topics.drain(..).map(TopicRef::Id));
        if self.session.shared_topics.len() > MAX_REQUEST_ENTRIES {
            return Err(Closed::Limit(format!("a share session has over {MAX_REQUEST_ENTRIES} topics")));
        }
        // The session's topics are noted all the same, for the pipelines that a reload may bring.
        if !self.listener.offer.reads_fetch {
            return self.uplink.forward(&frame.into(), Pending::Relay(call)).await;
        }
        let topics: Vec<_> = self.session.shared_topics.iter().cloned().collect();
        let routes = self.route(Direction::Fetch, &topics.iter().collect::<Vec<_>>()).await?;
        for (topic, route) in topics.iter().zip(&routes) {
            if let (TopicRef::Id(id), Route::Through(_)) = (topic, route)
                && !request.closes_session
                && self.listener.proxy.holds_shared(id).await
            {
                tokio::time::sleep(STALL_DELAY).await;
                // The broker then acquires nothing, but takes the acknowledgements and keeps the session.
                request.max_records = 0;
                break;
            }
        }
        // An answer too large to hold would use up a delivery attempt of all its records.
        request.max_bytes = request.max_bytes.min(self.largest_fetch().try_into().unwrap_or(i32::MAX));
        let frame = request.to_frame();
        let in_flight =
            ShareInFlight { call, client_id: request.client_id, routes: topics.into_iter().zip(routes).collect() };
        let weight = in_flight.routes.len() * TOPIC_WEIGHT;
        self.uplink.forward(&frame, Pending::ShareFetch(Box::new(in_flight))).await?;
        self.uplink.pace(weight).await
    }
}

impl Proxy {
    /// Each withholding uses up a delivery attempt, and the broker discards a record after a few.
    /// So once a topic's records have had to wait, none are acquired until the cause is gone.
    async fn holds_shared(&self, topic: &TopicId) -> bool {
        let holds = match self.share_holds.get(topic) {
            Some(Hold::Answer(question)) => {
                !crate::registry::settle(self.registry.as_ref(), &self.metrics, &[question], false).await
            }
            Some(Hold::Letter(letter)) => matches!(self.write_aside(&[&letter]).await, Written::NotYet(_)),
            Some(Hold::Memory) => !self.memory.responses.is_half_free(),
            None => return false,
        };
        if !holds {
            self.share_holds.invalidate(topic);
        }
        holds
    }
}

impl Responses<'_> {
    pub(in crate::proxy) async fn answer_share_fetch(&mut self, request: ShareInFlight) -> Flow {
        let (call, proxy) = (request.call, &self.listener.proxy);
        let held = self.hold(call, true).await?;
        let frame = held.bytes.clone();
        let response = Response::parse(call, &frame).blame(Peer::Broker)?;
        let (mut work, mut patcher) = (Work::new(proxy, held, request.client_id), Patcher::new(frame.clone(), true));
        work.persistent = true;
        for (id, partitions) in &response.topics {
            for partition in partitions.iter().filter(|partition| !partition.records.is_empty()) {
                match request.routes.get(&TopicRef::Id(*id)) {
                    Some(Route::Plain(_)) => {}
                    Some(Route::Through(chain)) => {
                        let (batches, withheld) =
                            Sharing { proxy, chain, topic: *id, partition }.rewrite(&mut work).await?;
                        partition.replace(&mut patcher, &batches, &without(&partition.acquired, withheld));
                    }
                    Some(Route::Unknown(_)) | None => partition.replace(&mut patcher, &[], &[]),
                }
            }
        }
        let list = call.response_body(&frame).blame(Peer::Broker)?.starting_at(response.endpoints_at);
        endpoints::replace_list(list, &mut patcher, self.listener).blame(Peer::Broker)?;
        self.outlet.send(&patcher.finish()).await
    }
}

struct Sharing<'a> {
    proxy: &'a Proxy,
    chain: &'a Arc<Chain>,
    topic: TopicId,
    partition: &'a Shared,
}

type Withheld = Vec<RangeInclusive<i64>>;

impl Sharing<'_> {
    async fn rewrite(&self, work: &mut Work<'_>) -> Flow<(Vec<Bytes>, Withheld)> {
        let (mut records, mode) =
            (self.partition.records.clone(), Mode::Share { acquired: self.partition.acquired.as_slice().into() });
        let (mut jobs, mut withheld, mut next) = (Vec::new(), Withheld::new(), i64::MIN);
        while !records.is_empty() {
            match Batch::split_off(&mut records) {
                Ok(batch) => {
                    next = batch.header.last_offset().saturating_add(1);
                    jobs.extend(
                        (!batch.header.is_control()).then(|| Job::new(batch, self.partition.index, mode.clone())),
                    );
                }
                Err(error) => {
                    if error != BatchError::CutOff {
                        self.report(next.max(0), Stop::Unreadable(error));
                    }
                    withheld.push(next..=i64::MAX);
                    break;
                }
            }
        }
        let (mut results, mut delivered) = (work.rewrite(self.chain, &jobs).await?.into_iter(), Vec::new());
        if results.len() < jobs.len() {
            // Any other cause of waiting outlasts this one.
            self.proxy.share_holds.entry(self.topic).or_insert(Hold::Memory);
            self.proxy.metrics.fetch_stalls.with_label_values(&["memory"]).inc();
        }
        for header in jobs.iter().map(|job| job.batch.header) {
            match results.next() {
                Some(Ok(rewritten)) => delivered.push(rewritten),
                unseen => {
                    withheld.push(header.base_offset..=header.last_offset());
                    if let Some(Err(error)) = unseen {
                        self.report(header.base_offset, Stop::Unreadable(error));
                    }
                }
            }
        }
        withheld.extend(self.blocked_offsets(work, &delivered).await.into_iter().map(|offset| offset..=offset));
        delivered.iter().for_each(|rewritten| self.chain.count(&rewritten.tally));
        Ok((delivered.into_iter().filter_map(|rewritten| Some(rewritten.batch?.bytes)).collect(), withheld))
    }

    /// Writes the dead letters, and gives the offsets that may be neither delivered nor dropped.
    async fn blocked_offsets(&self, work: &mut Work<'_>, results: &[Rewritten]) -> Vec<i64> {
        let letters: Vec<_> = results.iter().flat_map(|rewritten| &rewritten.side).collect();
        let unwritten = match work.write_aside(&letters).await {
            Written::All => Vec::new(),
            Written::NotYet(failed) => {
                let hold = Hold::Letter(Arc::new(letters[failed.unwrap_or(0)].clone()));
                // A letter that was not tried must not take the place of one that is known to fail.
                self.proxy.share_holds.entry(self.topic).or_insert_with_if(|| hold, |_| failed.is_some());
                letters.iter().map(|letter| letter.blocked()).collect()
            }
            Written::Except(blocked) => blocked,
        };
        let blocked: Vec<_> = results.iter().flat_map(|rewritten| &rewritten.blocked).chain(&unwritten).collect();
        if let Some(first) = blocked.first() {
            self.report(first.position, Stop::Blocked((*first).clone()));
        }
        if let Some(Obstacle::Waiting(question)) =
            blocked.iter().map(|blocked| &blocked.obstacle).find(|why| matches!(why, Obstacle::Waiting(_)))
        {
            self.proxy.share_holds.insert(self.topic, Hold::Answer(question.clone()));
        }
        blocked.iter().map(|blocked| blocked.position).collect()
    }

    fn report(&self, offset: i64, stop: Stop) {
        report_stall(self.proxy, self.chain, self.partition.index, offset, &stop);
    }
}

pub(super) fn without(acquired: &[Acquired], mut withheld: Withheld) -> Vec<Acquired> {
    withheld.sort_unstable_by_key(|offsets| *offsets.start());
    let mut kept = Vec::new();
    for range in acquired {
        let mut first = Some(range.first);
        for hole in withheld.iter().filter(|hole| *hole.start() <= range.last) {
            let Some(from) = first.filter(|first| first <= hole.end()) else { continue };
            if from < *hole.start() {
                kept.push(Acquired { first: from, last: hole.start() - 1, ..*range });
            }
            first = hole.end().checked_add(1);
        }
        kept.extend(first.filter(|first| *first <= range.last).map(|first| Acquired { first, ..*range }));
    }
    kept
}
