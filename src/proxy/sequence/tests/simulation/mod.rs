//! Drives the mapping with a seeded network, broker and client, and checks the log that results.

mod broker;
mod client;
mod proxy;
mod split;

use std::collections::{HashSet, VecDeque};

use broker::{Broker, Write};
use client::{Client, PartitionResponse, Sent, Style};
use fastrand::Rng;
use proxy::{Proxy, Session};

use crate::proxy::sequence::Reset;

const PARTITIONS: usize = 2;
const RECORDS: u32 = 300;

/// The number of seeds. `WEIR_SIMULATIONS` raises it for a long run.
const SEEDS: u64 = 20;

#[derive(Debug, Clone, Copy, Default)]
struct Scenario {
    transactional: bool,
    /// Some records are bad to weir or to the broker, and some batches are too large.
    refusals: bool,
    loses_journal: bool,
    changes_verdicts: bool,
    /// Batches grow beyond the broker's limit, and some records do by themselves.
    grows: bool,
    /// Nothing is dropped, so the client's sequence numbers stay.
    untouched: bool,
}

/// One connection from the client through weir to the broker. Each end can outlive the others.
#[derive(Default)]
struct Connection {
    to_proxy: VecDeque<Vec<Sent>>,
    session: Option<Session>,
    to_broker: VecDeque<Vec<Write>>,
    from_broker: VecDeque<Vec<(i16, i64)>>,
    to_client: VecDeque<Vec<PartitionResponse>>,
}

struct Simulation {
    rng: Rng,
    scenario: Scenario,
    client: Client,
    proxy: Proxy,
    broker: Broker,
    /// The connections. The client uses the last.
    connections: Vec<Connection>,
}

impl Simulation {
    fn new(seed: u64, style: Style, scenario: Scenario) -> Self {
        let mut rng = Rng::with_seed(seed);
        // Half of the runs cross the point where sequences wrap. With no journal, a batch at exactly 0
        // counts as a producer's first, so one that overtakes an older batch there is out of order.
        let wraps = seed % 2 == 1 && !scenario.transactional && !(scenario.loses_journal && style == Style::FranzGo);
        let first_sequence = if wraps { i32::MAX - rng.i32(0..100) } else { 0 };
        let client = Client::new(style, scenario.transactional, first_sequence);
        let mut simulation = Self {
            proxy: Proxy::new(scenario, seed),
            broker: Broker::new(scenario),
            rng,
            scenario,
            client,
            connections: Vec::new(),
        };
        if scenario.untouched {
            simulation.broker.introduce_client(first_sequence);
        }
        simulation.reconnect();
        simulation
    }

    fn reconnect(&mut self) {
        self.connections.retain(|connection| connection.session.is_some() || !connection.to_broker.is_empty());
        self.connections.push(Connection { session: Some(self.proxy.accept()), ..Connection::default() });
        self.client.disconnected();
    }

    fn inject_fault(&mut self) {
        match self.rng.u32(0..8) {
            // weir and the broker go on with what they have already been sent.
            0..3 => self.reconnect(),
            3 | 4 => {
                if let Some(session) = self.connections.last_mut().and_then(|connection| connection.session.take()) {
                    self.proxy.close(session);
                }
                self.reconnect();
            }
            5 => {
                for connection in &mut self.connections {
                    connection.session = None;
                }
                if self.scenario.transactional && self.scenario.loses_journal {
                    // docs/guarantees.md: the broker is done with a dead weir's requests before the next asks it.
                    for writes in self.connections.iter_mut().flat_map(|connection| connection.to_broker.drain(..)) {
                        self.broker.produce(&writes, None);
                    }
                }
                self.proxy.restart();
                self.reconnect();
            }
            _ => self.proxy.registry_down_for = self.rng.u32(1..6),
        }
    }

    fn step(&mut self, faults: bool) {
        let rng = &mut self.rng;
        let current = self.connections.len() - 1;
        let index = if rng.bool() { current } else { rng.usize(..=current) };
        let connection = &mut self.connections[index];
        match rng.u32(0..100) {
            0..20 if index == current => connection.to_proxy.extend(self.client.send(rng)),
            20..40 => self.proxy.read_request(connection, &mut self.broker),
            40..60 => {
                if let Some(writes) = connection.to_broker.pop_front() {
                    connection.from_broker.push_back(self.broker.produce(&writes, faults.then_some(rng)));
                }
            }
            60..80 => self.proxy.write_response(connection),
            80..95 if index == current => {
                for response in connection.to_client.pop_front().unwrap_or_default() {
                    self.client.receive(response);
                }
            }
            // weir notices that the client has gone, or the broker that weir has.
            95..99 if index != current => match connection.session.take() {
                Some(session) => self.proxy.close(session),
                None => connection.to_broker.clear(),
            },
            99 if faults => self.inject_fault(),
            _ => {}
        }
        if let Some(commit) = self.client.end_transaction() {
            self.broker.end_transaction(commit);
            if !commit {
                self.proxy.issued(self.broker.transactional);
            }
        }
    }

    fn run(&mut self) {
        for step in 0.. {
            assert!(step < 200_000, "the client makes no progress");
            if self.client.is_done() {
                break;
            }
            self.step(step < 50_000);
        }
        for _ in 0..200 {
            self.step(false);
        }
    }

    /// Checks the log, and returns the number of records that were written twice.
    fn check(&self) -> usize {
        let mut duplicates = 0;
        for partition in 0..PARTITIONS {
            let log = self.broker.visible(partition);
            let acknowledged = &self.client.partitions[partition].acknowledged;
            let verdicts = |record: u32| (0..=self.proxy.version).map(move |version| self.proxy.keeps(record, version));
            assert!(log.iter().all(|record| verdicts(*record).any(|kept| kept)), "a dropped record was written");
            assert!(log.iter().all(|record| !self.proxy.is_bad(*record)), "a bad record was written");
            let mut seen = HashSet::new();
            let firsts: Vec<u32> = log.iter().copied().filter(|record| seen.insert(*record)).collect();
            let is_skipped = |record| self.scenario.grows && !self.scenario.untouched && broker::is_oversized(record);
            let is_owed = |record: &u32| {
                acknowledged.contains(record) && verdicts(*record).all(|kept| kept) && !is_skipped(*record)
            };
            let owed: Vec<u32> = (0..RECORDS).filter(is_owed).collect();
            assert_eq!(
                firsts.iter().copied().filter(is_owed).collect::<Vec<_>>(),
                owed,
                "records are lost or out of order"
            );
            duplicates += log.len() - firsts.len();
        }
        // An abort takes records out of this log.
        for (batch, base_offset) in self.proxy.offsets_given.iter().filter(|_| !self.scenario.transactional) {
            let log = &self.broker.visible(batch.partition)[*base_offset as usize..];
            assert!(log.starts_with(&batch.records), "a client was told wrong offsets");
        }
        duplicates
    }
}

/// Runs every client, and returns the duplicates of each run that had any.
fn simulate(scenario: Scenario) -> Vec<(Simulation, usize)> {
    let seeds = std::env::var("WEIR_SIMULATIONS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    let mut duplicated = Vec::new();
    let mut acknowledged = 0;
    let mut runs = 0;
    for (seed, style) in (0..seeds).flat_map(|seed| Style::ALL.map(|style| (seed, style))) {
        let mut simulation = Simulation::new(seed, style, scenario);
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            simulation.run();
            simulation.check()
        }));
        let duplicates = checked.unwrap_or_else(|_| panic!("seed {seed}, {style:?}, {scenario:?}"));
        acknowledged += simulation.client.partitions[0].acknowledged.len();
        runs += 1;
        if duplicates > 0 {
            eprintln!("seed {seed}, {style:?}: {duplicates} duplicates after {:?}", simulation.proxy.resets);
            duplicated.push((simulation, duplicates));
        }
    }
    assert!(acknowledged > runs * RECORDS as usize / 4, "too few records got through to prove anything");
    duplicated
}

#[test]
fn with_the_journal_every_kept_record_is_written_exactly_once() {
    assert_eq!(simulate(Scenario::default()).len(), 0);
}

#[test]
fn splits_and_refusals_lose_nothing_and_repeat_only_what_was_in_doubt() {
    for (simulation, _) in simulate(Scenario { refusals: true, ..Scenario::default() }) {
        assert!(simulation.proxy.resets.contains(&Reset::Abandoned) || simulation.client.has_raised_epoch());
    }
}

#[test]
fn without_the_journal_only_batches_in_flight_repeat() {
    let duplicated = simulate(Scenario { loses_journal: true, ..Scenario::default() });
    assert!(!duplicated.is_empty());
    for (simulation, duplicates) in duplicated {
        assert!(duplicates <= simulation.proxy.restarts * PARTITIONS * client::MAX_IN_FLIGHT * client::MAX_BATCH);
    }
}

#[test]
fn changed_verdicts_lose_nothing() {
    for loses_journal in [false, true] {
        let duplicated =
            simulate(Scenario { changes_verdicts: true, refusals: true, loses_journal, ..Scenario::default() });
        assert!(!duplicated.is_empty());
    }
}

#[test]
fn committed_transactions_are_exact_whatever_happens() {
    for (refusals, loses_journal, changes_verdicts) in [(false, false, false), (true, false, true), (true, true, true)]
    {
        let scenario =
            Scenario { transactional: true, refusals, loses_journal, changes_verdicts, ..Scenario::default() };
        assert_eq!(simulate(scenario).len(), 0);
        assert_eq!(simulate(Scenario { grows: true, refusals: false, ..scenario }).len(), 0);
    }
}

#[test]
fn batches_that_grow_are_written_exactly_once() {
    for (untouched, transactional) in [(false, false), (true, false), (true, true)] {
        assert_eq!(simulate(Scenario { grows: true, untouched, transactional, ..Scenario::default() }).len(), 0);
    }
}

#[test]
fn batches_that_grow_lose_nothing_with_the_journal_lost_or_verdicts_changed() {
    for (loses_journal, changes_verdicts) in [(true, false), (false, true)] {
        let duplicated = simulate(Scenario { grows: true, loses_journal, changes_verdicts, ..Scenario::default() });
        assert!(!duplicated.is_empty());
    }
}
