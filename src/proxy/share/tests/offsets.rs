use crate::proxy::share::offsets::extract;
use crate::wire::share::AcquiredRecords;

fn ranges(bounds: &[(i64, i64)]) -> Vec<AcquiredRecords> {
    bounds
        .iter()
        .map(|&(first, last)| AcquiredRecords { first_offset: first, last_offset: last, delivery_count: 2 })
        .collect()
}

#[test]
fn each_acquired_offset_is_either_extracted_or_left() {
    let mut acquired = ranges(&[(0, 5), (7, 7), (10, 20)]);
    let extracted = extract(&mut acquired, vec![15..=i64::MAX, 3..=3, 2..=2, 0..=0, 7..=10, 17..=17]);
    assert_eq!(acquired, ranges(&[(1, 1), (4, 5), (11, 14)]));
    assert_eq!(extracted, ranges(&[(0, 0), (2, 3), (7, 7), (10, 10), (15, 20)]));
}
