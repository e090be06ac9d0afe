//! Keeps the order of idempotent batches that are not renumbered.
//!
//! Their sequences reach the broker as they are, and it refuses a gap. But it takes any sequence
//! from a producer that it does not know. So when weir itself tells a client to send a batch again,
//! it must also turn away the batches behind it, which come on the same connection.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::oldest::{CONTESTED, OldestBatchDetector};
use super::{Key, precedes};

/// How long a retry is awaited. By then it has gone to another broker, and nothing sent behind the batch is in flight.
const AWAIT_RETRY_FOR: Duration = Duration::from_secs(60);
const MAX_AWAITED: usize = 20_000;

struct AwaitedRetry {
    epoch: i16,
    sequence: i32,
    since: Instant,
    oldest: OldestBatchDetector,
}

/// The batches that one connection has been told to send again.
#[derive(Default)]
pub struct RetryGate(HashMap<Key, AwaitedRetry>);

impl RetryGate {
    /// Returns whether a batch may go on. If it may and is then turned away, call [`Self::hold`].
    pub fn admits(&mut self, key: &Key, epoch: i16, sequence: i32, now: Instant) -> bool {
        let Some(awaited) = self.0.get_mut(key) else { return true };
        let is_behind = awaited.epoch == epoch
            && precedes(awaited.sequence, sequence)
            && now.duration_since(awaited.since) < AWAIT_RETRY_FOR;
        if is_behind && !awaited.oldest.is_oldest(sequence, 0, CONTESTED) {
            return false;
        }
        self.0.remove(key);
        true
    }

    /// Holds back the batches behind this one. Returns false if too many are awaited, so that the connection must not
    /// go on.
    pub fn hold(&mut self, key: Key, epoch: i16, sequence: i32, now: Instant) -> bool {
        self.0.insert(key, AwaitedRetry { epoch, sequence, since: now, oldest: OldestBatchDetector::default() });
        if self.0.len() > MAX_AWAITED {
            self.0.retain(|_, awaited| now.duration_since(awaited.since) < AWAIT_RETRY_FOR);
        }
        self.0.len() <= MAX_AWAITED
    }
}
