//! One slot's state, in three layers: a meter, a cache of what has changed since the last commit,
//! and the rows, which the changelog mirrors.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;

use super::keys::INDEXED;

/// The bytes that a row takes in the tree, and by the allocator's rounding.
const ROW_OVERHEAD: usize = 72;

pub type Rows = BTreeMap<Box<[u8]>, Box<[u8]>>;

/// Counts a store's bytes into the total of the topology's slots on this member.
struct Meter {
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Meter {
    fn add(&mut self, key: &[u8], value: &[u8]) {
        self.bytes += size(key, value);
        self.total.fetch_add(size(key, value), Ordering::Relaxed);
    }

    fn remove(&mut self, key: &[u8], value: &[u8]) {
        self.bytes -= size(key, value);
        self.total.fetch_sub(size(key, value), Ordering::Relaxed);
    }
}

fn size(key: &[u8], value: &[u8]) -> usize {
    (key.len() + ROW_OVERHEAD) * if key.first() == Some(&INDEXED) { 2 } else { 1 } + value.len()
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// A change cannot be undone: after a failed commit the store is restored anew.
pub struct Store {
    meter: Meter,
    /// Each changed key, and whether the changelog has a value for it.
    changed: HashMap<Box<[u8]>, bool>,
    rows: Rows,
}

impl Store {
    pub fn new(rows: Rows, total: Arc<AtomicUsize>) -> Self {
        let mut meter = Meter { bytes: 0, total };
        for (key, value) in &rows {
            meter.add(key, value);
        }
        Self { meter, changed: HashMap::new(), rows }
    }

    pub fn bytes(&self) -> usize {
        self.meter.bytes
    }

    /// Returns the bytes of all the topology's slots on this member.
    pub fn total_bytes(&self) -> usize {
        self.meter.total.load(Ordering::Relaxed)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.rows.get(key).map(|value| &**value)
    }

    /// Returns the rows from `first` on, in the order of their keys.
    pub fn from<'s>(&'s self, first: &[u8]) -> impl Iterator<Item = (&'s [u8], &'s [u8])> + use<'s> {
        self.rows.range::<[u8], _>((Bound::Included(first), Bound::Unbounded)).map(|(key, value)| (&**key, &**value))
    }

    /// Returns the rows whose keys start with `prefix`, in the order of their keys.
    pub fn with_prefix<'s>(&'s self, prefix: &[u8]) -> impl Iterator<Item = (&'s [u8], &'s [u8])> + use<'s> {
        let owned = SmallVec::<[u8; 32]>::from_slice(prefix);
        self.from(prefix).take_while(move |(key, _)| key.starts_with(&owned))
    }

    /// Sets a key's value. `None` removes the key.
    pub fn put(&mut self, key: &[u8], value: Option<&[u8]>) {
        let before = self.replay(key, value);
        if before.as_deref() != value && !self.changed.contains_key(key) {
            self.changed.insert(key.into(), before.is_some());
        }
    }

    /// Applies a record of the changelog, and returns the value that it replaces.
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Option<Box<[u8]>> {
        let before = match value {
            Some(value) => self.rows.insert(key.into(), value.into()),
            None => self.rows.remove(key),
        };
        if let Some(before) = &before {
            self.meter.remove(key, before);
        }
        if let Some(value) = value {
            self.meter.add(key, value);
        }
        before
    }

    /// Calls `log` once for each key that has changed, with its last value. Returns how many there were.
    pub fn flush<E>(&mut self, mut log: impl FnMut(&[u8], Option<&[u8]>) -> Result<(), E>) -> Result<usize, E> {
        let mut logged = 0;
        for (key, was_logged) in std::mem::take(&mut self.changed) {
            let value = self.get(&key);
            if value.is_some() || was_logged {
                log(&key, value)?;
                logged += 1;
            }
        }
        Ok(logged)
    }

    /// Returns the rows, unless some have changed since the last flush.
    pub fn flushed(&self) -> Option<&Rows> {
        self.changed.is_empty().then_some(&self.rows)
    }
}
