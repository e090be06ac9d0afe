//! The partitions that one slot reads, and how far it has come in each.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tracing::warn;

use super::encoding::Read;
use super::ends::End;
use super::feed::Feed;
use super::lead::Lead;
use super::now;
use super::position::Position;
use super::runner::Running;
use super::store::{self, Store};
use super::watermark::{NEVER, Progress};
use crate::config::{Config, SourceConfig};
use crate::kafka::{self, Quiet};
use crate::wire::TopicId;

const SETTINGS: [(&str, &str); 6] = [
    // A member may have a consumer for each of 16 slots.
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.max.bytes", "8388608"),
    // By default a full queue pauses fetching for a second.
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.wait.max.ms", "250"),
    ("fetch.error.backoff.ms", "200"),
    ("reconnect.backoff.max.ms", "1000"),
];

/// How long a sample of a partition's end can show that it is idle.
const END_HOLDS: Duration = Duration::from_secs(5);

/// A partition that waits for others for longer than this shows as stalled.
const HELD_QUIETLY: Duration = Duration::from_secs(60);

const OFFSETS_TIMEOUT: Duration = Duration::from_secs(1);
pub const RETRY_SOON: Duration = Duration::from_secs(1);
pub const RETRY_LATER: Duration = Duration::from_secs(10);

pub type Client = BaseConsumer<Quiet>;

/// It never joins its group, which only shows the lag.
pub fn consumer(config: &Config, group: &str, isolation: &str) -> KafkaResult<Client> {
    consumer_config(config, group, isolation).create_with_context(Quiet)
}

pub fn consumer_config(config: &Config, group: &str, isolation: &str) -> ClientConfig {
    let mut client = kafka::client_config(config, &SETTINGS);
    client.set("group.id", group).set("isolation.level", isolation).set("auto.offset.reset", "error");
    client.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
    client.set("enable.partition.eof", "false").set("check.crcs", "true");
    client
}

/// librdkafka looks for a topic's new partitions only every five minutes.
fn learn_partitions(client: &Client, topic: &str, cause: &KafkaError) {
    if cause.rdkafka_error_code() == Some(RDKafkaErrorCode::UnknownPartition) {
        client.fetch_metadata(Some(topic), OFFSETS_TIMEOUT).ok();
    }
}

pub struct Partition {
    /// Its place among the plan's sources. `None` for the shuffle.
    pub source: Option<usize>,
    pub topic: String,
    pub index: i32,
    /// `None` until its start is known.
    pub next: Option<i64>,
    pub stream_time: i64,
    shrunk_to: Option<i64>,
    topic_id: Option<TopicId>,
    /// Whether the topic of this name now has another id.
    is_made_again: bool,
    /// When to assign it again, if it is not being read.
    closed_until: Option<Instant>,
    pub lead: Lead,
    /// Since when it waits for the other inputs of a join.
    held_since: Option<Instant>,
    pub stall: Option<String>,
    last_record: Instant,
    shown_to_group: Option<i64>,
}

impl Partition {
    fn load(source: Option<usize>, topic: &str, index: i32, store: &Store) -> Read<Self> {
        let mut partition = Self {
            source,
            topic: topic.to_owned(),
            index,
            next: None,
            stream_time: NEVER,
            shrunk_to: None,
            topic_id: None,
            is_made_again: false,
            closed_until: Some(Instant::now()),
            lead: Lead::default(),
            held_since: None,
            stall: None,
            last_record: Instant::now(),
            shown_to_group: None,
        };
        if let Some(stored) = store.get(&Position::key(topic, index)).map(Position::read).transpose()? {
            (partition.next, partition.stream_time) = (Some(stored.next), stored.stream_time);
            (partition.shrunk_to, partition.topic_id) = (stored.shrunk_to, stored.topic_id);
        }
        Ok(partition)
    }

    pub fn is_open(&self) -> bool {
        self.closed_until.is_none()
    }

    /// Says whether records of the topic with this id go on from those that were read. If not, opening it finds a gap.
    pub fn check_topic_id(&mut self, read: Option<TopicId>) -> bool {
        self.topic_id = self.topic_id.or(read);
        self.is_made_again = read.is_some() && read != self.topic_id;
        !self.is_made_again
    }

    /// All records before `next` are done.
    pub fn advance(&mut self, next: i64) {
        (self.next, self.stall, self.last_record) = (Some(next), None, Instant::now());
    }

    /// It is read again from `next`, after a while.
    pub fn close(&mut self, feed: &mut Feed, pause: Duration) {
        if self.closed_until.replace(Instant::now() + pause).is_none() {
            feed.unassign(&self.topic, self.index);
        }
    }

    pub fn note_stall(&mut self, running: &Running, why: String) {
        if self.stall.as_ref() != Some(&why) {
            warn!(
                topology = running.name(),
                topic = self.topic,
                partition = self.index,
                "a partition is stalled: {why}"
            );
        }
        self.stall = Some(why);
    }

    fn config<'r>(&self, running: &'r Running) -> Option<&'r SourceConfig> {
        let plan = &running.setup.plan;
        plan.config.nodes[plan.sources[self.source?].node].source()
    }

    fn open(&mut self, feed: &mut Feed, running: &Running) -> KafkaResult<()> {
        let (start, end) = feed.client.fetch_watermarks(&self.topic, self.index, OFFSETS_TIMEOUT)?;
        let is_added = running.setup.manifest.partitions.get(&self.topic).is_some_and(|count| self.index >= *count);
        let starts_at_end = self.config(running).is_some_and(|source| source.starts_at_end) && !is_added;
        let mut next = self.next.unwrap_or(match self.source {
            None => 0,
            Some(_) if starts_at_end => end,
            Some(_) => start,
        });
        self.shrunk_to = self.shrunk_to.or((next > end).then_some(end));
        let has_other_records = self.is_made_again || self.shrunk_to.is_some();
        if next < start || has_other_records {
            let gap = match self.shrunk_to {
                None if self.is_made_again => format!("offset {next} is due, but the topic was deleted and made again"),
                None => format!("offsets {next} to {} were deleted before they were read", start - 1),
                Some(end) => format!("offset {next} is due, but the partition ends at {end}"),
            };
            let skips = running.setup.plan.config.skips_gaps && self.source.is_some();
            let why = format!(
                "{gap}; {}",
                if self.source.is_some() {
                    "on_offset_gap = \"earliest\" goes on from its start"
                } else {
                    "the state is incomplete"
                }
            );
            if self.stall.as_ref() != Some(&why) {
                running.shared.metrics.topology_gaps.with_label_values(&[running.name()]).inc();
            }
            if !skips {
                self.note_stall(running, why);
                self.closed_until = Some(Instant::now() + RETRY_LATER);
                return Ok(());
            }
            warn!(
                topology = running.name(),
                topic = self.topic,
                partition = self.index,
                "{gap}; going on from offset {start}"
            );
            next = start;
            // The topic that is there now is read from its start, whichever it is.
            (self.topic_id, self.is_made_again) = (None, false);
        }
        feed.assign(&self.topic, self.index, next)?;
        (self.next, self.shrunk_to, self.closed_until) = (Some(next), None, None);
        Ok(())
    }

    /// Stops reading it while it is more than `allowance` beyond the `horizon`.
    fn hold_if_ahead(&mut self, feed: &mut Feed, running: &Running, horizon: i64, allowance: usize) {
        if self.lead.beyond(horizon) <= allowance {
            if self.held_since.take().is_some() {
                self.stall = None;
            }
            return;
        }
        self.close(feed, Duration::ZERO);
        if self.held_since.get_or_insert_with(Instant::now).elapsed() > HELD_QUIETLY {
            self.note_stall(
                running,
                "it is far ahead in event time, and waits for the other inputs of a join".to_owned(),
            );
        }
    }

    pub fn lag(&self, running: &Running) -> Option<i64> {
        Some((running.ends.of(&self.topic, self.index)?.offset - self.next?).max(0))
    }

    /// Only a partition that is known to have had nothing more for its whole timeout is idle.
    fn progress(&self, running: &Running) -> Progress {
        let quiet_from = self.config(running).map(|source| self.last_record + source.idle_timeout);
        let shows_idle = |end: &End| {
            Some(end.asked_at) >= quiet_from && end.asked_at.elapsed() < END_HOLDS && self.next >= Some(end.offset)
        };
        let end = running.ends.of(&self.topic, self.index).filter(|end| self.is_open() && shows_idle(end));
        let as_of = now() - end.map_or(0, |end| end.asked_at.elapsed().as_millis() as i64);
        Progress { time: self.stream_time, is_idle: end.is_some(), as_of }
    }
}

pub struct Inputs {
    slot: usize,
    pub partitions: Vec<Partition>,
}

impl Inputs {
    pub fn load(running: &Running, slot: usize, store: &Store) -> Read<Self> {
        let shuffle = running
            .setup
            .plan
            .has_shuffle()
            .then(|| Partition::load(None, &running.setup.names.shuffle, slot as i32, store));
        // A member that has held no slot has not seen partitions being added. A watermark without them would make their rows late.
        for (topic, index) in store.from(&[store::POSITION]).map_while(|(key, _)| Position::place(key)) {
            running.ends.note_count(topic, index.saturating_add(1));
        }
        let mut inputs = Self { slot, partitions: Vec::from_iter(shuffle.transpose()?) };
        inputs.add_new(running, store)?;
        Ok(inputs)
    }

    /// Topics can be given more partitions.
    pub fn add_new(&mut self, running: &Running, store: &Store) -> Read<()> {
        for (source, plan) in running.setup.plan.sources.iter().enumerate() {
            let known = self.partitions.iter().filter(|partition| partition.source == Some(source)).count();
            for index in (self.slot as i32..running.ends.partitions(&plan.topic))
                .step_by(running.setup.manifest.slots)
                .skip(known)
            {
                self.partitions.push(Partition::load(Some(source), &plan.topic, index, store)?);
            }
        }
        Ok(())
    }

    /// Together, the partitions that feed joins may be ahead of their sources' `horizon` by half of `max_state`.
    pub fn hold_those_ahead(&mut self, feed: &mut Feed, running: &Running, horizon: impl Fn(usize) -> Option<i64>) {
        let plan = &running.setup.plan;
        let joined = (0..plan.sources.len()).filter_map(|source| Some((source, horizon(source)?)));
        let count: i32 = joined.clone().map(|(source, _)| running.ends.partitions(&plan.sources[source].topic)).sum();
        let allowance = plan.config.max_state / 2 / count.max(1) as usize;
        for (source, horizon) in joined {
            for partition in self.partitions.iter_mut().filter(|partition| partition.source == Some(source)) {
                partition.hold_if_ahead(feed, running, horizon, allowance);
            }
        }
    }

    pub fn close_sources(&mut self, feed: &mut Feed) {
        let sources = self.partitions.iter_mut().filter(|partition| partition.source.is_some() && partition.is_open());
        sources.for_each(|partition| partition.close(feed, Duration::ZERO));
    }

    /// Assigns those whose pause is over, as far as their brokers answer.
    pub fn open_due(&mut self, feed: &mut Feed, running: &Running, holds_sources: bool) {
        let started = Instant::now();
        let is_due = |partition: &&mut Partition| {
            let is_held = partition.held_since.is_some() || holds_sources && partition.source.is_some();
            !is_held && partition.closed_until.is_some_and(|until| until <= started)
        };
        let mut due: Vec<_> = self.partitions.iter_mut().filter(is_due).collect();
        due.sort_by_key(|partition| partition.closed_until);
        for partition in due.into_iter().take_while(|_| started.elapsed() < OFFSETS_TIMEOUT) {
            if let Err(cause) = partition.open(feed, running) {
                partition.note_stall(running, format!("it cannot be read: {cause}"));
                partition.closed_until = Some(Instant::now() + RETRY_SOON);
                learn_partitions(&feed.client, &partition.topic, &cause);
            } else if partition.stall.as_ref().is_some_and(|why| why.starts_with("it cannot be read")) {
                partition.stall = None;
            }
        }
    }

    /// Puts the positions into the store.
    pub fn save(&self, store: &mut Store) {
        for partition in &self.partitions {
            if let Some(next) = partition.next {
                let Partition { stream_time, shrunk_to, topic_id, .. } = *partition;
                let position = Position { next, stream_time, shrunk_to, topic_id };
                store.put(&Position::key(&partition.topic, partition.index), Some(&position.encoded()));
            }
        }
    }

    pub fn knows_all_offsets(&self) -> bool {
        self.partitions.iter().all(|partition| partition.next.is_some())
    }

    /// The topic, the partition and the next offset of each source partition.
    pub fn offsets(&self) -> Vec<(String, i32, i64)> {
        let sources = self.partitions.iter().filter(|partition| partition.source.is_some());
        sources.filter_map(|partition| Some((partition.topic.clone(), partition.index, partition.next?))).collect()
    }

    /// For each of the plan's sources.
    pub fn progress(&self, running: &Running) -> Vec<Progress> {
        let of_source = |source| self.partitions.iter().filter(move |partition| partition.source == Some(source));
        (0..running.setup.plan.sources.len())
            .map(|source| Progress::of_all(of_source(source).map(|partition| partition.progress(running)), now()))
            .collect()
    }

    /// For tools that show lag. weir never reads these offsets.
    pub fn show_to_group(&mut self, client: &Client, repeats: bool) {
        let mut offsets = TopicPartitionList::new();
        for partition in &mut self.partitions {
            if let Some(next) =
                partition.next.filter(|next| partition.shown_to_group.replace(*next) != Some(*next) || repeats)
            {
                offsets.add_partition_offset(&partition.topic, partition.index, Offset::Offset(next)).ok();
            }
        }
        if offsets.count() > 0 {
            client.commit(&offsets, CommitMode::Async).ok();
        }
    }
}
