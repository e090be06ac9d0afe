//! The wall clock.

use std::time::{SystemTime, UNIX_EPOCH};

/// Returns the time in Unix milliseconds.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}
