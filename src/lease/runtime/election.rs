//! The election of one set of slots: carries out what the rules decide, and hands out the slots that are won.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tracing::error;

use super::acquire::{self, Claim};
use super::coordinator::Process;
use super::held::HeldLease;
use super::reader::View;
use crate::clock;
use crate::lease::rules::record::{self, Lease, Record};
use crate::lease::rules::succession::{Candidate, Decision};

const WITHDRAW_WITHIN: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owner {
    pub member: String,
    /// The time at which the lease runs out, in Unix milliseconds.
    pub deadline: i64,
}

impl Owner {
    pub(super) fn of(lease: &Lease) -> Self {
        Self { member: lease.member.clone(), deadline: lease.deadline }
    }
}

pub struct Election(pub(super) Arc<ElectionState>);

impl Election {
    /// Waits for a slot that has been won: its last owner is fenced, and the lease is committed.
    pub fn next(&self, timeout: Duration) -> Option<HeldLease> {
        let mut slots = self.0.slots.lock();
        self.0.has_won.wait_while_for(&mut slots, |slots| slots.won.is_empty(), timeout);
        slots.won.pop_front()
    }

    /// Returns the owner of each slot that has a live lease. There are none until the topic has been read.
    pub fn owners(&self) -> Vec<Option<Owner>> {
        let now = clock::now();
        let slots = self.0.slots.lock();
        slots.leases.iter().map(|lease| lease.as_ref().filter(|lease| lease.is_live(now)).map(Owner::of)).collect()
    }

    /// Leaves the roster, takes no more slots, and has `should_resign` return true for every held lease.
    pub fn withdraw(&self) {
        self.0.withdraw();
    }
}

impl Drop for Election {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// The state of an election, which its threads share.
pub(super) struct ElectionState {
    pub process: Arc<Process>,
    pub roles: Vec<String>,
    slots: Mutex<Slots>,
    has_won: Condvar,
}

struct Slots {
    /// This member's candidacy. There is none if it only watches, or has withdrawn.
    candidate: Option<Candidate>,
    /// A slot has one claim at a time, so two threads of a process never work on the same slot.
    claims: Vec<Option<Arc<Claim>>>,
    won: VecDeque<HeldLease>,
    leases: Vec<Option<Lease>>,
    /// The partition count of the lease topic, once it has been read.
    partitions: Option<i32>,
}

impl ElectionState {
    pub fn new(process: Arc<Process>, roles: Vec<String>, takes_part: bool) -> Self {
        let invalid = roles.iter().find(|role| !record::is_name(role));
        if let Some(role) = invalid {
            error!(role, "a role must have 1 to 249 bytes, so no slot is taken; shorten the names it is made of");
        }
        let takes_part = takes_part && invalid.is_none() && !roles.is_empty();
        let slots = Slots {
            candidate: takes_part.then(|| Candidate::new(&roles, &process.member, process.timing)),
            claims: vec![None; roles.len()],
            won: VecDeque::new(),
            leases: vec![None; roles.len()],
            partitions: None,
        };
        Self { process, roles, slots: Mutex::new(slots), has_won: Condvar::new() }
    }

    pub fn takes_part(&self) -> bool {
        self.slots.lock().candidate.is_some()
    }

    pub fn observe(&self, record: &Record) {
        let mut slots = self.slots.lock();
        if slots.candidate.as_mut().is_some_and(|candidate| candidate.heartbeat.observe(record, clock::now())) {
            error!(
                member = self.process.member,
                "another process uses this member id; give each its own lease.member, and never copy a data_dir"
            );
        }
    }

    pub fn decide(self: &Arc<Self>, view: &View) {
        let slots = &mut *self.slots.lock();
        slots.leases = self.roles.iter().map(|role| view.state.lease(role).cloned()).collect();
        slots.partitions = Some(view.partitions);
        let Some(candidate) = &mut slots.candidate else { return };
        for record in candidate.heartbeat.due_records(view.state, view.as_of) {
            self.process.send_heartbeat(&record, view.partitions);
        }
        for (slot, claim) in slots.claims.iter_mut().enumerate() {
            let Some(progress) = claim.as_ref().map(|claim| claim.progress()) else { continue };
            if let Some(at) = progress.won_at {
                candidate.won(slot, at);
            }
            if let Some(at) = progress.ended_at {
                candidate.ended(slot, at, !progress.ended_cleanly);
                *claim = None;
            }
        }
        for (slot, decision) in candidate.decide(view.state, view.as_of).into_iter().enumerate() {
            match &slots.claims[slot] {
                Some(claim) => claim.instruct(decision, view.sampled),
                None if decision == Decision::Challenge => {
                    slots.claims[slot] = Some(acquire::start(self.clone(), slot, view));
                }
                None => {}
            }
        }
    }

    /// Queues a lease for `next`, or gives it up if the member has withdrawn meanwhile.
    pub fn deliver(&self, lease: HeldLease) {
        let mut slots = self.slots.lock();
        if slots.candidate.is_none() {
            drop(slots);
            return lease.resign();
        }
        lease.claim().win();
        slots.won.push_back(lease);
        self.has_won.notify_one();
    }

    pub fn withdraw(&self) {
        let deadline = Instant::now() + WITHDRAW_WITHIN;
        let mut slots = self.slots.lock();
        let Some(candidate) = slots.candidate.take() else { return };
        if let Some(partitions) = slots.partitions {
            self.process.send_heartbeat(&candidate.heartbeat.tombstone(), partitions);
        }
        let claims: Vec<_> = slots.claims.iter_mut().filter_map(Option::take).collect();
        let uncollected = std::mem::take(&mut slots.won);
        drop(slots);

        for claim in &claims {
            claim.instruct(Decision::Resign, Instant::now());
        }
        thread::scope(|scope| {
            for lease in uncollected {
                // Without a thread the lease is dropped, and runs out.
                let _ = thread::Builder::new().spawn_scoped(scope, || lease.resign());
            }
            self.process.heartbeat_producer.flush(WITHDRAW_WITHIN / 2);
        });
        // The process may be about to exit, and a challenge cut short would leave its lease behind.
        while claims.iter().any(|claim| claim.progress().is_challenging()) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
    }
}
