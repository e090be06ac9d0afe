//! One slot's state, which the changelog mirrors.
//!
//! It is all in memory for as long as the cache has room. After that, memory holds only what has changed since the
//! store last spilled its rows to disk.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;

use super::cache::{Cache, Share};
use super::disk::Disk;
use super::encoding::Reader;
use super::error::DiskError;
use super::scan::{Rows, Scan, StoredRow};
use super::tree::after_prefix;
use crate::wire::varint;

/// The bytes that a row takes in the tree, and by the allocator's rounding.
const ROW_OVERHEAD: usize = 72;

/// Counts a store's rows and bytes, the latter also into the total of the topology's slots on this member.
struct Meter {
    rows: usize,
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Meter {
    fn set(&mut self, rows: usize, bytes: usize) {
        if bytes != self.bytes {
            self.total.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
        }
        (self.rows, self.bytes) = (rows, bytes);
    }

    /// Counts a change of a key's value from one length to another.
    fn change(&mut self, key: &[u8], before: Option<usize>, after: Option<usize>) {
        let rows = self.rows + usize::from(after.is_some()) - usize::from(before.is_some());
        self.set(rows, self.bytes + size(key, after) - size(key, before));
    }
}

/// Returns the bytes of a row whose value has this length, or 0 if there is no row.
fn size(key: &[u8], length: Option<usize>) -> usize {
    length.map_or(0, |length| key.len() + ROW_OVERHEAD + length)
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
    /// The bytes of `rows`, and of the keys that are yet to be removed from disk.
    memory_bytes: usize,
    /// The folder to spill to, and the part of the cache that decides when. A store without them never spills.
    overflow: Option<(PathBuf, Share)>,
    disk: Option<Disk>,
}

impl Store {
    /// Makes a store that stays in memory.
    pub fn new(rows: Rows, total: Arc<AtomicUsize>) -> Self {
        let meter = Meter { rows: 0, bytes: 0, total };
        let mut store =
            Self { meter, changed: HashMap::new(), rows: Rows::new(), memory_bytes: 0, overflow: None, disk: None };
        store.extend(rows);
        store
    }

    /// Makes an empty store that can spill to `folder`. It touches the folder only then.
    pub fn with_folder(folder: PathBuf, cache: Arc<Cache>, total: Arc<AtomicUsize>) -> Self {
        Self { overflow: Some((folder, Share::new(cache))), ..Self::new(Rows::new(), total) }
    }

    /// Has an empty store take the rows of the last spill to its folder, if `accept` makes something of that spill's
    /// label. Otherwise they are deleted.
    pub fn reopen<T>(&mut self, accept: impl FnOnce(&[u8]) -> Option<T>) -> Result<Option<T>, DiskError> {
        let Some((folder, share)) = &self.overflow else { return Ok(None) };
        let Some((disk, header)) = Disk::open(folder, &share.cache)? else { return Ok(None) };
        let mut header = Reader(&header);
        let Some(((rows, bytes), accepted)) = header.long().ok().zip(header.long().ok()).zip(accept(header.0)) else {
            disk.delete();
            return Ok(None);
        };
        self.meter.set(rows as usize, bytes as usize);
        self.disk = Some(disk);
        Ok(Some(accepted))
    }

    /// Returns the bytes that the rows would take in memory.
    pub fn bytes(&self) -> usize {
        self.meter.bytes
    }

    /// Returns the bytes of all the topology's slots on this member.
    pub fn total_bytes(&self) -> usize {
        self.meter.total.load(Ordering::Relaxed)
    }

    pub fn len(&self) -> usize {
        self.meter.rows
    }

    pub fn len_in_memory(&self) -> usize {
        self.rows.len()
    }

    /// Returns the size of its files, if it has spilled.
    pub fn file_bytes(&self) -> Option<u64> {
        self.disk.as_ref().map(Disk::file_bytes)
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<Cow<'_, [u8]>> {
        if let Some(value) = self.rows.get(key) {
            return Some(Cow::Borrowed(value));
        }
        let disk = self.disk.as_ref().filter(|disk| !disk.removed.contains(key))?;
        disk.written(key).map(|value| Cow::Owned(value.to_vec()))
    }

    /// Returns the rows from the key `first` to the key `last`, both included.
    pub fn range<'s>(&'s self, first: &[u8], last: &[u8]) -> impl Iterator<Item = StoredRow<'s>> + use<'s> {
        let owned = SmallVec::<[u8; 64]>::from_slice(last);
        let memory = self.in_memory(first).take_while(move |(key, _)| **key <= *owned).peekable();
        let disk = self.disk.as_ref().map(|disk| disk.scan(first, Some([last, &[0]].concat()), &self.rows).peekable());
        Scan { memory, disk }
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
        let first = first.max(prefix);
        let owned = SmallVec::<[u8; 32]>::from_slice(prefix);
        let memory = self.in_memory(first).take_while(move |(key, _)| key.starts_with(&owned)).peekable();
        let disk = self.disk.as_ref().map(|disk| disk.scan(first, after_prefix(prefix), &self.rows).peekable());
        Scan { memory, disk }
    }

    fn in_memory<'s>(&'s self, first: &[u8]) -> impl Iterator<Item = (&'s [u8], &'s [u8])> + use<'s> {
        self.rows.range::<[u8], _>((Bound::Included(first), Bound::Unbounded)).map(|(key, value)| (&**key, &**value))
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
        let mut before = match value {
            Some(value) => self.rows.insert(key.into(), value.into()),
            None => self.rows.remove(key),
        };
        let length = value.map(<[u8]>::len);
        self.memory_bytes += size(key, length);
        self.memory_bytes -= size(key, before.as_ref().map(|before| before.len()));
        if let Some(disk) = &mut self.disk {
            let was_removed = before.is_none() && disk.removed.contains(key);
            if was_removed && value.is_some() {
                disk.removed.remove(key);
                self.memory_bytes -= size(key, Some(0));
            } else if !was_removed
                && (before.is_none() || value.is_none())
                && let Some(written) = disk.written(key)
            {
                before.get_or_insert_with(|| (*written).into());
                if value.is_none() {
                    disk.removed.insert(key.into());
                    self.memory_bytes += size(key, Some(0));
                }
            }
        }
        self.meter.change(key, before.as_ref().map(|before| before.len()), length);
        before
    }

    /// Adds rows of a snapshot, whose keys it does not have.
    pub fn extend(&mut self, rows: Rows) {
        let bytes: usize = rows.iter().map(|(key, value)| size(key, Some(value.len()))).sum();
        self.meter.set(self.meter.rows + rows.len(), self.meter.bytes + bytes);
        self.memory_bytes += bytes;
        if self.rows.is_empty() {
            self.rows = rows;
        } else {
            self.rows.extend(rows);
        }
    }

    /// Calls `log` once for each key that has changed, with its last value. Returns how many there were.
    /// Those values count only if [`Store::check`] passes.
    pub fn flush<E>(&mut self, mut log: impl FnMut(&[u8], Option<&[u8]>) -> Result<(), E>) -> Result<usize, E> {
        let mut logged = 0;
        for (key, was_logged) in std::mem::take(&mut self.changed) {
            let value = self.rows.get(&key).map(|value| &**value);
            if value.is_some() || was_logged {
                log(&key, value)?;
                logged += 1;
            }
        }
        Ok(logged)
    }

    /// Returns all the rows, unless some are on disk or have changed since the last flush.
    pub fn flushed(&self) -> Option<&Rows> {
        (self.changed.is_empty() && self.disk.is_none()).then_some(&self.rows)
    }

    /// Fails if the disk has ever failed. Nothing that was made of the store since the last commit may then be used.
    pub fn check(&self) -> Result<(), DiskError> {
        self.disk.as_ref().map_or(Ok(()), Disk::check)
    }

    /// Returns whether it must spill, to keep the cache within its limit. Call it often, as it tells the other stores
    /// how much this one holds.
    pub fn is_full(&mut self) -> bool {
        self.overflow.as_mut().is_some_and(|(_, share)| {
            share.set(self.memory_bytes);
            share.is_exceeded()
        })
    }

    /// Moves the rows to disk, together with a `label` that says which state they are. It must follow a flush.
    pub fn spill(&mut self, label: &[u8]) -> Result<(), DiskError> {
        assert!(self.changed.is_empty(), "the disk holds only what the changelog has");
        let Some((folder, share)) = &mut self.overflow else { return Ok(()) };
        let disk = match &mut self.disk {
            Some(disk) => disk,
            None => self.disk.insert(Disk::create(folder, &share.cache)?),
        };
        let mut header = Vec::new();
        varint::write(&mut header, self.meter.rows as i64);
        varint::write(&mut header, self.meter.bytes as i64);
        header.extend_from_slice(label);
        disk.write(&header, &self.rows)?;
        self.rows.clear();
        self.memory_bytes = 0;
        share.set(0);
        Ok(())
    }

    /// Returns whether it has spilled, and now fits into memory with room to spare.
    pub fn fits_again(&self) -> bool {
        let least_share = self.overflow.as_ref().map_or(0, |(_, share)| share.cache.least_share());
        self.disk.is_some() && self.meter.bytes < least_share / 4 * 3
    }

    /// Reads all rows back into memory, and deletes the files.
    pub fn leave_disk(&mut self) -> Result<(), DiskError> {
        let rows = self.with_prefix(&[]).map(|(key, value)| (key.into(), value.into())).collect();
        self.check()?;
        self.rows = rows;
        self.memory_bytes = self.meter.bytes;
        if let Some(disk) = self.disk.take() {
            disk.delete();
        }
        Ok(())
    }
}
