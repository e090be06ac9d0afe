//! `weir cut`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::cuts::{Cuts, shown_time};
use super::session::Session;
use crate::clock::now;
use crate::lease::CommandLease;
use crate::topology::RETAINED_TOPIC_SETTINGS;
use crate::topology::cut::archive::{Begun, Entry, Index};
use crate::topology::cut::{self, record};

#[derive(Args)]
pub struct Cut {
    /// The topology's name
    pub topology: String,
    /// How long the slots may hold their sources. After that the cut is partial
    #[arg(long, default_value_t = 60, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// List the cuts that are kept, and take none
    #[arg(long, conflicts_with = "timeout")]
    list: bool,
}

impl Cut {
    pub fn run(&self, session: &Session) -> Result<()> {
        let name = &self.topology;
        let names = &session.names;
        if self.list {
            return list(session);
        }
        let manifest = session.manifest()?;
        let slots = manifest.slots;
        let survey = session.survey()?;
        let is_running = names.roles(slots).iter().any(|role| survey.owner(role).is_some());
        ensure!(is_running, "no member holds a slot of topology {name}, and only a running topology can be cut");
        session.admin.ensure_topic(record::TOPIC, record::PARTITIONS, &[("cleanup.policy", "compact")])?;
        let partitions = session.admin.ensure_topic(&names.cuts, slots as i32 + 1, &RETAINED_TOPIC_SETTINGS)?.0;
        ensure!(partitions as usize > slots, "the topic {} needs one partition more than there are slots", names.cuts);

        let lease = &mut session.take_lease(names, "cut")?;
        let mut cuts = Cuts::read(session, &names.prefix)?;
        let mut index = Index::default();
        index.catch_up(&session.log, &names.cuts)?;
        let last_epoch = cuts.by_epoch.keys().chain(index.begun.keys()).max();
        let epoch = last_epoch.map_or(1, |last| last.saturating_add(1));
        let ends = (0..=slots as i32).map(|partition| Ok(session.log.offsets(&names.cuts, partition)?.end));
        let begun = Begun { epoch, state_id: manifest.id, from: ends.collect::<Result<_>>()? };
        Entry::Begun(begun).send(lease.producer(), &names.cuts)?;
        let triggered_at = now();
        lease.rename(&cut::request(epoch))?;
        let waited = self.await_slots(session, lease, &mut index, epoch, slots);
        // Lets go of the slots that still hold their sources.
        lease.rename("cut")?;

        let missed: Vec<_> = (0..slots).filter(|slot| !index.stored.contains_key(&(epoch, *slot))).collect();
        let cut = record::Cut {
            triggered_at,
            completed_at: now(),
            is_partial: !missed.is_empty(),
            offsets: offsets(&index, epoch),
            missing: partitions_of(session, &missed, slots)?,
        };
        cuts.write(lease, [(epoch, Some(&cut))])?;
        cuts.by_epoch.insert(epoch, cut.clone());
        if !cut.is_partial {
            let bytes: usize = index.stored_at(epoch).map(|stored| stored.bytes).sum();
            println!("Cut {epoch} of topology {name} is complete, with {bytes} bytes of state.");
            print_offsets(&cut);
        }
        prune(session, lease, &mut cuts, &index).context("cannot prune the old cuts")?;
        if cut.is_partial {
            let why = waited.map_or_else(|cause| format!("{cause:#}"), |()| format!("{} s have passed", self.timeout));
            bail!(
                "cut {epoch} is partial and cannot be restored: {why}, and slots {missed:?} have stored no snapshot; \
                 every slot needs an owner that is not halted, which `weir status` shows"
            );
        }
        Ok(())
    }

    fn await_slots(
        &self,
        session: &Session,
        lease: &mut CommandLease,
        index: &mut Index,
        epoch: i64,
        slots: usize,
    ) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(self.timeout.into());
        loop {
            // A broker that restarts meanwhile does not end the cut.
            let read = index.catch_up(&session.log, &session.names.cuts);
            let done = index.stored_at(epoch).count();
            if done == slots {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return read;
            }
            session
                .keep_alive(lease, || format!("cut {epoch}: {done} of {slots} slots have stored their snapshots"))?;
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

/// Returns the input offsets at a cut, by topic and partition.
fn offsets(index: &Index, epoch: i64) -> Vec<(String, Vec<(i32, i64)>)> {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for (topic, partition, offset) in index.stored_at(epoch).flat_map(|stored| &stored.offsets) {
        by_topic.entry(topic.clone()).or_default().push((*partition, *offset));
    }
    for offsets in by_topic.values_mut() {
        offsets.sort_unstable();
    }
    by_topic.into_iter().collect()
}

/// Returns the input partitions that belong to the `wanted` slots.
fn partitions_of(session: &Session, wanted: &[usize], slots: usize) -> Result<Vec<(String, i32)>> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    for topic in session.topology.source_topics() {
        for partition in 0..session.admin.partition_count(topic)?.unwrap_or(0) {
            if wanted.contains(&(partition as usize % slots)) {
                found.push((topic.to_owned(), partition));
            }
        }
    }
    Ok(found)
}

/// Deletes the cuts beyond those that are retained. Their records go first, so that no complete cut is ever without its
/// snapshots.
fn prune(session: &Session, lease: &mut CommandLease, cuts: &mut Cuts, index: &Index) -> Result<()> {
    let surplus = cuts.surplus(session.topology.retained_cuts);
    cuts.write(lease, surplus.iter().map(|epoch| (*epoch, None)))?;
    cuts.by_epoch.retain(|epoch, _| !surplus.contains(epoch));
    for epoch in &surplus {
        println!("Pruned cut {epoch}.");
    }
    let oldest_needed = cuts.complete().find_map(|epoch| index.begun.get(&epoch)).or(index.begun.values().last());
    let Some(oldest_needed) = oldest_needed else { return Ok(()) };
    if index.begun.keys().next() == Some(&oldest_needed.epoch) {
        return Ok(());
    }
    // The index goes last, so that the next cut finishes what this one leaves undone.
    for (partition, offset) in oldest_needed.from.iter().enumerate().rev() {
        session.admin.delete_records_before(&session.names.cuts, partition as i32, *offset)?;
        lease.renew_if_due()?;
    }
    Ok(())
}

fn list(session: &Session) -> Result<()> {
    let cuts = Cuts::read(session, &session.names.prefix)?;
    if cuts.by_epoch.is_empty() {
        println!("Topology {} has no cuts.", session.topology.name);
    }
    for (epoch, cut) in &cuts.by_epoch {
        let status = if cut.is_partial { "partial" } else { "complete" };
        println!("cut {epoch}  {status:8}  {}", shown_time(cut.triggered_at));
    }
    Ok(())
}

pub fn print_offsets(cut: &record::Cut) {
    for (topic, offsets) in &cut.offsets {
        let offsets: Vec<_> = offsets.iter().map(|(partition, offset)| format!("{partition}@{offset}")).collect();
        println!("  {topic}: {}", offsets.join(" "));
    }
}
