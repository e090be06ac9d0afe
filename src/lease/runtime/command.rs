//! What a command needs of the lease topic: one look at it, and a lease of its own while it works.

use std::time::{Duration, Instant};

use anyhow::Context;

use super::coordinator;
use super::election::Owner;
use super::held;
use super::reader::Reader;
use crate::clock;
use crate::config::{Config, LeaseConfig};
use crate::kafka::{Admin, TransactionError, TransactionalProducer};
use crate::lease::rules::heartbeat;
use crate::lease::rules::record::{self, Lease, Record};
use crate::lease::rules::state::State;

const READ_WITHIN: Duration = Duration::from_secs(30);
const RELEASE_WITHIN: Duration = Duration::from_secs(3);

/// The lease topic at one moment.
#[derive(Default)]
pub struct LeaseSnapshot {
    state: State,
    as_of: i64,
}

impl LeaseSnapshot {
    pub fn take(config: &Config, admin: &Admin) -> anyhow::Result<Self> {
        let topic = &config.lease.topic;
        let Some(partitions) = admin.partition_count(topic)? else { return Ok(Self::default()) };
        let mut reader = Reader::new(config, partitions)?;
        let started = Instant::now();
        loop {
            match reader.catch_up(|_| {}) {
                Ok(view) => return Ok(Self { state: view.state.clone(), as_of: view.as_of }),
                Err(_) if started.elapsed() < READ_WITHIN => std::thread::sleep(Duration::from_millis(100)),
                Err(cause) => return Err(cause.context(format!("cannot read the lease topic {topic}"))),
            }
        }
    }

    /// Returns the role's owner, if its lease is live.
    pub fn owner(&self, role: &str) -> Option<Owner> {
        self.state.lease(role).filter(|lease| lease.is_live(self.as_of)).map(Owner::of)
    }

    /// Returns the tombstones for the leases and heartbeats of an election, live or not.
    pub fn tombstones(&self, roles: &[String]) -> LeaseTombstones {
        let roster = heartbeat::roster_name(roles.first().map_or("", String::as_str));
        let leased = roles.iter().filter(|role| self.state.lease(role).is_some());
        let leases = leased.map(|role| Record::Lease { role: role.clone(), lease: None });
        let heartbeat =
            |(member, _): (&str, _)| Record::Registration { role: roster.clone(), member: member.to_owned(), at: None };
        LeaseTombstones(leases.chain(self.state.roster(&roster).map(heartbeat)).collect())
    }
}

/// The tombstones that erase an election from the lease topic.
pub struct LeaseTombstones(Vec<Record>);

impl LeaseTombstones {
    pub fn count(&self) -> usize {
        self.0.len()
    }
}

/// The lease that a command holds while it works.
///
/// Taking it fences the command that had it. Dropping it aborts what is open, and clears the lease.
pub struct CommandLease {
    role: String,
    name: String,
    config: LeaseConfig,
    partitions: i32,
    renewal_due: Instant,
    producer: TransactionalProducer,
}

impl CommandLease {
    /// Takes the role, and writes a lease in which others see `name` as the member.
    pub fn take(config: &Config, admin: &Admin, role: String, name: &str) -> anyhow::Result<Self> {
        let partitions = coordinator::ensure_topic(admin, &config.lease.topic)?;
        let producer =
            TransactionalProducer::fencing(config, &role).with_context(|| format!("cannot take the role {role}"))?;
        let config = config.lease.clone();
        let renewal_due = Instant::now();
        let mut lease = Self { role, name: String::new(), config, partitions, renewal_due, producer };
        lease.rename(name)?;
        Ok(lease)
    }

    pub fn producer(&mut self) -> &mut TransactionalProducer {
        &mut self.producer
    }

    /// Commits what is open, and renews the lease under another member name.
    pub fn rename(&mut self, name: &str) -> Result<(), TransactionError> {
        name.clone_into(&mut self.name);
        self.renew()
    }

    /// Commits what is open and renews the lease, and so shows that no later command has taken over.
    pub fn renew(&mut self) -> Result<(), TransactionError> {
        self.producer.commit()?;
        self.renewal_due = Instant::now() + self.config.renew_interval;
        let token = self.producer.identity().unwrap_or_default();
        let granted_at = clock::now();
        let deadline = granted_at + self.config.duration.as_millis() as i64;
        self.write_own(Some(Lease { member: self.name.clone(), token, granted_at, deadline }))?;
        self.producer.commit()
    }

    pub fn renew_if_due(&mut self) -> Result<(), TransactionError> {
        if Instant::now() < self.renewal_due { Ok(()) } else { self.renew() }
    }

    pub fn erase(&mut self, entries: &LeaseTombstones) -> Result<(), TransactionError> {
        for tombstone in &entries.0 {
            self.write(tombstone)?;
        }
        self.producer.commit()
    }

    fn write_own(&mut self, lease: Option<Lease>) -> Result<(), TransactionError> {
        self.write(&Record::Lease { role: self.role.clone(), lease })
    }

    fn write(&mut self, record: &Record) -> Result<(), TransactionError> {
        let partition = record::partition_of(record.role(), self.partitions);
        held::send(&mut self.producer, &self.config.topic, partition, record)
    }
}

impl Drop for CommandLease {
    fn drop(&mut self) {
        let deadline = Instant::now() + RELEASE_WITHIN;
        let cleared = self.producer.abort_by(deadline).and_then(|()| self.write_own(None));
        // If that fails, the lease runs out.
        cleared.and_then(|()| self.producer.commit_by(deadline)).ok();
    }
}
