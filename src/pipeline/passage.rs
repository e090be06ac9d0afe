//! A pipeline that a topology runs by itself, on rows that come from no batch.

use std::sync::Arc;

use typed_arena::Arena;

use super::chain::{Chain, RequestContext};
use super::describe::Description;
use super::hidden::leaks;
use super::project::{Projected, Projection};
use super::route::Pipeline;
use super::run::{Leaving, Row, Run};
use crate::config::PipelineConfig;
use crate::document::problem::ConfigError;
use crate::metrics::Metrics;
use crate::schema::Catalog;
use crate::schema::model::Schema;
use crate::wire::record::Headers;

/// What a topology sets at the two ends of a pipeline.
#[derive(Default)]
pub struct Ends {
    /// The schema of input in the format `Rows`.
    pub rows: Option<Arc<Schema>>,
    pub projection: Option<Projection>,
}

pub struct Passage(Chain);

/// What became of some rows, with a place for each.
pub struct Passed<'a> {
    pub rows: Vec<Row<'a>>,
    /// `None` for a row that came through.
    pub leavings: Vec<Option<Leaving>>,
    /// `None` also for a tombstone.
    pub projected: Vec<Option<Projected<'a>>>,
    /// The hidden values, for each column of each step in turn.
    pub hidden: Vec<u64>,
}

impl Passage {
    pub fn new(config: PipelineConfig, ends: Ends, topic: &str, max_nesting: usize) -> Result<Self, ConfigError> {
        // A topology counts by its nodes, so these series are never shown.
        let pipeline = Pipeline::new(config, ends, max_nesting, &Metrics::default())?;
        Ok(Self(Chain { pipelines: vec![Arc::new(pipeline)], ..Chain::empty(topic.into()) }))
    }

    pub fn config(&self) -> &PipelineConfig {
        &self.0.pipelines[0].config
    }

    pub fn describe(&self, catalog: &dyn Catalog) -> Description {
        self.0.pipelines[0].describe(&self.0.topic, catalog)
    }

    /// `None` if the work on the `alive` rows takes more than `room`.
    pub fn run<'a>(
        &self,
        catalog: &dyn Catalog,
        mut rows: Vec<Row<'a>>,
        alive: Vec<u32>,
        arena: &'a Arena<Vec<u8>>,
        room: usize,
    ) -> Option<Passed<'a>> {
        let (count, origin, mut left) = (rows.len(), RequestContext { catalog, client_id: b"", now: 0 }, Vec::new());
        let mut counts = self.0.hidden_counts([count]);
        let mut run = Run::new(&self.0, 0, origin, &mut rows, arena, room, &mut left);
        run.hidden_counts = Some(&mut counts);
        self.0.pipelines[0].run(&mut run, alive);
        // What a stateful node does not keep cannot leak.
        if let Some(projection) = self.0.pipelines[0].projection.as_ref().filter(|_| !run.hidden.is_empty()) {
            for row in run.rows.iter_mut() {
                row.record.headers = Headers::default();
                row.record.key = row.record.key.filter(|_| projection.keeps_key);
            }
        }
        leaks::reject_at_end(&mut run, |_| true);
        let found = (!run.is_cramped).then_some(run.projected)?;
        let (mut leavings, mut projected) = (Vec::from_iter((0..count).map(|_| None)), vec![None; count]);
        found.into_iter().for_each(|(row, found)| projected[row as usize] = Some(found));
        for leaving in left {
            let row = leaving.row as usize;
            leavings[row] = Some(leaving);
        }
        Some(Passed { rows, leavings, projected, hidden: counts.of_batch(0).to_vec() })
    }
}
