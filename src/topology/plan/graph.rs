//! The parts of a plan.

use std::collections::BTreeMap;

use arrow::datatypes::Fields;

use super::paths::Path;
use super::rows::JsonWriter;
use crate::config::StatefulConfig;
use crate::engine::Chain;
use crate::operators::api::{ColumnEncoder, StateTypes};

/// The types of the state, by the names of the stateful nodes.
pub type Types = BTreeMap<String, StateTypes>;

/// One topic of a source node.
pub struct Source {
    pub node: usize,
    pub topic: String,
    /// Gives each record its event time.
    pub clock: Option<Chain>,
    /// Does the work of the clock and of the first path in one scan.
    pub clocked_path: Option<Chain>,
    pub paths: Vec<PlannedPath>,
}

pub struct StatefulNode {
    pub node: usize,
    /// Its index among the stateful nodes by name, which the order of the config does not change.
    pub number: u16,
    pub config: StatefulConfig,
    /// The columns of the rows that it emits.
    pub columns: Fields,
    /// Writes the key columns of a row that it emits, unless the row has a record's own key.
    pub key_writer: Option<JsonWriter>,
    /// Writes a row that it emits, for a dead letter.
    pub row_writer: JsonWriter,
    /// Encodes the keys of the rows that come to it.
    pub key_encoder: ColumnEncoder,
    pub inputs: Vec<InputPlan>,
    pub paths: Vec<PlannedPath>,
}

/// The plan that makes a dead letter of a row on one side of a stateful node.
pub struct InputPlan {
    /// Encodes the row's values. It has no columns where the node keeps whole rows, which come encoded.
    pub value_encoder: ColumnEncoder,
    /// Writes what the node keeps of the row.
    pub writer: JsonWriter,
}

pub struct PlannedPath {
    pub path: Path,
    pub chain: Chain,
    /// The index among the stateful nodes of the one at its end. `None` for a path to a sink.
    pub target: Option<usize>,
    /// The writers of late rows, if the path ends at a node that writes those.
    pub late: Option<LateWriters>,
}

/// Makes readable records of the late rows of one path.
pub struct LateWriters {
    /// Runs the path's steps, and gives the record as it reaches the node. `None` if it would hold a hidden column.
    pub whole: Option<Chain>,
}
