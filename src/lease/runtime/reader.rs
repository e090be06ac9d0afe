//! Follows the lease topic, and knows up to what moment it has read all of it.
//!
//! It reads uncommitted records. One owner frozen in a renewal would otherwise hide every later
//! lease and heartbeat of that partition. An aborted record does no harm: its writer did hold the
//! role, and brokers refuse it once a successor has written, so the last record is the latest owner's.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tracing::warn;

use crate::clock;
use crate::config::Config;
use crate::kafka::{ClientError, ClientSettings, Consumer, Offset};
use crate::lease::rules::record::{self, Record};
use crate::lease::rules::state::State;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const LAYOUT_CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// The state after every record that was written before one moment.
pub struct View<'a> {
    pub state: &'a State,
    pub partitions: i32,
    /// That moment, in Unix milliseconds.
    pub as_of: i64,
    /// That moment, on the monotonic clock.
    pub sampled: Instant,
}

pub struct Reader {
    consumer: Consumer,
    /// A second client lists the offsets. On the consumer's connections, that request would wait behind a long poll.
    sampler: Consumer,
    topic: String,
    state: State,
    /// The offset in each partition below which nothing is left to read.
    positions: Vec<i64>,
    layout_checked: Option<Instant>,
    is_obsolete: bool,
    has_skipped: bool,
    fetch_error: Option<ClientError>,
}

impl Reader {
    pub fn new(config: &Config, partitions: i32) -> anyhow::Result<Self> {
        let defaults = [("reconnect.backoff.max.ms", "1000"), ("fetch.queue.backoff.ms", "20")];
        let mut settings = ClientSettings::new(config, &defaults);
        settings.set("isolation.level", "read_uncommitted").set("allow.auto.create.topics", "false");
        let sampler = Consumer::new(settings.remove("group.id"))?;
        // librdkafka assigns partitions only with a group id. The group is never joined.
        settings.set("group.id", format!("{}-leases", config.namespace)).set("enable.auto.commit", "false");
        settings.set("auto.offset.reset", "earliest").set("enable.partition.eof", "false").set("fetch.min.bytes", "1");
        let consumer = Consumer::new(&settings)?;
        consumer.assign(&config.lease.topic, (0..partitions).map(|partition| (partition, Offset::Beginning)))?;
        Ok(Self {
            consumer,
            sampler,
            topic: config.lease.topic.clone(),
            state: State::default(),
            positions: vec![0; partitions as usize],
            layout_checked: None,
            is_obsolete: false,
            has_skipped: false,
            fetch_error: None,
        })
    }

    /// Returns whether the reader must be replaced, as when the topic was created again or given more partitions.
    pub fn is_obsolete(&self) -> bool {
        self.is_obsolete
    }

    /// Samples the high watermarks and reads up to them, passing each record to `on_record`.
    pub fn catch_up(&mut self, on_record: impl FnMut(&Record)) -> anyhow::Result<View<'_>> {
        self.sampler.discard_errors();
        let checked = self.layout_checked.take().filter(|at| at.elapsed() < LAYOUT_CHECK_INTERVAL);
        if checked.is_none() {
            self.check_layout()?;
        }
        let as_of = clock::now();
        let sampled = Instant::now();
        let ends = self.sample(Offset::End)?;
        if ends.iter().zip(&self.positions).any(|(end, position)| end < position) {
            self.is_obsolete = true;
            bail!("it has lost records");
        }
        self.read_to(&ends, on_record)?;
        // This stays unset after any failure, which a leader's move may have caused.
        self.layout_checked = checked.or(Some(sampled));
        Ok(View { state: &self.state, partitions: self.positions.len() as i32, as_of, sampled })
    }

    fn check_layout(&mut self) -> anyhow::Result<()> {
        let metadata = self.sampler.topic_metadata(&self.topic, REQUEST_TIMEOUT)?;
        let partitions = metadata.map_or(0, |topic| topic.partition_count as usize);
        if partitions != self.positions.len() {
            self.is_obsolete = true;
            bail!("it now has {partitions} partitions");
        }
        let starts = self.sample(Offset::Beginning)?;
        for (position, start) in self.positions.iter_mut().zip(starts) {
            *position = start.max(*position);
        }
        Ok(())
    }

    fn read_to(&mut self, ends: &[i64], mut on_record: impl FnMut(&Record)) -> anyhow::Result<()> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let mut wait = Duration::ZERO;
        while Instant::now() < deadline {
            if self.read_one(wait, &mut on_record) {
                wait = Duration::ZERO;
                continue;
            }
            // Unlike the last record's offset, the position also passes transaction markers.
            let reached = self.consumer.positions()?;
            for (partition, position) in (0..).zip(&mut self.positions) {
                if let Some(offset) = reached.get(&self.topic, partition) {
                    *position = offset.max(*position);
                }
            }
            if self.positions.iter().zip(ends).all(|(position, end)| position >= end) {
                self.fetch_error = None;
                return Ok(());
            }
            wait = Duration::from_millis(10);
        }
        match &self.fetch_error {
            Some(error) => bail!("{error}"),
            None => bail!("its end is not reached yet"),
        }
    }

    /// Polls once, and returns false if nothing came.
    fn read_one(&mut self, wait: Duration, on_record: &mut impl FnMut(&Record)) -> bool {
        let consumed = match self.consumer.poll(wait) {
            None => return false,
            Some(Ok(consumed)) => consumed,
            Some(Err(error)) => {
                self.is_obsolete |= error.is_fatal_to_consumer();
                self.fetch_error = Some(error);
                return true;
            }
        };
        let partition = consumed.partition();
        let offset = consumed.offset();
        match Record::decode(consumed.key(), consumed.value()) {
            Some(record) if record::partition_of(record.role(), self.positions.len() as i32) == partition => {
                on_record(&record);
                self.state.apply(record);
            }
            _ if std::mem::replace(&mut self.has_skipped, true) => {}
            _ => warn!(topic = self.topic, partition, offset, "skipping malformed or misplaced lease records"),
        }
        true
    }

    /// Lists one end of every partition, with one request to each leader.
    fn sample(&self, end: Offset) -> anyhow::Result<Vec<i64>> {
        let partitions = 0..self.positions.len() as i32;
        let request = partitions.clone().map(|partition| (self.topic.as_str(), partition));
        let response = self.sampler.list_offsets(request, end, REQUEST_TIMEOUT)?;
        let offset = |partition| {
            let listed =
                response.iter().find(|listed| listed.partition == partition).context("a partition is missing")?;
            listed.offset.clone()?.context("a partition has no leader")
        };
        partitions.map(offset).collect()
    }
}
