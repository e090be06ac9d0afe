//! Sequence numbers of idempotent and transactional batches that lose records or are split. The rules do no I/O; only
//! `store` and `journal` do.
//!
//! A broker wants sequence numbers with no gaps, and takes a range that it has seen for a
//! duplicate without comparing contents. So a range must never stand for two different writes,
//! and a retry must get the range that it had before.

mod journal;
mod oldest;
mod partition;
mod parts;
mod retry_gate;
mod store;
mod table;
mod untouched;

#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use partition::PartitionSequence;
pub use parts::{NextPart, PartEvent, Progress};
pub use retry_gate::RetryGate;
pub use store::{InFlightGuard, SequenceStore};
pub use untouched::PassDecision;

use crate::wire::batch::ProducerIdAndEpoch;

/// Names one producer's batches for one partition, over all connections.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub producer_id: i64,
    pub topic: Arc<str>,
    pub partition: i32,
}

impl Key {
    pub fn new(producer_id: i64, topic: &Arc<str>, partition: i32) -> Self {
        Self { producer_id, topic: topic.clone(), partition }
    }

    fn topic_partition(&self) -> (Arc<str>, i32) {
        (self.topic.clone(), self.partition)
    }
}

/// A batch as the client sent it, and what the pipelines made of it.
#[derive(Debug, Clone, Copy)]
pub struct IncomingBatch {
    pub connection: u64,
    pub epoch: i16,
    pub transactional: bool,
    /// The batch's base sequence.
    pub first: i32,
    pub count: i32,
    /// A digest of the records: franz-go and kafkajs reuse a failed range for other records.
    pub content: u64,
    pub verdict: BatchVerdict,
    /// Whether what is kept may be too large for one batch.
    pub needs_parts: bool,
}

/// What the pipelines have decided about a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BatchVerdict {
    Keep(Selection),
    /// The batch is refused for good.
    Refuse,
    /// There is no verdict yet, as when the registry is down.
    Later,
    /// The batch was not even read, so there is no telling whether it is a retry.
    Unread,
}

/// Which records of a batch are kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Selection {
    pub kept: i32,
    pub digest: u64,
}

impl Selection {
    /// Makes a selection of `kept` records. `left_out` has the indexes of the client's records that are not kept.
    pub fn new(kept: i32, left_out: &[u32]) -> Self {
        let indexes: Vec<u8> = left_out.iter().flat_map(|index| index.to_be_bytes()).collect();
        Self { kept, digest: xxhash_rust::xxh3::xxh3_64(&indexes) }
    }

    pub fn all(count: i32) -> Self {
        Self::new(count, &[])
    }
}

/// What the caller must do with a batch of a renumbered producer.
#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    /// Forward the kept records under this identity and first sequence.
    Forward(Ticket, ProducerIdAndEpoch, i32),
    /// Write the kept records in parts, as [`table::SequenceTable::advance_part`] says.
    Split(Ticket),
    /// Nothing is kept. Settling the ticket gives the response when its turn comes.
    Absorb(Ticket),
    /// The batch was written before. Settling the ticket gives the response when its turn comes.
    Replay(Ticket),
    /// Respond with this error code.
    Error(i16),
    /// It is this batch's turn, so give the pipelines' refusal.
    GiveVerdict,
    /// Try again once this connection's earlier requests have their responses.
    Wait,
    /// Get a producer id from the broker, and call [`table::SequenceTable::assign`].
    NeedIdentity,
    /// Learn what the broker knows of this transactional producer, and call [`table::SequenceTable::resume`].
    NeedState,
    /// The log may differ from what this transactional producer was told.
    MustAbort,
}

/// An admitted batch whose outcome is still to be given to [`table::SequenceTable::settle`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    serial: u64,
    connection: u64,
    /// Whether an earlier batch was unresolved when this one went out.
    behind: bool,
}

impl Ticket {
    pub fn is_behind(&self) -> bool {
        self.behind
    }
}

/// What has become of an admitted batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Broker {
        error: i16,
        base_offset: i64,
    },
    /// The batch's turn has come, and it was never sent to the broker.
    Local,
    /// The batch was admitted, but then not forwarded.
    Unsent,
    /// The connection ended first.
    Lost,
}

/// The base offset to acknowledge (-1 for none), or the error to give.
pub type Settled = Result<i64, i16>;

/// Whether a transactional producer that weir did not know can go on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resumption {
    Resumed,
    /// Part of a transaction was written under a numbering that is lost.
    MustAbort,
    Error(i16),
}

/// Why a partition's numbering began anew. Batches in flight may then be written twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    UnknownProducer,
    /// The client gave up on, or the pipelines now judge otherwise, a batch that may be written.
    Abandoned,
    /// The broker does not expect the sequence that weir does.
    OutOfStep,
}

/// Returns the sequence number `count` after this one. They wrap from 2^31 - 1 to 0.
fn advance(sequence: i32, count: i32) -> i32 {
    sequence.wrapping_add(count) & i32::MAX
}

/// Returns whether `one` is older than `other`, by the shorter distance round the wrap.
fn precedes(one: i32, other: i32) -> bool {
    (1..1 << 30).contains(&(other.wrapping_sub(one) & i32::MAX))
}
