//! Which topics and clients a pipeline runs for.

use std::collections::{BTreeMap, BTreeSet};

use super::{Direction, PipelineConfig, TopologyConfig};
use crate::glob::Glob;

/// The topics that weir writes for itself, which globs pass by.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct OwnTopics {
    /// Each with the pipelines whose globs match it all the same.
    topics: BTreeMap<String, BTreeSet<String>>,
}

impl OwnTopics {
    pub(super) fn new(pipelines: &[PipelineConfig], topologies: &[TopologyConfig], lease_topic: &str) -> Self {
        let mut topics: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        // One that writes dead letters itself would send them in a circle.
        let protective: Vec<_> = (pipelines.iter().enumerate())
            .filter(|(_, pipeline)| pipeline.withholds_data() && pipeline.written_dead_letter_topic().is_none())
            .collect();
        for (index, writer) in pipelines.iter().enumerate() {
            let Some(topic) = writer.written_dead_letter_topic() else { continue };
            let has_run_before = |earlier: usize, other: &PipelineConfig| {
                earlier < index && other.direction == writer.direction && !other.common_topics(writer).is_empty()
            };
            let matching =
                protective.iter().filter(|(at, other)| !writer.dead_letter_raw && !has_run_before(*at, other));
            topics.entry(topic.to_owned()).or_default().extend(matching.map(|(_, other)| other.name.clone()));
        }
        for writer in topologies {
            let Some(topic) = writer.written_dead_letter_topic() else { continue };
            let matching = protective.iter().filter(|_| !writer.dead_letter_raw);
            topics.entry(topic.to_owned()).or_default().extend(matching.map(|(_, other)| other.name.clone()));
        }
        let internal = topologies.iter().flat_map(|topology| TopologyConfig::internal_topics(&topology.prefix));
        let late = topologies.iter().filter(|topology| topology.dead_letter_topic.is_none());
        let internal = internal.chain(late.filter_map(|topology| topology.late_topic.clone()));
        topics.extend(internal.chain([lease_topic.to_owned()]).map(|topic| (topic, BTreeSet::new())));
        Self { topics }
    }

    fn admit_globs_of(&self, pipeline: &str, topic: &str) -> bool {
        !topic.starts_with("__") && self.topics.get(topic).is_none_or(|matching| matching.contains(pipeline))
    }
}

impl PipelineConfig {
    pub fn has_topic(&self, topic: &str, own: &OwnTopics) -> bool {
        self.topics.iter().any(|glob| glob.matches(topic) && (glob.is_name() || own.admit_globs_of(&self.name, topic)))
    }

    pub fn topic_names(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().filter(|glob| glob.is_name()).map(|glob| glob.text.as_str())
    }

    /// Typical names of the topics that it shares with another pipeline.
    pub(super) fn common_topics(&self, other: &Self) -> Vec<String> {
        let with_each = |own: &Glob| Vec::from_iter(other.topics.iter().flat_map(|glob| own.common_samples(glob)));
        self.topics.iter().flat_map(with_each).collect()
    }

    pub(super) fn principal_globs(&self) -> impl Iterator<Item = &Glob> {
        self.principals.iter().flatten().chain(&self.except_principals)
    }

    pub fn has_listener(&self, listener: &str) -> bool {
        self.listeners.as_ref().is_none_or(|names| names.iter().any(|name| name == listener))
    }

    /// A client whose principal is not known is never excepted, and gets every pipeline that may hide something.
    pub fn has_principal(&self, principal: Option<&str>) -> bool {
        let Some(principal) = principal else { return self.principals.is_none() || self.may_hide() };
        let is_listed = |globs: &Vec<Glob>| globs.iter().any(|glob| glob.matches(principal));
        self.principals.as_ref().is_none_or(is_listed) && !is_listed(&self.except_principals)
    }

    /// Whether it is certain to keep columns, or some readers' records, from someone.
    fn withholds_data(&self) -> bool {
        let picks_readers = self.principals.is_some()
            || !self.except_principals.is_empty()
            || self.steps.iter().flat_map(|step| step.effects.inputs()).any(|input| input.to_string() == "__principal");
        let filters_by_reader = self.direction == Direction::Fetch && picks_readers && self.can_drop();
        !self.observe && (filters_by_reader || super::hiding::hides_columns(self))
    }
}
