//! Pauses between requests to a server that fails, or that sends `Retry-After`.

use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// The longest pause is short, since records wait for as long as a server that is back goes unnoticed.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, Default)]
pub struct Backoff {
    /// The number of failures in a row.
    pub(super) failures: u32,
    failed_at: Option<Instant>,
    /// The end of the pause that follows from those failures.
    paused_until: Option<Instant>,
    /// The end of the pause that the server has requested. No success cuts it short.
    retry_after_until: Option<Instant>,
}

impl Backoff {
    /// Returns what is left of the pause.
    pub fn remaining(&self) -> Duration {
        let until = self.paused_until.max(self.retry_after_until);
        until.map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }

    /// Notes the failure of a request that was sent at `sent_at`, with its `Retry-After`.
    pub fn fail(&mut self, sent_at: Instant, retry_after: Option<Duration>) {
        let now = Instant::now();
        self.retry_after_until = self.retry_after_until.max(retry_after.map(|pause| now + pause));
        // Requests that were in flight together count as one.
        if self.failed_at.is_none_or(|failed_at| failed_at <= sent_at) {
            self.paused_until = Some(now + pause(self.failures));
            self.failures = self.failures.saturating_add(1);
            self.failed_at = Some(now);
        }
    }

    pub fn succeed(&mut self) {
        *self = Self { retry_after_until: self.retry_after_until, ..Self::default() };
    }
}

/// Returns a pause that doubles with each failure. Up to half is taken off, so that sidecars do not retry in step.
pub(super) fn pause(earlier_failures: u32) -> Duration {
    let longest = (FIRST_PAUSE * (1 << earlier_failures.min(16))).min(LONGEST_PAUSE);
    longest * fastrand::u32(500..=1000) / 1000
}
