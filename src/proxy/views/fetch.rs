//! Fetches views from their topics.
//!
//! A client may name one partition several times, as a topic and as its views, but a broker serves it once in each
//! request. So a request becomes rounds that each name a partition once, under one login. They have no fetch session,
//! which could not hold a partition twice either.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use uuid::Uuid;

use super::access::Right;
use super::reader::{Origin, UNAVAILABLE, ViewReader};
use crate::config::ReadAs;
use crate::kafka::rpc::{decode_request, encode_response, topic_name};
use crate::proxy::close::{MalformedBy, Peer, Result};
use crate::proxy::inflight::WantedTopics;
use crate::proxy::io::{BufferedFrame, Reservation};
use crate::proxy::route::Route;
use crate::proxy::upstream::Upstream;
use crate::views::{Binding, View};
use crate::wire::api::RequestHeader;
use crate::wire::code::OrErrorCode;
use crate::wire::fetch::{FINAL_EPOCH, FIRST_WITH_TOPIC_IDS};
use crate::wire::{TopicRef, code};

/// The longest `MaxWaitMs`. The client's right is checked before the wait, and may be taken away during it.
const MAX_WAIT_MS: i32 = 2000;

/// The longest `MaxWaitMs` under one login, while records may come for the other.
const MAX_WAIT_FOR_TWO_LOGINS_MS: i32 = 100;

/// A partition as one version of Fetch names it: by its topic's name or id, with the other one empty, and its index.
type PartitionKey = (TopicName, Uuid, i32);

/// A view that the client may read, with the topic that it is bound to.
type OpenView<'a> = (&'a View, Arc<Binding>);

/// One request to the broker.
struct Round {
    login: ReadAs,
    topics: Vec<FetchTopic>,
    /// For each partition, the index of the topic of the client's request that it stands for.
    origins: HashMap<PartitionKey, usize>,
}

/// The client's request, and the rounds that serve it.
struct Plan<'a> {
    origin: Origin<'a>,
    request: FetchRequest,
    /// The view that each topic of the request is, or the error for it. Other topics have `None`.
    views: Vec<Option<OrErrorCode<OpenView<'a>>>>,
    rounds: Vec<Round>,
}

/// What the rounds have brought.
struct Results {
    /// The response, with no topics yet.
    response: FetchResponse,
    /// The partitions, by the index of their topic in the client's request and by their own.
    partitions: HashMap<(usize, i32), PartitionData>,
    record_bytes: usize,
    reservation: Reservation,
}

/// Returns the response that a broker would give if the views were topics with their topics' records. The pipelines
/// have yet to run on it.
pub async fn fetch(
    upstream: &mut Upstream<'_>,
    reader: &mut ViewReader,
    header: RequestHeader,
    frame: &Bytes,
    wanted: &WantedTopics,
) -> Result<BufferedFrame> {
    let (client_id, mut request): (_, FetchRequest) = decode_request(header, frame).malformed_by(Peer::Client)?;
    request.max_bytes = request.max_bytes.clamp(0, upstream.max_fetch_bytes() as i32);
    let mut plan = Plan { origin: Origin { header, client_id: &client_id }, request, views: vec![], rounds: vec![] };
    plan.add_topics(upstream, reader, wanted).await?;

    let has_two_logins = plan.rounds.iter().any(|round| round.login != plan.rounds[0].login);
    let max_wait = if has_two_logins { MAX_WAIT_FOR_TWO_LOGINS_MS } else { MAX_WAIT_MS };
    let max_wait = plan.request.max_wait_ms.clamp(0, max_wait);
    let mut results = None;
    if plan.rounds.len() > 1 {
        // An idle round must not delay a busy one.
        reader.fetches += 1;
        results = Some(plan.run(upstream, reader, reader.fetches, 0).await?).filter(Results::has_news);
    }
    let mut results = match results {
        Some(results) => results,
        // The first round has every partition of its login, so a record for a later round ends its wait too.
        None => plan.run(upstream, reader, 0, max_wait).await?,
    };
    if header.api_version < FIRST_WITH_TOPIC_IDS {
        plan.confirm_topics(upstream, reader, &mut results).await?;
    }
    if results.partitions.is_empty() {
        // No broker has made the client wait.
        tokio::time::sleep(Duration::from_millis(max_wait as u64)).await;
    }
    plan.into_response(results)
}

impl<'a> Plan<'a> {
    async fn add_topics<'l: 'a>(
        &mut self,
        upstream: &mut Upstream<'l>,
        reader: &mut ViewReader,
        wanted: &WantedTopics,
    ) -> Result {
        let views = &upstream.listener.proxy.views;
        let by_id = self.origin.header.api_version >= FIRST_WITH_TOPIC_IDS;
        for (index, mut topic) in self.request.topics.clone().into_iter().enumerate() {
            let key = if by_id {
                TopicRef::Id(topic.topic_id.into_bytes())
            } else {
                TopicRef::Name(topic.topic.as_str().into())
            };
            let wanted = wanted.topics.get(&key);
            let found = match wanted.map(|wanted| &wanted.route) {
                Some(Route::Through(chain)) => views.get(chain.topic()),
                Some(Route::Plain(_)) => None,
                // It may be a view, whose own empty log the client must not see.
                Some(Route::Unknown(error)) => {
                    self.views.push(Some(Err(*error)));
                    continue;
                }
                Some(Route::ReadOnly(_)) | None => {
                    self.views.push(Some(Err(UNAVAILABLE)));
                    continue;
                }
            };
            let mut login = ReadAs::Client;
            let mut opened = None;
            if let Some((view, state)) = found {
                let binding = reader.open(upstream, view, state, Right::Read).await?.and_then(|binding| {
                    if by_id && binding.view_id != topic.topic_id { Err(code::UNKNOWN_TOPIC_ID) } else { Ok(binding) }
                });
                match &binding {
                    Ok(binding) if by_id => topic.topic_id = binding.topic_id,
                    Ok(_) => topic.topic = topic_name(&view.topic),
                    Err(_) => topic.partitions.clear(),
                }
                login = view.read_as;
                opened = Some(binding.map(|binding| (view, binding)));
            }
            self.views.push(opened);
            for mut partition in std::mem::take(&mut topic.partitions) {
                if wanted.and_then(|it| it.partitions.get(&partition.partition)).is_some_and(|it| it.is_held) {
                    partition.partition_max_bytes = 0;
                }
                self.add_partition(login, index, &topic, partition);
            }
        }
        Ok(())
    }

    /// Adds a partition to the first round of its login that lacks it.
    fn add_partition(&mut self, login: ReadAs, origin: usize, topic: &FetchTopic, partition: FetchPartition) {
        let key = (topic.topic.clone(), topic.topic_id, partition.partition);
        let free = self.rounds.iter().position(|round| round.login == login && !round.origins.contains_key(&key));
        let index = free.unwrap_or_else(|| {
            self.rounds.push(Round { login, topics: Vec::new(), origins: HashMap::new() });
            self.rounds.len() - 1
        });
        let round = &mut self.rounds[index];
        round.origins.insert(key, origin);
        match round.topics.last_mut() {
            Some(last) if last.topic == topic.topic && last.topic_id == topic.topic_id => {
                last.partitions.push(partition)
            }
            _ => round.topics.push(topic.clone().with_partitions(vec![partition])),
        }
    }

    /// Sends the rounds in turn from the one numbered `first`, which alone waits for records.
    async fn run(
        &self,
        upstream: &mut Upstream<'_>,
        reader: &mut ViewReader,
        first: usize,
        max_wait: i32,
    ) -> Result<Results> {
        let budget = &upstream.listener.proxy.resources.memory.responses;
        let mut results = Results {
            response: FetchResponse::default(),
            partitions: HashMap::new(),
            record_bytes: 0,
            reservation: budget.empty_reservation(),
        };
        let count = self.rounds.len();
        for turn in 0..count {
            // Those who wait for memory while they hold some then hold half of it at most, and cannot deadlock.
            if results.reservation.bytes() > 0 && !budget.is_half_free() {
                break;
            }
            let round = &self.rounds[(first + turn) % count];
            // It is made anew, so that nothing but a consumer's read goes out under weir's login.
            let request = FetchRequest::default()
                .with_max_wait_ms(if turn == 0 { max_wait } else { 0 })
                .with_min_bytes(self.request.min_bytes)
                .with_max_bytes(self.request.max_bytes / count as i32)
                .with_isolation_level(self.request.isolation_level)
                // This closes any session that the client had before it named a view.
                .with_session_id(if round.login == ReadAs::Client { self.request.session_id } else { 0 })
                .with_session_epoch(FINAL_EPOCH)
                .with_rack_id(self.request.rack_id.clone())
                .with_topics(round.topics.clone());
            if let Some((response, reservation)) = reader.call(upstream, round.login, self.origin, &request).await? {
                results.reservation.merge(reservation);
                results.add(round, response, self.request.max_bytes as usize);
            }
        }
        Ok(results)
    }

    /// Takes out what was read by name from a topic that has been made again. A read by id cannot meet one.
    async fn confirm_topics(
        &self,
        upstream: &mut Upstream<'_>,
        reader: &mut ViewReader,
        results: &mut Results,
    ) -> Result {
        for (index, view) in self.views.iter().enumerate() {
            let Some(Ok((view, binding))) = view else { continue };
            let mut own = results.partitions.iter().filter(|((topic, _), _)| *topic == index);
            let moves_consumer = own.any(|(_, partition)| {
                record_bytes(partition) > 0
                    || partition.error_code == code::OFFSET_OUT_OF_RANGE
                    || has_diverged(partition)
            });
            if moves_consumer && let Err(error) = reader.confirm_topic(upstream, view, binding).await? {
                for (_, partition) in results.partitions.iter_mut().filter(|((topic, _), _)| *topic == index) {
                    *partition = without_records(partition.partition_index, error);
                }
            }
        }
        Ok(())
    }

    /// Makes a response with every partition of the request. Java discards one that lacks any.
    fn into_response(
        self,
        Results { mut response, mut partitions, reservation, .. }: Results,
    ) -> Result<BufferedFrame> {
        let has_failed = partitions.is_empty();
        for (index, (topic, view)) in self.request.topics.into_iter().zip(self.views).enumerate() {
            let error = view.and_then(|view| view.err()).unwrap_or(if has_failed { UNAVAILABLE } else { code::NONE });
            let fetched = |wanted: &FetchPartition| {
                let fetched = partitions.remove(&(index, wanted.partition));
                fetched.unwrap_or_else(|| without_records(wanted.partition, error))
            };
            let own = FetchableTopicResponse::default().with_partitions(topic.partitions.iter().map(fetched).collect());
            response.responses.push(own.with_topic(topic.topic).with_topic_id(topic.topic_id));
        }
        let bytes = encode_response(self.origin.header, &response).malformed_by(Peer::Broker)?;
        Ok(BufferedFrame { bytes, reservation })
    }
}

impl Results {
    fn add(&mut self, round: &Round, response: FetchResponse, max_bytes: usize) {
        if round.login == ReadAs::Client {
            self.response.throttle_time_ms = self.response.throttle_time_ms.max(response.throttle_time_ms);
        }
        for endpoint in response.node_endpoints {
            if !self.response.node_endpoints.contains(&endpoint) {
                self.response.node_endpoints.push(endpoint);
            }
        }
        for topic in response.responses {
            for mut partition in topic.partitions {
                let index = partition.partition_index;
                let Some(origin) = round.origins.get(&(topic.topic.clone(), topic.topic_id, index)) else { continue };
                // Each round brings one batch however large, but the client expects only one such.
                if self.record_bytes > 0 && self.record_bytes + record_bytes(&partition) > max_bytes {
                    partition.records = Some(Bytes::new());
                }
                self.record_bytes += record_bytes(&partition);
                self.partitions.insert((*origin, index), partition);
            }
        }
    }

    /// Returns whether a broker would respond with this at once.
    fn has_news(&self) -> bool {
        let is_news = |partition: &PartitionData| {
            partition.error_code != code::NONE || partition.preferred_read_replica.0 >= 0 || has_diverged(partition)
        };
        self.record_bytes > 0 || self.partitions.values().any(is_news)
    }
}

fn record_bytes(partition: &PartitionData) -> usize {
    partition.records.as_ref().map_or(0, Bytes::len)
}

fn has_diverged(partition: &PartitionData) -> bool {
    partition.diverging_epoch.end_offset >= 0
}

fn without_records(index: i32, error: i16) -> PartitionData {
    let unknown =
        PartitionData::default().with_high_watermark(-1).with_last_stable_offset(-1).with_log_start_offset(-1);
    unknown.with_partition_index(index).with_error_code(error).with_records(Some(Bytes::new()))
}
