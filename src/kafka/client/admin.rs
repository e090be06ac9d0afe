//! Describes, creates, trims and deletes topics. Every call blocks, for a bounded time.
//!
//! librdkafka completes its futures from a thread of its own, so they need no runtime.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures_executor::block_on;
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseProducer, FutureProducer, FutureRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use tracing::{debug, info, warn};

use super::context::DebugLogContext;
use super::error::ClientError;
use super::settings::ClientSettings;
use crate::config::Config;

/// The log filter of the commands names this target, to keep warnings about durability out of their output.
const LOG_TARGET: &str = "weir::kafka::topics";

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const VISIBLE_WITHIN: Duration = Duration::from_secs(30);
const MIN_IN_SYNC: &str = "min.insync.replicas";

pub struct Admin {
    admin: AdminClient<DebugLogContext>,
    checked_for_durability: Mutex<HashSet<String>>,
}

struct TopicLayout {
    partitions: i32,
    fewest_replicas: usize,
    has_leaders: bool,
}

impl Admin {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut client = ClientSettings::new(config, &[("reconnect.backoff.max.ms", "1000")]).0;
        // Nothing reads an admin client's log queue, which would grow throughout an outage.
        client.set("allow.auto.create.topics", "false").set_log_level(RDKafkaLogLevel::Critical);
        let admin = client.create_with_context(DebugLogContext).context("cannot make a Kafka admin client")?;
        Ok(Self { admin, checked_for_durability: Mutex::default() })
    }

    /// Returns the topic's partition count, or `None` if it does not exist.
    pub fn partition_count(&self, topic: &str) -> anyhow::Result<Option<i32>> {
        Ok(self.layout(topic)?.map(|layout| layout.partitions))
    }

    /// Creates the topic if it is absent, and waits until every partition has a leader.
    /// Returns its partition count, and whether this call created it.
    pub fn ensure_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) -> anyhow::Result<(i32, bool)> {
        let mut layout = self.layout(topic)?;
        let created = layout.is_none() && self.create(topic, partitions, settings)?;
        let deadline = Instant::now() + VISIBLE_WITHIN;
        loop {
            if let Some(layout) = layout.filter(|layout| layout.has_leaders) {
                self.check_durability(topic, &layout);
                return Ok((layout.partitions, created));
            }
            if Instant::now() >= deadline {
                bail!("topic {topic} still has partitions without a leader after {VISIBLE_WITHIN:?}");
            }
            thread::sleep(Duration::from_millis(50));
            layout = self.layout(topic)?;
        }
    }

    /// Returns one of the topic's settings. It is also `None` if the topic is absent or weir may not describe it, as
    /// rdkafka does not tell these apart.
    pub fn topic_setting(&self, topic: &str, name: &str) -> anyhow::Result<Option<String>> {
        let failed = || format!("cannot read the settings of topic {topic}");
        let results = block_on(self.admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options()));
        let resource = results.with_context(failed)?.pop().transpose().with_context(failed)?;
        Ok(resource.and_then(|resource| resource.entries.into_iter().find(|entry| entry.name == name)?.value))
    }

    pub fn delete_records_before(&self, topic: &str, partition: i32, offset: i64) -> anyhow::Result<()> {
        let failed = || format!("cannot delete the records before offset {offset} of {topic}, partition {partition}");
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, Offset::Offset(offset)).with_context(failed)?;
        let results = block_on(self.admin.delete_records(&offsets, &options())).with_context(failed)?;
        for result in results.elements() {
            result.error().with_context(failed)?;
        }
        Ok(())
    }

    /// Deletes a topic, and waits until it is gone. One that is absent already is no error.
    pub fn delete_topic(&self, topic: &str) -> anyhow::Result<()> {
        let failed = || format!("cannot delete topic {topic}");
        match block_on(self.admin.delete_topics(&[topic], &options())).with_context(failed)?.pop() {
            Some(Ok(_) | Err((_, RDKafkaErrorCode::UnknownTopicOrPartition))) | None => {}
            Some(Err((_, code))) => return Err(code).with_context(failed),
        }
        let deadline = Instant::now() + VISIBLE_WITHIN;
        while self.layout(topic)?.is_some() {
            if Instant::now() >= deadline {
                bail!("topic {topic} is still there {VISIBLE_WITHIN:?} after it was deleted, or has been made again");
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// Deletes a consumer group. One that is absent already is no error.
    pub fn delete_group(&self, group: &str) -> anyhow::Result<()> {
        let failed = || format!("cannot delete group {group}");
        match block_on(self.admin.delete_groups(&[group], &options())).with_context(failed)?.pop() {
            Some(Ok(_) | Err((_, RDKafkaErrorCode::GroupIdNotFound))) | None => Ok(()),
            Some(Err((_, code))) => Err(code).with_context(failed),
        }
    }

    /// Returns the names of all topics that weir may describe.
    pub fn topic_names(&self) -> anyhow::Result<Vec<String>> {
        let metadata = self.admin.inner().fetch_metadata(None, REQUEST_TIMEOUT).context("cannot list the topics")?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    fn layout(&self, topic: &str) -> anyhow::Result<Option<TopicLayout>> {
        let failed = || format!("cannot look up topic {topic}");
        let metadata = self.admin.inner().fetch_metadata(Some(topic), REQUEST_TIMEOUT).with_context(failed)?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        let partitions = found.partitions();
        match found.error().map(RDKafkaErrorCode::from) {
            Some(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic) => Ok(None),
            None | Some(RDKafkaErrorCode::LeaderNotAvailable) => Ok((!partitions.is_empty()).then(|| TopicLayout {
                partitions: partitions.len() as i32,
                fewest_replicas: partitions.iter().map(|partition| partition.replicas().len()).min().unwrap_or(0),
                has_leaders: partitions.iter().all(|partition| partition.leader() >= 0),
            })),
            Some(code) => Err(code).with_context(failed),
        }
    }

    /// Creates a topic. Returns false if another member has created it first.
    fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) -> anyhow::Result<bool> {
        let failed = || format!("cannot create topic {topic}");
        // Metadata leaves out a broker that is restarting, so the controller decides which replication fits.
        let mut replication = 3;
        loop {
            let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(replication));
            new.config = settings.to_vec();
            if replication == 3 && settings.iter().all(|(name, _)| *name != MIN_IN_SYNC) {
                new.config.push((MIN_IN_SYNC, "2"));
            }
            match block_on(self.admin.create_topics([&new], &options())).with_context(failed)?.pop() {
                Some(Ok(_)) => {
                    info!(target: LOG_TARGET, topic, partitions, replication, "created a topic");
                    return Ok(true);
                }
                Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) | None => return Ok(false),
                Some(Err((_, RDKafkaErrorCode::InvalidReplicationFactor))) if replication > 1 => replication -= 1,
                Some(Err((_, code))) => return Err(code).with_context(failed),
            }
        }
    }

    fn check_durability(&self, topic: &str, layout: &TopicLayout) {
        if !self.checked_for_durability.lock().insert(topic.to_owned()) {
            return;
        }
        if layout.fewest_replicas < 2 {
            return warn!(target: LOG_TARGET, "topic {topic} cannot survive the loss of a broker: it has only one replica");
        }
        match self.topic_setting(topic, MIN_IN_SYNC) {
            Ok(Some(value)) if value == "1" => {
                warn!(target: LOG_TARGET, "topic {topic} cannot survive the loss of a broker: its {MIN_IN_SYNC} is 1");
            }
            Ok(_) => {}
            Err(cause) => debug!(target: LOG_TARGET, "{cause:#}"),
        }
    }
}

/// Writes one record to a topic's first partition, outside any transaction, and waits until it is stored.
pub fn append(config: &Config, topic: &str, value: &[u8]) -> anyhow::Result<()> {
    let mut client = ClientSettings::new(config, &[("linger.ms", "0")]).0;
    client.set("acks", "all").set("message.timeout.ms", "5000").set("allow.auto.create.topics", "false");
    let producer: FutureProducer<_> = client.create_with_context(DebugLogContext)?;
    // Finds the leader now, which librdkafka may leave to a timer.
    producer.client().fetch_metadata(Some(topic), REQUEST_TIMEOUT / 2)?;
    let record = FutureRecord::<(), _>::to(topic).partition(0).payload(value);
    let delivery = producer.send_result(record).map_err(|(error, _)| error)?;
    block_on(delivery)?.map_err(|(error, _)| error)?;
    Ok(())
}

/// Returns the names of all topics that weir may describe, through a client that logs why a connection fails.
pub fn list_topics(config: &Config, timeout: Duration) -> Result<Vec<String>, ClientError> {
    let producer: BaseProducer = ClientSettings::new(config, &[]).0.create().map_err(ClientError)?;
    let metadata = producer.client().fetch_metadata(None, timeout).map_err(ClientError)?;
    Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT / 2))
}
