//! The step `rename`.

use std::sync::Arc;

use weir_sql::Input;

use super::common::kind::{ReadContext, StepKind};
use crate::codec::RowErrors;
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::effects::{Effects, Metadata, Rename, Writes};
use crate::engine::errors::OutOfMemory;
use crate::engine::expr::{Binder, PlanError, missing};
use crate::engine::step::{PhysicalStep, Step, StepContext, StepPlan, StepPlanner};
use crate::path::Pattern;
use crate::schema::model::{Schema, is_identifier};
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Format, derive};

declare_table! {
    mod keys {
        /// Renames columns. Each entry is a column's path and its new name.
        rename: DottedMap(&Text),
    }
}

pub const KIND: StepKind = StepKind { key: keys::rename, read };

#[derive(Debug)]
struct RenameColumns(Vec<Rename>);

fn read(item: Item, _: &ReadContext) -> Option<Arc<dyn Step>> {
    let entries: Vec<_> = item.dotted_entries().into_iter().map(|(path, name)| read_entry(&path, name)).collect();
    let renames: Vec<_> = entries.into_iter().collect::<Option<_>>()?;
    if renames.is_empty() {
        return item.problem("this step renames nothing".to_owned(), "write { old_name = \"new_name\" }");
    }
    let paths: Vec<_> = renames.iter().flat_map(|rename| [&rename.from, &rename.to]).collect();
    for (index, path) in paths.iter().enumerate() {
        if let Some(other) = paths[..index].iter().find(|other| other.starts_with(path) || path.starts_with(other)) {
            let message = format!("`{}` and `{}` overlap", other.join("."), path.join("."));
            return item.problem(message, "give each column a new name of its own, or rename them in separate steps");
        }
    }
    Some(Arc::new(RenameColumns(renames)))
}

/// Reads one entry. Its new name may stand alone, or behind the path of its record.
fn read_entry(path: &str, item: Item) -> Option<Rename> {
    let split = |text: &str| Vec::from_iter(text.split('.').map(str::to_owned));
    let from = split(path);
    let parent = &from[..from.len() - 1];
    let mut to = split(&item.text()?);
    if to.len() == 1 {
        to = [parent, &to].concat();
    }
    if to[..to.len() - 1] != *parent {
        return item.problem("a renamed column stays in its record".to_owned(), "move it with with_columns and drop");
    }
    for path in [&from, &to] {
        let is_name = |name: &String| !name.is_empty() && !name.contains(['*', '?', '{']);
        if !path.iter().all(is_name) || Metadata::of(&Input::Path(path[..1].to_vec())).is_some() {
            let message = format!("`{}` does not name one field of the value", path.join("."));
            return item.problem(message, "write a path with no wildcards");
        }
    }
    Some(Rename { from, to })
}

impl Step for RenameColumns {
    fn effects(&self) -> Effects {
        Effects::writing(Writes::Renames(self.0.clone()))
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let writer = planner.binder.writer()?;
        let mut model = writer.clone();
        let mut plan = StepPlan::empty();
        for rename in &self.0 {
            let scope = planner.binder.scope;
            let copies = scope.each(&rename.from).into_iter().zip(scope.each(&rename.to));
            let found = copies.map(|(from, to)| path_in_writer(&Rename { from, to }, &planner.binder));
            let found: Vec<_> = found.filter_map(Result::transpose).collect::<Result<_, _>>()?;
            if found.is_empty() {
                continue;
            }
            let name = &rename.to[rename.to.len() - 1];
            if writer.format != Format::Json && !is_identifier(name) {
                return Err(format!("`{name}` is not a valid name in this format").into());
            }
            let paths = found.iter().map(|path| Pattern::literal(path)).collect();
            let mut all = FieldSelector::new(Selector::Any { paths, tags: Vec::new(), optional: true });
            model = derive::renamed(&model, &mut all, name)?;
            all.refuse_decimal_parts(writer)?;
            for from in found {
                let new_path = [&from[..from.len() - 1], std::slice::from_ref(name)].concat();
                let step = RenameKeys {
                    selector: planner.binder.select(selector(&from)),
                    taken: planner.binder.select(selector(&new_path)),
                    from,
                    name: name.clone(),
                };
                planner.note_written(step.selector, false);
                plan.push(step);
            }
            planner.notes.removed.insert(rename.from.join("."));
            planner.notes.written.insert(rename.to.join("."));
        }
        if model.root != writer.root {
            planner.reshape(model)?;
        }
        Ok(plan)
    }
}

fn selector(path: &[String]) -> Selector {
    Selector::Any { paths: vec![Pattern::literal(path)], tags: Vec::new(), optional: true }
}

/// Returns the path that the column has in the writer's schema, or `None` for a version that is without it.
fn path_in_writer(rename: &Rename, binder: &Binder) -> Result<Option<Vec<String>>, PlanError> {
    let writer = binder.writer()?;
    if can_hold(writer, &rename.from)? {
        return Ok(Some(rename.from.clone()));
    }
    if can_hold(writer, &rename.to)? {
        return Ok(None);
    }
    binder.refuse_removed(&rename.from)?;
    match binder.latest()? {
        Some(latest) if can_hold(latest, &rename.from)? => binder.former_path(&rename.from),
        _ => Err(missing(writer, &rename.from).into()),
    }
}

/// Returns whether a value of the schema can have a column.
fn can_hold(schema: &Schema, path: &[String]) -> Result<bool, String> {
    let mut selector = FieldSelector::new(selector(path));
    derive::without(schema, &mut selector)?;
    // Only JSON has its names in the datum, where weir rewrites them.
    if schema.format != Format::Json && selector.is_searching() {
        return Err(format!("`{}` lies inside a map or a text, and cannot be renamed in this format", path.join(".")));
    }
    Ok(selector.unmatched().next().is_none())
}

/// Rewrites the keys of one column. In Avro and Protobuf there are none, and only the schema changes.
struct RenameKeys {
    selector: usize,
    /// The selector for what already has the new name.
    taken: usize,
    from: Vec<String>,
    name: String,
}

impl PhysicalStep for RenameKeys {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let selection = context.selection;
        let step = context.step;
        let (scan, exec) = context.scan();
        let mut errors = RowErrors::new();
        scan.rename(self.selector, self.taken, selection, &self.name, &mut errors);
        exec.reject_errors(step, errors, || format!("{} cannot be renamed to {}", self.from.join("."), self.name))
    }
}
