//! Reads one of weir's own partitions to its end.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::settings::{IsolationLevel, consumer_settings};
use crate::config::Config;
use crate::kafka::client::{ClientErrorKind, ConsumedRecord, Consumer, Offset};

/// The longest wait for a response, and between two records.
const TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);

pub struct PartitionReader(Consumer);

impl PartitionReader {
    /// Makes a reader of committed records. It never joins the group.
    pub fn new(config: &Config, group: &str) -> anyhow::Result<Self> {
        let mut settings = consumer_settings(config, group, IsolationLevel::ReadCommitted);
        // Only an empty Fetch response shows the end.
        settings.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        Ok(Self(Consumer::new(&settings).context("cannot make a consumer")?))
    }

    pub fn into_consumer(self) -> Consumer {
        self.0
    }

    /// Returns the partition's offsets, up to the first open transaction.
    pub fn offsets(&self, topic: &str, partition: i32) -> anyhow::Result<Range<i64>> {
        let started = Instant::now();
        loop {
            match self.0.watermarks(topic, partition, TIMEOUT) {
                Ok(offsets) => return Ok(offsets),
                // The leader of a partition that is new or has moved may not know it yet.
                Err(_) if started.elapsed() < TIMEOUT => {
                    std::thread::sleep(POLL);
                    self.0.refresh_metadata(topic, TIMEOUT);
                }
                Err(cause) => return Err(cause).with_context(|| format!("cannot read {topic}")),
            }
        }
    }

    /// Calls `on_record` for each committed record from an offset on, or from the partition's start if that is later.
    pub fn read(
        &self,
        topic: &str,
        partition: i32,
        from: i64,
        on_record: impl FnMut(&ConsumedRecord) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<()> {
        let offsets = self.offsets(topic, partition)?;
        let from = from.max(offsets.start);
        if from >= offsets.end {
            return Ok(());
        }
        self.0.assign(topic, [(partition, Offset::At(from))])?;
        let read = self.read_assigned(topic, on_record);
        // Also after a failure, since a consumer that has partitions renews its token only while it is read.
        let unassigned = self.0.unassign();
        read?;
        Ok(unassigned?)
    }

    fn read_assigned(
        &self,
        topic: &str,
        mut on_record: impl FnMut(&ConsumedRecord) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<()> {
        let mut last_record_at = Instant::now();
        let mut cause = "it does not answer".to_owned();
        loop {
            match self.0.poll(POLL) {
                Some(Ok(record)) if on_record(&record)?.is_break() => break,
                Some(Ok(_)) => last_record_at = Instant::now(),
                Some(Err(error)) if matches!(error.kind(), ClientErrorKind::EndOfPartition(_)) => break,
                Some(Err(error)) => cause = error.to_string(),
                None => {}
            }
            if last_record_at.elapsed() > TIMEOUT {
                bail!("cannot read {topic}: {cause}");
            }
        }
        Ok(())
    }
}
