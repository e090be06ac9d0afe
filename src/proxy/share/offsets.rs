//! Arithmetic on acquired ranges.

use std::ops::RangeInclusive;

use crate::wire::share::Acquired;

/// Takes `offsets` out of `acquired`, and gives those that were in it. Both results ascend.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(bounds: &[(i64, i64)]) -> Vec<Acquired> {
        bounds.iter().map(|&(first, last)| Acquired { first, last, deliveries: 2 }).collect()
    }

    #[test]
    fn each_acquired_offset_is_either_extracted_or_left() {
        let mut acquired = ranges(&[(0, 5), (7, 7), (10, 20)]);
        let extracted = extract(&mut acquired, vec![15..=i64::MAX, 3..=3, 2..=2, 0..=0, 7..=10, 17..=17]);
        assert_eq!(acquired, ranges(&[(1, 1), (4, 5), (11, 14)]));
        assert_eq!(extracted, ranges(&[(0, 0), (2, 3), (7, 7), (10, 10), (15, 20)]));
    }
}
