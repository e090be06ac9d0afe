//! The parts of a plan.

use std::collections::BTreeMap;

use arrow::datatypes::Fields;

use super::explode::Explosion;
use super::paths::Path;
use super::rows::{ComputedColumns, RowWriter};
use super::sink_key::KeyWriter;
use crate::config::StatefulConfig;
use crate::engine::Chain;
use crate::engine::errors::OnError;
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
    /// The columns of the rows that it gives. There are none where it passes on the bytes of records.
    pub columns: Fields,
    /// Computes those columns from the rows that it emits, if they differ.
    pub computed: Option<ComputedColumns>,
    /// Writes the key columns of a row that it emits, unless the row has a record's own key.
    pub key_writer: Option<RowWriter>,
    /// Writes a row that it emits, for a dead letter. The bytes of a record need none.
    pub row_writer: Option<RowWriter>,
    /// Encodes the keys of the rows that come to it.
    pub key_encoder: ColumnEncoder,
    pub inputs: Vec<InputPlan>,
    pub paths: Vec<PlannedPath>,
}

/// The plan that makes a dead letter of a row on one side of a stateful node.
pub struct InputPlan {
    /// Encodes the row's values. Where the node keeps all columns, they come encoded.
    pub value_encoder: ColumnEncoder,
    /// Writes what the node keeps of the row.
    pub writer: RowWriter,
}

pub struct PlannedPath {
    pub path: Path,
    /// The steps up to and with each `explode`.
    pub explosions: Vec<Explosion>,
    /// The remaining steps, and the output.
    pub chain: Chain,
    /// Whether the chain gives change events that have only the column `after`, which is the row.
    pub unwraps_events: bool,
    /// Writes the key, if the path ends at a sink that sets it.
    pub key: Option<KeyWriter>,
    /// The index among the stateful nodes of the one at its end. `None` for a path to a sink.
    pub target: Option<usize>,
    /// The writers of late rows, if the path ends at a node that writes those.
    pub late: Option<LateWriters>,
}

impl PlannedPath {
    /// Returns the index among the path's steps of the first that its `chain` runs.
    pub fn first_step(&self) -> usize {
        self.explosions.last().map_or(0, |explosion| explosion.step + 1)
    }

    /// Returns the policy for a row that is bad at a step, or behind the last.
    pub fn on_error_at(&self, step: usize) -> OnError {
        match self.explosions.iter().find(|explosion| step <= explosion.step) {
            Some(explosion) if step == explosion.step => explosion.on_error,
            Some(explosion) => explosion.chain.info.pipelines[0].on_error_at(step - explosion.first_step),
            None => self.chain.info.pipelines[0].on_error_at(step - self.first_step()),
        }
    }
}

/// Makes readable records of the late rows of one path.
pub struct LateWriters {
    /// Runs the path's steps, and gives the record as it reaches the node. `None` if it would hold a hidden column.
    pub whole: Option<Chain>,
}
