//! The `[lease]` table.

use std::time::Duration;

use crate::document::declare::declare_table;
use crate::document::{Item, Table, values};

/// The shortest lease. A renewal is a transaction, which takes a good part of any shorter lease.
const MIN_LEASE: Duration = Duration::from_secs(1);
const MAX_DURATION: Duration = Duration::from_secs(3600);

declare_table! {
    pub(super) mod lease_keys {
        /// How long a lease lasts without renewal, from 1s to 1h.
        duration: Scalar => Default("30s"),
        /// How often an owner renews. By default a third of `duration`.
        renew_interval: Scalar,
        /// How long a member has to take a free slot before the next one tries. By default a sixth of `duration`.
        challenge_stagger: Scalar,
        /// This process's id, which no other running process may have. By default it is made once and kept in `data_dir`.
        member: Text,
        /// The compacted topic that holds leases and heartbeats.
        topic: Text => Default("__coordination_state"),
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeaseConfig {
    pub duration: Duration,
    pub renew_interval: Duration,
    pub challenge_stagger: Duration,
    pub member: Option<String>,
    pub topic: String,
}

impl LeaseConfig {
    pub(super) fn read(table: &Table) -> Self {
        let duration = table.value(lease_keys::duration, lease_duration);
        // The other defaults follow `duration`, so that setting it alone gives a config that works.
        let renew_interval = table.get(lease_keys::renew_interval).and_then(|item| renew_interval(item, duration));
        Self {
            duration,
            renew_interval: renew_interval.unwrap_or(duration / 3),
            challenge_stagger: table.get(lease_keys::challenge_stagger).and_then(bounded).unwrap_or(duration / 6),
            member: table.get(lease_keys::member).and_then(Item::name),
            topic: table.value(lease_keys::topic, Item::name),
        }
    }
}

fn bounded(item: Item) -> Option<Duration> {
    match values::duration(item)? {
        value if value > MAX_DURATION => {
            item.problem("this is too long to wait for an owner".to_owned(), "use at most 1h")
        }
        value => Some(value),
    }
}

fn lease_duration(item: Item) -> Option<Duration> {
    match bounded(item)? {
        value if value < MIN_LEASE => {
            item.problem(format!("a lease of {value:?} is too short to renew in time"), "use at least 1s")
        }
        value => Some(value),
    }
}

fn renew_interval(item: Item, lease: Duration) -> Option<Duration> {
    match bounded(item)? {
        value if value >= lease => item.problem(
            format!("a lease of {lease:?} would end before its renewal after {value:?}"),
            "use a third of `duration` or less",
        ),
        value => Some(value),
    }
}
