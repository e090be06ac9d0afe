//! The schema that is left when a step removes, adds or renames fields.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use serde_json::Value;

use super::connect::{self, Embedded};
use super::json::other_keys;
use super::model::from_arrow::nullable_type;
use super::model::{BARE_VALUE, Field, Kind, Logical, Schema, Type, TypeId};
use super::selection::{FieldSelector, KEPT, Selection, Selector, State};
use crate::path::{Part, Pattern};

const MAX_COPIES: usize = 100_000;
const MAX_DEPTH: usize = 128;

/// What becomes of the fields that a selector selects.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Change<'a> {
    Remove,
    Rename(&'a str),
    AllowNull,
}

/// Returns `schema` with a null in the type of each field that `selector` selects.
pub fn nullable(schema: &Schema, selector: &mut FieldSelector) -> Result<Schema, String> {
    reshape(schema, schema.clone(), std::slice::from_mut(selector), &[], Change::AllowNull)
}

/// Returns `schema` without the fields that `selector` selects.
pub fn without(schema: &Schema, selector: &mut FieldSelector) -> Result<Schema, String> {
    reshape(schema, schema.clone(), std::slice::from_mut(selector), &[], Change::Remove)
}

/// Returns `schema` with a new name for the fields that `selector` selects. They keep their position, number and tags.
pub fn renamed(schema: &Schema, selector: &mut FieldSelector, name: &str) -> Result<Schema, String> {
    let mut derived = reshape(schema, schema.clone(), std::slice::from_mut(selector), &[], Change::Rename(name))?;
    for record in derived.reachable() {
        let Kind::Record(mut fields) = derived[record].kind.clone() else { continue };
        for field in &mut fields {
            if let Some(default) = &mut field.default {
                rename_keys(&derived, field.ty, default);
            }
        }
        derived.types[record as usize].kind = Kind::Record(fields);
    }
    Ok(derived)
}

/// Renames the keys of a default value as their fields have been renamed.
fn rename_keys(schema: &Schema, ty: TypeId, default: &mut Value) {
    for branch in schema.branches(&ty) {
        match (&schema[*branch].kind, &mut *default) {
            (Kind::Array(item), Value::Array(items)) => {
                for value in items {
                    rename_keys(schema, *item, value);
                }
            }
            (Kind::Map(entry), Value::Object(entries)) => {
                for value in entries.values_mut() {
                    rename_keys(schema, *entry, value);
                }
            }
            (Kind::Record(fields), Value::Object(members)) => {
                for field in fields {
                    if !members.contains_key(&field.name)
                        && let Some(value) = field.former_name.as_ref().and_then(|name| members.shift_remove(name))
                    {
                        members.insert(field.name.clone(), value);
                    }
                    if let Some(value) = members.get_mut(&field.name) {
                        rename_keys(schema, field.ty, value);
                    }
                }
            }
            _ => continue,
        }
        return;
    }
}

/// The type of a column that a step adds.
pub enum NewType {
    FreeForm,
    Arrow(DataType),
    /// One of the schema's own.
    Declared(TypeId),
}

/// Returns `schema` with a nullable field for each column, at each of its paths and behind the fields that are there.
pub fn with(schema: &Schema, columns: &[(Vec<Vec<String>>, NewType)]) -> Result<Schema, String> {
    let mut derived = schema.clone();
    let mut fields = Vec::new();
    let mut selectors = Vec::new();
    let unknown_output = Arc::new(Schema::free_form());
    for (paths, new_type) in columns {
        let Some(name) = paths.first().and_then(|path| path.last()) else { continue };
        let ty = match new_type {
            NewType::FreeForm => derived.add(Type::free_form()),
            NewType::Arrow(data_type) => nullable_type(&mut derived, name, data_type)?,
            NewType::Declared(ty) => {
                let null = derived.add(Type::new("null", Kind::Null, Logical::None));
                let branches = [null].into_iter().chain(schema.value_branches(ty)).collect();
                derived.add(Type { is_derived: true, ..Type::new("union", Kind::Union(branches), Logical::None) })
            }
        };
        for path in paths {
            fields.push(Field { default: Some(Value::Null), ..Field::new(name, ty) });
            let added = Selector::Added { path: Pattern::literal(path), output: unknown_output.clone() };
            selectors.push(FieldSelector::new(added));
        }
    }
    if Embedded::of(schema).is_some() {
        connect::adopt(&mut derived.types[schema.types.len()..]);
    }
    reshape(schema, derived, &mut selectors, &fields, Change::Remove)
}

/// Changes and adds the fields that `selectors` name. A type changes only where the step's paths lead to it, so each
/// pair of a type and a state gets a copy. `gained` has a field for each selector that adds one.
fn reshape(
    schema: &Schema,
    derived: Schema,
    selectors: &mut [FieldSelector],
    gained: &[Field],
    change: Change,
) -> Result<Schema, String> {
    let mut selection = Selection { schema, selectors };
    let (_, state) = selection.start();
    let origins = (0..derived.types.len() as TypeId).collect();
    let mut copier =
        Copier { selection, derived, origins, copies: HashMap::new(), records: Vec::new(), with_null: HashMap::new() };
    copier.derived.root = copier.copy(schema.root, state);
    while let Some((copy, state)) = copier.records.pop() {
        if copier.copies.len() > MAX_COPIES {
            return Err(format!("the schema unfolds into over {MAX_COPIES} parts"));
        }
        let mut fields = Vec::new();
        for field in schema.fields(&copier.origins[copy as usize].clone()) {
            let (selecting, below) = copier.selection.field(field, &state);
            match change {
                _ if selecting.is_empty() => fields.push(Field { ty: copier.copy(field.ty, below), ..field.clone() }),
                Change::Remove => {}
                Change::Rename(name) if name != field.name => {
                    let former_name = Some(field.former_name.as_ref().unwrap_or(&field.name).clone());
                    fields.push(Field { name: name.to_owned(), former_name, ..field.clone() });
                }
                Change::Rename(_) => fields.push(field.clone()),
                Change::AllowNull => fields.push(Field { ty: copier.with_null(field.ty), ..field.clone() }),
            }
        }
        if let Change::Rename(name) = change
            && fields.iter().filter(|field| field.name == name).count() > 1
        {
            return Err(format!("two columns would be named `{name}`"));
        }
        fields.extend(copier.selection.gains(&state).into_iter().map(|selector_index| gained[selector_index].clone()));
        if copier.changes_other_keys(copy, &state) {
            other_keys::loosen(&mut copier.derived, copy);
            copier.origins.push(copier.derived.types.len() as TypeId - 1);
        }
        copier.derived.types[copy as usize].kind = Kind::Record(fields);
    }
    if schema.is_bare && copier.derived.fields(&copier.derived.root).map(|field| &field.name).ne([BARE_VALUE]) {
        return Err(format!("the value is not a record, so fields can come and go only inside `{BARE_VALUE}`"));
    }
    merge_equal(copier.derived, &copier.origins)
}

struct Copier<'a> {
    selection: Selection<'a>,
    derived: Schema,
    /// The original of each type, which is the type itself unless it is a copy.
    origins: Vec<TypeId>,
    copies: HashMap<(TypeId, State), TypeId>,
    /// Copies of records that have yet to get their fields.
    records: Vec<(TypeId, State)>,
    /// The unions that give types a null.
    with_null: HashMap<TypeId, TypeId>,
}

impl Copier<'_> {
    /// Returns whether a path can remove something from inside the values of a record's undeclared keys.
    fn changes_other_keys(&self, record: TypeId, state: &State) -> bool {
        let schema = self.selection.schema;
        let record = self.origins[record as usize];
        let enters = |parts: &[Part]| match parts {
            [Part::Name(name), _, ..] => schema.fields(&record).all(|field| field.name != *name),
            _ => parts.len() > 1,
        };
        let removals = self.selection.items(state.clone());
        other_keys::type_of(&schema[record]).is_some_and(|value| schema.holds_fields(value))
            && removals.iter().any(|(selector_index, positions)| {
                let paths = self.selection.selectors[*selector_index].selector.paths();
                positions.iter().any(|(path, matched)| paths.get(*path).is_some_and(|it| enters(&it.parts[*matched..])))
            })
    }

    fn with_null(&mut self, ty: TypeId) -> TypeId {
        if self.derived.null_branch(ty).is_some() {
            return ty;
        }
        *self.with_null.entry(ty).or_insert_with(|| {
            let null = self.derived.add(Type::new("null", Kind::Null, Logical::None));
            let branches = [&[null], self.derived.branches(&ty)].concat();
            let union = self.derived.add(Type::new("union", Kind::Union(branches), Logical::None));
            self.origins.extend([null, union]);
            union
        })
    }

    fn copy(&mut self, ty: TypeId, mut state: State) -> TypeId {
        let original = &self.selection.schema[ty];
        self.selection.fieldless(ty, &mut state);
        self.selection.keep_structure(ty, &mut state);
        state.retain(|(_, positions)| !positions.contains(&KEPT));
        if state.is_empty() || !self.selection.schema.holds_fields(ty) || original.logical == Logical::Json {
            return ty;
        }
        let key = (ty, state.clone());
        if let Some(copy) = self.copies.get(&key) {
            return *copy;
        }
        let kind = match &original.kind {
            Kind::Array(item) => Kind::Array(self.copy(*item, self.selection.items(state.clone()))),
            Kind::Map(value) => Kind::Map(self.copy(*value, self.selection.values(*value, state.clone()))),
            Kind::Union(branches) => {
                Kind::Union(branches.iter().map(|branch| self.copy(*branch, state.clone())).collect())
            }
            other => other.clone(),
        };
        let copy = self.derived.add(Type { kind, is_derived: true, ..original.clone() });
        self.origins.push(ty);
        self.copies.insert(key, copy);
        if matches!(original.kind, Kind::Record(_)) {
            self.records.push((copy, state));
        }
        copy
    }
}

/// Merges the copies that came out alike into one type, so that Debezium's `before` and `after` stay one record. Those
/// that did not change become their originals.
fn merge_equal(mut schema: Schema, origins: &[TypeId]) -> Result<Schema, String> {
    /// Returns, for each type, the first with the same key.
    fn firsts<K: std::hash::Hash + Eq>(count: usize, key: impl Fn(TypeId) -> K) -> Vec<TypeId> {
        let mut seen = HashMap::new();
        (0..count as TypeId).map(|ty| *seen.entry(key(ty)).or_insert(ty)).collect()
    }
    let field_names = |ty: TypeId| schema.fields(&ty).map(|field| field.name.clone()).collect::<Vec<_>>();
    let mut same =
        firsts(origins.len(), |ty| (origins[ty as usize], field_names(ty), other_keys::type_of(&schema[ty])));
    for round in 1.. {
        if round > MAX_DEPTH {
            return Err(format!("the schema's types nest over {MAX_DEPTH} levels deep"));
        }
        let inside = |ty: TypeId| schema[ty].children().iter().map(|child| same[*child as usize]).collect::<Vec<_>>();
        let finer = firsts(origins.len(), |ty| (same[ty as usize], inside(ty)));
        if finer == same {
            break;
        }
        same = finer;
    }
    let redirect = |ty: &mut TypeId| *ty = same[*ty as usize];
    for ty in &mut schema.types {
        match &mut ty.kind {
            Kind::Array(inner) | Kind::Map(inner) => redirect(inner),
            Kind::Union(branches) => {
                for branch in branches {
                    redirect(branch);
                }
            }
            Kind::Record(fields) => {
                for field in fields {
                    redirect(&mut field.ty);
                }
            }
            _ => {}
        }
    }
    redirect(&mut schema.root);
    Ok(schema)
}
