//! The table of one node, from the keys of an object to steps.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use super::automaton::StepId;

pub struct Keys {
    steps: HashMap<Box<[u8]>, StepId, BuildHasherDefault<KeyHasher>>,
    /// A bit for the length and first byte of each of those keys, to rule out most other keys without hashing.
    filter: [u64; 4],
    /// A bit for the first byte of each key that may lead elsewhere than `other` does if it has dots.
    dotted: u64,
    /// The step for any other key. It is `None` where globs make the step depend on the key.
    other: Option<StepId>,
}

impl Keys {
    pub fn new(other: Option<StepId>) -> Self {
        Self { steps: HashMap::default(), filter: [0; 4], dotted: 0, other }
    }

    #[inline(always)]
    fn bit(key: &[u8]) -> (usize, u64) {
        (usize::from(key.first().copied().unwrap_or(0)) >> 1 & 3, 1 << (key.len() % 64))
    }

    #[inline(always)]
    fn initial(key: &[u8]) -> u64 {
        1 << (key.first().copied().unwrap_or(b'.') % 64)
    }

    pub fn insert(&mut self, key: &str, step: StepId) {
        let (word, bit) = Self::bit(key.as_bytes());
        self.filter[word] |= bit;
        self.steps.insert(key.as_bytes().into(), step);
    }

    /// Makes keys that go on from this one with a dot be learned one by one.
    pub fn watch_dots_after(&mut self, key: &str) {
        self.dotted |= Self::initial(key.as_bytes());
    }

    /// Makes all keys with dots be learned one by one.
    pub fn watch_all_dots(&mut self) {
        self.dotted = u64::MAX;
    }

    /// Returns the step for a key, or `None` if the key has yet to be learned.
    #[inline(always)]
    pub fn get(&self, key: &[u8]) -> Option<StepId> {
        let (word, bit) = Self::bit(key);
        if self.filter[word] & bit != 0
            && let Some(step) = self.steps.get(key)
        {
            return Some(*step);
        }
        if self.dotted & Self::initial(key) != 0 && key.contains(&b'.') { None } else { self.other }
    }
}

/// An unkeyed hasher, which is safe as datums can add only a bounded number of keys.
#[derive(Default)]
struct KeyHasher(u64);

impl Hasher for KeyHasher {
    #[inline]
    fn write(&mut self, key: &[u8]) {
        self.0 = xxhash_rust::xxh3::xxh3_64(key);
    }

    fn write_usize(&mut self, _length: usize) {}

    fn finish(&self) -> u64 {
        self.0
    }
}
