//! Stores a slot's snapshot for a cut.

use tracing::info;
use xxhash_rust::xxh3::Xxh3Default;

use super::renewing::run_while_renewing;
use super::topology::TopologyRuntime;
use crate::kafka::OutgoingRecord;
use crate::lease::HeldLease;
use crate::store::Store;
use crate::topology::cut::archive::{self, Entry, Stored};
use crate::topology::cut::snapshot;
use crate::topology::exec::TaskError;
use crate::topology::source::InputPartitions;

/// This many chunks keep a transaction well within its timeout.
const CHUNKS_PER_COMMIT: usize = 16;

pub enum SaveOutcome {
    Saved,
    /// The slot is to be given up, or the cut is no longer wanted.
    Interrupted,
}

/// Stores a slot's snapshot, in as many transactions as that takes, and leaves the last one open.
pub fn save_snapshot(
    runtime: &TopologyRuntime,
    lease: &mut HeldLease,
    store: &Store,
    inputs: &InputPartitions,
    epoch: i64,
) -> Result<SaveOutcome, TaskError> {
    let topology = runtime.name();
    let slot = lease.slot();
    let names = &runtime.setup.names;
    let measure = || snapshot::chunks(&runtime.setup.plan, store, &names.shuffle);
    let chunks = run_while_renewing(measure, || Ok(lease.renew_if_due()?))??;
    let mut hasher = Xxh3Default::new();
    let mut bytes = 0;
    for (number, chunk) in chunks.enumerate() {
        if (number + 1).is_multiple_of(CHUNKS_PER_COMMIT) || lease.is_renewal_due() {
            lease.producer().commit()?;
            lease.renew_if_due()?;
            if runtime.is_stopping() || lease.should_resign() || runtime.requested_cut() != Some(epoch) {
                return Ok(SaveOutcome::Interrupted);
            }
        }
        let key = archive::chunk_key(epoch, number as u32);
        let partition = archive::snapshot_partition(slot);
        lease.producer().send(OutgoingRecord::keyed(&names.cuts, partition, &key, Some(&chunk)))?;
        hasher.update(&chunk);
        bytes += chunk.len();
    }
    store.check()?;
    let checksum = archive::format_checksum(hasher.digest());
    let stored = Stored { epoch, slot, bytes, checksum, offsets: inputs.source_offsets() };
    Entry::Stored(stored).send(lease.producer(), &names.cuts)?;
    info!(topology, slot, epoch, bytes, "stored a snapshot for a cut");
    Ok(SaveOutcome::Saved)
}
