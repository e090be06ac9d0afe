//! The rows of a store that have left memory, less those that have changed since.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::OnceLock;

use lsm_tree::Slice;
use parking_lot::Mutex;

use super::cache::Cache;
use super::error::DiskError;
use super::folder::Folder;
use super::scan::Rows;
use super::tree::{OwnedRow, Tree, after_prefix};

/// The length of the prefix of a node's keys of one kind.
const PREFIX: usize = 3;

/// How much of a prefix's first rows is read at once.
const HEAD_BYTES: usize = 32 << 10;

pub struct Disk {
    // The tree's files close before the folder's lock ends.
    tree: Tree,
    folder: Folder,
    /// The keys that the tree has, and the store no longer.
    pub removed: HashSet<Box<[u8]>, ahash::RandomState>,
    /// The last key that was looked up, with its value. A `put` mostly follows a `get` of its key.
    last_read: Mutex<Option<(Vec<u8>, Option<Slice>)>>,
    heads: Mutex<HashMap<[u8; PREFIX], Head>>,
    failure: OnceLock<DiskError>,
}

/// The tree's first rows under a prefix that still count.
///
/// Operators expire state by taking the first row and removing it. Without this, each such scan would seek in every
/// run, and then pass all the rows that were removed before.
struct Head {
    rows: VecDeque<OwnedRow>,
    /// Where the rows that have yet to be read start. It is `None` once there are no more.
    next: Option<Vec<u8>>,
}

impl Disk {
    /// Starts an empty tree in the folder, in place of all that is there.
    pub fn create(path: &Path, cache: &Cache) -> Result<Self, DiskError> {
        let create = || {
            let folder = Folder::lock(path)?;
            folder.clear()?;
            Ok(Self::new(Tree::open(&folder, cache)?, folder))
        };
        create().map_err(|cause| DiskError::of_write(path, &cause))
    }

    /// Opens the folder's tree, and returns it with its header. A damaged tree is deleted.
    pub fn open(path: &Path, cache: &Cache) -> Result<Option<(Self, Slice)>, DiskError> {
        if !Folder::has_tree(path) {
            return Ok(None);
        }
        let folder = Folder::lock(path).map_err(|cause| DiskError::of_write(path, &cause.into()))?;
        let open = || {
            folder.verify()?;
            folder.remove_broken_tables()?;
            let tree = Tree::open(&folder, cache)?;
            Ok(tree.header()?.map(|header| (tree, header)))
        };
        match open() {
            Ok(opened) => Ok(opened.map(|(tree, header)| (Self::new(tree, folder), header))),
            Err(cause) => {
                folder.clear().ok();
                Err(DiskError::of_read(path, &cause))
            }
        }
    }

    fn new(tree: Tree, folder: Folder) -> Self {
        let (removed, last_read, heads, failure) = Default::default();
        Self { tree, folder, removed, last_read, heads, failure }
    }

    /// Deletes the files. If that fails, they still hold an earlier state that the changelog brings up to date.
    pub fn delete(self) {
        self.folder.clear().ok();
    }

    pub fn file_bytes(&self) -> u64 {
        self.tree.file_bytes()
    }

    pub fn check(&self) -> Result<(), DiskError> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn fail(&self, error: DiskError) -> DiskError {
        self.failure.get_or_init(|| error).clone()
    }

    fn read<T>(&self, result: lsm_tree::Result<T>) -> Option<T> {
        result.map_err(|cause| self.fail(DiskError::of_read(&self.folder.path, &cause))).ok()
    }

    /// Returns the value that the tree has, even if the key has been removed since.
    pub fn written(&self, key: &[u8]) -> Option<Slice> {
        let mut last_read = self.last_read.lock();
        if let Some((_, value)) = last_read.as_ref().filter(|(last, _)| last == key) {
            return value.clone();
        }
        let value = self.read(self.tree.get(key))?;
        let (last, last_value) = last_read.get_or_insert_default();
        key.clone_into(last);
        last_value.clone_from(&value);
        value
    }

    /// Returns the rows from `first` up to `end`, but for those whose keys are removed or in `newer`.
    pub fn scan<'d>(
        &'d self,
        first: &[u8],
        end: Option<Vec<u8>>,
        newer: &'d Rows,
    ) -> Box<dyn Iterator<Item = OwnedRow> + Send + 'd> {
        let rest = move |first: Vec<u8>, end: Option<Vec<u8>>| {
            let is_empty = end.as_ref().is_some_and(|end| *end <= first);
            let rows = (!is_empty).then(|| self.tree.scan(first, end)).into_iter().flatten();
            rows.map_while(|row| self.read(row)).filter(move |(key, _)| self.counts(key, newer))
        };
        let prefix = first.first_chunk().filter(|prefix| end.is_some() && end <= after_prefix(*prefix));
        match prefix.map(|prefix| self.first_row(prefix, newer)) {
            Some(None) => Box::new(std::iter::empty()),
            Some(Some((key, _))) if end.as_ref().is_some_and(|end| key >= *end) => Box::new(std::iter::empty()),
            Some(Some(row)) if *row.0 >= *first => {
                let next = [&row.0[..], &[0]].concat();
                Box::new([row].into_iter().chain(std::iter::once_with(move || rest(next, end)).flatten()))
            }
            _ => Box::new(rest(first.to_vec(), end)),
        }
    }

    /// Returns whether the tree's row is the key's current one. Until the next write, one that is not stays so.
    fn counts(&self, key: &[u8], newer: &Rows) -> bool {
        !self.removed.contains(key) && !newer.contains_key(key)
    }

    fn first_row(&self, prefix: &[u8; PREFIX], newer: &Rows) -> Option<OwnedRow> {
        let mut heads = self.heads.lock();
        let head = heads.entry(*prefix).or_insert_with(|| Head { rows: VecDeque::new(), next: Some(prefix.to_vec()) });
        loop {
            while head.rows.pop_front_if(|(key, _)| !self.counts(key, newer)).is_some() {}
            if let Some(row) = head.rows.front() {
                return Some(row.clone());
            }
            let mut bytes = 0;
            for row in self.tree.scan(head.next.take()?, after_prefix(prefix)) {
                let (key, value) = self.read(row)?;
                if bytes > HEAD_BYTES {
                    head.next = Some(key);
                    break;
                }
                bytes += size_of::<OwnedRow>() + key.len() + value.len();
                head.rows.push_back((key, value));
            }
        }
    }

    /// Writes the `rows`, the removals and the header, all or nothing.
    pub fn write(&mut self, header: &[u8], rows: &Rows) -> Result<(), DiskError> {
        self.check()?;
        let mut removed: Vec<_> = self.removed.iter().map(|key| &**key).collect();
        removed.sort_unstable();
        let mut removed = removed.into_iter().peekable();
        let mut rows = rows.iter().peekable();
        let changes =
            std::iter::from_fn(|| match removed.next_if(|key| rows.peek().is_none_or(|row| **key < **row.0)) {
                Some(key) => Some((key, None)),
                None => rows.next().map(|(key, value)| (&**key, Some(&**value))),
            });
        let written = self.tree.write(header, changes).and_then(|()| self.tree.compact());
        written.map_err(|cause| self.fail(DiskError::of_write(&self.folder.path, &cause)))?;
        (self.removed, self.last_read, self.heads) = Default::default();
        Ok(())
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if self.failure.get().is_some_and(|failure| failure.is_damaged) {
            self.folder.clear().ok();
        }
    }
}
