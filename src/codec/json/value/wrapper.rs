//! Avro's JSON encoding of a union: an object whose only key names the branch, as in `{"string": "x"}`.

use super::encode_untyped::key;
use super::typed::field_named;
use crate::codec::json::text::syntax::members;
use crate::schema::avro::is_union;
use crate::schema::model::{Kind, Schema, Type, TypeId};

/// Returns the branches of `ty` that a value can be wrapped as. Only Avro's unions have any.
pub fn wrapped_branches<'s>(schema: &'s Schema, ty: &'s TypeId) -> impl Iterator<Item = TypeId> + 's {
    schema.value_branches(ty).filter(|_| is_union(&schema[*ty]))
}

/// Returns whether `key` names a branch. The specification requires the full name, and some writers use the short one.
pub fn names_branch(key: &str, branch: &Type) -> bool {
    match key.strip_suffix(&branch.name) {
        Some(namespace) => namespace.is_empty() || namespace.strip_suffix('.') == Some(&branch.namespace),
        None => false,
    }
}

/// Returns whether a wrapper's key could as well be a key of the plain value of a branch.
pub fn is_plain_key(schema: &Schema, ty: TypeId, key: &str, holds_object: bool) -> bool {
    let is_object = |ty: &TypeId| matches!(schema[*ty].kind, Kind::Record(_) | Kind::Map(_));
    let fits = |inner: &TypeId| !holds_object || schema.branches(inner).iter().any(is_object);
    schema.branches(&ty).iter().any(|branch| match &schema[*branch].kind {
        Kind::Record(fields) => field_named(fields, key).is_some_and(|index| fits(&fields[index].ty)),
        Kind::Map(value) => fits(value),
        _ => false,
    })
}

/// Returns the branch and the value in a wrapper, or `None` for any other value.
#[inline]
pub fn unwrap<'j>(schema: &Schema, ty: TypeId, json: &'j str) -> Option<(TypeId, &'j str)> {
    if json.starts_with('{') && is_union(&schema[ty]) { unwrap_object(schema, ty, json) } else { None }
}

fn unwrap_object<'j>(schema: &Schema, ty: TypeId, object: &'j str) -> Option<(TypeId, &'j str)> {
    let mut members = members(object);
    let (key, value) = members.next()?;
    let by_full_name = wrapped_branches(schema, &ty).find(|branch| schema[*branch].full_name() == key);
    let branch = by_full_name.or_else(|| wrapped_branches(schema, &ty).find(|ty| names_branch(&key, &schema[*ty])))?;
    let fits = matches!(schema[branch].kind, Kind::Record(_) | Kind::Map(_)) == value.starts_with('{');
    (fits && members.next().is_none()).then_some((branch, value))
}

/// Puts the value that `out` has from `start` on into a wrapper.
pub fn wrap(branch: &Type, start: usize, out: &mut Vec<u8>) {
    let value = out.split_off(start);
    out.push(b'{');
    key(&branch.full_name(), out);
    out.extend(value);
    out.push(b'}');
}
