//! The intervals that follow from `[lease]`, in milliseconds as the records have them.

use crate::config::LeaseConfig;

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub lease: i64,
    pub stagger: i64,
}

impl Timing {
    pub fn new(config: &LeaseConfig) -> Self {
        Self { lease: config.duration.as_millis() as i64, stagger: config.challenge_stagger.as_millis() as i64 }
    }

    /// Returns how often a member reads the topic to its end and decides.
    pub fn round(self) -> i64 {
        (self.lease / 20).min(250)
    }

    pub fn heartbeat(self) -> i64 {
        self.lease / 10
    }

    /// Returns the silence after which a member counts as dead. It ends before that member's leases do.
    pub fn silence(self) -> i64 {
        self.lease / 2
    }

    /// Returns the silence after which a member's roster entry is deleted.
    pub fn forget_after(self) -> i64 {
        self.lease * 4
    }

    /// Returns the wait after a change of members, in which everyone sees it and earlier challenges finish.
    pub fn settle(self) -> i64 {
        2 * self.round()
    }

    /// Returns how old a reading of the topic may be when a member fences on the strength of it.
    pub fn freshness(self) -> i64 {
        (self.stagger / 2).clamp(1000, 2000)
    }

    /// Returns the pause before a member tries a slot again. Even the shortest lets whoever fenced it
    /// write a lease.
    pub fn backoff(self, failures: u32) -> i64 {
        (500 << failures.min(8)).min(self.stagger).max(1000)
    }
}
