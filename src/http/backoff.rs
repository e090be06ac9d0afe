//! Pauses between requests to a server that fails, or that asks for one.

use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// Records wait for as long as a server that is back goes unnoticed.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, Default)]
pub struct Backoff {
    failures: u32,
    failed_at: Option<Instant>,
    /// When the pause that failures in a row have earned ends.
    earned: Option<Instant>,
    /// When the pause that the server has asked for ends. No success cuts it short.
    requested: Option<Instant>,
}

impl Backoff {
    /// What is left of the pause.
    pub fn remaining(&self) -> Duration {
        self.earned.max(self.requested).map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }

    /// Notes the failure of a request that was sent at `sent_at`, with its `Retry-After`.
    pub fn fail(&mut self, sent_at: Instant, retry_after: Option<Duration>) {
        let now = Instant::now();
        self.requested = self.requested.max(retry_after.map(|pause| now + pause));
        // Requests that were in flight together count as one.
        if self.failed_at.is_none_or(|failed_at| failed_at <= sent_at) {
            self.earned = Some(now + pause(self.failures));
            self.failures = self.failures.saturating_add(1);
            self.failed_at = Some(now);
        }
    }

    pub fn succeed(&mut self) {
        *self = Self { requested: self.requested, ..Self::default() };
    }
}

/// Between half of the doubled pause and all of it, so that sidecars do not come back in step.
fn pause(earlier_failures: u32) -> Duration {
    let longest = (FIRST_PAUSE * (1 << earlier_failures.min(16))).min(LONGEST_PAUSE);
    longest * fastrand::u32(500..=1000) / 1000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_five_seconds_and_vary() {
        for (failures, longest) in [(0, 100), (1, 200), (3, 800), (99, 5000)] {
            let pauses: std::collections::BTreeSet<_> = (0..50).map(|_| pause(failures).as_millis()).collect();
            assert!(pauses.len() > 1 && pauses.iter().all(|pause| (longest / 2..=longest).contains(pause)));
        }
    }

    #[test]
    fn a_success_ends_the_backoff_but_not_a_pause_that_the_server_asked_for() {
        let (mut backoff, sent_at) = (Backoff::default(), Instant::now() - Duration::from_millis(1));
        (0..16).for_each(|_| backoff.fail(sent_at, None));
        assert_eq!(backoff.failures, 1);
        backoff.succeed();
        assert!(backoff.remaining().is_zero());
        backoff.fail(sent_at, Some(Duration::from_secs(600)));
        backoff.succeed();
        assert!(backoff.remaining() > Duration::from_secs(300));
    }
}
