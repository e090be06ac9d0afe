//! Fetch requests and answers on a listener with pipelines.

mod assemble;

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use assemble::Stop;
use assemble::{Delivery, Layout};
use bytes::Bytes;
use tracing::warn;

use super::Proxy;
use super::closed::{Blame, Flow, Peer};
use super::inflight::Pending;
use super::quirks::marker_form;
use super::requests::Requests;
use super::responses::Responses;
use super::routes::Route;
use super::side::Written;
use super::status::Stall;
use super::work::Work;
use crate::config::Direction;
use crate::pipeline::{BatchInput, BlockReason, Chain, SideRecord};
use crate::wire::api::Call;
use crate::wire::fetch::{self, Fetched, Request, Response, Wanted};
use crate::wire::writer::Patcher;
use crate::wire::{TopicRef, code, endpoints};

/// The broker answers a stalled partition at once, as it has data. Without a pause, Java and the
/// Python clients ask again hundreds of times a second.
pub const STALL_DELAY: Duration = Duration::from_millis(500);

/// For this long, a partition that has had to wait asks for no bytes. It still gets one batch if it
/// is the first with data, but its backlog no longer crowds the others out of every answer.
pub const WAITING_ASKS_LITTLE: Duration = Duration::from_secs(5);

/// Roughly what a topic's name and route take while its answer is due.
const TOPIC_WEIGHT: usize = 400;

/// A request whose answer is due.
pub struct InFlight {
    pub call: Call,
    client_id: Bytes,
    max_bytes: usize,
    read_committed: bool,
    topics: HashMap<TopicRef, (Route, HashMap<i32, Wanted>)>,
}

impl Requests<'_> {
    /// The most to ask for. The answer will be held, and a few such must fit the budget together.
    pub(super) fn largest_fetch(&self) -> usize {
        self.largest_response / 8
    }

    /// Sessions are forced off: an incremental request leaves out the offsets, and markers need them.
    pub(super) async fn fetch(&mut self, call: Call, frame: Bytes) -> Flow {
        let mut request = Request::parse(call, frame).blame(Peer::Client)?;
        if request.incremental {
            return self.uplink.expect(Pending::Local(fetch::no_such_session(call))).await;
        }
        let names: Vec<_> = request.topics.iter().map(|(topic, _)| topic).collect();
        let routes = self.route(Direction::Fetch, &names).await?;
        if routes.iter().all(|route| matches!(route, Route::Plain(_))) {
            return self.uplink.forward(&request.take_sessionless_frame(), Pending::Relay(call)).await;
        }
        let max_bytes = request.max_bytes;
        request.max_bytes = max_bytes.min(self.largest_fetch());
        for ((_, partitions), route) in request.topics.iter_mut().zip(&routes) {
            let Route::Through(chain) = route else { continue };
            let waits = |wanted: &&mut Wanted| {
                self.listener.proxy.waiting_fetches.contains_key(&(chain.topic.clone(), wanted.index, wanted.offset))
            };
            partitions.iter_mut().filter(waits).for_each(|wanted| wanted.max_bytes = 0);
        }
        let frame = request.take_sessionless_frame();
        let mut topics = HashMap::new();
        for ((topic, partitions), route) in request.topics.into_iter().zip(routes) {
            let (_, wanted): &mut (_, HashMap<_, _>) = topics.entry(topic).or_insert((route, HashMap::new()));
            wanted.extend(partitions.into_iter().map(|partition| (partition.index, partition)));
        }
        let in_flight =
            InFlight { call, client_id: request.client_id, max_bytes, read_committed: request.read_committed, topics };
        let weight =
            in_flight.topics.values().map(|(_, wanted)| TOPIC_WEIGHT + wanted.len() * size_of::<Wanted>()).sum();
        self.uplink.forward(&frame, Pending::Fetch(Box::new(in_flight))).await?;
        self.uplink.pace(weight).await
    }
}

/// The rewriting of one answer.
struct Rewriting<'a> {
    proxy: &'a Proxy,
    work: Work<'a>,
    patcher: Patcher,
    request: &'a InFlight,
    /// What the answer may still hold. Records can grow, and clients have a hard limit on frames.
    room: usize,
    has_data: bool,
    has_stall: bool,
}

impl Responses<'_> {
    pub(super) async fn answer_fetch(&mut self, request: InFlight) -> Flow {
        let (call, proxy) = (request.call, &self.listener.proxy);
        let held = self.hold(call, true).await?;
        let frame = held.bytes.clone();
        let response = Response::parse(call, &frame).blame(Peer::Broker)?;
        let mut rewriting = Rewriting {
            proxy,
            work: Work::new(proxy, held, request.client_id.clone()),
            patcher: Patcher::new(frame.clone(), call.is_flexible()),
            request: &request,
            room: request.max_bytes.max(frame.len()),
            has_data: false,
            has_stall: false,
        };
        for (topic, mut partitions) in response.topics {
            partitions.retain(|partition| !partition.records.is_empty());
            match request.topics.get(&topic) {
                Some((Route::Plain(_), _)) => rewriting.has_data |= !partitions.is_empty(),
                Some((Route::Through(chain), wanted)) => rewriting.topic(chain, partitions, wanted).await?,
                Some((Route::Unknown(error), _)) => {
                    partitions.iter().for_each(|partition| rewriting.withhold(partition, *error))
                }
                None => partitions.iter().for_each(|partition| rewriting.withhold(partition, code::NONE)),
            }
        }
        let Rewriting { mut patcher, work, has_data, has_stall, .. } = rewriting;
        if endpoints::carries_addresses(call) {
            endpoints::replace_hints(&frame, response.tags_at, &mut patcher, self.listener).blame(Peer::Broker)?;
        }
        let answer = patcher.finish();
        if has_stall && !has_data {
            let answer = answer.detached();
            drop((work, frame));
            tokio::time::sleep(STALL_DELAY).await;
            return self.outlet.send(&answer).await;
        }
        self.outlet.send(&answer).await
    }
}

impl Rewriting<'_> {
    fn withhold(&mut self, partition: &Fetched, error: i16) {
        partition.replace(&mut self.patcher, error, &[]);
        self.has_stall = true;
    }

    async fn topic(&mut self, chain: &Arc<Chain>, partitions: Vec<Fetched>, wanted: &HashMap<i32, Wanted>) -> Flow {
        let (mut jobs, mut layouts) = (Vec::new(), Vec::new());
        for partition in &partitions {
            // A partition that was not asked for gets an offset past all its records.
            let wanted = wanted.get(&partition.index).copied().unwrap_or(Wanted {
                index: partition.index,
                offset: i64::MAX,
                leader_epoch: -1,
                max_bytes: 0,
            });
            let aborted = if self.request.read_committed { &partition.aborted[..] } else { &[] };
            let marker = marker_form(self.request.call.version, wanted.leader_epoch, &self.request.client_id);
            layouts.push(Layout::new(partition.records.clone(), aborted, wanted, marker, &mut jobs));
        }
        let mut results = self.work.rewrite(chain, &jobs).await?.into_iter();
        for (partition, layout) in partitions.iter().zip(layouts) {
            let own = results.by_ref().take(layout.jobs.len()).collect();
            let delivery = layout.assemble(own, self.room, !self.has_data);
            let delivery = self.write_letters(chain, delivery, &layout, &mut jobs[layout.jobs.clone()]).await?;
            self.deliver(chain, partition, layout.wanted.offset, delivery);
        }
        Ok(())
    }

    /// Writes a delivery's dead letters, and gives what may be delivered after that.
    async fn write_letters(
        &mut self,
        chain: &Arc<Chain>,
        delivery: Delivery,
        layout: &Layout,
        jobs: &mut [BatchInput],
    ) -> Flow<Delivery> {
        let letters: Vec<&SideRecord> = delivery.used.iter().flat_map(|rewritten| &rewritten.side).collect();
        // A consumer stalls at an unwritable letter and fetches it again and again. With that one
        // tried alone first, the letters behind it are not written each time.
        let (first, rest) = letters.split_at(letters.len().min(1));
        let mut written = self.work.write_aside(first).await;
        if matches!(written, Written::All) {
            written = self.work.write_aside(rest).await;
        }
        match written {
            Written::All => Ok(delivery),
            Written::NotYet(_) => Ok(Delivery::stopped(Stop::Unwritten)),
            Written::Except(blocked) => {
                drop(delivery);
                self.work.discard_results();
                jobs.iter_mut().for_each(|job| job.unwritable.extend(blocked.first().map(|first| first.position)));
                Ok(layout.assemble(self.work.rewrite(chain, jobs).await?, self.room, !self.has_data))
            }
        }
    }

    fn deliver(&mut self, chain: &Chain, partition: &Fetched, offset: i64, delivery: Delivery) {
        delivery.used.iter().for_each(|rewritten| chain.count(&rewritten.tally));
        let Some(stop) = delivery.stop.filter(|_| delivery.batches.is_empty()) else {
            let batches: Vec<_> = delivery.batches.into_iter().map(|batch| batch.bytes).collect();
            self.room = self.room.saturating_sub(batches.iter().map(Bytes::len).sum());
            self.has_data |= !batches.is_empty();
            return partition.replace(&mut self.patcher, partition.error, &batches);
        };
        let error = report_stall(self.proxy, chain, partition.index, offset, &stop);
        if error == code::NONE {
            self.proxy.waiting_fetches.entry((chain.topic.clone(), partition.index, offset)).or_insert(());
        }
        self.withhold(partition, error);
    }
}

/// Counts and logs a partition that cannot move on, and gives the error for its consumer.
pub fn report_stall(proxy: &Proxy, chain: &Chain, partition: i32, offset: i64, stop: &Stop) -> i16 {
    let (reason, offset, cause) = match stop {
        Stop::Unwritten => ("dead_letter", offset, None),
        Stop::Blocked(blocked) if let BlockReason::Waiting(question) = &blocked.obstacle => {
            (if question.is_for_keys() { "key_service" } else { "registry" }, offset, None)
        }
        Stop::Blocked(blocked) => ("bad_record", blocked.position, Some(blocked.obstacle.to_string())),
        Stop::CopiedInTheClear { queue, pipeline } => {
            let why = format!(
                "the broker would copy its share group's records to {queue}, where pipeline {pipeline} does not run; \
                 add that topic to the pipeline, or turn errors.deadletterqueue.copy.record.enable off"
            );
            ("broker_copy", offset, Some(why))
        }
        Stop::Unreadable(error) => ("bad_batch", offset, Some(error.to_string())),
    };
    proxy.metrics.fetch_stalls.with_label_values(&[reason]).inc();
    let why = cause.clone().unwrap_or_else(|| match stop {
        Stop::Blocked(blocked) => blocked.obstacle.to_string(),
        _ => "its dead letter cannot be written for now".to_owned(),
    });
    proxy
        .stalls
        .insert((chain.topic.clone(), partition), Stall { topic: chain.topic.to_string(), partition, offset, why });
    let Some(cause) = cause else { return code::NONE };
    if proxy.is_news(&format!("{} {partition} {offset}", chain.topic)) {
        warn!(topic = &*chain.topic, partition, offset, "a consumer cannot get past a record: {cause}");
    }
    code::CORRUPT_MESSAGE
}
