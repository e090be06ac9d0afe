//! Members, a log and a transaction coordinator, on a clock that the test owns.

use fastrand::Rng;

use crate::lease::rules::record::{Lease, Record};
use crate::lease::rules::state::State;
use crate::lease::rules::succession::{Candidate, Decision};
use crate::lease::rules::timing::Timing;

pub const TIMING: Timing = Timing { lease: 30_000, stagger: 5_000 };
const RENEW_INTERVAL: i64 = 10_000;
const STEP: i64 = 50;
const MOST_SKEW: i64 = 1_000;

pub struct Simulation {
    pub random: Rng,
    pub cluster: Cluster,
    pub processes: Vec<Process>,
}

#[derive(Default)]
pub struct Cluster {
    pub now: i64,
    pub state: State,
    pub fences: usize,
    /// The number of fences of a running owner whose lease was live on every clock, or was about to be written.
    pub wrongful_fences: usize,
    roles: Vec<String>,
    log: Vec<Record>,
    epochs: Vec<u32>,
    /// The time until which the latest epoch's process may count on each slot.
    rightful_until: Vec<i64>,
}

pub struct Process {
    pub id: String,
    pub frozen_until: i64,
    skew: i64,
    candidate: Candidate,
    state: State,
    read: usize,
    /// The time at which the log's end was sampled, and that end.
    sample: Option<(i64, usize)>,
    next_step: i64,
    claims: Vec<Option<Claim>>,
}

#[derive(Clone, Copy)]
enum Claim {
    Connecting { ready_at: i64, cleared_at: Option<i64> },
    Fenced { epoch: u32 },
    Holding { epoch: u32, renew_at: i64, should_resign: bool },
}

impl Simulation {
    pub fn new(seed: u64, slots: usize) -> Self {
        let roles = super::roles("r", slots);
        let epochs = vec![0; slots];
        let rightful_until = vec![0; slots];
        let cluster = Cluster { now: 1_000_000, roles, epochs, rightful_until, ..Cluster::default() };
        Self { random: Rng::with_seed(seed), cluster, processes: Vec::new() }
    }

    pub fn join(&mut self, id: &str) {
        self.processes.push(Process {
            id: id.to_owned(),
            frozen_until: 0,
            skew: self.random.i64(-MOST_SKEW..=MOST_SKEW),
            candidate: Candidate::new(&self.cluster.roles, id, TIMING),
            state: State::default(),
            read: 0,
            sample: None,
            next_step: self.cluster.now + self.random.i64(0..1000),
            claims: vec![None; self.cluster.roles.len()],
        });
    }

    /// Removes a process, and returns its member id.
    pub fn crash(&mut self, index: usize) -> String {
        let process = self.processes.remove(index);
        for slot in process.slots(&self.cluster) {
            self.cluster.rightful_until[slot] = 0;
        }
        process.id
    }

    pub fn leave(&mut self, index: usize) {
        self.cluster.append(self.processes[index].candidate.heartbeat.tombstone());
        for slot in self.processes[index].slots(&self.cluster) {
            self.cluster.write_lease(slot, self.cluster.epochs[slot], None);
        }
        self.crash(index);
    }

    pub fn run(&mut self, duration: i64) {
        for _ in 0..duration / STEP {
            self.cluster.now += STEP;
            for process in &mut self.processes {
                if self.cluster.now >= process.frozen_until {
                    // Slots go first: on waking, they act on what the process knew before it froze.
                    process.work(&mut self.cluster);
                    process.coordinate(&mut self.cluster, &mut self.random);
                }
            }
        }
    }

    /// Runs until every slot has a running owner, and returns how long that took.
    pub fn time_until_owned(&mut self) -> i64 {
        let start = self.cluster.now;
        while self.shares().iter().sum::<usize>() < self.cluster.roles.len() && self.cluster.now - start < 600_000 {
            self.run(STEP);
        }
        self.cluster.now - start
    }

    /// Returns how many slots each running process holds.
    pub fn shares(&self) -> Vec<usize> {
        let running = self.processes.iter().filter(|process| self.cluster.now >= process.frozen_until);
        running.map(|process| process.slots(&self.cluster).len()).collect()
    }

    pub fn is_balanced(&self) -> bool {
        let shares = self.shares();
        let slots = self.cluster.roles.len();
        shares.iter().sum::<usize>() == slots && shares.iter().all(|share| *share <= slots.div_ceil(shares.len()))
    }
}

impl Cluster {
    fn append(&mut self, record: Record) {
        self.state.apply(record.clone());
        self.log.push(record);
    }

    fn fence(&mut self, slot: usize) -> u32 {
        self.fences += 1;
        self.wrongful_fences += usize::from(self.now < self.rightful_until[slot]);
        self.rightful_until[slot] = self.now + 2 * STEP;
        self.epochs[slot] += 1;
        self.epochs[slot]
    }

    /// Writes a lease or its tombstone. Returns false if the epoch is fenced.
    fn write_lease(&mut self, slot: usize, epoch: u32, lease: Option<Lease>) -> bool {
        if epoch == self.epochs[slot] {
            self.rightful_until[slot] = lease.as_ref().map_or(0, |lease| lease.deadline - MOST_SKEW);
            self.append(Record::Lease { role: self.roles[slot].clone(), lease });
        }
        epoch == self.epochs[slot]
    }
}

impl Process {
    fn slots(&self, cluster: &Cluster) -> Vec<usize> {
        let holds = |slot: &usize| matches!(self.claims[*slot], Some(Claim::Holding { epoch, .. }) if epoch == cluster.epochs[*slot]);
        (0..self.claims.len()).filter(holds).collect()
    }

    fn coordinate(&mut self, cluster: &mut Cluster, random: &mut Rng) {
        if cluster.now < self.next_step {
            return;
        }
        let Some((as_of, end)) = self.sample.take() else {
            self.sample = Some((cluster.now + self.skew, cluster.log.len()));
            let read_lag = if random.u8(..50) == 0 { random.i64(0..400) } else { random.i64(0..100) };
            self.next_step = cluster.now + read_lag;
            return;
        };
        self.next_step = cluster.now + TIMING.round();
        for record in &cluster.log[self.read..end] {
            self.candidate.heartbeat.observe(record, as_of);
            self.state.apply(record.clone());
        }
        self.read = end;
        for record in self.candidate.heartbeat.due_records(&self.state, as_of) {
            cluster.append(record);
        }
        for (claim, decision) in self.claims.iter_mut().zip(self.candidate.decide(&self.state, as_of)) {
            let cleared = (decision == Decision::Challenge).then_some(as_of);
            match claim {
                Some(Claim::Connecting { cleared_at, .. }) => *cleared_at = cleared,
                Some(Claim::Holding { should_resign, .. }) => *should_resign = decision == Decision::Resign,
                None if cleared.is_some() => {
                    let ready_at = cluster.now + self.skew + random.i64(0..300);
                    *claim = Some(Claim::Connecting { ready_at, cleared_at: cleared });
                }
                _ => {}
            }
        }
    }

    fn work(&mut self, cluster: &mut Cluster) {
        let now = cluster.now + self.skew;
        for slot in 0..self.claims.len() {
            let Some(claim) = self.claims[slot] else { continue };
            let mut renew = |epoch| {
                let lease =
                    Lease { member: self.id.clone(), token: (0, 0), granted_at: now, deadline: now + TIMING.lease };
                let held = Claim::Holding { epoch, renew_at: now + RENEW_INTERVAL, should_resign: false };
                cluster.write_lease(slot, epoch, Some(lease)).then_some(held)
            };
            let (next, has_failed) = match claim {
                Claim::Connecting { ready_at, cleared_at } if now >= ready_at => {
                    let is_fresh = cleared_at.is_some_and(|at| now - at < TIMING.freshness());
                    (is_fresh.then(|| Claim::Fenced { epoch: cluster.fence(slot) }), false)
                }
                Claim::Fenced { epoch } => (renew(epoch).inspect(|_| self.candidate.won(slot, now)), true),
                Claim::Holding { epoch, should_resign: true, .. } => (None, !cluster.write_lease(slot, epoch, None)),
                Claim::Holding { epoch, renew_at, .. } if now >= renew_at => (renew(epoch), true),
                _ => continue,
            };
            if next.is_none() {
                self.candidate.ended(slot, now, has_failed);
            }
            self.claims[slot] = next;
        }
    }
}
