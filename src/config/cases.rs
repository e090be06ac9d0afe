//! `[[test]]`.

use super::document::Table;
use super::{PipelineConfig, TopologyConfig};

#[derive(Debug, Clone)]
pub struct Case;

pub(super) fn read_all(root: &Table, _: &[PipelineConfig], _: &[TopologyConfig]) -> Vec<Case> {
    root.unsupported(&["test"]);
    Vec::new()
}
