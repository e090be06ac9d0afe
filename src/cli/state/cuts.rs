//! A topology's published cuts.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::{Context, Result};

use super::session::Session;
use crate::kafka::OutgoingRecord;
use crate::lease::CommandLease;
use crate::topology::cut::record::{self, Cut, TOPIC};

pub struct Cuts {
    group: String,
    partition: i32,
    pub by_epoch: BTreeMap<i64, Cut>,
}

impl Cuts {
    pub fn read(session: &Session, group: &str) -> Result<Self> {
        let mut cuts = Self { group: group.to_owned(), partition: 0, by_epoch: BTreeMap::new() };
        let Some(partitions) = session.admin.partition_count(TOPIC)? else { return Ok(cuts) };
        cuts.partition = record::partition_of(group, partitions);
        session.log.read(TOPIC, cuts.partition, 0, |record| {
            if let Some(epoch) = record.key().and_then(|key| record::epoch_of(key, group)) {
                match record.value().filter(|value| !value.is_empty()).map(Cut::decode) {
                    Some(Some(cut)) => cuts.by_epoch.insert(epoch, cut),
                    // One that is malformed is as good as none.
                    Some(None) | None => cuts.by_epoch.remove(&epoch),
                };
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(cuts)
    }

    /// Writes the changes in one transaction. A change with no cut removes the cut of its epoch.
    pub fn write<'c>(
        &self,
        lease: &mut CommandLease,
        changes: impl IntoIterator<Item = (i64, Option<&'c Cut>)>,
    ) -> Result<()> {
        for (epoch, cut) in changes {
            let key = record::key(&self.group, epoch);
            let value = cut.map(Cut::encode);
            lease.producer().send(OutgoingRecord::keyed(TOPIC, self.partition, &key, value.as_deref()))?;
        }
        lease.producer().commit().with_context(|| format!("cannot write to {TOPIC}"))
    }

    /// Returns the epochs of the complete cuts, from the oldest on.
    pub fn complete(&self) -> impl DoubleEndedIterator<Item = i64> {
        self.by_epoch.iter().filter(|(_, cut)| !cut.is_partial).map(|(epoch, _)| *epoch)
    }

    /// Returns the epochs of the cuts beyond the `retained` newest. Complete and partial cuts are counted apart, so
    /// that failures never push out a cut that can be restored.
    pub fn surplus(&self, retained: usize) -> Vec<i64> {
        let beyond = |is_partial: bool| {
            self.by_epoch.iter().rev().filter(move |(_, cut)| cut.is_partial == is_partial).skip(retained)
        };
        beyond(false).chain(beyond(true)).map(|(epoch, _)| *epoch).collect()
    }
}

/// Formats a time in Unix milliseconds, to the second.
pub fn shown_time(time: i64) -> String {
    let time = arrow::temporal_conversions::timestamp_s_to_datetime(time.div_euclid(1000));
    time.map_or("an unknown time".to_owned(), |time| format!("{time} UTC"))
}
