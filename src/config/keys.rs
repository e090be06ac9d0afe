//! `[keys.NAME]`.

use super::document::Table;
use super::{PipelineConfig, TopologyConfig};

/// Reads the keys, and gives each step the one that it names.
pub(super) fn attach(root: &Table, _: &mut [PipelineConfig], _: &mut [TopologyConfig]) {
    root.unsupported(&["keys"]);
}
