//! Prepares a topology: its manifest, its plan and its topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tracing::debug;

use super::member::Member;
use crate::config::TopologyConfig;
use crate::kafka::{self, PartitionReader};
use crate::topology::manifest::history::{self, CreatedTopic, History, Note};
use crate::topology::manifest::{Manifest, Names, Registrations};
use crate::topology::plan::{Findings, Plan, Types};

const DEFAULT_MAX_SLOTS: i32 = 16;

/// A joined row, and the key beside it, can be larger than the record that it came from.
const LARGE_RECORDS: (&str, &str) = ("max.message.bytes", "16777216");

/// The settings of a topic that Kafka never trims. Owners delete what they have committed, and nothing else may.
pub const RETAINED_TOPIC_SETTINGS: [(&str, &str); 4] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1"), LARGE_RECORDS];

/// The changelog's settings. Segments are small, as the active one is never compacted, and a restore reads all of it.
const COMPACTED: [(&str, &str); 3] = [("cleanup.policy", "compact"), ("segment.bytes", "134217728"), LARGE_RECORDS];

const START_ANEW: &str = "run `weir reset`, or raise `version`, to start new state";

/// A prepared topology.
pub struct Setup {
    pub plan: Arc<Plan>,
    pub manifest: Manifest,
    pub names: Names,
    /// The partition counts of its source, sink and dead-letter topics, at the start.
    pub partitions: BTreeMap<String, i32>,
    /// The time for which the changelog keeps its tombstones.
    pub tombstone_retention: Duration,
}

impl Setup {
    /// Returns the partition counts of the topics that the slots read: the sources and the shuffle.
    pub fn input_partition_counts(&self) -> BTreeMap<String, i32> {
        let sources = self.plan.config.source_topics();
        let mut counts: BTreeMap<_, _> = sources.map(|topic| (topic.to_owned(), self.partitions[topic])).collect();
        if self.plan.has_shuffle() {
            counts.insert(self.names.shuffle.clone(), self.manifest.slots as i32);
        }
        counts
    }
}

pub enum Prepared {
    Ready(Box<Setup>),
    /// This member's config differs from the state's.
    Conflict {
        slots: usize,
        reason: String,
    },
}

pub fn prepare(member: &Member, config: &TopologyConfig, registrations: &Registrations) -> anyhow::Result<Prepared> {
    let admin = &member.admin;
    let names = Names::of(config);
    let mut partitions = BTreeMap::new();
    for topic in config.source_topics() {
        let count = admin.partition_count(topic)?.with_context(|| format!("the topic {topic} does not exist"))?;
        partitions.insert(topic.to_owned(), count);
    }
    admin.ensure_topic(&names.manifest, 1, &RETAINED_TOPIC_SETTINGS)?;
    // The changelog is looked up first: a member that creates it meanwhile has written the manifest before.
    let has_changelog = admin.partition_count(&names.changelog)?.is_some();
    let log = PartitionReader::new(&member.config, &config.prefix)?;
    let history = History::read(&log, &names.manifest)?;
    if let Some(reason) = history.unfinished() {
        bail!(reason);
    }
    let append = |note: Note| history::append(&member.config, &names.manifest, &note);
    let manifest = match history.manifest {
        Some(_) if history.has_begun && admin.partition_count(&names.changelog)?.is_none() => {
            bail!("{} is gone, and the state with it; {START_ANEW}", names.changelog)
        }
        Some(manifest) => manifest,
        None if has_changelog => bail!("{} is there, but its manifest is not; {START_ANEW}", names.changelog),
        None => {
            let widest = partitions.values().copied().max().unwrap_or(1).min(DEFAULT_MAX_SLOTS);
            let plan = plan(member, config, None, registrations)?;
            let own = Manifest::new(config, config.slots.unwrap_or(widest as usize), partitions.clone(), &plan.types);
            history::append(&member.config, &names.manifest, &own)?;
            // Another member may have been first.
            History::read(&log, &names.manifest)?.manifest.context("the manifest cannot be written")?
        }
    };
    if let Some(reason) = manifest.conflict(config) {
        return Ok(Prepared::Conflict { slots: manifest.slots, reason });
    }
    let plan = Arc::new(plan(member, config, Some(manifest.types()?), registrations)?);
    let slots = manifest.slots as i32;
    let shuffle = plan.has_shuffle().then_some((&names.shuffle, &RETAINED_TOPIC_SETTINGS[..]));
    for (topic, settings) in [(&names.changelog, &COMPACTED[..])].into_iter().chain(shuffle) {
        let (count, _) = admin.ensure_topic(topic, slots, settings)?;
        if count < slots {
            bail!("the topic {topic} has fewer partitions than there are slots");
        }
    }
    if !history.has_begun {
        append(Note::Begun(true))?;
    }
    for topic in config.output_topics() {
        let (count, is_created) = admin.ensure_topic(topic, slots, &[LARGE_RECORDS])?;
        partitions.insert(topic.to_owned(), count);
        if is_created {
            append(Note::Topic(CreatedTopic { name: topic.to_owned(), id: topic_id(member, topic) }))?;
        }
    }
    let retention =
        admin.topic_setting(&names.changelog, "delete.retention.ms").inspect_err(|cause| debug!("{cause:#}"));
    // If it is not known, no snapshot is trusted.
    let retention_ms = retention.ok().flatten().and_then(|text| text.parse().ok()).unwrap_or(0);
    let tombstone_retention = Duration::from_millis(retention_ms);
    Ok(Prepared::Ready(Box::new(Setup { plan, manifest, names, partitions, tombstone_retention })))
}

/// Returns the id of a topic that has just been created, and that some brokers may not know yet.
fn topic_id(member: &Member, topic: &str) -> Option<String> {
    for attempt in 0..3 {
        if !member.sleep(Duration::from_millis(200) * attempt) {
            break;
        }
        match member.tokio.block_on(kafka::topic_id(&member.config.kafka, topic)) {
            Ok(id) => return id,
            Err(cause) => debug!("{cause:#}"),
        }
    }
    None
}

/// Plans the topology and checks it against the latest schemas, so that a mistake costs no record.
fn plan(
    member: &Member,
    config: &TopologyConfig,
    stored: Option<Types>,
    registrations: &Registrations,
) -> anyhow::Result<Plan> {
    loop {
        let planned =
            Plan::new(config, stored.clone().unwrap_or_default(), member.catalog(), &member.config.environment());
        let Findings { problems, missing, lookups } = match planned {
            Ok(plan) => match plan.check(member.catalog()).0 {
                found if !found.problems.is_empty() || !found.lookups.is_empty() => found,
                found => match plan.registrations(member.catalog()) {
                    lookups if lookups.is_empty() => return Ok(plan),
                    lookups => Findings { lookups, ..found },
                },
            },
            Err(found) => found,
        };
        match problems.into_iter().next() {
            Some(problem) => bail!(problem.message),
            None if lookups.is_empty() => bail!("the types of its state are not known yet: {}", missing.join("; ")),
            None if !member.resolve(registrations, &lookups) => bail!("the schema registry has not answered"),
            None => {}
        }
    }
}
