//! What all pipelines have compiled for the schemas that they have met, within one budget for the process.

use std::any::Any;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use moka::policy::EvictionPolicy;

use crate::limits::Limits;

/// The bytes that an entry takes in addition to its value's own weight.
const ENTRY_WEIGHT: usize = 2048;

/// The number of a `Cache`, and two hashes of the key with secret seeds.
type Digest = (u64, [u64; 2]);

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    weight: u32,
}

static ALL: LazyLock<moka::sync::Cache<Digest, Entry>> = LazyLock::new(|| {
    let cache = moka::sync::Cache::builder().max_capacity(Limits::cache_size() as u64);
    cache.weigher(|_, entry: &Entry| entry.weight).eviction_policy(EvictionPolicy::lru()).build()
});

static HASHERS: LazyLock<[ahash::RandomState; 2]> = LazyLock::new(Default::default);

/// A typed share of the process's cache.
pub struct Cache<K: ?Sized, V> {
    part: u64,
    types: PhantomData<fn(&K) -> V>,
}

impl<K: Hash + ?Sized, V: Clone + Send + Sync + 'static> Cache<K, V> {
    pub fn new() -> Self {
        static PARTS: AtomicU64 = AtomicU64::new(0);
        Self { part: PARTS.fetch_add(1, Ordering::Relaxed), types: PhantomData }
    }

    /// Returns the cached value, or else calls `make` for the value and about how many bytes it takes.
    pub fn get_with(&self, key: &K, make: impl FnOnce() -> (V, usize)) -> V {
        let digest = (self.part, HASHERS.each_ref().map(|hasher| hasher.hash_one(key)));
        let entry = ALL.get_with(digest, || {
            let (value, weight) = make();
            // One that is too heavy to be kept would be made again for each batch.
            let weight = (ENTRY_WEIGHT + weight).min(Limits::cache_size() / 2);
            Entry { value: Arc::new(value), weight: u32::try_from(weight).unwrap_or(u32::MAX) }
        });
        entry.value.downcast_ref::<V>().expect("a part holds values of one type").clone()
    }

    /// Removes this share's entries, which takes a pass over the whole cache.
    pub fn clear(&self) {
        for (digest, _) in ALL.iter().filter(|(digest, _)| digest.0 == self.part) {
            ALL.invalidate(&*digest);
        }
    }
}
