//! One topology on this member: gets it ready, contests its slots, and runs a task for each that it wins.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{error, info, warn};

use super::ends::{Ends, SAMPLE_INTERVAL};
use super::engine::TaskError;
use super::history::History;
use super::inputs::{self, Inputs, RETRY_LATER, RETRY_SOON};
use super::log::Log;
use super::names::Names;
use super::registrations::Registrations;
use super::setup::{self, Prepared, Setup};
use super::status::{Board, Held, StalledPartition};
use super::store::Store;
use super::tally::Totals;
use super::{Shared, cut, task};
use crate::config::TopologyConfig;
use crate::kafka::TransactionError;
use crate::lease::{Contest, Tenure};

pub const LEASE_EVENTS: [&str; 4] = ["taken", "resigned", "fenced", "halted"];

/// What a topology's tasks share.
pub struct Running {
    pub shared: Arc<Shared>,
    pub setup: Setup,
    pub ends: Ends,
    pub state_bytes: Arc<AtomicUsize>,
    /// By slot, an offset before which its shuffle partition can be deleted.
    pub done_with_shuffle: Mutex<HashMap<i32, i64>>,
    pub registrations: Arc<Registrations>,
    /// Watches the lease that commands hold.
    command: Contest,
    /// A command has changed the state under this `setup`.
    is_outdated: AtomicBool,
    board: Arc<Board>,
    /// By slot, when to try again after a halt.
    not_before: Mutex<HashMap<usize, Instant>>,
    /// When each kind of warning was last logged.
    warned_at: Mutex<HashMap<&'static str, Instant>>,
}

/// Returns once the member stops and has given up its slots.
pub fn run(shared: Arc<Shared>, config: &TopologyConfig, board: Arc<Board>) {
    let names = Names::of(config);
    let registrations = Arc::new(Registrations::new(names.manifest.clone()));
    let mut pause = Duration::ZERO;
    while shared.pause(pause) {
        let prepared = setup::prepare(&shared, config, &registrations);
        registrations.note(&shared);
        pause = match prepared {
            Ok(Prepared::Ready(setup)) => {
                take_part(shared.clone(), *setup, registrations.clone(), board.clone());
                registrations.note(&shared);
                Duration::ZERO
            }
            // A reset can end that.
            Ok(Prepared::Conflict { slots, why }) => {
                if board.set_problem(Some(why.clone())) {
                    error!(topology = config.name, "this member takes no slot: {why}");
                    board.watch(Arc::new(shared.coordinator.contest(names.roles(slots), false)));
                }
                RETRY_LATER
            }
            Err(cause) => {
                if board.set_problem(Some(format!("{cause:#}"))) {
                    warn!(topology = config.name, "the topology cannot start yet: {cause:#}");
                }
                RETRY_SOON
            }
        };
    }
}

/// Returns once the member stops or the setup is outdated, and the slots are given up.
fn take_part(shared: Arc<Shared>, setup: Setup, registrations: Arc<Registrations>, board: Arc<Board>) {
    let config = &setup.plan.clone().config;
    // Watched first, so that a slot which is taken during a cut knows of it.
    let command = shared.coordinator.contest(vec![setup.names.command_role()], false);
    let contest = Arc::new(shared.coordinator.contest(setup.names.roles(setup.manifest.slots), true));
    info!(topology = config.name, slots = setup.manifest.slots, member = shared.member, "contesting slots");
    board.set_problem(None);
    board.watch(contest.clone());
    let running = &Running {
        ends: Ends::new(&setup),
        state_bytes: Arc::default(),
        done_with_shuffle: Mutex::default(),
        not_before: Mutex::default(),
        warned_at: Mutex::default(),
        is_outdated: AtomicBool::new(false),
        registrations,
        command,
        shared,
        setup,
        board,
    };
    std::thread::scope(|scope| {
        let spawn = |name: &str| std::thread::Builder::new().name(name.to_owned());
        let mut spawned = spawn("weir-ends").spawn_scoped(scope, || running.look_after_topics()).map(drop);
        while !running.is_stopping() {
            if let Some(tenure) = contest.next(Duration::from_millis(100)) {
                spawned = spawn("weir-slot").spawn_scoped(scope, move || running.hold(tenure)).map(drop);
            }
            if let Err(cause) = std::mem::replace(&mut spawned, Ok(())) {
                error!(topology = config.name, %cause, "cannot start a thread");
            }
        }
        contest.withdraw();
    });
}

impl Running {
    pub fn name(&self) -> &str {
        &self.setup.plan.config.name
    }

    pub fn is_stopping(&self) -> bool {
        self.shared.is_stopping() || self.is_outdated.load(Ordering::Relaxed)
    }

    pub fn requested_cut(&self) -> Option<i64> {
        cut::requested_epoch(&self.command.owners().pop()??.member)
    }

    /// For a slot that has just fenced its last owner. A command leaves its note first and fences every
    /// slot then, so an owner that finds no note here cannot write while the command does.
    pub fn check_history(&self, log: &Log) -> anyhow::Result<()> {
        let topic = &self.setup.names.manifest;
        let history = match History::read(log, topic) {
            Err(_) if self.shared.topics.partitions(topic)?.is_none() => History::default(),
            read => read?,
        };
        let is_same = history.manifest.as_ref().is_some_and(|manifest| manifest.id == self.setup.manifest.id);
        if (!is_same || history.unfinished().is_some()) && !self.is_outdated.swap(true, Ordering::Relaxed) {
            info!(topology = self.name(), "a command has changed the state, so the topology starts again");
        }
        Ok(())
    }

    fn hold(&self, tenure: Tenure) {
        let (topology, slot) = (self.name(), tenure.slot());
        let not_before = self.not_before.lock().remove(&slot).unwrap_or_else(Instant::now);
        let count = |event| self.shared.metrics.lease_events.with_label_values(&[topology, event]).inc();
        count("taken");
        let ended = catch_unwind(AssertUnwindSafe(|| task::run(self, tenure, not_before)));
        let (problem, pause) = match ended
            .unwrap_or_else(|_| Err(TaskError::Stuck("it failed unexpectedly".to_owned())))
        {
            Ok(()) => {
                count("resigned");
                (None, Duration::ZERO)
            }
            Err(TaskError::Transaction(TransactionError::Fenced)) => {
                count("fenced");
                warn!(
                    topology,
                    slot,
                    "fenced: the slot has a later owner, or its transaction timed out; nothing since the last commit counts"
                );
                (None, Duration::ZERO)
            }
            Err(halt) => {
                count("halted");
                error!(topology, slot, "a slot has halted, and will start again from its last commit: {halt}");
                (Some(halt.to_string()), if let TaskError::Transaction(_) = halt { RETRY_SOON } else { RETRY_LATER })
            }
        };
        self.not_before.lock().insert(slot, Instant::now() + pause);
        self.board.release(slot, problem);
    }

    fn look_after_topics(&self) {
        let mut client = None;
        while self.shared.pause(SAMPLE_INTERVAL) && !self.is_stopping() {
            self.registrations.note(&self.shared);
            if !self.board.holds_any() {
                continue;
            }
            client = client.or_else(|| {
                inputs::consumer(&self.shared.config, &self.setup.plan.config.prefix, "read_uncommitted").ok()
            });
            client.iter().for_each(|client| self.ends.sample(&self.setup, client));
            let done = std::mem::take(&mut *self.done_with_shuffle.lock());
            for (slot, offset) in done.into_iter().take_while(|_| !self.is_stopping()) {
                if let Err(cause) = self.shared.topics.delete_before(&self.setup.names.shuffle, slot, offset) {
                    warn!(topology = self.name(), "the shuffle topic keeps growing: {cause:#}");
                }
            }
        }
    }

    pub fn check_state_size(&self, store: &Store) -> Result<(), TaskError> {
        let limit = self.setup.plan.config.max_state;
        if store.total_bytes() <= limit {
            return Ok(());
        }
        let remedy = "raise it, add members, or use a shorter window or fewer keys";
        Err(TaskError::Stuck(format!("the topology's state on this member is over max_state, {limit} bytes; {remedy}")))
    }

    pub fn note_read_trouble(&self, trouble: &str) {
        if self.is_warning_due("read") {
            warn!(topology = self.name(), error = trouble, "cannot read; trying again");
        }
    }

    pub fn count(&self, totals: Totals) {
        self.board.count(totals);
        if totals.late_rows > 0 && self.is_warning_due("late") {
            let topic = self.setup.plan.config.late_topic.as_deref();
            warn!(topology = self.name(), topic, "late rows are left out of the results; a longer grace takes them");
        }
        if totals.windows_closed_early > 0 && self.is_warning_due("early") {
            warn!(topology = self.name(), "the state is near max_state, so the oldest windows close early");
        }
    }

    fn is_warning_due(&self, kind: &'static str) -> bool {
        let mut warned_at = self.warned_at.lock();
        let is_due = warned_at.get(kind).is_none_or(|at| at.elapsed() >= RETRY_LATER);
        warned_at.extend(is_due.then(|| (kind, Instant::now())));
        is_due
    }

    pub fn report(&self, slot: usize, inputs: &Inputs, store: &Store, has_moved: bool) {
        let lag = |is_input| {
            inputs
                .partitions
                .iter()
                .filter(|partition| partition.source.is_some() == is_input)
                .map(|partition| partition.lag(self))
                .sum()
        };
        let stalled = inputs.partitions.iter().filter_map(|partition| {
            Some(StalledPartition {
                topic: partition.topic.clone(),
                partition: partition.index,
                why: partition.stall.clone()?,
            })
        });
        let held = Held {
            lag: lag(true),
            shuffle_lag: lag(false),
            state_keys: store.len(),
            state_bytes: store.bytes(),
            stalled: stalled.collect(),
        };
        self.board.report(slot, held, has_moved);
    }
}
