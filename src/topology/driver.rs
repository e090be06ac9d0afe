//! Runs a topology on a log in memory, slot by slot, with crashes between commits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;

use super::engine::{Destination, Engine, Stall, TaskError, World};
use super::plan::Plan;
use super::store::{Rows, Store};
use super::watermark::{NEVER, Progress};
use super::ways::place_name;
use crate::metrics::Metrics;
use crate::pipeline::trace::OwnedRecord;
use crate::pipeline::{Fault, Row};
use crate::schema::{Catalog, Lookup};
use crate::wire::record::Record;

/// Past any window, and far from overflowing when one is added.
const END_OF_TIME: i64 = i64::MAX / 2;

/// A source, by its place in the plan, and a partition of it.
type Place = (usize, usize);

/// For each place, the next offset and the stream time. Then the next offset of the shuffle.
type Positions = (BTreeMap<Place, (usize, i64)>, usize);

/// What a slot has done since its last commit.
#[derive(Default)]
struct Pending {
    sent: Vec<(String, OwnedRecord)>,
    left_out: Vec<String>,
}

pub(super) struct Slot {
    pub engine: Engine,
    pub committed: (Rows, Positions),
    positions: Positions,
    pending: Pending,
}

pub struct Driver {
    pub plan: Arc<Plan>,
    catalog: Arc<dyn Catalog + Send>,
    room: usize,
    pub input: BTreeMap<Place, Vec<OwnedRecord>>,
    pub idle: Vec<Place>,
    /// What has been committed. Slot 0 reads its shuffle from `shuffle 0`, which is no name of a real topic.
    pub topics: BTreeMap<String, Vec<OwnedRecord>>,
    /// Topics that refuse every record.
    pub unwritable: BTreeSet<String>,
    pub(super) slots: Vec<Slot>,
    pub metrics: Metrics,
    /// Why each skipped or dead-lettered record was bad.
    pub left_out: Vec<String>,
    /// With the offset as its row.
    pub stalls: BTreeMap<Place, Stall>,
    /// Whether a partition that is read to its end will have no more records, and so holds no window open.
    pub has_ended: bool,
    /// Moves on with each commit.
    pub(super) clock: i64,
}

/// One slot's open transaction.
struct Transaction<'a> {
    plan: &'a Plan,
    catalog: &'a dyn Catalog,
    unwritable: &'a BTreeSet<String>,
    now: i64,
    pending: &'a mut Pending,
}

impl World for Transaction<'_> {
    fn catalog(&self) -> &dyn Catalog {
        self.catalog
    }

    fn ask(&self, _: &[Lookup]) -> bool {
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

    fn leave_out(&mut self, place: (usize, Option<usize>), fault: &Fault) {
        self.pending.left_out.push(format!("{}: {}", place_name(&self.plan.config, place), fault.message));
    }
}

fn shuffle(slot: usize) -> String {
    format!("shuffle {slot}")
}

impl Driver {
    /// `now` is in Unix milliseconds.
    pub fn new(plan: Plan, slots: usize, catalog: Arc<dyn Catalog + Send>, room: usize, now: i64) -> Self {
        let plan = Arc::new(plan);
        let slot = |slot| Slot {
            engine: engine(&plan, slot, slots, Rows::new(), room),
            committed: Default::default(),
            positions: Positions::default(),
            pending: Pending::default(),
        };
        Self {
            slots: (0..slots).map(slot).collect(),
            plan,
            catalog,
            room,
            input: BTreeMap::new(),
            idle: Vec::new(),
            topics: BTreeMap::new(),
            unwritable: BTreeSet::new(),
            metrics: Metrics::default(),
            left_out: Vec::new(),
            stalls: BTreeMap::new(),
            has_ended: false,
            clock: now,
        }
    }

    /// Says whether there was anything to read.
    pub fn read(&mut self, place: Place, most: usize) -> Result<bool, TaskError> {
        let Self { plan, catalog, unwritable, clock, slots, .. } = self;
        let slot = place.1 % slots.len();
        let Slot { engine, positions, pending, .. } = &mut slots[slot];
        let (next, stream_time) = positions.0.entry(place).or_insert((0, NEVER));
        let rows = self.input[&place].iter().zip(0..).skip(*next).take(most).map(|(record, offset)| Row {
            record: record.record(),
            offset: Some(offset),
            partition: place.1 as i32,
            timestamp: record.timestamp.unwrap_or(*clock),
            ..Row::default()
        });
        let (rows, mut world) =
            (Vec::from_iter(rows), Transaction { plan, catalog: &**catalog, unwritable, now: *clock, pending });
        let stall = engine.read(place.0, &rows, stream_time, &mut world)?;
        let done = stall.as_ref().map_or(rows.len(), |stall| stall.row);
        *next += done;
        self.stalls.remove(&place);
        self.stalls.extend(stall.map(|stall| (place, Stall { row: *next, ..stall })));
        Ok(done > 0)
    }

    pub fn receive(&mut self, slot: usize, most: usize) -> Result<bool, TaskError> {
        let Self { plan, catalog, unwritable, clock, slots, .. } = self;
        let Slot { engine, positions, pending, .. } = &mut slots[slot];
        let (before, mut world) =
            (positions.1, Transaction { plan, catalog: &**catalog, unwritable, now: *clock, pending });
        for record in self.topics.get(&shuffle(slot)).into_iter().flatten().skip(before).take(most) {
            engine.receive(record.value.as_deref().unwrap_or_default(), &mut world)?;
            positions.1 += 1;
        }
        Ok(positions.1 > before)
    }

    /// Of a slot's partitions of one source.
    fn progress(&self, slot: usize, source: usize) -> Progress {
        let own = self.input.iter().filter(|(place, _)| place.0 == source && place.1 % self.slots.len() == slot);
        let progress = |(place, records): (&Place, &Vec<OwnedRecord>)| {
            let (next, time) = self.slots[slot].positions.0.get(place).copied().unwrap_or((0, NEVER));
            let time = if self.has_ended && next == records.len() { END_OF_TIME } else { time };
            Progress { time, is_idle: self.idle.contains(place), as_of: self.clock }
        };
        Progress::of_all(own.map(progress), self.clock)
    }

    /// Says whether it has sent anything, or has more to send.
    pub fn commit(&mut self, index: usize) -> Result<bool, TaskError> {
        self.clock += 1;
        let progress: Vec<_> = (0..self.plan.sources.len()).map(|source| self.progress(index, source)).collect();
        let Self { plan, catalog, unwritable, clock, slots, .. } = self;
        let Slot { engine, positions, pending, committed } = &mut slots[index];
        let mut world = Transaction { plan, catalog: &**catalog, unwritable, now: *clock, pending };
        let is_more_due = engine.prepare_commit(&progress, &mut world)?;
        let log = |key: &[u8], value: Option<&[u8]>| {
            match value {
                Some(value) => committed.0.insert(key.into(), value.into()),
                None => committed.0.remove(key),
            };
            Ok::<_, TaskError>(())
        };
        engine.store.flush(log)?;
        committed.1 = positions.clone();
        engine.tally.report(&plan.config, &self.metrics);
        let has_sent = !pending.sent.is_empty();
        pending.sent.drain(..).for_each(|(topic, sent)| self.topics.entry(topic).or_default().push(sent));
        self.left_out.append(&mut pending.left_out);
        Ok(has_sent || is_more_due)
    }

    /// The slot goes on from its last commit.
    pub fn crash(&mut self, index: usize) {
        let count = self.slots.len();
        let slot = &mut self.slots[index];
        slot.engine = engine(&self.plan, index, count, slot.committed.0.clone(), self.room);
        (slot.positions, slot.pending) = (slot.committed.1.clone(), Pending::default());
    }

    /// Does some of the work, in any order.
    pub fn stir(&mut self, rng: &mut Rng) -> Result<(), TaskError> {
        for _ in 0..200 {
            let (slot, place) = (rng.usize(..self.slots.len()), rng.choice(self.input.keys()).copied());
            match (rng.u8(..10), place) {
                (0..4, Some(place)) => _ = self.read(place, rng.usize(1..12))?,
                (4..6, _) => _ = self.receive(slot, rng.usize(1..5))?,
                (6..9, _) => _ = self.commit(slot)?,
                _ => self.crash(slot),
            }
        }
        Ok(())
    }

    /// Does all that is left.
    pub fn settle(&mut self) -> Result<(), TaskError> {
        let mut is_busy = true;
        while std::mem::take(&mut is_busy) {
            for place in Vec::from_iter(self.input.keys().copied()) {
                is_busy |= self.read(place, usize::MAX)?;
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

    /// What a halt has made void is lost.
    pub fn crash_all(&mut self) {
        (0..self.slots.len()).for_each(|slot| self.crash(slot));
    }

    pub fn sent(&self, topic: &str) -> &[OwnedRecord] {
        self.topics.get(topic).map_or(&[], Vec::as_slice)
    }

    pub fn count(&self, node: &str, outcome: &str) -> u64 {
        self.metrics.topology_records.with_label_values(&[&self.plan.config.name, node, outcome]).get()
    }
}

fn engine(plan: &Arc<Plan>, slot: usize, slots: usize, rows: Rows, room: usize) -> Engine {
    Engine::new(plan.clone(), slot, slots, Store::new(rows, Arc::default()), room).expect("an engine wrote these rows")
}
