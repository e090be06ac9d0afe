//! Gives a slot's partition of the changelog the state that the slot had at a cut.
//!
//! The changelog is read into a store, which may spill. Each of the cut's rows is then compared with it and taken out
//! of it, and what is left in it gets a tombstone. So neither state need fit into memory.

use crate::kafka::{ConsumedRecord, TransactionError, TransactionalProducer};
use crate::store::Store;
use crate::store::encoding::{BoxedRow, CorruptState};
use crate::topology::manifest::Names;
use crate::topology::state::changelog;
use crate::topology::state::position::Position;
use crate::topology::state::watermark::NEVER;

/// This keeps a transaction short.
const BYTES_PER_COMMIT: usize = 4 << 20;

pub struct ChangelogRestore {
    slot: i32,
    /// The rows of the changelog that have not been compared yet.
    pub current: Store,
    /// The least key that may be left in `current`.
    surplus_from: Vec<u8>,
    pending: Vec<Change>,
    pending_bytes: usize,
    /// How many changes it has committed.
    pub changes: usize,
}

/// A key and its value, or `None` for a tombstone.
type Change = (Box<[u8]>, Option<Box<[u8]>>);

impl ChangelogRestore {
    /// Starts with an empty store. Every slot must have been fenced.
    pub fn new(slot: i32, current: Store) -> Self {
        Self { slot, current, surplus_from: Vec::new(), pending: Vec::new(), pending_bytes: 0, changes: 0 }
    }

    /// Takes the changelog's next record. All of them must come first.
    pub fn replay(&mut self, record: &ConsumedRecord) -> Result<(), CorruptState> {
        self.current.replay(record.key().ok_or(CorruptState)?, changelog::decode(record.value())?);
        Ok(())
    }

    /// Takes a row of the cut.
    pub fn want(&mut self, (key, value): BoxedRow) {
        if self.current.replay(&key, None).is_none_or(|current| current != value) {
            self.pending_bytes += key.len() + value.len();
            self.pending.push((key, Some(value)));
        }
    }

    /// Has the slot read its shuffle from this offset. All before it was sent before the cut and is in the state, or
    /// will be sent again.
    pub fn want_shuffle_at(&mut self, names: &Names, next_offset: i64) {
        let end = Position { next_offset, stream_time: NEVER, shrunk_to: None, topic_id: None };
        self.want((Position::key(&names.shuffle, self.slot).into(), end.encoded().into()));
    }

    /// Removes rows that the cut does not have, until a commit is due. Returns false if there were none.
    pub fn remove_surplus(&mut self) -> bool {
        for (key, _) in self.current.with_prefix_from(&[], &self.surplus_from) {
            self.surplus_from = [&key[..], &[0]].concat();
            self.pending_bytes += key.len();
            self.pending.push((key.into(), None));
            if self.pending_bytes >= BYTES_PER_COMMIT {
                break;
            }
        }
        !self.pending.is_empty()
    }

    pub fn is_commit_due(&self) -> bool {
        self.pending_bytes >= BYTES_PER_COMMIT
    }

    pub fn commit(&mut self, names: &Names, producer: &mut TransactionalProducer) -> Result<(), TransactionError> {
        let mut buffer = Vec::new();
        self.changes += self.pending.len();
        self.pending_bytes = 0;
        for (key, value) in self.pending.drain(..) {
            changelog::send(producer, &names.changelog, self.slot, &key, value.as_deref(), &mut buffer)?;
        }
        producer.commit()
    }
}
