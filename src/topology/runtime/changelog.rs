//! A slot's partition of the changelog: writes the store's changes to it, and restores the store from it.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::renewing::run_while_renewing;
use super::topology::TopologyRuntime;
use crate::clock::now;
use crate::kafka::{ClientError, ClientErrorKind, Consumer, Offset, TransactionalProducer};
use crate::store::encoding::{CorruptState, Reader};
use crate::store::{DiskError, Store};
use crate::topology::exec::TaskError;
use crate::topology::state::changelog;
use crate::topology::state::snapshot::{self, SnapshotHeader, SnapshotReader};

const TIMEOUT: Duration = Duration::from_secs(1);

/// A restore looks at the store's size after each larger value, and otherwise only now and then.
const SMALL_VALUE: usize = 4096;

/// A snapshot is worth writing once the changelog has grown by this many records, and by as many as it would hold.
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

    fn path(&self, extension: &str) -> PathBuf {
        let folder = self.runtime.setup.names.snapshot_folder(&self.runtime.member.config);
        folder.join(format!("{}.{extension}", self.slot))
    }

    /// Restores the store from its local copy and the changelog. The slot's last owner must have been fenced.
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
        let (mut store, local) = run_while_renewing(|| self.load_local(&offsets), || should_continue().map(drop))??;
        let from = local.as_ref().map_or(offsets.start, |header| header.offset);
        // Until the end is reached, what is spilled is as old as the local copy.
        let fenced_at = self.confirmed_at;
        self.confirmed_at = local.map_or(fenced_at, |header| header.time);
        let mut replayed = 0_usize;
        consumer.assign(topic, [(partition, Offset::At(from))]).map_err(stuck)?;
        self.offset = from;
        while self.offset < offsets.end {
            match consumer.poll(Duration::from_millis(20)) {
                Some(Ok(record)) => {
                    store.replay(record.key().ok_or(CorruptState)?, changelog::decode(record.value())?);
                    self.offset = record.offset() + 1;
                    self.records_since_snapshot += 1;
                    replayed += 1;
                    if !replayed.is_multiple_of(1024) && record.value().is_none_or(|value| value.len() < SMALL_VALUE) {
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
            self.runtime.check_store(&store)?;
            if store.is_full() {
                run_while_renewing(|| self.spill(&mut store), || should_continue().map(drop))??;
            }
            if !should_continue()? {
                return Ok(None);
            }
        }
        self.confirmed_at = fenced_at;
        info!(
            topology = self.runtime.name(),
            slot = self.slot,
            keys = store.len(),
            replayed,
            from_snapshot = from > offsets.start,
            milliseconds = started.elapsed().as_millis() as u64,
            "restored a slot"
        );
        Ok(Some(store))
    }

    /// Loads the state that this member has in its folder or its snapshot, if that fits a changelog with these
    /// `offsets`. Returns the store, and which state it has if it has any.
    fn load_local(&self, offsets: &Range<i64>) -> Result<(Store, Option<SnapshotHeader>), TaskError> {
        let TopologyRuntime { setup, cache, state_bytes, .. } = self.runtime;
        // The tombstone of a key that the local state has may since have been compacted away.
        let oldest = now().saturating_sub(setup.tombstone_retention.as_millis() as i64 / 2);
        let is_wanted = |header: &SnapshotHeader| {
            header.state_id == setup.manifest.id
                && (offsets.start..=offsets.end).contains(&header.offset)
                && header.time > oldest
        };
        let empty = || Store::with_folder(self.path("store"), cache.clone(), state_bytes.clone());
        let mut store = empty();
        match store.reopen(|label| SnapshotHeader::read(&mut Reader(label)).ok().filter(is_wanted)) {
            Ok(Some(header)) => return Ok((store, Some(header))),
            Ok(None) => {}
            Err(error) => warn!("{error}"),
        }
        let path = self.path("snapshot");
        let Ok(file) = File::open(&path) else { return Ok((store, None)) };
        let load = |store: &mut Store| {
            let mut snapshot = SnapshotReader::open(file)?;
            if !is_wanted(&snapshot.header) {
                return Ok(None);
            }
            // A row takes several times as much in memory as in the file.
            while let rows = snapshot.next_rows(cache.least_share() / 4)?
                && !rows.is_empty()
            {
                store.extend(rows);
                if store.is_full() {
                    // A part of a snapshot is no state that a later start could use, so it gets no label.
                    store.spill(&[])?;
                }
            }
            Ok(Some(snapshot.header))
        };
        match load(&mut store) {
            Ok(header) => Ok((store, header)),
            Err(TaskError::CorruptState(_)) => {
                warn!("{} is damaged, so the changelog is read instead", path.display());
                Ok((empty(), None))
            }
            Err(error) => Err(error),
        }
    }

    /// Commits the open transaction, with the store's changes in it. Returns whether there was anything to commit.
    pub fn commit(&mut self, store: &mut Store, producer: &mut TransactionalProducer) -> Result<bool, TaskError> {
        store.check()?;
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

    /// Returns whether `maintain_store` has work to do.
    pub fn is_maintenance_due(&self, store: &mut Store) -> bool {
        let is_copy_due = self.records_since_snapshot >= store.len_in_memory().max(MIN_RECORDS_BETWEEN_SNAPSHOTS)
            && self.snapshot_at.elapsed() >= SNAPSHOT_INTERVAL;
        store.is_full() || store.fits_again() || is_copy_due
    }

    /// Moves the store's rows to disk or back, or else brings its local copy up to date. It must follow a commit.
    pub fn maintain_store(&mut self, store: &mut Store) -> Result<(), DiskError> {
        if store.is_full() {
            return self.spill(store);
        }
        if store.fits_again() {
            store.leave_disk()?;
        }
        self.save_locally(store)
    }

    /// Writes the snapshot, or spills a store that is on disk already. It must follow a commit.
    pub fn save_locally(&mut self, store: &mut Store) -> Result<(), DiskError> {
        if store.file_bytes().is_some() {
            return self.spill(store);
        }
        let path = self.path("snapshot");
        if let Some(rows) = store.flushed()
            && let Err(cause) = snapshot::save(&path, &self.header(), rows)
        {
            warn!(%cause, "cannot write {}; the next restore will take longer", path.display());
            std::fs::remove_file(path.with_extension("draft")).ok();
        }
        (self.records_since_snapshot, self.snapshot_at) = (0, Instant::now());
        Ok(())
    }

    fn spill(&mut self, store: &mut Store) -> Result<(), DiskError> {
        if store.file_bytes().is_none() {
            info!(
                topology = self.runtime.name(),
                slot = self.slot,
                "state_cache is full, so a slot's state goes to disk"
            );
        }
        store.spill(&self.header().encoded())?;
        // The folder takes the place of the snapshot.
        std::fs::remove_file(self.path("snapshot")).ok();
        (self.records_since_snapshot, self.snapshot_at) = (0, Instant::now());
        Ok(())
    }

    fn header(&self) -> SnapshotHeader {
        SnapshotHeader {
            state_id: self.runtime.setup.manifest.id.clone(),
            offset: self.offset,
            time: self.confirmed_at,
        }
    }
}
