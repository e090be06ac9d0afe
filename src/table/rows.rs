//! The latest value of each key, and the values that recent changes have replaced.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

/// A record's value, in the form that the engine gives it.
pub type Value = Arc<[u8]>;

/// About how many bytes a row or a change takes beside its key and its value.
const OVERHEAD: usize = 96;

/// A key's changes, oldest first. Each has its time in Unix milliseconds, and the value that it has replaced.
type Changes = VecDeque<(i64, Option<Value>)>;

#[derive(Default)]
pub struct Rows {
    latest: HashMap<Box<[u8]>, Value>,
    history: HashMap<Box<[u8]>, Changes>,
    latest_size: usize,
    history_size: usize,
    /// Whether changes are kept, which only a producer's retry needs.
    pub keeps_history: bool,
    /// The time before which no change is kept.
    horizon: i64,
}

/// Has lookups find the rows as they were before some time.
pub struct Rewind {
    before: i64,
    /// The time of the last change that has led to any row which was found.
    last_change: AtomicI64,
}

impl Rewind {
    /// Makes a rewind that undoes nothing yet.
    pub fn none() -> Self {
        Self { before: i64::MAX, last_change: i64::MIN.into() }
    }

    /// Returns the rewind that also undoes the last change of the rows that were found under this one, if they have any.
    pub fn further(&self) -> Option<Self> {
        let before = self.last_change.load(Ordering::Relaxed);
        (before > i64::MIN).then(|| Self { before, ..Self::none() })
    }
}

fn size_of_row(key: &[u8], value: Option<&Value>) -> usize {
    OVERHEAD + key.len() + value.map_or(0, |value| value.len())
}

impl Rows {
    pub fn count(&self) -> usize {
        self.latest.len()
    }

    /// Returns about how many bytes the rows and their history take.
    pub fn size(&self) -> usize {
        self.latest_size + self.history_size
    }

    pub fn history_size(&self) -> usize {
        self.history_size
    }

    pub fn get(&self, key: &[u8], rewind: Option<&Rewind>) -> Option<&Value> {
        let Some((rewind, changes)) = rewind.and_then(|rewind| Some((rewind, self.history.get(key)?))) else {
            return self.latest.get(key);
        };
        let kept = changes.partition_point(|(time, _)| *time < rewind.before);
        if let Some(last) = kept.checked_sub(1) {
            rewind.last_change.fetch_max(changes[last].0, Ordering::Relaxed);
        }
        changes.get(kept).map_or_else(|| self.latest.get(key), |(_, replaced)| replaced.as_ref())
    }

    /// Sets or deletes a key's row, at a time in Unix milliseconds.
    pub fn put(&mut self, key: &[u8], value: Option<Value>, time: i64) {
        let replaced = match value {
            Some(value) => {
                self.latest_size += size_of_row(key, Some(&value));
                self.latest.insert(key.into(), value)
            }
            None => self.latest.remove(key),
        };
        if replaced.is_some() {
            self.latest_size -= size_of_row(key, replaced.as_ref());
        }
        if self.keeps_history && (time >= self.horizon || self.history.contains_key(key)) {
            self.history_size += size_of_row(key, replaced.as_ref());
            let changes = self.history.entry(key.into()).or_insert_with(|| Changes::with_capacity(1));
            // Producers' clocks differ, and a key's changes must stay in order.
            let time = changes.back().map_or(time, |(last, _)| time.max(*last));
            changes.push_back((time, replaced));
        }
    }

    /// Forgets the changes before a time, and keeps none of those from now on.
    pub fn forget_before(&mut self, horizon: i64) {
        self.horizon = horizon;
        self.history.retain(|key, changes| {
            let old = changes.partition_point(|(time, _)| *time < horizon);
            let sizes = changes.drain(..old).map(|(_, replaced)| size_of_row(key, replaced.as_ref()));
            self.history_size -= sizes.sum::<usize>();
            !changes.is_empty()
        });
    }

    pub(super) fn clear(&mut self) {
        *self = Self { keeps_history: self.keeps_history, horizon: self.horizon, ..Self::default() };
    }
}

/// The rows hold records' values, which no log may show.
impl std::fmt::Debug for Rows {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} rows", self.count())
    }
}
