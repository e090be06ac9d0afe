//! The state of the lease topic: for each key, the record with the highest offset.

use std::collections::{BTreeMap, HashMap};

use super::record::{Lease, Record};

#[derive(Debug, Clone, Default)]
pub struct State {
    leases: HashMap<String, Lease>,
    rosters: HashMap<String, BTreeMap<String, i64>>,
}

impl State {
    /// Applies a record. Each role's records must come in the order of their offsets.
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Lease { role, lease: Some(lease) } => {
                self.leases.insert(role, lease);
            }
            Record::Lease { role, lease: None } => {
                self.leases.remove(&role);
            }
            Record::Registration { role, member, at: Some(at) } => {
                self.rosters.entry(role).or_default().insert(member, at);
            }
            Record::Registration { role, member, at: None } => {
                if let Some(roster) = self.rosters.get_mut(&role) {
                    roster.remove(&member);
                }
            }
        }
    }

    pub fn lease(&self, role: &str) -> Option<&Lease> {
        self.leases.get(role)
    }

    /// Returns each member and its last heartbeat, in the order of their ids.
    pub fn roster(&self, name: &str) -> impl Iterator<Item = (&str, i64)> {
        self.rosters.get(name).into_iter().flatten().map(|(member, at)| (member.as_str(), *at))
    }
}
