//! One slot's state, in three layers: a meter, a cache of what has changed since the last commit,
//! and the rows, which the changelog mirrors.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;

use super::keys::INDEXED;

/// The bytes that a row takes in the tree, and by the allocator's rounding.
const ROW_OVERHEAD: usize = 72;

pub type Rows = BTreeMap<Box<[u8]>, Box<[u8]>>;

/// A key and its value, as a scan gives them.
pub type StoredRow<'s> = (Cow<'s, [u8]>, Cow<'s, [u8]>);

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

/// Keys and values of any length, in the order of the keys' bytes.
///
/// A read borrows what is in memory and copies the rest. It returns no error: a store that cannot be read finds
/// nothing and refuses the next commit, so no operator need handle that.
///
/// A `get` is cheaper than a scan, and scans go forwards only. To take the first row of a node's prefix and remove it,
/// again and again, is cheap. A change cannot be undone: after a failed commit the store is restored anew.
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

    pub fn get(&self, key: &[u8]) -> Option<Cow<'_, [u8]>> {
        self.rows.get(key).map(|value| Cow::Borrowed(&**value))
    }

    /// Returns the rows from the key `first` to the key `last`, both included.
    pub fn range<'s>(&'s self, first: &[u8], last: &[u8]) -> impl Iterator<Item = StoredRow<'s>> + use<'s> {
        let last = SmallVec::<[u8; 64]>::from_slice(last);
        self.from(first).take_while(move |(key, _)| **key <= *last)
    }

    /// Returns the rows whose keys start with `prefix`.
    pub fn with_prefix<'s>(&'s self, prefix: &[u8]) -> impl Iterator<Item = StoredRow<'s>> + use<'s> {
        self.with_prefix_from(prefix, prefix)
    }

    /// Returns the rows whose keys start with `prefix`, from the key `first` on.
    pub fn with_prefix_from<'s>(
        &'s self,
        prefix: &[u8],
        first: &[u8],
    ) -> impl Iterator<Item = StoredRow<'s>> + use<'s> {
        let owned = SmallVec::<[u8; 32]>::from_slice(prefix);
        self.from(first.max(prefix)).take_while(move |(key, _)| key.starts_with(&owned))
    }

    fn from<'s>(&'s self, first: &[u8]) -> impl Iterator<Item = StoredRow<'s>> + use<'s> {
        let rows = self.rows.range::<[u8], _>((Bound::Included(first), Bound::Unbounded));
        rows.map(|(key, value)| (Cow::Borrowed(&**key), Cow::Borrowed(&**value)))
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
                log(&key, value.as_deref())?;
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
