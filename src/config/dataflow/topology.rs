//! A checked `[[topology]]`.

use std::time::Duration;

use super::{NodeConfig, Owner, Secret};
use crate::engine::effects::Columns;
use crate::engine::errors::OnError;

#[derive(Debug, Clone)]
pub struct TopologyConfig {
    pub name: String,
    /// Whether it stands in a policy file.
    pub is_policy: bool,
    /// The prefix of the names of the topology's topics, group and roles.
    pub prefix: String,
    pub slots: Option<usize>,
    pub on_error: OnError,
    pub dead_letter_topic: Option<String>,
    pub on_late: OnError,
    /// The topic for late rows, if any can be written.
    pub late_topic: Option<String>,
    pub dead_letter_raw: bool,
    pub allow_clear: Vec<Columns>,
    /// True if reading goes on from a partition's start when the next offset is gone.
    pub skips_gaps: bool,
    pub max_state: usize,
    pub state_cache: usize,
    pub commit_interval: Duration,
    pub retained_cuts: usize,
    /// The nodes in topological order: each comes after those that it reads.
    pub nodes: Vec<NodeConfig>,
}

impl TopologyConfig {
    /// The `max_state` of a topology that sets none.
    pub const NO_MAX_STATE: usize = usize::MAX / 4;

    /// Returns how many bytes of rows may wait in the state of joins for their slowest input.
    pub fn read_ahead_limit(&self) -> usize {
        // Less would slow a backlog down, as each pause lasts a commit or two.
        const LEAST: usize = 128 << 20;
        if self.max_state == Self::NO_MAX_STATE { (self.state_cache / 2).max(LEAST) } else { self.max_state / 2 }
    }

    /// Returns the manifest, changelog, shuffle and cuts topics of the version that has this prefix.
    pub fn internal_topics(prefix: &str) -> [String; 4] {
        ["manifest", "changelog", "shuffle", "cuts"].map(|part| format!("{prefix}-{part}"))
    }

    /// Returns whether the topology or one of its steps has `on_error = "dead-letter"`.
    pub fn has_dead_letter_policy(&self) -> bool {
        let policies = self.nodes.iter().flat_map(|node| &node.steps).map(|step| step.on_error);
        policies.chain([self.on_error]).any(|policy| policy == OnError::DeadLetter)
    }

    /// Returns the `dead_letter_topic`, if a record can ever go there.
    pub fn written_dead_letter_topic(&self) -> Option<&str> {
        self.dead_letter_topic.as_deref().filter(|_| self.has_dead_letter_policy())
    }

    pub fn source_topics(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(NodeConfig::source).flat_map(|source| &source.topics).map(String::as_str)
    }

    pub fn sink_topics(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(NodeConfig::sink).map(|sink| sink.topic.as_str())
    }

    /// Returns the topic for dead letters, or else the one for late rows.
    pub fn side_output_topic(&self) -> Option<&str> {
        self.dead_letter_topic.as_deref().or(self.late_topic.as_deref())
    }

    /// Returns the sink topics, and the topic for dead letters and late rows.
    pub fn output_topics(&self) -> impl Iterator<Item = &str> {
        self.sink_topics().chain(self.side_output_topic())
    }

    /// Returns whether records of the node `from` reach the node `to`.
    pub fn reaches(&self, from: usize, to: usize) -> bool {
        let mut is_reached = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            is_reached[index] = index == from || node.parents.iter().any(|parent| is_reached[*parent]);
        }
        is_reached[to]
    }

    /// Returns the columns that the steps of all nodes hide, replace or decrypt.
    pub fn secrets(&self) -> Vec<Secret<'_>> {
        self.nodes.iter().flat_map(|node| Secret::of_steps(Owner::Topology(&self.name), &node.steps)).collect()
    }
}
