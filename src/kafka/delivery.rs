//! What one fetch has brought of one partition.

use std::sync::Arc;

use crate::wire::TopicId;
use crate::wire::aborted::Aborted;
use crate::wire::batch::{Batch, BatchError};
use crate::wire::fetch::Fetched;

pub struct Delivery {
    /// The topic and the partition.
    pub place: (Arc<str>, i32),
    /// Of the topic that was read, where the brokers tell it.
    pub topic_id: Option<TopicId>,
    /// Of committed records. The first may begin before the offset that was asked for.
    pub batches: Vec<Batch>,
    /// Past the batches, and past markers, aborted records and what compaction has left empty.
    pub next: i64,
    /// What stands at `next`.
    pub problem: Option<Problem>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Problem {
    /// The broker may not have the offset.
    OutOfRange,
    /// Only librdkafka can read from this broker, or this message format.
    TooOld,
    Unreadable(BatchError),
}

impl Delivery {
    pub fn stopped(place: (Arc<str>, i32), next: i64, problem: Problem) -> Self {
        Self { place, topic_id: None, batches: Vec::new(), next, problem: Some(problem) }
    }

    pub(super) fn of(place: (Arc<str>, i32), from: i64, mut fetched: Fetched) -> Self {
        let mut delivery = Self { place, topic_id: None, batches: Vec::new(), next: from, problem: None };
        let mut aborted = Aborted::new(&fetched.aborted);
        delivery.problem = loop {
            let batch = match Batch::split_off(&mut fetched.records) {
                Ok(batch) => batch,
                // The broker cuts the last batch at the size limit.
                Err(BatchError::CutOff) => break None,
                Err(BatchError::OldFormat) => break Some(Problem::TooOld),
                Err(error) => break Some(Problem::Unreadable(error)),
            };
            let (is_aborted, next) = (aborted.covers(&batch), batch.header.last_offset().saturating_add(1));
            if next > delivery.next {
                delivery.next = next;
                let has_records = !is_aborted && !batch.header.is_control() && batch.header.count != 0;
                delivery.batches.extend(has_records.then_some(batch));
            }
        };
        delivery
    }
}
