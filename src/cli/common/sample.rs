//! Reads some records at the ends of a topic. It joins no group and commits nothing.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::config::{Config, KafkaConfig};
use crate::engine::record::OwnedRecord;
use crate::kafka::{ClientError, ClientErrorKind, ClientSettings, Connector, ConsumedRecord, Consumer, Offset};
use crate::wire::record::Record;

/// The longest wait for any one response of the cluster.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The choice of records to read.
pub struct Sampler<'a> {
    pub topic: &'a str,
    pub limit: u32,
    pub from_beginning: bool,
    /// The partition to read, or `None` for all.
    pub partition: Option<i32>,
}

/// The topic exists, but the brokers gave none of its records, as when the principal may not read it.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the topic {topic}: {cause}")]
pub struct FetchError {
    topic: String,
    cause: String,
}

pub struct SampledRecord {
    pub partition: i32,
    pub offset: i64,
    pub record: OwnedRecord,
}

impl SampledRecord {
    pub fn new(consumed: &ConsumedRecord) -> Self {
        let partition = consumed.partition();
        let offset = consumed.offset();
        let mut headers = consumed.headers();
        for _ in headers.extract_if(.., |(name, _)| str::from_utf8(name).is_err()) {
            eprintln!("note: a header at {partition}:{offset} is left out, as its name is not UTF-8");
        }
        let record = Record { key: consumed.key(), value: consumed.value(), ..Record::default() };
        Self { partition, offset, record: OwnedRecord::new(record, Some(consumed.timestamp())).with_headers(&headers) }
    }
}

/// Checks that a bootstrap server can be reached. librdkafka would retry a refused connection, certificate or
/// authentication, and never say which it was.
pub async fn reach(kafka: &KafkaConfig) -> Result<()> {
    let connector = Connector::new(kafka)?;
    let mut reached = Ok(());
    for server in kafka.bootstrap_servers.iter().filter(|_| !kafka.is_secured_by_properties()) {
        reached = connector.connect(server).await.map(drop).with_context(|| format!("cannot connect to {server}"));
        if reached.is_ok() {
            break;
        }
    }
    reached
}

/// Reads up to `limit` records at each end of a topic, and returns them with the newest first.
pub async fn both_ends(topic: &str, limit: u32, config: &Config) -> Result<Vec<SampledRecord>> {
    let sampler = Sampler { topic, limit, from_beginning: false, partition: None };
    let mut records = sampler.sample(config).await?;
    if records.len() == limit as usize {
        records.extend(Sampler { from_beginning: true, ..sampler }.sample(config).await?);
    }
    records.sort_by_key(|sampled| std::cmp::Reverse((sampled.record.timestamp, sampled.offset, sampled.partition)));
    records.dedup_by_key(|sampled| (sampled.offset, sampled.partition));
    Ok(records)
}

impl Sampler<'_> {
    /// Reads the records, and returns them in the order of partition and offset.
    pub async fn sample(&self, config: &Config) -> Result<Vec<SampledRecord>> {
        reach(&config.kafka).await?;
        tokio::task::block_in_place(|| self.consume(config))
    }

    fn consume(&self, config: &Config) -> Result<Vec<SampledRecord>> {
        let mut settings = ClientSettings::new(config, &[("fetch.wait.max.ms", "10")]);
        settings.set("group.id", format!("{}-preview", config.namespace)).set("enable.auto.commit", "false");
        settings.set("allow.auto.create.topics", "false").set("auto.offset.reset", "earliest");
        settings.set("isolation.level", "read_committed").set("enable.partition.eof", "true");
        let consumer = Consumer::new(&settings)?;
        let extents = self.extents(&consumer).with_context(|| format!("cannot read the topic {}", self.topic))?;
        // Transaction markers and compaction leave offsets that hold no record.
        let mut width = i64::from(self.limit) * 2;
        loop {
            let windows = extents.iter().map(|(partition, all)| (*partition, self.window(all, width))).collect();
            let is_all = windows == extents;
            let sampled = self.read(&consumer, windows)?;
            if is_all || sampled.len() == self.limit as usize {
                return Ok(sampled);
            }
            width = width.saturating_mul(8);
        }
    }

    /// Returns up to `width` offsets at the sampled end of a partition.
    fn window(&self, &Range { start, end }: &Range<i64>, width: i64) -> Range<i64> {
        if self.from_beginning {
            start..end.min(start.saturating_add(width))
        } else {
            start.max(end.saturating_sub(width))..end
        }
    }

    /// Returns the offsets of each partition that has any.
    fn extents(&self, consumer: &Consumer) -> Result<BTreeMap<i32, Range<i64>>> {
        let topic = consumer.topic_metadata(self.topic, TIMEOUT)?.context("it does not exist")?;
        match topic.error {
            Some(error) if error.is_unknown_topic() => bail!("it does not exist"),
            Some(error) => bail!(error),
            None => {}
        }
        let count = topic.partition_count;
        ensure!(self.partition.is_none_or(|partition| partition < count), "it has only {count} partition(s)");
        let mut extents = BTreeMap::new();
        for partition in self.partition.map_or(0..count, |only| only..only + 1) {
            let offsets = consumer.watermarks(self.topic, partition, TIMEOUT)?;
            if !offsets.is_empty() {
                extents.insert(partition, offsets);
            }
        }
        Ok(extents)
    }

    fn read(&self, consumer: &Consumer, mut windows: BTreeMap<i32, Range<i64>>) -> Result<Vec<SampledRecord>> {
        let partitions: Vec<_> = windows.keys().copied().collect();
        consumer
            .assign(self.topic, windows.iter().map(|(partition, window)| (*partition, Offset::At(window.start))))?;
        let mut kept = VecDeque::new();
        let mut progressed_at = Instant::now();
        let mut last_error = None;
        while !windows.is_empty() {
            let finished = match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(record)) => {
                    let Some(window) = windows.get(&record.partition()) else { continue };
                    if record.offset() < window.end {
                        self.keep(&mut kept, SampledRecord::new(&record));
                    }
                    (record.offset() + 1 >= window.end).then_some(record.partition())
                }
                other => {
                    let error = other.and_then(Result::err);
                    // librdkafka gets over most errors by itself, and one about the group does not matter.
                    let Some(ClientErrorKind::EndOfPartition(partition)) = error.as_ref().map(ClientError::kind) else {
                        last_error = error.or(last_error);
                        if progressed_at.elapsed() >= TIMEOUT {
                            let cause =
                                last_error.map_or("the brokers do not answer".to_owned(), |error| error.to_string());
                            bail!(FetchError { topic: self.topic.to_owned(), cause });
                        }
                        continue;
                    };
                    Some(partition)
                }
            };
            progressed_at = Instant::now();
            if let Some(partition) = finished
                && windows.remove(&partition).is_some()
            {
                consumer.pause(self.topic, partition)?;
            }
        }
        consumer.resume(self.topic, partitions)?;
        consumer.unassign()?;
        let mut kept = Vec::from(kept);
        kept.sort_by_key(|sampled| (sampled.partition, sampled.offset));
        Ok(kept)
    }

    /// Adds a record, and keeps only the earliest or the latest records by their timestamps.
    fn keep(&self, kept: &mut VecDeque<SampledRecord>, new: SampledRecord) {
        let order = |sampled: &SampledRecord| (sampled.record.timestamp, sampled.offset, sampled.partition);
        kept.insert(kept.partition_point(|other| order(other) < order(&new)), new);
        if kept.len() > self.limit as usize {
            if self.from_beginning {
                kept.pop_back()
            } else {
                kept.pop_front()
            };
        }
    }
}
