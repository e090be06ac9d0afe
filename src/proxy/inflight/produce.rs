//! What weir remembers of a Produce request until its response is due.

use std::sync::Arc;

use bytes::Bytes;

use super::origins::Origins;
use crate::proxy::quirks::ProducerQuirks;
use crate::proxy::sequence::{InFlightGuard, IncomingBatch, Key};
use crate::wire::api::RequestHeader;
use crate::wire::batch::ProducerIdAndEpoch;
use crate::wire::code;
use crate::wire::produce::{ByTopic, PartitionResponse};

pub struct InFlightProduce {
    pub header: RequestHeader,
    pub topics: ByTopic<PartitionResult>,
    /// Whether some partition went to the broker, so that it will send a response.
    pub is_forwarded: bool,
    pub quirks: ProducerQuirks,
    /// The longest throttle time that the broker gave in its response to a part of a split batch.
    pub throttle_time: i32,
}

/// What has become of one partition of a request.
pub struct PartitionResult {
    pub index: i32,
    pub action: PartitionAction,
    /// The batch's entry in the sequence table, if its producer is renumbered. That decides the response in the end.
    pub guard: Option<InFlightGuard>,
    /// The producer, if the batch is part of a transaction.
    pub transactional: Option<ProducerIdAndEpoch>,
}

pub enum PartitionAction {
    Forward(Box<Forwarded>),
    /// weir gives this response itself.
    Respond(Box<PartitionResponse>),
}

/// A batch that goes upstream in one piece, with the rest of its request.
pub struct Forwarded {
    pub records: Bytes,
    pub origins: Origins,
    /// The batch's topic and size, if it is larger than the client's.
    pub grown: Option<(Arc<str>, usize)>,
    /// What to note in the sequence table on success, for an idempotent batch that is not renumbered.
    pub untouched: Option<(Key, IncomingBatch)>,
}

impl Forwarded {
    pub fn new(records: Bytes) -> Self {
        Self { records, origins: Origins::default(), grown: None, untouched: None }
    }
}

impl PartitionResult {
    pub fn forward(index: i32, forwarded: Forwarded) -> Self {
        Self { index, action: PartitionAction::Forward(Box::new(forwarded)), guard: None, transactional: None }
    }

    pub fn respond(response: PartitionResponse) -> Self {
        let index = response.index;
        Self { index, action: PartitionAction::Respond(Box::new(response)), guard: None, transactional: None }
    }

    pub fn error(index: i32, error: i16) -> Self {
        Self::respond(PartitionResponse::new(index, error))
    }

    pub fn retry(index: i32, message: &str) -> Self {
        Self::respond(PartitionResponse::new(index, code::TRY_AGAIN).with_message(message))
    }

    /// Returns roughly how many bytes this keeps in memory.
    pub fn memory_size(&self) -> usize {
        const RECORD_ERROR_SIZE: usize = 128;
        let action = match &self.action {
            PartitionAction::Forward(forwarded) => size_of::<Forwarded>() + forwarded.origins.memory_size(),
            PartitionAction::Respond(response) => response.record_errors.len() * RECORD_ERROR_SIZE,
        };
        size_of::<Self>() + size_of::<PartitionResponse>() + action
    }

    /// Returns weir's own response, if that is an error.
    pub fn refusal(&self) -> Option<&PartitionResponse> {
        match &self.action {
            PartitionAction::Respond(response) if response.error_code != code::NONE => Some(response),
            _ => None,
        }
    }
}

/// Returns whether some batch of a request is renumbered, so that the journal must be written for it.
pub fn has_guards(topics: &ByTopic<PartitionResult>) -> bool {
    topics.iter().flat_map(|(_, partitions)| partitions).any(|partition| partition.guard.is_some())
}
