//! What an executor needs from the task that runs it, and what stops it.

use crate::engine::errors::RecordError;
use crate::kafka::TransactionError;
use crate::schema::{Catalog, Lookup};
use crate::store::DiskError;
use crate::store::encoding::CorruptState;
use crate::topology::plan::Location;
use crate::wire::record::Record;

/// The registry, the clock and the slot's open transaction.
pub trait TaskContext {
    fn catalog(&self) -> &dyn Catalog;

    /// Waits a short while for the lookups' results. Returns whether another try would know more.
    fn resolve(&self, lookups: &[Lookup]) -> bool;

    /// Returns the time in Unix milliseconds.
    fn now(&self) -> i64;

    /// Sends a record in the open transaction.
    fn send(&mut self, to: Destination, record: Record, timestamp: Option<i64>) -> Result<(), TaskError>;

    /// Is told of each bad record that is skipped or becomes a dead letter.
    fn note_bad_record(&mut self, _location: Location, _error: &RecordError) {}
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination<'a> {
    /// A topic, with the partition that the record came from, which orders records that have no key.
    Topic(&'a str, i32),
    /// A slot's partition of the shuffle.
    Shuffle(usize),
}

/// Why a slot cannot go on from where it is. What it has done since its last commit is void.
#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    #[error(transparent)]
    Transaction(#[from] TransactionError),
    #[error(transparent)]
    CorruptState(#[from] CorruptState),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("{0}")]
    Stuck(String),
}

/// A record that can neither pass nor be left out. Those before it have passed.
#[derive(Debug, PartialEq, Eq)]
pub struct Stall {
    pub row: usize,
    pub why: String,
    /// Whether only the result of a lookup is missing.
    pub is_waiting: bool,
}
