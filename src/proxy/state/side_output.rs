//! Hands dead letters and diverted records to weir's own producer.

use std::sync::Arc;

use tracing::warn;

use crate::kafka::{SideOutputError, SideOutputProducer, SideOutputRecord};
use crate::proxy::log_throttle::LogThrottle;
use crate::rewrite::{BlockedRecord, SideRecord};
use crate::wire::record::{Header, Record};

/// Which side output records were written.
pub enum SideOutputResult {
    All,
    /// The client must try again. It has the index of a record that failed, if any was tried.
    NotYet(Option<usize>),
    /// All records are written but these, which never will be. For them the policy becomes `fail`.
    Except(Vec<BlockedRecord>),
}

impl SideOutputRecord for &SideRecord {
    fn topic(&self) -> &str {
        &self.topic
    }

    fn record(&self) -> Record<'_> {
        SideRecord::record(self)
    }

    /// Gives a dead letter no timestamp. An old one could have retention delete it before anyone has seen it.
    fn timestamp(&self) -> Option<i64> {
        (!self.is_dead_letter()).then_some(self.timestamp)
    }

    fn headers(&self, header: impl FnMut(Header)) {
        SideRecord::headers(self, header);
    }
}

#[derive(Clone)]
pub struct SideOutputs {
    /// The producer, if some pipeline has a side output.
    pub(super) producer: Option<Arc<SideOutputProducer>>,
    pub(super) log_throttle: LogThrottle,
}

impl SideOutputs {
    pub async fn write(&self, records: &[&SideRecord]) -> SideOutputResult {
        let Some(first) = records.first() else { return SideOutputResult::All };
        let Some(producer) = &self.producer else { return SideOutputResult::NotYet(None) };
        let (written, message) = match producer.write(records).await {
            Ok(()) => return SideOutputResult::All,
            Err(SideOutputError::Retriable(index, cause)) => {
                let topic = &records[index].topic;
                let message = format!("cannot write to {topic} for now, so the client must retry: {cause}");
                (SideOutputResult::NotYet(Some(index)), message)
            }
            Err(SideOutputError::Fatal(indexes, cause)) => {
                let topic = indexes.last().map_or(&first.topic, |index| &records[*index].topic);
                let message = format!("cannot write to {topic}, so its records fail instead: {cause}");
                (SideOutputResult::Except(indexes.iter().map(|index| records[*index].blocked()).collect()), message)
            }
        };
        if self.log_throttle.should_log(&message) {
            warn!("{message}");
        }
        written
    }
}
