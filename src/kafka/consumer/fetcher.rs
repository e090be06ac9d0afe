//! Reads partitions as whole batches, `read_committed`, on connections of weir's own.
//!
//! The exchanges run on the process's runtime, so none waits while the caller works: they have timeouts,
//! and share their credentials. The next requests are out before `poll` returns.

use std::collections::HashMap;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::delivery::{Delivery, ReadError, TopicPartition};
use super::leaders::Leaders;
use crate::config::Config;
use crate::kafka::client::describe_error_code;
use crate::kafka::transport::{Connection, Connector};
use crate::wire::api::RequestHeader;
use crate::wire::consume::{self, PartitionFetch};
use crate::wire::fetch::{FetchedPartition, Response};
use crate::wire::writer::Frame;
use crate::wire::{TopicId, TopicRef, code};

/// This is librdkafka's limit too. A batch can be no larger than a request to a broker, by default 100 MiB.
const MAX_RESPONSE: usize = 104 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

/// A broker that takes longer may have lost its partitions to others.
const OVERDUE: Duration = Duration::from_secs(3);

/// A broker's timers count in milliseconds.
const SHORTEST_LINGER: Duration = Duration::from_millis(2);

/// The pause between two lookups of the leaders. It grows while partitions fail.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The time for which a follower is read from, before the leader may name the nearest replica again.
const LEADERS_TTL: Duration = Duration::from_secs(300);

/// The time for which a partition fails without a warning. A change of leader is over sooner.
const WARN_AFTER: Duration = Duration::from_secs(15);

pub struct Fetcher {
    runtime: Handle,
    /// The running requests: at most one lookup, and one fetch for each broker. They end with the fetcher.
    tasks: JoinSet<()>,
    sender: mpsc::Sender<Completion>,
    receiver: mpsc::Receiver<Completion>,
    connector: Connector,
    bootstrap: Vec<String>,
    client_id: String,
    rack: String,
    /// The assigned partitions. Those that have waited longest come first.
    partitions: Vec<Partition>,
    leaders: Leaders,
    connections: HashMap<i32, BrokerConnection>,
    lookups: Lookups,
}

struct Partition {
    topic_partition: TopicPartition,
    next_offset: i64,
    /// The topic id that its last delivery had.
    topic_id: Option<TopicId>,
    failure: Option<Failure>,
}

struct Failure {
    since: Instant,
    reason: String,
}

enum BrokerConnection {
    Idle(Connection),
    /// A request has been in flight since this time.
    InFlight(Instant),
}

#[derive(Default)]
struct Lookups {
    is_running: bool,
    ended_at: Option<Instant>,
    /// The number of lookups so far, which picks the broker for the next.
    count: usize,
}

enum Completion {
    Lookup(anyhow::Result<Option<Leaders>>),
    Fetch { broker: i32, sent: SentFetch, response: anyhow::Result<(Connection, Bytes)> },
}

struct SentFetch {
    call: RequestHeader,
    /// The name or id that the request gave for each partition's topic, and the fetch offset.
    partitions: HashMap<TopicPartition, (TopicRef, i64)>,
}

impl Fetcher {
    pub fn new(config: &Config, connector: Connector, runtime: Handle) -> Self {
        let property = |name: &str| config.kafka.properties.get(name).map(|value| value.0.clone());
        let (sender, receiver) = mpsc::channel();
        Self {
            runtime,
            tasks: JoinSet::new(),
            sender,
            receiver,
            connector,
            bootstrap: config.kafka.bootstrap_servers.clone(),
            client_id: property("client.id").unwrap_or(config.namespace.clone()),
            rack: property("client.rack").unwrap_or_default(),
            partitions: Vec::new(),
            leaders: Leaders::default(),
            connections: HashMap::new(),
            lookups: Lookups::default(),
        }
    }

    pub fn assign(&mut self, topic: &str, partition: i32, next_offset: i64) {
        self.partitions.push(Partition {
            topic_partition: TopicPartition::new(topic, partition),
            next_offset,
            topic_id: None,
            failure: None,
        });
    }

    pub fn unassign(&mut self, topic: &str, partition: i32) {
        self.partitions.retain(|assigned| !assigned.topic_partition.is(topic, partition));
    }

    /// Returns one broker's response, if any comes in time. The caller must unassign a partition that has an error.
    ///
    /// Records may be held back while more arrive, but not beyond `wait` from now.
    pub fn poll(&mut self, wait: Duration) -> Vec<Delivery> {
        while let Some(ended) = self.tasks.try_join_next() {
            // The slot starts again, with a new fetcher.
            if let Err(Ok(panic)) = ended.map_err(|failed| failed.try_into_panic()) {
                std::panic::resume_unwind(panic);
            }
        }
        let due = Instant::now() + wait;
        self.start_requests(None);
        let deliveries = match self.receiver.recv_timeout(wait) {
            Ok(Completion::Lookup(found)) => self.handle_leaders(found),
            Ok(Completion::Fetch { broker, sent, response }) => self.handle_response(broker, &sent, response),
            Err(_) => return Vec::new(),
        };
        // While records keep coming, a round trip for each small batch would cost more than its records do.
        let linger = due.saturating_duration_since(Instant::now()) / 2;
        self.start_requests((!deliveries.is_empty() && linger >= SHORTEST_LINGER).then_some(linger));
        deliveries
    }

    /// Returns why some partition has not been read for a good while.
    pub fn lasting_error(&self) -> Option<String> {
        self.partitions.iter().find_map(|assigned| {
            let failure = assigned.failure.as_ref().filter(|failure| failure.since.elapsed() > WARN_AFTER)?;
            let TopicPartition { topic, partition } = &assigned.topic_partition;
            Some(format!("partition {partition} of {topic}: {}", failure.reason))
        })
    }

    /// Sends a Fetch request to each broker that has none in flight, and looks up the leaders if that is due.
    fn start_requests(&mut self, linger: Option<Duration>) {
        let mut by_broker = HashMap::<_, Vec<_>>::new();
        let mut pause = LEADERS_TTL;
        for partition in &self.partitions {
            let Some(replica) = self.leaders.replicas.get(&partition.topic_partition) else {
                let failing_for = partition.failure.as_ref().map_or(Duration::ZERO, |failure| failure.since.elapsed());
                pause = pause.min(failing_for.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
                continue;
            };
            match self.connections.get(&replica.broker) {
                Some(BrokerConnection::InFlight(at)) if at.elapsed() > OVERDUE => pause = pause.min(LONGEST_PAUSE),
                Some(BrokerConnection::InFlight(_)) => {}
                _ => by_broker.entry(replica.broker).or_default().push((partition, replica.leader_epoch)),
            }
        }
        let fetches: Vec<_> =
            by_broker.iter().map(|(broker, partitions)| (*broker, self.build_fetch(partitions, linger))).collect();
        for (broker, (request, sent)) in fetches {
            self.start_fetch(broker, request, sent);
        }
        self.start_lookup(pause);
    }

    /// Builds the Fetch request for these partitions, each with its leader epoch.
    fn build_fetch(&self, partitions: &[(&Partition, i32)], linger: Option<Duration>) -> (Frame, SentFetch) {
        let ids = &self.leaders.ids;
        let by_id = partitions.iter().all(|(partition, _)| ids.contains_key(&partition.topic_partition.topic));
        let call = if by_id { consume::FETCH_BY_ID } else { consume::FETCH };
        let mut wanted = Vec::with_capacity(partitions.len());
        let mut sent = SentFetch { call, partitions: HashMap::with_capacity(partitions.len()) };
        for &(Partition { topic_partition, next_offset, .. }, leader_epoch) in partitions {
            let name = &topic_partition.topic;
            let topic = if by_id { TopicRef::Id(ids[name]) } else { TopicRef::Name(name.clone()) };
            sent.partitions.insert(topic_partition.clone(), (topic.clone(), *next_offset));
            wanted.push(PartitionFetch {
                topic,
                partition: topic_partition.partition,
                leader_epoch,
                offset: *next_offset,
            });
        }
        (consume::fetch_request(call, &self.client_id, &self.rack, linger, &wanted), sent)
    }

    fn start_fetch(&mut self, broker: i32, request: Frame, sent: SentFetch) {
        let previous = self.connections.insert(broker, BrokerConnection::InFlight(Instant::now()));
        let connector = self.connector.clone();
        let address = self.leaders.addresses[&broker].clone();
        let sender = self.sender.clone();
        let fetch = async move {
            let exchange = async {
                let mut connection = match previous {
                    Some(BrokerConnection::Idle(connection)) => connection,
                    _ => connector.connect(&address).await?,
                };
                connection.set_max_response(MAX_RESPONSE);
                connection.send_request(sent.call, request).await.map(|response| (connection, response))
            };
            let response = tokio::time::timeout(FETCH_TIMEOUT, exchange).await.context("no answer in 60 s").flatten();
            let response = response.with_context(|| format!("broker {address}"));
            sender.send(Completion::Fetch { broker, sent, response }).ok();
        };
        self.tasks.spawn_on(fetch, &self.runtime);
    }

    /// Starts a lookup of the leaders, if the last one ended at least `pause` ago.
    fn start_lookup(&mut self, pause: Duration) {
        let Lookups { is_running, ended_at, count } = &mut self.lookups;
        if *is_running || self.partitions.is_empty() || ended_at.is_some_and(|at| at.elapsed() < pause) {
            return;
        }
        // Each lookup goes to another broker, as one broker may be down or behind.
        let mut addresses = Vec::from_iter(self.bootstrap.iter().chain(self.leaders.addresses.values()));
        addresses.sort_unstable();
        addresses.dedup();
        let connector = self.connector.clone();
        let address = addresses[*count % addresses.len()].clone();
        let mut topics =
            Vec::from_iter(self.partitions.iter().map(|partition| partition.topic_partition.topic.clone()));
        topics.sort_unstable();
        topics.dedup();
        *is_running = true;
        *count += 1;
        let sender = self.sender.clone();
        let lookup = async move {
            let leaders = Leaders::request(&connector, &address, &topics).await;
            sender.send(Completion::Lookup(leaders)).ok();
        };
        self.tasks.spawn_on(lookup, &self.runtime);
    }

    fn handle_leaders(&mut self, found: anyhow::Result<Option<Leaders>>) -> Vec<Delivery> {
        self.lookups.is_running = false;
        self.lookups.ended_at = Some(Instant::now());
        let cause = match found {
            Ok(Some(leaders)) => {
                let has_same_address =
                    |broker: &i32| leaders.addresses.get(broker) == self.leaders.addresses.get(broker);
                self.connections.retain(|broker, connection| {
                    has_same_address(broker) || matches!(connection, BrokerConnection::InFlight(_))
                });
                self.leaders = leaders;
                None
            }
            Ok(None) => {
                let too_old = |partition: &Partition| {
                    Delivery::failed(partition.topic_partition.clone(), partition.next_offset, ReadError::TooOld)
                };
                return self.partitions.iter().map(too_old).collect();
            }
            Err(cause) => Some(format!("{cause:#}")),
        };
        for partition in &mut self.partitions {
            if self.leaders.replicas.contains_key(&partition.topic_partition) {
                continue;
            }
            let of_topic =
                || self.leaders.errors.get(&partition.topic_partition.topic).map(|error| describe_error_code(*error));
            partition.fail(cause.clone().or_else(of_topic).unwrap_or("it has no leader".to_owned()));
        }
        Vec::new()
    }

    fn handle_response(
        &mut self,
        broker: i32,
        sent: &SentFetch,
        response: anyhow::Result<(Connection, Bytes)>,
    ) -> Vec<Delivery> {
        self.connections.remove(&broker);
        let mut responses = HashMap::<(TopicRef, i32), FetchedPartition>::new();
        let mut cause = "the broker has left it out".to_owned();
        match response.and_then(|(connection, frame)| Ok((connection, Response::parse(sent.call, &frame)?, frame))) {
            Ok((connection, response, frame)) => {
                self.connections.insert(broker, BrokerConnection::Idle(connection));
                // Over a quota the response is empty, and the broker itself delays the next request (KIP-219).
                if response.topics.is_empty() && consume::is_throttled(sent.call, &frame) {
                    return Vec::new();
                }
                for (topic, partitions) in response.topics {
                    responses.extend(partitions.into_iter().map(|fetched| ((topic.clone(), fetched.index), fetched)));
                }
            }
            Err(error) => cause = format!("{error:#}"),
        }
        let mut deliveries = Vec::new();
        for partition in &mut self.partitions {
            // A partition may have been assigned anew since, or have moved on through another broker.
            let wanted =
                sent.partitions.get(&partition.topic_partition).filter(|(_, offset)| *offset == partition.next_offset);
            let Some((topic, _)) = wanted else { continue };
            let topic_id = if let TopicRef::Id(id) = topic { Some(*id) } else { None };
            let replica =
                self.leaders.replicas.get_mut(&partition.topic_partition).filter(|replica| replica.broker == broker);
            let Some(replica) = replica else { continue };
            match responses.remove(&(topic.clone(), partition.topic_partition.partition)) {
                Some(fetched) if fetched.error_code == code::NONE => {
                    partition.failure = None;
                    // A broker that names a nearer replica gives no records.
                    if fetched.preferred_read_replica >= 0 && fetched.records.is_empty() {
                        if self.leaders.addresses.contains_key(&fetched.preferred_read_replica) {
                            replica.broker = fetched.preferred_read_replica;
                        } else {
                            self.leaders.replicas.remove(&partition.topic_partition);
                        }
                    }
                    let delivery = Delivery {
                        topic_id,
                        ..Delivery::from_response(partition.topic_partition.clone(), partition.next_offset, fetched)
                    };
                    let has_moved = partition.next_offset != delivery.next_offset;
                    let has_new_id = partition.topic_id != topic_id;
                    partition.next_offset = delivery.next_offset;
                    partition.topic_id = topic_id;
                    if has_moved || has_new_id || delivery.error.is_some() {
                        deliveries.push(delivery);
                    }
                }
                failed => {
                    self.leaders.replicas.remove(&partition.topic_partition);
                    let error = failed.map(|fetched| fetched.error_code);
                    partition.fail(error.map_or_else(|| cause.clone(), describe_error_code));
                    if error == Some(code::OFFSET_OUT_OF_RANGE) {
                        let gap = Delivery::failed(
                            partition.topic_partition.clone(),
                            partition.next_offset,
                            ReadError::OutOfRange,
                        );
                        deliveries.push(Delivery { topic_id, ..gap });
                    }
                }
            }
        }
        // A busy partition must not fill every response.
        self.partitions.sort_by_cached_key(|partition| {
            deliveries.iter().any(|delivery| delivery.topic_partition == partition.topic_partition)
        });
        deliveries
    }
}

impl Partition {
    fn fail(&mut self, reason: String) {
        let since = self.failure.as_ref().map_or_else(Instant::now, |failure| failure.since);
        self.failure = Some(Failure { since, reason });
    }
}
