//! Reads one of weir's own partitions to its end.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Offset, TopicPartitionList};

use super::inputs::{self, Client};
use crate::config::Config;
use crate::kafka::Quiet;

/// For an answer, and between two records.
const TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);

pub struct Log(pub(super) Client);

impl Log {
    /// It never joins the group.
    pub fn new(config: &Config, group: &str) -> anyhow::Result<Self> {
        let mut client = inputs::consumer_config(config, group, "read_committed");
        // Only an empty answer shows the end.
        client.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        Ok(Self(client.create_with_context(Quiet).context("cannot make a consumer")?))
    }

    /// Up to the first open transaction.
    pub fn offsets(&self, topic: &str, partition: i32) -> anyhow::Result<Range<i64>> {
        let started = Instant::now();
        loop {
            match self.0.fetch_watermarks(topic, partition, TIMEOUT) {
                Ok((start, end)) => return Ok(start..end),
                // The leader of a partition that is new or has moved may not know it yet.
                Err(_) if started.elapsed() < TIMEOUT => {
                    std::thread::sleep(POLL);
                    self.0.fetch_metadata(Some(topic), TIMEOUT).ok();
                }
                Err(cause) => return Err(cause).with_context(|| format!("cannot read {topic}")),
            }
        }
    }

    /// Shows `each` the committed records from an offset on, or from the partition's start if that is later.
    pub fn read(
        &self,
        topic: &str,
        partition: i32,
        from: i64,
        mut each: impl FnMut(&BorrowedMessage) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<()> {
        let (offsets, mut assigned) = (self.offsets(topic, partition)?, TopicPartitionList::new());
        if from.max(offsets.start) >= offsets.end {
            return Ok(());
        }
        assigned.add_partition_offset(topic, partition, Offset::Offset(from.max(offsets.start)))?;
        self.0.assign(&assigned)?;
        let (mut heard_at, mut cause) = (Instant::now(), "it does not answer".to_owned());
        loop {
            match self.0.poll(POLL) {
                Some(Ok(record)) if each(&record)?.is_break() => break,
                Some(Ok(_)) => heard_at = Instant::now(),
                Some(Err(KafkaError::PartitionEOF(_))) => break,
                Some(Err(error)) => cause = error.to_string(),
                None => {}
            }
            if heard_at.elapsed() > TIMEOUT {
                bail!("cannot read {topic}: {cause}");
            }
        }
        Ok(self.0.unassign()?)
    }
}
