//! The topic that holds the snapshots of a topology's cuts.
//!
//! Partition 0 is an index, in JSON. Partition s + 1 has the snapshots of slot s, in chunks whose key
//! is the epoch and the chunk's number. Cuts follow each other, so pruning moves each partition's start.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::snapshot;
use crate::kafka::{OutgoingRecord, PartitionReader, TransactionError, TransactionalProducer};
use crate::store::encoding::BoxedRow;

const INDEX_PARTITION: i32 = 0;

/// The key of the index's records.
const FORMAT: &[u8] = b"1";

/// Returns the partition that holds a slot's snapshots.
pub fn snapshot_partition(slot: usize) -> i32 {
    slot as i32 + 1
}

pub fn chunk_key(epoch: i64, number: u32) -> Vec<u8> {
    [&epoch.to_be_bytes()[..], &number.to_be_bytes()].concat()
}

/// Formats the XXH3 of a snapshot as the index has it.
pub fn format_checksum(hash: u64) -> String {
    format!("{hash:016x}")
}

/// A record of the index.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Begun(Begun),
    Stored(Stored),
}

/// The entry that the command writes before any slot learns of the cut.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Begun {
    pub epoch: i64,
    /// The manifest's id.
    pub state_id: String,
    /// The end offset of each partition of this topic at that time.
    pub from: Vec<i64>,
}

/// The entry that a slot writes after its snapshot.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub epoch: i64,
    pub slot: usize,
    pub bytes: usize,
    /// The snapshot's XXH3, in hex.
    pub checksum: String,
    /// The topic, the partition and the next offset of each of the slot's inputs.
    pub offsets: Vec<(String, i32, i64)>,
}

impl Entry {
    pub fn send(&self, producer: &mut TransactionalProducer, topic: &str) -> Result<(), TransactionError> {
        let value = serde_json::to_vec(self).unwrap_or_default();
        producer.send(OutgoingRecord::keyed(topic, INDEX_PARTITION, FORMAT, Some(&value)))
    }
}

/// The entries of the index that have been read.
#[derive(Default)]
pub struct Index {
    pub begun: BTreeMap<i64, Begun>,
    /// The stored snapshots, by epoch and slot.
    pub stored: BTreeMap<(i64, usize), Stored>,
    next_offset: i64,
}

impl Index {
    pub fn catch_up(&mut self, log: &PartitionReader, topic: &str) -> anyhow::Result<()> {
        log.read(topic, INDEX_PARTITION, self.next_offset, |record| {
            let entry = record.value().filter(|_| record.key() == Some(FORMAT));
            let entry = entry.and_then(|entry| serde_json::from_slice(entry).ok());
            match entry.with_context(|| format!("{topic} is damaged, or is from a newer weir"))? {
                Entry::Begun(begun) => {
                    self.begun.insert(begun.epoch, begun);
                }
                Entry::Stored(stored) => {
                    self.stored.insert((stored.epoch, stored.slot), stored);
                }
            }
            self.next_offset = record.offset() + 1;
            Ok(ControlFlow::Continue(()))
        })
    }

    pub fn stored_at(&self, epoch: i64) -> impl Iterator<Item = &Stored> {
        self.stored.range((epoch, 0)..=(epoch, usize::MAX)).map(|(_, stored)| stored)
    }

    /// Reads a slot's state at a cut, and returns the offset at which its snapshot starts.
    ///
    /// It calls `on_chunk` with each chunk's rows, the bytes read and the bytes in all. An owner that takes over begins
    /// the snapshot again, so the rows are the cut's only if `from` is the result of an earlier call.
    pub fn read(
        &self,
        log: &PartitionReader,
        topic: &str,
        (epoch, slot): (i64, usize),
        from: Option<i64>,
        mut on_chunk: impl FnMut(Vec<BoxedRow>, usize, usize) -> anyhow::Result<()>,
    ) -> anyhow::Result<i64> {
        let lost = || format!("{topic} no longer has the whole snapshot of slot {slot} for cut {epoch}");
        let begun_at = self.begun.get(&epoch).and_then(|begun| begun.from.get(slot + 1).copied());
        let from = from.or(begun_at).with_context(lost)?;
        let stored = self.stored.get(&(epoch, slot)).with_context(lost)?;
        let mut attempt = Attempt::default();
        let mut is_whole = false;
        log.read(topic, snapshot_partition(slot), from, |record| {
            let mut rows = Vec::new();
            if let Some(number) = record.key().and_then(|key| key.strip_prefix(&epoch.to_be_bytes())) {
                if number == [0; 4] {
                    attempt =
                        Attempt { start: record.offset(), parser: Some(Default::default()), ..Attempt::default() };
                }
                rows = attempt.push(record.value().unwrap_or_default());
            }
            is_whole = attempt.bytes == stored.bytes && format_checksum(attempt.hasher.digest()) == stored.checksum;
            on_chunk(rows, attempt.bytes, stored.bytes)?;
            Ok(if is_whole { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        ensure!(is_whole, lost());
        ensure!(attempt.parser.is_some_and(|parser| parser.is_finished()), "the snapshot is from a newer weir");
        Ok(attempt.start)
    }
}

/// The chunks that one owner of a slot has stored.
#[derive(Default)]
struct Attempt {
    start: i64,
    bytes: usize,
    hasher: Xxh3Default,
    /// There is none once a chunk could not be parsed. The checksum then tells damage from a newer format.
    parser: Option<snapshot::Parser>,
}

impl Attempt {
    fn push(&mut self, chunk: &[u8]) -> Vec<BoxedRow> {
        self.bytes += chunk.len();
        self.hasher.update(chunk);
        let rows = self.parser.as_mut().and_then(|parser| parser.push(chunk).ok());
        self.parser.take_if(|_| rows.is_none());
        rows.unwrap_or_default()
    }
}
