//! Decides when to believe a service with several nodes that it lacks a schema id or a key version.
//!
//! The node that responds may not have seen what another has just created. So "not found" counts only
//! if it is given again a while later.

use std::time::{Duration, Instant};

/// The longest that a node may lag behind the others.
pub const MAX_LAG: Duration = Duration::from_secs(1);

/// This many confirmed misses, each soon after the last, are a flood of made-up numbers.
const FLOOD: u32 = 8;

/// The time for which a miss says something about the numbers above it.
const MISS_VALIDITY: Duration = Duration::from_secs(10);

/// The most numbers that a service can assign within [`MISS_VALIDITY`].
const MAX_NEW: u32 = 32;

/// The upper end of the numbers that a service assigns in ascending order.
///
/// During a flood of made-up numbers, those far above it are refused without a wait of [`MAX_LAG`] for each.
#[derive(Default)]
pub struct Frontier {
    highest_found: u32,
    /// The lowest number above that which was lately confirmed to be missing, and when.
    lowest_missing: Option<(u32, Instant)>,
    /// How many misses were confirmed in a row, and when the last was.
    misses: Option<(u32, Instant)>,
}

fn if_recent(noted: Option<(u32, Instant)>) -> Option<u32> {
    noted.filter(|(_, at)| at.elapsed() < MISS_VALIDITY).map(|(number, _)| number)
}

impl Frontier {
    pub fn note_found(&mut self, number: u32) {
        self.highest_found = self.highest_found.max(number);
        self.lowest_missing.take_if(|(missing, _)| *missing <= number);
    }

    /// Notes a number that was still missing after [`MAX_LAG`].
    pub fn note_missing(&mut self, number: u32) {
        let now = Instant::now();
        let earlier_misses = if_recent(self.misses).unwrap_or(0);
        self.misses = Some((earlier_misses.saturating_add(1), now));
        if number > self.highest_found && if_recent(self.lowest_missing).is_none_or(|lowest| number <= lowest) {
            self.lowest_missing = Some((number, now));
        }
    }

    /// Returns true if no node can have this number yet.
    pub fn is_beyond(&self, number: u32) -> bool {
        self.misses.is_some_and(|(count, _)| count >= FLOOD)
            && if_recent(self.lowest_missing).is_some_and(|lowest| number > lowest.saturating_add(MAX_NEW))
    }
}
