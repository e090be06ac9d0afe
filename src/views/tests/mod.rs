use uuid::Uuid;

use super::inspect::mark_of;

/// Views' topics hold these marks, so every later release must make the same.
#[test]
fn a_mark_of_version_1_has_the_last_60_bits_of_the_topic_id() {
    let id = Uuid::from_u128(0x0123_4567_89ab_4def_b123_4567_89ab_cdef);
    assert_eq!(mark_of(id), 0x4123_4567_89ab_cdef);
}
