//! Writes new keys and erasures to a key topic.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::format::{erased_batch, filler_batch, wrapped_batch};
use crate::clock::now;
use crate::config::Config;
use crate::kafka::Connector;
use crate::kafka::rpc::{ClusterClient, ErrorCode, NewTopic};
use crate::kms::envelope::{Salt, Sealer};
use crate::kms::{self, KeyError, KeyId, Keyring, Person, PersonKey};
use crate::metrics::Metrics;
use crate::wire::batch::Batch;

/// Six hours, which is the least that some hosted services allow.
const COMPACTION_LAG_MS: &str = "21600000";

/// The settings that say how old a segment gets before a write starts the next.
const ROLL_SETTINGS: [&str; 2] = ["segment.ms", "max.compaction.lag.ms"];

/// How long a write waits for the reader, before and after.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// How long the topic's leader and settings are remembered.
const DESCRIBE_AFTER: Duration = Duration::from_secs(60);

/// The timestamps that the reader has seen, in Unix milliseconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Timeline {
    last_record: i64,
    last_erasure: Option<i64>,
}

impl Timeline {
    pub fn note(&mut self, timestamp: i64, is_erasure: bool) {
        self.last_record = self.last_record.max(timestamp);
        if is_erasure {
            self.last_erasure = self.last_erasure.max(Some(timestamp));
        }
    }
}

/// A key topic as a broker has described it.
struct Described {
    topic: MetadataResponseTopic,
    /// The age in milliseconds at which a write rolls a segment.
    roll_after: i64,
    at: Instant,
}

pub struct KeyWriter {
    keyring: Arc<Keyring>,
    cluster: ClusterClient,
    topic: String,
    described: Option<Described>,
    metrics: Metrics,
    max_memory: usize,
}

impl KeyWriter {
    pub fn new(config: &Config, connector: &Connector, metrics: &Metrics, keyring: Arc<Keyring>, topic: &str) -> Self {
        Self {
            keyring,
            cluster: ClusterClient::new(config, connector),
            topic: topic.to_owned(),
            described: None,
            metrics: metrics.clone(),
            max_memory: config.limits.key_memory,
        }
    }

    /// Gives each of these people a key, and returns once the reader has them all.
    ///
    /// A key is sent once and never again, so no copy of it can come behind its erasure. If its fate is unknown, the next
    /// attempt makes another. No record is encrypted with a key before it has been read back from the topic.
    pub(super) async fn store_keys_of(&mut self, wanted: &[Person]) -> Result<()> {
        const UNREAD: &str = "weir has not read it to its end";
        let people = &self.keyring.clone().people;
        if people.current().is_none() {
            self.create_if_absent().await?;
        }
        timeout(READ_TIMEOUT, people.until_current(|_| true)).await.context(UNREAD)?;
        let keys: Vec<_> = {
            let table = people.table.read();
            let lacking = wanted.iter().filter(|person| table.current(**person).is_none());
            let keys: Vec<_> = lacking.map(|person| PersonKey::generate(*person)).collect::<Result<_, _>>()?;
            // The table grows in steps, and a weir that starts later must still hold it.
            let is_full = table.memory_size() > self.max_memory / 3 * 2;
            ensure!(keys.is_empty() || !is_full, "its keys take two thirds of limits.key_memory; raise that");
            keys
        };
        let Some(last) = keys.last() else { return Ok(()) };
        let batch = wrapped_batch(&keys, &mut self.sealer().await?)?;
        self.append(batch).await?;
        timeout(READ_TIMEOUT, people.until_current(|table| table.get(&last.id).is_some())).await.context(UNREAD)
    }

    /// Replaces keys by the records of their erasure.
    pub async fn erase(&mut self, ids: &[KeyId]) -> Result<()> {
        self.append(erased_batch(ids)?).await
    }

    /// Writes a filler if the last erasure is old, and still in the active segment. A broker compacts only the segments
    /// before that one, and starts a new one only on a write.
    pub(super) async fn roll_if_due(&mut self, Timeline { last_record, last_erasure }: Timeline) {
        let Some(erased_at) = last_erasure else { return };
        let roll = async {
            let due = erased_at.saturating_add(self.describe().await?.roll_after);
            if last_record <= due && due < now() { self.append(filler_batch()?).await } else { Ok(()) }
        };
        // A weir that only decrypts may have no right to write.
        if let Err(cause) = roll.await {
            debug!(topic = self.topic, "cannot roll the key topic's segment: {cause:#}");
        }
    }

    async fn append(&mut self, batch: Batch) -> Result<()> {
        let topic = self.describe().await?.topic.clone();
        self.cluster.append(&topic, batch).await.map(drop).inspect_err(|_| self.described = None)
    }

    async fn sealer(&mut self) -> Result<Sealer> {
        let mut salt = Salt::default();
        getrandom::fill(&mut salt)?;
        loop {
            match self.keyring.sealer(salt) {
                Ok(sealer) => return Ok(sealer),
                Err(KeyError::Unknown) => bail!("there is no key to wrap its keys with"),
                Err(KeyError::Waiting(lookup)) => {
                    ensure!(kms::resolve(&[lookup], &self.metrics, false).await, "the key service gives no data key");
                }
            }
        }
    }

    async fn describe(&mut self) -> Result<&Described> {
        if let Some(described) = self.described.take().filter(|it| it.at.elapsed() < DESCRIBE_AFTER) {
            return Ok(self.described.insert(described));
        }
        let topic = self.cluster.topic(&self.topic).await?;
        let settings = self.cluster.topic_settings(&self.topic).await?;
        let settings =
            settings.context("weir's own login needs DESCRIBE_CONFIGS on it, to know that it keeps its keys")?;
        ensure!(
            settings.get("cleanup.policy").is_some_and(|policy| policy == "compact"),
            "its cleanup.policy must be `compact`, or retention would delete keys"
        );
        let roll_after = ROLL_SETTINGS.iter().filter_map(|name| settings.get(*name)?.parse().ok()).min();
        Ok(self.described.insert(Described { topic, roll_after: roll_after.unwrap_or(i64::MAX), at: Instant::now() }))
    }

    async fn create_if_absent(&mut self) -> Result<()> {
        match self.cluster.topic(&self.topic).await {
            Err(cause) if ErrorCode::is(&cause, ResponseError::UnknownTopicOrPartition) => {}
            other => return other.map(drop),
        }
        // Metadata leaves out a broker that is restarting, so the controller decides which replication fits.
        for replication in [3, 2, 1] {
            let settings = [
                ("cleanup.policy", "compact"),
                ("min.insync.replicas", if replication == 3 { "2" } else { "1" }),
                ("segment.ms", COMPACTION_LAG_MS),
                ("max.compaction.lag.ms", COMPACTION_LAG_MS),
            ];
            let topic = NewTopic { name: &self.topic, partitions: 1, replication, settings: &settings };
            match self.cluster.create_topic(&topic).await {
                Err(cause) if replication > 1 && ErrorCode::is(&cause, ResponseError::InvalidReplicationFactor) => {
                    continue;
                }
                result => result.context("it cannot be created")?,
            }
            if replication < 3 {
                warn!(topic = self.topic, replication, "the key topic may not survive the loss of a broker");
            }
            break;
        }
        Ok(())
    }
}
