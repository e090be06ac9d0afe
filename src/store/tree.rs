//! The rows on disk, in a log-structured merge tree. Each write is one sorted run, so it needs no log of its own.
//!
//! The tree's key `HEADER` holds what the last write said of the rows. A row's key follows the byte `ROW`. The tree
//! takes no key over 64 KiB, so a long key is cut short and ends in its digest, and its rest goes before the value.

use std::ops::Bound;
use std::sync::Arc;

use lsm_tree::compaction::Leveled;
use lsm_tree::config::{BlockSizePolicy, PinningPolicy};
use lsm_tree::{
    AbstractTree, AnyTree, Config, DescriptorTable, Error, Guard, Result, SeqNo, SequenceNumberCounter, Slice,
};
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use super::cache::Cache;
use super::encoding::Reader;
use super::folder::Folder;
use crate::wire::varint;

const HEADER: &[u8] = &[0];
const ROW: u8 = 1;

pub const LONG_KEY: usize = 16 << 10;

/// A read that misses the cache copies and checks one block.
const BLOCK_SIZE: u32 = 1024;

/// The most files that a tree keeps open. Each has its own, so that a deleted tree holds no space on the disk.
const OPEN_FILES: usize = 48;

/// There are no snapshots, so reads see all, and a merge keeps only the latest value.
const LATEST: SeqNo = SeqNo::MAX;

pub type OwnedRow = (Vec<u8>, Vec<u8>);

pub struct Tree {
    tree: AnyTree,
    /// It advances with each change of the tree's files.
    version: SequenceNumberCounter,
}

impl Tree {
    pub fn open(folder: &Folder, cache: &Cache) -> Result<Self> {
        let version = SequenceNumberCounter::default();
        // In parts, filters and indexes pass through the cache, and so take no memory beside it.
        let tree = Config::new(folder.tree(), version.clone(), SequenceNumberCounter::default())
            .use_cache(cache.blocks.clone())
            .use_descriptor_table(Some(Arc::new(DescriptorTable::new(OPEN_FILES))))
            .data_block_size_policy(BlockSizePolicy::all(BLOCK_SIZE))
            .filter_block_partitioning_policy(PinningPolicy::all(true))
            .index_block_partitioning_policy(PinningPolicy::all(true))
            .filter_block_pinning_policy(PinningPolicy::disabled())
            .index_block_pinning_policy(PinningPolicy::disabled())
            .open()?;
        version.set(tree.get_highest_seqno().map_or(0, |highest| highest + 1));
        Ok(Self { tree, version })
    }

    pub fn file_bytes(&self) -> u64 {
        self.tree.disk_space()
    }

    pub fn header(&self) -> Result<Option<Slice>> {
        self.tree.get(HEADER, LATEST)
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        match self.tree.get(stored_key(key), LATEST)? {
            Some(value) if key.len() > LONG_KEY => Ok(Some(split_long(&value)?.1.into())),
            value => Ok(value),
        }
    }

    /// Returns the rows from the key `first` up to the key `end`, which is left out.
    pub fn scan(&self, first: Vec<u8>, end: Option<Vec<u8>>) -> impl Iterator<Item = Result<OwnedRow>> + Send + use<> {
        let start_of = |key: &[u8]| [&[ROW], &key[..key.len().min(LONG_KEY)]].concat();
        let stored_end = match &end {
            Some(end) if end.len() > LONG_KEY => after_prefix(&start_of(end)),
            end => end.as_deref().map(start_of),
        };
        let bounds = (Bound::Included(start_of(&first)), stored_end.map_or(Bound::Unbounded, Bound::Excluded));
        let mut rows = self.tree.range(bounds, LATEST, None).map(|guard| decode(guard.into_inner()?)).peekable();
        // Long keys with one start lie in the order of their digests.
        let mut long_rows: Vec<OwnedRow> = Vec::new();
        let sorted = std::iter::from_fn(move || {
            if long_rows.is_empty() {
                match rows.next()? {
                    Ok(row) if row.0.len() > LONG_KEY => long_rows.push(row),
                    other => return Some(other),
                }
                while let Some(row) = rows
                    .next_if(|row| row.as_ref().map_or(true, |(key, _)| key.starts_with(&long_rows[0].0[..LONG_KEY])))
                {
                    match row {
                        Ok(row) => long_rows.push(row),
                        error => return Some(error),
                    }
                }
                long_rows.sort_unstable_by(|one, other| other.cmp(one));
            }
            long_rows.pop().map(Ok)
        });
        let is_wanted = move |key: &Vec<u8>| *key >= first && end.as_ref().is_none_or(|end| key < end);
        sorted.filter(move |row| row.as_ref().map_or(true, |(key, _)| is_wanted(key)))
    }

    /// Writes the header and the changes, all or nothing. They must come in the order of their keys.
    pub fn write<'c>(&self, header: &[u8], changes: impl Iterator<Item = (&'c [u8], Option<&'c [u8]>)>) -> Result<()> {
        let mut run = self.tree.ingestion()?;
        run.write(HEADER, header)?;
        let mut changes = changes.peekable();
        let mut add = |key: &[u8], value: Option<&[u8]>| match value {
            Some(value) => run.write(key, value),
            None => run.write_tombstone(key),
        };
        while let Some((key, value)) = changes.next() {
            if key.len() <= LONG_KEY {
                add(&stored_key(key), value)?;
                continue;
            }
            let alike = std::iter::from_fn(|| changes.next_if(|(next, _)| next.starts_with(&key[..LONG_KEY])));
            let encode = |(key, value): (&[u8], Option<&[u8]>)| (stored_key(key), value.map(|it| join_long(key, it)));
            let mut long_rows: Vec<_> = [(key, value)].into_iter().chain(alike).map(encode).collect();
            long_rows.sort_unstable();
            long_rows.iter().try_for_each(|(key, value)| add(key, value.as_deref()))?;
        }
        run.finish()
    }

    /// Merges runs until a read has few to look in.
    pub fn compact(&self) -> Result<()> {
        loop {
            let before = self.version.get();
            self.tree.compact(Arc::new(Leveled::default()), LATEST)?;
            if self.version.get() == before {
                return Ok(());
            }
        }
    }
}

/// Returns the least key that is greater than all with this prefix, if there is one.
pub fn after_prefix(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|byte| *byte < u8::MAX)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}

fn stored_key(key: &[u8]) -> SmallVec<[u8; 64]> {
    let mut stored = SmallVec::from_slice(&[ROW]);
    stored.extend_from_slice(&key[..key.len().min(LONG_KEY)]);
    if key.len() > LONG_KEY {
        stored.extend_from_slice(&Sha256::digest(key));
    }
    stored
}

fn join_long(key: &[u8], value: &[u8]) -> Vec<u8> {
    let mut stored = Vec::new();
    varint::write_prefixed(&mut stored, &key[LONG_KEY..]);
    stored.extend_from_slice(value);
    stored
}

/// Returns the rest of a long key, and its value.
fn split_long(stored: &[u8]) -> Result<(&[u8], &[u8])> {
    let mut reader = Reader(stored);
    Ok((reader.bytes().map_err(|_| Error::Unrecoverable)?, reader.0))
}

fn decode((key, value): (Slice, Slice)) -> Result<OwnedRow> {
    let key = key.get(1..).ok_or(Error::Unrecoverable)?;
    if key.len() <= LONG_KEY {
        return Ok((key.to_vec(), value.to_vec()));
    }
    let (rest, value) = split_long(&value)?;
    Ok(([&key[..LONG_KEY], rest].concat(), value.to_vec()))
}
