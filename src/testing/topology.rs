//! The part of a driver that runs a topology.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use super::Error;
use super::catalog::Schemas;
use super::driver::{Outcome, Sent, now};
use crate::config::{Config, TopologyConfig};
use crate::document::suggest;
use crate::limits::Limits;
use crate::topology::driver::Driver;
use crate::topology::{Plan, Unplanned};

/// Enough for rows to cross the shuffle.
const SLOTS: usize = 2;

pub struct TopologyRun {
    pub config: TopologyConfig,
    limits: Limits,
    /// Once the schemas are known.
    driver: Option<Driver>,
    waiting: Vec<Sent>,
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
        let (config, limits) = (topology.clone(), config.limits);
        Ok(Self { config, limits, driver: None, waiting: Vec::new(), crashes: None, has_ended: false })
    }

    pub fn send(&mut self, sent: Sent) {
        self.waiting.push(sent);
    }

    /// As at a real start, it is held against the latest schemas. `None` while the registry does not answer.
    fn start(&self, schemas: &Arc<Schemas>) -> Result<Option<Driver>, Error> {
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
                let mut driver = Driver::new(plan, SLOTS, schemas.clone(), self.limits.max_decompressed, now());
                // A source that has no rows yet holds windows open.
                driver.input.extend((0..sources).map(|source| ((source, 0), Vec::new())));
                Ok(Some(driver))
            }
        }
    }

    /// Gives the outcome of all runs so far.
    pub fn run(&mut self, schemas: &Arc<Schemas>, unwritable: &BTreeSet<String>) -> Result<Outcome, Error> {
        if self.driver.is_none() {
            self.driver = self.start(schemas)?;
        }
        let Some(driver) = &mut self.driver else { return Ok(Outcome::default()) };
        for Sent { topic, partition, record, .. } in self.waiting.drain(..) {
            let source = driver.plan.sources.iter().position(|source| source.topic == topic).unwrap_or_default();
            driver.input.entry((source, partition as usize)).or_default().push(record);
        }
        (driver.unwritable, driver.has_ended) = (unwritable.clone(), self.has_ended);
        let stirred = self.crashes.as_mut().map_or(Ok(()), |rng| driver.stir(rng));
        let halt = stirred.and_then(|()| driver.settle()).inspect_err(|_| driver.crash_all()).err();

        let stalls = driver.stalls.iter().filter(|(_, stall)| !stall.is_waiting).map(|((source, partition), stall)| {
            let topic = &driver.plan.sources[*source].topic;
            format!("{}; partition {partition} of {topic} stalls at offset {}", stall.why, stall.row)
        });
        let errors = driver.left_out.iter().cloned().chain(stalls).chain(halt.map(|halt| halt.to_string())).collect();
        let topics: BTreeSet<_> = self.config.output_topics().collect();
        let records =
            topics.iter().flat_map(|topic| driver.sent(topic).iter().map(|sent| (topic.to_string(), sent.clone())));
        let counts = self.config.nodes.iter().flat_map(|node| ["dropped", "late"].map(|outcome| (&node.name, outcome)));
        let note = |(node, outcome): (&String, &str)| {
            let count = driver.count(node, outcome);
            (count > 0).then(|| format!("{outcome}: {count} row(s) at node {node}"))
        };
        Ok(Outcome { records: records.collect(), errors, notes: counts.filter_map(note).collect() })
    }
}
