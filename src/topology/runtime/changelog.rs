//! A slot's partition of the changelog: writes the store's changes to it, and restores the store from it.

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::renewing::run_while_renewing;
use super::topology::TopologyRuntime;
use crate::kafka::{ClientError, ClientErrorKind, Consumer, Offset, TransactionError, TransactionalProducer};
use crate::store::encoding::CorruptState;
use crate::store::{Rows, Store};
use crate::topology::clock::now;
use crate::topology::exec::TaskError;
use crate::topology::state::changelog;
use crate::topology::state::snapshot::{self, SnapshotHeader};

const TIMEOUT: Duration = Duration::from_secs(1);

/// A snapshot is worth writing once the changelog has grown by this many records, and by as many as the state has.
const MIN_RECORDS_BETWEEN_SNAPSHOTS: usize = 10_000;
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(60);

pub struct Changelog<'r> {
    runtime: &'r TopologyRuntime,
    slot: usize,
    /// The store holds all changes before this offset.
    offset: i64,
    /// The last time at which the store was known to be up to date, with this member as the owner.
    confirmed_at: i64,
    records_since_snapshot: usize,
    snapshot_at: Instant,
}

impl<'r> Changelog<'r> {
    pub fn new(runtime: &'r TopologyRuntime, slot: usize) -> Self {
        Self { runtime, slot, offset: 0, confirmed_at: now(), records_since_snapshot: 0, snapshot_at: Instant::now() }
    }

    fn snapshot_path(&self) -> PathBuf {
        let folder = self.runtime.setup.names.snapshot_folder(&self.runtime.member.config);
        folder.join(format!("{}.snapshot", self.slot))
    }

    /// Restores the store from the local snapshot and the changelog. The slot's last owner must have been fenced.
    ///
    /// It calls `should_continue` often, and returns `None` once that says no.
    pub fn restore(
        &mut self,
        consumer: Consumer,
        mut should_continue: impl FnMut() -> Result<bool, TaskError>,
    ) -> Result<Option<Store>, TaskError> {
        let started = Instant::now();
        let topic = &self.runtime.setup.names.changelog;
        let partition = self.slot as i32;
        let stuck = |cause: ClientError| TaskError::Stuck(format!("cannot read {topic}: {cause}"));
        let offsets = loop {
            match consumer.watermarks(topic, partition, TIMEOUT) {
                Ok(offsets) => break offsets,
                Err(_) if !should_continue()? => return Ok(None),
                Err(cause) if started.elapsed() > 30 * TIMEOUT => return Err(stuck(cause)),
                Err(_) => std::thread::sleep(TIMEOUT / 10),
            }
        };
        let load = || {
            let (from, rows) = self.load_snapshot(&offsets).unwrap_or((offsets.start, Rows::new()));
            (from, Store::new(rows, self.runtime.state_bytes.clone()))
        };
        let (from, mut store) = run_while_renewing(load, || should_continue().map(drop))?;
        consumer.assign(topic, [(partition, Offset::At(from))]).map_err(stuck)?;
        self.offset = from;
        while self.offset < offsets.end {
            match consumer.poll(Duration::from_millis(20)) {
                Some(Ok(record)) => {
                    store.replay(record.key().ok_or(CorruptState)?, changelog::decode(record.value())?);
                    self.offset = record.offset() + 1;
                    self.records_since_snapshot += 1;
                    if !self.records_since_snapshot.is_multiple_of(1024) {
                        continue;
                    }
                }
                Some(Err(cause)) if cause.kind() == ClientErrorKind::OffsetOutOfRange => return Err(stuck(cause)),
                // The last record is followed by its transaction's marker, which only the position shows.
                _ => {
                    let position = consumer.positions().ok().and_then(|positions| positions.get(topic, partition));
                    self.offset = self.offset.max(position.unwrap_or(0));
                }
            }
            self.runtime.check_state_size(&store)?;
            if !should_continue()? {
                return Ok(None);
            }
        }
        info!(
            topology = self.runtime.name(),
            slot = self.slot,
            keys = store.len(),
            replayed = self.records_since_snapshot,
            from_snapshot = from > offsets.start,
            milliseconds = started.elapsed().as_millis() as u64,
            "restored a slot"
        );
        Ok(Some(store))
    }

    /// Returns the changelog offset and the rows of the local snapshot, if it fits a changelog with these `offsets`.
    fn load_snapshot(&self, offsets: &Range<i64>) -> Option<(i64, Rows)> {
        let setup = &self.runtime.setup;
        let path = self.snapshot_path();
        // The tombstone of a key that the snapshot has may since have been compacted away.
        let oldest = now().saturating_sub(setup.tombstone_retention.as_millis() as i64 / 2);
        let is_wanted = |header: &SnapshotHeader| {
            header.state_id == setup.manifest.id
                && (offsets.start..=offsets.end).contains(&header.offset)
                && header.time > oldest
        };
        let Ok(parsed) = snapshot::parse(&std::fs::read(&path).ok()?, is_wanted) else {
            warn!("{} is damaged, so the changelog is read instead", path.display());
            return None;
        };
        parsed.map(|(header, rows)| (header.offset, rows))
    }

    /// Commits the open transaction, with the store's changes in it. Returns whether there was anything to commit.
    pub fn commit(
        &mut self,
        store: &mut Store,
        producer: &mut TransactionalProducer,
    ) -> Result<bool, TransactionError> {
        let started = now();
        let topic = &self.runtime.setup.names.changelog;
        let partition = self.slot as i32;
        let mut buffer = Vec::new();
        self.records_since_snapshot +=
            store.flush(|key, value| changelog::send(producer, topic, partition, key, value, &mut buffer))?;
        if !producer.is_open() {
            return Ok(false);
        }
        producer.commit()?;
        self.offset = self.offset.max(producer.tracked_end().unwrap_or(0));
        self.confirmed_at = started;
        Ok(true)
    }

    /// Records that the lease was renewed at this time, so that no other member had written by then.
    pub fn confirm(&mut self, time: i64) {
        self.confirmed_at = time;
    }

    pub fn is_snapshot_due(&self, store: &Store) -> bool {
        self.records_since_snapshot >= store.len().max(MIN_RECORDS_BETWEEN_SNAPSHOTS)
            && self.snapshot_at.elapsed() >= SNAPSHOT_INTERVAL
    }

    /// Writes the local snapshot. Call it only right after a commit.
    pub fn save_snapshot(&mut self, store: &Store) {
        let header = SnapshotHeader {
            state_id: self.runtime.setup.manifest.id.clone(),
            offset: self.offset,
            time: self.confirmed_at,
        };
        let path = self.snapshot_path();
        if let Some(rows) = store.flushed()
            && let Err(cause) = snapshot::save(&path, &header, rows)
        {
            warn!(%cause, "cannot write {}; the next restore will take longer", path.display());
        }
        self.records_since_snapshot = 0;
        self.snapshot_at = Instant::now();
    }
}
