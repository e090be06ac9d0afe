//! A checked `[[table]]`.

use crate::engine::config::InputConfig;

/// The latest value of each key of a topic.
#[derive(Debug, Clone)]
pub struct TableConfig {
    pub name: String,
    /// Whether it stands in a policy file.
    pub is_policy: bool,
    pub topic: String,
    pub input: InputConfig,
}
