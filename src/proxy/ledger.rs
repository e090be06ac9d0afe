//! The sequence table and its journal, shared by all connections.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use prometheus::IntCounter;
use tracing::{error, info, warn};

use super::journal::{self, Journal};
use super::sequence::{Key, Outcome, Settled, Table, Ticket};
use crate::metrics::Metrics;

const FILE: &str = "journal";

pub struct Ledger {
    state: Mutex<State>,
    resets: [IntCounter; 3],
}

struct State {
    table: Table,
    journal: Journal,
    failing: bool,
}

impl Ledger {
    pub fn exists_in(data_dir: &Path) -> bool {
        data_dir.join(FILE).exists()
    }

    pub fn open(data_dir: &Path, capacity: usize, metrics: &Metrics) -> io::Result<Self> {
        let (path, boot_id, mut table) = (data_dir.join(FILE), journal::boot_id(), Table::new(capacity));
        match std::fs::read(&path).map(|bytes| journal::restore(&bytes, &boot_id, &mut table, Instant::now())) {
            Ok(Ok(())) => info!(streams = table.streams().count(), "restored the journal"),
            Ok(Err(why)) => {
                warn!("discarded the journal, as {why}; nothing is lost, but batches in flight may be written twice")
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        let journal = Journal::create(path, boot_id, &mut table)?;
        let resets = ["unknown_producer", "abandoned", "out_of_step"]
            .map(|reason| metrics.producer_resets.with_label_values(&[reason]));
        Ok(Self { state: Mutex::new(State { table, journal, failing: false }), resets })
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

    /// Journals every change so far. Until that works, nothing may be forwarded or acknowledged.
    pub fn commit(&self) -> bool {
        let State { table, journal, failing } = &mut *self.state.lock();
        let result = journal.record(table);
        match (&result, std::mem::replace(failing, result.is_err())) {
            (Err(cause), false) => {
                error!(%cause, "cannot write the journal in data_dir; renumbered producers are told to retry")
            }
            (Ok(()), true) => info!("the journal can be written again"),
            _ => {}
        }
        result.is_ok()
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
