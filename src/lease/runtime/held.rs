//! A slot that this member holds.

use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::acquire::{Claim, ClaimGuard};
use super::election::ElectionState;
use crate::clock;
use crate::config::LeaseConfig;
use crate::kafka::{OutgoingRecord, TransactionError, TransactionalProducer};
use crate::lease::rules::record::{Lease, Record};

const RESIGN_WITHIN: Duration = Duration::from_secs(3);

/// A slot's lease, with the producer that holds its role.
///
/// Dropping it without resigning leaves the lease in place, for this member to take back.
pub struct HeldLease {
    slot: usize,
    role: String,
    member: String,
    config: LeaseConfig,
    partition: i32,
    renewal_due: Instant,
    producer: TransactionalProducer,
    /// This field is dropped last: the slot is contested again only once its producer is gone.
    claim: ClaimGuard,
}

impl HeldLease {
    pub(super) fn new(
        election: &ElectionState,
        slot: usize,
        partition: i32,
        producer: TransactionalProducer,
        claim: ClaimGuard,
    ) -> Self {
        Self {
            slot,
            role: election.roles[slot].clone(),
            member: election.process.member.clone(),
            config: election.process.config.lease.clone(),
            partition,
            renewal_due: Instant::now(),
            producer,
            claim,
        }
    }

    pub fn slot(&self) -> usize {
        self.slot
    }

    pub fn producer(&mut self) -> &mut TransactionalProducer {
        &mut self.producer
    }

    pub fn is_renewal_due(&self) -> bool {
        Instant::now() >= self.renewal_due
    }

    /// Renews the lease in a short transaction of its own, so none may be open.
    pub fn renew(&mut self) -> Result<(), TransactionError> {
        if self.producer.is_open() {
            return Err(TransactionError::Failed("cannot renew a lease inside a transaction".to_owned()));
        }
        // The first lease record does not wait for librdkafka's statistics, and so may say 0:0.
        let token = self.producer.identity().unwrap_or_default();
        let started = Instant::now();
        let granted_at = clock::now();
        let deadline = granted_at + self.config.duration.as_millis() as i64;
        self.write(Some(Lease { member: self.member.clone(), token, granted_at, deadline }))?;
        self.producer.commit()?;
        self.renewal_due = started + self.config.renew_interval;
        Ok(())
    }

    pub fn renew_if_due(&mut self) -> Result<(), TransactionError> {
        if self.is_renewal_due() { self.renew() } else { Ok(()) }
    }

    /// Returns whether to give the slot up: it belongs with another member, another has taken it, or this one has
    /// withdrawn.
    pub fn should_resign(&self) -> bool {
        self.claim.0.should_resign()
    }

    /// Aborts an open transaction and clears the lease.
    pub fn resign(mut self) {
        let deadline = Instant::now() + RESIGN_WITHIN;
        let cleared = self.producer.abort_by(deadline).and_then(|()| self.write(None));
        match cleared.and_then(|()| self.producer.commit_by(deadline)) {
            Ok(()) => info!(role = self.role, "gave up a slot"),
            Err(TransactionError::Fenced) => info!(role = self.role, "lost a slot"),
            Err(cause) => return warn!(role = self.role, %cause, "cannot clear a lease; it is left to run out"),
        }
        self.claim.0.end_cleanly();
    }

    pub(super) fn claim(&self) -> &Claim {
        &self.claim.0
    }

    fn write(&mut self, lease: Option<Lease>) -> Result<(), TransactionError> {
        let record = Record::Lease { role: self.role.clone(), lease };
        send(&mut self.producer, &self.config.topic, self.partition, &record)
    }
}

/// Sends a record of the lease topic in the open transaction.
pub fn send(
    producer: &mut TransactionalProducer,
    topic: &str,
    partition: i32,
    record: &Record,
) -> Result<(), TransactionError> {
    producer.send(OutgoingRecord::keyed(topic, partition, &record.key(), record.value().as_deref()))
}
