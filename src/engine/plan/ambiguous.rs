//! Decides on Protobuf values that could be any of several nested messages.
//!
//! Such a value passes only if the choice cannot expose anything: each other message gives the same result, or lacks
//! some of the value's fields and has nothing to hide.

use std::sync::Arc;

use arrow::array::ArrayRef;

use super::physical::Plan;
use crate::codec;
use crate::engine::context::{ExecContext, PipelineInfo};
use crate::engine::effects::{Columns, Root};
use crate::engine::errors::{OutOfMemory, Reason};
use crate::engine::input::{Group, undecided};
use crate::engine::output::{Output, Prefix};
use crate::engine::record::{Projected, Row};
use crate::framing::Part;
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Selector};

/// Rejects the rows of a group for which it matters whether they are one of its other candidates.
pub fn keep_agreed(
    context: &mut ExecContext,
    step: usize,
    group: &mut Group,
    plan_for: impl Fn(&[u32]) -> Result<Arc<Plan>, Reason>,
) -> Result<(), OutOfMemory> {
    let undecided = undecided(Part::Value, group);
    let own = Trial::run(context, plan_for(&group.indexes), group)?;
    for candidate in &group.candidates {
        let plan = plan_for(&candidate.indexes);
        let is_harmless = candidate.is_partial && plan.as_ref().is_ok_and(|plan| plan.hides_nothing);
        let other = Trial::run(context, plan, group)?;
        for row in &group.rows {
            let index = *row as usize;
            let waiting = [&own, &other].into_iter().find_map(|trial| trial.reasons[index].as_ref()?.lookup());
            let is_untouched = match other.reasons[index] {
                None => other.rows[index].record.value == context.rows[index].record.value,
                Some(Reason::Error(_)) => true,
                Some(_) => false,
            };
            if let Some(lookup) = waiting {
                context.reject(*row, step, Reason::Waiting(lookup.clone()));
            } else if !(is_harmless && is_untouched || own.agrees(&other, *row)) {
                context.reject(*row, step, undecided.clone());
            }
        }
    }
    context.narrow(&mut group.rows);
    Ok(())
}

/// Returns whether no step hides or replaces a column of this message.
pub fn hides_nothing(pipeline: &PipelineInfo, schema: &Arc<Schema>) -> bool {
    if pipeline.rules().is_some() {
        return false;
    }
    let mut selectors = Vec::new();
    for columns in pipeline.steps.iter().flat_map(|step| step.effects.changed()) {
        let (paths, tags) = match columns {
            Columns::Path(Root::Value, path) => (vec![path], Vec::new()),
            Columns::Tag(tag) => (Vec::new(), vec![tag]),
            Columns::AllBut(Root::Value, _) => return false,
            Columns::Path(..) | Columns::AllBut(..) => continue,
        };
        selectors.push(FieldSelector::new(Selector::Any { paths, tags, optional: true }));
    }
    let is_compiled = codec::scanner(schema, &mut selectors, pipeline.scan_options()).is_ok();
    is_compiled && selectors.iter().all(|selector| selector.selected.is_empty())
}

/// The result of running one plan on copies of the rows.
struct Trial<'a> {
    rows: Vec<Row<'a>>,
    /// For each row, why it was rejected.
    reasons: Vec<Option<Reason>>,
    projected: Projected,
    /// Whether the rows that pass get an id or a stream that no other plan gives them.
    is_distinct: bool,
}

impl<'a> Trial<'a> {
    fn run(context: &ExecContext<'_, 'a>, plan: Result<Arc<Plan>, Reason>, group: &Group) -> Result<Self, OutOfMemory> {
        let mut rows = context.rows.to_vec();
        let mut rejections = Vec::new();
        let mut selection = group.rows.clone();
        let mut copy = ExecContext::new(context.chain, context.index, context.scope, &mut rows, &mut rejections);
        let is_distinct = plan.as_ref().is_ok_and(|plan| {
            matches!(plan.output, Output::Values { prefix: Prefix::Derived { .. }, .. } | Output::Arrow(_))
        });
        match plan {
            // Running such an output would register a schema, or pack the rows.
            Ok(plan) if is_distinct => plan.run_steps(&mut copy, Some(group.named), &mut selection)?,
            Ok(plan) => plan.run(&mut copy, Some(group.named), &mut selection)?,
            Err(reason) => copy.reject_all(&selection, 0, &reason),
        }
        let projected = copy.projected.pop().unwrap_or_default();
        let mut reasons = vec![None; rows.len()];
        for rejection in rejections {
            reasons[rejection.row as usize] = Some(rejection.reason);
        }
        Ok(Self { rows, reasons, projected, is_distinct })
    }

    fn agrees(&self, other: &Self, row: u32) -> bool {
        let content = |trial: &Self| {
            let Row { record, timestamp, .. } = trial.rows[row as usize];
            let cells = |index| Vec::<ArrayRef>::from_iter(trial.projected.columns.iter().map(|it| it.slice(index, 1)));
            (record.key, record.value, record.headers, timestamp, trial.projected.index_of(row).map(cells))
        };
        match (&self.reasons[row as usize], &other.reasons[row as usize]) {
            (None, None) => !self.is_distinct && !other.is_distinct && content(self) == content(other),
            (Some(Reason::Diverted(topic)), Some(Reason::Diverted(same))) => {
                topic == same && content(self) == content(other)
            }
            (Some(Reason::Dropped), Some(Reason::Dropped)) | (Some(Reason::Error(_)), Some(Reason::Error(_))) => true,
            _ => false,
        }
    }
}
