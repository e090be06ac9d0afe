//! The sequence table and its journal, shared by all connections.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge};
use tracing::{error, info, warn};

use super::data_dir::{DataDir, is_disk_full};
use super::journal::{self, Journal};
use super::sequence::{Key, NextPart, Outcome, PartEvent, Settled, Table, Ticket};
use crate::metrics::Metrics;

const FILE: &str = "journal";

/// The write after a failed one is of the whole table, so not every request may try it.
const RETRY_AFTER: Duration = Duration::from_millis(500);

pub struct Ledger {
    state: Mutex<State>,
    data_dir: Arc<DataDir>,
    resets: [IntCounter; 3],
    failing: IntGauge,
}

struct State {
    table: Table,
    journal: Journal,
    /// When and why the last write failed, if it did.
    failure: Option<(Instant, io::Error)>,
}

impl Ledger {
    pub fn exists_in(data_dir: &DataDir) -> bool {
        data_dir.file(FILE).exists()
    }

    /// Reads the journal if there is one. A file is made only once there is something to put in it.
    pub fn open(data_dir: Arc<DataDir>, capacity: usize, metrics: &Metrics) -> io::Result<Self> {
        let path = data_dir.file(FILE);
        let boot_id = journal::boot_id();
        let mut table = Table::new(capacity);
        if path.exists() {
            match journal::restore(&std::fs::read(&path)?, &boot_id, &mut table, Instant::now()) {
                Ok(()) => info!(streams = table.streams().count(), "restored the journal"),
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
        self.state.lock().table.streams().next().is_none()
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut Table, Instant) -> T) -> T {
        let table = &mut self.state.lock().table;
        let result = act(table, Instant::now());
        table.changes.resets.drain(..).for_each(|reset| self.resets[reset as usize].inc());
        if let producers @ 1.. = std::mem::take(&mut table.changes.evicted) {
            warn!(
                producers,
                "forgot the quietest producers (limits.max_producers); a retry from one may be written twice"
            );
        }
        result
    }

    /// Journals every change so far. Until that works, no renumbered batch may be forwarded or acknowledged.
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

    /// Why the journal cannot be written, if it still cannot.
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

/// A batch's claim on the table. If it is dropped unsettled, the batch may have been written.
pub struct Claim {
    ledger: Arc<Ledger>,
    key: Key,
    ticket: Ticket,
    settled: bool,
}

impl Claim {
    pub fn new(ledger: Arc<Ledger>, key: Key, ticket: Ticket) -> Self {
        Self { ledger, key, ticket, settled: false }
    }

    /// Notes an event of a batch that is written in parts. `None` if the client must send that again.
    pub fn advance_part(&self, event: PartEvent) -> Option<NextPart> {
        self.ledger.with(|table, now| table.advance_part(&self.key, self.ticket, event, now))
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn is_behind(&self) -> bool {
        self.ticket.is_behind()
    }

    pub fn settle(mut self, outcome: Outcome) -> Settled {
        self.settled = true;
        self.ledger.with(|table, now| table.settle(&self.key, self.ticket, outcome, now))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.settled {
            self.ledger.with(|table, now| table.settle(&self.key, self.ticket, Outcome::Lost, now)).ok();
        }
    }
}
