//! The wall clock.

use std::time::SystemTime;

/// Returns the time in Unix milliseconds.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}
