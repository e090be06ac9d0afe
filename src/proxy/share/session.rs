//! The share sessions of one connection. A broker ends them when the connection closes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use super::broker_copies::BrokerCopies;
use super::rewrite::Acquisition;
use crate::proxy::close::{CloseReason, Result};
use crate::proxy::io::{Budget, Reservation};
use crate::wire::TopicId;
use crate::wire::api::MAX_REQUEST_ENTRIES;
use crate::wire::share::{AcquiredRecords, CLOSING_EPOCH, Member, OPENING_EPOCH, Request};

/// The limit on one connection's sessions. Real clients have one.
const MAX_SESSIONS: usize = 64;

#[derive(Default)]
pub struct ShareSessions(HashMap<Member, ShareSession>);

#[derive(Default)]
pub struct ShareSession {
    pub member: Member,
    /// The session's topics, which later requests do not repeat.
    pub topics: HashSet<TopicId>,
    /// The records that the member has acquired, and that the pipelines cannot process yet.
    pub waiting: Vec<(Acquisition, Reservation)>,
    pub copies: BrokerCopies,
    /// The epoch of the client's last request.
    pub(super) epoch: i32,
    /// How many requests weir has added to the session. Each takes an epoch.
    added: i64,
}

impl ShareSessions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes out a request's session, and applies the request to it.
    pub(super) fn take(&mut self, request: &Request) -> Result<ShareSession> {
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
            return Err(CloseReason::Limit(format!("it has over {MAX_SESSIONS} share sessions")));
        }
        let topics: usize = self.0.values().chain([&session]).map(|session| session.topics.len()).sum();
        if topics > MAX_REQUEST_ENTRIES {
            return Err(CloseReason::Limit(format!("its share sessions have over {MAX_REQUEST_ENTRIES} topics")));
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

    /// Returns the epoch under which the client's last request goes to the broker.
    pub fn upstream_epoch(&self) -> i32 {
        if self.epoch <= OPENING_EPOCH { self.epoch } else { self.shifted() }
    }

    /// Uses up and returns the epoch for a request of weir's, behind the client's last.
    pub fn spend_epoch(&mut self) -> i32 {
        self.added += 1;
        self.shifted()
    }

    /// Returns the client's epoch plus weir's requests. Epochs wrap from 2^31 - 1 to 1.
    fn shifted(&self) -> i32 {
        ((i64::from(self.epoch) - 1 + self.added).rem_euclid(i32::MAX.into()) + 1) as i32
    }

    /// Keeps some offsets of an acquisition for a later response. With no memory for that, their locks run out.
    pub fn keep(&mut self, budget: &Arc<Budget>, acquisition: &Acquisition, acquired: Vec<AcquiredRecords>) {
        let mut reservation = budget.empty_reservation();
        if reservation.try_grow(acquisition.records.len()) {
            // A copy, which does not keep the whole response in memory.
            let records = Bytes::copy_from_slice(&acquisition.records);
            self.waiting.push((Acquisition { records, acquired, ..*acquisition }, reservation));
        }
    }
}
