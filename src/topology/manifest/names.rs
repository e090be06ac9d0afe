//! The names of a topology's own topics, group, roles and files.

use std::path::PathBuf;

use crate::config::{Config, TopologyConfig};

pub struct Names {
    /// The prefix of one version of the topology. It is also the consumer group, and the group of the cuts.
    pub prefix: String,
    pub manifest: String,
    pub changelog: String,
    pub shuffle: String,
    pub cuts: String,
}

impl Names {
    pub fn of(config: &TopologyConfig) -> Self {
        Self::with_prefix(&config.prefix)
    }

    pub fn with_prefix(prefix: &str) -> Self {
        let [manifest, changelog, shuffle, cuts] = TopologyConfig::internal_topics(prefix);
        Self { prefix: prefix.to_owned(), manifest, changelog, shuffle, cuts }
    }

    /// Returns the names of the version of this topology whose manifest topic is `topic`, if it is one.
    pub fn of_manifest_topic(&self, topic: &str) -> Option<Self> {
        fn without_version(prefix: &str) -> &str {
            prefix.trim_end_matches(|each: char| each.is_ascii_digit())
        }
        let prefix = topic.strip_suffix("-manifest")?;
        let stem = without_version(prefix);
        (stem != prefix && stem == without_version(&self.prefix)).then(|| Self::with_prefix(prefix))
    }

    /// Returns the slots' transactional ids.
    pub fn roles(&self, slots: usize) -> Vec<String> {
        (0..slots).map(|slot| format!("{}-{slot}", self.prefix)).collect()
    }

    /// Returns the role that `weir cut`, `restore`, `reset` and `clean` hold, one at a time.
    pub fn command_role(&self) -> String {
        format!("{}-command", self.prefix)
    }

    /// Returns the folder of the local snapshots, and of the stores' own folders.
    pub fn snapshot_folder(&self, config: &Config) -> PathBuf {
        config.data_dir.join("state").join(&self.prefix)
    }
}
