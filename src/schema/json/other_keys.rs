//! The keys that `additionalProperties` or `patternProperties` give a type, beside an object's declared ones.

use std::sync::Arc;

use super::{Object, omits_null, undeclared};
use crate::schema::model::{Detail, Field, Kind, Logical, Schema, Type, TypeId, mark_as_derived};

/// The name of the field that holds the other keys in a format which has no such keys.
const FIELD: &str = "additionalProperties";

/// Types that are alike only below this depth count as different.
const MAX_DEPTH: usize = 8;

/// The detail of the field whose map is the other keys of its own object.
pub struct OtherKeys;

/// Returns the type of a record's other keys, if its schema gives them one.
pub fn type_of(record: &Type) -> Option<TypeId> {
    record.detail.get::<Object>()?.other_keys
}

/// Lets a record's other keys have any value, as a step has changed what is inside them.
pub fn loosen(schema: &mut Schema, record: TypeId) {
    let other_keys = Some(schema.add(Type::free_form()));
    if let Some(object) = schema[record].detail.get::<Object>() {
        schema.types[record as usize].detail = Detail::new(Object { other_keys, is_loosened: true, ..object.clone() });
    }
}

/// Returns `schema` with all such keys declared, for a conversion. If `makes_maps` is set, an object whose values all
/// have one type becomes a map. Any other gets a field with a map of its other keys.
pub fn declared(schema: &Arc<Schema>, makes_maps: bool) -> Arc<Schema> {
    if schema.types.iter().all(|ty| type_of(ty).is_none()) {
        return schema.clone();
    }
    let mut model = (**schema).clone();
    let mut changed = Vec::new();
    for record in 0..schema.types.len() as TypeId {
        let (Kind::Record(fields), Some(mut value)) = (&schema[record].kind, type_of(&schema[record])) else {
            continue;
        };
        // A map cannot contain itself with no record between, but it can hold JSON text.
        if model.reachable_from(&[value]).contains(&record) {
            value = model.add(Type::free_form());
        }
        let tags = undeclared(&schema[record]).map(|stand_in| stand_in.tags.clone()).unwrap_or_default();
        let is_root = schema.branches(&schema.root).contains(&record);
        let map = Type::new("map", Kind::Map(value), Logical::None);
        if makes_maps && !is_root && tags.is_empty() && fields.iter().all(|field| is_like(&model, field, value)) {
            model.types[record as usize] = map;
        } else {
            let branches = vec![model.add(Type::new("null", Kind::Null, Logical::None)), model.add(map)];
            let ty = model.add(Type::new("union", Kind::Union(branches), Logical::None));
            let mut name = FIELD.to_owned();
            while fields.iter().any(|field| field.name == name) {
                name.push('_');
            }
            let default = Some(serde_json::Value::Null);
            let detail = Detail::new(OtherKeys);
            let others = Field { default, tags, detail, ..Field::new(&name, ty) };
            model.types[record as usize].kind = Kind::Record(fields.iter().cloned().chain([others]).collect());
        }
        changed.push(record);
    }
    mark_as_derived(&mut model.types, changed);
    Arc::new(model)
}

/// Returns whether nothing of a declared field is lost as an entry of a map with values of type `value`.
fn is_like(schema: &Schema, field: &Field, value: TypeId) -> bool {
    let may_be_null = schema.null_branch(field.ty).is_some() && !omits_null(&schema[field.ty]);
    field.tags.is_empty()
        && field.default.is_none()
        && (!may_be_null || schema.null_branch(value).is_some())
        && are_same(schema, schema.value_branches(&field.ty), schema.value_branches(&value), MAX_DEPTH)
}

fn are_same(
    schema: &Schema,
    ones: impl IntoIterator<Item = TypeId>,
    others: impl IntoIterator<Item = TypeId>,
    depth: usize,
) -> bool {
    let ones = Vec::from_iter(ones);
    let others = Vec::from_iter(others);
    ones.len() == others.len() && ones.into_iter().zip(others).all(|(one, other)| is_same(schema, one, other, depth))
}

fn is_same(schema: &Schema, one: TypeId, other: TypeId, depth: usize) -> bool {
    if one == other || depth == 0 {
        return one == other;
    }
    let one = &schema[one];
    let other = &schema[other];
    let is_alike = match (&one.kind, &other.kind) {
        (Kind::Enum(ones), Kind::Enum(others)) => ones == others,
        (Kind::Record(ones), Kind::Record(others)) => {
            let outline = |field: &Field| (field.name.clone(), field.tags.clone(), field.default.clone());
            ones.iter().map(outline).eq(others.iter().map(outline))
        }
        (one, other) => std::mem::discriminant(one) == std::mem::discriminant(other),
    };
    let inside = |ty: &Type| ty.children().into_iter().chain(type_of(ty));
    is_alike && one.logical == other.logical && are_same(schema, inside(one), inside(other), depth - 1)
}
