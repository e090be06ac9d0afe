//! The end offsets of a topology's partitions, which tell their lag and whether they are idle.
//!
//! One thread samples them for all slots, so that no slot waits for a broker that it does not need.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::debug;

use crate::config::TopologyConfig;
use crate::kafka::{Consumer, ListedOffset, Offset};

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const COUNT_INTERVAL: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct EndOffset {
    /// The high watermark: records behind an open transaction are yet to come.
    pub offset: i64,
    pub requested_at: Instant,
}

pub struct EndOffsets {
    known: Mutex<Known>,
}

struct Known {
    partition_counts: BTreeMap<String, i32>,
    counted_at: Instant,
    by_topic: HashMap<String, HashMap<i32, EndOffset>>,
}

impl EndOffsets {
    /// Starts with the topics to sample, each with its partition count.
    pub fn new(partition_counts: BTreeMap<String, i32>) -> Self {
        Self { known: Mutex::new(Known { partition_counts, counted_at: Instant::now(), by_topic: HashMap::new() }) }
    }

    pub fn partition_count(&self, topic: &str) -> i32 {
        self.known.lock().partition_counts.get(topic).copied().unwrap_or(0)
    }

    /// Records that the topic has at least `count` partitions.
    pub fn raise_partition_count(&self, topic: &str, count: i32) {
        if let Some(known) = self.known.lock().partition_counts.get_mut(topic) {
            *known = count.max(*known);
        }
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<EndOffset> {
        self.known.lock().by_topic.get(topic)?.get(&partition).copied()
    }

    /// Lists the end offset of every partition, and from time to time counts the partitions again.
    pub fn sample(&self, config: &TopologyConfig, consumer: &Consumer) {
        if self.known.lock().counted_at.elapsed() > COUNT_INTERVAL {
            for topic in config.source_topics() {
                // The request goes through this consumer, so that it knows the partitions whose offsets it is to list.
                if let Ok(Some(metadata)) = consumer.topic_metadata(topic, TIMEOUT) {
                    self.raise_partition_count(topic, metadata.partition_count);
                }
            }
            self.known.lock().counted_at = Instant::now();
        }
        let requested_at = Instant::now();
        let counts = self.known.lock().partition_counts.clone();
        let partitions =
            counts.iter().flat_map(|(topic, count)| (0..*count).map(|partition| (topic.as_str(), partition)));
        let listed = consumer
            .list_offsets(partitions, Offset::End, TIMEOUT)
            .inspect_err(|cause| debug!(%cause, "cannot list offsets"));
        let mut known = self.known.lock();
        for ListedOffset { topic, partition, offset } in listed.unwrap_or_default() {
            if let Ok(Some(offset)) = offset {
                known.by_topic.entry(topic).or_default().insert(partition, EndOffset { offset, requested_at });
            }
        }
        drop(known);
        consumer.discard_errors();
    }
}
