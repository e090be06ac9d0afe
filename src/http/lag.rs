//! When a service with several nodes is believed that it lacks a schema id or a key version.
//!
//! The node that is asked may not have seen what another has just made. So "not found" counts only
//! if it is given again a while later.

use std::time::{Duration, Instant};

/// How far a node may be behind.
pub const MAX_LAG: Duration = Duration::from_secs(1);

/// So many confirmed misses, each soon after the last, are a flood of made-up numbers.
const FLOOD: u32 = 8;

/// How long a miss says something about the numbers above it, and how many can be given out in that time.
const MISS_SHOWS: Duration = Duration::from_secs(10);
const MAX_NEW: u32 = 32;

/// Where the numbers that a service gives out in ascending order end. It spares a flood the wait for each of its own.
#[derive(Default)]
pub struct Frontier {
    highest_found: u32,
    /// The lowest number above that which was lately confirmed to be missing, and when.
    lowest_missing: Option<(u32, Instant)>,
    /// How many misses were confirmed in a row, and when the last was.
    misses: Option<(u32, Instant)>,
}

fn if_recent(noted: Option<(u32, Instant)>) -> Option<u32> {
    noted.filter(|(_, at)| at.elapsed() < MISS_SHOWS).map(|(number, _)| number)
}

impl Frontier {
    pub fn note_found(&mut self, number: u32) {
        self.highest_found = self.highest_found.max(number);
        self.lowest_missing.take_if(|(missing, _)| *missing <= number);
    }

    /// Notes a number that was still missing after [`MAX_LAG`].
    pub fn note_missing(&mut self, number: u32) {
        let now = Instant::now();
        self.misses = Some((if_recent(self.misses).unwrap_or(0).saturating_add(1), now));
        if number > self.highest_found && if_recent(self.lowest_missing).is_none_or(|lowest| number <= lowest) {
            self.lowest_missing = Some((number, now));
        }
    }

    /// Whether no node can have this number yet.
    pub fn is_beyond(&self, number: u32) -> bool {
        self.misses.is_some_and(|(count, _)| count >= FLOOD)
            && if_recent(self.lowest_missing).is_some_and(|lowest| number > lowest.saturating_add(MAX_NEW))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_flood_above_all_known_numbers_rules_out_those_far_above_it() {
        let mut frontier = Frontier::default();
        frontier.note_found(100_001);
        (0..20).for_each(|number| frontier.note_missing(number));
        assert!(!frontier.is_beyond(100_500));
        frontier.note_missing(200_000);
        assert_eq!([100_500, 200_032, 200_033].map(|number| frontier.is_beyond(number)), [false, false, true]);
        frontier.note_found(200_000);
        assert!(!frontier.is_beyond(u32::MAX));

        let mut quiet = Frontier::default();
        quiet.note_missing(5);
        assert!(!quiet.is_beyond(100_001));
    }
}
