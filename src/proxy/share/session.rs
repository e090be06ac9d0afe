//! The share sessions of one connection. A broker ends them when the connection closes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use super::broker_copies::BrokerCopies;
use super::rewrite::Acquisition;
use crate::proxy::budget::{Budget, Lease};
use crate::proxy::closed::{Closed, Flow};
use crate::wire::TopicId;
use crate::wire::api::MAX_REQUEST_ENTRIES;
use crate::wire::share::{Acquired, CLOSING_EPOCH, Member, OPENING_EPOCH, Request};

/// Clients have one on each connection.
const MAX_SESSIONS: usize = 64;

#[derive(Default)]
pub struct ShareSessions(HashMap<Member, ShareSession>);

#[derive(Default)]
pub struct ShareSession {
    pub member: Member,
    /// Later requests do not repeat them.
    pub topics: HashSet<TopicId>,
    /// Records that the member has acquired, and that the pipelines cannot judge yet.
    pub waiting: Vec<(Acquisition, Lease)>,
    pub copies: BrokerCopies,
    /// The epoch of the client's last request.
    epoch: i32,
    /// How many requests weir has added to the session. Each takes an epoch.
    added: i64,
}

impl ShareSessions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The request's session, as that request leaves it.
    pub(super) fn take(&mut self, request: &Request) -> Flow<ShareSession> {
        let mut session = self.0.remove(&request.member).unwrap_or_default();
        session.member = request.member.clone();
        session.epoch = request.session_epoch;
        // Locks belong to the member, and outlast a session that it opens anew.
        if session.epoch == OPENING_EPOCH {
            session.topics.clear();
            session.added = 0;
        }
        session.topics.extend(&request.topics);
        let is_closing = session.is_closing();
        session.waiting.retain(|(waiting, _)| {
            let is_forgotten = request.forgotten.contains(&(waiting.topic, waiting.index));
            !is_closing && !is_forgotten && session.topics.contains(&waiting.topic)
        });
        if self.0.len() >= MAX_SESSIONS {
            return Err(Closed::Limit(format!("it has over {MAX_SESSIONS} share sessions")));
        }
        if self.0.values().chain([&session]).map(|session| session.topics.len()).sum::<usize>() > MAX_REQUEST_ENTRIES {
            return Err(Closed::Limit(format!("its share sessions have over {MAX_REQUEST_ENTRIES} topics")));
        }
        Ok(session)
    }

    pub(super) fn put_back(&mut self, session: ShareSession) {
        if !session.is_closing() {
            self.0.insert(session.member.clone(), session);
        }
    }
}

impl ShareSession {
    pub fn is_closing(&self) -> bool {
        self.epoch == CLOSING_EPOCH
    }

    /// The epoch under which the client's last request goes to the broker.
    pub fn upstream_epoch(&self) -> i32 {
        if self.epoch <= OPENING_EPOCH { self.epoch } else { self.shifted() }
    }

    /// The epoch for a request of weir's, behind the client's last.
    pub fn spend_epoch(&mut self) -> i32 {
        self.added += 1;
        self.shifted()
    }

    /// Epochs wrap from 2^31 - 1 to 1.
    fn shifted(&self) -> i32 {
        ((i64::from(self.epoch) - 1 + self.added).rem_euclid(i32::MAX.into()) + 1) as i32
    }

    /// Keeps some offsets of an acquisition for a later response. With no memory for that, their locks run out.
    pub fn keep(&mut self, budget: &Arc<Budget>, acquisition: &Acquisition, acquired: Vec<Acquired>) {
        let mut lease = budget.nothing();
        if lease.try_grow(acquisition.records.len()) {
            // A copy, which does not keep the whole response in memory.
            let records = Bytes::copy_from_slice(&acquisition.records);
            self.waiting.push((Acquisition { records, acquired, ..*acquisition }, lease));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_broker_sees_consecutive_epochs_whoever_sends_the_requests() {
        let mut session = ShareSession::default();
        let mut seen = vec![session.upstream_epoch(), session.spend_epoch()];
        for epoch in [1, i32::MAX - 3, i32::MAX - 2, CLOSING_EPOCH] {
            session.epoch = epoch;
            seen.push(session.upstream_epoch());
            seen.extend((epoch > 0).then(|| session.spend_epoch()));
        }
        assert_eq!(seen, [0, 1, 2, 3, i32::MAX - 1, i32::MAX, 1, 2, -1]);
    }
}
