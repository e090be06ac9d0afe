//! Takes one role, on a thread of its own so that many slots change hands at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{info, warn};

use super::election::ElectionState;
use super::held::HeldLease;
use super::reader::View;
use crate::clock;
use crate::kafka::{TransactionError, TransactionalProducer};
use crate::lease::rules::record;
use crate::lease::rules::succession::Decision;

/// Links the coordinator's thread with a challenge, and then with the lease that it wins.
#[derive(Default)]
pub struct Claim {
    /// The time of the last sample of the topic, if that showed the slot as this member's to take.
    cleared_at: Mutex<Option<Instant>>,
    should_resign: AtomicBool,
    progress: Mutex<Progress>,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub won_at: Option<i64>,
    pub ended_at: Option<i64>,
    pub ended_cleanly: bool,
}

impl Progress {
    pub fn is_challenging(self) -> bool {
        self.won_at.is_none() && self.ended_at.is_none()
    }
}

impl Claim {
    /// Passes on the rules' decision, which rests on a sample of the topic at `sampled`.
    pub fn instruct(&self, decision: Decision, sampled: Instant) {
        *self.cleared_at.lock() = (decision == Decision::Challenge).then_some(sampled);
        self.should_resign.store(decision == Decision::Resign, Ordering::Relaxed);
    }

    pub fn should_resign(&self) -> bool {
        self.should_resign.load(Ordering::Relaxed)
    }

    pub fn progress(&self) -> Progress {
        *self.progress.lock()
    }

    pub fn win(&self) {
        self.progress.lock().won_at = Some(clock::now());
    }

    pub fn end_cleanly(&self) {
        self.progress.lock().ended_cleanly = true;
    }

    fn is_cleared_within(&self, freshness: Duration) -> bool {
        self.cleared_at.lock().is_some_and(|at| at.elapsed() < freshness)
    }

    /// Gives the coordinator time to renew or revoke a clearance that went stale while connecting.
    fn await_fresh_decision(&self, freshness: Duration) {
        let deadline = Instant::now() + freshness;
        while self.cleared_at.lock().is_some_and(|at| at.elapsed() >= freshness / 2) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
    }
}

/// Ends the claim however its challenge or its lease ends.
pub struct ClaimGuard(pub Arc<Claim>);

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        self.0.progress.lock().ended_at = Some(clock::now());
    }
}

/// Starts the challenge for a slot.
pub fn start(election: Arc<ElectionState>, slot: usize, view: &View) -> Arc<Claim> {
    let claim = Arc::new(Claim::default());
    claim.instruct(Decision::Challenge, view.sampled);
    let guard = ClaimGuard(claim.clone());
    let partition = record::partition_of(&election.roles[slot], view.partitions);
    let run = move || {
        let role = &election.roles[slot];
        match take(&election, slot, partition, guard) {
            Ok(Some(lease)) => {
                info!(role, member = election.process.member, "took a slot");
                election.deliver(lease);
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

/// Fences the slot's last owner and writes a lease. Returns `None` if the slot is no longer this member's to take.
fn take(
    election: &ElectionState,
    slot: usize,
    partition: i32,
    claim: ClaimGuard,
) -> Result<Option<HeldLease>, TransactionError> {
    let process = &election.process;
    let mut producer = TransactionalProducer::new(&process.config, &election.roles[slot])?;
    producer.prepare(&process.config.lease.topic);
    let freshness = Duration::from_millis(process.timing.freshness() as u64);
    claim.0.await_fresh_decision(freshness);
    // The clearance is checked again while the fence is retried, since a freeze may fall anywhere.
    if !producer.fence(|| claim.0.is_cleared_within(freshness))? {
        claim.0.end_cleanly();
        return Ok(None);
    }
    // The predecessor is fenced now, so the lease is written whatever has been read since.
    let mut lease = HeldLease::new(election, slot, partition, producer, claim);
    lease.renew()?;
    Ok(Some(lease))
}
