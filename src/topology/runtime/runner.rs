//! Runs one topology on this member: prepares it, contests its slots, and runs a task for each slot that it wins.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::Scope;
use std::time::{Duration, Instant};

use tracing::{error, info, warn};

use super::member::Member;
use super::setup::{self, Prepared, Setup};
use super::status::StatusRegistry;
use super::task;
use super::topology::TopologyRuntime;
use crate::config::TopologyConfig;
use crate::kafka::{self, Consumer, IsolationLevel, TransactionError};
use crate::lease::HeldLease;
use crate::topology::exec::TaskError;
use crate::topology::manifest::{Names, Registrations};
use crate::topology::source::{RETRY_LATER, RETRY_SOON, SAMPLE_INTERVAL};

pub const LEASE_EVENTS: [&str; 4] = ["taken", "resigned", "fenced", "halted"];

/// Runs a topology until the member stops and has given up its slots.
pub fn run(member: Arc<Member>, config: &TopologyConfig, status: Arc<StatusRegistry>) {
    let names = Names::of(config);
    let registrations = Arc::new(Registrations::new(names.manifest.clone()));
    let mut delay = Duration::ZERO;
    while member.sleep(delay) {
        let prepared = setup::prepare(&member, config, &registrations);
        member.note_registrations(&registrations);
        delay = match prepared {
            Ok(Prepared::Ready(setup)) => {
                contest_slots(member.clone(), *setup, registrations.clone(), status.clone());
                member.note_registrations(&registrations);
                Duration::ZERO
            }
            // A reset can end the conflict.
            Ok(Prepared::Conflict { slots, reason }) => {
                if status.set_problem(Some(reason.clone())) {
                    error!(topology = config.name, "this member takes no slot: {reason}");
                    status.set_election(Arc::new(member.coordinator.watch(names.roles(slots))));
                }
                RETRY_LATER
            }
            Err(cause) => {
                if status.set_problem(Some(format!("{cause:#}"))) {
                    warn!(topology = config.name, "the topology cannot start yet: {cause:#}");
                }
                RETRY_SOON
            }
        };
    }
}

/// Runs the slots that this member wins, until it stops or the setup is outdated, and they are given up.
fn contest_slots(member: Arc<Member>, setup: Setup, registrations: Arc<Registrations>, status: Arc<StatusRegistry>) {
    // The command lease is watched first, so that a slot which is taken during a cut knows of the cut.
    let command_election = member.coordinator.watch(vec![setup.names.command_role()]);
    let election = Arc::new(member.coordinator.contest(setup.names.roles(setup.manifest.slots)));
    info!(topology = setup.plan.config.name, slots = setup.manifest.slots, member = member.id, "contesting slots");
    status.set_problem(None);
    status.set_election(election.clone());
    let runtime = &TopologyRuntime::new(member, setup, registrations, command_election, status);
    std::thread::scope(|scope| {
        spawn(scope, runtime, "weir-ends", || maintain_topics(runtime));
        while !runtime.is_stopping() {
            if let Some(lease) = election.next(Duration::from_millis(100)) {
                spawn(scope, runtime, "weir-slot", move || run_slot(runtime, lease));
            }
        }
        election.withdraw();
    });
}

fn spawn<'s>(scope: &'s Scope<'s, '_>, runtime: &TopologyRuntime, name: &str, work: impl FnOnce() + Send + 's) {
    if let Err(cause) = std::thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, work) {
        error!(topology = runtime.name(), %cause, "cannot start a thread");
    }
}

/// Runs a slot's task, and reports how it ended.
fn run_slot(runtime: &TopologyRuntime, lease: HeldLease) {
    let topology = runtime.name();
    let slot = lease.slot();
    let not_before = runtime.restart_at.lock().remove(&slot).unwrap_or_else(Instant::now);
    let count = |event| runtime.member.metrics.lease_events.with_label_values(&[topology, event]).inc();
    count("taken");
    let result = catch_unwind(AssertUnwindSafe(|| task::run(runtime, lease, not_before)))
        .unwrap_or_else(|_| Err(TaskError::Stuck("it failed unexpectedly".to_owned())));
    let halt = match result {
        Ok(()) => {
            count("resigned");
            None
        }
        Err(TaskError::Transaction(TransactionError::Fenced)) => {
            count("fenced");
            warn!(
                topology,
                slot,
                "fenced: the slot has a later owner, or its transaction timed out; nothing since the last commit counts"
            );
            None
        }
        Err(halt) => {
            count("halted");
            error!(topology, slot, "a slot has halted, and will start again from its last commit: {halt}");
            Some(halt)
        }
    };
    let delay = match halt {
        None => Duration::ZERO,
        Some(TaskError::Transaction(_)) => RETRY_SOON,
        Some(TaskError::Disk(ref error)) if error.is_damaged => RETRY_SOON,
        Some(_) => RETRY_LATER,
    };
    runtime.restart_at.lock().insert(slot, Instant::now() + delay);
    runtime.status.release(slot, halt.map(|halt| halt.to_string()));
}

/// Notes registered schemas, samples end offsets and trims the shuffle topic, until the topology stops.
fn maintain_topics(runtime: &TopologyRuntime) {
    let member = &runtime.member;
    let config = &runtime.setup.plan.config;
    let mut consumer = None;
    while member.sleep(SAMPLE_INTERVAL) && !runtime.is_stopping() {
        member.note_registrations(&runtime.registrations);
        if !runtime.status.holds_any() {
            continue;
        }
        if consumer.is_none() {
            let settings = kafka::consumer_settings(&member.config, &config.prefix, IsolationLevel::ReadUncommitted);
            consumer = Consumer::new(&settings).ok();
        }
        if let Some(consumer) = &consumer {
            runtime.end_offsets.sample(config, consumer);
        }
        let consumed = std::mem::take(&mut *runtime.consumed_shuffle.lock());
        for (slot, offset) in consumed.into_iter().take_while(|_| !runtime.is_stopping()) {
            if let Err(cause) = member.admin.delete_records_before(&runtime.setup.names.shuffle, slot, offset) {
                warn!(topology = runtime.name(), "the shuffle topic keeps growing: {cause:#}");
            }
        }
    }
}
