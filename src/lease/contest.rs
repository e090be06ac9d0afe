//! One set of slots: carries out what the rules decide, and hands out the slots that are won.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tracing::error;

use super::challenge::{self, Claim};
use super::coordinator::Process;
use super::reader::View;
use super::record::{self, Lease, Record};
use super::succession::{Candidate, Verdict};
use super::tenure::HeldLease;
use super::timing;

const WITHDRAW_WITHIN: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owner {
    pub member: String,
    /// Unix milliseconds.
    pub deadline: i64,
}

impl Owner {
    pub(super) fn of(lease: &Lease) -> Self {
        Self { member: lease.member.clone(), deadline: lease.deadline }
    }
}

pub struct Election(pub(super) Arc<Seat>);

impl Election {
    /// A slot just won: the predecessor is fenced and the lease is committed.
    pub fn next(&self, timeout: Duration) -> Option<HeldLease> {
        let mut standing = self.0.standing.lock();
        self.0.has_won.wait_while_for(&mut standing, |standing| standing.won.is_empty(), timeout);
        standing.won.pop_front()
    }

    /// The live leases, by slot. There are none until the topic has been read.
    pub fn owners(&self) -> Vec<Option<Owner>> {
        let now = timing::now();
        let standing = self.0.standing.lock();
        standing.leases.iter().map(|lease| lease.as_ref().filter(|lease| lease.is_live(now)).map(Owner::of)).collect()
    }

    /// Leaves the roster, takes no more slots, and has every tenure's `should_resign` say so.
    pub fn withdraw(&self) {
        self.0.withdraw();
    }
}

impl Drop for Election {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// This process's place in a contest.
pub(super) struct Seat {
    pub process: Arc<Process>,
    pub roles: Vec<String>,
    standing: Mutex<Standing>,
    has_won: Condvar,
}

struct Standing {
    /// `None` when it only watches.
    candidate: Option<Candidate>,
    /// A slot has one claim at a time, so two threads of a process never work on the same slot.
    claims: Vec<Option<Arc<Claim>>>,
    won: VecDeque<HeldLease>,
    leases: Vec<Option<Lease>>,
    /// Of the lease topic, once it has been read.
    partitions: Option<i32>,
}

impl Seat {
    pub fn new(process: Arc<Process>, roles: Vec<String>, takes_part: bool) -> Self {
        let invalid = roles.iter().find(|role| !record::is_name(role));
        if let Some(role) = invalid {
            error!(role, "a role must have 1 to 249 bytes, so no slot is taken; shorten the names it is made of");
        }
        let takes_part = takes_part && invalid.is_none() && !roles.is_empty();
        let standing = Standing {
            candidate: takes_part.then(|| Candidate::new(&roles, &process.member, process.timing)),
            claims: vec![None; roles.len()],
            won: VecDeque::new(),
            leases: vec![None; roles.len()],
            partitions: None,
        };
        Self { process, roles, standing: Mutex::new(standing), has_won: Condvar::new() }
    }

    pub fn takes_part(&self) -> bool {
        self.standing.lock().candidate.is_some()
    }

    pub fn hear(&self, record: &Record) {
        let mut standing = self.standing.lock();
        if standing.candidate.as_mut().is_some_and(|candidate| candidate.pulse.hear(record, timing::now())) {
            error!(
                member = self.process.member,
                "another process uses this member id; give each its own lease.member, and never copy a data_dir"
            );
        }
    }

    pub fn decide(self: &Arc<Self>, view: &View) {
        let standing = &mut *self.standing.lock();
        standing.leases = self.roles.iter().map(|role| view.state.lease(role).cloned()).collect();
        standing.partitions = Some(view.partitions);
        let Some(candidate) = &mut standing.candidate else { return };
        for record in candidate.pulse.beat(view.state, view.as_of) {
            self.process.announce(&record, view.partitions);
        }
        for (slot, claim) in standing.claims.iter_mut().enumerate() {
            let Some(progress) = claim.as_ref().map(|claim| claim.progress()) else { continue };
            if let Some(at) = progress.won_at {
                candidate.won(slot, at);
            }
            if let Some(at) = progress.ended_at {
                candidate.ended(slot, at, !progress.ended_well);
                *claim = None;
            }
        }
        for (slot, verdict) in candidate.decide(view.state, view.as_of).into_iter().enumerate() {
            match &standing.claims[slot] {
                Some(claim) => claim.instruct(verdict, view.sampled),
                None if verdict == Verdict::Challenge => {
                    standing.claims[slot] = Some(challenge::start(self.clone(), slot, view));
                }
                None => {}
            }
        }
    }

    /// Queues a tenure for `next`, or gives it up if the member has withdrawn meanwhile.
    pub fn deliver(&self, tenure: HeldLease) {
        let mut standing = self.standing.lock();
        if standing.candidate.is_none() {
            drop(standing);
            return tenure.resign();
        }
        tenure.claim().win();
        standing.won.push_back(tenure);
        self.has_won.notify_one();
    }

    pub fn withdraw(&self) {
        let deadline = Instant::now() + WITHDRAW_WITHIN;
        let mut standing = self.standing.lock();
        let Some(candidate) = standing.candidate.take() else { return };
        if let Some(partitions) = standing.partitions {
            self.process.announce(&candidate.pulse.farewell(), partitions);
        }
        let claims: Vec<_> = standing.claims.iter_mut().filter_map(Option::take).collect();
        let uncollected = std::mem::take(&mut standing.won);
        drop(standing);

        claims.iter().for_each(|claim| claim.instruct(Verdict::Resign, Instant::now()));
        thread::scope(|scope| {
            for tenure in uncollected {
                // Without a thread the tenure is dropped, and its lease runs out.
                let _ = thread::Builder::new().spawn_scoped(scope, || tenure.resign());
            }
            self.process.announcer.flush(WITHDRAW_WITHIN / 2);
        });
        // The process may be about to exit, and a challenge cut short would leave its lease behind.
        while claims.iter().any(|claim| claim.progress().is_challenging()) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
    }
}
