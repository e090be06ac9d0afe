//! Reads a whole topic and goes on with it, for a copy in memory that must be known to be current.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::client::{ClusterClient, ErrorCode};
use crate::wire::aborted::{AbortedTransaction, AbortedTransactions};
use crate::wire::batch::{Batch, BatchError};
use crate::wire::code;
use crate::wire::record::Record;

/// How soon a new partition is seen, and on brokers that fetch by name, a topic that is made again.
const METADATA_EVERY: Duration = Duration::from_secs(1);

/// After a longer outage, compaction may have removed tombstones that the copy has not seen.
const MAX_OUTAGE: Duration = Duration::from_secs(3600);

const MAX_BYTES: i32 = 4 << 20;
const READ_COMMITTED: i8 = 1;

/// What a follower reads.
pub struct Following {
    pub topic: String,
    /// How long a broker holds a fetch for which it has no records. A copy is at most twice this much out of date.
    pub max_wait: Duration,
    pub max_decompressed: usize,
}

pub struct Follower {
    cluster: ClusterClient,
    following: Following,
    /// The topic's metadata, and when it came.
    metadata: Option<(MetadataResponseTopic, Instant)>,
    /// The id of the topic that `positions` are in, unless the next poll is to start anew.
    topic_id: Option<Uuid>,
    positions: BTreeMap<i32, i64>,
    is_behind: bool,
    polled_at: Instant,
}

/// The result of one poll.
pub struct Polled {
    /// Whether these are the topic's first records, so that the copy must be emptied before it takes them.
    pub starts_anew: bool,
    /// A time by which nothing was committed that the copy lacks once it has these records.
    pub current_as_of: Option<Instant>,
    /// Each committed batch, with its partition and the first offset that is new.
    batches: Vec<(i32, i64, Batch)>,
    max_decompressed: usize,
}

/// A record, and where it lies.
pub struct LogRecord<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub record: Record<'a>,
}

impl Polled {
    /// Calls `visit` with each record, in the order of its partition.
    pub fn each_record(&self, mut visit: impl FnMut(LogRecord) -> Result<()>) -> Result<()> {
        for &(partition, from, ref batch) in &self.batches {
            let header = &batch.header;
            let unreadable = || format!("partition {partition} cannot be read at offset {}", header.base_offset);
            let records = batch.records(self.max_decompressed).with_context(unreadable)?;
            let mut at = 0;
            for _ in 0..header.records_count {
                let record = Record::read(&records, &mut at).with_context(unreadable)?;
                let offset = header.offset_at(record.offset_delta);
                if offset >= from {
                    visit(LogRecord { offset, timestamp: header.timestamp_of(&record), record })?;
                }
            }
        }
        Ok(())
    }

    /// Adds a partition's committed batches, and returns the offset to fetch next.
    fn add(&mut self, partition: &PartitionData, from: i64) -> Result<i64> {
        let aborted = partition.aborted_transactions.iter().flatten();
        let aborted =
            aborted.map(|it| AbortedTransaction { producer_id: it.producer_id.0, first_offset: it.first_offset });
        let mut aborted = AbortedTransactions::new(&Vec::from_iter(aborted));
        let mut records = partition.records.clone().unwrap_or_default();
        let mut next = from;
        loop {
            let batch = match Batch::split_off(&mut records) {
                Err(BatchError::CutOff) => return Ok(next),
                batch => batch.with_context(|| format!("partition {} has a bad batch", partition.partition_index))?,
            };
            next = next.max(batch.header.last_offset().saturating_add(1));
            if !aborted.covers(&batch) && !batch.header.is_control() {
                self.batches.push((partition.partition_index, from, batch));
            }
        }
    }
}

impl Follower {
    pub fn new(cluster: ClusterClient, following: Following) -> Self {
        Self {
            cluster,
            following,
            metadata: None,
            topic_id: None,
            positions: BTreeMap::new(),
            is_behind: true,
            polled_at: Instant::now(),
        }
    }

    /// Has the next poll start from the topic's first records.
    pub fn start_anew(&mut self) {
        self.topic_id = None;
    }

    /// Fetches from every leader once. After an error, it goes on where it was.
    pub async fn poll(&mut self) -> Result<Polled> {
        let (topic, described_at) = match self.metadata.take() {
            Some((topic, at)) if at.elapsed() < METADATA_EVERY => (topic, at),
            _ => (self.cluster.topic(&self.following.topic).await?, Instant::now()),
        };
        let starts_anew = self.topic_id != Some(topic.topic_id) || self.polled_at.elapsed() > MAX_OUTAGE;
        let mut positions = if starts_anew { BTreeMap::new() } else { self.positions.clone() };
        if positions.len() < topic.partitions.len() {
            for (partition, start) in self.cluster.start_offsets(&topic).await? {
                positions.entry(partition).or_insert(start);
            }
            self.is_behind = true;
        }

        let sent_at = Instant::now();
        let max_decompressed = self.following.max_decompressed;
        let mut polled = Polled { starts_anew, current_as_of: None, batches: Vec::new(), max_decompressed };
        let mut at_end = 0;
        for partition in self.fetch(&topic, &positions).await? {
            if partition.error_code == code::OFFSET_OUT_OF_RANGE {
                // What is gone from the log may have deleted keys.
                self.start_anew();
            }
            ErrorCode::check(partition.error_code, None)?;
            let position =
                positions.get_mut(&partition.partition_index).context("the broker gives another partition")?;
            *position = polled.add(&partition, *position)?;
            at_end += usize::from(*position >= partition.last_stable_offset);
        }
        self.is_behind = at_end < positions.len();
        polled.current_as_of = (!self.is_behind).then_some(sent_at);
        self.topic_id = Some(topic.topic_id);
        self.positions = positions;
        self.metadata = Some((topic, described_at));
        self.polled_at = sent_at;
        Ok(polled)
    }

    async fn fetch(
        &mut self,
        topic: &MetadataResponseTopic,
        positions: &BTreeMap<i32, i64>,
    ) -> Result<Vec<PartitionData>> {
        let mut by_leader: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for partition in &topic.partitions {
            let offset = positions.get(&partition.partition_index).context("a partition has no offsets")?;
            let wanted = FetchPartition::default()
                .with_partition(partition.partition_index)
                .with_current_leader_epoch(partition.leader_epoch)
                .with_fetch_offset(*offset)
                .with_partition_max_bytes(MAX_BYTES);
            by_leader.entry(partition.leader_id.0).or_default().push(wanted);
        }
        // An idle leader must not slow the reading of another's backlog.
        let max_wait = if self.is_behind { Duration::ZERO } else { self.following.max_wait };
        let mut fetches = JoinSet::new();
        for (leader, partitions) in by_leader {
            let own = FetchTopic::default().with_topic(topic.name.clone().unwrap_or_default());
            let request = FetchRequest::default()
                .with_max_wait_ms(max_wait.as_millis() as i32)
                .with_min_bytes(1)
                .with_max_bytes(MAX_BYTES)
                .with_isolation_level(READ_COMMITTED)
                .with_topics(vec![own.with_topic_id(topic.topic_id).with_partitions(partitions)]);
            let mut client = self.cluster.lend(leader)?;
            fetches.spawn(async move { (client.call(&request).await, client) });
        }
        let mut partitions = Vec::new();
        while let Some(fetched) = fetches.join_next().await {
            let (response, client) = fetched?;
            self.cluster.give_back(client);
            let response = response?;
            ErrorCode::check(response.error_code, None)?;
            ensure!(
                response.throttle_time_ms == 0 || !response.responses.is_empty(),
                "a quota holds weir's fetches back"
            );
            partitions.extend(response.responses.into_iter().flat_map(|topic| topic.partitions));
        }
        Ok(partitions)
    }
}
