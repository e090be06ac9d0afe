//! The topics that weir writes for itself, and the pipelines whose globs may match them.

use std::collections::{BTreeMap, BTreeSet};

use super::{PipelineConfig, TopologyConfig};

/// The topics that weir writes for itself, which globs do not match as a rule.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct OwnTopics {
    /// Maps each topic to the names of the pipelines whose globs match it all the same.
    topics: BTreeMap<String, BTreeSet<String>>,
    /// Maps each view's empty topic to the topic that holds its records.
    views: BTreeMap<String, String>,
}

impl OwnTopics {
    /// Lists the topics of the pipelines and topologies, and the `internal` ones, such as those of leases and keys.
    pub fn new<'a>(
        pipelines: &[PipelineConfig],
        topologies: &[TopologyConfig],
        internal: impl Iterator<Item = &'a String>,
    ) -> Self {
        let mut topics: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        // A pipeline that writes dead letters itself would send them in a circle.
        let protective: Vec<_> = (pipelines.iter().enumerate())
            .filter(|(_, pipeline)| pipeline.withholds_data() && pipeline.written_dead_letter_topic().is_none())
            .collect();
        for (writer_index, writer) in pipelines.iter().enumerate() {
            let Some(topic) = writer.written_dead_letter_topic() else { continue };
            let matching = topics.entry(topic.to_owned()).or_default();
            for (index, other) in &protective {
                let has_run_before =
                    *index < writer_index && other.direction == writer.direction && other.shares_topics_with(writer);
                if !writer.dead_letter_raw && !has_run_before {
                    matching.insert(other.name.clone());
                }
            }
        }
        for writer in topologies {
            let Some(topic) = writer.written_dead_letter_topic() else { continue };
            let matching = topics.entry(topic.to_owned()).or_default();
            if !writer.dead_letter_raw {
                matching.extend(protective.iter().map(|(_, other)| other.name.clone()));
            }
        }
        // No glob matches the remaining topics, even if dead letters go there too.
        for topology in topologies {
            for topic in TopologyConfig::internal_topics(&topology.prefix) {
                topics.insert(topic, BTreeSet::new());
            }
            if let (None, Some(topic)) = (&topology.dead_letter_topic, &topology.late_topic) {
                topics.insert(topic.clone(), BTreeSet::new());
            }
        }
        topics.extend(internal.map(|topic| (topic.clone(), BTreeSet::new())));
        let view = |pipeline: &PipelineConfig| Some((pipeline.name.clone(), pipeline.view.as_ref()?.topic.clone()));
        Self { topics, views: pipelines.iter().filter_map(view).collect() }
    }

    /// Lets the policy's globs match every topic that they would match with no other file. Otherwise an including
    /// file could exempt a topic by naming it as that of its dead letters, keys or leases.
    pub fn open_to_policy(
        &mut self,
        pipelines: &[PipelineConfig],
        topologies: &[TopologyConfig],
        internal: &[&String],
    ) {
        let pipelines: Vec<_> = pipelines.iter().filter(|pipeline| pipeline.is_policy).cloned().collect();
        let topologies: Vec<_> = topologies.iter().filter(|topology| topology.is_policy).cloned().collect();
        let alone = Self::new(&pipelines, &topologies, internal.iter().copied());
        for (topic, matching) in &mut self.topics {
            let names = pipelines.iter().map(|pipeline| &pipeline.name);
            matching.extend(names.filter(|name| alone.is_open_to_globs_of(name, topic)).cloned());
        }
    }

    /// Returns the topic that holds a view's records, if this is the name of a view.
    pub fn topic_of_view(&self, name: &str) -> Option<&str> {
        self.views.get(name).map(String::as_str)
    }

    /// Returns whether the globs of a pipeline may match a topic.
    pub(super) fn is_open_to_globs_of(&self, pipeline: &str, topic: &str) -> bool {
        !topic.starts_with("__") && self.topics.get(topic).is_none_or(|matching| matching.contains(pipeline))
    }
}
