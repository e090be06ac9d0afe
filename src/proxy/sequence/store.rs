//! The sequence table and its journal, shared by all connections.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge};
use tracing::{error, info, warn};

use super::journal::{self, Journal};
use super::table::SequenceTable;
use super::{Key, NextPart, Outcome, PartEvent, Settled, Ticket};
use crate::metrics::Metrics;
use crate::proxy::data_dir::{DataDir, is_disk_full};

const FILE: &str = "journal";

/// How long after a failed write the next is tried. That one is of the whole table, so not every request may try it.
const RETRY_AFTER: Duration = Duration::from_millis(500);

pub struct SequenceStore {
    state: Mutex<State>,
    data_dir: Arc<DataDir>,
    resets: [IntCounter; 3],
    failing: IntGauge,
}

struct State {
    table: SequenceTable,
    journal: Journal,
    /// When and why the last write failed, if it did.
    failure: Option<(Instant, io::Error)>,
}

impl SequenceStore {
    pub fn exists_in(data_dir: &DataDir) -> bool {
        data_dir.file(FILE).exists()
    }

    /// Reads the journal if there is one. A file is made only once there is something to put in it.
    pub fn open(data_dir: Arc<DataDir>, capacity: usize, metrics: &Metrics) -> io::Result<Self> {
        let path = data_dir.file(FILE);
        let boot_id = journal::boot_id();
        let mut table = SequenceTable::new(capacity);
        if path.exists() {
            match journal::restore(&std::fs::read(&path)?, &boot_id, &mut table, Instant::now()) {
                Ok(()) => info!(streams = table.sequences().count(), "restored the journal"),
                Err(why) => {
                    warn!(
                        "discarded the journal, as {why}; nothing is lost, but batches in flight may be written twice"
                    )
                }
            }
        }
        let resets = ["unknown_producer", "abandoned", "out_of_step"]
            .map(|reason| metrics.producer_resets.with_label_values(&[reason]));
        let state = Mutex::new(State { table, journal: Journal::new(path, boot_id), failure: None });
        // The series is created now, so that it is exported before the first split.
        metrics.split_batches.with_label_values::<&str>(&[]);
        Ok(Self { state, data_dir, resets, failing: metrics.journal_failing.with_label_values::<&str>(&[]) })
    }

    /// Writes the journal before any producer needs it. A full disk is no error, as consumers can be served.
    pub fn prepare(&self) -> io::Result<()> {
        let state = &mut *self.state.lock();
        self.write(state);
        match state.failure.take_if(|(_, cause)| !is_disk_full(cause)) {
            Some((_, cause)) => Err(cause),
            None => Ok(()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().table.sequences().next().is_none()
    }

    /// Runs `act` on the locked table with the current time, and counts the resets and evictions that it causes.
    pub fn with<T>(&self, act: impl FnOnce(&mut SequenceTable, Instant) -> T) -> T {
        let table = &mut self.state.lock().table;
        let result = act(table, Instant::now());
        for reset in table.changes.resets.drain(..) {
            self.resets[reset as usize].inc();
        }
        if let producers @ 1.. = std::mem::take(&mut table.changes.evicted) {
            warn!(
                producers,
                "forgot the quietest producers (limits.max_producers); a retry from one may be written twice"
            );
        }
        result
    }

    /// Journals every change so far, and returns whether that has worked. Until it does, no renumbered batch may be
    /// forwarded or acknowledged.
    pub fn commit(&self) -> bool {
        let state = &mut *self.state.lock();
        let is_due = match &state.failure {
            Some((failed_at, _)) => failed_at.elapsed() >= RETRY_AFTER,
            None => !state.table.changes.dirty.is_empty(),
        };
        if is_due {
            self.write(state);
        }
        state.failure.is_none()
    }

    /// Writes the journal again if the last write has failed, and that was long enough ago.
    pub fn retry_failed_write(&self) {
        if self.failing.get() != 0 {
            self.commit();
        }
    }

    /// Retries a failed write if that is due, and returns why the journal still cannot be written, if it cannot.
    pub fn problem(&self) -> Option<String> {
        if self.failing.get() == 0 || self.commit() {
            return None;
        }
        self.state.lock().failure.as_ref().map(|(_, cause)| cause.to_string())
    }

    fn write(&self, State { table, journal, failure }: &mut State) {
        let result = self.data_dir.claim().map_err(io::Error::from).and_then(|_| journal.record(table));
        match (&result, &failure) {
            (Err(cause), None) => {
                error!(%cause, "cannot write the journal in data_dir; renumbered producers are told to retry")
            }
            (Ok(()), Some(_)) => info!("the journal can be written again"),
            _ => {}
        }
        if result.is_err() {
            // The next write is of the whole table.
            table.changes.dirty.clear();
        }
        self.failing.set(result.is_err().into());
        *failure = result.err().map(|cause| (Instant::now(), cause));
    }
}

/// An admitted batch that is in flight. If this is dropped unsettled, the batch counts as possibly written.
pub struct InFlightGuard {
    store: Arc<SequenceStore>,
    key: Key,
    ticket: Ticket,
    settled: bool,
}

impl InFlightGuard {
    pub fn new(store: Arc<SequenceStore>, key: Key, ticket: Ticket) -> Self {
        Self { store, key, ticket, settled: false }
    }

    /// Notes an event of a batch that is written in parts. Returns `None` if the client must send that batch again.
    pub fn advance_part(&self, event: PartEvent) -> Option<NextPart> {
        self.store.with(|table, now| table.advance_part(&self.key, self.ticket, event, now))
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn is_behind(&self) -> bool {
        self.ticket.is_behind()
    }

    pub fn settle(mut self, outcome: Outcome) -> Settled {
        self.settled = true;
        self.store.with(|table, now| table.settle(&self.key, self.ticket, outcome, now))
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        if !self.settled {
            self.store.with(|table, now| table.settle(&self.key, self.ticket, Outcome::Lost, now)).ok();
        }
    }
}
