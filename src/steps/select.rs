//! The step `select`.

use std::sync::Arc;

use super::common::kind::{ReadContext, StepKind};
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::edit::{self, Removal};
use crate::engine::effects::{Effects, Hiding, Method, Targets, paths};
use crate::engine::expr::{Binder, PlanError, missing};
use crate::engine::step::{Step, StepPlan, StepPlanner};
use crate::path::Pattern;
use crate::schema::derive;
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Selector};

declare_table! {
    mod keys {
        /// Keeps only the columns that these paths name.
        select: List(&Text),
    }
}

pub const KIND: StepKind = StepKind { key: keys::select, read };

#[derive(Debug)]
struct Select(Vec<Pattern>);

fn read(item: Item, _: &ReadContext) -> Option<Arc<dyn Step>> {
    Some(Arc::new(Select(item.list(paths::value_path)?)))
}

impl Step for Select {
    fn effects(&self) -> Effects {
        Effects::hiding(Hiding { targets: Targets::AllBut(self.0.clone()), method: Method::Remove, allow_clear: None })
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let selector = Selector::Unselected(self.with_former_paths(&planner.binder)?);
        edit::plan_value(planner, Arc::new(Removal), selector, "(all but the selected)".to_owned())
    }
}

impl Select {
    /// Returns the paths, and the names under which an older record has them. Such a record may also lack a column;
    /// one that the latest schema lacks too is a typo.
    fn with_former_paths(&self, binder: &Binder) -> Result<Vec<Pattern>, PlanError> {
        let writer = binder.writer()?;
        let kept = binder.scope.kept(writer, &self.0);
        let unmatched = |schema: &Schema| {
            let mut selector = FieldSelector::new(Selector::Unselected(kept.clone()));
            derive::without(schema, &mut selector).map(|_| selector.unmatched().map(str::to_owned).collect::<Vec<_>>())
        };
        let mut all = kept.clone();
        for text in unmatched(writer)? {
            let path: Vec<_> = text.split('.').map(str::to_owned).collect();
            let by_alias = writer.resolve(&path);
            if by_alias.len() == path.len() {
                all.push(Pattern::literal(&Vec::from_iter(by_alias.iter().map(|level| level[0].name.clone()))));
                continue;
            }
            binder.refuse_removed(&path)?;
            if binder.latest()?.map(unmatched).transpose()?.is_none_or(|in_latest| in_latest.contains(&text)) {
                return Err(missing(writer, &path).into());
            }
            all.extend(binder.former_path(&path)?.map(|former| Pattern::literal(&former)));
        }
        Ok(all)
    }
}
