//! Runs a topology on an in-memory log, slot by slot, with crashes between commits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;

use super::context::{Destination, Stall, TaskContext, TaskError};
use super::executor::Executor;
use super::tables::REPORT_INTERVAL;
use crate::engine::errors::RecordError;
use crate::engine::record::{OwnedRecord, Row};
use crate::metrics::Metrics;
use crate::schema::{Catalog, Lookup};
use crate::store::{Rows, Store};
use crate::topology::plan::{Location, Plan};
use crate::topology::state::watermark::{NEVER, Progress};
use crate::wire::record::Record;

/// A time that is past any window, yet does not overflow when a window's length is added.
const END_OF_TIME: i64 = i64::MAX / 2;

/// The index of a source in the plan, and a partition of it.
type SourcePartition = (usize, usize);

/// How far a slot has read.
#[derive(Clone, Default)]
pub struct Positions {
    /// The next offset and the stream time of each source partition.
    pub sources: BTreeMap<SourcePartition, (usize, i64)>,
    /// The next offset of the slot's shuffle partition.
    pub shuffle: usize,
}

/// The state from which a slot restarts after a crash.
#[derive(Default)]
pub struct Committed {
    pub rows: Rows,
    pub positions: Positions,
}

/// The output of a slot since its last commit.
#[derive(Default)]
struct Pending {
    sent: Vec<(String, OwnedRecord)>,
    bad_records: Vec<String>,
}

pub struct Slot {
    pub executor: Executor,
    pub committed: Committed,
    positions: Positions,
    pending: Pending,
}

pub struct Simulator {
    pub plan: Arc<Plan>,
    catalog: Arc<dyn Catalog + Send>,
    budget: usize,
    pub input: BTreeMap<SourcePartition, Vec<OwnedRecord>>,
    pub idle: Vec<SourcePartition>,
    /// The committed records of each topic. Slot 0 reads its shuffle from `shuffle 0`, which no real topic can be named.
    pub topics: BTreeMap<String, Vec<OwnedRecord>>,
    /// The topics that refuse every record.
    pub unwritable: BTreeSet<String>,
    pub slots: Vec<Slot>,
    pub metrics: Metrics,
    /// The error message of each skipped or dead-lettered record.
    pub bad_records: Vec<String>,
    /// The stalled partitions. The `row` of each stall is its offset.
    pub stalls: BTreeMap<SourcePartition, Stall>,
    /// Whether a partition that is read to its end will have no more records, and so holds no window open.
    pub has_ended: bool,
    /// The time in Unix milliseconds, which advances with each commit.
    pub clock: i64,
    /// Makes the store of a slot that restarts with these rows.
    pub restore: Box<dyn Fn(Rows) -> Store + Send>,
}

/// One slot's open transaction.
struct Transaction<'a> {
    plan: &'a Plan,
    catalog: &'a dyn Catalog,
    unwritable: &'a BTreeSet<String>,
    now: i64,
    pending: &'a mut Pending,
}

impl TaskContext for Transaction<'_> {
    fn catalog(&self) -> &dyn Catalog {
        self.catalog
    }

    fn resolve(&self, _: &[Lookup]) -> bool {
        false
    }

    fn now(&self) -> i64 {
        self.now
    }

    fn send(&mut self, to: Destination, record: Record, timestamp: Option<i64>) -> Result<(), TaskError> {
        let topic = match to {
            Destination::Topic(topic, _) => topic.to_owned(),
            Destination::Shuffle(slot) => shuffle(slot),
        };
        if self.unwritable.contains(&topic) {
            return Err(TaskError::Stuck(format!("the record cannot be written to {topic}")));
        }
        self.pending.sent.push((topic, OwnedRecord::new(record, timestamp)));
        Ok(())
    }

    fn note_bad_record(&mut self, location: Location, error: &RecordError) {
        self.pending.bad_records.push(format!("{}: {}", location.name(&self.plan.config), error.message));
    }
}

fn shuffle(slot: usize) -> String {
    format!("shuffle {slot}")
}

impl Simulator {
    /// Creates a simulator with empty topics, whose clock starts at `now`, in Unix milliseconds.
    pub fn new(plan: Plan, slots: usize, catalog: Arc<dyn Catalog + Send>, budget: usize, now: i64) -> Self {
        let plan = Arc::new(plan);
        let slot = |slot| Slot {
            executor: executor(&plan, slot, slots, in_memory(Rows::new()), budget),
            committed: Committed::default(),
            positions: Positions::default(),
            pending: Pending::default(),
        };
        Self {
            slots: (0..slots).map(slot).collect(),
            plan,
            catalog,
            budget,
            input: BTreeMap::new(),
            idle: Vec::new(),
            topics: BTreeMap::new(),
            unwritable: BTreeSet::new(),
            metrics: Metrics::default(),
            bad_records: Vec::new(),
            stalls: BTreeMap::new(),
            has_ended: false,
            clock: now,
            restore: Box::new(in_memory),
        }
    }

    /// Reads up to `max_records` records of a partition. Returns whether there were any.
    pub fn read(&mut self, partition: SourcePartition, max_records: usize) -> Result<bool, TaskError> {
        let Self { plan, catalog, unwritable, clock, slots, .. } = self;
        let slot = partition.1 % slots.len();
        let Slot { executor, positions, pending, .. } = &mut slots[slot];
        if executor.tables.holds(partition.0, *clock) {
            return Ok(false);
        }
        let (next, stream_time) = positions.sources.entry(partition).or_insert((0, NEVER));
        let rows = self.input[&partition].iter().zip(0..).skip(*next).take(max_records).map(|(record, offset)| Row {
            record: record.record(),
            offset: Some(offset),
            partition: partition.1 as i32,
            timestamp: record.timestamp.unwrap_or(*clock),
            ..Row::default()
        });
        let rows = Vec::from_iter(rows);
        let mut context = Transaction { plan, catalog: &**catalog, unwritable, now: *clock, pending };
        let stall = executor.read(partition.0, &rows, stream_time, &mut context)?;
        let done = stall.as_ref().map_or(rows.len(), |stall| stall.row);
        *next += done;
        self.stalls.remove(&partition);
        if let Some(stall) = stall {
            self.stalls.insert(partition, Stall { row: *next, ..stall });
        }
        Ok(done > 0)
    }

    /// Reads up to `max_records` records of a slot's shuffle. Returns whether there were any.
    pub fn receive(&mut self, slot: usize, max_records: usize) -> Result<bool, TaskError> {
        let Self { plan, catalog, unwritable, clock, slots, .. } = self;
        let Slot { executor, positions, pending, .. } = &mut slots[slot];
        let before = positions.shuffle;
        let mut context = Transaction { plan, catalog: &**catalog, unwritable, now: *clock, pending };
        for record in self.topics.get(&shuffle(slot)).into_iter().flatten().skip(before).take(max_records) {
            executor.receive(record.value.as_deref().unwrap_or_default(), &mut context)?;
            positions.shuffle += 1;
        }
        Ok(positions.shuffle > before)
    }

    /// Returns the progress of a slot's partitions of one source.
    fn progress(&self, slot: usize, source: usize) -> Progress {
        let own =
            self.input.iter().filter(|(partition, _)| partition.0 == source && partition.1 % self.slots.len() == slot);
        let progress = |(partition, records): (&SourcePartition, &Vec<OwnedRecord>)| {
            let (next, time) = self.slots[slot].positions.sources.get(partition).copied().unwrap_or((0, NEVER));
            let time = if self.has_ended && next == records.len() { END_OF_TIME } else { time };
            Progress { time, is_idle: self.idle.contains(partition), as_of: self.clock }
        };
        Progress::of_all(own.map(progress), self.clock)
    }

    /// Returns the partitions that have records which are yet to be read.
    fn unread(&self) -> impl Iterator<Item = SourcePartition> {
        let next =
            |it: &SourcePartition| self.slots[it.1 % self.slots.len()].positions.sources.get(it).map_or(0, |it| it.0);
        self.input
            .iter()
            .filter(move |(partition, records)| next(partition) < records.len())
            .map(|(partition, _)| *partition)
    }

    /// Commits a slot. Returns whether it has sent anything, or has more to send.
    pub fn commit(&mut self, index: usize) -> Result<bool, TaskError> {
        self.clock += 1;
        let is_table = |source: usize| {
            self.plan.config.nodes[self.plan.sources[source].node].source().is_some_and(|it| it.is_table)
        };
        if !self.unread().any(|(source, partition)| is_table(source) && partition % self.slots.len() == index) {
            self.slots[index].executor.tables.own = self.clock;
        }
        let progress: Vec<_> = (0..self.plan.sources.len()).map(|source| self.progress(index, source)).collect();
        let Self { plan, catalog, unwritable, clock, slots, .. } = self;
        let Slot { executor, positions, pending, committed } = &mut slots[index];
        let mut context = Transaction { plan, catalog: &**catalog, unwritable, now: *clock, pending };
        let is_more_due = executor.prepare_commit(&progress, &mut context)?;
        let log = |key: &[u8], value: Option<&[u8]>| {
            match value {
                Some(value) => committed.rows.insert(key.into(), value.into()),
                None => committed.rows.remove(key),
            };
            Ok::<_, TaskError>(())
        };
        executor.store.flush(log)?;
        committed.positions = positions.clone();
        executor.counts.report(&plan.config, &self.metrics);
        let has_sent = !pending.sent.is_empty();
        for (topic, sent) in pending.sent.drain(..) {
            self.topics.entry(topic).or_default().push(sent);
        }
        self.bad_records.append(&mut pending.bad_records);
        Ok(has_sent || is_more_due)
    }

    /// Restarts a slot from its last commit.
    pub fn crash(&mut self, index: usize) {
        let count = self.slots.len();
        let slot = &mut self.slots[index];
        let store = (self.restore)(slot.committed.rows.clone());
        slot.executor = executor(&self.plan, index, count, store, self.budget);
        slot.positions = slot.committed.positions.clone();
        slot.pending = Pending::default();
    }

    /// Runs a random sequence of reads, commits and crashes.
    pub fn run_randomly(&mut self, rng: &mut Rng) -> Result<(), TaskError> {
        for _ in 0..200 {
            let slot = rng.usize(..self.slots.len());
            let partition = rng.choice(self.input.keys()).copied();
            match (rng.u8(..10), partition) {
                (0..4, Some(partition)) => _ = self.read(partition, rng.usize(1..12))?,
                (4..6, _) => _ = self.receive(slot, rng.usize(1..5))?,
                (6..9, _) => _ = self.commit(slot)?,
                _ => self.crash(slot),
            }
        }
        Ok(())
    }

    /// Runs every slot until none has work left.
    pub fn run_to_end(&mut self) -> Result<(), TaskError> {
        // A stream that waits for tables needs a report from every slot for each stateful node on their way.
        for _ in 0..self.plan.stateful.len() + 3 {
            self.run_until_idle()?;
            let is_held = |(source, partition): SourcePartition| {
                self.slots[partition % self.slots.len()].executor.tables.holds(source, self.clock)
            };
            if !self.unread().any(is_held) {
                break;
            }
            self.clock += REPORT_INTERVAL;
        }
        Ok(())
    }

    fn run_until_idle(&mut self) -> Result<(), TaskError> {
        let mut is_busy = true;
        while std::mem::take(&mut is_busy) {
            for partition in Vec::from_iter(self.input.keys().copied()) {
                is_busy |= self.read(partition, usize::MAX)?;
            }
            // All slots commit before any receives, so that a group is updated once for all that was read.
            for slot in 0..self.slots.len() {
                is_busy |= self.commit(slot)?;
            }
            for slot in 0..self.slots.len() {
                is_busy |= self.receive(slot, usize::MAX)?;
            }
        }
        Ok(())
    }

    /// Crashes every slot, which discards the uncommitted work that an error has invalidated.
    pub fn crash_all(&mut self) {
        for slot in 0..self.slots.len() {
            self.crash(slot);
        }
    }

    pub fn sent(&self, topic: &str) -> &[OwnedRecord] {
        self.topics.get(topic).map_or(&[], Vec::as_slice)
    }

    /// Returns the number of committed records that had this outcome at a node.
    pub fn count(&self, node: &str, outcome: &str) -> u64 {
        self.metrics.topology_records.with_label_values(&[&self.plan.config.name, node, outcome]).get()
    }
}

fn in_memory(rows: Rows) -> Store {
    Store::new(rows, Arc::default())
}

fn executor(plan: &Arc<Plan>, slot: usize, slots: usize, store: Store, budget: usize) -> Executor {
    Executor::new(plan.clone(), slot, slots, store, budget).expect("an executor wrote these rows")
}
