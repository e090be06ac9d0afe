//! `weir restore`.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::cut::print_offsets;
use super::cuts::{Cuts, shown_time};
use super::rewind::rewind_slot;
use super::session::Session;
use crate::lease::CommandLease;
use crate::topology::cut::archive::Index;
use crate::topology::cut::record::Cut;
use crate::topology::history::Note;

#[derive(Args)]
pub struct Restore {
    /// The topology's name
    pub topology: String,
    /// The cut to return to; `weir cut TOPOLOGY --list` shows them
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    epoch: i64,
}

impl Restore {
    pub fn run(&self, session: &Session) -> Result<()> {
        let name = &self.topology;
        let names = &session.names;
        let epoch = self.epoch;
        session.manifest()?;
        let lease = &mut session.take_lease(names, "restore")?;
        // Read again, as no other command can change it now.
        let manifest = session.manifest()?;
        let cut = self.find(session)?;
        check_input(session, &cut)?;
        for topic in [&names.cuts, &names.changelog] {
            session
                .admin
                .partition_count(topic)?
                .with_context(|| format!("cannot restore: the topic {topic} is gone"))?;
        }
        let mut index = Index::default();
        index.catch_up(&session.log, &names.cuts)?;
        let is_foreign = index.begun.get(&epoch).is_some_and(|begun| begun.state_id != manifest.id);
        ensure!(!is_foreign, "cut {epoch} is of state that topology {name} had before its manifest was made anew");
        // Nothing is changed unless all of the cut is there.
        let mut starts = Vec::new();
        for slot in 0..manifest.slots {
            starts.push(index.read(&session.log, &names.cuts, (epoch, slot), None, |_, done, all| {
                session.keep_alive(lease, || format!("slot {slot}: checked {done} of {all} bytes of its snapshot"))
            })?);
        }

        session.note(lease, names, Note::Restoring(epoch))?;
        self.rewind(session, lease, &index, &starts)
            .with_context(|| format!("topology {name} stands still until `weir restore` is run again and finishes"))?;
        println!("Topology {name} is back at cut {epoch} of {}, and reads on from:", shown_time(cut.triggered_at));
        print_offsets(&cut);
        println!("What it has written since stays in its output topics, and will be written again.");
        Ok(())
    }

    fn find(&self, session: &Session) -> Result<Cut> {
        let mut cuts = Cuts::read(session, &session.names.prefix)?;
        let epoch = self.epoch;
        let others = match Vec::from_iter(cuts.complete().map(|epoch| epoch.to_string())) {
            none if none.is_empty() => "it has no complete cut".to_owned(),
            epochs => format!("the complete cuts are {}", epochs.join(", ")),
        };
        match cuts.by_epoch.remove(&epoch) {
            Some(cut) if cut.is_partial => bail!("cut {epoch} is partial and cannot be restored; {others}"),
            Some(cut) => Ok(cut),
            None => bail!("topology {} has no cut {epoch}; {others}", self.topology),
        }
    }

    /// `starts` has the offset of each slot's snapshot.
    fn rewind(&self, session: &Session, lease: &mut CommandLease, index: &Index, starts: &[i64]) -> Result<()> {
        let names = &session.names;
        let slots = starts.len();
        session.fence_slots(lease, &names.roles(slots))?;
        for (slot, start) in starts.iter().enumerate() {
            let changes = rewind_slot(session, lease, index, (self.epoch, slot), *start)?;
            eprintln!("restored slot {slot} ({} of {slots}), with {changes} changes", slot + 1);
        }
        session.note(lease, names, Note::Restored(self.epoch))
    }
}

/// Checks that the input still has the cut's offsets. A partition that no longer reaches back to the cut would stall,
/// with the present state lost.
fn check_input(session: &Session, cut: &Cut) -> Result<()> {
    let is_read = |topic: &str| session.topology.source_topics().any(|source| source == topic);
    for (topic, offsets) in cut.offsets.iter().filter(|(topic, _)| is_read(topic)) {
        for (partition, offset) in offsets {
            let held = session.log.offsets(topic, *partition)?;
            if !(held.start..=held.end).contains(offset) {
                let gap = format!("partition {partition} of {topic} no longer has offset {offset}, where the cut lies");
                ensure!(session.topology.skips_gaps, "{gap}; on_offset_gap = \"earliest\" would go on from its start");
                eprintln!("warning: {gap}, and will be read from offset {}", held.start);
            }
        }
    }
    Ok(())
}
