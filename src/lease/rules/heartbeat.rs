//! Heartbeats: which members of an election are alive.
//!
//! A heartbeat is a registration, under a role that names the election and that nobody ever holds.

use std::collections::VecDeque;

use super::record::{self, Record};
use super::state::State;
use super::timing::Timing;

/// The number of its own heartbeats that a member remembers. It is more than can be in flight at once.
const REMEMBERED: usize = 64;

/// One member's heartbeats in one election.
pub struct Heartbeat {
    pub roster: String,
    pub member: String,
    timing: Timing,
    sent: VecDeque<i64>,
    has_seen_own: bool,
    /// The last time that a heartbeat showed another process with this member id.
    duplicate_seen_at: Option<i64>,
}

/// Returns the role under which an election's members register.
pub fn roster_name(first_role: &str) -> String {
    let plain = Some(format!("{first_role}.members")).filter(|name| record::is_name(name));
    plain.unwrap_or_else(|| format!("{:016x}.members", xxhash_rust::xxh3::xxh3_64(first_role.as_bytes())))
}

impl Heartbeat {
    pub fn new(first_role: &str, member: &str, timing: Timing) -> Self {
        Self {
            roster: roster_name(first_role),
            member: member.to_owned(),
            timing,
            sent: VecDeque::new(),
            has_seen_own: false,
            duplicate_seen_at: None,
        }
    }

    /// Returns the live members, in the order of their ids.
    pub fn live_members(&self, state: &State, now: i64) -> Vec<String> {
        // A heartbeat from far in the future must not keep a dead member alive until then.
        let live = state.roster(&self.roster).filter(|(_, at)| now.abs_diff(*at) < self.timing.silence() as u64);
        live.map(|(member, _)| member.to_owned()).collect()
    }

    /// Returns the records to write now: a heartbeat, and from the first live member, tombstones for the
    /// long dead.
    pub fn due_records(&mut self, state: &State, now: i64) -> Vec<Record> {
        if self.sent.back().is_some_and(|last| now.abs_diff(*last) < self.timing.heartbeat() as u64) {
            return Vec::new();
        }
        if self.sent.len() == REMEMBERED {
            self.sent.pop_front();
        }
        self.sent.push_back(now);
        let mut records = vec![self.registration(&self.member, Some(now))];
        if self.live_members(state, now).first() == Some(&self.member) {
            let dead = state.roster(&self.roster).filter(|(_, at)| *at < now - self.timing.forget_after());
            records.extend(dead.map(|(member, _)| self.registration(member, None)));
        }
        records
    }

    /// Returns the record with which this member leaves the roster.
    pub fn tombstone(&self) -> Record {
        self.registration(&self.member, None)
    }

    /// Looks at each record that is read. Returns true when one first shows another process with this id.
    pub fn observe(&mut self, record: &Record, now: i64) -> bool {
        let Record::Registration { role, member, at: Some(at) } = record else { return false };
        // Old heartbeats come by again when the topic is read anew.
        if *role != self.roster || *member != self.member || *at < now - self.timing.lease {
            return false;
        }
        if self.sent.contains(at) {
            self.has_seen_own = true;
            return false;
        }
        // What comes before this process's first heartbeat is from the one that it replaces.
        let is_first = self.has_seen_own && !self.has_duplicate(now);
        self.duplicate_seen_at = self.has_seen_own.then_some(now);
        is_first
    }

    pub fn has_duplicate(&self, now: i64) -> bool {
        self.duplicate_seen_at.is_some_and(|at| now - at < self.timing.silence())
    }

    fn registration(&self, member: &str, at: Option<i64>) -> Record {
        Record::Registration { role: self.roster.clone(), member: member.to_owned(), at }
    }
}
