//! Gives a slot's partition of the changelog the state that the slot had at a cut.

use std::collections::HashMap;
use std::ops::ControlFlow;

use crate::kafka::{PartitionReader, TransactionError, TransactionalProducer};
use crate::store::Rows;
use crate::store::encoding::CorruptState;
use crate::topology::manifest::Names;
use crate::topology::state::changelog;
use crate::topology::state::position::Position;
use crate::topology::state::watermark::NEVER;

/// The changes that are left to write: each key whose value differs from the cut's, with its value at the cut.
pub struct ChangelogRestore {
    slot: i32,
    changes: std::vec::IntoIter<Change>,
    buffer: Vec<u8>,
}

/// A key and its value, or `None` for a tombstone.
type Change = (Box<[u8]>, Option<Box<[u8]>>);

impl ChangelogRestore {
    /// Compares a slot's changelog with the `wanted` state, and calls `on_record` for each record that it reads.
    /// Every slot must have been fenced.
    pub fn plan(
        log: &PartitionReader,
        (names, has_shuffle): (&Names, bool),
        slot: i32,
        mut wanted: Rows,
        mut on_record: impl FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<Self> {
        if has_shuffle {
            // All that the shuffle holds was sent before the cut and is in the state, or will be sent again.
            let end = Position {
                next_offset: log.offsets(&names.shuffle, slot)?.end,
                stream_time: NEVER,
                shrunk_to: None,
                topic_id: None,
            };
            wanted.insert(Position::key(&names.shuffle, slot).into(), end.encoded().into());
        }
        let mut is_right = HashMap::<Box<[u8]>, bool>::new();
        log.read(&names.changelog, slot, 0, |record| {
            let key = record.key().ok_or(CorruptState)?;
            match changelog::decode(record.value())? {
                Some(value) => is_right.insert(key.into(), wanted.get(key).is_some_and(|wanted| **wanted == *value)),
                None => is_right.remove(key),
            };
            on_record().map(ControlFlow::Continue)
        })?;
        let absent_or_wrong = wanted.into_iter().filter(|(key, _)| is_right.remove(key) != Some(true));
        let mut changes: Vec<_> = absent_or_wrong.map(|(key, value)| (key, Some(value))).collect();
        changes.extend(is_right.into_keys().map(|surplus| (surplus, None)));
        Ok(Self { slot, changes: changes.into_iter(), buffer: Vec::new() })
    }

    pub fn remaining(&self) -> usize {
        self.changes.len()
    }

    /// Commits as many of the changes as fit a short transaction.
    pub fn commit_next(&mut self, names: &Names, producer: &mut TransactionalProducer) -> Result<(), TransactionError> {
        const BYTES_PER_COMMIT: usize = 4 << 20;
        let mut bytes = 0;
        while bytes < BYTES_PER_COMMIT
            && let Some((key, value)) = self.changes.next()
        {
            changelog::send(producer, &names.changelog, self.slot, &key, value.as_deref(), &mut self.buffer)?;
            bytes += key.len() + value.map_or(0, |value| value.len());
        }
        producer.commit()
    }
}
