//! What all connections share about producers.

use std::sync::Arc;

use moka::sync::Cache;
use tracing::warn;

use super::MAX_TOPICS;
use super::size_limits::SizeLimits;
use crate::proxy::log_throttle::LogThrottle;
use crate::proxy::quirks::{FORCED_ABORT_PERIOD, ProducerQuirks};
use crate::proxy::sequence::{InFlightGuard, Key, Outcome, SequenceStore, Settled};
use crate::wire::batch::ProducerIdAndEpoch;
use crate::wire::code;

#[derive(Clone)]
pub struct Producers {
    pub sequences: Arc<SequenceStore>,
    /// Whether an earlier run or config may have left producers whose batches weir must follow whatever this one says.
    pub has_inherited: bool,
    pub size_limits: SizeLimits,
    /// The transactional producers that were just told to abort, and with which error code.
    pub forced_aborts: Cache<ProducerIdAndEpoch, i16>,
    log_throttle: LogThrottle,
}

impl Producers {
    pub fn new(sequences: SequenceStore, log_throttle: LogThrottle) -> Self {
        Self {
            has_inherited: !sequences.is_empty(),
            sequences: Arc::new(sequences),
            size_limits: SizeLimits::new(MAX_TOPICS),
            forced_aborts: Cache::builder().max_capacity(10_000).time_to_live(FORCED_ABORT_PERIOD).build(),
            log_throttle,
        }
    }

    /// Gives a batch in flight its outcome, and returns what to tell the client. `epoch` is the client's.
    pub fn settle(&self, guard: InFlightGuard, outcome: Outcome, epoch: i16, quirks: ProducerQuirks) -> Settled {
        let is_out_of_order = matches!(outcome, Outcome::Broker { error: code::OUT_OF_ORDER_SEQUENCE_NUMBER, .. });
        let key = is_out_of_order.then(|| guard.key().clone());
        match (guard.settle(outcome), key) {
            // That error is fatal to librdkafka and franz-go.
            (Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER), Some(key)) => {
                self.sequences.commit();
                Err(self.force_abort(&key, epoch, quirks, "the broker has lost some of its batches"))
            }
            (settled, _) => settled,
        }
    }

    /// Notes that a producer must abort its transaction, and returns the error code that makes it do so.
    pub fn force_abort(&self, key: &Key, epoch: i16, quirks: ProducerQuirks, cause: &str) -> i16 {
        if self.log_throttle.should_log(&format!("abort {key:?}")) {
            let Key { producer_id, topic, partition } = key;
            warn!(producer_id, topic = &**topic, partition, "a transaction must abort, as {cause}");
        }
        self.forced_aborts.insert(ProducerIdAndEpoch { id: key.producer_id, epoch }, quirks.abort_error);
        quirks.abort_error
    }
}
