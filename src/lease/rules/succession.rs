//! Decides when one member takes a slot, and when it gives one up.

use super::balance;
use super::heartbeat::Heartbeat;
use super::record::Lease;
use super::state::State;
use super::timing::Timing;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Wait,
    Challenge,
    Keep,
    Resign,
}

/// One member's part in one election.
pub struct Candidate {
    pub heartbeat: Heartbeat,
    timing: Timing,
    slots: Vec<Slot>,
    members: Vec<String>,
    /// The time by which everyone has seen the last change of members.
    settled_at: i64,
    last_decided_at: Option<i64>,
    /// The time before which, after an outage, no silent member's slot is taken.
    grace_until: i64,
}

#[derive(Default)]
struct Slot {
    role: String,
    won_at: Option<i64>,
    vacancy: Option<Vacancy>,
    /// Whether the slot was taken because the member it belongs with did not take it.
    is_stand_in: bool,
    failures: u32,
    not_before: i64,
}

/// The state of a slot that has no live lease.
#[derive(Clone, Copy)]
struct Vacancy {
    /// The index of the member whose turn is first.
    assignee: usize,
    /// The time at which that turn begins.
    since: i64,
}

impl Candidate {
    pub fn new(roles: &[String], member: &str, timing: Timing) -> Self {
        Self {
            heartbeat: Heartbeat::new(roles.first().map_or("", String::as_str), member, timing),
            timing,
            slots: roles.iter().map(|role| Slot { role: role.clone(), ..Slot::default() }).collect(),
            members: Vec::new(),
            settled_at: 0,
            last_decided_at: None,
            grace_until: 0,
        }
    }

    /// Records that the slot's lease was committed at `at`.
    pub fn won(&mut self, slot: usize, at: i64) {
        self.slots[slot].won_at = Some(at);
    }

    /// Records that this member no longer holds the slot, or that its challenge is over.
    pub fn ended(&mut self, slot: usize, at: i64, has_failed: bool) {
        let slot = &mut self.slots[slot];
        let has_lasted = slot.won_at.take().is_some_and(|won_at| at - won_at >= self.timing.lease);
        slot.failures = if has_failed && !has_lasted { slot.failures.saturating_add(1) } else { 0 };
        slot.not_before = at + self.timing.backoff(slot.failures);
    }

    /// Returns a decision for each slot. `state` must hold every record written before `as_of`: the rules
    /// know no later time, so a member that lags or was frozen never takes a lease for expired.
    pub fn decide(&mut self, state: &State, as_of: i64) -> Vec<Decision> {
        self.observe(state, as_of);
        let leases: Vec<_> = self.slots.iter().map(|slot| state.lease(&slot.role)).collect();
        let holders: Vec<_> = leases.iter().map(|lease| self.position(&(*lease)?.member)).collect();
        let plan = balance::plan(&holders, self.members.len());
        let decision = |(slot, lease): (usize, Option<&Lease>)| {
            let assignee = plan.get(slot).copied();
            let is_vacant = !lease.is_some_and(|lease| lease.is_live(as_of));
            self.note_vacancy(slot, assignee.filter(|_| is_vacant), as_of);
            let won_at = self.slots[slot].won_at;
            match won_at {
                Some(won_at) if self.should_resign(slot, lease, assignee, won_at, as_of) => Decision::Resign,
                Some(_) => Decision::Keep,
                None if self.should_challenge(slot, lease, as_of) => Decision::Challenge,
                None => Decision::Wait,
            }
        };
        leases.into_iter().enumerate().map(decision).collect()
    }

    fn observe(&mut self, state: &State, as_of: i64) {
        // After an outage everyone looks dead to whoever is back first.
        if self.last_decided_at.replace(as_of).is_some_and(|last| as_of - last > self.timing.silence() / 2) {
            self.grace_until = as_of + self.timing.stagger / 2;
        }
        let members = self.heartbeat.live_members(state, as_of);
        if members != self.members {
            self.members = members;
            self.settled_at = as_of + self.timing.settle();
            for slot in &mut self.slots {
                slot.vacancy = None;
            }
        }
    }

    fn note_vacancy(&mut self, slot: usize, assignee: Option<usize>, as_of: i64) {
        let vacancy = &mut self.slots[slot].vacancy;
        *vacancy = assignee.map(|assignee| match *vacancy {
            None => Vacancy { assignee, since: as_of.max(self.settled_at) },
            Some(earlier) if earlier.assignee == assignee => earlier,
            Some(_) => Vacancy { assignee, since: as_of + self.timing.settle() },
        });
    }

    fn should_resign(
        &self,
        slot: usize,
        lease: Option<&Lease>,
        assignee: Option<usize>,
        won_at: i64,
        as_of: i64,
    ) -> bool {
        if as_of <= won_at {
            return false;
        }
        if lease.is_none_or(|lease| lease.member != self.heartbeat.member) {
            return true;
        }
        // Handing it straight back would leave the slot without an owner most of the time.
        let is_standing_in = self.slots[slot].is_stand_in && as_of - won_at < self.timing.lease;
        let belongs_elsewhere = self.position(&self.heartbeat.member).is_some_and(|me| assignee != Some(me));
        belongs_elsewhere && as_of >= self.settled_at && !is_standing_in
    }

    fn should_challenge(&mut self, slot: usize, lease: Option<&Lease>, as_of: i64) -> bool {
        let Some(me) = self.position(&self.heartbeat.member) else { return false };
        let is_holder_silent = lease.is_some_and(|lease| self.position(&lease.member).is_none());
        let slot = &mut self.slots[slot];
        if as_of < slot.not_before || (is_holder_silent && as_of < self.grace_until) {
            return false;
        }
        let Some(Vacancy { assignee, since }) = slot.vacancy else {
            // Its own live lease is from before a restart or a failure, unless another process has its id.
            return lease.is_some_and(|lease| lease.member == self.heartbeat.member)
                && !self.heartbeat.has_duplicate(as_of);
        };
        let rank = (me + self.members.len() - assignee) % self.members.len();
        let has_turn = as_of >= since + rank as i64 * self.timing.stagger;
        slot.is_stand_in = has_turn && rank > 0;
        has_turn
    }

    fn position(&self, member: &str) -> Option<usize> {
        self.members.iter().position(|live| live == member)
    }
}
