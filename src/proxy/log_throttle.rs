//! Keeps a warning that repeats from filling the log.

use std::time::Duration;

use moka::sync::Cache;

/// A warning that keeps coming is logged once in this time.
const REPEAT_AFTER: Duration = Duration::from_secs(10);

/// The warnings that were logged lately. Clones share them.
#[derive(Clone)]
pub struct LogThrottle(Cache<String, ()>);

impl LogThrottle {
    pub fn new() -> Self {
        Self(Cache::builder().max_capacity(10_000).time_to_live(REPEAT_AFTER).build())
    }

    /// Returns whether the warning with this key has not been logged lately, and counts it as logged.
    pub fn should_log(&self, key: &str) -> bool {
        self.0.entry_by_ref(key).or_insert(()).is_fresh()
    }
}
