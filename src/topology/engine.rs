//! One slot's work, with no I/O: records of its partitions and of the shuffle in; records to send and changes of state out.

use std::sync::Arc;

use super::encoding::{CorruptState, Read};
use super::forward::Forwarder;
use super::group::Grouping;
use super::join::Joining;
use super::late::LATE;
use super::operator::{Delay, Emitted, LateEntry, Operator};
use super::plan::{Plan, Route, Stage};
use super::shuffle::{self, Entry, Message, Outbox};
use super::store::{self, Store};
use super::tally::{Outcome, Tally};
use super::watermark::{NEVER, Progress, Watermarks};
use super::ways::place_name;
use crate::config::{NodeKind, OnError};
use crate::kafka::TransactionError;
use crate::pipeline::{Fault, Row};
use crate::schema::{Catalog, Lookup};
use crate::topology::state::barrier::{Barrier, Mark};
use crate::wire::record::Record;

/// Closing windows goes on after the commit beyond this, so that no transaction grows without bound.
const ROUNDS_PER_COMMIT: usize = 100;

/// About what a group takes in the store.
const GROUP_BYTES: usize = 128;

/// Why a slot cannot go on from where it is. What it has done since its last commit is void.
#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    #[error(transparent)]
    Transaction(#[from] TransactionError),
    #[error(transparent)]
    CorruptState(#[from] CorruptState),
    #[error("{0}")]
    Stuck(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination<'a> {
    /// With the partition that the record came from, which orders records that have no key.
    Topic(&'a str, i32),
    /// A slot.
    Shuffle(usize),
}

/// All that a slot needs of the world. What it sends belongs to its open transaction.
pub trait World {
    fn catalog(&self) -> &dyn Catalog;

    /// Waits a short while for the registry, and says whether another try would know more.
    fn ask(&self, questions: &[Lookup]) -> bool;

    /// Unix milliseconds.
    fn now(&self) -> i64;

    fn send(&mut self, to: Destination, record: Record, timestamp: Option<i64>) -> Result<(), TaskError>;

    /// Hears of a bad record that is skipped or dead-lettered at a node and step.
    fn leave_out(&mut self, _place: (usize, Option<usize>), _fault: &Fault) {}
}

/// A record that can neither pass nor be left out. Those before it have passed.
#[derive(Debug, PartialEq, Eq)]
pub struct Stall {
    pub row: usize,
    pub why: String,
    /// Whether only the registry's answer is missing.
    pub is_waiting: bool,
}

/// A stateful node in one slot.
pub struct StageState {
    pub operator: Box<dyn Operator>,
    pub outbox: Outbox,
    watermarks: Watermarks,
    /// The watermark up to which all has been emitted.
    emitted_until: i64,
}

impl StageState {
    /// Of a row with this `time`, behind rows that have brought its partition to `stream_time`.
    #[inline]
    pub fn delay(&self, time: i64, stream_time: i64) -> Delay {
        self.operator.delay(time, stream_time.max(self.watermarks.promise))
    }
}

pub struct Engine {
    plan: Arc<Plan>,
    slot: usize,
    slots: usize,
    room: usize,
    pub store: Store,
    stages: Vec<StageState>,
    pub barrier: Barrier,
    pub tally: Tally,
}

impl Engine {
    /// `room` bounds the memory for working on some rows.
    pub fn new(plan: Arc<Plan>, slot: usize, slots: usize, store: Store, room: usize) -> Read<Self> {
        let mut stages = Vec::new();
        for stage in &plan.stages {
            let node = &plan.config.nodes[stage.node];
            let (types, peers) = (&plan.types[&node.name], if stage.shuffles { slots } else { 1 });
            let operator: Box<dyn Operator> = match &node.kind {
                NodeKind::GroupBy(group) => Box::new(Grouping::new(stage.number, group, types.aggregates(group))),
                NodeKind::Join(join) => Box::new(Joining::new(stage.number, join, types.sides[1].len(), &store)?),
                _ => return Err(CorruptState),
            };
            let stored = store.get(&store::prefix(store::WATERMARKS, stage.number));
            let watermarks = Watermarks::new(node.window(), slots, stored)?;
            let outbox = Outbox::new(stage.number, peers);
            stages.push(StageState { operator, outbox, watermarks, emitted_until: NEVER });
        }
        let (rounds, peers) = if plan.has_shuffle() { (plan.stages.len(), slots) } else { (0, 0) };
        let barrier = Barrier::new(rounds, peers, store.get(&[store::BARRIER]))?;
        Ok(Self { tally: Tally::new(&plan.config), plan, slot, slots, room, store, stages, barrier })
    }

    fn forwarder<'e>(&'e mut self, world: &'e mut dyn World) -> Forwarder<'e> {
        Forwarder { plan: &self.plan, stages: &mut self.stages, tally: &mut self.tally, room: self.room, world }
    }

    /// Takes records of one partition of the plan's source `source`, and moves its `stream_time` on.
    pub fn read(
        &mut self,
        source: usize,
        rows: &[Row],
        stream_time: &mut i64,
        world: &mut dyn World,
    ) -> Result<Option<Stall>, TaskError> {
        let plan = self.plan.clone();
        let stall = self.forwarder(world).source_rows(&plan.sources[source], rows, stream_time)?;
        (0..self.stages.len()).try_for_each(|stage| self.dispatch(stage, world))?;
        Ok(stall)
    }

    /// Takes a record of the slot's shuffle partition.
    pub fn receive(&mut self, record: &[u8], world: &mut dyn World) -> Result<(), TaskError> {
        let ((number, message), mut out) = (shuffle::parse(record)?, Emitted::default());
        let stage = self.plan.stages.iter().position(|stage| stage.number == number).ok_or(CorruptState)?;
        match message {
            Message::Progress { sender, announcement } => {
                self.stages[stage].watermarks.hear(sender, announcement);
                self.save_watermarks(stage);
            }
            Message::Mark { sender, mark } => {
                self.barrier.hear(sender, mark);
                self.store.put(&[store::BARRIER], Some(&self.barrier.encoded()));
            }
            Message::Entries(entries) => {
                for entry in entries {
                    self.receive_entry(stage, entry?, &mut out, world)?;
                    self.close_early(stage, world)?;
                }
            }
        }
        self.pass_on(stage, out, world)
    }

    fn save_watermarks(&mut self, stage: usize) {
        let key = store::prefix(store::WATERMARKS, self.plan.stages[stage].number);
        self.store.put(&key, Some(&self.stages[stage].watermarks.encoded()));
    }

    /// Closes the oldest windows while the state is over three quarters of `max_state`.
    fn close_early(&mut self, stage: usize, world: &mut dyn World) -> Result<(), TaskError> {
        while self.store.total_bytes() > self.plan.config.max_state / 4 * 3 {
            let StageState { operator, watermarks, .. } = &mut self.stages[stage];
            let Some(end) = operator.oldest_window(&self.store)? else { break };
            if watermarks.close_early(end) {
                self.tally.add_closed_early(self.plan.stages[stage].node);
                self.save_watermarks(stage);
            } else if !watermarks.is_closed(end) {
                break;
            }
            if !self.emit(stage, world)? {
                break;
            }
        }
        Ok(())
    }

    /// Whether it has made so many groups that their owners must first hear which windows may close.
    pub fn is_commit_due(&self) -> bool {
        let groups: usize = self.stages.iter().map(|running| running.operator.unflushed()).sum();
        groups * GROUP_BYTES * self.slots > self.plan.config.max_state / 8
    }

    fn set_aside(&mut self, stage: usize, late: LateEntry, world: &mut dyn World) -> Result<(), TaskError> {
        let (plan, slot) = (self.plan.clone(), self.slot);
        let (config, node) = (&plan.config, plan.stages[stage].node);
        if config.on_late == OnError::Fail {
            return Err(TaskError::Stuck(format!("{}: {LATE}", place_name(config, (node, None)))));
        }
        self.tally.add(node, Outcome::Late, late.rows);
        self.forwarder(world).send_letter(config.late_topic.as_deref(), late.letter, slot as i32)
    }

    fn receive_entry(
        &mut self,
        stage: usize,
        entry: Entry,
        out: &mut Emitted,
        world: &mut dyn World,
    ) -> Result<(), TaskError> {
        loop {
            let StageState { operator, watermarks, .. } = &mut self.stages[stage];
            if let Some(late) = operator.receive(entry, watermarks.closing_time(), &mut self.store, out)? {
                self.set_aside(stage, late, world)?;
            }
            if out.is_full() {
                self.pass_on(stage, std::mem::take(out), world)?;
            }
            if !self.stages[stage].operator.is_midway() {
                return Ok(());
            }
        }
    }

    /// The event time beyond which rows of the plan's source `source` only pile up in a join, if it feeds one.
    pub fn horizon(&self, source: usize) -> Option<i64> {
        let is_fed_join = |stage: &Stage| {
            matches!(self.plan.config.nodes[stage.node].kind, NodeKind::Join(_))
                && self.plan.sources[source].routes.iter().any(|route| route.way.end == stage.node)
        };
        let joins = self.plan.stages.iter().zip(&self.stages).filter(|(stage, _)| is_fed_join(stage));
        let watermark = joins.map(|(_, running)| running.watermarks.time).min()?;
        // No watermark stays further than this behind the slowest partition, so that one is never held for good.
        Some(self.stages.iter().filter_map(|running| running.operator.holdback()).fold(watermark, i64::saturating_add))
    }

    /// Sends all that must be in the next commit. `progress` is that of the slot's partitions of
    /// each of the plan's sources. It says whether more is due to be emitted.
    pub fn prepare_commit(&mut self, progress: &[Progress], world: &mut dyn World) -> Result<bool, TaskError> {
        let mut is_more_due = false;
        for stage in 0..self.stages.len() {
            let (sent, running) = (self.progress_into(stage, progress, world.now()), &mut self.stages[stage]);
            running.operator.flush(&mut running.outbox);
            running.outbox.close_all();
            // A watermark that moved during a cut would set more rows on their way.
            let may_announce = !self.barrier.is_holding() && running.operator.holdback().is_some();
            let announcement = may_announce.then(|| running.watermarks.announce(sent)).flatten();
            self.dispatch(stage, world)?;
            if let Some(announcement) = announcement {
                self.save_watermarks(stage);
                let record = self.stages[stage].outbox.announcement(self.slot, announcement);
                let record = Record { value: Some(&record), ..Record::default() };
                (0..self.slots).try_for_each(|slot| world.send(Destination::Shuffle(slot), record, None))?;
            }
            is_more_due |= !self.emit(stage, world)?;
            // Another slot of this member may be what has grown.
            self.close_early(stage, world)?;
        }
        Ok(is_more_due)
    }

    /// Makes the step in a cut that the barrier has given.
    pub fn mark(&mut self, mark: Mark, world: &mut dyn World) -> Result<(), TaskError> {
        let (peers, record) = (self.barrier.make(mark), shuffle::marking(self.slot, mark));
        self.store.put(&[store::BARRIER], Some(&self.barrier.encoded()));
        let record = Record { value: Some(&record), ..Record::default() };
        (0..peers).try_for_each(|slot| world.send(Destination::Shuffle(slot), record, None))
    }

    fn progress_into(&self, stage: usize, sources: &[Progress], now: i64) -> Progress {
        let feeds = |routes: &[Route]| routes.iter().any(|route| route.way.end == self.plan.stages[stage].node);
        let sources = self.plan.sources.iter().zip(sources).filter(|(source, _)| feeds(&source.routes));
        // A stateful node is never idle: it wakes in each slot at another moment, and the last would find its rows late.
        let earlier =
            self.plan.stages.iter().zip(&self.stages).filter(|(stage, _)| feeds(&stage.routes)).map(|(_, running)| {
                Progress {
                    time: running.emitted_until.saturating_sub(running.operator.holdback().unwrap_or(0)),
                    is_idle: false,
                    as_of: now,
                }
            });
        Progress::of_all(sources.map(|(_, progress)| *progress).chain(earlier), now)
    }

    /// Says whether that was all.
    fn emit(&mut self, stage: usize, world: &mut dyn World) -> Result<bool, TaskError> {
        let mut rounds = 0;
        while rounds < ROUNDS_PER_COMMIT || self.stages[stage].operator.has_updates() {
            let (running, mut out) = (&mut self.stages[stage], Emitted::default());
            let is_all = running.operator.emit(running.watermarks.closing_time(), &mut self.store, &mut out)?;
            if is_all {
                running.emitted_until = running.watermarks.time;
            }
            self.pass_on(stage, out, world)?;
            if is_all {
                return Ok(true);
            }
            rounds += 1;
        }
        Ok(false)
    }

    fn pass_on(&mut self, stage: usize, emitted: Emitted, world: &mut dyn World) -> Result<(), TaskError> {
        if emitted.rows.is_empty() {
            return Ok(());
        }
        let (plan, slot) = (self.plan.clone(), self.slot);
        self.forwarder(world).stage_rows(&plan.stages[stage], &emitted, slot as i32)?;
        (stage + 1..self.stages.len()).try_for_each(|later| self.dispatch(later, world))
    }

    fn dispatch(&mut self, stage: usize, world: &mut dyn World) -> Result<(), TaskError> {
        for (slot, record) in std::mem::take(&mut self.stages[stage].outbox.full) {
            if self.plan.stages[stage].shuffles {
                world.send(Destination::Shuffle(slot), Record { value: Some(&record), ..Record::default() }, None)?;
            } else {
                self.receive(&record, world)?;
            }
        }
        Ok(())
    }
}
