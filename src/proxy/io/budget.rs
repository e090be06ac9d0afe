//! Process-wide limits on the bytes that are held.
//!
//! Requests, responses and decompression each have their own budget. With one for all, requests could fill it while
//! they wait for responses that then do not fit.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::proxy::close::{CloseReason, Result};

pub struct Memory {
    pub requests: Arc<Budget>,
    pub responses: Arc<Budget>,
    pub decompression: Arc<Budget>,
    /// The budget for acquired records that wait out an outage. It is apart from `responses`, so that they hold up
    /// nothing else.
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

    /// Returns whether some connection is waiting for memory.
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

/// A limit on bytes. It has no queue: a small reservation that fits goes ahead of a large one that does not.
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

    /// Returns how much read-ahead buffers may fill. Their holders wait for memory for whole frames, so they must leave
    /// some.
    fn read_ahead_share(&self) -> usize {
        self.limit / 4
    }

    /// Returns the largest reservation that is sure to succeed in the end.
    pub fn largest_frame(&self) -> usize {
        self.limit - self.read_ahead_share()
    }

    pub fn is_half_free(&self) -> bool {
        self.used.load(SeqCst) <= self.limit / 2
    }

    fn take(&self, bytes: usize, ceiling: usize) -> bool {
        self.used.fetch_update(SeqCst, SeqCst, |used| Some(used + bytes).filter(|total| *total <= ceiling)).is_ok()
    }

    pub fn empty_reservation(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }

    /// Reserves `bytes`, waiting for them for up to the stall timeout.
    pub async fn acquire(self: &Arc<Self>, bytes: usize) -> Result<Reservation> {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        let mut reservation = self.empty_reservation();
        if !reservation.try_grow(bytes) {
            self.waiting.fetch_add(1, SeqCst);
            let _waiting = Waiting(&self.waiting);
            let deadline = Instant::now() + self.longest_wait;
            loop {
                let freed = pin!(self.freed.notified());
                if reservation.try_grow(bytes) {
                    break;
                }
                if timeout_at(deadline, freed).await.is_err() {
                    return Err(CloseReason::Limit(format!(
                        "limits.{}_memory had no room within limits.stall_timeout",
                        self.name
                    )));
                }
            }
        }
        Ok(reservation)
    }
}

/// Bytes that are taken from a budget until this is dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Reservation {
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
        if granted {
            self.bytes += bytes;
        }
        granted
    }

    /// Takes over another reservation of the same budget.
    pub fn merge(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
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

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release();
    }
}
