//! What all connections share about consumers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use moka::sync::Cache;

use super::MAX_TOPICS;
use super::status::Stall;
use crate::rewrite::SideRecord;
use crate::schema::Lookup;
use crate::wire::TopicId;

/// For this long, a partition that has had to wait is fetched with `max_bytes` 0. It still gets one batch if it
/// is the first with data, but its backlog no longer crowds the others out of every response.
const WAITING_FETCH_TTL: Duration = Duration::from_secs(5);

/// A stalled consumer fetches again every half second. One that has not for this long has moved on.
const STALL_TTL: Duration = Duration::from_secs(5);

/// What a topic's share-group records are waiting for.
#[derive(Clone)]
pub enum ShareWait {
    Lookup(Lookup),
    /// A dead letter that could not be written for now.
    DeadLetter(Arc<SideRecord>),
    /// Memory for their results, in the budget for responses.
    Memory,
}

#[derive(Clone)]
pub struct Consumers {
    /// The topic, partition and offset of fetches that have just had to wait.
    pub waiting_fetches: Cache<(Arc<str>, i32, i64), ()>,
    /// The stalls to show in `/status`, by topic and partition.
    pub stalls: Cache<(Arc<str>, i32), Stall>,
    pub share_waits: Cache<TopicId, ShareWait>,
    /// How many times the fetch pipelines had changed when this config was loaded.
    own_generation: u64,
    /// The generation of the config that is in force.
    current_generation: Arc<AtomicU64>,
}

impl Consumers {
    pub fn new() -> Self {
        Self {
            waiting_fetches: Cache::builder().max_capacity(MAX_TOPICS).time_to_live(WAITING_FETCH_TTL).build(),
            stalls: Cache::builder().max_capacity(10_000).time_to_live(STALL_TTL).build(),
            share_waits: Cache::new(MAX_TOPICS),
            own_generation: 0,
            current_generation: Arc::default(),
        }
    }

    /// Notes that this config's fetch pipelines differ from those of the config before it.
    pub(super) fn advance_generation(&mut self) {
        self.own_generation += 1;
    }

    /// Makes the fetches of all earlier generations stale.
    pub(super) fn make_current(&self) {
        self.current_generation.store(self.own_generation, Ordering::SeqCst);
    }

    /// Returns whether this config's fetch pipelines have been replaced.
    pub fn has_stale_pipelines(&self) -> bool {
        self.current_generation.load(Ordering::SeqCst) > self.own_generation
    }
}
