//! The part of `weir restore` that changes one slot's changelog.

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;

use super::session::Session;
use crate::lease::CommandLease;
use crate::store::{Cache, Store};
use crate::topology::cut::archive::Index;
use crate::topology::{ChangelogRestore, run_while_renewing};

/// The command may run beside a member, in a container that is sized for that member alone.
const MAX_CACHE: usize = 128 << 20;

/// Brings a slot back to its snapshot of the cut, which starts at the offset `from`. Returns the number of changes.
pub fn rewind_slot(
    session: &Session,
    lease: &mut CommandLease,
    index: &Index,
    (epoch, slot): (i64, usize),
    from: i64,
) -> Result<usize> {
    let Session { names, log, .. } = session;
    let folder = names.snapshot_folder(session.config).join("restore.store");
    let cache = Cache::new(session.topology.state_cache.min(MAX_CACHE), 1);
    let mut restore = ChangelogRestore::new(slot as i32, Store::with_folder(folder.clone(), cache, Arc::default()));
    let mut rewind = || {
        let mut read = 0_u64;
        log.read(&names.changelog, slot as i32, 0, |record| {
            restore.replay(record)?;
            read += 1;
            session.keep_alive(lease, || format!("slot {slot}: read {read} records of its changelog"))?;
            spill_if_full(&mut restore.current, lease).map(ControlFlow::Continue)
        })?;
        index.read(log, &names.cuts, (epoch, slot), Some(from), |rows, done, all| {
            rows.into_iter().for_each(|row| restore.want(row));
            if restore.is_commit_due() {
                restore.commit(names, lease.producer())?;
            }
            session.keep_alive(lease, || format!("slot {slot}: compared {done} of {all} bytes of its snapshot"))?;
            spill_if_full(&mut restore.current, lease)
        })?;
        if session.admin.partition_count(&names.shuffle)?.is_some() {
            restore.want_shuffle_at(names, log.offsets(&names.shuffle, slot as i32)?.end);
        }
        // Passing over all the rows that were taken out can outlast the lease.
        while run_while_renewing(|| restore.remove_surplus(), || Ok(lease.renew_if_due()?))? {
            restore.commit(names, lease.producer())?;
            session.keep_alive(lease, || format!("slot {slot}: wrote {} changes", restore.changes))?;
        }
        restore.current.check()?;
        Ok(restore.changes)
    };
    let changes = rewind();
    std::fs::remove_dir_all(folder).ok();
    changes
}

fn spill_if_full(store: &mut Store, lease: &mut CommandLease) -> Result<()> {
    if store.is_full() {
        run_while_renewing(|| store.spill(&[]), || Ok(lease.renew_if_due()?))??;
    }
    Ok(())
}
