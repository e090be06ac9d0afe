//! The values of one aggregate of one group, for aggregates that need them all. Each is a key of its own in the store.
//!
//! A key is the kind, the group's name, the aggregate's index and the value. It maps to the number of the value's copies.

use std::collections::BTreeMap;

use crate::store::Store;
use crate::store::encoding::{CorruptState, Reader};
use crate::wire::varint;

/// About how many bytes a change takes in memory, beside its value.
const CHANGE_OVERHEAD: usize = 48;

#[derive(Debug, Clone, Default)]
pub struct Members {
    /// The number of different values in the store.
    pub distinct: i64,
    /// The changes to the numbers of copies that have yet to reach the store.
    changes: BTreeMap<Vec<u8>, i64>,
}

impl Members {
    /// Adds copies of a value, and returns how many bytes the changes have grown by.
    pub fn add(&mut self, value: &[u8], copies: i64) -> usize {
        if let Some(known) = self.changes.get_mut(value) {
            *known += copies;
            return 0;
        }
        self.changes.insert(value.to_vec(), copies);
        value.len() + CHANGE_OVERHEAD
    }

    /// Takes the changes of another, which has nothing in the store.
    pub fn merge(&mut self, other: Self) {
        for (value, copies) in other.changes {
            *self.changes.entry(value).or_default() += copies;
        }
    }

    /// Moves the changes to the store. Unless it `counts_copies`, a value that is there already is not written again.
    pub fn save(&mut self, store: &mut Store, prefix: &[u8], counts_copies: bool) -> Result<(), CorruptState> {
        let mut encoded = Vec::new();
        for (value, change) in std::mem::take(&mut self.changes) {
            let key = [prefix, &value].concat();
            let before = store.get(&key).map_or(Ok(0), |copies| Reader(&copies).long())?;
            let after = if counts_copies { before + change } else { 1 };
            self.distinct += i64::from(after > 0) - i64::from(before > 0);
            encoded.clear();
            varint::write(&mut encoded, after);
            store.put(&key, (after > 0).then_some(&encoded));
        }
        Ok(())
    }

    /// Moves the values out of the store and into the changes.
    pub fn unsave(&mut self, store: &mut Store, prefix: &[u8]) -> Result<(), CorruptState> {
        let stored = store.with_prefix(prefix).map(|(key, copies)| Ok((key.into_owned(), Reader(&copies).long()?)));
        for (key, copies) in stored.collect::<Result<Vec<_>, CorruptState>>()? {
            self.add(&key[prefix.len()..], copies);
            store.put(&key, None);
        }
        self.distinct = 0;
        Ok(())
    }

    /// Appends the number of values in the store, the number of changes, and each change's value and copies.
    pub fn write(&self, out: &mut Vec<u8>) {
        varint::write(out, self.distinct);
        varint::write(out, self.changes.len() as i64);
        for (value, copies) in &self.changes {
            varint::write_prefixed(out, value);
            varint::write(out, *copies);
        }
    }

    pub fn read(reader: &mut Reader) -> Result<Self, CorruptState> {
        let distinct = reader.long()?;
        let changes = (0..reader.long()?).map(|_| Ok((reader.bytes()?.to_vec(), reader.long()?)));
        Ok(Self { distinct, changes: changes.collect::<Result<_, CorruptState>>()? })
    }
}
