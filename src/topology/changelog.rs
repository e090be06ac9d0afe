//! A slot's partition of the changelog: writing the store's changes to it, and restoring the store from it.
//!
//! A record's key is the store's. Its value is a version byte and then the store's value.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};
use tracing::{info, warn};

use super::encoding::{CorruptState, Read};
use super::engine::TaskError;
use super::log::Log;
use super::now;
use super::runner::Running;
use super::snapshot::{self, Stamp};
use super::store::{Rows, Store};
use crate::kafka::{Outgoing, TransactionError, TransactionalProducer};

const VERSION: u8 = 1;
const TIMEOUT: Duration = Duration::from_secs(1);

/// A snapshot is worth writing once the changelog has grown by this much, and by as much as the state.
const LEAST_BETWEEN_SNAPSHOTS: usize = 10_000;
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(60);

pub struct Changelog<'r> {
    running: &'r Running,
    slot: usize,
    /// The store holds all that is before this offset.
    offset: i64,
    /// When that was last so, with this member as the owner.
    confirmed_at: i64,
    since_snapshot: usize,
    snapshot_at: Instant,
}

pub fn encode(value: &[u8], out: &mut Vec<u8>) {
    out.clear();
    out.push(VERSION);
    out.extend_from_slice(value);
}

pub fn decode(value: Option<&[u8]>) -> Read<Option<&[u8]>> {
    value.map(|value| value.strip_prefix(&[VERSION]).ok_or(CorruptState)).transpose()
}

pub fn send(
    producer: &mut TransactionalProducer,
    topic: &str,
    partition: i32,
    (key, value): (&[u8], Option<&[u8]>),
    encoded: &mut Vec<u8>,
) -> Result<(), TransactionError> {
    value.iter().for_each(|value| encode(value, encoded));
    producer.send(Outgoing::keyed(topic, partition, key, value.map(|_| &encoded[..])))
}

/// Does work that takes as long as the state is large on another thread, and meanwhile calls `tend`, to keep the lease.
pub fn aside<T: Send>(
    work: impl FnOnce() -> T + Send,
    mut tend: impl FnMut() -> Result<(), TaskError>,
) -> Result<T, TaskError> {
    std::thread::scope(|scope| {
        let (done, result) = mpsc::channel();
        scope.spawn(move || done.send(work()).ok());
        loop {
            match result.recv_timeout(TIMEOUT / 10) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => tend()?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(TaskError::Stuck("it failed unexpectedly".to_owned()));
                }
            }
        }
    })
}

impl<'r> Changelog<'r> {
    pub fn new(running: &'r Running, slot: usize) -> Self {
        Self { running, slot, offset: 0, confirmed_at: now(), since_snapshot: 0, snapshot_at: Instant::now() }
    }

    fn snapshot_path(&self) -> PathBuf {
        let folder = self.running.setup.names.snapshots(&self.running.shared.config);
        folder.join(format!("{}.snapshot", self.slot))
    }

    /// The slot's last owner must have been fenced. `goes_on` is called often, and `None` means that it said no.
    pub fn restore(
        &mut self,
        Log(client): Log,
        mut goes_on: impl FnMut() -> Result<bool, TaskError>,
    ) -> Result<Option<Store>, TaskError> {
        let (setup, partition, started) = (&self.running.setup, self.slot as i32, Instant::now());
        let topic = &setup.names.changelog;
        let stuck = |cause: KafkaError| TaskError::Stuck(format!("cannot read {topic}: {cause}"));
        let (start, end) = loop {
            match client.fetch_watermarks(topic, partition, TIMEOUT) {
                Ok(offsets) => break offsets,
                Err(_) if !goes_on()? => return Ok(None),
                Err(cause) if started.elapsed() > 30 * TIMEOUT => return Err(stuck(cause)),
                Err(_) => std::thread::sleep(TIMEOUT / 10),
            }
        };
        let load = || {
            let (from, rows) = self.load_snapshot(start, end).unwrap_or((start, Rows::new()));
            (from, Store::new(rows, self.running.state_bytes.clone()))
        };
        let ((from, mut store), mut assigned) = (aside(load, || goes_on().map(drop))?, TopicPartitionList::new());
        assigned
            .add_partition_offset(topic, partition, Offset::Offset(from))
            .and_then(|()| client.assign(&assigned))
            .map_err(stuck)?;
        self.offset = from;
        while self.offset < end {
            match client.poll(Duration::from_millis(20)) {
                Some(Ok(record)) => {
                    store.replay(record.key().ok_or(CorruptState)?, decode(record.payload())?);
                    (self.offset, self.since_snapshot) = (record.offset() + 1, self.since_snapshot + 1);
                    if !self.since_snapshot.is_multiple_of(1024) {
                        continue;
                    }
                }
                Some(Err(cause)) if cause.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) => {
                    return Err(stuck(cause));
                }
                // The last record is followed by its transaction's marker, which only the position shows.
                _ => {
                    let position = client
                        .position()
                        .ok()
                        .and_then(|list| list.find_partition(topic, partition)?.offset().to_raw());
                    self.offset = self.offset.max(position.unwrap_or(0));
                }
            }
            self.running.check_state_size(&store)?;
            if !goes_on()? {
                return Ok(None);
            }
        }
        let (topology, slot, keys, replayed) = (self.running.name(), self.slot, store.len(), self.since_snapshot);
        let (from_snapshot, milliseconds) = (from > start, started.elapsed().as_millis() as u64);
        info!(topology, slot, keys, replayed, from_snapshot, milliseconds, "restored a slot");
        Ok(Some(store))
    }

    fn load_snapshot(&self, start: i64, end: i64) -> Option<(i64, Rows)> {
        let (setup, path) = (&self.running.setup, self.snapshot_path());
        // The tombstone of a key that the snapshot has may since have been compacted away.
        let oldest = now().saturating_sub(setup.tombstones_last.as_millis() as i64 / 2);
        let is_wanted = |stamp: &Stamp| {
            stamp.state_id == setup.manifest.id && (start..=end).contains(&stamp.offset) && stamp.time > oldest
        };
        let parsed = snapshot::parse(&std::fs::read(&path).ok()?, is_wanted);
        let (stamp, rows) =
            parsed.inspect_err(|_| warn!("{} is damaged, so the changelog is read instead", path.display())).ok()??;
        Some((stamp.offset, rows))
    }

    /// Commits the open transaction, with the store's changes in it. It says whether there was anything to commit.
    pub fn commit(
        &mut self,
        store: &mut Store,
        producer: &mut TransactionalProducer,
    ) -> Result<bool, TransactionError> {
        let (topic, partition, mut encoded, started) =
            (&self.running.setup.names.changelog, self.slot as i32, Vec::new(), now());
        self.since_snapshot +=
            store.flush(|key, value| send(producer, topic, partition, (key, value), &mut encoded))?;
        let is_open = producer.is_open();
        if is_open {
            producer.commit()?;
            (self.offset, self.confirmed_at) = (producer.tracked_end().unwrap_or(0).max(self.offset), started);
        }
        Ok(is_open)
    }

    /// The lease was renewed at this time, so no other member had written since.
    pub fn confirm(&mut self, time: i64) {
        self.confirmed_at = time;
    }

    pub fn is_snapshot_due(&self, store: &Store) -> bool {
        self.since_snapshot >= store.len().max(LEAST_BETWEEN_SNAPSHOTS)
            && self.snapshot_at.elapsed() >= SNAPSHOT_INTERVAL
    }

    /// Only right after a commit.
    pub fn save_snapshot(&mut self, store: &Store) {
        let stamp =
            Stamp { state_id: self.running.setup.manifest.id.clone(), offset: self.offset, time: self.confirmed_at };
        let path = self.snapshot_path();
        if let Some(Err(cause)) = store.flushed().map(|rows| snapshot::save(&path, &stamp, rows)) {
            warn!(%cause, "cannot write {}; the next restore will take longer", path.display());
        }
        (self.since_snapshot, self.snapshot_at) = (0, Instant::now());
    }
}
