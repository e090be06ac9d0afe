//! Arithmetic on acquired ranges.

use std::ops::RangeInclusive;

use crate::wire::share::Acquired;

/// Takes `offsets` out of `acquired`, and returns those that were in it. Both results ascend.
pub fn extract(acquired: &mut Vec<Acquired>, mut offsets: Vec<RangeInclusive<i64>>) -> Vec<Acquired> {
    offsets.sort_unstable_by_key(|offsets| *offsets.start());
    let mut extracted: Vec<Acquired> = Vec::new();
    for range in std::mem::take(acquired) {
        let mut first = Some(range.first);
        for hole in offsets.iter().take_while(|hole| *hole.start() <= range.last) {
            let Some(from) = first.filter(|first| first <= hole.end() && *first <= range.last) else { continue };
            if from < *hole.start() {
                acquired.push(Acquired { first: from, last: hole.start() - 1, ..range });
            }
            let inside = Acquired { first: from.max(*hole.start()), last: range.last.min(*hole.end()), ..range };
            match extracted.last_mut() {
                Some(last) if last.last.checked_add(1) == Some(inside.first) && last.deliveries == range.deliveries => {
                    last.last = inside.last;
                }
                _ => extracted.push(inside),
            }
            first = hole.end().checked_add(1);
        }
        if let Some(first) = first.filter(|first| *first <= range.last) {
            acquired.push(Acquired { first, ..range });
        }
    }
    extracted
}
