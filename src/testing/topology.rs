//! The part of a driver that runs a topology.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use super::Error;
use super::catalog::MemoryCatalog;
use super::run::{Outcome, SentRecord, now_millis};
use crate::config::{Config, TopologyConfig};
use crate::document::suggest;
use crate::limits::Limits;
use crate::topology::driver::Driver;
use crate::topology::{Plan, Unplanned};

/// The number of slots, which is enough for rows to cross the shuffle.
const SLOTS: usize = 2;

pub struct TopologyRun {
    pub config: TopologyConfig,
    limits: Limits,
    /// The running topology, once its schemas are known.
    driver: Option<Driver>,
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
            driver: None,
            waiting: Vec::new(),
            crashes: None,
            has_ended: false,
        })
    }

    pub fn send(&mut self, sent: SentRecord) {
        self.waiting.push(sent);
    }

    /// Plans the topology and checks it against the latest schemas, as a real start does. Returns `None` while the
    /// registry is down.
    fn start(&self, schemas: &Arc<MemoryCatalog>) -> Result<Option<Driver>, Error> {
        let planned = Plan::new(&self.config, Default::default(), &**schemas, self.limits.max_nesting);
        let (Unplanned { problems, missing, questions }, plan) = match planned {
            Ok(plan) => (plan.check(&**schemas).0, Some(plan)),
            Err(unplanned) => (unplanned, None),
        };
        match plan {
            _ if !problems.is_empty() => Err(Error(problems.join("\n"))),
            _ if !questions.is_empty() => Ok(None),
            None => Err(Error(format!("{}; set `schema_file`", missing.join("; ")))),
            Some(plan) if !plan.registrations(&**schemas).is_empty() => Ok(None),
            Some(plan) => {
                let sources = plan.sources.len();
                let mut driver = Driver::new(plan, SLOTS, schemas.clone(), self.limits.max_decompressed, now_millis());
                // A source that has no rows yet holds windows open.
                driver.input.extend((0..sources).map(|source| ((source, 0), Vec::new())));
                Ok(Some(driver))
            }
        }
    }

    /// Runs the waiting records, and returns the outcome of all runs so far.
    pub fn run(&mut self, schemas: &Arc<MemoryCatalog>, unwritable: &BTreeSet<String>) -> Result<Outcome, Error> {
        if self.driver.is_none() {
            self.driver = self.start(schemas)?;
        }
        let Some(driver) = &mut self.driver else { return Ok(Outcome::default()) };
        for SentRecord { topic, partition, record, .. } in self.waiting.drain(..) {
            let source = driver.plan.sources.iter().position(|source| source.topic == topic).unwrap_or_default();
            driver.input.entry((source, partition as usize)).or_default().push(record);
        }
        driver.unwritable = unwritable.clone();
        driver.has_ended = self.has_ended;
        let stirred = self.crashes.as_mut().map_or(Ok(()), |rng| driver.stir(rng));
        let halt = stirred.and_then(|()| driver.settle()).err();
        if halt.is_some() {
            driver.crash_all();
        }

        let stalls = driver.stalls.iter().filter(|(_, stall)| !stall.is_waiting).map(|((source, partition), stall)| {
            let topic = &driver.plan.sources[*source].topic;
            format!("{}; partition {partition} of {topic} stalls at offset {}", stall.why, stall.row)
        });
        let errors = driver.left_out.iter().cloned().chain(stalls).chain(halt.map(|halt| halt.to_string())).collect();
        let mut outcome = Outcome { errors, ..Outcome::default() };
        for topic in self.config.output_topics().collect::<BTreeSet<_>>() {
            outcome.records.extend(driver.sent(topic).iter().map(|record| (topic.to_string(), record.clone())));
        }
        for node in &self.config.nodes {
            for counter in ["dropped", "late"] {
                let count = driver.count(&node.name, counter);
                if count > 0 {
                    outcome.notes.push(format!("{counter}: {count} row(s) at node {}", node.name));
                }
            }
        }
        Ok(outcome)
    }
}
