//! Finds what a topology has left in Kafka, the registry and `data_dir`, and how much of that weir may delete.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};

use super::cuts::{Cuts, shown_time};
use super::session::Session;
use crate::config::{Config, NodeKind, TopologyConfig};
use crate::engine::config::SubjectNameStrategy;
use crate::kafka;
use crate::lease::{LeaseSnapshot, LeaseTombstones};
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::topology::Names;
use crate::topology::history::{CreatedTopic, History, RegisteredSchema};

/// How much of a topology a command deletes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The state of the version that the config has.
    State,
    /// The state of every version, and the output topics and subjects.
    All,
}

/// The parts of one version's state that exist.
pub struct Version {
    pub names: Names,
    /// The history, or `None` if there is no manifest topic.
    pub history: Option<History>,
    pub roles: Vec<String>,
    /// The state's topics, except for the manifest.
    pub topics: Vec<String>,
    pub cuts: Cuts,
    pub leases: LeaseTombstones,
    pub has_snapshots: bool,
}

#[derive(Default)]
pub struct Inventory {
    pub versions: Vec<Version>,
    pub outputs: Vec<String>,
    pub subjects: Vec<String>,
    /// Each thing that stays, and why.
    pub kept: Vec<String>,
    pub registry: Option<Registry>,
}

impl Version {
    /// Finds a version's state. It fails while a slot's lease is live.
    fn find(session: &Session, names: Names, survey: &LeaseSnapshot) -> Result<Self> {
        let history = session.history(&names)?;
        let slots = match history.as_ref().and_then(|history| history.manifest.as_ref()) {
            Some(manifest) => manifest.slots,
            None => session.admin.partition_count(&names.changelog)?.unwrap_or(0) as usize,
        };
        let roles = names.roles(slots);
        let live = roles.iter().filter_map(|role| Some((role, survey.owner(role)?)));
        if let Some((role, owner)) = live.max_by_key(|(_, owner)| owner.deadline) {
            let member = owner.member;
            let until = shown_time(owner.deadline);
            bail!(
                "the lease of {role} is live: {member} holds it until {until}; stop the topology on every member first"
            );
        }
        let mut topics = Vec::new();
        for topic in [&names.changelog, &names.shuffle, &names.cuts] {
            let is_input = session.config.topologies.iter().any(|any| any.source_topics().any(|read| read == topic));
            if is_input {
                bail!("{topic} belongs to the state, but a topology of this config reads it; remove that source first");
            }
            if session.admin.partition_count(topic)?.is_some() {
                topics.push(topic.clone());
            }
        }
        let cuts = Cuts::read(session, &names.prefix)?;
        let has_snapshots = names.snapshot_folder(session.config).exists();
        Ok(Self { leases: survey.tombstones(&roles), names, history, roles, topics, cuts, has_snapshots })
    }

    pub fn has_state(&self) -> bool {
        self.history.as_ref().is_some_and(|history| history.manifest.is_some() || history.is_removing)
            || !self.topics.is_empty()
            || !self.cuts.by_epoch.is_empty()
            || self.has_snapshots
    }
}

impl Inventory {
    pub fn take(session: &Session, scope: Scope) -> Result<Self> {
        let survey = session.survey()?;
        let mut inventory = Self::default();
        let mut versions = vec![Names::of(session.topology)];
        if scope == Scope::All {
            let all = session.admin.topic_names()?.into_iter().filter(|topic| *topic != session.names.manifest);
            versions.extend(all.filter_map(|topic| session.names.of_manifest_topic(&topic)));
        }
        for names in versions {
            let version = Version::find(session, names, &survey)?;
            if version.has_state() || scope == Scope::All && version.history.is_some() {
                inventory.versions.push(version);
            }
        }
        if scope == Scope::All {
            let histories = || inventory.versions.iter().filter_map(|version| version.history.as_ref());
            let topics: Vec<_> = histories().flat_map(|history| history.topics.clone()).collect();
            let schemas: Vec<_> = histories().flat_map(|history| history.schemas.clone()).collect();
            let mut in_use = topics_in_use(session.config, session.topology);
            let inputs =
                histories().flat_map(|history| &history.manifest).flat_map(|manifest| manifest.partitions.keys());
            in_use.extend(inputs.map(|topic| (topic.clone(), "a version of this topology reads it".to_owned())));
            inventory.classify_topics(session, &topics, &in_use)?;
            inventory.classify_subjects(session, &schemas, &in_use)?;
        }
        Ok(inventory)
    }

    /// Adds each output topic to those that are deleted or to those that are kept.
    fn classify_topics(
        &mut self,
        session: &Session,
        made: &[CreatedTopic],
        in_use: &BTreeMap<String, String>,
    ) -> Result<()> {
        let named = made.iter().map(|made| made.name.as_str()).chain(session.topology.output_topics());
        for topic in named.collect::<BTreeSet<_>>() {
            if session.admin.partition_count(topic)?.is_none() {
                continue;
            }
            let why = match in_use.get(topic) {
                Some(why) => why,
                None if made.iter().all(|made| made.name != topic) => "weir has no note of having created it",
                None if is_recreated(session, topic, made)? => "it has been made anew since weir created it",
                None => {
                    self.outputs.push(topic.to_owned());
                    continue;
                }
            };
            self.kept.push(format!("topic {topic}: {why}"));
        }
        Ok(())
    }

    /// Adds each subject to those that are deleted or to those that are kept.
    fn classify_subjects(
        &mut self,
        session: &Session,
        made: &[RegisteredSchema],
        in_use: &BTreeMap<String, String>,
    ) -> Result<()> {
        if made.is_empty() {
            return Ok(());
        }
        let config = session.config.registry.as_ref();
        let config = config.context("the topology has registered schemas, but the config names no registry")?;
        let registry = self.registry.insert(Registry::new(config, &Metrics::default())?);
        let keeps_output = !self.kept.is_empty();
        // An earlier version may have written a topic that neither the config nor a note names.
        let has_kept_topic = |subject: &str| -> Result<bool> {
            let topic = subject.strip_suffix("-key").unwrap_or(subject);
            Ok(self.outputs.iter().all(|output| output != topic) && session.admin.partition_count(topic)?.is_some())
        };
        for subject in made.iter().map(|made| &made.subject).collect::<BTreeSet<_>>() {
            let ids = tokio::runtime::Handle::current().block_on(registry.schema_ids(subject));
            let ids = ids.with_context(|| format!("cannot look up the subject {subject}"))?;
            let own = || made.iter().filter(|made| made.subject == *subject);
            let is_of_topic_in_use = in_use.keys().any(|topic| session.config.topic_subject(topic) == *subject);
            let why = if ids.is_empty() {
                continue;
            } else if !own().any(|made| made.is_first) {
                "it was there before weir registered a schema under it"
            } else if ids.iter().any(|id| own().all(|made| id.is_none_or(|id| made.id != id.into()))) {
                "it has a version that is not weir's"
            } else if is_of_topic_in_use || is_named_by_others(session, subject) {
                "others in this config use it"
            } else if config.glue.is_some() && (keeps_output || has_kept_topic(subject)?) {
                "a topic that stays may have its records, and Glue deletes schemas for good"
            } else {
                self.subjects.push(subject.clone());
                continue;
            };
            self.kept.push(format!("subject {subject}: {why}"));
        }
        Ok(())
    }
}

fn is_recreated(session: &Session, topic: &str, made: &[CreatedTopic]) -> Result<bool> {
    let ids = made.iter().filter(|made| made.name == topic).map(|made| made.id.as_ref());
    let Some(ids) = ids.collect::<Option<Vec<_>>>() else { return Ok(false) };
    let found = tokio::runtime::Handle::current().block_on(kafka::topic_id(&session.config.kafka, topic))?;
    Ok(found.is_some_and(|found| !ids.contains(&&found)))
}

/// Returns each topic that is an input, or that others write, with the reason in words.
fn topics_in_use(config: &Config, own: &TopologyConfig) -> BTreeMap<String, String> {
    let mut in_use = BTreeMap::new();
    for pipeline in &config.pipelines {
        let why = format!("pipeline {} writes to it", pipeline.name);
        in_use.extend(pipeline.side_topics().map(|topic| (topic.to_owned(), why.clone())));
    }
    for topology in &config.topologies {
        let written = topology.output_topics().filter(|_| topology.name != own.name).map(|topic| (topic, "writes to"));
        for (topic, verb) in written.chain(topology.source_topics().map(|topic| (topic, "reads"))) {
            in_use.insert(topic.to_owned(), format!("topology {} {verb} it", topology.name));
        }
    }
    in_use
}

fn is_named_by_others(session: &Session, subject: &str) -> bool {
    let others = session.config.topologies.iter().filter(|topology| topology.name != session.topology.name);
    let of_nodes = others.flat_map(|topology| &topology.nodes).filter_map(|node| match &node.kind {
        NodeKind::Source(source) => Some(&source.input.subject_strategy),
        NodeKind::Sink(sink) => Some(&sink.output.subject_strategy),
        _ => None,
    });
    let of_pipelines =
        session.config.pipelines.iter().flat_map(|each| [&each.input.subject_strategy, &each.output.subject_strategy]);
    of_nodes.chain(of_pipelines).any(|naming| matches!(naming, SubjectNameStrategy::Given(given) if given == subject))
}
