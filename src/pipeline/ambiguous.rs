//! Protobuf records whose message indexes could name several messages.
//!
//! Serializers differ on whether a map's entry counts among the nested messages, and the record does not say
//! which wrote it. Such a record passes only if the choice cannot expose anything: each other message is ruled
//! out by the record's bytes, or gives the same result, or lacks some of its fields and has nothing to hide.

use std::sync::Arc;

use smallvec::SmallVec;

use super::group::{self, Group, Part, sort};
use super::outcome::{ErrorClass, Exit};
use super::output::{Frame, Output};
use super::plan::Plan;
use super::project::Projected;
use super::run::{Row, Run};
use crate::codec::framing::Indexes;
use crate::codec::protobuf::{Fit, fit};
use crate::codec::{self, ScanOptions};
use crate::config::PipelineConfig;
use crate::config::columns::{Columns, Root};
use crate::schema::model::Schema;
use crate::schema::protobuf::File;
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Registered, SchemaRef};

/// Another message that some values may be.
pub struct Rival {
    indexes: Indexes,
    /// It lacks some of their fields, and the group's own message has them all.
    is_partial: bool,
}

/// Splits rows that have the same indexes by the messages that they can be.
pub fn split(run: &mut Run, step: usize, part: Part, file: &File, group: Group) -> SmallVec<[Group; 1]> {
    let Group { named, writer, indexes, rows, .. } = group;
    let mut candidates = match file.candidates(&indexes) {
        Ok(candidates) => candidates,
        Err(why) => {
            run.leave_all(&rows, step, &Exit::bad(ErrorClass::Schema, format!("schema {named} cannot be used: {why}")));
            return SmallVec::new();
        }
    };
    if candidates.len() == 1 {
        return [Group { named, writer, indexes: candidates.remove(0), rivals: Vec::new(), rows }].into();
    }
    let max_nesting = run.pipeline().max_nesting;
    let fitting = |row: u32| {
        let (_, datum) = part.framed(&run.rows[row as usize]).and_then(|framed| framed.message()).ok()?;
        let fit_of =
            |indexes: &Indexes| file.message(indexes).map_or(Fit::Partial, |schema| fit(&schema, datum, max_nesting));
        let mut fitting: SmallVec<[(Fit, usize); 4]> = candidates.iter().map(fit_of).zip(0..).collect();
        fitting.retain(|(fit, _)| *fit != Fit::Impossible);
        fitting.sort_unstable();
        Some(fitting)
    };
    let mut groups = SmallVec::new();
    for (fitting, rows) in sort(&rows, fitting) {
        let Some(((best, index), others)) = fitting.split_first() else {
            let names = names(&writer, &candidates);
            run.leave_all(&rows, step, &Exit::bad(ErrorClass::Decode, format!("it does not decode as {names}")));
            continue;
        };
        let rival =
            |(fit, index): &(Fit, usize)| Rival { indexes: candidates[*index].clone(), is_partial: fit != best };
        let rivals = others.iter().map(rival).collect();
        let group = Group { named, writer: writer.clone(), indexes: candidates[*index].clone(), rivals, rows };
        if matches!(part, Part::Key) && !group.rivals.is_empty() {
            run.leave_all(&group.rows, step, &undecided("key", &group));
        } else {
            groups.push(group);
        }
    }
    groups
}

/// Rejects the rows of a group for which it matters whether they are of a rival message.
pub fn keep_agreed(
    run: &mut Run,
    step: usize,
    group: &mut Group,
    plan_for: impl Fn(&[u32]) -> Result<Arc<Plan>, Exit>,
) {
    let undecided = undecided("value", group);
    let own = Trial::of(run, plan_for(&group.indexes), group.named, &group.rows);
    for rival in &group.rivals {
        let plan = plan_for(&rival.indexes);
        let is_harmless = rival.is_partial && plan.as_ref().is_ok_and(|plan| plan.hides_nothing);
        let other = Trial::of(run, plan, group.named, &group.rows);
        for row in &group.rows {
            let index = *row as usize;
            let waiting = [&own, &other].into_iter().find_map(|trial| trial.exits[index].as_ref()?.question());
            let is_untouched = match other.exits[index] {
                None => other.rows[index].record.value == run.rows[index].record.value,
                Some(Exit::Bad(_)) => true,
                Some(_) => false,
            };
            if let Some(question) = waiting {
                run.leave(*row, step, Exit::Waiting(question.clone()));
            } else if !(is_harmless && is_untouched || own.agrees(&other, index)) {
                run.leave(*row, step, undecided.clone());
            }
        }
    }
    run.forget_gone(&mut group.rows);
}

/// Whether no step hides or replaces a column of this message.
pub fn hides_nothing(config: &PipelineConfig, schema: &Arc<Schema>, max_nesting: usize) -> bool {
    let mut probes = Vec::new();
    for columns in config.steps.iter().flat_map(|step| step.action.effects().changed()) {
        let (paths, tags) = match columns {
            Columns::Path(Root::Value, path) => (vec![path], Vec::new()),
            Columns::Tag(tag) => (Vec::new(), vec![tag]),
            Columns::AllBut(Root::Value, _) => return false,
            Columns::Path(..) | Columns::AllBut(..) => continue,
        };
        probes.push(FieldSelector::new(Selector::Any { paths, tags, optional: true }));
    }
    let is_compiled = codec::scanner(schema, &mut probes, ScanOptions { validates: false, max_nesting }).is_ok();
    is_compiled && probes.iter().all(|probe| probe.selected.is_empty())
}

/// What one plan does to copies of the rows.
struct Trial<'a> {
    rows: Vec<Row<'a>>,
    exits: Vec<Option<Exit>>,
    projected: Vec<Option<Projected<'a>>>,
    /// Whether the rows that pass get an id or a place that no other plan gives them.
    is_distinct: bool,
}

impl<'a> Trial<'a> {
    fn of(run: &mut Run<'_, 'a>, plan: Result<Arc<Plan>, Exit>, named: SchemaRef, alive: &[u32]) -> Self {
        let mut rows = run.rows.to_vec();
        let mut leavings = Vec::new();
        let mut alive = alive.to_vec();
        let mut is_distinct = false;
        let mut copy = Run::new(run.chain, run.index, run.origin, &mut rows, run.arena, run.room, &mut leavings);
        match plan {
            Ok(plan) => {
                // Running such an output would register a schema, or pack the rows.
                is_distinct =
                    matches!(plan.output, Output::Values { frame: Frame::Derived { .. }, .. } | Output::Arrow(_));
                if is_distinct {
                    plan.run_steps(&mut copy, Some(named), &mut alive);
                } else {
                    plan.run(&mut copy, Some(named), &mut alive);
                }
            }
            Err(exit) => copy.leave_all(&alive, 0, &exit),
        }
        run.is_cramped |= copy.is_cramped;
        let mut projected = vec![None; run.rows.len()];
        for (row, values) in copy.projected {
            projected[row as usize] = Some(values);
        }
        let mut exits = vec![None; rows.len()];
        for leaving in leavings {
            exits[leaving.row as usize] = Some(leaving.exit);
        }
        Self { rows, exits, projected, is_distinct }
    }

    fn agrees(&self, other: &Self, row: usize) -> bool {
        let content = |trial: &Self| {
            let Row { record, timestamp, .. } = trial.rows[row];
            let projected = trial.projected[row].map(|projected| (projected.key, projected.values));
            (record.key, record.value, record.headers, timestamp, projected)
        };
        match (&self.exits[row], &other.exits[row]) {
            (None, None) => !self.is_distinct && !other.is_distinct && content(self) == content(other),
            (Some(Exit::Diverted(topic)), Some(Exit::Diverted(same))) => {
                topic == same && content(self) == content(other)
            }
            (Some(Exit::Dropped), Some(Exit::Dropped)) | (Some(Exit::Bad(_)), Some(Exit::Bad(_))) => true,
            _ => false,
        }
    }
}

fn undecided(part: &str, group: &Group) -> Exit {
    let mut messages: Vec<_> = group.rivals.iter().map(|rival| rival.indexes.clone()).collect();
    messages.push(group.indexes.clone());
    messages.sort_unstable();
    let message = format!(
        "the {part} may be {}, as serializers differ on whether a map counts in a message index; \
         declare these messages at the top level of their file, or register the schema with its map entries written out",
        names(&group.writer, &messages)
    );
    Exit::bad(ErrorClass::Schema, message)
}

fn names(writer: &Registered, messages: &[Indexes]) -> String {
    let schemas = messages.iter().filter_map(|indexes| group::schema_at(writer, indexes).ok());
    schemas.map(|schema| format!("`{}`", schema.record_name())).collect::<Vec<_>>().join(" or ")
}
