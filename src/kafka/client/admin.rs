//! Describes, creates, trims and deletes topics. Every call blocks, for a bounded time.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures_executor::block_on;
use parking_lot::Mutex;
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tracing::{debug, info, warn};

use super::admin_client;
use super::admin_requests::{AdminRequests, Creation, REQUEST_TIMEOUT, TopicLayout};
use super::context::DebugLogContext;
use super::error::ClientError;
use super::own_admin::OwnAdmin;
use super::settings::ClientSettings;
use crate::config::Config;

/// The log filter of the commands names this target, to keep warnings about durability out of their output.
const LOG_TARGET: &str = "weir::kafka::topics";

const VISIBLE_WITHIN: Duration = Duration::from_secs(30);
const MIN_IN_SYNC: &str = "min.insync.replicas";

pub struct Admin {
    requests: Box<dyn AdminRequests>,
    checked_for_durability: Mutex<HashSet<String>>,
}

impl Admin {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let failed = "cannot make a Kafka admin client";
        let requests: Box<dyn AdminRequests> = match config.kafka.workload_identity() {
            Some(_) => Box::new(OwnAdmin::new(config).context(failed)?),
            None => Box::new(admin_client::new(config).context(failed)?),
        };
        Ok(Self { requests, checked_for_durability: Mutex::default() })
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
        self.requests.topic_setting(topic, name).with_context(|| format!("cannot read the settings of topic {topic}"))
    }

    pub fn delete_records_before(&self, topic: &str, partition: i32, offset: i64) -> anyhow::Result<()> {
        let failed = || format!("cannot delete the records before offset {offset} of {topic}, partition {partition}");
        self.requests.delete_records_before(topic, partition, offset).with_context(failed)
    }

    /// Deletes a topic, and waits until it is gone. One that is absent already is no error.
    pub fn delete_topic(&self, topic: &str) -> anyhow::Result<()> {
        self.requests.delete_topic(topic).with_context(|| format!("cannot delete topic {topic}"))?;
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
        self.requests.delete_group(group).with_context(|| format!("cannot delete group {group}"))
    }

    /// Returns the names of all topics that weir may describe.
    pub fn topic_names(&self) -> anyhow::Result<Vec<String>> {
        self.requests.topic_names().context("cannot list the topics")
    }

    fn layout(&self, topic: &str) -> anyhow::Result<Option<TopicLayout>> {
        self.requests.layout(topic).with_context(|| format!("cannot look up topic {topic}"))
    }

    /// Creates a topic. Returns false if another member has created it first.
    fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) -> anyhow::Result<bool> {
        let failed = || format!("cannot create topic {topic}");
        // Metadata leaves out a broker that is restarting, so the controller decides which replication fits.
        for replication in [3, 2, 1] {
            let mut own = settings.to_vec();
            if replication == 3 && settings.iter().all(|(name, _)| *name != MIN_IN_SYNC) {
                own.push((MIN_IN_SYNC, "2"));
            }
            match self.requests.create_topic(topic, partitions, replication, &own).with_context(failed)? {
                Creation::Created => {
                    info!(target: LOG_TARGET, topic, partitions, replication, "created a topic");
                    return Ok(true);
                }
                Creation::Exists => return Ok(false),
                Creation::TooFewBrokers => {}
            }
        }
        bail!("{}: the cluster refuses 3, 2 and 1 as its replication factor", failed())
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
    let mut client = ClientSettings::new(config, &[("linger.ms", "0")]);
    client.set("acks", "all").set("message.timeout.ms", "5000").set("allow.auto.create.topics", "false");
    let producer: FutureProducer<_> = client.create(DebugLogContext)?;
    // Finds the leader now, which librdkafka may leave to a timer.
    producer.client().fetch_metadata(Some(topic), REQUEST_TIMEOUT / 2)?;
    let record = FutureRecord::<(), _>::to(topic).partition(0).payload(value);
    let delivery = producer.send_result(record).map_err(|(error, _)| error)?;
    block_on(delivery)?.map_err(|(error, _)| error)?;
    Ok(())
}

/// Returns the names of all topics that weir may describe, through a client that logs why a connection fails.
pub fn list_topics(config: &Config, timeout: Duration) -> Result<Vec<String>, ClientError> {
    // This kind of producer polls itself, and so gets a token if it needs one.
    let producer: FutureProducer<_> =
        ClientSettings::new(config, &[]).create(DefaultClientContext).map_err(ClientError)?;
    let metadata = producer.client().fetch_metadata(None, timeout).map_err(ClientError)?;
    Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
}
