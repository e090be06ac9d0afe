//! Takes one role, on a thread of its own so that many slots change hands at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{info, warn};

use super::contest::Seat;
use super::reader::View;
use super::succession::Verdict;
use super::tenure::HeldLease;
use super::{record, timing};
use crate::kafka::{TransactionError, TransactionalProducer};

/// Links the coordinator's thread with a challenge, and then with the tenure that it becomes.
#[derive(Default)]
pub struct Claim {
    /// When the topic was last sampled and showed the slot as this member's to take.
    cleared_at: Mutex<Option<Instant>>,
    should_resign: AtomicBool,
    progress: Mutex<Progress>,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub won_at: Option<i64>,
    pub ended_at: Option<i64>,
    pub ended_well: bool,
}

impl Progress {
    pub fn is_challenging(self) -> bool {
        self.won_at.is_none() && self.ended_at.is_none()
    }
}

impl Claim {
    pub fn instruct(&self, verdict: Verdict, sampled: Instant) {
        *self.cleared_at.lock() = (verdict == Verdict::Challenge).then_some(sampled);
        self.should_resign.store(verdict == Verdict::Resign, Ordering::Relaxed);
    }

    pub fn should_resign(&self) -> bool {
        self.should_resign.load(Ordering::Relaxed)
    }

    pub fn progress(&self) -> Progress {
        *self.progress.lock()
    }

    pub fn win(&self) {
        self.progress.lock().won_at = Some(timing::now());
    }

    pub fn end_well(&self) {
        self.progress.lock().ended_well = true;
    }

    fn is_cleared_within(&self, freshness: Duration) -> bool {
        self.cleared_at.lock().is_some_and(|at| at.elapsed() < freshness)
    }

    /// Gives the coordinator time to renew or revoke a clearance that went stale while connecting.
    fn await_fresh_verdict(&self, freshness: Duration) {
        let deadline = Instant::now() + freshness;
        while self.cleared_at.lock().is_some_and(|at| at.elapsed() >= freshness / 2) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
    }
}

/// Ends the claim however its challenge or tenure ends.
pub struct ClaimGuard(pub Arc<Claim>);

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        self.0.progress.lock().ended_at = Some(timing::now());
    }
}

pub fn start(seat: Arc<Seat>, slot: usize, view: &View) -> Arc<Claim> {
    let claim = Arc::new(Claim::default());
    claim.instruct(Verdict::Challenge, view.sampled);
    let guard = ClaimGuard(claim.clone());
    let partition = record::partition_of(&seat.roles[slot], view.partitions);
    let run = move || {
        let role = &seat.roles[slot];
        match take(&seat, slot, partition, guard) {
            Ok(Some(tenure)) => {
                info!(role, member = seat.process.member, "took a slot");
                seat.deliver(tenure);
            }
            Ok(None) => {}
            Err(TransactionError::Fenced) => info!(role, "another member took the slot first"),
            Err(cause) => warn!(role, %cause, "cannot take a slot"),
        }
    };
    if let Err(cause) = thread::Builder::new().name("weir-challenge".to_owned()).spawn(run) {
        warn!(%cause, "cannot start a thread to take a slot");
    }
    claim
}

/// `None` if the slot is no longer this member's to take.
fn take(seat: &Seat, slot: usize, partition: i32, claim: ClaimGuard) -> Result<Option<HeldLease>, TransactionError> {
    let process = &seat.process;
    let mut producer = TransactionalProducer::new(&process.config, &seat.roles[slot])?;
    producer.prepare(&process.config.lease.topic);
    let freshness = Duration::from_millis(process.timing.freshness() as u64);
    claim.0.await_fresh_verdict(freshness);
    // Asked again while the fence is retried, since a freeze may fall anywhere.
    if !producer.fence(|| claim.0.is_cleared_within(freshness))? {
        claim.0.end_well();
        return Ok(None);
    }
    // The predecessor is fenced now, so the lease is written whatever has been read since.
    let mut tenure = HeldLease::new(seat, slot, partition, producer, claim);
    tenure.renew()?;
    Ok(Some(tenure))
}
