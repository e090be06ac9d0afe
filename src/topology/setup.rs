//! Gets a topology ready: its manifest, its plan and its topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tracing::debug;

use super::Shared;
use super::history::{self, History, MadeTopic, Note};
use super::log::Log;
use super::manifest::Manifest;
use super::names::Names;
use super::plan::{Plan, Types, Unplanned};
use super::registrations::Registrations;
use crate::config::TopologyConfig;
use crate::kafka;

const DEFAULT_MAX_SLOTS: i32 = 16;

/// A joined row, and the key beside it, can be larger than the record that it came from.
const LARGE_RECORDS: (&str, &str) = ("max.message.bytes", "16777216");

/// Owners delete what they have committed, and nothing else may.
pub const KEPT: [(&str, &str); 4] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1"), LARGE_RECORDS];

/// The active segment is never compacted, and a restore reads all of it.
const COMPACTED: [(&str, &str); 3] = [("cleanup.policy", "compact"), ("segment.bytes", "134217728"), LARGE_RECORDS];

const START_ANEW: &str = "run `weir reset`, or raise `version`, to start new state";

/// What a topology's slots share.
pub struct Setup {
    pub plan: Arc<Plan>,
    pub manifest: Manifest,
    pub names: Names,
    /// Of its input, sink and dead-letter topics, at the start.
    pub partitions: BTreeMap<String, i32>,
    /// How long the changelog keeps its tombstones.
    pub tombstones_last: Duration,
}

pub enum Prepared {
    Ready(Box<Setup>),
    /// This member's config differs from the state's.
    Conflict {
        slots: usize,
        why: String,
    },
}

pub fn prepare(shared: &Shared, config: &TopologyConfig, registrations: &Registrations) -> anyhow::Result<Prepared> {
    let (topics, names, mut partitions) = (&shared.topics, Names::of(config), BTreeMap::new());
    for topic in config.source_topics() {
        partitions.insert(
            topic.to_owned(),
            topics.partitions(topic)?.with_context(|| format!("the topic {topic} does not exist"))?,
        );
    }
    topics.ensure(&names.manifest, 1, &KEPT)?;
    // Looked up first: a member that makes it meanwhile has written the manifest before.
    let has_changelog = topics.partitions(&names.changelog)?.is_some();
    let log = Log::new(&shared.config, &config.prefix)?;
    let history = History::read(&log, &names.manifest)?;
    if let Some(why) = history.unfinished() {
        bail!(why);
    }
    let append = |note: Note| history::append(&shared.config, &names.manifest, &note);
    let manifest = match history.manifest {
        Some(_) if history.has_begun && topics.partitions(&names.changelog)?.is_none() => {
            bail!("{} is gone, and the state with it; {START_ANEW}", names.changelog)
        }
        Some(manifest) => manifest,
        None if has_changelog => bail!("{} is there, but its manifest is not; {START_ANEW}", names.changelog),
        None => {
            let widest = partitions.values().copied().max().unwrap_or(1).min(DEFAULT_MAX_SLOTS);
            let plan = plan(shared, config, None, registrations)?;
            let own = Manifest::new(config, config.slots.unwrap_or(widest as usize), partitions.clone(), &plan.types);
            history::append(&shared.config, &names.manifest, &own)?;
            // Another member may have been first.
            History::read(&log, &names.manifest)?.manifest.context("the manifest cannot be written")?
        }
    };
    if let Some(why) = manifest.conflict(config) {
        return Ok(Prepared::Conflict { slots: manifest.slots, why });
    }
    let (plan, slots) =
        (Arc::new(plan(shared, config, Some(manifest.types()?), registrations)?), manifest.slots as i32);
    let shuffle = plan.has_shuffle().then_some((&names.shuffle, &KEPT[..]));
    for (topic, settings) in [(&names.changelog, &COMPACTED[..])].into_iter().chain(shuffle) {
        if topics.ensure(topic, slots, settings)?.0 < slots {
            bail!("the topic {topic} has fewer partitions than there are slots");
        }
    }
    if !history.has_begun {
        append(Note::Begun(true))?;
    }
    for topic in config.output_topics() {
        let (count, is_made) = topics.ensure(topic, slots, &[LARGE_RECORDS])?;
        partitions.insert(topic.to_owned(), count);
        if is_made {
            append(Note::Topic(MadeTopic { name: topic.to_owned(), id: topic_id(shared, topic) }))?;
        }
    }
    let tombstones = topics.setting(&names.changelog, "delete.retention.ms").inspect_err(|cause| debug!("{cause:#}"));
    // If it is not known, no snapshot is trusted.
    let tombstones_last =
        Duration::from_millis(tombstones.ok().flatten().and_then(|text| text.parse().ok()).unwrap_or(0));
    Ok(Prepared::Ready(Box::new(Setup { plan, manifest, names, partitions, tombstones_last })))
}

/// Of a topic that has just been made, and that some brokers may not know yet.
fn topic_id(shared: &Shared, topic: &str) -> Option<String> {
    let ask = |tries: u32| {
        shared.pause(Duration::from_millis(200) * tries).then_some(())?;
        shared
            .runtime
            .block_on(kafka::topic_id(&shared.config.kafka, topic))
            .inspect_err(|cause| debug!("{cause:#}"))
            .ok()
    };
    (0..3).find_map(ask)?
}

/// It is held against the latest schemas, so that a mistake costs no record.
fn plan(
    shared: &Shared,
    config: &TopologyConfig,
    stored: Option<Types>,
    registrations: &Registrations,
) -> anyhow::Result<Plan> {
    loop {
        let planned =
            Plan::new(config, stored.clone().unwrap_or_default(), shared.catalog(), shared.config.limits.max_nesting);
        let Unplanned { problems, missing, questions } = match planned {
            Ok(plan) => match plan.check(shared.catalog()).0 {
                found if !found.problems.is_empty() || !found.questions.is_empty() => found,
                found => match plan.registrations(shared.catalog()) {
                    questions if questions.is_empty() => return Ok(plan),
                    questions => Unplanned { questions, ..found },
                },
            },
            Err(found) => found,
        };
        match problems.into_iter().next() {
            Some(problem) => bail!(problem),
            None if questions.is_empty() => bail!("the types of its state are not known yet: {}", missing.join("; ")),
            None if !registrations.ask(shared, &questions) => bail!("the schema registry has not answered"),
            None => {}
        }
    }
}
