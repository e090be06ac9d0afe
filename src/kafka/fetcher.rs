//! Reads partitions as whole batches, `read_committed`, on connections of weir's own.
//!
//! The exchanges run on the process's runtime, so none waits while the caller works: they have timeouts,
//! and share a login. The next requests are out before `poll` returns.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::delivery::{Delivery, Problem};
use super::leaders::{self, Leaders};
use super::{Connection, Connector};
use crate::config::Config;
use crate::wire::api::Call;
use crate::wire::consume::{self, Wanted};
use crate::wire::fetch::{Fetched, Response};
use crate::wire::{TopicId, TopicRef, code};

/// librdkafka's limit too. A batch can be no larger than a request to a broker, by default 100 MiB.
const MAX_ANSWER: usize = 104 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

/// A broker that takes longer may have lost its partitions to others.
const OVERDUE: Duration = Duration::from_secs(3);

/// Between two lookups of the leaders. It grows while partitions fail.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// So long is a follower read from, before the leader is asked again which is the nearest.
const LEADERS_HOLD: Duration = Duration::from_secs(300);

/// A change of leader is over sooner, and is not worth a warning.
const FAILS_QUIETLY: Duration = Duration::from_secs(15);

type Place = (Arc<str>, i32);

pub struct Fetcher {
    runtime: Handle,
    /// At most a lookup, and a fetch for each broker. They end with the fetcher.
    tasks: JoinSet<()>,
    done: (mpsc::Sender<Done>, mpsc::Receiver<Done>),
    connector: Connector,
    bootstrap: Vec<String>,
    client_id: String,
    rack: String,
    /// Those that have waited longest come first.
    partitions: Vec<Partition>,
    leaders: Leaders,
    links: HashMap<i32, Link>,
    lookups: Lookups,
}

struct Partition {
    place: Place,
    next: i64,
    /// The id that its last delivery had.
    topic_id: Option<TopicId>,
    /// Since when, and why.
    failing: Option<(Instant, String)>,
}

enum Link {
    Idle(Connection),
    Asked(Instant),
}

#[derive(Default)]
struct Lookups {
    is_running: bool,
    ended_at: Option<Instant>,
    /// Picks the broker to ask.
    count: usize,
}

enum Done {
    Lookup(anyhow::Result<Option<Leaders>>),
    Fetch { broker: i32, asked: Asked, answer: anyhow::Result<(Connection, Bytes)> },
}

struct Asked {
    call: Call,
    /// How the request named each partition's topic, and from which offset it read.
    partitions: HashMap<Place, (TopicRef, i64)>,
}

impl Fetcher {
    pub fn new(config: &Config, connector: Connector, runtime: Handle) -> Self {
        let property = |name: &str| config.kafka.properties.get(name).map(|value| value.0.clone());
        Self {
            runtime,
            tasks: JoinSet::new(),
            done: mpsc::channel(),
            connector,
            bootstrap: config.kafka.bootstrap_servers.clone(),
            client_id: property("client.id").unwrap_or(config.namespace.clone()),
            rack: property("client.rack").unwrap_or_default(),
            partitions: Vec::new(),
            leaders: Leaders::default(),
            links: HashMap::new(),
            lookups: Lookups::default(),
        }
    }

    pub fn assign(&mut self, topic: &str, partition: i32, next: i64) {
        self.partitions.push(Partition { place: (topic.into(), partition), next, topic_id: None, failing: None });
    }

    pub fn unassign(&mut self, topic: &str, partition: i32) {
        self.partitions.retain(|Partition { place, .. }| (&*place.0, place.1) != (topic, partition));
    }

    /// Gives one broker's answer, if any comes in time. A partition with a problem must be unassigned.
    pub fn poll(&mut self, wait: Duration) -> Vec<Delivery> {
        while let Some(ended) = self.tasks.try_join_next() {
            // The slot starts again, with a new fetcher.
            if let Err(Ok(panic)) = ended.map_err(|failed| failed.try_into_panic()) {
                std::panic::resume_unwind(panic);
            }
        }
        self.start_requests();
        let deliveries = match self.done.1.recv_timeout(wait) {
            Ok(Done::Lookup(found)) => self.take_leaders(found),
            Ok(Done::Fetch { broker, asked, answer }) => self.take_answer(broker, &asked, answer),
            Err(_) => return Vec::new(),
        };
        self.start_requests();
        deliveries
    }

    /// Why some partition has not been read for a good while.
    pub fn trouble(&self) -> Option<String> {
        self.partitions.iter().find_map(|Partition { place: (topic, index), failing, .. }| {
            let (_, why) = failing.as_ref().filter(|(since, _)| since.elapsed() > FAILS_QUIETLY)?;
            Some(format!("partition {index} of {topic}: {why}"))
        })
    }

    fn start_requests(&mut self) {
        let (mut by_broker, mut pause) = (HashMap::<_, Vec<_>>::new(), LEADERS_HOLD);
        for partition in &self.partitions {
            match self.leaders.routes.get(&partition.place).map(|route| (route, self.links.get(&route.broker))) {
                Some((_, Some(Link::Asked(at)))) if at.elapsed() > OVERDUE => pause = pause.min(LONGEST_PAUSE),
                Some((_, Some(Link::Asked(_)))) => {}
                Some((route, _)) => by_broker.entry(route.broker).or_default().push((partition, route.leader_epoch)),
                None => {
                    let failing_for = partition.failing.as_ref().map(|(since, _)| since.elapsed()).unwrap_or_default();
                    pause = pause.min(failing_for.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
                }
            }
        }
        for (broker, partitions) in by_broker {
            let ids = &self.leaders.ids;
            let by_id = partitions.iter().all(|(partition, _)| ids.contains_key(&partition.place.0));
            let topic = |name: &Arc<str>| if by_id { TopicRef::Id(ids[name]) } else { TopicRef::Name(name.clone()) };
            let call = if by_id { consume::FETCH_BY_ID } else { consume::FETCH };
            let wanted = partitions.iter().map(|(Partition { place, next, .. }, leader_epoch)| Wanted {
                topic: topic(&place.0),
                partition: place.1,
                leader_epoch: *leader_epoch,
                offset: *next,
            });
            let request = consume::ask_records(call, &self.client_id, &self.rack, &wanted.collect::<Vec<_>>());
            let partitions = partitions.iter().map(|(each, _)| (each.place.clone(), (topic(&each.place.0), each.next)));
            let asked = Asked { call, partitions: partitions.collect() };
            let link = self.links.insert(broker, Link::Asked(Instant::now()));
            let (connector, address) = (self.connector.clone(), self.leaders.addresses[&broker].clone());
            let done = self.done.0.clone();
            let fetching = async move {
                let exchange = async {
                    let mut connection = match link {
                        Some(Link::Idle(connection)) => connection,
                        _ => connector.connect(&address).await?,
                    };
                    connection.allow(MAX_ANSWER);
                    connection.ask(call, request).await.map(|answer| (connection, answer))
                };
                let answer = tokio::time::timeout(FETCH_TIMEOUT, exchange).await.context("no answer in 60 s").flatten();
                let answer = answer.with_context(|| format!("broker {address}"));
                done.send(Done::Fetch { broker, asked, answer }).ok();
            };
            self.tasks.spawn_on(fetching, &self.runtime);
        }
        self.start_lookup(pause);
    }

    /// If the last one ended a `pause` ago.
    fn start_lookup(&mut self, pause: Duration) {
        let Lookups { is_running, ended_at, count } = &mut self.lookups;
        if *is_running || self.partitions.is_empty() || ended_at.is_some_and(|at| at.elapsed() < pause) {
            return;
        }
        // Each time another, as one broker may be down or behind.
        let mut addresses = Vec::from_iter(self.bootstrap.iter().chain(self.leaders.addresses.values()));
        addresses.sort_unstable();
        addresses.dedup();
        let (connector, address) = (self.connector.clone(), addresses[*count % addresses.len()].clone());
        let mut topics = Vec::from_iter(self.partitions.iter().map(|partition| partition.place.0.clone()));
        topics.sort_unstable();
        topics.dedup();
        (*is_running, *count) = (true, *count + 1);
        let done = self.done.0.clone();
        let asking = async move { drop(done.send(Done::Lookup(Leaders::ask(&connector, &address, &topics).await))) };
        self.tasks.spawn_on(asking, &self.runtime);
    }

    fn take_leaders(&mut self, found: anyhow::Result<Option<Leaders>>) -> Vec<Delivery> {
        (self.lookups.is_running, self.lookups.ended_at) = (false, Some(Instant::now()));
        let cause = match found {
            Ok(Some(leaders)) => {
                let is_there = |broker: &i32| leaders.addresses.get(broker) == self.leaders.addresses.get(broker);
                self.links.retain(|broker, link| is_there(broker) || matches!(link, Link::Asked(_)));
                self.leaders = leaders;
                None
            }
            Ok(None) => {
                let refuse =
                    |partition: &Partition| Delivery::stopped(partition.place.clone(), partition.next, Problem::TooOld);
                return self.partitions.iter().map(refuse).collect();
            }
            Err(cause) => Some(format!("{cause:#}")),
        };
        for partition in
            self.partitions.iter_mut().filter(|partition| !self.leaders.routes.contains_key(&partition.place))
        {
            let of_topic = || self.leaders.errors.get(&partition.place.0).map(|error| leaders::explain(*error));
            partition.fail(cause.clone().or_else(of_topic).unwrap_or("it has no leader".to_owned()));
        }
        Vec::new()
    }

    fn take_answer(
        &mut self,
        broker: i32,
        asked: &Asked,
        answer: anyhow::Result<(Connection, Bytes)>,
    ) -> Vec<Delivery> {
        self.links.remove(&broker);
        let (mut answers, mut cause) =
            (HashMap::<(TopicRef, i32), Fetched>::new(), "the broker has left it out".to_owned());
        match answer.and_then(|(connection, frame)| Ok((connection, Response::parse(asked.call, &frame)?, frame))) {
            Ok((connection, response, frame)) => {
                self.links.insert(broker, Link::Idle(connection));
                // Over a quota the answer is empty, and the broker itself delays the next request (KIP-219).
                if response.topics.is_empty() && consume::is_throttled(asked.call, &frame) {
                    return Vec::new();
                }
                for (topic, partitions) in response.topics {
                    answers.extend(partitions.into_iter().map(|fetched| ((topic.clone(), fetched.index), fetched)));
                }
            }
            Err(error) => cause = format!("{error:#}"),
        }
        let mut deliveries = Vec::new();
        for partition in &mut self.partitions {
            // A partition may have been assigned anew since, or have moved on through another broker.
            let wanted = asked.partitions.get(&partition.place).filter(|(_, offset)| *offset == partition.next);
            let Some((topic, _)) = wanted else { continue };
            let topic_id = if let TopicRef::Id(id) = topic { Some(*id) } else { None };
            let route = self.leaders.routes.get_mut(&partition.place).filter(|route| route.broker == broker);
            let Some(route) = route else { continue };
            match answers.remove(&(topic.clone(), partition.place.1)) {
                Some(fetched) if fetched.error == code::NONE => {
                    partition.failing = None;
                    // A broker that names a nearer replica gives no records.
                    if fetched.preferred_replica >= 0 && fetched.records.is_empty() {
                        if self.leaders.addresses.contains_key(&fetched.preferred_replica) {
                            route.broker = fetched.preferred_replica;
                        } else {
                            self.leaders.routes.remove(&partition.place);
                        }
                    }
                    let delivery =
                        Delivery { topic_id, ..Delivery::of(partition.place.clone(), partition.next, fetched) };
                    let has_moved = std::mem::replace(&mut partition.next, delivery.next) != delivery.next;
                    let has_new_id = std::mem::replace(&mut partition.topic_id, topic_id) != topic_id;
                    deliveries.extend((has_moved || has_new_id || delivery.problem.is_some()).then_some(delivery));
                }
                failed => {
                    self.leaders.routes.remove(&partition.place);
                    let error = failed.map(|fetched| fetched.error);
                    partition.fail(error.map_or_else(|| cause.clone(), leaders::explain));
                    let gap = || Delivery {
                        topic_id,
                        ..Delivery::stopped(partition.place.clone(), partition.next, Problem::OutOfRange)
                    };
                    deliveries.extend((error == Some(code::OFFSET_OUT_OF_RANGE)).then(gap));
                }
            }
        }
        // A busy partition must not fill every answer.
        self.partitions
            .sort_by_cached_key(|partition| deliveries.iter().any(|delivery| delivery.place == partition.place));
        deliveries
    }
}

impl Partition {
    fn fail(&mut self, why: String) {
        self.failing = Some((self.failing.as_ref().map_or_else(Instant::now, |(since, _)| *since), why));
    }
}
