//! Binds each name in a step to a field or to metadata, under one writer's schema.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use weir_sql::{Expression, Input};

use super::bound::BoundExpr;
use super::connect::ConnectColumn;
use super::error::{PlanError, PlanErrorKind};
use super::json_view::JsonView;
use super::scope::{PathScope, event_field};
use super::source::{BoundColumn, Source};
use crate::codec::avro::default_column;
use crate::codec::{self, RowErrors, ScanOptions};
use crate::engine::config::KeyFormat;
use crate::engine::effects::Metadata;
use crate::limits::MAX_NESTING;
use crate::path::Pattern;
use crate::schema::Format;
use crate::schema::arrow_type::{arrow_type, marked_arrow_type};
use crate::schema::connect::{Embedded, SCHEMA};
use crate::schema::model::{Field, FieldRole, Kind, Schema, Type, TypeId};
use crate::schema::selection::{FieldSelector, Selector};

/// The most bytes that a part of an embedded schema may take as a constant.
const MAX_CONSTANT: usize = 16 << 20;

/// The latest version of the topic's subject, which is looked up only when a column is missing.
#[derive(Clone, Copy)]
pub enum Latest<'a> {
    NotLookedUp,
    Unknown,
    Is(&'a Schema),
}

/// Binds names to fields, and collects the selectors that a scan needs to find those.
pub struct Binder<'a> {
    /// The value's schema after the earlier steps. It is `None` where steps run without the value.
    writer: Option<&'a Schema>,
    /// The value's schema before any step.
    original: Option<&'a Schema>,
    latest: Latest<'a>,
    key: KeyFormat,
    pub scope: PathScope,
    pub selectors: Vec<FieldSelector>,
    /// The names of the columns that the bound expressions read.
    pub columns_read: BTreeSet<String>,
    /// The approximate number of bytes that the bound expressions keep in memory.
    pub weight: usize,
}

/// A path, resolved in one schema.
struct ResolvedPath<'a, 'p> {
    /// The fields that the path names, level by level.
    levels: Vec<Vec<&'a Field>>,
    /// The remaining segments: keys of a map or of free-form JSON, or branches of a union.
    inner: &'p [String],
    is_free_form: bool,
}

impl<'a> Binder<'a> {
    /// Creates a binder that starts with the `selectors` of the earlier steps that share the scan.
    pub fn new(
        writer: Option<&'a Schema>,
        original: Option<&'a Schema>,
        latest: Latest<'a>,
        key: KeyFormat,
        selectors: Vec<FieldSelector>,
    ) -> Self {
        Self {
            writer,
            original,
            latest,
            key,
            scope: PathScope::Value,
            selectors,
            columns_read: BTreeSet::new(),
            weight: 0,
        }
    }

    /// Adds a selector, and returns its index.
    pub fn select(&mut self, selector: Selector) -> usize {
        self.selectors.push(FieldSelector::new(selector));
        self.selectors.len() - 1
    }

    pub fn writer(&self) -> Result<&'a Schema, PlanError> {
        self.writer.ok_or_else(|| PlanError::new("the record has no value"))
    }

    /// Returns the subject's latest version, if it has one. Fails with `NeedsLatest` until that is looked up.
    pub fn latest(&self) -> Result<Option<&'a Schema>, PlanError> {
        match self.latest {
            Latest::NotLookedUp => Err(PlanError(PlanErrorKind::NeedsLatest)),
            Latest::Unknown => Ok(None),
            Latest::Is(latest) => Ok(Some(latest)),
        }
    }

    /// Binds an expression whose result will be cast to `target`.
    pub fn bind(&mut self, expression: &Expression, target: Option<&DataType>) -> Result<BoundExpr, PlanError> {
        let mut inputs = Vec::new();
        let is_json = self.writer.is_some_and(|writer| writer.format == Format::Json);
        for (input, usage) in expression.inputs().iter().zip(expression.usages()) {
            let source = match (Metadata::of(input), self.key, input) {
                (Some(Metadata::Key), KeyFormat::Text, _) => (Source::KeyText, 0),
                (Some(Metadata::Key), KeyFormat::Registry, _) => (Source::key(Vec::new()), 0),
                (Some(Metadata::KeyField(path)), ..) => (Source::key(path), 0),
                (Some(metadata), ..) => (Source::Metadata(metadata), 0),
                (None, _, Input::Path(path))
                    if let Some(source) = self.read_as_json(&self.scope.read(path), usage.wants_json)? =>
                {
                    (source, 0)
                }
                (None, _, Input::Path(path)) => match self.read(&self.scope.read(path))? {
                    (Source::Column(column), 0)
                        if is_json
                            && usage.wants_digits
                            && (column.is_free_form() || column.data_type == Some(DataType::Float64)) =>
                    {
                        (Source::Digits(column), 0)
                    }
                    (Source::Column(column), inner)
                        if self.scope != PathScope::Value && event_field(path).is_none() =>
                    {
                        (Source::Column(BoundColumn { may_be_unavailable: true, ..column }), inner)
                    }
                    read => read,
                },
                (None, _, other) => return Err(format!("{other} has no value").into()),
            };
            inputs.push(source);
        }
        let bound = BoundExpr::new(expression, inputs, target)?;
        self.columns_read.extend(bound.sources.iter().filter_map(Source::column).map(|column| column.name.clone()));
        self.weight += bound.weight();
        Ok(bound)
    }

    /// Returns the type of the column that an expression only copies, if SQL would lose its logical type.
    pub fn copied_logical_type(&self, expression: &Expression) -> Option<TypeId> {
        let writer = self.writer?;
        let Input::Path(path) = expression.as_input().filter(|input| Metadata::of(input).is_none())? else {
            return None;
        };
        let path = writer.as_declared(&self.scope.read(path));
        let ty = writer.resolve(&path).get(path.len() - 1)?[0].ty;
        writer.holds(ty, &Type::is_lost_in_arrow).then_some(ty)
    }

    fn read_as_json(&mut self, path: &[String], wants_text: bool) -> Result<Option<Source>, PlanError> {
        let writer = self.writer()?;
        let Some((view, length)) = JsonView::of(writer, path, wants_text)? else { return Ok(None) };
        let selector = self.select(Selector::Column(Pattern::literal(&names(&writer.resolve(&path[..length])))));
        Ok(Some(Source::Json(BoundColumn::new(path.join("."), selector, view.data_type()), Box::new(view))))
    }

    /// Binds one of the value's own fields.
    pub fn field(&mut self, name: &str) -> Result<BoundColumn, PlanError> {
        let writer = self.writer()?;
        let path = [name.to_owned()];
        let resolved = resolve_path(writer, &path)?.ok_or_else(|| missing(writer, &path))?;
        Ok(self.column(&resolved)?.0)
    }

    /// Binds the column that a step replaces. Returns `None` if the step adds it.
    pub fn target(&mut self, path: &[String]) -> Result<Option<BoundColumn>, PlanError> {
        let writer = self.writer()?;
        let path = &writer.as_declared(path);
        let path = match resolve_path(writer, path)? {
            Some(_) => path.to_vec(),
            None => self.former_path(path)?.unwrap_or_else(|| path.to_vec()),
        };
        if let Some(resolved) = resolve_path(writer, &path)? {
            return match self.column(&resolved)? {
                (column, 0) => Ok(Some(BoundColumn { may_be_unavailable: self.scope != PathScope::Value, ..column })),
                (column, _) => {
                    Err(format!("`{}` lies inside `{}`, which is set whole", path.join("."), column.name).into())
                }
            };
        }
        let levels = writer.resolve(&path);
        let parent = &path[..path.len() - 1];
        let parent_type = levels.last().map_or(&writer.root, |level| &level[0].ty);
        if levels.len() < parent.len() {
            return Err(missing(writer, parent).into());
        }
        if !writer.branches(parent_type).iter().any(|branch| matches!(writer[*branch].kind, Kind::Record(_))) {
            return Err(format!("`{}` is not a record, so it cannot get a field", parent.join(".")).into());
        }
        let has_keys = writer.branches(parent_type).iter().any(|branch| matches!(writer[*branch].kind, Kind::Map(_)))
            || writer.fields(parent_type).any(|field| field.role != FieldRole::Column);
        if has_keys && writer.format != Format::Json {
            return Err(format!("`{}` lies inside `{}`, which is set whole", path.join("."), parent.join(".")).into());
        }
        Ok(None)
    }

    /// Returns the writer's path for a field that the latest schema has renamed.
    pub fn former_path(&self, path: &[String]) -> Result<Option<Vec<String>>, PlanError> {
        let wanted = self.latest()?.map(|latest| latest.resolve(path)).unwrap_or_default();
        Ok(Some(writer_names(self.writer()?, &wanted)).filter(|former| former.len() == path.len()))
    }

    /// Fails if an earlier step has removed the path, which would otherwise be read as the latest schema's default.
    pub fn refuse_removed(&self, path: &[String]) -> Result<(), String> {
        if self
            .original
            .is_some_and(|original| matches!(resolve_path(original, &original.as_declared(path)), Ok(Some(_))))
        {
            return Err(format!("an earlier step has removed `{}`", path.join(".")));
        }
        Ok(())
    }

    /// Binds a path that is read. Returns its source, and the number of trailing segments that lie inside the column.
    pub fn read(&mut self, path: &[String]) -> Result<(Source, usize), PlanError> {
        let writer = self.writer()?;
        let wrapper = Embedded::of(writer).filter(|embedded| embedded.has_wrapper);
        if let Some(embedded) = wrapper.filter(|_| path[0] == SCHEMA) {
            return Ok((Source::constant(json_constant(&embedded.text, &path[1..])?), 0));
        }
        if let Some(resolved) = resolve_path(writer, &writer.as_declared(path))? {
            return self.column(&resolved).map(|(column, inner)| (Source::Column(column), inner));
        }
        self.refuse_removed(path)?;
        // The values of a topic, such as events and heartbeats, need not have one schema.
        if wrapper.is_some() {
            let undeclared = ResolvedPath { levels: Vec::new(), inner: path, is_free_form: true };
            return self.column(&undeclared).map(|(column, inner)| (Source::Column(column), inner));
        }
        let latest = self.latest()?.ok_or_else(|| missing(writer, path))?;
        let declared = latest.as_declared(path);
        let wanted = resolve_path(latest, &declared)?.ok_or_else(|| missing(writer, path))?;
        self.read_evolved(latest, &wanted)
    }

    /// Binds a path of the latest schema to the writer's fields, or to the latest's default if the writer lacks them.
    fn read_evolved(&mut self, latest: &Schema, wanted: &ResolvedPath) -> Result<(Source, usize), PlanError> {
        let writer = self.writer()?;
        let present = writer.resolve(&writer_names(writer, &wanted.levels));
        let [first_missing, below @ ..] = &wanted.levels[present.len()..] else {
            let path = [&names(&present), wanted.inner].concat();
            let resolved = resolve_path(writer, &path)?.ok_or_else(|| missing(writer, &path))?;
            return self.column(&resolved).map(|(column, inner)| (Source::Column(column), inner));
        };
        if wanted.is_free_form {
            return Ok((Source::constant(new_null_array(&DataType::Null, 1)), 0));
        }
        let default = below.iter().fold(first_missing[0].default.as_ref(), |outer, level| {
            outer?.as_object()?.get(&level[0].name).or(level[0].default.as_ref())
        });
        let field = below.last().unwrap_or(first_missing)[0];
        let stored = arrow_type(latest, field.ty)?;
        let connect = ConnectColumn::of(latest, field.ty, &stored);
        let value = default_column(latest, field.ty, &stored, default)
            .and_then(|value| connect.as_ref().map_or(Some(value.clone()), |connect| connect.read(&value)))
            .ok_or_else(|| format!("the default of `{}` is not valid", field.name))?;
        let parent = (!present.is_empty()).then(|| self.select(Selector::Column(Pattern::literal(&names(&present)))));
        let time_view = connect.and_then(|connect| connect.time_view().cloned());
        Ok((Source::Default { value, parent, time_view }, wanted.inner.len()))
    }

    /// Binds the column of a resolved path. Also returns the number of trailing segments that lie inside it.
    fn column(
        &mut self,
        ResolvedPath { levels, inner, is_free_form }: &ResolvedPath,
    ) -> Result<(BoundColumn, usize), PlanError> {
        let writer = self.writer()?;
        let path = names(levels);
        if *is_free_form {
            let pattern = Pattern::literal(&[&path, *inner].concat());
            let name = pattern.text.clone();
            let selector = self.select(Selector::FreeForm(pattern));
            return Ok((BoundColumn::new(name, selector, None), 0));
        }
        let name = path.join(".");
        if levels.iter().any(|level| level.iter().any(|field| field.name != level[0].name)) {
            return Err(format!("`{name}` has different names in the branches of a union").into());
        }
        let types = levels.last().into_iter().flatten().map(|field| marked_arrow_type(writer, field.ty));
        let mut types: Vec<_> =
            types.collect::<Result<_, _>>().map_err(|reason| format!("`{name}` cannot be read whole: {reason}"))?;
        types.dedup();
        let [data_type] =
            types.try_into().map_err(|_| format!("`{name}` has different types in the branches of a union"))?;
        let selector = self.select(Selector::Column(Pattern::literal(&path)));
        let ty = levels.last().map_or(writer.root, |level| level[0].ty);
        let column = BoundColumn::new(name, selector, Some(data_type)).of_type(writer, ty);
        Ok((column, inner.len()))
    }
}

/// Returns the value at a path into a JSON text, as an array of one row.
fn json_constant(text: &str, path: &[String]) -> Result<ArrayRef, String> {
    let options = ScanOptions { validates: false, max_nesting: MAX_NESTING };
    let mut selectors =
        [FieldSelector::new(Selector::FreeForm(Pattern::literal(&[&[SCHEMA.to_owned()], path].concat())))];
    let scanner = codec::scanner(&Arc::new(Schema::free_form()), &mut selectors, options)?;
    let datum = format!("{{\"{SCHEMA}\":{text}}}");
    let datums = [datum.as_bytes()];
    let mut errors = RowErrors::new();
    let values = scanner.scan(&datums, &[0], MAX_CONSTANT, &mut errors).free_form(0, &[0], &mut errors);
    let value = values.filter(|_| errors.is_empty()).and_then(|mut values| values.arrays.pop());
    value.ok_or_else(|| "that part of the embedded schema cannot be read".to_owned())
}

fn names(levels: &[Vec<&Field>]) -> Vec<String> {
    levels.iter().map(|level| level[0].name.clone()).collect()
}

/// Returns the writer's names for as many of another version's fields as it has, by number or else by alias.
fn writer_names(writer: &Schema, wanted: &[Vec<&Field>]) -> Vec<String> {
    let mut path = Vec::new();
    let mut parents = vec![writer.root];
    for level in wanted {
        let is_same = |own: &&Field| {
            level.iter().any(|field| match own.number.zip(field.number) {
                Some((one, other)) => one == other,
                None => own.name == field.name || field.aliases.contains(&own.name),
            })
        };
        let fields: Vec<_> = parents.iter().flat_map(|parent| writer.fields(parent)).filter(is_same).collect();
        let Some(first) = fields.first() else { break };
        path.push(first.name.clone());
        parents = fields.iter().map(|field| field.ty).collect();
    }
    path
}

/// Resolves a path. Returns `None` where a record lacks the field, which another version of the schema may have.
fn resolve_path<'a, 'p>(schema: &'a Schema, path: &'p [String]) -> Result<Option<ResolvedPath<'a, 'p>>, String> {
    let levels = schema.resolve(path);
    let ty = levels.last().map_or(schema.root, |level| level[0].ty);
    let inner = &path[levels.len()..];
    // Connect's `jsonb` columns and MongoDB's documents are JSON text.
    let enters_text = !inner.is_empty()
        && Embedded::of(schema).is_some()
        && schema.value_branches(&ty).all(|it| schema[it].is_text());
    let is_free_form = schema.is_free_form(ty) || enters_text;
    let Some(next) = inner.first().filter(|_| !is_free_form) else {
        return Ok(Some(ResolvedPath { levels, inner, is_free_form }));
    };
    let branches: Vec<TypeId> = schema.value_branches(&ty).collect();
    let is_map = matches!(branches[..], [only] if matches!(schema[only].kind, Kind::Map(_)));
    let is_branch = branches.len() > 1 && branches.iter().any(|branch| schema[*branch].name == *next);
    if !levels.is_empty() && (is_map || is_branch) {
        return Ok(Some(ResolvedPath { levels, inner, is_free_form }));
    }
    if !levels.is_empty() && branches.iter().any(|branch| matches!(schema[*branch].kind, Kind::Array(_))) {
        let array = path[..levels.len()].join(".");
        return Err(format!("`{array}` is an array; pick an item, as in {array}[1].{next}"));
    }
    Ok(None)
}

/// Returns the message for a path that a schema lacks, with a hint.
pub fn missing(schema: &Schema, path: &[String]) -> String {
    let levels = schema.resolve(path);
    let parent = levels.last().map_or(&schema.root, |level| &level[0].ty);
    let wanted = path.get(levels.len()).map_or("", String::as_str);
    let hint = crate::document::suggest(wanted, schema.fields(parent).map(|field| field.name.as_str()));
    // SQL reads "PAID" as a name.
    let is_text = path.len() == 1 && (wanted.starts_with(char::is_uppercase) || wanted.contains(' '));
    let hint = hint.or_else(|| is_text.then(|| "text takes single quotes".to_owned()));
    let hint = hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
    format!("the schema has no column `{}`{hint}", path.join("."))
}
