//! Arithmetic on acquired ranges.

use std::ops::RangeInclusive;

use crate::wire::share::AcquiredRecords;

/// Takes `offsets` out of `acquired`, and returns those that were in it. Both results ascend.
pub fn extract(acquired: &mut Vec<AcquiredRecords>, mut offsets: Vec<RangeInclusive<i64>>) -> Vec<AcquiredRecords> {
    offsets.sort_unstable_by_key(|offsets| *offsets.start());
    let mut extracted: Vec<AcquiredRecords> = Vec::new();
    for range in std::mem::take(acquired) {
        let mut first = Some(range.first_offset);
        for hole in offsets.iter().take_while(|hole| *hole.start() <= range.last_offset) {
            let Some(from) = first.filter(|first| first <= hole.end() && *first <= range.last_offset) else { continue };
            if from < *hole.start() {
                acquired.push(AcquiredRecords { first_offset: from, last_offset: hole.start() - 1, ..range });
            }
            let inside = AcquiredRecords {
                first_offset: from.max(*hole.start()),
                last_offset: range.last_offset.min(*hole.end()),
                ..range
            };
            match extracted.last_mut() {
                Some(last)
                    if last.last_offset.checked_add(1) == Some(inside.first_offset)
                        && last.delivery_count == range.delivery_count =>
                {
                    last.last_offset = inside.last_offset;
                }
                _ => extracted.push(inside),
            }
            first = hole.end().checked_add(1);
        }
        if let Some(first) = first.filter(|first| *first <= range.last_offset) {
            acquired.push(AcquiredRecords { first_offset: first, ..range });
        }
    }
    extracted
}
