use crate::http::lag::Frontier;

#[test]
fn only_a_flood_above_all_known_numbers_rules_out_those_far_above_it() {
    let mut frontier = Frontier::default();
    frontier.note_found(100_001);
    for number in 0..20 {
        frontier.note_missing(number);
    }
    assert!(!frontier.is_beyond(100_500));
    frontier.note_missing(200_000);
    assert_eq!([100_500, 200_032, 200_033].map(|number| frontier.is_beyond(number)), [false, false, true]);
    frontier.note_found(200_000);
    assert!(!frontier.is_beyond(u32::MAX));

    let mut quiet = Frontier::default();
    quiet.note_missing(5);
    assert!(!quiet.is_beyond(100_001));
}
