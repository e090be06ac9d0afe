//! The step `explode`. A pipeline has one row for each record, so a topology runs it between two pipelines.

use std::sync::Arc;

use super::common::kind::{ReadContext, StepKind};
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::effects::{Drops, Effects, Writes};
use crate::engine::expr::PlanError;
use crate::engine::step::{Step, StepPlan, StepPlanner};

declare_table! {
    mod keys {
        /// In a topology: gives a row for each item of the list at this path. The item takes the list's place.
        explode: Text,
    }
}

pub const KIND: StepKind = StepKind { key: keys::explode, read };

pub const ONLY_IN_TOPOLOGIES: &str = "only a topology can explode, as a record in flight has one offset";

#[derive(Debug)]
struct Explode(Vec<String>);

fn read(item: Item, _: &ReadContext) -> Option<Arc<dyn Step>> {
    let text = item.text()?;
    let path: Vec<_> = text.split('.').map(str::to_owned).collect();
    if path.iter().any(|name| name.is_empty() || name.contains(['*', '(', '['])) {
        return item
            .problem(format!("`{text}` is not the path of one column"), "compute the list with with_columns first");
    }
    Some(Arc::new(Explode(path)))
}

impl Step for Explode {
    fn effects(&self) -> Effects {
        Effects { drops: Drops::Exploded(self.0.clone()), ..Effects::writing(Writes::Nothing) }
    }

    fn plan(&self, _: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        Err(ONLY_IN_TOPOLOGIES.to_owned().into())
    }
}
