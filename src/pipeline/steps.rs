//! Turns one step into an operation, under the schema that the steps before it have left.

use std::sync::Arc;

use arrow::datatypes::DataType;
use weir_sql::Expression;

use super::bind::{BindError, Binder, Column, missing};
use super::cipher::Cipher;
use super::evaluate::Bound;
use super::outcome::{ErrorClass, Exit};
use super::pass::Operation;
use crate::config::{Action, MaskConfig, MaskTarget, MaskWith};
use crate::operator::Mask;
use crate::path::Pattern;
use crate::schema::arrow_type::arrow_type;
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Format, Source, derive, json};

/// The schema that a step leaves behind.
#[derive(Clone)]
pub struct Shape {
    pub schema: Arc<Schema>,
    /// Its text and message indexes, where records need a frame for it.
    pub source: Option<(Arc<Source>, Vec<u32>)>,
}

impl Shape {
    pub fn adopted(format: Format, model: Schema) -> Result<Self, String> {
        let adopted = format.adopt(model).map_err(|why| format!("the output schema cannot be made: {why}"))?;
        Ok(Self { schema: adopted.schema, source: Some((adopted.source, adopted.indexes)) })
    }
}

pub struct Steps<'a> {
    pub binder: Binder<'a>,
    pub is_framed: bool,
    /// Set by a step that changes the shape.
    pub reshaped: Option<Shape>,
}

impl Steps<'_> {
    pub fn operation(&mut self, action: &Action) -> Result<Operation, BindError> {
        match action {
            Action::Validate => Ok(Operation::CheckSubject(self.binder.writer()?.record_name())),
            Action::Filter(condition) => self.leave(condition, false, Exit::Dropped),
            Action::Require(condition) => {
                let inputs: Vec<_> = condition.inputs().iter().map(|input| format!("`{input}`")).collect();
                let message = format!("the requirement on {} is not met", inputs.join(", "));
                self.leave(condition, false, Exit::bad(ErrorClass::Require, message))
            }
            Action::Divert { when, topic } => self.leave(when, true, Exit::Diverted(topic.as_str().into())),
            Action::WithColumns(columns) => self.with_columns(columns),
            Action::SetHeaders(headers) => {
                let headers = headers.iter().map(|(name, expression)| {
                    let value = self.binder.bind(expression, None)?;
                    check_cast(name, &value, Some(&DataType::Utf8))?;
                    Ok((name.clone(), value))
                });
                headers.collect::<Result<_, _>>().map(Operation::SetHeaders)
            }
            Action::SelectHeaders(patterns) => Ok(Operation::SelectHeaders(patterns.clone())),
            Action::Mask(MaskConfig { target, with, optional, .. }) => {
                let (selector, label) = match target {
                    MaskTarget::Named { columns, tags } => named(columns, tags, *optional),
                    MaskTarget::Except(spared) => {
                        (Selector::Except(spared.clone()), "(all but the exceptions)".to_owned())
                    }
                };
                Ok(Operation::Mask { probe: self.binder.probe(selector), mask: Mask::new(with), label })
            }
            Action::Cipher(config) => {
                let (selector, label) = named(&config.columns, &config.tags, config.optional);
                Ok(Operation::Cipher(Cipher::new(config, self.binder.probe(selector), label)))
            }
            Action::Drop { columns, tags, optional, .. } => self.remove(named(columns, tags, *optional)),
            Action::Select(paths) => {
                let selector = Selector::Unselected(self.with_former_paths(paths)?);
                self.remove((selector, "(all but the selected)".to_owned()))
            }
        }
    }

    fn leave(&mut self, expression: &Expression, when_true: bool, exit: Exit) -> Result<Operation, BindError> {
        let condition = self.binder.bind(expression, None)?;
        let has_no_schema = self.binder.writer.is_some_and(|writer| writer.is_free_form(writer.root));
        let needed = match exit {
            Exit::Dropped if has_no_schema => needed_keys(expression, &condition),
            _ => Vec::new(),
        };
        match condition.data_type() {
            None | Some(DataType::Boolean | DataType::Null) => {
                Ok(Operation::Leave { condition, when_true, exit, needed })
            }
            Some(other) => Err(format!("the expression gives {other}, and not true or false").into()),
        }
    }

    fn reshape(&mut self, model: Schema) -> Result<Arc<Schema>, String> {
        let shape = if self.is_framed {
            Shape::adopted(model.format, model)?
        } else {
            Shape { schema: Arc::new(model), source: None }
        };
        Ok(self.reshaped.insert(shape).schema.clone())
    }

    fn remove(&mut self, (selector, label): (Selector, String)) -> Result<Operation, BindError> {
        let (writer, mut probe) = (self.binder.writer()?, FieldSelector::new(selector.clone()));
        let model = derive::without(writer, &mut probe)?;
        if model.root != writer.root {
            self.reshape(model)?;
        }
        Ok(Operation::Remove { probe: self.binder.probe(selector), label })
    }

    /// An older record may lack a selected column, or have it under another name. One that the
    /// latest schema lacks too is a typo.
    fn with_former_paths(&self, paths: &[Pattern]) -> Result<Vec<Pattern>, BindError> {
        let unmatched = |schema: &Schema| {
            let mut probe = FieldSelector::new(Selector::Unselected(paths.to_vec()));
            derive::without(schema, &mut probe).map(|_| probe.unmatched().map(str::to_owned).collect::<Vec<_>>())
        };
        let (writer, mut all) = (self.binder.writer()?, paths.to_vec());
        for text in unmatched(writer)? {
            let path: Vec<_> = text.split('.').map(str::to_owned).collect();
            if let by_alias @ [_, ..] = &writer.resolve(&path)[..]
                && by_alias.len() == path.len()
            {
                all.push(Pattern::literal(&Vec::from_iter(by_alias.iter().map(|level| level[0].name.clone()))));
                continue;
            }
            self.binder.refuse_removed(&path)?;
            if self.binder.latest()?.map(unmatched).transpose()?.is_none_or(|in_latest| in_latest.contains(&text)) {
                return Err(missing(writer, &path).into());
            }
            all.extend(self.binder.former_path(&path)?.map(|former| Pattern::literal(&former)));
        }
        Ok(all)
    }

    fn with_columns(&mut self, columns: &[(Vec<String>, Expression)]) -> Result<Operation, BindError> {
        let (writer, mut written, mut added) = (self.binder.writer()?, Vec::new(), Vec::new());
        for (path, expression) in columns {
            match self.binder.target(path)? {
                Some(column) => {
                    let value = self.binder.bind(expression, column.data_type.as_ref())?;
                    check_cast(&column.name, &value, column.data_type.as_ref())?;
                    written.push((column, value));
                }
                None => added.push((&path[..], self.binder.bind(expression, None)?)),
            }
        }
        if added.is_empty() {
            // The writer's schema would refuse a new key there. A derived one takes any free-form value.
            let holder = |path: &[String]| writer.resolve(path).last().map_or(writer.root, |level| level[0].ty);
            if columns.iter().any(|(path, _)| json::is_closed(writer, holder(path))) {
                self.reshape(writer.clone())?;
            }
            return Ok(Operation::Write(written));
        }
        // Where a record ends with a record, the inner one's new fields must be written first.
        added.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
        let typed = added.iter().map(|(path, value)| match (writer.format, value.fixed_type()) {
            (Format::Json, _) => Ok((*path, value.data_type().cloned())),
            (_, None) => Err(format!("the type of the new column `{}` is not known; use CAST", path.join("."))),
            (_, data_type) => Ok((*path, data_type)),
        });
        let output = self.reshape(derive::with(writer, &typed.collect::<Result<Vec<_>, _>>()?)?)?;
        for (path, value) in added {
            let name = path.join(".");
            let levels = output.resolve(path);
            let ty =
                levels.get(path.len() - 1).ok_or_else(|| format!("`{name}` is not a valid name in this format"))?[0].ty;
            let data_type = (!output.is_free_form(ty)).then(|| arrow_type(&output, ty)).transpose()?;
            let probe = self.binder.probe(Selector::Added { path: Pattern::literal(path), output: output.clone() });
            written.push((Column { name, probe, data_type }, value));
        }
        Ok(Operation::Write(written))
    }
}

fn named(columns: &[Pattern], tags: &[String], optional: bool) -> (Selector, String) {
    let names: Vec<_> = columns.iter().map(|column| &column.text).chain(tags).map(String::as_str).collect();
    (Selector::Any { paths: columns.to_vec(), tags: tags.to_vec(), optional }, names.join(", "))
}

fn check_cast(name: &str, value: &Bound, target: Option<&DataType>) -> Result<(), String> {
    match value.data_type().zip(target) {
        Some((given, target)) if given != target && !arrow::compute::can_cast_types(given, target) => {
            Err(format!("`{name}` holds {target}, but its expression gives {given}"))
        }
        _ => Ok(()),
    }
}

/// Holds a step against what its probes have matched in `writer`.
pub fn check(
    action: &Action,
    operation: &Operation,
    probes: &[FieldSelector],
    writer: &Schema,
    latest_tags: &[String],
) -> Result<(), String> {
    let probe = match operation {
        Operation::Mask { probe, .. } | Operation::Remove { probe, .. } => &probes[*probe],
        Operation::Cipher(cipher) => {
            cipher.check(&probes[cipher.probe], writer)?;
            &probes[cipher.probe]
        }
        Operation::Write(columns) => {
            let is_twice =
                |one: &&Column| columns.iter().any(|(other, _)| probes[one.probe].overlaps.contains(&other.probe));
            let twice = columns.iter().map(|(column, _)| column).find(is_twice);
            return twice.map_or(Ok(()), |column| Err(format!("`{}` is set twice, once under an alias", column.name)));
        }
        _ => return Ok(()),
    };
    if let Some(refusal) = &probe.refusal {
        return Err(refusal.clone());
    }
    let missing = probe.unmatched().find(|name| !latest_tags.iter().any(|tag| tag == name));
    if let (Selector::Any { optional: false, .. }, Some(name)) = (&probe.selector, missing) {
        let verb = match action {
            Action::Cipher(cipher) => cipher.way.verb(),
            Action::Mask(_) => "mask",
            _ => "drop",
        };
        let hint = misspelling(name, writer).unwrap_or_else(|| "optional = true allows that".to_owned());
        return Err(format!("the schema has no column or tag `{name}` to {verb} ({hint})"));
    }
    let writes_null = matches!(action, Action::Mask(MaskConfig { with: MaskWith::Null, .. }));
    match probe
        .selected
        .iter()
        .find(|(_, ty)| writes_null && writer.null_branch(*ty).is_none() && !writer.is_free_form(*ty))
    {
        Some((name, _)) => Err(format!("`{name}` cannot be masked with null, as its type has no null")),
        None => Ok(()),
    }
}

/// A suggestion for the first part of a path that is the name of no field at any depth.
fn misspelling(path: &str, schema: &Schema) -> Option<String> {
    let types = schema.reachable();
    let names = || types.iter().flat_map(|ty| schema.fields(ty)).map(|field| field.name.as_str());
    let unknown = path.split('.').find(|part| !part.contains(['*', '?']) && names().all(|name| name != *part))?;
    crate::document::suggest(unknown, names())
}

/// With no schema, a key that is absent may only be spelt otherwise, so a filter must not drop on that.
fn needed_keys(expression: &Expression, condition: &Bound) -> Vec<(usize, Exit)> {
    let sources = condition.sources.iter().zip(expression.usages()).filter(|(_, usage)| usage.spreads_null);
    let needed = |column: &Column| {
        let message = format!(
            "the filter is neither true nor false, as the value has no key `{}`; \
             write (…) IS TRUE to drop such records, or (…) IS NOT FALSE to keep them",
            column.name
        );
        (column.probe, Exit::bad(ErrorClass::Schema, message))
    };
    sources.filter_map(|(source, _)| source.column()).map(needed).collect()
}
