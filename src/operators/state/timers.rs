//! Keys that are due at some event time, so that an operator can evict rows that it stores in another order.
//!
//! Timers are stored in sorted runs, as one record of the changelog for each would double its cost. A run's key is its
//! first time and its digest. Its value has each timer's time, and then its key behind its length.

use xxhash_rust::xxh3::xxh3_128;

use crate::operators::api::EMITTED_AT_ONCE;
use crate::store::encoding::{CorruptState, Reader, sortable};
use crate::store::{self, Store};
use crate::wire::varint;

/// The kind of a run's key in the store.
const RUN: u8 = b't';

/// A run ends at this many bytes. What remains of one that is partly due is written again.
const RUN_BYTES: usize = 16 << 10;

/// Bounds the timers that wait in memory for the next commit.
const MAX_UNSAVED: usize = 100_000;

pub type Timer = (i64, Vec<u8>);

pub struct Timers {
    prefix: [u8; 3],
    unsaved: Vec<Timer>,
    earliest_unsaved: Option<i64>,
}

impl Timers {
    pub fn new(node: u16) -> Self {
        Self { prefix: store::prefix(RUN, node), unsaved: Vec::new(), earliest_unsaved: None }
    }

    /// Sets a timer. It reaches the store with the next [`Self::save`] or [`Self::take_due`].
    pub fn set(&mut self, store: &mut Store, time: i64, key: &[u8]) {
        self.unsaved.push((time, key.to_vec()));
        self.earliest_unsaved = Some(self.earliest_unsaved.map_or(time, |earliest| earliest.min(time)));
        if self.unsaved.len() >= MAX_UNSAVED {
            self.save(store);
        }
    }

    pub fn save(&mut self, store: &mut Store) {
        self.earliest_unsaved = None;
        self.unsaved.sort_unstable();
        let mut timers = self.unsaved.drain(..).peekable();
        let mut run = Vec::new();
        while let Some(first) = timers.peek().map(|(time, _)| *time) {
            run.clear();
            for (time, key) in timers.by_ref().take(EMITTED_AT_ONCE) {
                varint::write(&mut run, time);
                varint::write_prefixed(&mut run, &key);
                if run.len() >= RUN_BYTES {
                    break;
                }
            }
            store.put(&[&self.prefix[..], &sortable(first), &xxh3_128(&run).to_be_bytes()].concat(), Some(&run));
        }
    }

    pub fn earliest(&self, store: &Store) -> Result<Option<i64>, CorruptState> {
        let first = store.with_prefix(&self.prefix).next();
        let saved = first.map(|(key, _)| Reader(&key[self.prefix.len()..]).sortable()).transpose()?;
        Ok(saved.into_iter().chain(self.earliest_unsaved).min())
    }

    /// Removes and returns some timers that are due. It returns none only if none is.
    pub fn take_due(&mut self, store: &mut Store, is_due: impl Fn(i64) -> bool) -> Result<Vec<Timer>, CorruptState> {
        self.save(store);
        let mut due = Vec::new();
        let mut taken = Vec::new();
        for (key, run) in store.with_prefix(&self.prefix) {
            if due.len() >= EMITTED_AT_ONCE || !is_due(Reader(&key[self.prefix.len()..]).sortable()?) {
                break;
            }
            let mut reader = Reader(&run);
            while !reader.0.is_empty() {
                let timer = (reader.long()?, reader.bytes()?.to_vec());
                if is_due(timer.0) { due.push(timer) } else { self.unsaved.push(timer) }
            }
            taken.push(key.into_owned());
        }
        for key in taken {
            store.put(&key, None);
        }
        self.save(store);
        due.sort_unstable();
        Ok(due)
    }
}
