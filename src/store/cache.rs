//! The memory that the stores of one topology share on a member.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Three quarters of it hold rows. The rest holds blocks of the files, once there are any.
pub struct Cache {
    row_limit: usize,
    row_bytes: AtomicUsize,
    stores: AtomicUsize,
    /// The most stores that there can be.
    slots: usize,
    pub(super) blocks: Arc<lsm_tree::Cache>,
}

impl Cache {
    pub fn new(bytes: usize, slots: usize) -> Arc<Self> {
        Arc::new(Self {
            row_limit: bytes / 4 * 3,
            row_bytes: AtomicUsize::new(0),
            stores: AtomicUsize::new(0),
            slots,
            blocks: Arc::new(lsm_tree::Cache::with_capacity_bytes(bytes as u64 / 4)),
        })
    }

    /// Returns the bytes of rows that a store may always keep.
    pub fn least_share(&self) -> usize {
        self.row_limit / self.slots
    }
}

/// One store's part of the cache.
pub(super) struct Share {
    pub cache: Arc<Cache>,
    bytes: usize,
}

impl Share {
    pub fn new(cache: Arc<Cache>) -> Self {
        cache.stores.fetch_add(1, Ordering::Relaxed);
        Self { cache, bytes: 0 }
    }

    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        self.cache.row_bytes.fetch_add(bytes.wrapping_sub(before), Ordering::Relaxed);
    }

    /// Returns whether the cache is full, and this store has more than an equal part of it.
    pub fn is_exceeded(&self) -> bool {
        let Cache { row_limit, row_bytes, stores, .. } = &*self.cache;
        row_bytes.load(Ordering::Relaxed) > *row_limit && self.bytes > row_limit / stores.load(Ordering::Relaxed)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
        self.cache.stores.fetch_sub(1, Ordering::Relaxed);
    }
}
