//! What the tasks of one topology share on this member.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use tracing::{info, warn};

use super::member::Member;
use super::setup::Setup;
use super::status::{HeldSlot, StalledPartition, StatusRegistry};
use crate::kafka::PartitionReader;
use crate::lease::Election;
use crate::store::{Cache, Store};
use crate::topology::cut;
use crate::topology::exec::TaskError;
use crate::topology::exec::counts::Totals;
use crate::topology::manifest::Registrations;
use crate::topology::manifest::history::History;
use crate::topology::source::{EndOffsets, InputPartition, InputPartitions, RETRY_LATER, SourceContext};

pub struct TopologyRuntime {
    pub member: Arc<Member>,
    pub setup: Setup,
    pub end_offsets: EndOffsets,
    pub state_bytes: Arc<AtomicUsize>,
    pub cache: Arc<Cache>,
    /// The offset before which each slot's shuffle partition can be deleted.
    pub consumed_shuffle: Mutex<HashMap<i32, i64>>,
    pub registrations: Arc<Registrations>,
    pub status: Arc<StatusRegistry>,
    /// The time at which each slot may start again after a halt.
    pub restart_at: Mutex<HashMap<usize, Instant>>,
    /// The election of the lease that commands hold, which this member only watches.
    command_election: Election,
    /// Whether a command has changed the state since `setup` was made.
    is_outdated: AtomicBool,
    /// The time at which each kind of warning was last logged.
    warned_at: Mutex<HashMap<Warning, Instant>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Warning {
    ReadError,
    LateRows,
    WindowsClosedEarly,
}

impl TopologyRuntime {
    pub fn new(
        member: Arc<Member>,
        setup: Setup,
        registrations: Arc<Registrations>,
        command_election: Election,
        status: Arc<StatusRegistry>,
    ) -> Self {
        Self {
            end_offsets: EndOffsets::new(setup.input_partition_counts()),
            state_bytes: Arc::default(),
            cache: Cache::new(setup.plan.config.state_cache, setup.manifest.slots),
            consumed_shuffle: Mutex::default(),
            restart_at: Mutex::default(),
            warned_at: Mutex::default(),
            is_outdated: AtomicBool::new(false),
            registrations,
            command_election,
            member,
            setup,
            status,
        }
    }

    pub fn name(&self) -> &str {
        &self.setup.plan.config.name
    }

    pub fn source_context(&self) -> SourceContext<'_> {
        let Setup { plan, manifest, names, .. } = &self.setup;
        SourceContext { plan, manifest, names, end_offsets: &self.end_offsets, metrics: &self.member.metrics }
    }

    pub fn is_stopping(&self) -> bool {
        self.member.is_stopping() || self.is_outdated.load(Ordering::Relaxed)
    }

    /// Returns the epoch of the cut that a command is waiting for.
    pub fn requested_cut(&self) -> Option<i64> {
        let owner = self.command_election.owners().pop()??;
        cut::requested_epoch(&owner.member)
    }

    /// Marks the setup as outdated if a command has changed the state, or is changing it.
    ///
    /// A slot calls this just after it has fenced its last owner. A command writes its note first and then fences
    /// every slot, so an owner that finds no note here cannot write while the command does.
    pub fn check_history(&self, reader: &PartitionReader) -> anyhow::Result<()> {
        let topic = &self.setup.names.manifest;
        let history = match History::read(reader, topic) {
            Err(_) if self.member.admin.partition_count(topic)?.is_none() => History::default(),
            read => read?,
        };
        let is_same = history.manifest.as_ref().is_some_and(|manifest| manifest.id == self.setup.manifest.id);
        if (!is_same || history.unfinished().is_some()) && !self.is_outdated.swap(true, Ordering::Relaxed) {
            info!(topology = self.name(), "a command has changed the state, so the topology starts again");
        }
        Ok(())
    }

    /// Fails if the store's disk has, or if the state is too large.
    pub fn check_store(&self, store: &Store) -> Result<(), TaskError> {
        store.check()?;
        let limit = self.setup.plan.config.max_state;
        if store.total_bytes() <= limit {
            return Ok(());
        }
        let remedy = "raise it, add members, or use a shorter window or fewer keys";
        Err(TaskError::Stuck(format!("the topology's state on this member is over max_state, {limit} bytes; {remedy}")))
    }

    pub fn warn_of_read_error(&self, error: &str) {
        if self.should_log(Warning::ReadError) {
            warn!(topology = self.name(), error, "cannot read; trying again");
        }
    }

    /// Adds a commit's late rows and early windows to the status, and warns of them.
    pub fn add_totals(&self, totals: Totals) {
        self.status.add_totals(totals);
        if totals.late_rows > 0 && self.should_log(Warning::LateRows) {
            let topic = self.setup.plan.config.late_topic.as_deref();
            warn!(topology = self.name(), topic, "late rows are left out of the results; a longer grace takes them");
        }
        if totals.windows_closed_early > 0 && self.should_log(Warning::WindowsClosedEarly) {
            warn!(topology = self.name(), "the state is near max_state, so the oldest windows close early");
        }
    }

    fn should_log(&self, warning: Warning) -> bool {
        let mut warned_at = self.warned_at.lock();
        let is_due = warned_at.get(&warning).is_none_or(|at| at.elapsed() >= RETRY_LATER);
        if is_due {
            warned_at.insert(warning, Instant::now());
        }
        is_due
    }

    /// Publishes a slot's lag, state size and stalled partitions.
    pub fn report(&self, slot: usize, inputs: &InputPartitions, store: &Store, has_committed: bool) {
        let context = self.source_context();
        let lag = |partition: &InputPartition| partition.lag(&context);
        let stalled = inputs.partitions.iter().filter_map(|partition| {
            let why = partition.stall_reason()?.to_owned();
            Some(StalledPartition { topic: partition.topic.clone(), partition: partition.index, reason: why })
        });
        let held = HeldSlot {
            lag: inputs.partitions.iter().filter(|partition| partition.source.is_some()).map(lag).sum(),
            shuffle_lag: inputs.partitions.iter().filter(|partition| partition.source.is_none()).map(lag).sum(),
            state_keys: store.len(),
            state_bytes: store.bytes(),
            disk_bytes: store.file_bytes().unwrap_or(0),
            stalled: stalled.collect(),
        };
        self.status.report(slot, held, has_committed);
    }
}
