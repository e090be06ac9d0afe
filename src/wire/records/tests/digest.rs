use std::collections::HashSet;

use crate::wire::records::digest::fold;

#[test]
fn every_bit_the_length_and_the_order_count() {
    let mut seen = HashSet::new();
    for length in 0..100 {
        let mut bytes = vec![0; length];
        assert!(seen.insert(fold(0, &bytes)) && seen.insert(fold(1, &bytes)));
        for bit in 0..length * 8 {
            bytes[bit / 8] = 1 << (bit % 8);
            assert!(seen.insert(fold(0, &bytes)), "bit {bit} of {length} bytes");
            bytes[bit / 8] = 0;
        }
    }
    assert_ne!(fold(fold(0, b"a"), b"b"), fold(fold(0, b"b"), b"a"));
}

#[test]
fn it_is_the_one_that_journals_hold() {
    assert_eq!([fold(0, b"weir"), fold(7, &[9; 70])], [0x247c_6135_f359_77f6, 0x32d8_3676_7e7c_7908]);
}
