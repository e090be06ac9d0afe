//! The step `drop`.

use std::sync::Arc;

use super::common::kind::{ReadContext, StepKind};
use super::common::read::{allow_clear, hiding_keys, refuse_key_change, required_targets};
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::edit::{self, Removal};
use crate::engine::effects::{Effects, Hiding, MetadataPaths, Method, NamedTargets, Targets, paths};
use crate::engine::expr::PlanError;
use crate::engine::step::{Step, StepPlan, StepPlanner};

declare_table! {
    mod keys {
        /// Removes columns: a list of paths, or a table that picks them as a mask does.
        drop: Either(&[List(&Text), hiding_keys::TABLE]),
    }
}

pub const KIND: StepKind = StepKind { key: keys::drop, read };

#[derive(Debug)]
struct DropColumns(Hiding);

fn read(item: Item, context: &ReadContext) -> Option<Arc<dyn Step>> {
    let mut allowed = MetadataPaths::default();
    let targets = if item.is_table() {
        let table = item.table()?;
        allowed = allow_clear(&table);
        required_targets(&table, "drop")?
    } else {
        let (columns, metadata) = paths::columns(item)?;
        NamedTargets { columns, metadata, ..NamedTargets::default() }
    };
    refuse_key_change(context, &targets, "drop would merge different keys");
    let hiding = Hiding { targets: Targets::Named(targets), method: Method::Remove, allow_clear: Some(allowed) };
    Some(Arc::new(DropColumns(hiding)))
}

impl Step for DropColumns {
    fn effects(&self) -> Effects {
        Effects::hiding(self.0.clone())
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        edit::plan(planner, Removal)
    }
}
