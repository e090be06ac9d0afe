//! The topic that holds the snapshots of a topology's cuts.
//!
//! Partition 0 is an index, in JSON. Partition s + 1 has the snapshots of slot s, in chunks whose key
//! is the epoch and the chunk's number. Cuts follow each other, so pruning moves each partition's start.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Context;
use rdkafka::Message;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::snapshot;
use crate::kafka::{Outgoing, TransactionError, TransactionalProducer};
use crate::lease::Tenure;
use crate::topology::inputs::Inputs;
use crate::topology::log::Log;
use crate::topology::runner::Running;
use crate::topology::store::{Rows, Store};

pub const INDEX: i32 = 0;

/// The key of the index's records.
const FORMAT: &[u8] = b"1";

/// Keeps a transaction well within its timeout.
const CHUNKS_PER_COMMIT: usize = 16;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Begun(Begun),
    Stored(Stored),
}

/// Written by the command, before any slot hears of the cut.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Begun {
    pub epoch: i64,
    /// The manifest's id.
    pub state_id: String,
    /// Where each partition of this topic ended.
    pub from: Vec<i64>,
}

/// Written by a slot, behind its snapshot.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub epoch: i64,
    pub slot: usize,
    pub bytes: usize,
    /// XXH3, in hex.
    pub checksum: String,
    /// The topic, the partition and the next offset of each of the slot's inputs.
    pub offsets: Vec<(String, i32, i64)>,
}

impl Entry {
    pub fn send(&self, producer: &mut TransactionalProducer, topic: &str) -> Result<(), TransactionError> {
        let value = serde_json::to_vec(self).unwrap_or_default();
        producer.send(Outgoing::keyed(topic, INDEX, FORMAT, Some(&value)))
    }
}

#[derive(Default)]
pub struct Index {
    pub begun: BTreeMap<i64, Begun>,
    /// By epoch and slot.
    pub stored: BTreeMap<(i64, usize), Stored>,
    next: i64,
}

impl Index {
    pub fn catch_up(&mut self, log: &Log, topic: &str) -> anyhow::Result<()> {
        log.read(topic, INDEX, self.next, |record| {
            let entry = record.payload().filter(|_| record.key() == Some(FORMAT));
            let entry = entry.and_then(|entry| serde_json::from_slice(entry).ok());
            match entry.with_context(|| format!("{topic} is damaged, or is from a newer weir"))? {
                Entry::Begun(begun) => drop(self.begun.insert(begun.epoch, begun)),
                Entry::Stored(stored) => drop(self.stored.insert((stored.epoch, stored.slot), stored)),
            }
            self.next = record.offset() + 1;
            Ok(ControlFlow::Continue(()))
        })
    }

    pub fn stored_at(&self, epoch: i64) -> impl Iterator<Item = &Stored> {
        self.stored.range((epoch, 0)..=(epoch, usize::MAX)).map(|(_, stored)| stored)
    }

    /// A slot's state at a cut. `tend` is told often how many bytes have been read, and of how many.
    pub fn load(
        &self,
        log: &Log,
        topic: &str,
        (epoch, slot): (i64, usize),
        mut tend: impl FnMut(usize, usize) -> anyhow::Result<()>,
    ) -> anyhow::Result<Rows> {
        let lost = || format!("{topic} no longer has the whole snapshot of slot {slot} for cut {epoch}");
        let from = self.begun.get(&epoch).and_then(|begun| begun.from.get(slot + 1));
        let (from, stored) = from.zip(self.stored.get(&(epoch, slot))).with_context(lost)?;
        let (mut bytes, mut is_whole) = (Vec::new(), false);
        log.read(topic, slot as i32 + 1, *from, |record| {
            if let Some(number) = record.key().and_then(|key| key.strip_prefix(&epoch.to_be_bytes())) {
                // An owner that takes over begins the snapshot again.
                if number == [0; 4] {
                    bytes.clear();
                }
                bytes.extend_from_slice(record.payload().unwrap_or_default());
            }
            is_whole = bytes.len() == stored.bytes && format!("{:016x}", xxh3_64(&bytes)) == stored.checksum;
            tend(bytes.len(), stored.bytes)?;
            Ok(if is_whole { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        snapshot::parse(is_whole.then_some(&bytes).with_context(lost)?).context("the snapshot is from a newer weir")
    }
}

/// Stores a slot's snapshot, in as many transactions as that takes, and leaves the last one open.
pub(in crate::topology) fn save(
    running: &Running,
    tenure: &mut Tenure,
    (store, inputs): (&Store, &Inputs),
    epoch: i64,
) -> Result<Saved, TransactionError> {
    let (topology, slot, names) = (running.name(), tenure.slot(), &running.setup.names);
    let chunks = match snapshot::chunks(&running.setup.plan, store, &names.shuffle) {
        Ok(chunks) => chunks,
        Err(node) => {
            warn!(topology, slot, epoch, node, "a cut is missed: it holds less than 2 GiB of a node in one slot");
            return Ok(Saved::Never);
        }
    };
    let (mut hasher, mut bytes) = (Xxh3Default::new(), 0);
    for (number, chunk) in chunks.enumerate() {
        if (number + 1).is_multiple_of(CHUNKS_PER_COMMIT) || tenure.is_renewal_due() {
            tenure.producer().commit()?;
            tenure.renew_if_due()?;
            if running.is_stopping() || tenure.should_resign() || running.requested_cut() != Some(epoch) {
                return Ok(Saved::NotYet);
            }
        }
        let key = [&epoch.to_be_bytes()[..], &(number as u32).to_be_bytes()].concat();
        tenure.producer().send(Outgoing::keyed(&names.cuts, slot as i32 + 1, &key, Some(&chunk)))?;
        hasher.update(&chunk);
        bytes += chunk.len();
    }
    let stored =
        Stored { epoch, slot, bytes, checksum: format!("{:016x}", hasher.digest()), offsets: inputs.offsets() };
    Entry::Stored(stored).send(tenure.producer(), &names.cuts)?;
    info!(topology, slot, epoch, bytes, "stored a snapshot for a cut");
    Ok(Saved::Whole)
}

pub(in crate::topology) enum Saved {
    Whole,
    /// The slot is to be given up, or the cut is no longer wanted.
    NotYet,
    Never,
}
