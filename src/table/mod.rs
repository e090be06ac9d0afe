//! The rows of a `[[table]]` in memory, for the step `lookup`.
//!
//! Steps read a [`Table`] and never wait. One that is not current becomes a lookup, which [`resolve`] waits for.

mod rows;

#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::rows::{Rewind, Rows, Value};

/// How long the rows may be used after weir last knew that it had read the whole topic.
pub const MAX_STALENESS: Duration = Duration::from_secs(1);

/// How long a request waits for a table, before its client must retry. A client that will not retry waits longer.
const WAIT: Duration = Duration::from_secs(2);
const PERSISTENT_WAIT: Duration = Duration::from_secs(60);

/// The tables in use, so that a lookup can name one by its serial.
static TABLES: Mutex<Vec<Weak<Table>>> = Mutex::new(Vec::new());

#[derive(Debug)]
pub struct Table {
    pub serial: u64,
    pub name: String,
    pub rows: RwLock<Rows>,
    /// It is cancelled when a step first needs the table, whose topic is not read before.
    pub first_need: CancellationToken,
    /// Whether a test fills the table, which is then always current.
    is_local: bool,
    progress: watch::Sender<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    current_as_of: Option<Instant>,
    /// Why the last attempt to read the topic has failed.
    problem: Option<String>,
}

/// A table in `/status`.
#[derive(Debug, Serialize, Deserialize)]
pub struct TableStatus {
    pub name: String,
    pub rows: usize,
    pub bytes: usize,
    /// Why records that look the table up wait.
    pub problem: Option<String>,
}

impl Progress {
    fn is_current(&self) -> bool {
        self.current_as_of.is_some_and(|at| at.elapsed() < MAX_STALENESS)
    }
}

impl Table {
    pub fn new(name: &str, is_local: bool) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let table = Arc::new(Self {
            serial: SERIALS.fetch_add(1, Ordering::Relaxed),
            name: name.to_owned(),
            rows: RwLock::default(),
            first_need: CancellationToken::new(),
            is_local,
            progress: watch::Sender::default(),
        });
        let mut tables = TABLES.lock();
        tables.retain(|table| table.strong_count() > 0);
        tables.push(Arc::downgrade(&table));
        table
    }

    /// Returns the rows, unless the topic may have changes that they lack.
    pub fn current(&self) -> Option<RwLockReadGuard<'_, Rows>> {
        let rows = self.rows.read();
        (self.is_local || self.progress.borrow().is_current()).then_some(rows)
    }

    /// Empties the table, which is then not current.
    pub fn clear(&self) {
        self.progress.send_modify(|progress| progress.current_as_of = None);
        self.rows.write().clear();
    }

    /// Notes that more of the topic is read. With a time, the rows lack nothing that was committed before it.
    pub fn note_read(&self, current_as_of: Option<Instant>) {
        self.progress.send_modify(|progress| {
            progress.current_as_of = current_as_of.or(progress.current_as_of);
            progress.problem = None;
        });
    }

    /// Notes why the topic cannot be read.
    pub fn note_problem(&self, problem: String) {
        self.progress.send_modify(|progress| progress.problem = Some(problem));
    }

    /// Returns how the table stands, if any step has needed it.
    pub fn status(&self) -> Option<TableStatus> {
        let rows = self.rows.read();
        let progress = self.progress.borrow();
        let why = || progress.problem.clone().unwrap_or_else(|| "it is not read to its end".to_owned());
        self.first_need.is_cancelled().then(|| TableStatus {
            name: self.name.clone(),
            rows: rows.count(),
            bytes: rows.size(),
            problem: (!progress.is_current()).then(why),
        })
    }

    async fn until_current(&self, persistent: bool) -> bool {
        self.first_need.cancel();
        let mut progress = self.progress.subscribe();
        let settled = progress.wait_for(|progress| progress.is_current() || progress.problem.is_some() && !persistent);
        let waited = tokio::time::timeout(if persistent { PERSISTENT_WAIT } else { WAIT }, settled).await;
        matches!(waited, Ok(Ok(progress)) if progress.is_current())
    }
}

/// Waits a short while for the table with this serial, and returns whether it is current.
///
/// With `persistent`, it waits for longer, for a client that will not send its request again.
pub async fn resolve(serial: u64, persistent: bool) -> bool {
    let table = TABLES.lock().iter().filter_map(Weak::upgrade).find(|table| table.serial == serial);
    match table {
        Some(table) => table.until_current(persistent).await,
        None => false,
    }
}
