//! The part of a driver that runs a topology.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use super::Error;
use super::catalog::MemoryCatalog;
use super::run::{Outcome, SentRecord};
use crate::clock;
use crate::config::{Config, TopologyConfig};
use crate::document::suggest;
use crate::engine::config::Environment;
use crate::limits::Limits;
use crate::topology::{Plan, Simulator};

/// The number of slots, which is enough for rows to cross the shuffle.
const SLOTS: usize = 2;

pub struct TopologyRun {
    pub config: TopologyConfig,
    limits: Limits,
    environment: Environment,
    /// The running topology, once its schemas are known.
    simulator: Option<Simulator>,
    waiting: Vec<SentRecord>,
    pub crashes: Option<Rng>,
    pub has_ended: bool,
}

impl TopologyRun {
    pub fn new(config: &Config, name: &str) -> Result<Self, Error> {
        let Some(topology) = config.topologies.iter().find(|topology| topology.name == name) else {
            let hint = suggest(name, config.topologies.iter().map(|topology| topology.name.as_str()));
            let hint = hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
            return Err(Error(format!("no topology is named `{name}`{hint}")));
        };
        Ok(Self {
            config: topology.clone(),
            limits: config.limits,
            environment: config.environment(),
            simulator: None,
            waiting: Vec::new(),
            crashes: None,
            has_ended: false,
        })
    }

    pub fn send(&mut self, sent: SentRecord) {
        self.waiting.push(sent);
    }

    pub fn has_waiting(&self) -> bool {
        let mut stalls = self.simulator.iter().flat_map(|simulator| simulator.stalls.values());
        !self.waiting.is_empty() || stalls.any(|stall| stall.is_waiting)
    }

    /// Plans the topology and checks it against the latest schemas, as a real start does. Returns `None` while the
    /// registry is down.
    fn start(&self, schemas: &Arc<MemoryCatalog>) -> Result<Option<Simulator>, Error> {
        let planned = Plan::new(&self.config, Default::default(), &**schemas, &self.environment);
        let (findings, plan) = match planned {
            Ok(plan) => (plan.check(&**schemas).0, Some(plan)),
            Err(findings) => (findings, None),
        };
        match plan {
            _ if !findings.problems.is_empty() => Err(Error(findings.problem_messages().join("\n"))),
            _ if !findings.lookups.is_empty() => Ok(None),
            None => Err(Error(format!("{}; set `schema_file`", findings.missing.join("; ")))),
            Some(plan) if !plan.registrations(&**schemas).is_empty() => Ok(None),
            Some(plan) => {
                let sources = plan.sources.len();
                let mut simulator =
                    Simulator::new(plan, SLOTS, schemas.clone(), self.limits.max_decompressed, clock::now());
                // A source that has no rows yet holds windows open.
                simulator.input.extend((0..sources).map(|source| ((source, 0), Vec::new())));
                Ok(Some(simulator))
            }
        }
    }

    /// Runs the waiting records, and returns the outcome of all runs so far.
    pub fn run(&mut self, schemas: &Arc<MemoryCatalog>, unwritable: &BTreeSet<String>) -> Result<Outcome, Error> {
        if self.simulator.is_none() {
            self.simulator = self.start(schemas)?;
        }
        let Some(simulator) = &mut self.simulator else { return Ok(Outcome::default()) };
        simulator.unwritable = unwritable.clone();
        let tables = self.config.nodes.iter().filter_map(|node| node.source().filter(|source| source.is_table));
        let fills_table = |sent: &SentRecord| tables.clone().any(|table| table.topics.contains(&sent.topic));
        let mut waiting = self.waiting.drain(..).peekable();
        // A stream's row finds the tables as the rows before it have left them, so the two take turns.
        let error = loop {
            let is_table_turn = waiting.peek().is_some_and(fills_table);
            while let Some(sent) = waiting.next_if(|sent| fills_table(sent) == is_table_turn) {
                let source = simulator.plan.sources.iter().position(|it| it.topic == sent.topic).unwrap_or_default();
                simulator.input.entry((source, sent.partition as usize)).or_default().push(sent.record);
            }
            let is_last = waiting.peek().is_none();
            simulator.has_ended |= self.has_ended && is_last;
            let shuffled = self.crashes.as_mut().map_or(Ok(()), |rng| simulator.run_randomly(rng));
            let error = shuffled.and_then(|()| simulator.run_to_end()).err();
            if error.is_some() {
                simulator.crash_all();
            }
            if is_last {
                break error;
            }
        };

        let stalls =
            simulator.stalls.iter().filter(|(_, stall)| !stall.is_waiting).map(|((source, partition), stall)| {
                let topic = &simulator.plan.sources[*source].topic;
                format!("{}; partition {partition} of {topic} stalls at offset {}", stall.why, stall.row)
            });
        let errors =
            simulator.bad_records.iter().cloned().chain(stalls).chain(error.map(|error| error.to_string())).collect();
        let mut outcome = Outcome { errors, ..Outcome::default() };
        for topic in self.config.output_topics().collect::<BTreeSet<_>>() {
            outcome.records.extend(simulator.sent(topic).iter().map(|record| (topic.to_string(), record.clone())));
        }
        for node in &self.config.nodes {
            for counter in ["dropped", "late"] {
                let count = simulator.count(&node.name, counter);
                if count > 0 {
                    outcome.notes.push(format!("{counter}: {count} row(s) at node {}", node.name));
                }
            }
        }
        Ok(outcome)
    }
}
