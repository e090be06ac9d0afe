//! A digest that tells a retried batch from another with the same sequence numbers.
//!
//! XXH3 took a tenth of a pipeline's time on records of a few hundred bytes. Only a producer's own
//! records are compared, so this need not withstand an attacker. The journal stores it, so it must not change.

/// The first digits of pi's fraction.
const KEYS: [u64; 4] = [0x243f_6a88_85a3_08d3, 0x1319_8a2e_0370_7344, 0xa409_3822_299f_31d0, 0x082e_fa98_ec4e_6c89];

#[inline(always)]
fn mix(one: u64, other: u64) -> u64 {
    let product = u128::from(one) * u128::from(other);
    (product >> 64) as u64 ^ product as u64
}

#[inline(always)]
fn absorb(lanes: [u64; 2], block: &[u8; 32]) -> [u64; 2] {
    let words = block.as_chunks().0;
    let word = |index: usize| u64::from_le_bytes(words[index]) ^ KEYS[index];
    [mix(word(0), word(1) ^ lanes[0]), mix(word(2), word(3) ^ lanes[1])]
}

#[inline(always)]
pub fn fold(seed: u64, bytes: &[u8]) -> u64 {
    let (blocks, rest) = bytes.as_chunks();
    let lanes = blocks.iter().fold([0, 0], absorb);
    let [one, other] = match bytes.last_chunk() {
        Some(last) => absorb(lanes, last),
        None => {
            let mut padded = [0; 32];
            padded[..rest.len()].copy_from_slice(rest);
            absorb(lanes, &padded)
        }
    };
    mix(seed ^ one ^ KEYS[0], (other ^ KEYS[1]).wrapping_add(bytes.len() as u64))
}
