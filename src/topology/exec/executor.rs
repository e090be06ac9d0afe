//! Runs one slot of a topology. Its stateful nodes are named by their indexes in the plan.

use std::sync::Arc;

use super::context::{Destination, Stall, TaskContext, TaskError};
use super::counts::TopologyCounts;
use super::dead_letters;
use super::forward::Forwarder;
use super::late::LATE;
use super::node::NodeState;
use super::shuffle::{self, Message};
use super::tables::TableTimes;
use crate::engine::errors::{OnError, Outcome};
use crate::engine::record::Row;
use crate::operators::api::{Emitted, Entry, LateEntry, MergeOutcome, OperatorEffects, Outbox};
use crate::store::encoding::CorruptState;
use crate::store::{self, Store};
use crate::topology::plan::{Location, Plan, PlannedPath};
use crate::topology::state::barrier::{Barrier, Mark};
use crate::topology::state::watermark::{NEVER, Progress, Watermarks};
use crate::wire::record::Record;

/// Closing windows goes on after the commit beyond this many rounds, so that no transaction grows without bound.
const ROUNDS_PER_COMMIT: usize = 100;

/// About how many bytes a group takes in the store.
const GROUP_BYTES: usize = 128;

pub struct Executor {
    plan: Arc<Plan>,
    slot: usize,
    slots: usize,
    /// The memory budget for working on some rows.
    budget: usize,
    pub store: Store,
    nodes: Vec<NodeState>,
    pub barrier: Barrier,
    pub tables: TableTimes,
    pub counts: TopologyCounts,
}

impl Executor {
    pub fn new(plan: Arc<Plan>, slot: usize, slots: usize, store: Store, budget: usize) -> Result<Self, CorruptState> {
        let mut nodes = Vec::new();
        for node in &plan.stateful {
            let effects = &node.config.effects;
            let types = &plan.types[&plan.config.nodes[node.node].name];
            let stored = store.get(&store::prefix(store::WATERMARKS, node.number));
            nodes.push(NodeState {
                task: node.config.operator.start(node.number, types, &store)?,
                outbox: Outbox::new(node.number, if effects.shuffles { slots } else { 1 }),
                watermarks: Watermarks::new(effects.window, slots, stored.as_deref())?,
                emitted_until: NEVER,
            });
        }
        let (rounds, peers) = if plan.has_shuffle() { (plan.stateful.len(), slots) } else { (0, 0) };
        let barrier = Barrier::new(rounds, peers, store.get(&[store::BARRIER]).as_deref())?;
        let (tables, counts) = (TableTimes::new(&plan, slots), TopologyCounts::new(&plan.config));
        Ok(Self { plan, slot, slots, budget, store, nodes, barrier, tables, counts })
    }

    /// Takes records of one partition of the plan's source at index `source`, and moves its `stream_time` on.
    pub fn read(
        &mut self,
        source: usize,
        rows: &[Row],
        stream_time: &mut i64,
        context: &mut dyn TaskContext,
    ) -> Result<Option<Stall>, TaskError> {
        let plan = self.plan.clone();
        let stall = self.forwarder(context).source_rows(&plan.sources[source], rows, stream_time)?;
        for node in 0..self.nodes.len() {
            self.dispatch(node, context)?;
        }
        Ok(stall)
    }

    /// Takes a record of the slot's shuffle partition.
    pub fn receive(&mut self, record: &[u8], context: &mut dyn TaskContext) -> Result<(), TaskError> {
        let (number, message) = shuffle::parse(record)?;
        let node = self.plan.stateful.iter().position(|node| node.number == number).ok_or(CorruptState)?;
        match message {
            Message::Progress { sender, announcement } => {
                self.nodes[node].watermarks.receive(sender, announcement);
                self.save_watermarks(node);
            }
            Message::Mark { sender, mark } => {
                self.barrier.receive(sender, mark);
                self.store.put(&[store::BARRIER], Some(&self.barrier.encoded()));
            }
            Message::Tables { sender, report } => self.tables.receive(sender, report)?,
            Message::Entries(entries) => {
                let mut out = Emitted::default();
                for entry in entries {
                    self.merge(node, entry?, &mut out, context)?;
                    self.close_early(node, context)?;
                }
                self.nodes[node].task.finish_merge(&mut self.store, &mut out)?;
                out.consolidate();
                self.pass_on(node, out, context)?;
            }
        }
        Ok(())
    }

    /// Returns whether the slot has made so many groups that their owners must first hear which windows may close.
    pub fn is_commit_due(&self) -> bool {
        let groups: usize = self.nodes.iter().map(|state| state.task.unflushed()).sum();
        groups * GROUP_BYTES * self.slots > self.plan.config.max_state / 8
    }

    /// Returns the event time beyond which rows of a source only pile up in a join, if the source feeds one.
    pub fn alignment_watermark(&self, source: usize) -> Option<i64> {
        let targets = self.plan.sources[source].paths.iter().filter_map(|planned| planned.target);
        let is_join = |effects: &OperatorEffects| effects.inputs.len() > 1 && effects.window.is_some();
        let joins = targets.filter(|target| is_join(&self.plan.stateful[*target].config.effects));
        let watermark = joins.map(|target| self.nodes[target].watermarks.time).min()?;
        // No watermark stays further than this behind the slowest partition, so that one is never held for good.
        Some(self.nodes.iter().map(|state| state.task.output_delay()).fold(watermark, i64::saturating_add))
    }

    /// Sends all that must be in the next commit. `progress` has that of the slot's partitions of each of the plan's
    /// sources. Returns whether more is due to be emitted.
    pub fn prepare_commit(&mut self, progress: &[Progress], context: &mut dyn TaskContext) -> Result<bool, TaskError> {
        let mut is_more_due = false;
        for node in 0..self.nodes.len() {
            let sent = self.progress_into(node, progress, context.now());
            let state = &mut self.nodes[node];
            state.task.flush(&mut state.outbox);
            state.outbox.close_all();
            // A watermark that moved during a cut would send more rows through the shuffle.
            let may_announce =
                !self.barrier.are_sources_paused() && self.plan.stateful[node].config.effects.has_watermark;
            let announcement = if may_announce { state.watermarks.announce(sent) } else { None };
            self.dispatch(node, context)?;
            if let Some(announcement) = announcement {
                self.save_watermarks(node);
                let record = shuffle::progress_record(self.plan.stateful[node].number, self.slot, announcement);
                broadcast(&record, self.slots, context)?;
            }
            is_more_due |= !self.emit(node, context)?;
            // Another slot of this member may be what has grown.
            self.close_early(node, context)?;
        }
        if let Some(report) = self.tables.report(context.now()) {
            broadcast(&shuffle::tables_record(self.slot, &report), self.slots, context)?;
        }
        Ok(is_more_due)
    }

    /// Sends the mark of a cut that the barrier has given.
    pub fn mark(&mut self, mark: Mark, context: &mut dyn TaskContext) -> Result<(), TaskError> {
        let peers = self.barrier.set_own(mark);
        self.store.put(&[store::BARRIER], Some(&self.barrier.encoded()));
        broadcast(&shuffle::mark_record(self.slot, mark), peers, context)
    }

    fn forwarder<'f>(&'f mut self, context: &'f mut dyn TaskContext) -> Forwarder<'f> {
        Forwarder { plan: &self.plan, nodes: &mut self.nodes, counts: &mut self.counts, budget: self.budget, context }
    }

    fn save_watermarks(&mut self, node: usize) {
        let key = store::prefix(store::WATERMARKS, self.plan.stateful[node].number);
        self.store.put(&key, Some(&self.nodes[node].watermarks.encoded()));
    }

    fn merge(
        &mut self,
        node: usize,
        entry: Entry,
        out: &mut Emitted,
        context: &mut dyn TaskContext,
    ) -> Result<(), TaskError> {
        loop {
            let NodeState { task, watermarks, .. } = &mut self.nodes[node];
            let outcome = task.merge(entry, watermarks.closing_time(), &mut self.store, out)?;
            if out.is_full() {
                out.consolidate();
                self.pass_on(node, std::mem::take(out), context)?;
            }
            match outcome {
                MergeOutcome::Done => return Ok(()),
                MergeOutcome::Late(late) => return self.reject_late(node, late, context),
                MergeOutcome::Unfinished => {}
            }
        }
    }

    fn reject_late(&mut self, node: usize, late: LateEntry, context: &mut dyn TaskContext) -> Result<(), TaskError> {
        let config = &self.plan.config;
        let location = Location::node(self.plan.stateful[node].node);
        if config.on_late == OnError::Fail {
            return Err(TaskError::Stuck(format!("{}: {LATE}", location.name(config))));
        }
        self.counts.add(location, Outcome::Late, late.rows);
        dead_letters::send(context, config.late_topic.as_deref(), late.dead_letter, self.slot as i32)
    }

    /// Closes the oldest windows while the state is over three quarters of `max_state`.
    fn close_early(&mut self, node: usize, context: &mut dyn TaskContext) -> Result<(), TaskError> {
        while self.store.total_bytes() > self.plan.config.max_state / 4 * 3 {
            let NodeState { task, watermarks, .. } = &mut self.nodes[node];
            let Some(end) = task.oldest_window(&self.store)? else { break };
            if watermarks.close_early(end) {
                self.counts.add_closed_early(self.plan.stateful[node].node);
                self.save_watermarks(node);
            } else if !watermarks.is_closed(end) {
                break;
            }
            if !self.emit(node, context)? {
                break;
            }
        }
        Ok(())
    }

    /// Returns the progress of all that this slot sends to a node.
    fn progress_into(&self, node: usize, sources: &[Progress], now: i64) -> Progress {
        let is_timed = |side: u8| !self.plan.stateful[node].config.effects.inputs[usize::from(side)].is_looked_up;
        let feeds = |paths: &[PlannedPath]| paths.iter().any(|it| it.target == Some(node) && is_timed(it.path.side));
        let sources = self.plan.sources.iter().zip(sources).filter(|(source, _)| feeds(&source.paths));
        let earlier = self.plan.stateful.iter().zip(&self.nodes).filter(|(earlier, _)| feeds(&earlier.paths));
        // A stateful node is never idle: it wakes in each slot at another moment, and the last would find its rows late.
        let of_node = |state: &NodeState| Progress {
            time: state.emitted_until.saturating_sub(state.task.output_delay()),
            is_idle: false,
            as_of: now,
        };
        Progress::of_all(sources.map(|(_, progress)| *progress).chain(earlier.map(|(_, state)| of_node(state))), now)
    }

    /// Emits closed windows and updates. Returns false if more remain.
    fn emit(&mut self, node: usize, context: &mut dyn TaskContext) -> Result<bool, TaskError> {
        let mut rounds = 0;
        while rounds < ROUNDS_PER_COMMIT || self.nodes[node].task.has_updates() {
            let state = &mut self.nodes[node];
            let mut out = Emitted::default();
            let is_all = state.task.emit(state.watermarks.closing_time(), &mut self.store, &mut out)?;
            if is_all {
                state.emitted_until = state.watermarks.time;
            }
            self.pass_on(node, out, context)?;
            if is_all {
                return Ok(true);
            }
            rounds += 1;
        }
        Ok(false)
    }

    /// Sends what a node has emitted down its paths.
    fn pass_on(&mut self, node: usize, emitted: Emitted, context: &mut dyn TaskContext) -> Result<(), TaskError> {
        let plan = self.plan.clone();
        self.counts.add(Location::node(plan.stateful[node].node), Outcome::Dropped, emitted.dropped);
        if emitted.rows.is_empty() {
            return Ok(());
        }
        let slot = self.slot as i32;
        self.forwarder(context).emitted_rows(&plan.stateful[node], &emitted, slot)?;
        (node + 1..self.nodes.len()).try_for_each(|later| self.dispatch(later, context))
    }

    /// Sends the full records of a node's outbox: through the shuffle, or else straight to the node's other half.
    fn dispatch(&mut self, node: usize, context: &mut dyn TaskContext) -> Result<(), TaskError> {
        for (slot, record) in std::mem::take(&mut self.nodes[node].outbox.full) {
            if self.plan.stateful[node].config.effects.shuffles {
                send_to_slot(&record, slot, context)?;
            } else {
                self.receive(&record, context)?;
            }
        }
        Ok(())
    }
}

fn send_to_slot(record: &[u8], slot: usize, context: &mut dyn TaskContext) -> Result<(), TaskError> {
    context.send(Destination::Shuffle(slot), Record { value: Some(record), ..Record::default() }, None)
}

fn broadcast(record: &[u8], slots: usize, context: &mut dyn TaskContext) -> Result<(), TaskError> {
    (0..slots).try_for_each(|slot| send_to_slot(record, slot, context))
}
