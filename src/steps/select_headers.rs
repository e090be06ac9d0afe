//! The step `select_headers`.

use std::sync::Arc;

use super::common::kind::{ReadContext, StepKind};
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::effects::{Effects, HeaderPattern, Hiding, Method, Targets};
use crate::engine::errors::OutOfMemory;
use crate::engine::expr::PlanError;
use crate::engine::step::{PhysicalStep, Step, StepContext, StepPlan, StepPlanner};
use crate::wire::record::Headers;

declare_table! {
    mod keys {
        /// Keeps only the headers of these names or globs, and those that name a schema.
        select_headers: List(&Text),
    }
}

pub const KIND: StepKind = StepKind { key: keys::select_headers, read };

#[derive(Debug, Clone)]
struct SelectHeaders(Vec<HeaderPattern>);

/// An empty list keeps no header.
fn read(item: Item, _: &ReadContext) -> Option<Arc<dyn Step>> {
    let pattern = |item: Item| {
        let text = item.text()?;
        let name = text.strip_prefix("__headers.").unwrap_or(&text);
        let remedy = "write a header's name, or a glob such as \"trace*\"";
        HeaderPattern::parse(&text, name).map_or_else(|message| item.problem(message, remedy), Some)
    };
    let patterns: Vec<_> = item.one_or_many().into_iter().map(pattern).collect();
    Some(Arc::new(SelectHeaders(patterns.into_iter().collect::<Option<_>>()?)))
}

impl Step for SelectHeaders {
    fn effects(&self) -> Effects {
        Effects::hiding(Hiding {
            targets: Targets::AllHeadersBut(self.0.clone()),
            method: Method::Remove,
            allow_clear: None,
        })
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        planner.notes.removed.insert("(all but the selected headers)".to_owned());
        Ok(StepPlan::new(self.clone()))
    }
}

impl PhysicalStep for SelectHeaders {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let framing = context.exec.framing();
        let is_kept = |name: &[u8]| framing.names_schema(name) || self.0.iter().any(|pattern| pattern.matches(name));
        let mut encoded = Vec::new();
        let mut spans = Vec::new();
        for row in context.selection {
            let headers = context.exec.row(*row).record.headers;
            if !headers.iter().all(|(name, _)| is_kept(name)) {
                let start = encoded.len();
                Headers::encode(headers.iter().filter(|(name, _)| is_kept(name)), &mut encoded);
                spans.push((*row, start..encoded.len()));
            }
        }
        context.exec.replace_headers(encoded, spans);
        Ok(())
    }
}
