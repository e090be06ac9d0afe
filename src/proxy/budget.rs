//! Process-wide limits on the bytes that are held.
//!
//! Requests, responses and decompression each have their own. With one for all, requests could
//! fill it while they wait for answers that then have no room.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::closed::{Closed, Flow};
use crate::limits::Limits;
use crate::metrics::Metrics;

pub struct Memory {
    pub requests: Arc<Budget>,
    pub responses: Arc<Budget>,
    pub decompression: Arc<Budget>,
    /// For acquired records that wait out an outage. Apart from `responses`, so that they hold up nothing else.
    pub shared_records: Arc<Budget>,
}

impl Memory {
    pub fn new(limits: &Limits) -> Self {
        let budget = |name, limit| Budget::new(name, limit, limits.stall_timeout);
        Self {
            requests: budget("request", limits.request_memory),
            responses: budget("response", limits.response_memory),
            decompression: budget("decompression", limits.decompression_memory),
            shared_records: budget("response", limits.response_memory / 4),
        }
    }

    fn all(&self) -> [&Budget; 3] {
        [&self.requests, &self.responses, &self.decompression]
    }

    /// Whether some connection is waiting for memory.
    pub fn is_short(&self) -> bool {
        self.all().iter().any(|budget| budget.waiting.load(SeqCst) > 0)
    }

    pub fn report(&self, metrics: &Metrics) {
        for budget in self.all() {
            metrics.memory_used.with_label_values(&[budget.name]).set(budget.used.load(SeqCst) as i64);
            metrics.memory_limit.with_label_values(&[budget.name]).set(budget.limit as i64);
        }
    }
}

/// There is no queue: a small claim that fits goes ahead of a large one that does not.
pub struct Budget {
    name: &'static str,
    pub limit: usize,
    longest_wait: Duration,
    used: AtomicUsize,
    waiting: AtomicUsize,
    freed: Notify,
}

impl Budget {
    fn new(name: &'static str, limit: usize, longest_wait: Duration) -> Arc<Self> {
        Arc::new(Self {
            name,
            limit,
            longest_wait,
            used: AtomicUsize::new(0),
            waiting: AtomicUsize::new(0),
            freed: Notify::new(),
        })
    }

    /// Read-ahead buffers may fill this much. Their holders wait for room for whole frames, so
    /// they must leave some.
    fn read_ahead_share(&self) -> usize {
        self.limit / 4
    }

    /// The most that a claim can be sure to get in the end.
    pub fn largest_frame(&self) -> usize {
        self.limit - self.read_ahead_share()
    }

    pub fn is_half_free(&self) -> bool {
        self.used.load(SeqCst) <= self.limit / 2
    }

    fn take(&self, bytes: usize, ceiling: usize) -> bool {
        self.used.fetch_update(SeqCst, SeqCst, |used| Some(used + bytes).filter(|total| *total <= ceiling)).is_ok()
    }

    pub fn nothing(self: &Arc<Self>) -> Lease {
        Lease { budget: self.clone(), bytes: 0 }
    }

    pub async fn acquire(self: &Arc<Self>, bytes: usize) -> Flow<Lease> {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        let mut lease = self.nothing();
        if !lease.try_grow(bytes) {
            self.waiting.fetch_add(1, SeqCst);
            let _waiting = Waiting(&self.waiting);
            let deadline = Instant::now() + self.longest_wait;
            loop {
                let freed = pin!(self.freed.notified());
                if lease.try_grow(bytes) {
                    break;
                }
                if timeout_at(deadline, freed).await.is_err() {
                    return Err(Closed::Limit(format!(
                        "limits.{}_memory had no room within limits.stall_timeout",
                        self.name
                    )));
                }
            }
        }
        Ok(lease)
    }
}

pub struct Lease {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Lease {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn try_grow(&mut self, bytes: usize) -> bool {
        self.grow_under(bytes, self.budget.limit)
    }

    pub fn try_read_ahead(&mut self, bytes: usize) -> bool {
        self.grow_under(bytes, self.budget.read_ahead_share())
    }

    fn grow_under(&mut self, bytes: usize, ceiling: usize) -> bool {
        let granted = self.budget.take(bytes, ceiling);
        self.bytes += if granted { bytes } else { 0 };
        granted
    }

    pub fn release(&mut self) {
        if self.bytes > 0 {
            self.budget.used.fetch_sub(std::mem::take(&mut self.bytes), SeqCst);
            if self.budget.waiting.load(SeqCst) > 0 {
                self.budget.freed.notify_waiters();
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}
